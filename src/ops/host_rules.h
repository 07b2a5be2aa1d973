#pragma once

// What the families of ops that run on the host share.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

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

// The families that have no reference in doubles, and so have tests of their own.
void define_example_ops(OpTable& table);

}  // namespace shardloop::ops
