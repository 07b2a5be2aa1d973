#pragma once

// From UTF-8 texts to rows of word numbers, by the rules of Keras's preprocessing.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "shardloop/tensor.h"

namespace shardloop {

struct WordOptions {
  /// Characters that count as the separator.
  std::string filters = "!\"#$%&()*+,-./:;<=>?@[\\]^_`{|}~\t\n";
  bool lower = true;  ///< By Unicode's rules for no particular language.
  std::string separator = " ";
  bool characters = false;  ///< Makes every character a word, the filtered ones too.
};

/// No word is empty. Bytes that are not UTF-8 are kept as they are. Throws InvalidArgumentError
/// for an empty separator, or a text of 512 MiB or more.
std::vector<std::string> split_words(std::string_view text, const WordOptions& options = {});

struct WordCount {
  std::string word;
  std::int64_t uses = 0;
  std::int64_t texts = 0;  ///< How many have it.
};

using WordNumbers = std::vector<std::int64_t>;

struct TokenizerOptions {
  /// If positive, only the numbers below it are given out.
  std::int64_t num_words = 0;
  /// Takes number 1, and stands for rarer and unknown words. Without it they are left out.
  std::optional<std::string> oov_token;
  WordOptions words;
};

/// Numbers words from 1, by falling frequency and then by first appearance. Its const methods are
/// thread-safe.
class Tokenizer {
 public:
  explicit Tokenizer(TokenizerOptions options = {});

  /// Adds to the counts, and numbers all words anew.
  void fit(const std::vector<std::string>& texts);
  std::vector<WordNumbers> encode(const std::vector<std::string>& texts) const;

  /// In order of first appearance.
  const std::vector<WordCount>& counts() const { return counts_; }
  /// Of every word, whatever `num_words` is.
  const std::unordered_map<std::string, std::int64_t>& numbers() const { return numbers_; }

 private:
  TokenizerOptions options_;
  std::vector<WordCount> counts_;
  std::unordered_map<std::string, std::int64_t> numbers_;
};

struct PadSequencesOptions {
  std::optional<std::int64_t> length;  ///< By default, that of the longest.
  bool pad_end = false;                ///< Otherwise padding goes in front.
  bool cut_end = false;                ///< Otherwise a long sequence loses its start.
  std::int32_t value = 0;
};

/// int32 [sequences, length]. Throws InvalidArgumentError for a number that does not fit.
Tensor pad_sequences(const std::vector<WordNumbers>& sequences,
                     const PadSequencesOptions& options = {});

}  // namespace shardloop
