#pragma once

#include <string>
#include <string_view>

#include "shardloop/graph.h"

namespace shardloop::ops {

/// A "shared_name" that no other table of this process has.
std::string fresh_table_name(std::string_view stem);

/// `ids`, with each `missing` one replaced by its entry of `buckets`, which are numbered from
/// `size` on.
Value with_hashed_ids(const Value& ids, const Value& missing, const Value& buckets,
                      const Value& size);

}  // namespace shardloop::ops
