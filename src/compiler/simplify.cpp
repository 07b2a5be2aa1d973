#include <algorithm>
#include <utility>

#include "compiler/passes.h"
#include "compiler/patterns.h"
#include "compiler/rewrite.h"
#include "core/shapes.h"
#include "ir/emit.h"

namespace shardloop::compiler {
namespace {

using ir::Instr;
using ir::Prim;
using ir::Val;
using ir::Vals;

Val use_special_operands(Prim prim, const Vals& x) {
  switch (prim) {
    case Prim::kMul:
    case Prim::kAnd:
      if (is_all(x[0], 1)) return x[1];
      [[fallthrough]];
    case Prim::kDiv: return is_all(x[1], 1) ? x[0] : Val();
    case Prim::kAdd:
    case Prim::kOr:
      // Adding a floating zero would turn -0 into 0.
      if (is_floating(x[0].dtype())) return {};
      if (is_all(x[0], 0)) return x[1];
      [[fallthrough]];
    case Prim::kSub: return is_all(x[1], 0) ? x[0] : Val();
    case Prim::kPow:
      // A cube would be rounded twice.
      return x[0].dtype() == DType::kFloat32 && is_all(x[1], 2) ? x[0] * x[0] : Val();
    case Prim::kNeg:
    case Prim::kNot: return source_of(x[0], prim);
    case Prim::kSelect:
      if (is_all(x[0], 1) || x[1] == x[2]) return x[1];
      return is_all(x[0], 0) ? x[2] : Val();
    default: return {};
  }
}

// Does element-wise work before its operands are repeated, rather than after.
Val sink_broadcasts(const Instr& instr, Vals operands, Val result) {
  Shape shape;
  for (Val& operand : operands) {
    operand = unbroadcast(operand);
    shape = broadcast_shapes(shape, operand.shape());
  }
  if (shape.elements() >= result.elements()) return {};
  for (Val& operand : operands) operand = ir::broadcast(operand, shape);
  return ir::broadcast(result.builder().emit(instr.prim, operands, result.dtype(), shape),
                       result.shape());
}

Val simplify_transpose(const Instr& instr, Val x) {
  const Instr* inner = def_of(x, Prim::kTranspose);
  if (inner == nullptr) return {};
  Dims permutation;
  for (const std::int64_t axis : instr.ints) permutation.push_back(inner->ints[axis]);
  return ir::transpose(x.builder()[inner->operands[0]], permutation);
}

Val simplify_slice(const Instr& instr, Val x, Val result) {
  Dims starts = instr.ints;
  if (const Instr* inner = def_of(x, Prim::kSlice)) {
    for (std::size_t i = 0; i < starts.size(); ++i) starts[i] += inner->ints[i];
    return ir::slice(x.builder()[inner->operands[0]], starts, result.dims());
  }
  const Instr* joined = def_of(x, Prim::kConcat);
  if (joined == nullptr) return {};
  const std::int64_t axis = joined->ints[0];
  for (const ir::ValueId id : joined->operands) {
    const Val part = x.builder()[id];
    if (starts[axis] < 0) break;
    if (starts[axis] + result.dims()[axis] <= part.dims()[axis]) {
      return ir::slice(part, starts, result.dims());
    }
    starts[axis] -= part.dims()[axis];
  }
  return {};
}

// The value that `part` is a run of elements of, and where that starts.
std::pair<Val, std::int64_t> enclosing(Val part) {
  const ir::Program& program = part.builder().program();
  std::int64_t offset = 0;
  while (const Instr* instr = program.def(part.id())) {
    if (instr->prim != Prim::kReshape && instr->prim != Prim::kSlice) break;
    const ir::Access access = access_of(program, *instr);
    if (!access.is_contiguous()) break;
    offset += access.offset;
    part = part.builder()[instr->operands[0]];
  }
  return {part, offset};
}

// Undoes a split, such as that of a batch among replicas.
Val simplify_concat(const Instr& instr, const Vals& parts, Val result) {
  if (product(result.dims(), 0, instr.ints[0]) != 1) return {};
  const std::pair<Val, std::int64_t> first = enclosing(parts[0]);
  std::pair<Val, std::int64_t> expected = first;
  for (const Val part : parts) {
    if (enclosing(part) != expected) return {};
    expected.second += part.elements();
  }
  const Val flat = ir::reshape(first.first, {first.first.elements()});
  return ir::reshape(ir::slice(flat, 0, first.second, result.elements()), result.shape());
}

Val simplify_matmul(const Instr& instr, const Vals& x) {
  const auto unturned = [](Val matrices) {
    const Instr* turn = def_of(matrices, Prim::kTranspose);
    const bool plain = turn != nullptr && (turn->ints == Dims{1, 0} || turn->ints == Dims{0, 2, 1});
    return plain ? matrices.builder()[turn->operands[0]] : Val();
  };
  const Val a = unturned(x[0]);
  const Val b = unturned(x[1]);
  if (!a && !b) return {};
  return ir::matmul(a ? a : x[0], b ? b : x[1], (instr.ints[0] != 0) != static_cast<bool>(a),
                    (instr.ints[1] != 0) != static_cast<bool>(b));
}

Val simplified(ir::Builder& builder, const Instr& instr) {
  if (instr.results.size() != 1 || instr.operands.empty() || instr.prim > Prim::kConvert) return {};
  const Val result = builder[instr.results[0]];
  if (result.type().is_dynamic() && instr.prim != Prim::kConvert) return {};
  Vals x;
  for (const ir::ValueId operand : instr.operands) x.push_back(builder[operand]);

  if (is_elementwise(instr.prim)) {
    const Val same = use_special_operands(instr.prim, x);
    return same ? same : sink_broadcasts(instr, x, result);
  }
  if (const Val small = source_of(x[0], Prim::kBroadcast)) {
    if (instr.prim == Prim::kBroadcast) return ir::broadcast(small, result.shape());
    if (small.elements() == 1 && (instr.prim == Prim::kReshape || is_strided(instr.prim))) {
      return ir::broadcast(ir::reshape(small, {}), result.shape());
    }
  }
  switch (instr.prim) {
    case Prim::kReshape: {
      const Val original = source_of(x[0], Prim::kReshape);
      return original ? ir::reshape(original, result.shape()) : Val();
    }
    case Prim::kTranspose: return simplify_transpose(instr, x[0]);
    case Prim::kSlice: return simplify_slice(instr, x[0], result);
    case Prim::kConcat: return simplify_concat(instr, x, result);
    case Prim::kMatMul: return simplify_matmul(instr, x);
    case Prim::kCollect: return source_of(x[0], Prim::kDistribute);
    case Prim::kDistribute: return source_of(x[0], Prim::kCollect);
    case Prim::kConvert: {
      const Val original = source_of(x[0], Prim::kConvert);
      const bool unchecked = original && !original.type().is_dynamic();
      return unchecked && original.type() == result.type() ? original : Val();
    }
    default: return {};
  }
}

}  // namespace

void simplify(ir::Program& program, Evaluator evaluator) {
  rewrite(program, [&](ir::Builder& builder, const Instr& instr, const Enclosures&) {
    const Val constant = folded(builder, instr, evaluator);
    return replace_by(constant ? constant : simplified(builder, instr));
  });
}

}  // namespace shardloop::compiler
