#pragma once

#include <cstdint>
#include <memory>
#include <unordered_set>
#include <vector>

#include "ops/autodiff.h"
#include "runtime/eager.h"

namespace shardloop::eager {

/// Remembers the eager ops that depend on what it watches, with their values. To differentiate
/// them it lays them out as a graph, where the ops' own gradient rules apply. Those rules run
/// eagerly, so other tapes see them too. It belongs to one thread.
class Tape : public std::enable_shared_from_this<Tape> {
 public:
  /// If it `watches_variables`, that includes each trainable variable that an op reads.
  explicit Tape(bool watches_variables) : watches_variables_(watches_variables) {}

  void start();
  void stop();
  void watch(const Datum& datum);
  /// In order of their first use.
  const Data& variables() const { return variables_; }

  /// `ys`, `xs` and the `seeds` (an empty one means ones) become values of the immediate `graph`.
  ops::Gradients gradients(const Graph& graph, const Data& ys, const Data& xs, const Data& seeds);

  /// Shows an op to the tapes that are recording on this thread.
  static void record(const graph::OpDef& def, const Attrs& attrs, const Data& inputs,
                     const Data& outputs);
  static bool any_recording();
  /// Whether one of them would record an op that takes these.
  static bool any_watches(const Data& inputs);

 private:
  struct Step {
    const graph::OpDef* def;
    Attrs attrs;
    Data inputs;
    Data outputs;
  };

  bool watches(const Datum& datum) const;

  bool watches_variables_;
  std::unordered_set<std::int64_t> tracked_;
  std::vector<std::shared_ptr<const Step>> steps_;
  Data variables_;
};

}  // namespace shardloop::eager
