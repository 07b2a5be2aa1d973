#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "backend/cpu/workers.h"
#include "ir/program.h"

namespace shardloop::cpu {

/// One replica's part of an instruction, prepared for its shapes. It keeps no reference to the
/// program, and any number of threads may run it at once.
class Kernel {
 public:
  Kernel() = default;
  virtual ~Kernel() = default;
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;

  /// `buffers` holds the operands and then the results, aligned only for their elements. It does
  /// not allocate, except inside strings, and its bits do not depend on the number of threads. Bad
  /// data throws InvalidArgumentError; the caller names the op, and has flushed denormals.
  ///
  /// Results do not overlap operands, with two exceptions. An element-wise or kFused result, other
  /// than a reduction's, may be the very memory of an operand that is read whole and in order, and
  /// has elements of the same size. The result of kCheckRange or a scatter may be its first
  /// operand.
  virtual void run(std::byte* const* buffers, const Workers& workers) const = 0;

  virtual ScratchSize scratch() const { return {}; }
  /// Roughly the time of a run on one thread, in multiply-adds of a large matrix product.
  virtual std::int64_t work() const = 0;
};

/// For any primitive up to kFused, except kReshape.
std::unique_ptr<Kernel> make_kernel(const ir::Program& program, const ir::Instr& instr);

}  // namespace shardloop::cpu
