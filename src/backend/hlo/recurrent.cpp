// A recurrent layer as two loops that hold only what has to wait for the step before. The inputs'
// projections and all gradients of weights are single products over the whole sequence.
//
// Each direction of each replica is a lane. Values here are [lane, step, batch, ...], with the
// steps in the order in which the lane takes them, and what is saved is in that order too.

#include <cstdint>

#include "backend/hlo/emitter.h"
#include "ir/recurrence.h"

namespace shardloop::hlo {
namespace {

using ir::Prim;

// What one step of the backward loop gives.
struct StepSlopes {
  Hlo gates;    // Of each gate, before its activation.
  Hlos states;  // Of the states before the step.
};

class RecurrentLayer {
 public:
  explicit RecurrentLayer(const Site& op)
      : op_(op),
        layer_(ir::Recurrence::of(op.instr.ints)),
        kind_(layer_.cell.kind),
        replicas_(op.lead.empty() ? 1 : op.lead[0]),
        lanes_(replicas_ * layer_.directions),
        units_(layer_.units),
        x_(for_each_direction(op[ir::kRecurX])),
        mask_(for_each_direction(op[ir::kRecurMask])),
        kernel_(by_lane(op[ir::kRecurKernel])),
        recurrent_(by_lane(op[ir::kRecurRecurrent])),
        bias_(by_lane(op[ir::kRecurBias])) {}

  Hlos forward() const {
    const Hlo projected = biased(times(x_, kernel_), 0);
    Hlos carried = states_of(op_[ir::kRecurState]);
    const std::size_t count = carried.size();
    const bool saves = op_.instr.results.size() > 2;
    carried.push_back(blank(1));
    if (saves) carried.push_back(blank(layer_.cell.saved()));
    carried = counted_loop(op_.writer(), layer_.steps, carried, [&](const Hlo& t, const Hlos& now) {
      Hlos saved;
      Hlos next = advance(at(projected, t), now, saved);
      const Hlo live = at(mask_, t);
      for (std::size_t i = 0; i < count; ++i) next[i] = select(live, next[i], now[i]);
      next.push_back(update_at(now[count], 1, t, next[0]));
      if (saves) next.push_back(update_at(now[count + 1], 1, t, concat(saved, 2)));
      return next;
    });
    const Hlo sequence = transpose(in_time(carried[count]), {0, 3, 2, 1, 4});
    Hlos results{shaped(sequence, 0),
                 shaped(stack({carried.data(), carried.data() + count}, 1), 1)};
    if (saves) results.push_back(shaped(carried.back(), 2));
    return results;
  }

  Hlos backward() const {
    const Hlo saved = reshape(op_[ir::kRecurSaved], steps_of(layer_.cell.saved()));
    const Hlo first =
        reshape(states_of(op_[ir::kRecurState])[0], {lanes_, 1, layer_.batch, units_});
    const Hlo previous = concat(
        {first, slice(sequence_by_lane(op_[ir::kRecurSequence]), 1, 0, layer_.steps - 1)}, 1);
    const Hlo given = sequence_by_lane(op_[ir::kRecurSequenceGradient]);
    Hlos carried = states_of(op_[ir::kRecurStateGradient]);
    const std::size_t count = carried.size();
    carried.push_back(blank(layer_.cell.gates()));
    carried = counted_loop(op_.writer(), layer_.steps, carried, [&](const Hlo& i, Hlos now) {
      const Hlo t = integer_like(i, layer_.steps - 1) - i;
      now[0] = now[0] + at(given, t);
      const StepSlopes slopes = retreat(at(saved, t), at(previous, t), now);
      const Hlo live = at(mask_, t);
      for (std::size_t s = 0; s < count; ++s) now[s] = select(live, slopes.states[s], now[s]);
      now[count] =
          update_at(now[count], 1, t, select(live, slopes.gates, full_like(slopes.gates, 0)));
      return now;
    });

    const Hlo& gates = carried[count];
    const Hlo inner = kind_ == CellKind::kGru ? after_reset(gates, saved) : gates;
    Hlos biases{reduce(Prim::kAdd, gates, {1, 2})};
    if (kind_ == CellKind::kGru) biases.push_back(reduce(Prim::kAdd, inner, {1, 2}));
    const Hlo recurrent =
        kind_ != CellKind::kGruResetBefore
            ? over_all_steps(previous, inner)
            : concat({over_all_steps(previous, block(gates, 0, 2)),
                      over_all_steps(previous * block(saved, 1), block(gates, 2))},
                     2);
    Hlos results{in_groups(over_all_steps(x_, gates), 0), in_groups(recurrent, 1),
                 in_groups(stack(biases, 1), 2),
                 shaped(stack({carried.data(), carried.data() + count}, 1), 3)};
    if (op_.instr.results.size() > 4) {
      results.push_back(
          shaped(transpose(in_time(times_turned(gates, kernel_)), {0, 1, 3, 2, 4}), 4));
    }
    return results;
  }

 private:
  // The states after a step. `saved` gets what the way back needs.
  Hlos advance(const Hlo& given, const Hlos& states, Hlos& saved) const {
    const Hlo& before = states[0];
    if (kind_ == CellKind::kSimple)
      return saved = {map("tanh", {given + times(before, recurrent_)})};
    if (kind_ == CellKind::kLstm) {
      const Hlo sums = given + times(before, recurrent_);
      saved = {opened(block(sums, 0)), opened(block(sums, 1)), map("tanh", {block(sums, 2)}),
               opened(block(sums, 3)), states[1]};
      const Hlo memory = saved[1] * states[1] + saved[0] * saved[2];
      return {saved[3] * map("tanh", {memory}), memory};
    }
    const bool after = kind_ == CellKind::kGru;
    const Hlo held =
        after ? biased(times(before, recurrent_), 1) : times(before, block(recurrent_, 0, 2));
    const Hlo update = opened(block(given, 0) + block(held, 0));
    const Hlo reset = opened(block(given, 1) + block(held, 1));
    const Hlo recalled =
        after ? reset * block(held, 2) : times(reset * before, block(recurrent_, 2));
    const Hlo candidate = map("tanh", {block(given, 2) + recalled});
    saved = {update, reset, candidate};
    if (after) saved.push_back(block(held, 2));
    return {update * before + (full_like(update, 1) - update) * candidate};
  }

  // `after` holds the gradients of the states after a step.
  StepSlopes retreat(const Hlo& saved, const Hlo& before, const Hlos& after) const {
    const Hlo& by_output = after[0];
    if (kind_ == CellKind::kSimple) {
      const Hlo gates = by_output * tanh_slope(saved);
      return {gates, {times_turned(gates, recurrent_)}};
    }
    if (kind_ == CellKind::kLstm) {
      const Hlo input = block(saved, 0);
      const Hlo forget = block(saved, 1);
      const Hlo candidate = block(saved, 2);
      const Hlo shown = block(saved, 3);
      const Hlo old = block(saved, 4);
      const Hlo squashed = map("tanh", {forget * old + input * candidate});
      const Hlo by_memory = by_output * shown * tanh_slope(squashed) + after[1];
      const Hlo gates = concat(
          {by_memory * candidate * gate_slope(input), by_memory * old * gate_slope(forget),
           by_memory * input * tanh_slope(candidate), by_output * squashed * gate_slope(shown)},
          2);
      return {gates, {times_turned(gates, recurrent_), by_memory * forget}};
    }
    const Hlo update = block(saved, 0);
    const Hlo reset = block(saved, 1);
    const Hlo candidate = block(saved, 2);
    const Hlo by_update = by_output * (before - candidate) * gate_slope(update);
    const Hlo by_candidate = by_output * (full_like(update, 1) - update) * tanh_slope(candidate);
    const Hlo kept = by_output * update;
    if (kind_ == CellKind::kGru) {
      const Hlo gates =
          concat({by_update, by_candidate * block(saved, 3) * gate_slope(reset), by_candidate}, 2);
      return {gates, {kept + times_turned(after_reset(gates, saved), recurrent_)}};
    }
    const Hlo by_recalled = times_turned(by_candidate, block(recurrent_, 2));
    const Hlo two = concat({by_update, by_recalled * before * gate_slope(reset)}, 2);
    return {concat({two, by_candidate}, 2),
            {kept + by_recalled * reset + times_turned(two, block(recurrent_, 0, 2))}};
  }

  // The gradient of a GRU's recurrent product, given that of its gates.
  Hlo after_reset(const Hlo& gates, const Hlo& saved) const {
    return concat({block(gates, 0, 2), block(gates, 2) * block(saved, 1)}, gates.rank() - 1);
  }

  Hlo opened(const Hlo& x) const {
    if (!layer_.cell.hard_gates) return map("logistic", {x});
    return map("clamp",
               {full_like(x, 0), x * full_like(x, 0.2) + full_like(x, 0.5), full_like(x, 1)});
  }

  Hlo gate_slope(const Hlo& y) const {
    Hlo slope = y * (full_like(y, 1) - y);
    if (!layer_.cell.hard_gates) return slope;
    return select(compare(slope, "GT", 0), full_like(y, 0.2), full_like(y, 0));
  }

  static Hlo tanh_slope(const Hlo& y) { return full_like(y, 1) - y * y; }

  // The columns of `count` gates.
  Hlo block(const Hlo& x, std::int64_t first, std::int64_t count = 1) const {
    return slice(x, x.rank() - 1, first * units_, count * units_);
  }

  Hlo product(const Hlo& x, const Dims& of_x, const Hlo& y, const Dims& of_y) const {
    return dot(x, {{0}, of_x}, y, {{0}, of_y}, x.dtype, op_.emitter.options.fast_products);
  }
  Hlo times(const Hlo& x, const Hlo& w) const { return product(x, {x.rank() - 1}, w, {1}); }
  Hlo times_turned(const Hlo& x, const Hlo& w) const { return product(x, {x.rank() - 1}, w, {2}); }
  Hlo over_all_steps(const Hlo& x, const Hlo& dy) const { return product(x, {1, 2}, dy, {1, 2}); }

  Hlo biased(const Hlo& x, std::int64_t which) const {
    return x + broadcast(pick(bias_, 1, which), x.dims, {0, x.rank() - 1});
  }

  Dims steps_of(std::int64_t blocks) const {
    return {lanes_, layer_.steps, layer_.batch, blocks * units_};
  }
  Hlo blank(std::int64_t blocks) const {
    return op_.writer().full({DType::kFloat32, steps_of(blocks)}, 0);
  }

  static Hlo at(const Hlo& x, const Hlo& step) { return pick(slice_at(x, 1, step, 1), 1, 0); }

  // Merges the first `count` axes after the replicas' into those.
  Hlo merged(const Hlo& x, std::int64_t size, int count) const {
    return reshape(x, joined({size}, {x.dims.begin() + op_.first_axis() + count, x.dims.end()}));
  }
  Hlo by_lane(const Hlo& x) const { return merged(x, lanes_, 1); }

  Hlos states_of(const Hlo& x) const {
    Hlos states;
    for (std::int64_t i = 0; i < layer_.cell.states(); ++i)
      states.push_back(pick(by_lane(x), 1, i));
    return states;
  }

  // Reverses the steps of [replica, direction, step, ...] for the direction that goes backwards.
  Hlo turned(const Hlo& x) const {
    Hlos directions;
    for (std::int64_t i = 0; i < layer_.directions; ++i) {
      const Hlo own = slice(x, 1, i, 1);
      directions.push_back(layer_.cell.backwards != (i == 1) ? reverse(own, {2}) : own);
    }
    return concat(directions, 1);
  }

  Hlo into_lanes(const Hlo& x) const {
    return reshape(turned(x), joined({lanes_}, {x.dims.begin() + 2, x.dims.end()}));
  }

  // From lanes to [replica, direction, step, batch, ...].
  Hlo in_time(const Hlo& x) const {
    return turned(
        reshape(x, joined({replicas_, layer_.directions}, {x.dims.begin() + 1, x.dims.end()})));
  }

  // From [batch, step, ...].
  Hlo for_each_direction(const Hlo& x) const {
    const Hlo own = merged(x, replicas_, 0);
    const Hlo by_step = transpose(own, joined({0, 2, 1}, axes_between(3, own.rank())));
    return into_lanes(stack(Hlos(layer_.directions, by_step), 1));
  }

  // From [batch, step, direction and unit], where the first two may be 1.
  Hlo sequence_by_lane(const Hlo& x) const {
    const Hlo whole = broadcast(merged(x, replicas_, 0),
                                {replicas_, layer_.batch, layer_.steps, layer_.directions * units_},
                                {0, 1, 2, 3});
    return into_lanes(transpose(
        reshape(whole, {replicas_, layer_.batch, layer_.steps, layer_.directions, units_}),
        {0, 3, 2, 1, 4}));
  }

  Hlo shaped(const Hlo& x, int result) const {
    return reshape(x, op_.emitter.type_of(op_.instr.results[result]).dims);
  }

  // The first group of rows gets all of a weight's gradient. The sum over groups then takes that.
  Hlo in_groups(const Hlo& total, int result) const {
    const ir::ValueId id = op_.instr.results[result];
    Dims dims = op_.emitter.type_of(id).dims;
    dims[op_.first_axis()] = 1;
    op_.emitter.totals[id] = total;
    return pad(reshape(total, dims), op_.first_axis(), 0, layer_.groups() - 1,
               op_.writer().full({total.dtype, {}}, 0));
  }

  const Site& op_;
  ir::Recurrence layer_;
  CellKind kind_;
  std::int64_t replicas_;
  std::int64_t lanes_;
  std::int64_t units_;
  Hlo x_;
  Hlo mask_;
  Hlo kernel_;
  Hlo recurrent_;
  Hlo bias_;
};

}  // namespace

Hlos lower_recur(const Site& op) { return RecurrentLayer(op).forward(); }
Hlos lower_recur_back(const Site& op) { return RecurrentLayer(op).backward(); }

}  // namespace shardloop::hlo
