// Programs for TPUs look embeddings up by a product with one-hot rows, which a CPU does thousands
// of times faster by copying. The results are equal, except that the product would spread an
// infinity or NaN to the rows that multiply it by zero.

#include <cstdint>

#include "compiler/passes.h"
#include "compiler/patterns.h"
#include "compiler/rewrite.h"
#include "ir/compose.h"
#include "ir/emit.h"

namespace shardloop::compiler {
namespace {

using ir::Prim;
using ir::Val;

// Shorter rows are multiplied about as fast, and their positions have been folded to a constant.
constexpr std::int64_t kMinOneHotDepth = 257;

// The index of each row's 1, if `matrix` is one-hot. An index may lie outside its row.
Val hot_indices(Val matrix) {
  if (matrix.shape().rank() != 2 || matrix.dims()[1] < kMinOneHotDepth) return {};
  ir::Builder& builder = matrix.builder();
  const ir::Instr* choice = def_of(unshaped(matrix), Prim::kSelect);
  if (choice == nullptr || !is_all(builder[choice->operands[1]], 1) ||
      !is_all(builder[choice->operands[2]], 0)) {
    return {};
  }
  const ir::Instr* equal = def_of(builder[choice->operands[0]], Prim::kEq);
  if (equal == nullptr) return {};
  const Val indices = unbroadcast(builder[equal->operands[0]]);
  const Val positions = unbroadcast(builder[equal->operands[1]]);
  const auto runs_along_rows = [&](Val x, std::int64_t length) {
    return x.shape().rank() > 0 && x.dims().back() == length;
  };
  const bool fits = def_of(unshaped(positions), Prim::kIota) != nullptr &&
                    positions.elements() == matrix.dims()[1] &&
                    runs_along_rows(positions, matrix.dims()[1]) &&
                    indices.elements() == matrix.dims()[0] && runs_along_rows(indices, 1);
  return fits ? ir::reshape(indices, {indices.elements(), 1}) : Val();
}

Val without_product(ir::Builder& builder, const ir::Instr& instr) {
  if (instr.prim != Prim::kMatMul || instr.ints[1] != 0) return {};
  const Val hot = builder[instr.operands[0]];
  const Val other = builder[instr.operands[1]];
  const Val indices = hot_indices(hot);
  if (!indices) return {};
  const Val inside =
      ir::binary(Prim::kAnd, -1 < indices, indices < ir::index_constant(builder, hot.dims()[1]));
  const auto inside_or = [&](std::int64_t otherwise) {
    return ir::reshape(ir::select(inside, indices, ir::index_constant(builder, otherwise)),
                       {indices.elements()});
  };
  if (instr.ints[0] == 0) {
    return ir::select(inside, ir::gather(other, inside_or(0), 0), ir::zero_like(other));
  }
  const Shape& shape = builder[instr.results[0]].shape();
  return ir::scatter_add(ir::zeros(builder, other.dtype(), shape), inside_or(-1), other);
}

}  // namespace

void look_up_one_hots(ir::Program& program) {
  rewrite(program, [](ir::Builder& builder, const ir::Instr& instr, const Enclosures&) {
    return replace_by(without_product(builder, instr));
  });
}

}  // namespace shardloop::compiler
