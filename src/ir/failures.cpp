#include "ir/failures.h"

#include <limits>

#include "core/errors.h"
#include "core/shapes.h"

namespace shardloop::ir {

void fail_range(const std::string& name, const Shape& shape, std::int64_t position,
                std::int64_t value, std::int64_t low, std::int64_t high) {
  Dims index = shape.dims();
  const Dims strides = row_major_strides(index);
  for (std::size_t i = 0; i < index.size(); ++i) index[i] = position / strides[i] % index[i];
  const std::string where = index.empty() ? name : name + shardloop::to_string(index);
  if (low == std::numeric_limits<std::int64_t>::min()) {
    invalid("{} = {} is not below {}", where, value, high);
  }
  invalid("{} = {} is not in [{}, {})", where, value, low, high);
}

void fail_division() { invalid("integer division by zero"); }

void fail_negative_power(std::int64_t exponent) {
  invalid("an integer cannot be raised to the negative power {}", exponent);
}

void fail_assertion(std::string text, const Dims& ints, std::span<const Tensor> data) {
  for (std::size_t i = 0; i < data.size(); ++i) {
    const bool is_text = data[i].dtype() == DType::kString && data[i].shape() == Shape();
    text += i == 0 ? ": " : " ";
    text += is_text ? data[i].item<std::string>() : shardloop::to_string(data[i]);
  }
  throw_error(ints.empty() ? ErrorCode::kInvalidArgument : static_cast<ErrorCode>(ints[0]), text);
}

void fail_to_converge(std::int64_t absent_replica) {
  invalid("every replica must reach a sum across replicas, but replica {} went another way",
          absent_replica);
}

}  // namespace shardloop::ir
