// Images are a network's largest values, so each pass over them counts. A convolution adds its bias
// and rectifies as it stores. On the way back, a rectifier's mask and a bias's sum are taken of the
// pooled gradient, which is the smaller.

#include <algorithm>

#include "compiler/passes.h"
#include "compiler/patterns.h"
#include "compiler/rewrite.h"
#include "ir/emit.h"
#include "ir/window.h"

namespace shardloop::compiler {
namespace {

class WindowFuser {
 public:
  using Instr = ir::Instr;
  using Prim = ir::Prim;
  using Val = ir::Val;

  explicit WindowFuser(const ir::Program& program) : program_(program), uses_(program) {}

  Val replacement(ir::Builder& builder, const Instr& instr, const ir::Block& block) {
    const auto x = [&](int i) { return builder[instr.operands[i]]; };
    Val found;
    if (instr.prim == Prim::kAdd) {
      found = with_bias(x(0), x(1), block);
      if (!found) found = with_bias(x(1), x(0), block);
    } else if (instr.prim == Prim::kMax && is_zero(x(1))) {
      found = rectified(x(0), block);
    } else if (instr.prim == Prim::kSelect && is_zero(x(2))) {
      found = masked_first(x(0), x(1), block);
    } else if (instr.prim == Prim::kReduce && static_cast<Prim>(instr.ints[0]) == Prim::kAdd) {
      found = summed_first(x(0));
    }
    if (found) uses_.pass_on(instr.results[0], found.id());
    return found;
  }

 private:
  // The `prim` that defines `value`, if nothing else uses it. One outside `block` may run less
  // often.
  const Instr* sole(Val value, Prim prim, const ir::Block& block) const {
    const Instr* def = program_.def(value.id(), prim);
    if (def == nullptr || !uses_.is_one(value.id())) return nullptr;
    return std::ranges::count(block.instrs, def) > 0 ? def : nullptr;
  }

  static bool is_zero(Val value) { return is_floating(value.dtype()) && is_all(value, 0); }

  static Val again(Val like, const Instr& instr, const ir::ValueIds& operands, const Dims& ints) {
    ir::Builder& builder = like.builder();
    builder.set_origin(instr.origin);
    return builder.emit({.prim = instr.prim, .operands = operands, .ints = ints},
                        {{like.dtype(), like.shape()}})[0];
  }

  Val with_bias(Val sums, Val repeated, const ir::Block& block) const {
    const Instr* convolution = sole(sums, Prim::kConvolve, block);
    const Instr* repeat = program_.def(repeated.id(), Prim::kBroadcast);
    if (convolution == nullptr || repeat == nullptr || convolution->operands.size() > 2 ||
        ir::rectifies(convolution->ints)) {
      return {};
    }
    const Val bias = sums.builder()[repeat->operands[0]];
    const std::int64_t channels = sums.dims().back();
    if (bias.elements() != channels || (channels > 1 && bias.dims().back() != channels) ||
        bias.type().replicas > sums.type().replicas) {
      return {};
    }
    ir::ValueIds operands = convolution->operands;
    operands.push_back(bias.id());
    return again(sums, *convolution, operands, convolution->ints);
  }

  Val rectified(Val sums, const ir::Block& block) const {
    const Instr* convolution = sole(sums, Prim::kConvolve, block);
    if (convolution == nullptr || ir::rectifies(convolution->ints)) return {};
    Dims ints = convolution->ints;
    ints.push_back(1);
    return again(sums, *convolution, convolution->operands, ints);
  }

  // A gradient goes only to the largest of a window, so it passes just where that is positive.
  Val masked_first(Val mask, Val gradient, const ir::Block& block) const {
    const Instr* unpool = sole(gradient, Prim::kMaxUnpool, block);
    const Instr* test = program_.def(mask.id(), Prim::kLt);
    if (unpool == nullptr || test == nullptr || !is_zero(mask.builder()[test->operands[0]]) ||
        test->operands[1] != unpool->operands[0]) {
      return {};
    }
    const ir::ValueId images = unpool->operands[0];
    const auto pool = std::ranges::find_if(block.instrs, [&](const Instr* other) {
      return other->prim == Prim::kMaxPool && other->operands == ir::ValueIds{images} &&
             other->ints == unpool->ints;
    });
    if (pool == block.instrs.end()) return {};
    ir::Builder& builder = mask.builder();
    const Val pooled = builder[unpool->operands[1]];
    const Val masked =
        ir::select(0.0 < builder[(*pool)->results[0]], pooled, ir::scalar_like(pooled, 0));
    return again(gradient, *unpool, {images, masked.id()}, unpool->ints);
  }

  // Unpooling moves each element within its channel.
  Val summed_first(Val terms) const {
    const Instr* reshape = program_.def(terms.id(), Prim::kReshape);
    const Instr* unpool = reshape ? program_.def(reshape->operands[0], Prim::kMaxUnpool) : nullptr;
    if (unpool == nullptr) return {};
    const Val pooled = terms.builder()[unpool->operands[1]];
    const std::int64_t channels = pooled.dims().back();
    if (terms.dims()[0] != 1 || terms.dims()[2] != channels) return {};
    return ir::reshape(ir::reduce(Prim::kAdd, pooled, {0, 1, 2}), {1, channels});
  }

  const ir::Program& program_;
  UseCounts uses_;
};

}  // namespace

void fuse_windows(ir::Program& program) {
  bool has_windows = false;
  for_each_instr(program.main, [&](const ir::Instr& instr) {
    has_windows |= instr.prim == ir::Prim::kConvolve || instr.prim == ir::Prim::kMaxUnpool;
  });
  if (!has_windows) return;
  WindowFuser fuser(program);
  rewrite(program, [&](ir::Builder& builder, const ir::Instr& instr, const Enclosures& enclosures) {
    return replace_by(fuser.replacement(builder, instr, *enclosures.back().block));
  });
}

}  // namespace shardloop::compiler
