#pragma once

// Variables that other tasks of a cluster keep, and the work that is sent to them.

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/function_ref.h"
#include "graph/node.h"
#include "graph/resources.h"

namespace shardloop::compiler {

/// It has at most one output. A variable or a placeholder is an op too.
struct RemoteOp {
  const graph::OpDef* def = nullptr;
  std::string name;
  Attrs attrs;
  /// Positions of earlier ops.
  std::vector<int> inputs;
  /// For a read: the last write that it sees, if any.
  int after = -1;
};

/// Reads and updates of one task's variables, which that task runs whole while no other program
/// touches them. Its placeholders are its arguments, in order.
struct RemoteProgram {
  int task = 0;
  std::vector<RemoteOp> ops;
  std::vector<int> results;

  /// These give the new op's position.
  int add(RemoteOp op);
  int add_variable(const graph::Node& handle);
  int add_argument(DType dtype);
  int add_read(int variable);

  /// What is known of the results. Throws if the arguments do not fit.
  graph::ValueInfos infer(std::span<const graph::ValueInfo> arguments) const;
  int argument_count() const;
};

/// Whether a task computes this op on behalf of an update: element-wise arithmetic alone.
bool is_update_arithmetic(const graph::OpDef& def);

/// Programs for different tasks, which run side by side.
class RemoteRound : public graph::Attachment {
 public:
  /// Takes the arguments, and gives the results, of one program after another. `poll` throws to
  /// end the wait. Thread-safe.
  virtual std::vector<Tensor> run(const std::vector<Tensor>& arguments,
                                  FunctionRef<void()> poll) const = 0;
};

class RemoteVariables {
 public:
  static constexpr int kHere = -1;

  RemoteVariables() = default;
  virtual ~RemoteVariables() = default;
  RemoteVariables(const RemoteVariables&) = delete;
  RemoteVariables& operator=(const RemoteVariables&) = delete;

  /// The task that keeps a variable, or `kHere`. The caller holds the graph's mutex, shared.
  virtual int task_of(const graph::Node& handle) const = 0;
  virtual std::shared_ptr<const RemoteRound> prepare(
      const std::vector<RemoteProgram>& programs) const = 0;
};

/// Whole variables are sent in messages of about this much, where they need not go together.
inline constexpr std::int64_t kRemoteBatchBytes = std::int64_t{1} << 28U;

std::int64_t bytes_of_variable(const graph::Node& handle);

}  // namespace shardloop::compiler
