#pragma once

// Ops on each element of a string tensor. The other string ops come through `add_op`.

#include <cstdint>
#include <string_view>

#include "shardloop/graph.h"
#include "shardloop/operand.h"
#include "shardloop/sparse.h"

namespace shardloop {

/// A row of pieces for each string of a vector. By default, runs of white space separate them.
SparseValue string_split(const Operand& strings, std::string_view separator = {},
                         const Name& name = {});

/// To float32, float64, int32 or int64. A string that is no such number fails the run.
Value string_to_number(const Operand& strings, DType dtype = DType::kFloat32,
                       const Name& name = {});

/// Replaces every match of an RE2 pattern. In `rewrite`, `\1` stands for the first group.
Value regex_replace(const Operand& strings, std::string_view pattern, std::string_view rewrite,
                    const Name& name = {});

/// An int64 in [0, buckets): the same as TensorFlow's `to_hash_bucket_fast`, on any machine.
Value hash_bucket(const Operand& strings, std::int64_t buckets, const Name& name = {});

}  // namespace shardloop
