#pragma once

// What the shape rules of ops on images share.

#include "ops/host_rules.h"

namespace shardloop::ops {

/// All that is known of an input's shape, which must fit `form`.
inline Shape shape_like(const OpUse& op, int input, const Shape& form) {
  if (!op.shape(input).is_compatible_with(form)) {
    invalid("'{}' must have shape {}, not {}", op.input_def(input).name, form, op.shape(input));
  }
  return merge_shapes(op.shape(input), form);
}

/// The height and width that an input gives, as far as they are known. They must be positive.
inline Shape image_extent(const OpUse& op, int input) {
  shape_like(op, input, {2});
  const Shape extent = merge_shapes(op.as_shape(input), shape_of_rank(2));
  if (extent[0] == 0 || extent[1] == 0) {
    invalid("'{}' must be positive, not {}", op.input_def(input).name, extent);
  }
  return extent;
}

}  // namespace shardloop::ops
