// A shallow product, such as the gradient of a weight for a small batch, takes longer to store and
// fetch again than to compute. The fused kernel that reads it can compute it instead, in blocks
// that never leave the cache.

#include <algorithm>
#include <memory>
#include <optional>
#include <unordered_set>

#include "compiler/indirect_input.h"
#include "compiler/passes.h"
#include "compiler/patterns.h"
#include "ir/fused_product.h"

namespace shardloop::compiler {
namespace {

std::optional<ir::FusedProduct> as_shallow_product(const ir::Program& program,
                                                   const ir::Instr& instr, int input) {
  // Up to this depth, a product sums its terms in one order however its rows are cut.
  constexpr std::int64_t kMaxDepth = 128;
  // A smaller result stays in the cache anyway.
  constexpr std::int64_t kMinBytes = 256 << 10;
  const ir::Type& result = program.type(instr.results[0]);
  if (result.shape.rank() != 2 || instr.ints[1] != 0 || result.bytes() < kMinBytes) return {};
  const ir::FusedProduct product{input, instr.ints[0] != 0, result.shape[0], result.shape[1],
                                 program.type(instr.operands[1]).shape[0]};
  // The operands will live longer in its place, so they must be much the smaller.
  if (product.k == 0 || product.k > kMaxDepth ||
      2 * (product.m + product.n) * product.k > product.m * product.n) {
    return {};
  }
  return product;
}

void absorb_product(ir::Instr& fused, const ir::Instr& matmul, const ir::FusedProduct& product) {
  auto fusion = std::make_shared<ir::Fusion>(*fused.fusion);
  const int inputs = static_cast<int>(fusion->inputs.size());
  const auto make_room = [&](int& argument) { argument += argument >= inputs ? 1 : 0; };
  for (ir::Fusion::Step& step : fusion->steps) std::ranges::for_each(step.arguments, make_room);
  std::ranges::for_each(fusion->outputs, make_room);
  const IndirectInput computed(product.m, product.n);
  fusion->inputs[product.input] = computed.matrix;
  fusion->inputs.push_back(computed.companion);
  fused.operands[product.input] = matmul.operands[1];
  fused.operands.push_back(matmul.operands[0]);
  fused.ints = product.ints();
  fused.fusion = std::move(fusion);
}

void fuse_products_in(const ir::Program& program, ir::Block& block, const UseCounts& uses) {
  std::unordered_set<const ir::Instr*> products;
  for (ir::Instr* instr : block.instrs) {
    for (ir::Block& inner : instr->blocks) fuse_products_in(program, inner, uses);
    if (instr->prim == ir::Prim::kMatMul && uses.is_one(instr->results[0])) products.insert(instr);
    if (instr->prim != ir::Prim::kFused || instr->fusion->reduction) continue;
    for (int i = 0; i < std::ssize(instr->operands); ++i) {
      const ir::Instr* matmul = program.def(instr->operands[i]);
      if (!products.contains(matmul) || matmul->replicas != instr->replicas) continue;
      const auto product = as_shallow_product(program, *matmul, i);
      if (product && instr->fusion->inputs[i] == ir::Access::whole({product->m * product->n})) {
        absorb_product(*instr, *matmul, *product);
        break;
      }
    }
  }
}

}  // namespace

void fuse_products(ir::Program& program) {
  fuse_products_in(program, program.main, UseCounts(program));
  prune(program);
}

}  // namespace shardloop::compiler
