#include "backend/cpu/gemm.h"
#include "backend/cpu/kernels/families.h"

namespace shardloop::cpu {
namespace {

class MatMulKernel final : public Kernel {
 public:
  explicit MatMulKernel(const Signature& op)
      : count_(op.result().shape.rank() == 2 ? 1 : op.result_dims()[0]),
        element_(static_cast<std::int64_t>(size_of(op.result().dtype))) {
    const Shape& a = op.operand(0).shape;
    const Shape& c = op.result().shape;
    const bool transpose_a = op.instr.ints[0] != 0;
    shape_ = {.dtype = op.result().dtype,
              .m = c[-2],
              .n = c[-1],
              .k = a[transpose_a ? -2 : -1],
              .transpose_a = transpose_a,
              .transpose_b = op.instr.ints[1] != 0,
              .a_stride = a[-1],
              .b_stride = op.operand(1).shape[-1],
              .c_stride = c[-1]};
    each_ = gemm_scratch(shape_);
    pieces_ = {count_, total_work(shape_.m * shape_.n, shape_.k + 1)};
  }

  void run(std::byte* const* buffers, const Workers& workers) const override {
    // A few products are each shared among the threads; of many, each thread takes whole ones.
    if (count_ == 1 || count_ < 2 * workers.size()) {
      for (std::int64_t i = 0; i < count_; ++i) multiply(buffers, i, workers);
      return;
    }
    pieces_.run(workers, [&](std::int64_t begin, std::int64_t end, std::byte* scratch) {
      for (std::int64_t i = begin; i < end; ++i) multiply(buffers, i, {nullptr, scratch, each_});
    });
  }

  ScratchSize scratch() const override {
    return {each_.shared, count_ > 1 ? Workers::bytes_per_worker(each_) : each_.per_task};
  }
  std::int64_t work() const override { return pieces_.work(); }

 private:
  void multiply(std::byte* const* buffers, std::int64_t index, const Workers& workers) const {
    const std::int64_t step = index * element_;
    gemm(shape_, buffers[0] + step * shape_.m * shape_.k, buffers[1] + step * shape_.k * shape_.n,
         buffers[2] + step * shape_.m * shape_.n, workers);
  }

  std::int64_t count_;
  std::int64_t element_;
  GemmShape shape_;
  ScratchSize each_;
  Pieces pieces_;
};

}  // namespace

std::unique_ptr<Kernel> make_matmul(const Signature& op) {
  return std::make_unique<MatMulKernel>(op);
}

}  // namespace shardloop::cpu
