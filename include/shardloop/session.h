#pragma once

#include <chrono>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "shardloop/graph.h"
#include "shardloop/tensor.h"
#include "shardloop/variable.h"

namespace shardloop {

namespace runtime {
struct SessionAccess;
}  // namespace runtime

/// Something to run: a value to compute, a variable to read, or an op to run for its effects.
struct Fetch {
  Fetch(Value value) : value(std::move(value)) {}
  Fetch(Operation op) : op(std::move(op)) {}
  Fetch(const Variable& variable);

  Value value;
  Operation op;
};

/// One fetch or a list of them. Results count as their values, then their ops.
struct Fetches {
  Fetches(std::initializer_list<Fetch> list) : list(list) {}
  Fetches(std::vector<Fetch> list) : list(std::move(list)) {}
  Fetches(const Value& value) : list{value} {}
  Fetches(const Operation& op) : list{op} {}
  Fetches(const std::vector<Value>& values) : list(values.begin(), values.end()) {}
  Fetches(const std::vector<Variable>& variables) : list(variables.begin(), variables.end()) {}
  Fetches(const Results& results) : Fetches(results.values) {
    list.insert(list.end(), results.ops.begin(), results.ops.end());
  }

  std::vector<Fetch> list;
};

/// A tensor that stands in for a value during one run. It is neither copied nor changed, and the
/// caller must not change it until the run ends.
struct Feed {
  Value value;
  Tensor tensor;
};
using Feeds = std::vector<Feed>;

struct SessionOptions {
  /// Virtual cores, and so the most replicas, whatever the hardware. At most 4,096. Under
  /// mpirun they are the whole system's, spread evenly over its hosts: see hosts.h.
  int cores = 8;
  /// Threads for this session alone, at most 1,024. With 0 it shares the process's pool, which has
  /// one for each available CPU. Results do not depend on the number.
  int threads = 0;
  /// Without it, each primitive runs as it was lowered: for finding a fault in a pass.
  bool optimize = true;
  /// Compiled programs kept; the least recently used goes first.
  int cached_programs = 64;
  /// A queue that holds this much, and at least one item, makes its producer wait.
  std::int64_t queue_bytes = std::int64_t{64} << 20;
  /// The `target` of one of this process's Servers (cluster.h). The cluster then keeps the
  /// variables, by name. If empty, the session keeps its own.
  std::string target;
  /// Where numeric work runs: "cpu", "cuda", "tpu" or the path of a PJRT plugin. If empty, what
  /// SHARDLOOP_BACKEND says, or else "cpu". See backend.h.
  std::string backend;
  /// A folder for the StableHLO text that a plugin is given. If empty, what
  /// SHARDLOOP_DUMP_STABLEHLO says, if anything.
  std::string dump_stablehlo;
};

struct RunOptions {
  /// If positive, the run ends with DeadlineExceededError after this long.
  std::chrono::milliseconds timeout{0};
  /// When stopped, the run ends with CancelledError.
  std::stop_token stop;
};

/// A compiled program, for people and for tests that count.
struct Explanation {
  std::string text;
  std::int64_t kernels = 0;      ///< Primitives that do work, counting a loop's body once.
  std::int64_t arena_bytes = 0;  ///< Planned memory for intermediate values, on one thread.
};

/// Runs parts of a graph, and holds the values of its variables.
///
/// All methods are thread-safe. Runs that share no written variable proceed side by side; others
/// take turns, except that a run gives way while it waits on a queue. The destructor needs all
/// runs to have returned, which `close` brings about.
class Session {
 public:
  explicit Session(const Graph& graph, const SessionOptions& options = {});
  ~Session();
  Session(Session&& other) noexcept;
  Session& operator=(Session&& other) noexcept;

  /// Gives a tensor for each fetch (without a value for an op), which no later run changes. The
  /// first run with these fetches, feeds and fed shapes compiles a program; later ones reuse it.
  ///
  /// Throws InvalidArgumentError for a missing or unfit feed and for bad data, and
  /// FailedPreconditionError for a read of an uninitialised variable. A run that fails part of the
  /// way may have applied some of its writes.
  std::vector<Tensor> run(const Fetches& fetches, const Feeds& feeds = {},
                          const RunOptions& options = {});
  /// Runs one fetch.
  Tensor eval(const Fetch& fetch, const Feeds& feeds = {}, const RunOptions& options = {});

  /// The compiler's passes, in order.
  static std::vector<std::string_view> passes();
  /// What `run` would execute, as it stands after the named pass; by default, the last.
  Explanation explain(const Fetches& fetches, const Feeds& feeds = {}, std::string_view pass = {});
  /// How many programs `run` has compiled.
  std::int64_t compilations() const;

  /// Empties the queues, and reopens them if a failure closed them.
  void reset_queues();
  /// Ends the runs in progress with CancelledError, and refuses new ones.
  void close();

 private:
  friend struct runtime::SessionAccess;
  class State;
  State& state() const;
  std::unique_ptr<State> state_;
};

}  // namespace shardloop
