#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "shardloop/saver.h"
#include "shardloop/variable.h"

namespace shardloop {

/// How the rows of a stored matrix, or its columns, move when a vocabulary changes. Each file has
/// a word on each line.
struct VocabularyChange {
  std::string old_file;
  std::string new_file;
  std::optional<std::int64_t> old_size;  ///< How many lines count; by default, all.
  std::int64_t new_size = 0;
  std::int64_t buckets = 0;  ///< The rows that follow those of the new words.
  int axis = 0;              ///< With 1, the words have columns.
  /// For the buckets, and the words that the old file lacks. By default they are zeros.
  Initializer fresh;
};

/// Like `init_from_checkpoint`, for a matrix or a part of one: each word starts with the row that
/// it had. The files are read now. Throws InvalidArgumentError if one is too short, the old one
/// repeats a word, or the shapes do not fit, and NotFoundError if a file or the key is missing.
void init_from_checkpoint(const KeyedVariable& variable, const std::string& path,
                          const VocabularyChange& change);

}  // namespace shardloop
