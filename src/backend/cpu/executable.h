#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "backend/cpu/step.h"
#include "ir/largest_value.h"

namespace shardloop::cpu {

/// The working memory of one run at a time. It serves any executable, and grows to fit.
class Frame {
  friend class Executable;

  std::shared_ptr<void> memory_;
  std::int64_t bytes_ = 0;
  std::vector<std::string> strings_;
  std::vector<Box> boxes_;
  std::vector<std::byte*> bases_;
  std::vector<std::byte*> buffers_;
};

/// A planned program as a tree of steps. Any number of threads may run it, each with a frame.
class Executable {
 public:
  /// Unless it `recycles`, it keeps no memory for results between runs.
  Executable(const ir::Program& program, const compiler::Memory& memory, bool recycles = true);

  /// `parameters` holds the address of each feed, and then of each state slot. Gives the fetches.
  /// Once the frame fits and earlier results have been dropped, it allocates no tensor memory,
  /// except for dynamic values and for fetches of over `kMaxRecycledBytes`.
  std::vector<Tensor> run(std::span<std::byte* const> parameters, Frame& frame, ThreadPool* pool,
                          Host& host) const;

  static constexpr std::int64_t kMaxRecycledBytes = std::int64_t{4} << 20;

 private:
  /// The memory of a fetch's last two results: a caller's loop often holds one during the next run.
  using Recent = std::array<std::shared_ptr<void>, 2>;

  std::vector<Tensor> make_results() const;

  std::array<std::int64_t, compiler::kPlannedSpaces> sizes_;
  bool recycles_;
  ir::LargestValue largest_;
  std::vector<TypedSlot> fetches_;
  std::vector<Tensor> constants_;
  std::unique_ptr<Step> main_;
  ScratchSize scratch_;
  std::int64_t buffers_stride_;
  mutable std::mutex recent_mutex_;
  mutable std::vector<Recent> recent_;
};

/// A `compiler::Evaluator`.
Tensor evaluate(const ir::Program& program, const ir::Instr& instr,
                const std::vector<Tensor>& operands);

}  // namespace shardloop::cpu
