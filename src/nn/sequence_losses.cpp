#include "nn/sequence_losses.h"

#include "nn/operands.h"
#include "shardloop/ops.h"

namespace shardloop::nn {

Value reduce_step_losses(const Value& losses, const Value& weights, const Dims& axes,
                         bool by_count) {
  if (axes.empty()) return losses * weights;
  const Value shares = by_count ? cast(not_equal(weights, 0), weights.dtype()) : weights;
  return divide_or_zero(reduce_sum(losses * weights, axes), reduce_sum(shares, axes));
}

Value add_step_losses(const std::vector<Value>& losses, const std::vector<Value>& weights,
                      bool mean) {
  std::vector<Value> terms;
  terms.reserve(losses.size());
  for (std::size_t i = 0; i < losses.size(); ++i) terms.push_back(losses[i] * weights.at(i));
  return mean ? add_n(terms) / (add_n(weights) + 1e-12) : add_n(terms);
}

}  // namespace shardloop::nn
