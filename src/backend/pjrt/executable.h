#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "backend/cpu/executable.h"
#include "backend/pjrt/array.h"
#include "backend/pjrt/plan.h"
#include "graph/cell.h"

namespace shardloop::pjrt {

/// What a session's programs are compiled for.
struct Target {
  /// Null for the native back end. The arguments are those of SessionOptions. Throws as
  /// `backend_devices` does.
  static std::unique_ptr<Target> of(std::string_view backend, std::string dump_folder);

  Target(Client& client, bool fast_products, std::string dump_folder)
      : client(client), fast_products(fast_products), dump_folder(std::move(dump_folder)) {}

  Client& client;
  bool fast_products;
  std::string dump_folder;
  mutable std::atomic<bool> has_warned{false};
};

/// What a run needs of its session. Only the thread that started the run calls it.
class Surroundings {
 public:
  /// Throws if the run should end.
  virtual void poll() = 0;
  /// Other runs may use the variables while a program that has effects runs.
  virtual std::vector<Tensor> run_on_host(const cpu::Executable& executable,
                                          std::span<std::byte* const> parameters) = 0;
  /// As those of CoreQueues.
  virtual std::optional<std::int64_t> peek(const Dims& cores,
                                           std::vector<cpu::Host::Item>& items) = 0;
  virtual bool take_seen(const Dims& cores, std::int64_t mark) = 0;

 protected:
  ~Surroundings() = default;
};

/// A program whose numeric segments run on a plugin's devices, and the rest on the native back end
/// between them. Any number of threads may run it.
class Executable {
 public:
  struct Options {
    bool optimize = true;
    /// Whether any state slot is a variable, rather than a random op's counter.
    bool has_variables = true;
  };

  /// Takes a program that is fresh from lowering. If there is nothing in it for a device, this
  /// gives null and leaves the program fit for the native back end. A plugin compiles each segment
  /// when it is first reached.
  static std::shared_ptr<const Executable> make(ir::Program& program, const Target& target,
                                                const Options& options);

  /// The caller has claimed the `cells`, one for each state slot. It may return while the devices
  /// are still updating them.
  std::vector<Tensor> run(std::span<std::byte* const> feeds, std::span<graph::Cell* const> cells,
                          Surroundings& surroundings) const;

 private:
  class Run;

  /// What a step has beside its plan.
  struct Compiled {
    std::unique_ptr<const cpu::Executable> native;
    /// For a step that only dequeues numbers from the infeed: each replica's core.
    Dims infeed_cores;

    hlo::Module module;
    Arrays constants;
    std::once_flag started;
    std::shared_ptr<Compilation> compilation;
    /// Whether it has ever run to its end, and so fits the device's memory.
    std::atomic<bool> is_proven{false};

    std::atomic<std::int32_t> burst_length{1};
  };

  Executable(ir::Program program, Placement placement, Routine main, hlo::Spread spread,
             const Target& target, bool optimize);
  void add_values(const ir::ValueIds& values);
  void emit(const Step& step, const Target& target);
  void compile_for_host(const Step& step, bool optimize);

  ir::Program program_;
  Placement placement_;
  Client& client_;
  hlo::Spread spread_;
  Routine main_;
  /// By the index of the step.
  mutable std::deque<Compiled> compiled_;

  /// For each value that passes between steps, its place among those of a run. Otherwise -1.
  std::vector<int> registers_;
  int register_count_ = 0;
  std::unordered_map<ir::ValueId, ArrayPtr> constants_;

  /// If any segment has checks, each hands their outcome on to the next, so none need be awaited.
  bool passes_status_ = false;
  std::vector<hlo::Check> checks_;
  ArrayPtr no_failure_;
};

}  // namespace shardloop::pjrt
