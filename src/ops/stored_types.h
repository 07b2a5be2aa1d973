#pragma once

#include "ops/table.h"

namespace shardloop::ops {

inline constexpr graph::TypeSet kStoredOnly{
    DType::kInt8,    DType::kInt16,     DType::kUInt16,     DType::kUInt32, DType::kUInt64,
    DType::kFloat16, DType::kComplex64, DType::kComplex128, DType::kQInt8,  DType::kQUInt8,
    DType::kQInt16,  DType::kQUInt16,   DType::kQInt32};

/// Lets the ops that do no more than hold or move elements take these types too. The
/// integers of up to 32 bits also get basic arithmetic, which is lowered in a wider type.
void admit_stored_types(OpTable& table);

}  // namespace shardloop::ops
