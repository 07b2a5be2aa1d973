#pragma once

#include <vector>

#include "runtime/eager.h"
#include "shardloop/session.h"

namespace shardloop::eager {

/// A traced function: part of a `function_graph`, with a session to run it.
class Function {
 public:
  /// `inputs` are placeholders. The `effects` run on every call.
  Function(const Graph& graph, std::vector<Value> inputs, std::vector<Value> outputs,
           std::vector<Operation> effects, const SessionOptions& options);

  Session& session() { return session_; }
  const std::vector<Value>& inputs() const { return inputs_; }
  const std::vector<Value>& outputs() const { return outputs_; }
  const std::vector<Operation>& effects() const { return effects_; }

  /// Runs it as one compiled program. Thread-safe.
  std::vector<Tensor> call(const std::vector<Tensor>& arguments, const RunOptions& options = {});

  /// Whether a tape on this thread watches an argument, or something that the function captures.
  bool is_watched(const Data& arguments) const;
  /// Runs it op by op, so that tapes see it.
  Data interpret(const Data& arguments) const;

 private:
  void expect_arguments(std::size_t count) const;

  Graph graph_;
  std::vector<Value> inputs_;
  std::vector<Value> outputs_;
  std::vector<Operation> effects_;
  Fetches fetches_;
  Session session_;
};

}  // namespace shardloop::eager
