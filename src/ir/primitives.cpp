#include "ir/primitives.h"

namespace shardloop::ir {

std::string_view to_string(Prim prim) {
  switch (prim) {
    case Prim::kCast: return "cast";
    case Prim::kNeg: return "neg";
    case Prim::kAbs: return "abs";
    case Prim::kSign: return "sign";
    case Prim::kSqrt: return "sqrt";
    case Prim::kExp: return "exp";
    case Prim::kLog: return "log";
    case Prim::kLog1p: return "log1p";
    case Prim::kSin: return "sin";
    case Prim::kCos: return "cos";
    case Prim::kTanh: return "tanh";
    case Prim::kErf: return "erf";
    case Prim::kSigmoid: return "sigmoid";
    case Prim::kFloor: return "floor";
    case Prim::kCeil: return "ceil";
    case Prim::kNot: return "not";
    case Prim::kAdd: return "add";
    case Prim::kSub: return "sub";
    case Prim::kMul: return "mul";
    case Prim::kDiv: return "div";
    case Prim::kFloorDiv: return "floor_div";
    case Prim::kFloorMod: return "floor_mod";
    case Prim::kPow: return "pow";
    case Prim::kMax: return "max";
    case Prim::kMin: return "min";
    case Prim::kAnd: return "and";
    case Prim::kOr: return "or";
    case Prim::kEq: return "eq";
    case Prim::kNe: return "ne";
    case Prim::kLt: return "lt";
    case Prim::kLe: return "le";
    case Prim::kSelect: return "select";
    case Prim::kReshape: return "reshape";
    case Prim::kBroadcast: return "broadcast";
    case Prim::kTranspose: return "transpose";
    case Prim::kSlice: return "slice";
    case Prim::kConcat: return "concat";
    case Prim::kIota: return "iota";
    case Prim::kReduce: return "reduce";
    case Prim::kArgReduce: return "arg_reduce";
    case Prim::kMatMul: return "matmul";
    case Prim::kFunction: return "function";
    case Prim::kScan: return "scan";
    case Prim::kTopK: return "top_k";
    case Prim::kScatter: return "scatter";
    case Prim::kConvolve: return "convolve";
    case Prim::kConvolveInput: return "convolve_input";
    case Prim::kConvolveFilter: return "convolve_filter";
    case Prim::kMaxPool: return "max_pool";
    case Prim::kMaxUnpool: return "max_unpool";
    case Prim::kCheckRange: return "check_range";
    case Prim::kGather: return "gather";
    case Prim::kScatterAdd: return "scatter_add";
    case Prim::kRandom: return "random";
    case Prim::kRecur: return "recur";
    case Prim::kRecurBack: return "recur_back";
    case Prim::kFused: return "fused";
    case Prim::kDistribute: return "distribute";
    case Prim::kCollect: return "collect";
    case Prim::kAllReduce: return "all_reduce";
    case Prim::kPartition: return "partition";
    case Prim::kConvert: return "convert";
    case Prim::kPush: return "push";
    case Prim::kRow: return "row";
    case Prim::kLookUpRows: return "look_up_rows";
    case Prim::kUpdateRows: return "update_rows";
    case Prim::kCall: return "call";
    case Prim::kCopy: return "copy";
    case Prim::kIf: return "if";
    case Prim::kWhile: return "while";
    case Prim::kAssert: return "assert";
    case Prim::kEnqueue: return "enqueue";
    case Prim::kDequeue: return "dequeue";
    case Prim::kConverge: return "converge";
    case Prim::kExchange: return "exchange";
  }
  return "invalid";
}

}  // namespace shardloop::ir
