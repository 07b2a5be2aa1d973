#pragma once

// The steps of feature columns that only make sense inside one.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "shardloop/sparse.h"

namespace shardloop::nn {

/// The buckets of `width` numbers a row, as ids. Each of the numbers has `count` ids to itself.
SparseValue bucket_ids(const Value& buckets, std::int64_t width, std::int64_t count);

/// `x` with its first `kept` axes, and then one axis for all the others.
SparseValue with_axes_merged(const SparseValue& x, std::int64_t kept);

/// `weights`. The run fails, naming both features, unless there is one for each of `ids`.
Value weights_for_ids(const Value& weights, const Value& ids, std::string_view weight_feature,
                      std::string_view id_feature);

/// The first of `lengths`. The run fails, naming two of `features`, unless they are all equal.
Value common_lengths(const std::vector<Value>& lengths, const std::vector<std::string>& features);

}  // namespace shardloop::nn
