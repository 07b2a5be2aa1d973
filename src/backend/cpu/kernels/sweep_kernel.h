#pragma once

#include <cstdint>

#include "backend/cpu/kernels/families.h"
#include "backend/cpu/kernels/window_loops.h"

namespace shardloop::cpu {

/// A kernel that goes through the windows of runs of output pixels.
class SweepKernel : public Kernel {
 public:
  std::int64_t work() const override { return total_work(pixels_, pixel_work_); }
  ScratchSize scratch() const override { return scratch_; }

 protected:
  using Index = std::int64_t;

  /// `outputs` is the number of channels that each input channel feeds; 0 if they stay apart.
  SweepKernel(const Signature& op, const Dims& input, Index outputs)
      : dtype_(op.result().dtype),
        element_(static_cast<Index>(size_of(dtype_))),
        loops_(window_loops(dtype_)),
        whole_{.window = ir::Window::of(op.instr.ints), .batch = input[0], .channels = input[3]},
        outputs_(outputs),
        image_pixels_(whole_.window.axes[0].output * whole_.window.axes[1].output),
        pixels_(input[0] * image_pixels_),
        image_bytes_(product(input, 1, 4) * element_),
        depth_(whole_.window.axes[0].size * whole_.window.axes[1].size * input[3]),
        pixel_work_(total_work(depth_, outputs + 4)) {
    whole_.rows = whole_.window.axes[0].size;
  }

  Sweep sweep(Index begin, Index end) const {
    Sweep sweep = whole_;
    sweep.first = begin;
    sweep.count = end - begin;
    return sweep;
  }

  DType dtype_;
  Index element_;
  WindowLoops loops_;
  Sweep whole_;
  Index outputs_;
  Index image_pixels_;
  Index pixels_;
  Index image_bytes_;
  Index depth_;
  Index pixel_work_;
  ScratchSize scratch_;
};

}  // namespace shardloop::cpu
