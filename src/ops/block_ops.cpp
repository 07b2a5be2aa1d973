// Ops that trade blocks of an image for channels or batch entries.

#include "ops/rules.h"

namespace shardloop::ops {
namespace {

std::int64_t divided(std::int64_t size, std::int64_t block) {
  if (size == kUnknown || block == kUnknown) return kUnknown;
  if (size % block != 0) invalid("size {} does not divide into blocks of {}", size, block);
  return size / block;
}

ValueInfos infer_depth(const OpUse& op, bool to_space) {
  op.expect_rank(0, 4);
  const auto block = op.attr<std::int64_t>("block_size");
  if (block < 2) invalid("'block_size' must be at least 2, not {}", block);
  Dims dims = merge_shapes(op.shape(0), shape_of_rank(4)).dims();
  for (int axis = 1; axis < 4; ++axis) {
    const bool channels = axis == (channels_first(op) ? 1 : 3);
    const std::int64_t factor = channels ? multiply_sizes(block, block) : block;
    dims[axis] = (channels == to_space ? divided : multiply_sizes)(dims[axis], factor);
  }
  return {{op.dtype(0), dims}};
}

// Views the input as `deep`, or as `deep` in the order `to_wide`, and gives the other.
Val regroup(const Lowering& op, Val x, const Dims& deep, const Dims& to_wide, bool to_space) {
  if (to_space) return ir::transpose(ir::reshape(x, deep), to_wide);
  Dims wide(deep.size());
  Dims to_deep(deep.size());
  for (int i = 0; i < std::ssize(deep); ++i) {
    wide[i] = deep[to_wide[i]];
    to_deep[to_wide[i]] = i;
  }
  return ir::reshape(ir::transpose(ir::reshape(x, wide), to_deep), op.output_shape());
}

Vals lower_depth(const Lowering& op, bool to_space) {
  const auto b = op.attr<std::int64_t>("block_size");
  const Shape& d = to_space ? op.shape(0) : op.output_shape();
  const Val moved = channels_first(op) ? regroup(op, op[0], {d[0], b, b, d[1] / b / b, d[2], d[3]},
                                                 {0, 3, 4, 1, 5, 2}, to_space)
                                       : regroup(op, op[0], {d[0], d[1], d[2], b, b, d[3] / b / b},
                                                 {0, 1, 3, 2, 4, 5}, to_space);
  return {ir::reshape(moved, op.output_shape())};
}

ValueInfos infer_batch(const OpUse& op, bool to_space) {
  const Shape blocks = op.as_shape(1);
  const Shape& shape = op.shape(0);
  if (blocks.elements() == 0) invalid("'block_shape' must be positive, not {}", blocks);
  // The margins of axes with no size are just their totals.
  const Shape margins = padded_shape(op, blocks.has_rank() ? Dims(blocks.rank(), 0) : blocks, 2);
  if (!shape.has_rank()) return like_first_input(op);
  if (!blocks.has_rank()) return {{op.dtype(0), shape_of_rank(shape.rank())}};
  op.expect_rank(0, blocks.rank() + 1, Shape::kMaxRank);
  Dims dims = shape.dims();
  dims[0] = (to_space ? divided : multiply_sizes)(dims[0], blocks.elements());
  for (int i = 0; i < blocks.rank(); ++i) {
    std::int64_t& size = dims[i + 1];
    size = to_space ? multiply_sizes(size, blocks[i])
                    : divided(add_sizes(size, margins[i]), blocks[i]);
    if (!to_space || size == kUnknown) continue;
    if (margins[i] > size) invalid("cannot crop {} entries from {}", margins[i], size);
    size = margins[i] == kUnknown ? kUnknown : size - margins[i];
  }
  return {{op.dtype(0), dims}};
}

Vals lower_batch(const Lowering& op, bool to_space) {
  const Dims blocks = op.static_ints(1);
  const Dims margins = op.static_ints(2);
  const int count = static_cast<int>(blocks.size());
  const Dims& batched = (to_space ? op.shape(0) : op.output_shape()).dims();
  Dims whole = batched;
  whole[0] /= product(blocks, 0, count);
  // [blocks..., batch, sizes..., rest] against [batch, size, block, size, block..., rest].
  Dims deep = blocks;
  deep.insert(deep.end(), whole.begin(), whole.begin() + count + 1);
  deep.push_back(product(whole, count + 1, std::ssize(whole)));
  Dims to_wide{count};
  for (int i = 0; i < count; ++i) {
    to_wide.insert(to_wide.end(), {count + 1 + i, i});
    whole[i + 1] *= blocks[i];
  }
  to_wide.push_back(2 * count + 1);
  Val x = to_space ? ir::reshape(regroup(op, op[0], deep, to_wide, true), whole) : op[0];
  for (int i = 0; i < count; ++i) {
    x = to_space ? ir::slice(x, i + 1, margins[2 * i], op.output_shape()[i + 1])
                 : ir::pad(x, i + 1, margins[2 * i], margins[2 * i + 1], ir::zero_like(x));
  }
  return {to_space ? x : regroup(op, x, deep, to_wide, false)};
}

}  // namespace

void define_block_ops(OpTable& table) {
  for (const bool to_space : {false, true}) {
    table.push_back({
        .name = to_space ? "DepthToSpace" : "SpaceToDepth",
        .inputs = {{"input"}},
        .attrs = {required("block_size", std::int64_t{0}), {"data_format", "NHWC"}},
        .infer = [=](const OpUse& op) { return infer_depth(op, to_space); },
        .gradient = [=](const GradientContext& c) -> Gradients {
          return {repeat_op(c, {c.grad()}, to_space ? "SpaceToDepth" : "DepthToSpace")};
        },
        .lower = [=](const Lowering& op) { return lower_depth(op, to_space); },
    });
    table.push_back({
        .name = to_space ? "BatchToSpaceND" : "SpaceToBatchND",
        .inputs = {{"input"},
                   static_input("block_shape"),
                   static_input(to_space ? "crops" : "paddings")},
        .infer = [=](const OpUse& op) { return infer_batch(op, to_space); },
        .gradient = [=](const GradientContext& c) -> Gradients {
          return {call(to_space ? "SpaceToBatchND" : "BatchToSpaceND",
                       {c.grad(), c.input(1), c.input(2)})};
        },
        .lower = [=](const Lowering& op) { return lower_batch(op, to_space); },
    });
  }
}

}  // namespace shardloop::ops
