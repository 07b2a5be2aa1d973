// Recurrent layers. A task takes one group of rows in one direction through all of the steps, so
// tasks never meet. It works in chunks of steps. What does not depend on the state is one large
// product for a whole chunk, whose operands are still in the cache.

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "backend/cpu/gemm.h"
#include "backend/cpu/kernels/families.h"
#include "backend/cpu/kernels/recurrent_loops.h"
#include "core/memory.h"
#include "ir/recurrence.h"

namespace shardloop::cpu {
namespace {

constexpr std::int64_t kLineFloats = kAlignment / sizeof(float);

// Lays matrices out in scratch memory, before its address is known.
class ScratchPlan {
 public:
  struct Part {
    std::int64_t offset = 0;
    std::int64_t stride = 0;

    MatrixView<float> in(std::byte* scratch) const {
      return {reinterpret_cast<float*>(scratch) + offset, stride};
    }
  };

  // An odd number of lines in a row spreads a column over all of the cache's sets.
  Part add(std::int64_t rows, std::int64_t columns) {
    const Part part{floats_, (ceil_div(columns, kLineFloats) / 2 * 2 + 1) * kLineFloats};
    floats_ += rows * part.stride;
    return part;
  }
  std::int64_t bytes() const { return floats_ * std::int64_t{sizeof(float)}; }

 private:
  std::int64_t floats_ = 0;
};

MatrixView<const float> readable(MatrixView<float> matrix) {
  return {matrix.data, matrix.row_stride};
}

// One task's rows, and where they are in the operands and results.
struct RowGroup {
  const ir::Recurrence& layer;
  std::byte* const* buffers;
  std::int64_t direction;
  std::int64_t index;
  std::int64_t first = index * layer.group_rows;
  std::int64_t rows = std::min(layer.group_rows, layer.batch - first);

  float* floats(int buffer) const { return reinterpret_cast<float*>(buffers[buffer]); }
  std::int64_t time(std::int64_t step) const {
    return layer.cell.backwards != (direction == 1) ? layer.steps - 1 - step : step;
  }
  std::int64_t position(std::int64_t row, std::int64_t step) const {
    return (first + row) * layer.steps + time(step);
  }
  bool is_live(std::int64_t row, std::int64_t step) const {
    return reinterpret_cast<const bool*>(buffers[ir::kRecurMask])[position(row, step)];
  }
  MatrixView<float> sequence(int buffer, std::int64_t step) const {
    const std::int64_t width = layer.directions * layer.units;
    return {floats(buffer) + position(0, step) * width + direction * layer.units,
            layer.steps * width};
  }
  MatrixView<float> state(int buffer, std::int64_t which) const {
    const std::int64_t row = (direction * layer.cell.states() + which) * layer.batch + first;
    return {floats(buffer) + row * layer.units, layer.units};
  }
  /// Its rows at each step follow those at the step before.
  MatrixView<float> saved(int buffer, std::int64_t step) const {
    const std::int64_t width = layer.cell.saved() * layer.units;
    const std::int64_t row = (direction * layer.batch + first) * layer.steps + step * rows;
    return {floats(buffer) + row * width, width};
  }

  MatrixView<float> inputs(std::int64_t step) const {
    return {floats(ir::kRecurX) + position(0, step) * layer.features, layer.steps * layer.features};
  }

  void copy(MatrixView<float> from, MatrixView<float> to, std::int64_t columns) const {
    for (std::int64_t row = 0; row < rows; ++row) {
      std::copy_n(from.at(row, 0), columns, to.at(row, 0));
    }
  }
  Upcoming upcoming(MatrixView<float> matrix, std::int64_t columns) const {
    return {matrix.data, rows, columns, matrix.row_stride};
  }
};

// What the two passes share: packing the weights, and handing out the groups.
class RecurrentKernel : public Kernel {
 public:
  void run(std::byte* const* buffers, const Workers& workers) const final {
    const RecurrentLoops loops = recurrent_loops(layer.cell.kind);
    const std::int64_t directions = layer.directions;
    const auto packed = [&](std::int64_t direction, std::int64_t which) {
      const Weights& part = weights_[which];
      float* data = part.place[direction].in(workers.shared_scratch()).data;
      return transposed_ ? PackedMatrix{data, part.columns, part.rows}
                         : PackedMatrix{data, part.rows, part.columns};
    };
    const std::int64_t count = std::ssize(weights_);
    each(workers, directions * count, [&](std::int64_t task, std::byte*) {
      const std::int64_t direction = task / count;
      const Weights& part = weights_[task % count];
      const MatrixView<const float> all{reinterpret_cast<const float*>(buffers[part.operand]),
                                        layer.width()};
      const MatrixView<const float> from = all.from(direction * part.rows, part.first_column);
      loops.pack(transposed_ ? from.transposed() : from, packed(direction, task % count));
    });
    each(workers, directions * layer.groups(), [&](std::int64_t task, std::byte* scratch) {
      const RowGroup group{layer, buffers, task / layer.groups(), task % layer.groups()};
      Tools tools{loops, scratch};
      for (std::int64_t i = 0; i < count; ++i) tools.weights[i] = packed(group.direction, i);
      run_group(group, tools);
    });
  }

  ScratchSize scratch() const final { return {shared_.bytes(), own.bytes()}; }
  std::int64_t work() const final {
    return total_work(layer.directions * layer.batch * layer.steps,
                      (layer.features + layer.units + 4 * kCycleWork) * layer.width());
  }

 protected:
  enum WeightPart : std::uint8_t { kInput, kGates, kCandidate };

  struct Tools {
    const RecurrentLoops& loops;
    std::byte* scratch;
    std::array<PackedMatrix, 3> weights{};
  };

  /// With `split`, a GRU's candidate has recurrent weights apart from those of its gates.
  RecurrentKernel(const Signature& op, std::int64_t chunk_rows, bool transposed, bool split)
      : layer(ir::Recurrence::of(op.instr.ints)),
        chunk_steps(std::clamp<std::int64_t>(chunk_rows / layer.group_rows, 1, layer.steps)),
        inputs(own.add(chunk_steps * layer.group_rows, layer.features)),
        outputs(own.add(layer.group_rows, layer.units)),
        memories(own.add(layer.group_rows, layer.units)),
        transposed_(transposed) {
    const std::int64_t gates = split ? 2 * layer.units : layer.width();
    weights_ = {{ir::kRecurKernel, layer.features, 0, layer.width()},
                {ir::kRecurRecurrent, layer.units, 0, gates}};
    if (split) weights_.push_back({ir::kRecurRecurrent, layer.units, gates, layer.units});
    for (Weights& part : weights_) {
      for (std::int64_t direction = 0; direction < layer.directions; ++direction) {
        part.place[direction] = transposed ? shared_.add(part.columns, part.rows)
                                           : shared_.add(part.rows, part.columns);
      }
    }
  }

  static CellKind kind_of(const Signature& op) {
    return ir::Recurrence::of(op.instr.ints).cell.kind;
  }

  virtual void run_group(const RowGroup& group, const Tools& tools) const = 0;

  MatrixView<float> state(const Tools& tools, std::int64_t which) const {
    return (which == 0 ? outputs : memories).in(tools.scratch);
  }
  void load_states(const RowGroup& group, const Tools& tools, int buffer) const {
    for (std::int64_t i = 0; i < layer.cell.states(); ++i) {
      group.copy(group.state(buffer, i), state(tools, i), layer.units);
    }
  }
  void store_states(const RowGroup& group, const Tools& tools, int buffer) const {
    for (std::int64_t i = 0; i < layer.cell.states(); ++i) {
      group.copy(state(tools, i), group.state(buffer, i), layer.units);
    }
  }
  CellRow cell_row(const Tools& tools, MatrixView<float> gates, std::int64_t row) const {
    return {.units = layer.units,
            .hard_gates = layer.cell.hard_gates,
            .gates = gates.at(row, 0),
            .output = state(tools, 0).at(row, 0),
            .memory = state(tools, 1).at(row, 0)};
  }

  ir::Recurrence layer;
  std::int64_t chunk_steps;
  ScratchPlan own;
  ScratchPlan::Part inputs;
  ScratchPlan::Part outputs;
  ScratchPlan::Part memories;

 private:
  struct Weights {
    int operand;
    std::int64_t rows;
    std::int64_t first_column;
    std::int64_t columns;
    std::array<ScratchPlan::Part, 2> place{};
  };

  void each(const Workers& workers, std::int64_t count, Workers::Task task) const {
    Pieces(count, work() / count)
        .run(workers, [&](std::int64_t begin, std::int64_t end, std::byte* scratch) {
          for (std::int64_t i = begin; i < end; ++i) task(i, scratch);
        });
  }

  bool transposed_;
  std::vector<Weights> weights_;
  ScratchPlan shared_;
};

class RecurForward final : public RecurrentKernel {
 public:
  explicit RecurForward(const Signature& op)
      : RecurrentKernel(op, kChunkRows, false, kind_of(op) == CellKind::kGruResetBefore),
        saves_(op.operand_count() + std::ssize(op.instr.results) > kSaved),
        inner_(own.add(layer.group_rows, layer.width())),
        gates_(own.add(saves_ ? 0 : chunk_steps * layer.group_rows,
                       layer.cell.saved() * layer.units)) {}

 private:
  enum Result : std::uint8_t { kSequence = ir::kRecurState + 1, kLastState, kSaved };
  // Few enough that their gates are still near when their steps come.
  static constexpr std::int64_t kChunkRows = 64;

  const float* bias(const RowGroup& group, std::int64_t which) const {
    return group.floats(ir::kRecurBias) +
           (group.direction * layer.cell.biases() + which) * layer.width();
  }

  void run_group(const RowGroup& group, const Tools& tools) const override {
    load_states(group, tools, ir::kRecurState);
    for (std::int64_t begin = 0; begin < layer.steps; begin += chunk_steps) {
      const std::int64_t end = std::min(layer.steps, begin + chunk_steps);
      const MatrixView<float> gates =
          saves_ ? group.saved(kSaved, begin) : gates_.in(tools.scratch);
      for (std::int64_t step = begin; step < end; ++step) {
        group.copy(group.inputs(step),
                   inputs.in(tools.scratch).from((step - begin) * group.rows, 0), layer.features);
      }
      tools.loops.multiply({.rows = (end - begin) * group.rows,
                            .a = readable(inputs.in(tools.scratch)),
                            .b = tools.weights[kInput],
                            .start = {bias(group, 0), 0},
                            .c = gates});
      for (std::int64_t step = begin; step < end; ++step) {
        take_step(group, tools, step, gates.from((step - begin) * group.rows, 0));
      }
    }
    store_states(group, tools, kLastState);
  }

  void take_step(const RowGroup& group, const Tools& tools, std::int64_t step,
                 MatrixView<float> gates) const {
    const MatrixView<float> inner = inner_.in(tools.scratch);
    const auto apply = [&](CellRow::Loop loop) {
      for (std::int64_t row = 0; row < group.rows; ++row) {
        CellRow cell = cell_row(tools, gates, row);
        cell.inner = inner.at(row, 0);
        if (group.is_live(row, step)) {
          loop(cell);
        } else {
          std::fill_n(cell.inner, layer.units, 0.0F);
        }
      }
    };
    const bool apart = layer.cell.kind == CellKind::kGru;
    PackedProduct product{
        .rows = group.rows,
        .a = readable(state(tools, 0)),
        .b = tools.weights[kGates],
        .start = apart ? MatrixView<const float>{bias(group, 1), 0} : readable(gates),
        .c = apart ? inner : gates,
        .upcoming = {group.upcoming(group.sequence(kSequence, step), layer.units)}};
    // Each step fetches its share of the next chunk.
    if (const std::int64_t later = step + chunk_steps; later < layer.steps) {
      product.upcoming[1] = group.upcoming(group.inputs(later), layer.features);
      if (saves_)
        product.upcoming[2] = group.upcoming(group.saved(kSaved, later), gates.row_stride);
    }
    tools.loops.multiply(product);
    apply(tools.loops.cell.forward);
    if (tools.loops.cell.forward_rest != nullptr) {
      const MatrixView<float> candidates = gates.from(0, 2 * layer.units);
      tools.loops.multiply({group.rows, readable(inner), tools.weights[kCandidate],
                            readable(candidates), candidates});
      apply(tools.loops.cell.forward_rest);
    }
    group.copy(state(tools, 0), group.sequence(kSequence, step), layer.units);
  }

  bool saves_;
  ScratchPlan::Part inner_;
  ScratchPlan::Part gates_;
};

class RecurBackward final : public RecurrentKernel {
 public:
  explicit RecurBackward(const Signature& op)
      : RecurrentKernel(op, kChunkRows, true, is_gru(kind_of(op))),
        reaches_x_(op.operand_count() + std::ssize(op.instr.results) > kByX),
        gradient_dims_(op.operand_dims(ir::kRecurSequenceGradient)),
        resets_after_(layer.cell.kind == CellKind::kGru),
        slope_count_(layer.width() + (resets_after_ ? layer.units : 0)),
        previous_(own.add(chunk_steps * layer.group_rows, layer.units)),
        inner_(own.add(chunk_steps * layer.group_rows, layer.units)),
        slopes_(own.add(chunk_steps * layer.group_rows, slope_count_)) {
    // The last chunk, or group, may have any smaller number of rows.
    const std::int64_t last_rows = layer.batch - (layer.groups() - 1) * layer.group_rows;
    for (const std::int64_t rows : {layer.group_rows, last_rows}) {
      for (const std::int64_t steps : {chunk_steps, layer.steps % chunk_steps}) {
        for (const std::int64_t m : {layer.features, layer.units}) {
          for (const std::int64_t n : {layer.units, 2 * layer.units, layer.width()}) {
            product_size_.cover(gemm_scratch(weight_product(m, n, rows * steps, m)));
          }
        }
      }
    }
    product_scratch_ = own.add(1, product_size_.per_task / std::int64_t{sizeof(float)});
  }

 private:
  enum Result : std::uint8_t {
    kByKernel = ir::kRecurStateGradient + 1,
    kByRecurrent,
    kByBias,
    kByState,
    kByX,
  };
  // The depth of the products that give the weights' gradients.
  static constexpr std::int64_t kChunkRows = 256;

  static bool is_gru(CellKind kind) {
    return kind == CellKind::kGru || kind == CellKind::kGruResetBefore;
  }

  GemmShape weight_product(std::int64_t m, std::int64_t n, std::int64_t depth,
                           std::int64_t stride) const {
    return {.m = m,
            .n = n,
            .k = depth,
            .transpose_a = true,
            .a_stride = stride,
            .b_stride = slopes_.stride,
            .c_stride = layer.width(),
            .accumulate = true};
  }

  // The group's own part of a weight's gradient.
  float* part(const RowGroup& group, Result weight, std::int64_t rows) const {
    return group.floats(weight) +
           (group.index * layer.directions + group.direction) * rows * layer.width();
  }

  const float* sequence_gradient(const RowGroup& group, std::int64_t row, std::int64_t step) const {
    const std::int64_t position =
        (gradient_dims_[0] == 1 ? 0 : group.first + row) * gradient_dims_[1] +
        (gradient_dims_[1] == 1 ? 0 : group.time(step));
    return group.floats(ir::kRecurSequenceGradient) + position * gradient_dims_[2] +
           group.direction * layer.units;
  }

  void run_group(const RowGroup& group, const Tools& tools) const override {
    const auto clear = [&](Result weight, std::int64_t rows) {
      std::fill_n(part(group, weight, rows), rows * layer.width(), 0.0F);
    };
    clear(kByKernel, layer.features);
    clear(kByRecurrent, layer.units);
    clear(kByBias, layer.cell.biases());
    load_states(group, tools, ir::kRecurStateGradient);
    for (std::int64_t end = layer.steps; end > 0; end -= chunk_steps) {
      const std::int64_t begin = std::max<std::int64_t>(end - chunk_steps, 0);
      for (std::int64_t step = end; step-- > begin;) {
        take_step(group, tools, step, (step - begin) * group.rows);
      }
      add_weight_gradients(group, tools, (end - begin) * group.rows);
      if (reaches_x_) give_input_gradients(group, tools, begin, end);
    }
    store_states(group, tools, kByState);
    // A gate's two biases have the same gradient.
    float* by_bias = part(group, kByBias, layer.cell.biases());
    if (resets_after_) std::copy_n(by_bias, 2 * layer.units, by_bias + layer.width());
  }

  static MatrixView<float> output_before(const RowGroup& group, std::int64_t step) {
    return step == 0 ? group.state(ir::kRecurState, 0)
                     : group.sequence(ir::kRecurSequence, step - 1);
  }

  // The step's rows start at `first` in the chunk.
  void take_step(const RowGroup& group, const Tools& tools, std::int64_t step,
                 std::int64_t first) const {
    const MatrixView<float> gates = group.saved(ir::kRecurSaved, step);
    const MatrixView<float> slopes = slopes_.in(tools.scratch).from(first, 0);
    const MatrixView<float> inner = inner_.in(tools.scratch).from(first, 0);
    const MatrixView<float> previous = previous_.in(tools.scratch).from(first, 0);
    const MatrixView<float> by_output = state(tools, 0);
    group.copy(output_before(group, step), previous, layer.units);
    group.copy(group.inputs(step), inputs.in(tools.scratch).from(first, 0), layer.features);
    const CellLoops& loops = tools.loops.cell;
    const CellRow::Loop last_loop =
        loops.backward_rest != nullptr ? loops.backward_rest : loops.backward;
    const auto apply = [&](CellRow::Loop loop) {
      for (std::int64_t row = 0; row < group.rows; ++row) {
        CellRow cell = cell_row(tools, gates, row);
        cell.inner = inner.at(row, 0);
        cell.previous = previous.at(row, 0);
        cell.slopes = slopes.at(row, 0);
        if (group.is_live(row, step)) {
          loop(cell);
          if (loop == last_loop) add_bias_gradient(group, tools, cell.slopes);
        } else {
          std::fill_n(cell.slopes, slope_count_, 0.0F);
        }
      }
    };
    for (std::int64_t row = 0; row < group.rows; ++row) {
      tools.loops.add(sequence_gradient(group, row, step), by_output.at(row, 0), layer.units);
    }
    apply(loops.backward);
    if (resets_after_) {
      tools.loops.multiply({group.rows, readable(slopes.from(0, layer.width())),
                            tools.weights[kCandidate], readable(by_output), by_output});
    } else if (loops.backward_rest != nullptr) {
      tools.loops.multiply({group.rows,
                            readable(slopes.from(0, 2 * layer.units)),
                            tools.weights[kCandidate],
                            {},
                            inner});
      apply(loops.backward_rest);
    }
    PackedProduct product{group.rows, readable(slopes), tools.weights[kGates], readable(by_output),
                          by_output};
    if (step > 0) {
      product.upcoming = {group.upcoming(group.saved(ir::kRecurSaved, step - 1), gates.row_stride),
                          group.upcoming(output_before(group, step - 1), layer.units),
                          group.upcoming(group.inputs(step - 1), layer.features)};
    }
    tools.loops.multiply(product);
  }

  void add_bias_gradient(const RowGroup& group, const Tools& tools, const float* slopes) const {
    const std::int64_t width = layer.width();
    float* by_bias = part(group, kByBias, layer.cell.biases());
    tools.loops.add(slopes, by_bias, width);
    if (resets_after_)
      tools.loops.add(slopes + width, by_bias + 2 * width - layer.units, layer.units);
  }

  void add_weight_gradients(const RowGroup& group, const Tools& tools, std::int64_t rows) const {
    const MatrixView<float> slopes = slopes_.in(tools.scratch);
    const Workers alone(nullptr,
                        reinterpret_cast<std::byte*>(product_scratch_.in(tools.scratch).data),
                        product_size_);
    const auto add_product = [&](ScratchPlan::Part a, std::int64_t m, std::int64_t column,
                                 std::int64_t n, float* to) {
      gemm(weight_product(m, n, rows, a.stride),
           reinterpret_cast<const std::byte*>(a.in(tools.scratch).data),
           reinterpret_cast<const std::byte*>(slopes.at(0, column)),
           reinterpret_cast<std::byte*>(to), alone);
    };
    const std::int64_t units = layer.units;
    const std::int64_t width = layer.width();
    const std::int64_t gates = is_gru(layer.cell.kind) ? 2 * units : width;
    float* by_recurrent = part(group, kByRecurrent, units);
    add_product(inputs, layer.features, 0, width, part(group, kByKernel, layer.features));
    add_product(previous_, units, 0, gates, by_recurrent);
    if (gates < width) {
      add_product(resets_after_ ? previous_ : inner_, units, resets_after_ ? width : gates, units,
                  by_recurrent + gates);
    }
  }

  void give_input_gradients(const RowGroup& group, const Tools& tools, std::int64_t begin,
                            std::int64_t end) const {
    const MatrixView<float> chunk = inputs.in(tools.scratch);
    tools.loops.multiply({(end - begin) * group.rows,
                          readable(slopes_.in(tools.scratch)),
                          tools.weights[kInput],
                          {},
                          chunk});
    float* by_x = group.floats(kByX) + group.direction * layer.batch * layer.steps * layer.features;
    for (std::int64_t step = begin; step < end; ++step) {
      group.copy(chunk.from((step - begin) * group.rows, 0),
                 {by_x + group.position(0, step) * layer.features, layer.steps * layer.features},
                 layer.features);
    }
  }

  bool reaches_x_;
  Dims gradient_dims_;
  bool resets_after_;
  std::int64_t slope_count_;
  ScratchPlan::Part previous_;
  ScratchPlan::Part inner_;
  ScratchPlan::Part slopes_;
  ScratchSize product_size_;
  ScratchPlan::Part product_scratch_;
};

}  // namespace

std::unique_ptr<Kernel> make_recurrent(const Signature& op) {
  if (op.instr.prim == Prim::kRecur) return std::make_unique<RecurForward>(op);
  return std::make_unique<RecurBackward>(op);
}

}  // namespace shardloop::cpu
