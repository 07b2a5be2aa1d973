// A few rows scattered into zeros become a gather from a compact table: the sums of those rows, and
// one row of zeros that stands for all the others. A norm, or scaling before a sum, is then done on
// the compact table, and `fuse` lets an optimiser read through the gather, so the large table is
// never stored.

#include <cstdint>
#include <unordered_set>

#include "compiler/passes.h"
#include "compiler/patterns.h"
#include "compiler/rewrite.h"
#include "ir/compose.h"
#include "ir/emit.h"

namespace shardloop::compiler {
namespace {

using ir::Instr;
using ir::Prim;
using ir::Val;

// A smaller table stays in the cache, and shorter rows are no larger than their place in the list.
constexpr std::int64_t kMinTableBytes = 256 << 10;
constexpr std::int64_t kMinCompactWidth = 16;
constexpr int kMaxCompactSteps = 4;

class Compactor {
 public:
  Val replacement(ir::Builder& builder, const Instr& instr) {
    if (instr.prim == Prim::kScatterAdd) return compacted(builder, instr);
    if (lists_.empty()) return {};
    if (instr.prim == Prim::kAllReduce) return summed(builder, instr);
    return instr.prim == Prim::kReduce ? reduced(builder, instr) : Val();
  }

 private:
  struct Rows {
    Val compact;  // [rows, width]
    Val places;   // For each row of the large table, its row of `compact`.
  };

  // `value` in compact form, if it is such a table, or a few steps of work on one and on scalars.
  Rows rows_of(Val value, int steps = kMaxCompactSteps) const {
    ir::Builder& builder = value.builder();
    const Instr* instr = builder.program().def(unshaped(value).id());
    if (instr == nullptr || !is_floating(value.dtype())) return {};
    if (instr->prim == Prim::kGather && lists_.contains(instr->operands[1])) {
      const Val table = builder[instr->operands[0]];
      if (table.dims()[2] < kMinCompactWidth) return {};
      return {ir::reshape(table, {table.dims()[1], table.dims()[2]}), builder[instr->operands[1]]};
    }
    if (!is_elementwise(instr->prim) || steps == 0) return {};
    Rows common;
    ir::Vals operands;
    for (const ir::ValueId id : instr->operands) {
      if (const Val small = unbroadcast(builder[id]); small.elements() == 1) {
        operands.push_back(ir::reshape(small, {}));
        continue;
      }
      const Rows rows = rows_of(builder[id], steps - 1);
      if (!rows.places || (common.places && rows.places != common.places)) return {};
      operands.push_back((common = rows).compact);
    }
    if (!common.places) return {};
    const Shape shape = common.compact.shape();
    for (Val& operand : operands) operand = ir::broadcast(operand, shape);
    return {builder.emit(instr->prim, operands, value.dtype(), shape), common.places};
  }

  Val compacted(ir::Builder& builder, const Instr& instr) {
    const Val table = builder[instr.operands[0]];
    const Val indices = builder[instr.operands[1]];
    const std::int64_t count = indices.elements();
    const std::int64_t width = table.dims()[1];
    if (!is_floating(table.dtype()) || !is_all(table, 0) || table.type().bytes() < kMinTableBytes ||
        width < kMinCompactWidth || count == 0 || 2 * (count + 1) > table.dims()[0]) {
      return {};
    }
    // All that goes to one row is added, in order, in the place of the last.
    const Val nowhere = ir::broadcast(ir::index_constant(builder, count), {table.dims()[0]});
    const Val places = ir::scatter(Prim::kSelect, nowhere, indices, ir::iota(builder, count));
    const Val found = ir::gather(places, ir::binary(Prim::kMax, indices, 0.0), 0);
    const Val compact =
        ir::scatter_add(ir::zeros(builder, table.dtype(), {count + 1, width}),
                        ir::select(indices < 0.0, indices, found), builder[instr.operands[2]]);
    lists_.insert(places.id());
    return ir::gather(compact, places, 0);
  }

  // Each replica scales only its own rows.
  Val summed(ir::Builder& builder, const Instr& instr) const {
    const Val term = builder[instr.operands[0]];
    const Rows rows = def_of(unshaped(term), Prim::kGather) == nullptr ? rows_of(term) : Rows();
    if (!rows.places) return {};
    const Val whole = ir::reshape(ir::gather(rows.compact, rows.places, 0), term.shape());
    return builder.emit_exactly({.prim = instr.prim, .operands = {whole.id()}, .ints = instr.ints},
                                {builder[instr.results[0]].type()})[0];
  }

  // A reduction of everything, such as a norm, takes each row first.
  Val reduced(ir::Builder& builder, const Instr& instr) const {
    const Val result = builder[instr.results[0]];
    if (result.elements() != 1) return {};
    const Rows rows = rows_of(builder[instr.operands[0]]);
    if (!rows.places) return {};
    const auto combine = static_cast<Prim>(instr.ints[0]);
    const Val each = ir::reduce(combine, rows.compact, {1});
    const Val all = ir::gather(each, rows.places, 0);
    return ir::reshape(ir::reduce(combine, all, {0}), result.shape());
  }

  std::unordered_set<ir::ValueId> lists_;
};

}  // namespace

void compact_rows(ir::Program& program) {
  Compactor compactor;
  rewrite(program, [&](ir::Builder& builder, const Instr& instr, const Enclosures&) {
    return replace_by(compactor.replacement(builder, instr));
  });
}

}  // namespace shardloop::compiler
