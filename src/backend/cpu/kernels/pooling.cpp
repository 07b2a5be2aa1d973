// The largest of each window, and its gradient. An average is a depthwise convolution.

#include <algorithm>
#include <cstring>

#include "backend/cpu/kernels/sweep_kernel.h"

namespace shardloop::cpu {
namespace {

class MaxPool final : public SweepKernel {
 public:
  explicit MaxPool(const Signature& op)
      : SweepKernel(op, op.operand_dims(0), 0),
        operands_(op.operand_count()),
        pieces_(pixels_, pixel_work_) {}

  void run(std::byte* const* buffers, const Workers& workers) const override {
    pieces_.run(workers, [&](Index begin, Index end, std::byte*) {
      loops_.max_pool(sweep(begin, end), buffers[0], buffers[operands_ - 1], buffers[operands_]);
    });
  }

 private:
  int operands_;
  Pieces pieces_;
};

// Where windows overlap or leave gaps, an image belongs to one task, which clears it first.
class MaxUnpool final : public SweepKernel {
 public:
  explicit MaxUnpool(const Signature& op)
      : SweepKernel(op, op.result_dims(), 0),
        tiled_(std::ranges::all_of(whole_.window.axes, tiles_input)),
        unit_(tiled_ ? 1 : image_pixels_),
        pieces_(pixels_ / unit_, total_work(unit_, pixel_work_)) {}

  void run(std::byte* const* buffers, const Workers& workers) const override {
    pieces_.run(workers, [&](Index begin, Index end, std::byte*) {
      if (tiled_) {
        loops_.set_unpooled(sweep(begin, end), buffers[0], buffers[1], buffers[2]);
        return;
      }
      for (Index image = begin; image < end; ++image) add_image(buffers, image);
    });
  }

 private:
  // Rows are cleared just ahead of the windows, so that they are still in the cache.
  void add_image(std::byte* const* buffers, Index image) const {
    const auto [down, across] = whole_.window.axes;
    const Index row_bytes = image_bytes_ / down.input;
    for (Index row = 0, cleared = 0; row < down.output; ++row) {
      const Index reach = row + 1 < down.output ? down.reach(row + 1) - down.before : down.input;
      const Index end = std::clamp(reach, cleared, down.input);
      std::memset(buffers[2] + image * image_bytes_ + cleared * row_bytes, 0,
                  (end - cleared) * row_bytes);
      cleared = end;
      const Index first = image * image_pixels_ + row * across.output;
      loops_.add_unpooled(sweep(first, first + across.output), buffers[0], buffers[1], buffers[2]);
    }
  }

  // Whether each input is in exactly one window.
  static bool tiles_input(const ir::WindowAxis& axis) {
    return axis.size == axis.stride && axis.output * axis.stride - axis.before >= axis.input;
  }

  bool tiled_;
  Index unit_;
  Pieces pieces_;
};

}  // namespace

std::unique_ptr<Kernel> make_pool(const Signature& op) {
  if (op.instr.prim == Prim::kMaxPool) return std::make_unique<MaxPool>(op);
  return std::make_unique<MaxUnpool>(op);
}

}  // namespace shardloop::cpu
