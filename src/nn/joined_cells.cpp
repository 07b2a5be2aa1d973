#include "nn/joined_cells.h"

#include <cstdint>

#include "core/errors.h"
#include "nn/operands.h"
#include "shardloop/layer_math.h"

namespace shardloop::nn {
namespace {

Value joined_product(const JoinedCell& cell, std::size_t index, const Value& x, const Value& h) {
  const Value product = matmul(concat({x, h}, 1), cell.kernels.at(index));
  return cell.biases.empty() ? product : bias_add(product, cell.biases.at(index));
}

Value activated(const JoinedCell& cell, const Value& x) {
  return cell.activation ? cell.activation(x, {}) : tanh(x);
}

Value clipped_to(const Value& x, std::optional<double> limit) {
  return limit ? clip_by_value(x, -*limit, *limit) : x;
}

std::vector<Value> step_joined_lstm(const JoinedCell& cell, const Value& x, const Value& h,
                                    const Value& before) {
  const auto normalized = [&](std::size_t index, const Value& y) {
    if (cell.norms.empty()) return y;
    return layer_norm(y, {cell.norms.at(2 * index), cell.norms.at(2 * index + 1)},
                      {.epsilon = 1e-12});
  };
  const auto open = [&](std::size_t peephole, const Value& gate, const Value& memory) {
    return sigmoid(cell.peepholes.empty() ? gate : gate + cell.peepholes.at(peephole) * memory);
  };
  std::vector<Value> gates = split(joined_product(cell, 0, x, h), 4, 1);
  for (std::size_t i = 0; i < gates.size(); ++i) gates[i] = normalized(i, gates[i]);
  Value candidate = activated(cell, gates[1]);
  if (cell.candidate_dropout) {
    candidate =
        dropout(candidate, as(x.graph(), cell.candidate_dropout, x.dtype()), {.seed = cell.seed});
  }
  const Value kept = open(1, gates[2] + cell.forget_bias, before) * before;
  const Value memory = normalized(
      gates.size(), clipped_to(kept + open(0, gates[0], before) * candidate, cell.memory_clip));
  const Value output = open(2, gates[3], memory) * activated(cell, memory);
  if (!cell.projection) return {output, memory};
  return {clipped_to(matmul(output, cell.projection), cell.projection_clip), memory};
}

// Kernels or biases side by side, with their gates in Keras's order.
Value in_keras_order(const JoinedCell& cell, const std::vector<Value>& parts, double forget_bias) {
  if (cell.kind == CellKind::kSimple) return parts.at(0);
  if (cell.kind == CellKind::kLstm) {
    const std::vector<Value> gates = split(parts.at(0), 4, -1);
    return concat({gates[0], gates[2] + forget_bias, gates[1], gates[3]}, -1);
  }
  const std::vector<Value> gates = split(parts.at(0), 2, -1);
  return concat({gates[1], gates[0], parts.at(1)}, -1);
}

}  // namespace

std::vector<Value> step_joined_cell(const Value& x, const JoinedCell& cell,
                                    const std::vector<Value>& states) {
  const Value& h = states.at(0);
  if (cell.kind == CellKind::kLstm) return step_joined_lstm(cell, x, h, states.at(1));
  if (cell.kind == CellKind::kSimple) return {activated(cell, joined_product(cell, 0, x, h))};
  const std::vector<Value> gates = split(sigmoid(joined_product(cell, 0, x, h)), 2, 1);
  const Value candidate = activated(cell, joined_product(cell, 1, x, gates[0] * h));
  return {gates[1] * h + (1 - gates[1]) * candidate};
}

Cell separated(const JoinedCell& cell) {
  ensure(!cell.biases.empty() && cell.peepholes.empty() && !cell.memory_clip && !cell.projection &&
             cell.norms.empty() && !cell.candidate_dropout,
         "only a plain cell is separated");
  const Value kernel = in_keras_order(cell, cell.kernels, 0);
  const std::int64_t units =
      cell.kernels.back().shape()[1] / (cell.kind == CellKind::kLstm ? 4 : 1);
  const std::int64_t features = kernel.shape()[0] - units;
  return {.kind = cell.kind,
          .kernel = slice(kernel, {0, 0}, Dims{features, -1}),
          .recurrent_kernel = slice(kernel, Dims{features, 0}, {-1, -1}),
          .bias = in_keras_order(cell, cell.biases, cell.forget_bias),
          .activation = cell.activation};
}

std::vector<Value> step_searched_cell(const Value& x, const Value& kernel,
                                      const Value& recurrent_kernel, const Value& bias,
                                      const Value& projection, const std::vector<Value>& states) {
  const Value product = matmul(states.at(0), recurrent_kernel);
  const std::vector<Value> held = split(bias ? bias_add(product, bias) : product, 8, 1);
  const std::vector<Value> given = split(matmul(x, kernel), 8, 1);
  const auto sum = [&](std::size_t gate) { return given[gate] + held[gate]; };
  const Value memory = tanh(tanh(sigmoid(sum(0)) * relu(sum(1))) + states.at(1)) *
                       tanh(sigmoid(sum(2)) + relu(given[3] * held[3]));
  const Value gate =
      tanh(tanh(tanh(sum(4)) * sigmoid(sum(5))) + sigmoid(tanh(sum(6)) + sigmoid(sum(7))));
  const Value output = tanh(memory * gate);
  return {projection ? matmul(output, projection) : output, memory};
}

}  // namespace shardloop::nn
