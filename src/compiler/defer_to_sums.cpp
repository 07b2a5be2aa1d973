// Replicas' values lie side by side, so work on each can as well be done on all at once. Done just
// before their sum, it is fused with that, and its result is never stored.

#include <algorithm>
#include <cstdint>

#include "compiler/passes.h"
#include "compiler/patterns.h"
#include "compiler/rewrite.h"
#include "core/shapes.h"
#include "ir/compose.h"
#include "ir/emit.h"

namespace shardloop::compiler {
namespace {

using ir::Instr;
using ir::Prim;
using ir::Val;

// Smaller terms are still in the cache when they are summed.
constexpr std::int64_t kMinTermBytes = 64 << 10;
constexpr int kMaxDeferred = 8;

class Deferrer {
 public:
  Deferrer(const UseCounts& uses, int replicas) : uses_(uses), replicas_(replicas) {}

  // The instruction that gives `x`, if it is better done on all replicas' values at once. Its
  // operands must then outlive a replica's task in place of its result, so they may be no larger.
  const Instr* deferrable(Val x) const {
    const ir::Program& program = x.builder().program();
    const Instr* instr = program.def(x.id());
    if (instr == nullptr || instr->replicas != replicas_ || !uses_.is_one(x.id())) return nullptr;
    const Val first = instr->operands.empty() ? Val() : x.builder()[instr->operands[0]];
    if (instr->prim == Prim::kReshape) return deferrable(first) != nullptr ? instr : nullptr;
    if (instr->prim == Prim::kGather) {
      const bool own = first.type().replicas > 1;
      return own && first.dims()[0] == 1 && first.elements() < x.elements() ? instr : nullptr;
    }
    if (!is_elementwise(instr->prim)) return nullptr;
    std::int64_t most = 0;
    std::int64_t total = 0;
    for (const ir::ValueId operand : instr->operands) {
      const ir::Type& type = unbroadcast(x.builder()[operand]).type();
      if (type.replicas == 1) continue;
      most = std::max(most, type.bytes());
      total += type.bytes();
    }
    return most <= x.type().bytes() && 2 * total <= 3 * x.type().bytes() ? instr : nullptr;
  }

  // As `ir::collect`.
  Val collected(Val x, int budget = kMaxDeferred) const {
    ir::Builder& builder = x.builder();
    const Shape shape = with_axis(x.shape(), 0, replicas_);
    if (const Val small = source_of(x, Prim::kBroadcast)) {
      if (small.type().replicas == 1) return ir::broadcast(small, shape);
      Dims dims = small.dims();
      dims.insert(dims.begin(), x.dims().size() - dims.size(), 1);
      return ir::broadcast(ir::collect(ir::reshape(small, dims), replicas_), shape);
    }
    const Instr* instr = budget > 0 ? deferrable(x) : nullptr;
    if (instr == nullptr) return ir::collect(x, replicas_);
    if (instr->prim == Prim::kGather) {
      const auto all = [&](int i) { return ir::collect(builder[instr->operands[i]], replicas_); };
      return ir::reshape(ir::gather_batched(all(0), all(1), 2, 1), shape);
    }
    ir::Vals operands;
    for (const ir::ValueId id : instr->operands) {
      operands.push_back(collected(builder[id], budget - 1));
    }
    return builder.emit(instr->prim, operands, x.dtype(), shape);
  }

 private:
  const UseCounts& uses_;
  int replicas_;
};

}  // namespace

void defer_to_sums(ir::Program& program) {
  const UseCounts uses(program);
  rewrite(program, [&](ir::Builder& builder, const Instr& instr, const Enclosures&) {
    if (instr.prim != Prim::kAllReduce) return replace_by({});
    const Val term = builder[instr.operands[0]];
    const Deferrer deferrer(uses, static_cast<int>(instr.ints[0]));
    if (!is_floating(term.dtype()) || term.type().replicas == 1 ||
        term.type().bytes() < kMinTermBytes || deferrer.deferrable(term) == nullptr) {
      return replace_by({});
    }
    const Val sum = ir::reduce(Prim::kAdd, deferrer.collected(term), {0});
    return replace_by(ir::reshape(sum, term.shape()));
  });
}

}  // namespace shardloop::compiler
