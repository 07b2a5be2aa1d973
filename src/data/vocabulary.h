#pragma once

// The steps of text.h, for a caller that keeps the vocabulary in containers of its own.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "core/function_ref.h"
#include "shardloop/text.h"

namespace shardloop::data {

using Words = std::vector<std::string>;

std::string lower_case(std::string_view text);

/// Adds texts, one at a time, to counts that are in order of first appearance.
class WordCounter {
 public:
  explicit WordCounter(std::vector<WordCount> counts);

  void add_text(const Words& words);
  const std::vector<WordCount>& counts() const { return counts_; }
  /// Positions in `counts`, from the most used word down.
  std::vector<std::int64_t> ranking() const;

 private:
  struct Entry {
    std::size_t position = 0;
    std::int64_t last_text = 0;
  };

  std::vector<WordCount> counts_;
  std::unordered_map<std::string, Entry> entries_;
  std::int64_t texts_ = 0;
};

/// A word that `find` lacks, or whose number is not below a positive `limit`, becomes `unknown` or
/// is left out.
WordNumbers number_words(const Words& words,
                         FunctionRef<std::optional<std::int64_t>(const std::string&)> find,
                         std::int64_t limit, std::optional<std::int64_t> unknown);

/// Which items of a sequence go where in its padded row.
struct RowPlacement {
  std::int64_t from = 0;
  std::int64_t to = 0;
  std::int64_t count = 0;
};

struct PaddedRows {
  std::int64_t length = 0;
  std::vector<RowPlacement> rows;
};

PaddedRows place_rows(const std::vector<std::int64_t>& lengths, const PadSequencesOptions& options);

}  // namespace shardloop::data
