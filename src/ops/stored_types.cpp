#include "ops/stored_types.h"

#include <algorithm>
#include <array>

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

}  // namespace

void admit_stored_types(OpTable& table) {
  for (graph::OpDef& def : table) {
    if (std::ranges::count(kElementMovers, def.name) == 0) continue;
    for (graph::InputDef& input : def.inputs) {
      // Only an input that takes any type takes strings.
      if (input.types.contains(DType::kString)) input.types = input.types | kStoredOnly;
    }
  }
}

}  // namespace shardloop::ops
