#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "backend/cpu/executable.h"
#include "runtime/lru_cache.h"

namespace shardloop::runtime {

/// Compiles and runs programs: whole ones, and single ops whose shapes only a run reveals.
/// Thread-safe.
class Engine {
 public:
  Engine(std::shared_ptr<ThreadPool> pool, bool optimize);

  bool optimizes() const { return optimize_; }
  std::unique_ptr<const cpu::Executable> compile(ir::Program program, bool recycles = true) const;

  std::vector<Tensor> run(const cpu::Executable& executable, std::span<std::byte* const> parameters,
                          cpu::Host& host);

  /// Runs an op that has a lowering. The program for each set of shapes is cached.
  std::vector<Tensor> run(const ir::OpCall& call, const std::vector<Tensor>& inputs,
                          cpu::Host& host);

 private:
  struct OpProgram {
    /// Keeps the address, which is part of the key, from being used again.
    std::shared_ptr<const ir::OpCall> call;
    std::unique_ptr<const cpu::Executable> executable;
  };

  std::shared_ptr<ThreadPool> pool_;
  bool optimize_;
  LruCache<OpProgram> op_programs_;
  std::mutex frames_mutex_;
  /// The idle ones. There are as many in all as runs have ever overlapped.
  std::vector<std::unique_ptr<cpu::Frame>> frames_;
};

}  // namespace shardloop::runtime
