#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "compiler/lower.h"
#include "core/function_ref.h"
#include "core/key.h"
#include "graph/resources.h"
#include "runtime/core_queues.h"
#include "runtime/engine.h"
#include "runtime/variable_store.h"

namespace shardloop::pjrt {
class Executable;
struct Target;
}  // namespace shardloop::pjrt

namespace shardloop::runtime {

class ClusterLink;

class JointRun;

/// A program, bound to a workspace's variables.
struct Compiled {
  /// It has one of these two.
  std::unique_ptr<const cpu::Executable> executable;
  std::shared_ptr<const pjrt::Executable> on_device;
  /// By state slot. Null for a random op whose step the caller gives.
  std::vector<Cell*> cells;
  std::vector<Cell*> written;
  std::vector<CellUse> uses;
  std::vector<const graph::Node*> uninitialized;
  std::uint8_t queue_use = 0;
  /// Set if the other hosts run it too.
  std::shared_ptr<const JointRun> joint;
};

/// What a caller keeps to run a region on its own thread alone, leaving the pool to others.
struct Solo {
  cpu::Frame frame;
  /// Where the random ops start, so that what they draw does not depend on the order of the calls.
  std::int64_t step = 0;
};

/// What a session's programs run in: its variables, queues and resources. Threads that work for a
/// session share the ownership of it, and find it closed once the session is gone. Thread-safe.
class Workspace : public std::enable_shared_from_this<Workspace> {
 public:
  Workspace(Graph graph, const SessionOptions& options);

  const Graph& graph() const { return graph_; }
  Engine& engine() { return engine_; }
  Monitor& monitor() { return monitor_; }
  VariableStore& store() { return store_; }
  CoreQueues& queues() { return queues_; }
  /// Null unless the session has a target.
  const ClusterLink* cluster() const { return cluster_.get(); }
  /// For a graph of eager execution, the process's.
  graph::Resources& resources();

  /// These two fill in what `request` says of the session, and give this host's part.
  compiler::Lowered lower(compiler::Request request,
                          std::shared_ptr<const JointRun>* joint = nullptr);
  /// Without a `target`, the program is for the native back end.
  std::shared_ptr<const Compiled> compile(compiler::Request request,
                                          const pjrt::Target* target = nullptr);
  /// The program that is kept for a region under `key`, or else that of `request`.
  std::shared_ptr<const Compiled> region_program(const Key& key,
                                                 FunctionRef<compiler::Request()> request);
  /// False once a variable that it took to be uninitialised has a value.
  bool is_current(const Compiled& compiled);

  /// `parameters` holds the address of each feed. A region that is run by itself needs `solo`.
  std::vector<Tensor> execute(const Compiled& compiled, std::vector<std::byte*> parameters,
                              const Patience& patience, Solo* solo = nullptr);

  /// Random ops without a seed draw the same on all hosts, except in programs compiled after this.
  void draw_apart_from_other_hosts() { entropy_ = own_entropy_; }

  void close();

 private:
  std::vector<Tensor> execute_own_part(const Compiled& compiled, std::vector<std::byte*> parameters,
                                       const Patience& patience, Solo* solo);

  Graph graph_;
  std::atomic<std::int64_t> entropy_;
  std::int64_t own_entropy_;
  Engine engine_;
  /// Many, because elements of varying length need one for each length.
  LruCache<Compiled> region_programs_{1024};
  Monitor monitor_;
  VariableStore store_;
  CoreQueues queues_;
  graph::Resources resources_;
  std::shared_ptr<ClusterLink> cluster_;
};

}  // namespace shardloop::runtime
