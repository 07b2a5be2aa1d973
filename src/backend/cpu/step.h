#pragma once

// A program, ready to run, is a tree of steps.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backend/cpu/box.h"
#include "backend/cpu/host.h"
#include "backend/cpu/workers.h"
#include "compiler/memory.h"
#include "core/cpu.h"
#include "core/errors.h"

namespace shardloop::cpu {

/// Where a value is, relative to one of a run's base addresses.
struct Slot {
  const std::byte* constant = nullptr;  ///< If set, the base.
  int base = 0;
  std::int64_t offset = 0;
  std::int64_t replica_stride = 0;
  bool local = false;
};

/// One run in progress.
struct Run {
  Host& host;
  ThreadPool* pool;
  const Workers& workers;
  /// Those of the planned spaces, the parameters and the fetches.
  std::byte* const* bases;
  std::int64_t local_stride;
  /// Room for each worker to list a kernel's buffers.
  std::byte** buffers;
  std::int64_t buffers_stride;
  /// Inside a branch or loop that only some replicas are in: which.
  const std::vector<bool>* active = nullptr;
  std::optional<FlushDenormals> flush;
};

/// One replica's place in a run.
struct Lane {
  Run& run;
  int replica;
  int worker;
  const Workers& workers;

  std::byte* address(const Slot& slot) const {
    std::byte* base =
        slot.constant != nullptr ? const_cast<std::byte*>(slot.constant) : run.bases[slot.base];
    return base + slot.offset +
           (slot.local ? worker * run.local_stride : replica * slot.replica_stride);
  }
};

/// A value that is handled as a whole tensor, whether static or dynamic.
struct TypedSlot {
  Slot slot;
  ir::Type type;

  Box& box(const Lane& lane) const { return *reinterpret_cast<Box*>(lane.address(slot)); }
  /// For a static value, it does not own its elements.
  Tensor load(const Lane& lane) const;
  /// Checks the type. A dynamic value keeps `tensor` itself if it may `share` it.
  void store(const Lane& lane, const Tensor& tensor, bool share) const;
};

class Step {
 public:
  Step() = default;
  virtual ~Step() = default;
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;

  virtual void run(const Lane& lane) const = 0;
  /// As for `Kernel::work`.
  virtual std::int64_t work() const { return 0; }
};
using Steps = std::vector<std::unique_ptr<Step>>;

/// Says which op a failure came from.
struct Blame {
  std::string origin;
  bool replicated = false;

  template <class Work>
  void operator()(const Lane& lane, const Work& work) const {
    try {
      work();
    } catch (const Error& error) {
      rethrow(error, lane.replica);
    }
  }
  [[noreturn]] void rethrow(const Error& error, int replica) const;
};

/// What steps are made from, and what they turn out to need.
class StepSource {
 public:
  StepSource(const ir::Program& program, const compiler::Memory& memory)
      : program_(&program), memory_(&memory) {}

  const ir::Program& program() const { return *program_; }
  Slot slot(ir::ValueId value);
  TypedSlot typed(ir::ValueId value) { return {slot(value), program_->type(value)}; }
  std::vector<TypedSlot> typed(const ir::ValueIds& values);
  Blame blame(const ir::Instr& instr) const;

  std::vector<Tensor> constants;
  ScratchSize scratch;
  std::int64_t most_buffers = 0;

 private:
  const ir::Program* program_;
  const compiler::Memory* memory_;
};

/// A step for a whole block, on all of its replicas.
std::unique_ptr<Step> make_block_step(StepSource& source, const ir::Block& block);

/// A step for one replica's part of an instruction that has no blocks.
std::unique_ptr<Step> make_leaf_step(StepSource& source, const ir::Instr& instr);

}  // namespace shardloop::cpu
