#pragma once

// What the families of ops that run on the host share.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/function_ref.h"
#include "ops/rules.h"

namespace shardloop::ops {

using Tensors = std::vector<Tensor>;

constexpr InputDef text_input(std::string_view name) { return own_type(name, {DType::kString}); }

inline std::span<const std::string> texts(const Tensor& tensor) {
  return tensor.data<std::string>();
}

/// Copies row `from` of `source`, whose rows are as wide as those of `target`, to row `to`.
void copy_row(Tensor& target, std::int64_t to, const Tensor& source, std::int64_t from);

Tensor take_rows(const Tensor& source, const Dims& rows, const Shape& row_shape = {});

/// Sets every element of `target` to the one of `value`.
void fill_elements(Tensor& target, const Tensor& value);

/// Where element `index` of a tensor broadcast to shape `to` lies in the original, of shape `from`.
std::int64_t broadcast_source(const Shape& from, const Shape& to, std::int64_t index);

/// What a reduction along `axes`, if they are known, leaves of `shape`. They must be distinct.
Shape shape_left_by(const Shape& shape, const std::optional<Dims>& axes, bool keep_dims);

/// One output, which holds `change` of each string.
Tensors map_texts(const Tensor& input, FunctionRef<std::string(const std::string&)> change);

}  // namespace shardloop::ops
