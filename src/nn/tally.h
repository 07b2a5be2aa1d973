#pragma once

// What the metrics share: aligning a batch, and keeping sums of it.

#include <string_view>
#include <vector>

#include "core/function_ref.h"
#include "graph/scopes.h"
#include "shardloop/metrics.h"

namespace shardloop::metrics {

/// A metric that is being built. Its name scope lasts as long as it does.
class Tally {
 public:
  using Sums = std::vector<Value>;
  using Formula = FunctionRef<Value(const Sums&)>;

  /// Takes the graph from `inputs`.
  Tally(const std::vector<Operand>& inputs, const Name& name, std::string_view default_name);

  const Graph& graph() const { return graph_; }
  std::string describe() const { return scope_.describe(); }

  /// Labels and predictions without a spare axis, and checked against each other.
  std::pair<Value, Value> align(const Operand& labels, const Operand& predictions) const;
  /// The float32 weight of each of `values`.
  Value weigh(const Weights& weights, const Value& values) const;

  /// Adds a variable that sums `amount`, whose shape is `shape`, over the updates.
  void add(std::string_view name, const Value& amount, const Shape& shape = {});
  /// Applies `formula` to the sums, in the order added, as they are and as an update leaves them.
  Metric result(Formula formula) const { return result(formula, formula); }
  Metric result(Formula for_value, Formula for_update) const;

 private:
  Graph graph_;
  graph::CallScope scope_;
  Sums current_;
  Sums updated_;
};

}  // namespace shardloop::metrics
