#include "ops/stored_types.h"

#include <algorithm>
#include <array>
#include <utility>

#include "ops/number_ranges.h"
#include "ops/rules.h"

namespace shardloop::ops {
namespace {

constexpr auto kElementMovers = std::to_array<std::string_view>(
    {// Values as they are.
     "PlaceholderWithDefault", "Identity", "IdentityN", "StopGradient", "EnsureShape", "Shape",
     "ShapeN", "Size", "Rank", "Fill", "ZerosLike", "_LoopRow",
     // Variables.
     "VarIsInitializedOp", "ReadVariableOp", "AssignVariableOp", "Assign", "ResourceGather",
     "ResourceStridedSliceAssign", "ResourceScatterUpdate",
     // Layout.
     "Reshape", "ExpandDims", "Squeeze", "Transpose", "BroadcastTo", "Slice", "StridedSlice",
     "StridedSliceGrad", "Pad", "PadV2", "ConcatV2", "Pack", "Unpack", "Split", "SplitV", "Tile",
     "ReverseV2", "Roll", "MirrorPad", "GatherV2", "GatherNd", "Select", "SelectV2",
     // Arrays and queues.
     "ArrayFit", "ArrayWrite", "InfeedEnqueueTuple", "OutfeedEnqueueTuple", "PyFunc",
     "PyFuncStateless"});

constexpr TypeSet kNarrowIntegers{DType::kInt8, DType::kInt16, DType::kUInt16, DType::kUInt32};

// These give the same results in a wider type, once those are cast back.
constexpr auto kWidenedOps = std::to_array<std::string_view>(
    {// Element-wise.
     "Add", "AddV2", "AddN", "Sub", "Mul", "Neg", "Abs", "Sign", "Square", "Pow", "Div", "FloorDiv",
     "FloorMod", "Maximum", "Minimum", "ClipByValue", "BitwiseAnd", "BitwiseOr", "BitwiseXor",
     "Invert", "Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual",
     // Along axes.
     "Sum", "Prod", "Max", "Min", "ArgMax", "ArgMin", "Cumsum", "MatMul", "BatchMatMulV2"});

Vals lower_widened(const Lowering& op, const graph::LowerRule& lower) {
  const DType narrow = op.dtype(0);
  const DType wide = narrow == DType::kUInt32 ? DType::kInt64 : DType::kInt32;
  ValueInfos infos = op.infos();
  Vals values = op.values;
  for (int i = 0; i < op.input_count(); ++i) {
    if (!op.input_def(i).shared) continue;
    infos[i].dtype = wide;
    values[i] = ir::cast(values[i], wide);
  }
  Lowering widened{OpUse(op.def(), op.attrs(), std::move(infos)), op.builder, std::move(values),
                   op.constants};
  widened.outputs = widened.infer();
  Val result = lower(widened)[0];
  // The extreme of no elements is the other end of the type's range.
  const NumberRange ends = number_range(narrow);
  if (op.def().name == "Max")
    result = ir::binary(Prim::kMax, result, static_cast<double>(ends.low));
  if (op.def().name == "Min")
    result = ir::binary(Prim::kMin, result, static_cast<double>(ends.high));
  return {ir::cast(result, op.outputs[0].dtype)};
}

void admit_narrow_integers(graph::OpDef& def) {
  for (InputDef& input : def.inputs) {
    if (input.shared) input.types = input.types | kNarrowIntegers;
  }
  if (!def.lower) return;
  def.lower = [lower = std::move(def.lower)](const Lowering& op) {
    return kNarrowIntegers.contains(op.dtype(0)) ? lower_widened(op, lower) : lower(op);
  };
}

}  // namespace

void admit_stored_types(OpTable& table) {
  for (graph::OpDef& def : table) {
    if (std::ranges::count(kWidenedOps, def.name) > 0) admit_narrow_integers(def);
    if (std::ranges::count(kElementMovers, def.name) == 0) continue;
    for (InputDef& input : def.inputs) {
      // Only an input that takes any type takes strings.
      if (input.types.contains(DType::kString)) input.types = input.types | kStoredOnly;
    }
  }
}

}  // namespace shardloop::ops
