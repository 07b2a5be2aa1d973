#pragma once

// From the body of a request to a signature's inputs. A client's mistake is an
// InvalidArgumentError that names it.

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "serve/json.h"
#include "shardloop/tensor.h"

namespace shardloop::serve {

/// The most that a context may come to, once each example has its copy.
inline constexpr std::size_t kMaxContextBytes = std::size_t{64} << 20U;

struct InputSpec {
  std::string name;
  DType dtype;
  Shape shape;
};

struct Inputs {
  /// In the order of the specs.
  std::vector<Tensor> tensors;
  /// How many instances or examples there were, or `kUnknown` in the column form.
  std::int64_t rows = kUnknown;
};

class RequestBody {
 public:
  explicit RequestBody(std::string text);
  RequestBody(const RequestBody&) = delete;
  RequestBody& operator=(const RequestBody&) = delete;

  /// Empty for the default.
  std::string_view signature_name() const;
  /// From "instances" or "inputs".
  Inputs tensors(const std::vector<InputSpec>& specs) const;
  /// A vector of serialised Examples, from "examples" and "context".
  Inputs examples() const;

 private:
  JsonDocument document_;
  std::map<std::string_view, Json> members_;
};

/// Whether an integer type has negative values.
bool is_signed_integer(DType dtype);
/// Whether it is an integer type of any width, including those that are only stored.
bool is_any_integer(DType dtype);

}  // namespace shardloop::serve
