#include "ir/recurrence.h"

#include <algorithm>
#include <vector>

#include "core/shapes.h"
#include "ir/emit.h"

namespace shardloop::ir {
namespace {

// The groups fix the order in which weight gradients are summed, so they follow from the shapes
// alone. More of them can use more threads, but each has its own copy of those gradients.
std::int64_t choose_group_rows(const Recurrence& layer) {
  constexpr std::int64_t kFewestRows = 8;
  constexpr std::int64_t kMostTasks = 8;
  constexpr std::int64_t kMostPartElements = std::int64_t{16} << 20U;
  const std::int64_t weights = (layer.features + layer.units) * layer.width();
  const std::int64_t tasks = std::clamp<std::int64_t>(kMostPartElements / weights, 2, kMostTasks);
  const std::int64_t rows = ceil_div(layer.batch, tasks / layer.directions);
  return std::min(layer.batch, round_up(rows, kFewestRows));
}

Recurrence recurrence_of(const RecurrentCell& cell, const Vals& operands) {
  const Dims& x = operands[kRecurX].dims();
  const Dims& recurrent = operands[kRecurRecurrent].dims();
  Recurrence layer{cell, recurrent[0], x[0], x[1], x[2], recurrent[1]};
  layer.group_rows = choose_group_rows(layer);
  return layer;
}

Vals emit_recurrence(Prim prim, const Recurrence& layer, const Vals& operands,
                     const std::vector<Shape>& shapes) {
  std::vector<Type> types;
  types.reserve(shapes.size());
  for (const Shape& shape : shapes) types.push_back({DType::kFloat32, shape});
  return operands[0].builder().emit(
      {.prim = prim, .operands = ids_of(operands), .ints = layer.ints()}, types);
}

}  // namespace

std::int64_t RecurrentCell::gates() const {
  if (kind == CellKind::kSimple) return 1;
  return kind == CellKind::kLstm ? 4 : 3;
}

std::int64_t RecurrentCell::saved() const {
  return gates() + (kind == CellKind::kGru || kind == CellKind::kLstm ? 1 : 0);
}

std::int64_t Recurrence::groups() const { return ceil_div(batch, group_rows); }

Dims Recurrence::ints() const {
  return {static_cast<std::int64_t>(cell.kind),
          cell.hard_gates ? 1 : 0,
          cell.backwards ? 1 : 0,
          directions,
          batch,
          steps,
          features,
          units,
          group_rows};
}

Recurrence Recurrence::of(const Dims& ints) {
  const RecurrentCell cell{static_cast<CellKind>(ints[0]), ints[1] != 0, ints[2] != 0};
  return {cell, ints[3], ints[4], ints[5], ints[6], ints[7], ints[8]};
}

Vals recur(const RecurrentCell& cell, const Vals& operands) {
  const Recurrence layer = recurrence_of(cell, operands);
  const Val state = operands[kRecurState];
  const Shape sequence{layer.batch, layer.steps, layer.directions * layer.units};
  const Shape saved = with_axis(sequence, 3, cell.saved());
  if (sequence.elements() == 0) {
    return {zeros(state.builder(), state.dtype(), sequence), state,
            zeros(state.builder(), state.dtype(), saved)};
  }
  return emit_recurrence(Prim::kRecur, layer, operands, {sequence, state.shape(), saved});
}

Vals recur_back(const RecurrentCell& cell, const Vals& operands) {
  const Recurrence layer = recurrence_of(cell, operands);
  const Val x = operands[kRecurX];
  const Val kernel = operands[kRecurKernel];
  const Val recurrent = operands[kRecurRecurrent];
  const Val bias = operands[kRecurBias];
  if (operands[kRecurSequence].elements() == 0) {
    const auto none = [](Val like) { return zeros(like.builder(), like.dtype(), like.shape()); };
    return {none(x), none(kernel), none(recurrent), none(bias), operands[kRecurStateGradient]};
  }
  const auto by_group = [&](Val weight) { return with_axis(weight.shape(), 0, layer.groups()); };
  const Vals parts =
      emit_recurrence(Prim::kRecurBack, layer, operands,
                      {by_group(kernel), by_group(recurrent), by_group(bias),
                       operands[kRecurState].shape(), with_axis(x.shape(), 0, layer.directions)});
  const auto total = [](Val all) {
    return reshape(reduce(Prim::kAdd, all, {0}), without_axis(all.shape(), 0));
  };
  return {total(parts[4]), total(parts[0]), total(parts[1]), total(parts[2]), parts[3]};
}

}  // namespace shardloop::ir
