#pragma once

// Lowers one op at a time, apart from any graph.

#include <memory>
#include <unordered_map>
#include <vector>

#include "compiler/evaluator.h"
#include "graph/op_def.h"
#include "ir/builder.h"

namespace shardloop::ir {

struct OpCall : std::enable_shared_from_this<OpCall> {
  const graph::OpDef* def = nullptr;
  Attrs attrs;
  /// How many of its first operands it changes in place, rather than giving their new values.
  int changed = 0;

  /// Whether lowering needs the value of operand `index` of `count`.
  bool is_static(int index, int count) const;
};

}  // namespace shardloop::ir

namespace shardloop::compiler {

class OpLowerer {
 public:
  OpLowerer(ir::Builder& builder, Evaluator evaluator)
      : builder_(&builder), evaluator_(evaluator) {}

  /// Gives the op's outputs, then the new value of each variable that it writes. `values` are as in
  /// `graph::Lowering`. An op whose shapes or static inputs are not known yet becomes a kCall.
  ir::Vals apply(const graph::OpDef& def, const Attrs& attrs, const ir::Vals& values, int replicas);

  bool is_foldable(ir::Val value) const;
  /// Computes a foldable value.
  Tensor evaluate(ir::Val value);

 private:
  ir::Vals expand(const graph::Lowering& op);
  ir::Vals defer(const graph::Lowering& op);

  ir::Builder* builder_;
  Evaluator evaluator_;
  std::unordered_map<ir::ValueId, Tensor> evaluated_;
};

/// A program that runs `call` on inputs of these shapes and static values. It is fed all of them,
/// but for those that it changes, which are its state.
ir::Program lower_call(const ir::OpCall& call, const std::vector<Tensor>& inputs,
                       Evaluator evaluator);

/// Checks the inputs of an op that has a host rule, and applies it.
std::vector<Tensor> run_on_host(const graph::OpDef& def, const Attrs& attrs,
                                const std::vector<Tensor>& inputs, graph::RunState* run = nullptr);

}  // namespace shardloop::compiler
