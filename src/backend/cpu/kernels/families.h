#pragma once

// The families of kernels that `make_kernel` chooses among, and how they share out work.

#include <algorithm>
#include <cstdint>
#include <memory>

#include "backend/cpu/kernel.h"
#include "core/errors.h"
#include "core/shapes.h"

namespace shardloop::cpu {

using ir::Prim;

/// An instruction with its types, for as long as a kernel is being made.
struct Signature {
  const ir::Program& program;
  const ir::Instr& instr;

  int operand_count() const { return static_cast<int>(instr.operands.size()); }
  const ir::Type& operand(int i) const { return program.type(instr.operands[i]); }
  const Dims& operand_dims(int i) const { return operand(i).shape.dims(); }
  const ir::Type& result() const { return program.type(instr.results[0]); }
  const Dims& result_dims() const { return result().shape.dims(); }
};

/// For kFused, kReduce and the element-wise primitives.
std::unique_ptr<Kernel> make_fused(const Signature& op);
std::unique_ptr<Kernel> make_strided_copy(const Signature& op);
std::unique_ptr<Kernel> make_concat(const Signature& op);
std::unique_ptr<Kernel> make_iota(const Signature& op);
std::unique_ptr<Kernel> make_arg_reduce(const Signature& op);
std::unique_ptr<Kernel> make_function(const Signature& op);
std::unique_ptr<Kernel> make_scan(const Signature& op);
std::unique_ptr<Kernel> make_top_k(const Signature& op);
std::unique_ptr<Kernel> make_scatter(const Signature& op);
std::unique_ptr<Kernel> make_matmul(const Signature& op);
/// These two also make the kernels of the gradients.
std::unique_ptr<Kernel> make_convolution(const Signature& op);
std::unique_ptr<Kernel> make_pool(const Signature& op);
std::unique_ptr<Kernel> make_check_range(const Signature& op);
std::unique_ptr<Kernel> make_gather(const Signature& op);
std::unique_ptr<Kernel> make_scatter_add(const Signature& op);
std::unique_ptr<Kernel> make_random(const Signature& op);
std::unique_ptr<Kernel> make_recurrent(const Signature& op);

/// A `Family<T>` for the C++ type of `dtype`, which is numeric and not bfloat16.
template <template <class> class Family>
std::unique_ptr<Kernel> make_for_numbers(const Signature& op, DType dtype) {
  switch (dtype) {
    case DType::kFloat32: return std::make_unique<Family<float>>(op);
    case DType::kFloat64: return std::make_unique<Family<double>>(op);
    case DType::kInt32: return std::make_unique<Family<std::int32_t>>(op);
    case DType::kInt64: return std::make_unique<Family<std::int64_t>>(op);
    case DType::kUInt8: return std::make_unique<Family<std::uint8_t>>(op);
    default: fail(ErrorCode::kInternal, "{} has no kernel for {}", to_string(op.instr.prim), dtype);
  }
}

/// In the unit of `Kernel::work`: one cycle of scalar code, and the copying of one byte.
inline constexpr std::int64_t kCycleWork = 16;
inline constexpr std::int64_t kByteWork = 1;

/// The product, capped so that sums of many cannot overflow.
constexpr std::int64_t total_work(std::int64_t count, std::int64_t each) {
  constexpr std::int64_t kMost = std::int64_t{1} << 48;
  return each > 0 && count > kMost / each ? kMost : count * each;
}

/// Pieces of work that are all alike, to be shared among threads if there are enough.
class Pieces {
 public:
  Pieces() = default;
  Pieces(std::int64_t count, std::int64_t work_each)
      : count_(count),
        grain_(ceil_div(kTaskWork, std::max<std::int64_t>(work_each, 1))),
        work_(total_work(count, work_each)) {}

  std::int64_t work() const { return work_; }

  /// Calls `task(begin, end, scratch)` on ranges that cover the pieces, and are never empty.
  template <class Task>
  void run(const Workers& workers, const Task& task) const {
    if (count_ >= 2 * grain_) {
      workers.split(count_, grain_, task);
    } else if (count_ > 0) {
      workers.run(1, [&](std::int64_t, std::byte* scratch) { task(0, count_, scratch); });
    }
  }

 private:
  // A few microseconds. Less would not pay for moving the data to another core's cache.
  static constexpr std::int64_t kTaskWork = 8192 * kCycleWork;

  std::int64_t count_ = 0;
  std::int64_t grain_ = 1;
  std::int64_t work_ = 0;
};

}  // namespace shardloop::cpu
