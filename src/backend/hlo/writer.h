#pragma once

// MLIR's generic syntax, which changes less between releases than that of each op.

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "core/function_ref.h"
#include "shardloop/tensor.h"

namespace shardloop::hlo {

class Writer;

struct TensorType {
  DType dtype = DType::kFloat32;
  Dims dims;

  int rank() const { return static_cast<int>(dims.size()); }
  std::int64_t elements() const;
};

/// A value in the text.
struct Hlo : TensorType {
  Writer* writer = nullptr;
  int number = 0;
};

using Hlos = std::vector<Hlo>;
using TensorTypes = std::vector<TensorType>;
/// Writes the inside of a region: from its parameters to its results.
using Body = FunctionRef<Hlos(const Hlos&)>;

/// Such as "tensor<2x3xf32>".
std::string type_text(const TensorType& type);
/// Such as "[1, 2]" and "array<i64: 1, 2>".
std::string list_text(const Dims& numbers);
std::string array_text(const Dims& numbers);
TensorTypes types_of(const Hlos& values);

class Writer {
 public:
  Writer() = default;
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;

  /// A `name` without a dialect is StableHLO's.
  Hlos ops(std::string_view name, const Hlos& operands, const TensorTypes& results,
           std::string_view attributes = {}, const std::vector<std::string>& regions = {});
  Hlo op(std::string_view name, const Hlos& operands, const TensorType& result,
         std::string_view attributes = {}, const std::vector<std::string>& regions = {});
  std::string region(const TensorTypes& params, Body body);

  Hlo constant(const Tensor& tensor);
  /// These two repeat one number.
  Hlo full(const TensorType& type, double number);
  Hlo integer(const TensorType& type, std::int64_t number);

  /// Reshapes of reshapes become one.
  Hlo reshape(const Hlo& x, const Dims& dims);
  /// What `x` is a reshape of, or else `x`.
  Hlo unreshaped(const Hlo& x) const;

  /// What later ops are attributed to, in a device's profiles and errors.
  void set_origin(const std::string& origin);

  /// Adds an argument to the function. `attributes` may be empty.
  Hlo argument(const TensorType& type, const std::string& attributes);
  /// The whole module, once its function has been written.
  std::string finish(const Hlos& results, const std::string& result_attributes,
                     std::string_view module_attributes) const;

 private:
  Hlo fresh(const TensorType& type) { return {type, this, next_number_++}; }
  Hlo repeated(const TensorType& type, const std::string& literal);

  std::string text_;
  std::string indent_ = "    ";
  std::string arguments_;
  std::string locations_;
  std::string location_;
  std::unordered_map<std::string, std::size_t> origins_;
  std::unordered_map<int, Hlo> reshaped_;
  int next_number_ = 0;
};

}  // namespace shardloop::hlo
