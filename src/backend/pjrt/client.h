#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "backend/hlo/module.h"
#include "backend/pjrt/completion.h"
#include "backend/pjrt/counts.h"
#include "backend/pjrt/plugin.h"
#include "backend/pjrt/plugins.h"
#include "shardloop/backend.h"
#include "shardloop/tensor.h"

namespace shardloop::pjrt {

/// An array on one device. It may be used before the work that fills it has ended.
using Buffer = std::shared_ptr<abi::Buffer>;
using Buffers = std::vector<Buffer>;

/// A module that is compiled, or on its way.
struct Compilation {
  hlo::Spread spread;
  Completion done;
  std::shared_ptr<abi::LoadedExecutable> executable;
};

struct Launch {
  /// By result, and then by device.
  std::vector<Buffers> results;
  std::shared_ptr<Completion> done;
};

/// A plugin's devices, numbered from 0. It lasts as long as the process. Thread-safe; the plugin's
/// errors are thrown as ours.
class Client {
 public:
  /// One for each plugin and set of options.
  static Client& of(const BackendChoice& choice);

  int device_count() const { return static_cast<int>(devices_.size()); }
  std::vector<BackendDevice> describe_devices() const;
  BackendCounts counts() const;

  /// `elements` are read before it returns.
  Buffer upload(DType dtype, const Dims& dims, const std::byte* elements, int device);
  /// Starts to fill `into`, which has the buffer's type and shape and is kept alive meanwhile. That
  /// is one part of `done`, even if it fails.
  void download(const Buffer& buffer, Tensor into, const std::shared_ptr<Completion>& done);
  Buffer copy(const Buffer& buffer, int device);

  /// Compiles StableHLO on a thread of its own, unless it has seen that text lately. Partition `p`
  /// of a module's device `d` is our device `d * partitions + p`.
  std::shared_ptr<Compilation> compile(const std::string& text, hlo::Spread spread);

  /// Waits until the devices are few enough launches behind.
  void keep_pace(Poll poll);
  /// Starts a compiled module. `arguments` are by argument, and then by device. Those that a result
  /// aliases are used up, apart from the ones that `not_donated` lists.
  Launch execute(const Compilation& module, const std::vector<Buffers>& arguments,
                 const Dims& not_donated, std::size_t result_count);

 private:
  Client(const Plugin& plugin, const ClientOptions& options);

  Buffer adopt(abi::Buffer* buffer) const;
  void notify(abi::Event* event, const std::shared_ptr<Completion>& done, Tensor kept = {}) const;
  std::string compile_options(hlo::Spread spread) const;
  void compile_now(const std::string& text, Compilation& compilation) const;

  const Plugin& plugin_;
  abi::Client* client_;
  std::string platform_;
  std::vector<abi::Device*> devices_;
  std::vector<int> ids_;

  std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<Compilation>> compilations_;
  std::deque<std::shared_ptr<Completion>> launches_;
  /// Devices that meet in collectives must be given their programs in one order.
  std::mutex launch_order_;

  std::atomic<std::int64_t> compiled_{0};
  std::atomic<std::int64_t> executions_{0};
  std::atomic<std::int64_t> uploaded_bytes_{0};
  std::atomic<std::int64_t> downloaded_bytes_{0};
  std::atomic<std::int64_t> undonated_{0};
};

}  // namespace shardloop::pjrt
