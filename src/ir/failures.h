#pragma once

// How primitives fail, in the same words on every back end.

#include <cstdint>
#include <span>
#include <string>

#include "shardloop/tensor.h"

namespace shardloop::ir {

/// Of kCheckRange, whose operand has `value` at the row-major `position`.
[[noreturn]] void fail_range(const std::string& name, const Shape& shape, std::int64_t position,
                             std::int64_t value, std::int64_t low, std::int64_t high);
[[noreturn]] void fail_division();
[[noreturn]] void fail_negative_power(std::int64_t exponent);
/// Of a kAssert with this `text` and these `ints`.
[[noreturn]] void fail_assertion(std::string text, const Dims& ints, std::span<const Tensor> data);
[[noreturn]] void fail_to_converge(std::int64_t absent_replica);

}  // namespace shardloop::ir
