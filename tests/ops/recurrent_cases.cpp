#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "ops/cases.h"
#include "ops/table.h"
#include "shardloop/ops.h"

namespace shardloop::trial {
namespace {

using UnitRow = std::vector<double>;

// One row's step in one direction. It replaces `states`.
void reference_cell(const Call& c, std::int64_t direction, const UnitRow& x,
                    std::vector<UnitRow>& states) {
  const auto& kind = c.attr<std::string>("cell");
  const std::int64_t units = c[3].dims[1];
  const std::int64_t width = c[3].dims[2];
  const auto product = [&](const UnitRow& row, const Array& weights, std::int64_t bias) {
    UnitRow sums(width);
    for (std::int64_t j = 0; j < width; ++j) {
      if (bias < c[4].dims[1]) sums[j] = c[4][{direction, bias, j}];
      for (std::int64_t i = 0; i < std::ssize(row); ++i) {
        sums[j] += row[i] * weights.values[(direction * std::ssize(row) + i) * width + j];
      }
    }
    return sums;
  };
  const UnitRow given = product(x, c[2], 0);
  const UnitRow held = product(states[0], c[3], 1);
  const bool hard = c.attr<bool>("hard_gates");
  const auto sum = [&](int gate, std::int64_t i) {
    return given[gate * units + i] + held[gate * units + i];
  };
  const auto gate = [&](int which, std::int64_t i) {
    return hard ? std::clamp(0.2 * sum(which, i) + 0.5, 0.0, 1.0)
                : 1 / (1 + std::exp(-sum(which, i)));
  };
  UnitRow of_reset = states[0];
  if (kind == "gru_reset_before") {
    for (std::int64_t i = 0; i < units; ++i) of_reset[i] *= gate(1, i);
    of_reset = product(of_reset, c[3], 1);
  }
  for (std::int64_t i = 0; i < units; ++i) {
    double& output = states[0][i];
    if (kind == "simple") {
      output = std::tanh(sum(0, i));
    } else if (kind == "lstm") {
      states[1][i] = gate(1, i) * states[1][i] + gate(0, i) * std::tanh(sum(2, i));
      output = gate(3, i) * std::tanh(states[1][i]);
    } else {
      const std::int64_t j = 2 * units + i;
      const double inner = kind == "gru" ? gate(1, i) * held[j] : of_reset[j];
      output = gate(0, i) * output + (1 - gate(0, i)) * std::tanh(given[j] + inner);
    }
  }
}

Arrays reference_recurrence(const Call& c) {
  const Dims& dims = c[5].dims;
  const std::int64_t steps = c[0].dims[1];
  const std::int64_t units = dims[3];
  Array sequence(Dims{dims[2], steps, dims[0] * units});
  Array last = c[5];
  for_each_index({dims[0], dims[2]}, [&](const Dims& index) {
    const std::int64_t direction = index[0];
    const std::int64_t row = index[1];
    std::vector<UnitRow> states(dims[1]);
    for_each_index({dims[1], units}, [&](const Dims& i) {
      states[i[0]].push_back(last[{direction, i[0], row, i[1]}]);
    });
    for (std::int64_t step = 0; step < steps; ++step) {
      const bool backwards = c.attr<bool>("backwards") != (direction == 1);
      const std::int64_t time = backwards ? steps - 1 - step : step;
      UnitRow x(c[0].dims[2]);
      for (std::int64_t i = 0; i < std::ssize(x); ++i) x[i] = c[0][{row, time, i}];
      if (c[1][{row, time}] != 0) reference_cell(c, direction, x, states);
      for (std::int64_t i = 0; i < units; ++i) {
        sequence[{row, time, direction * units + i}] = states[0][i];
      }
    }
    for_each_index({dims[1], units},
                   [&](const Dims& i) { last[{direction, i[0], row, i[1]}] = states[i[0]][i[1]]; });
  });
  return {sequence, last};
}

}  // namespace

void add_recurrent_cases(Subjects& t) {
  // The op's third output is in the kernel's own order, and is tried through the gradient.
  graph::OpDef def = ops::find_op("Recurrence");
  def.expand = [](const std::vector<Value>& in, const Attrs& attrs) {
    const Operation op = add_op(in[0].graph(), "Recurrence", in, attrs);
    return std::vector{op.output(0), op.output(1)};
  };
  Subject& subject = t.function(def, reference_recurrence);
  struct Layout {
    const char* cell;
    std::int64_t gates;
    std::int64_t biases;
    std::int64_t states;
  };
  for (const Layout& layout : {Layout{"simple", 1, 1, 1}, Layout{"gru", 3, 2, 1},
                               Layout{"gru_reset_before", 3, 1, 1}, Layout{"lstm", 4, 1, 2}}) {
    const auto add = [&](std::int64_t directions, std::int64_t batch, std::int64_t steps,
                         std::int64_t features, std::int64_t units, bool unusual) {
      const std::int64_t width = layout.gates * units;
      subject.on(
          {any({batch, steps, features}), any({batch, steps}), any({directions, features, width}),
           between({directions, units, width}, -0.3, 0.3), any({directions, layout.biases, width}),
           any({directions, layout.states, batch, units})},
          {{"cell", std::string(layout.cell)}, {"hard_gates", unusual}, {"backwards", unusual}});
    };
    add(2, 3, 4, 2, 19, false);
    add(1, 11, 3, 3, 2, true);
    if (layout.biases == 2) {
      add(2, 0, 2, 2, 2, false);
      add(1, 2, 0, 2, 2, false);
      add(1, 2, 2, 0, 2, false);
    }
  }
  const Attrs::value_type simple{"cell", std::string("simple")};
  const Input x = any({1, 2, 3});
  const Input mask = any({1, 2});
  const Input one = any({1, 1, 1});
  const Input state = any({1, 1, 1, 1});
  subject.refuses("'kernel' must have shape", {x, mask, one, one, one, state}, {simple})
      .refuses("'mask' must have shape", {one, mask, one, one, one, state}, {simple})
      .refuses("3 directions", {x, mask, one, any({3, 1, 1}), one, state}, {simple})
      .refuses("not 'elman'", {x, mask, one, one, one, state}, {{"cell", std::string("elman")}});
}

}  // namespace shardloop::trial
