#pragma once

// Values written as text: numbers, CSV fields and base64.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "shardloop/tensor.h"

namespace shardloop::io {

/// Without the ASCII white space at either end.
std::string_view strip_spaces(std::string_view text);

/// Sets element `index` of a float32, float64, int32, int64 or string tensor from `text`. A number
/// may have white space around it. Throws InvalidArgumentError if it is none, or overflows an
/// integer.
void store_text(std::string_view text, Tensor& tensor, std::int64_t index);

/// Gives the fields of one record, as RFC 4180 has them. A byte-order mark before it and a line's
/// end after it are dropped. An empty record has no fields.
class CsvFields {
 public:
  CsvFields(std::string_view record, char delimiter, bool quotes);

  /// It lasts until the next call. Throws InvalidArgumentError for a stray quote or line break.
  std::optional<std::string_view> next();

 private:
  std::string_view take_quoted();

  std::string_view rest_;
  char delimiter_;
  bool quotes_;
  bool done_;
  std::string unquoted_;
};

/// With the alphabet for URLs, in which `-` and `_` are the last two digits.
std::string encode_base64(std::string_view bytes, bool pad);
/// Padding is optional. Throws InvalidArgumentError.
std::string decode_base64(std::string_view text);

}  // namespace shardloop::io
