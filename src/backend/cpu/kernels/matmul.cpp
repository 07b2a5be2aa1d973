#include "backend/cpu/gemm.h"
#include "backend/cpu/kernels/families.h"
#include "backend/cpu/kernels/loops.h"

namespace shardloop::cpu {
namespace {

GemmShape shape_of_one(const Signature& op) {
  const Shape& a = op.operand(0).shape;
  const Shape& c = op.result().shape;
  const bool transpose_a = op.instr.ints[0] != 0;
  return {.dtype = op.result().dtype,
          .m = c[-2],
          .n = c[-1],
          .k = a[transpose_a ? -2 : -1],
          .transpose_a = transpose_a,
          .transpose_b = op.instr.ints[1] != 0,
          .a_stride = a[-1],
          .b_stride = op.operand(1).shape[-1],
          .c_stride = c[-1]};
}

class MatMulKernel final : public Kernel {
 public:
  MatMulKernel(const GemmShape& shape, std::int64_t count)
      : count_(count),
        element_(static_cast<std::int64_t>(size_of(shape.dtype))),
        shape_(shape),
        each_(gemm_scratch(shape)),
        pieces_(count, total_work(shape.m * shape.n, shape.k + 1)) {}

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

// A few rows times a large matrix take as long as reading that matrix. So each task takes a band of
// its rows: if it is a weight, those that the same thread updates. Sharing out its columns would
// move half of it between cores twice a step, which is slow where they share no cache.
class BandedMatMulKernel final : public Kernel {
 public:
  static bool suits(const GemmShape& shape) {
    const std::int64_t bytes = shape.k * shape.n * static_cast<std::int64_t>(size_of(shape.dtype));
    return !shape.transpose_a && !shape.transpose_b && shape.m > 0 && shape.m <= kMaxRows &&
           shape.m <= shape.n && bytes >= kMinBytes &&
           shape.k >= std::max(kBands * kMinBandDepth, kMinDepthPerRow * shape.m);
  }

  explicit BandedMatMulKernel(const GemmShape& shape)
      : shape_(shape),
        element_(static_cast<std::int64_t>(size_of(shape.dtype))),
        sum_(fold_loops(Prim::kAdd, shape.dtype).columns),
        summing_(shape.m * shape.n, kBands * element_ * kByteWork) {
    for (std::int64_t band = 0; band < kBands; ++band) each_.cover(gemm_scratch(part(band)));
  }

  void run(std::byte* const* buffers, const Workers& workers) const override {
    const std::int64_t size = shape_.m * shape_.n;
    std::byte* sums = workers.shared_scratch();
    // Further threads share a band's columns, which changes no sum.
    const std::int64_t strips = std::max<std::int64_t>(shape_.n / kStripWidth, 1);
    const std::int64_t cuts = std::min(ceil_div(workers.size(), kBands), strips);
    const auto column = [&](std::int64_t cut) {
      return cut == cuts ? shape_.n : strips * cut / cuts * kStripWidth;
    };
    workers.run(kBands * cuts, [&](std::int64_t task, std::byte* scratch) {
      const std::int64_t band = task / cuts;
      const std::int64_t first = column(task % cuts);
      GemmShape piece = part(band);
      piece.n = column(task % cuts + 1) - first;
      gemm(piece, buffers[0] + start(band) * element_,
           buffers[1] + (start(band) * shape_.n + first) * element_,
           sums + (band * size + first) * element_, {nullptr, scratch, each_});
    });
    summing_.run(workers, [&](std::int64_t begin, std::int64_t end, std::byte*) {
      sum_({.from = sums + begin * element_,
            .to = buffers[2] + begin * element_,
            .rows = kBands,
            .width = end - begin,
            .row_stride = size});
    });
  }

  ScratchSize scratch() const override {
    return {kBands * shape_.m * shape_.n * element_, each_.per_task};
  }
  std::int64_t work() const override { return total_work(shape_.m * shape_.n, shape_.k); }

 private:
  static constexpr std::int64_t kBands = 4;
  static constexpr std::int64_t kMaxRows = 128;
  static constexpr std::int64_t kMinBandDepth = 48;
  // The bands' sums move between cores instead, so they must be much smaller than the matrix.
  static constexpr std::int64_t kMinDepthPerRow = 6;
  static constexpr std::int64_t kMinBytes = 128 << 10;
  static constexpr std::int64_t kStripWidth = 64;

  std::int64_t start(std::int64_t band) const { return shape_.k * band / kBands; }
  GemmShape part(std::int64_t band) const {
    GemmShape shape = shape_;
    shape.k = start(band + 1) - start(band);
    return shape;
  }

  GemmShape shape_;
  std::int64_t element_;
  Fold::Loop sum_;
  Pieces summing_;
  ScratchSize each_;
};

}  // namespace

std::unique_ptr<Kernel> make_matmul(const Signature& op) {
  const GemmShape shape = shape_of_one(op);
  const std::int64_t count = op.result().shape.rank() == 2 ? 1 : op.result_dims()[0];
  if (count == 1 && BandedMatMulKernel::suits(shape)) {
    return std::make_unique<BandedMatMulKernel>(shape);
  }
  return std::make_unique<MatMulKernel>(shape, count);
}

}  // namespace shardloop::cpu
