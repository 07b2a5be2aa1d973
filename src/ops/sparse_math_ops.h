#pragma once

#include "shardloop/sparse.h"

namespace shardloop::ops {

/// Combines `rows` into `count` rows, by their entries of `bags`. An empty bag gives zeros.
Value combine_embeddings(const Operand& rows, const Operand& bags, const Operand& count,
                         const CombineOptions& options = {}, const Name& name = {});

}  // namespace shardloop::ops
