#pragma once

#include <cstdint>
#include <string_view>

namespace shardloop::ir {

/// The private vocabulary that ops are lowered to. Where a primitive has `ints`, they are listed.
enum class Prim : std::uint8_t {
  // Element-wise, on operands of the result's shape. Only kCast, kSelect take bfloat16.
  kCast,
  kNeg,
  kAbs,
  kSign,
  kSqrt,
  kExp,
  kLog,
  kLog1p,
  kSin,
  kCos,
  kTanh,
  kErf,
  kSigmoid,
  kFloor,
  kCeil,
  kNot,
  kAdd,
  kSub,
  kMul,
  kDiv,  // Floating types only.
  kFloorDiv,
  kFloorMod,
  kPow,
  kMax,  // These two pass NaN on.
  kMin,
  kAnd,
  kOr,
  kEq,
  kNe,
  kLt,
  kLe,
  kSelect,

  // Layout.
  kReshape,
  kBroadcast,  // By NumPy's rules.
  kTranspose,  // ints: the permutation.
  kSlice,      // ints: where each axis starts.
  kConcat,     // ints: the axis.
  kIota,       // int64 [n]: 0, 1, 2...

  kReduce,     // [a,k,b] -> [a,b]. ints: the element-wise primitive that combines.
  kArgReduce,  // [a,k,b] -> int64 [a,b]. ints: kMax or kMin.
  kMatMul,     // Of matrices, or of two stacks of them. ints: whether each is transposed.
  kFunction,   // Element-wise on one or two operands, but never fused. ints: the Function.
  kScan,       // Along the middle of [a,k,b]. ints: kAdd or kMul, exclusive, reversed.
  kTopK,       // [a,n] -> int64 [a,k]: where the largest are. NaN first; ties in order.
  kScatter,    // Like kScatterAdd. ints: kMul, kDiv, kMax, kMin, or kSelect to replace.
  // See window.h, whose `ints` they have.
  kConvolve,
  kConvolveInput,  // A dense filter is given as [out, height, width, in].
  kConvolveFilter,
  kMaxPool,
  kMaxUnpool,
  kCheckRange,  // Its int64 operand, or a failure. ints: low, high. text: what to call it.
  kGather,      // [a,n,b], int64 [i] in range -> [a,i,b]
  kScatterAdd,  // [n,b], int64 [i] below n, [i,b] -> [n,b]. Negative indices are skipped.
  kRandom,      // step, replica -> uniform in [0,1). ints: two seeds, and a stream.
  // A recurrent layer and its gradients. See recurrence.h.
  kRecur,
  kRecurBack,
  kFused,  // See Fusion.

  // Replicas. A value with R replicas is stored like one with a leading axis of R.
  kDistribute,  // [R,...] -> [...] on each replica.
  kCollect,     // The reverse.
  kAllReduce,   // The sum over replicas, which all then share. ints: their number.
  kPartition,  // Its operand, to be cut up among a replica's cores. ints: the ways along each axis.

  // The same elements under another type: dynamic or static (checked), or one for each replica.
  kConvert,
  kPush,  // stack, row -> stack. Dynamic; rows of unequal shapes are padded with zeros.
  kRow,   // stack, int64 index -> one static row.
  // Rows of an embedding table, for dynamic lists of ids. See table_rows.h.
  kLookUpRows,
  kUpdateRows,
  // An op that runs on its own, once its operands' shapes and values are known. ints: whether it
  // is an effect.
  kCall,
  kCopy,  // To another buffer, once those are assigned.

  // Both carry values: operand i enters as parameter i, and leaves as result i. The first is the
  // predicate. A While's block runs for as long as that holds. An If may have further results.
  kIf,
  kWhile,

  // Effects, which keep their order and are never merged, folded or dropped.
  kAssert,   // condition, data... text: the message. ints: the ErrorCode, if not kInvalidArgument.
  kEnqueue,  // ints: Queue, and the core or kOwnCore.
  kDequeue,
  kConverge,  // Fails unless every replica is here. It guards a kAllReduce.
  // Every host gives its operands, and gets a result for each. ints: a number that no other
  // exchange of the program has, and then a HostMerge for each operand.
  kExchange,
};

/// What a kExchange makes of the hosts' values of one operand.
enum class HostMerge : std::uint8_t {
  kSum,    // In the order of the hosts.
  kJoin,   // Along the first axis, in that order. Static values only.
  kFirst,  // The first host's.
  kEach,   // One result for each host. Their shapes may differ.
};

/// Functions too rare to earn a place in fused loops.
enum class Function : std::uint8_t {
  // Of one floating operand.
  kErfc,
  kExpm1,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kAsinh,
  kAcosh,
  kAtanh,
  kLgamma,
  // Of two.
  kAtan2,
  kFmod,
  kPolygamma,
  // Of two integers. A shift is clamped to the width of its type.
  kBitAnd,
  kBitOr,
  kBitXor,
  kShiftLeft,
  kShiftRight,
};

enum class Queue : std::uint8_t { kInfeed, kOutfeed };
inline constexpr std::int64_t kOwnCore = -1;

std::string_view to_string(Prim prim);

constexpr bool is_elementwise(Prim prim) { return prim <= Prim::kSelect; }
constexpr bool is_comparison(Prim prim) { return prim >= Prim::kEq && prim <= Prim::kLe; }
constexpr bool is_effect(Prim prim) { return prim >= Prim::kAssert; }
constexpr bool is_control_flow(Prim prim) { return prim == Prim::kIf || prim == Prim::kWhile; }

/// Whether it only reads its operand in another order.
constexpr bool is_strided(Prim prim) {
  return prim == Prim::kBroadcast || prim == Prim::kTranspose || prim == Prim::kSlice;
}

/// Whether the compiler may evaluate it, given constant operands.
constexpr bool is_foldable(Prim prim) { return prim <= Prim::kScatterAdd; }

/// Whether it may block or use the pool, and so stays on the thread that called the run.
constexpr bool needs_caller(Prim prim) { return prim >= Prim::kCall && prim != Prim::kAssert; }

}  // namespace shardloop::ir
