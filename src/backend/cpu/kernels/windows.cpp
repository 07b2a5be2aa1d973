// Pooling, and the convolutions whose results have too few channels to fill a vector. Those copy
// the windows of a few hundred pixels into the rows of a matrix that stays in cache, and multiply
// that. How work is cut depends on the shapes alone, and so do the bits.

#include <algorithm>
#include <cstring>

#include "backend/cpu/gemm.h"
#include "backend/cpu/kernels/contraction_loops.h"
#include "backend/cpu/kernels/convolutions.h"
#include "backend/cpu/kernels/families.h"
#include "backend/cpu/kernels/partial_sums.h"
#include "backend/cpu/kernels/window_loops.h"

namespace shardloop::cpu {
namespace {

using Index = std::int64_t;

constexpr Index kPatchBytes = 128 << 10;
// With fewer pixels than these, fetching the filter or adding to its gradient would dominate.
constexpr Index kMinPixels = 96;
constexpr Index kMinPixelsOfLargeFilter = 240;
constexpr Index kLargeFilterBytes = 256 << 10;
constexpr Index kMaxPixels = 960;
// A filter's gradient is summed in at most this many parts.
constexpr Index kMaxParts = 32;
constexpr Index kMaxUnfoldedChannels = 4;

// One product for each tile of pixels, on the thread that has the tile.
class TileProduct {
 public:
  TileProduct() = default;
  // Runs of these `lengths` are cut into tiles of `shape.*pixels`, and a last one.
  TileProduct(const GemmShape& shape, Index GemmShape::* pixels, const Dims& lengths)
      : shape_(shape), pixels_(pixels), scratch_(gemm_scratch(shape)) {
    for (const Index length : lengths) {
      const ScratchSize last = gemm_scratch(sized(length % (shape.*pixels)));
      scratch_.shared = std::max(scratch_.shared, last.shared);
      scratch_.per_task = std::max(scratch_.per_task, last.per_task);
    }
  }

  Index scratch_bytes() const { return Workers::bytes_per_worker(scratch_); }
  void run(Index pixels, const std::byte* a, const std::byte* b, std::byte* c,
           std::byte* scratch) const {
    gemm(sized(pixels), a, b, c, {nullptr, scratch, scratch_});
  }

 private:
  GemmShape sized(Index pixels) const {
    GemmShape shape = shape_;
    shape.*pixels_ = pixels;
    return shape;
  }

  GemmShape shape_;
  Index GemmShape::* pixels_ = nullptr;
  ScratchSize scratch_;
};

class WindowKernel : public Kernel {
 public:
  std::int64_t work() const override { return total_work(pixels_, pixel_work_); }
  ScratchSize scratch() const override { return scratch_; }

 protected:
  // `outputs` is the number of channels that each input channel feeds; 0 if they stay apart.
  WindowKernel(const Signature& op, const Dims& input, Index outputs)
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

  // Cuts `count` pixels into tiles of nearly equal size, for patches of `depth`.
  Index tile_pixels(Index count, Index depth, Index least) const {
    const Index most = std::clamp(kPatchBytes / (depth * element_), least, kMaxPixels);
    return ceil_div(count, ceil_div(count, most));
  }
  Index least_pixels() const {
    return depth_ * outputs_ * element_ > kLargeFilterBytes ? kMinPixelsOfLargeFilter : kMinPixels;
  }
  Index aligned_bytes(Index elements) const {
    return round_up(elements * element_ + WindowLoops::kSpill, kAlignment);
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

class MaxPool final : public WindowKernel {
 public:
  explicit MaxPool(const Signature& op)
      : WindowKernel(op, op.operand_dims(0), 0),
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
class MaxUnpool final : public WindowKernel {
 public:
  explicit MaxUnpool(const Signature& op)
      : WindowKernel(op, op.result_dims(), 0),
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
      const Index reach =
          row + 1 < down.output ? row * down.stride - down.before + down.size : down.input;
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

class Convolution final : public WindowKernel {
 public:
  explicit Convolution(const Signature& op)
      : WindowKernel(op, op.operand_dims(0), op.result_dims()[3]),
        has_bias_(op.operand_count() == 3),
        rectifies_(ir::rectifies(op.instr.ints)),
        contract_(contraction_loops(dtype_, false).contract),
        tile_(tile_pixels(pixels_, depth_, least_pixels())),
        patch_bytes_(aligned_bytes(tile_ * depth_)),
        product_({dtype_, tile_, outputs_, depth_, false, false, depth_, outputs_, outputs_},
                 &GemmShape::m, {pixels_}),
        pieces_(ceil_div(pixels_, tile_), total_work(tile_, pixel_work_)) {
    scratch_.per_task = patch_bytes_ + product_.scratch_bytes();
  }

  void run(std::byte* const* buffers, const Workers& workers) const override {
    pieces_.run(workers, [&](Index begin, Index end, std::byte* patches) {
      for (Index first = begin * tile_; first < std::min(end * tile_, pixels_); first += tile_) {
        const Sweep tile = sweep(first, std::min(first + tile_, pixels_));
        loops_.unfold(tile, buffers[0], nullptr, patches);
        std::byte* y = buffers[has_bias_ ? 3 : 2] + first * outputs_ * element_;
        product_.run(tile.count, patches, buffers[1], y, patches + patch_bytes_);
        if (!has_bias_ && !rectifies_) continue;
        // With no terms, a contraction only finishes the sums.
        contract_({.c = y,
                   .rows = {{{tile.count, 0, outputs_ * element_}}},
                   .terms = {{{.count = 0}}},
                   .columns = outputs_,
                   .accumulate = true,
                   .bias = has_bias_ ? buffers[2] : nullptr,
                   .rectify = rectifies_});
      }
    });
  }

 private:
  bool has_bias_;
  bool rectifies_;
  decltype(ContractionLoops::contract) contract_;
  Index tile_;
  Index patch_bytes_;
  TileProduct product_;
  Pieces pieces_;
};

// Small images are taken in groups that fill a tile.
class InputGradient final : public WindowKernel {
 public:
  explicit InputGradient(const Signature& op)
      : WindowKernel(op, op.result_dims(), op.operand_dims(0)[3]),
        group_(std::clamp<Index>(least_pixels() / image_pixels_, 1, whole_.batch)),
        tile_(tile_pixels(group_ * image_pixels_, depth_, least_pixels())),
        patch_bytes_(aligned_bytes(tile_ * depth_)),
        product_({dtype_, tile_, depth_, outputs_, false, false, outputs_, depth_, depth_},
                 &GemmShape::m, {group_ * image_pixels_, whole_.batch % group_ * image_pixels_}),
        pieces_(ceil_div(whole_.batch, group_), total_work(group_ * image_pixels_, pixel_work_)) {
    scratch_.per_task = patch_bytes_ + product_.scratch_bytes();
  }

  void run(std::byte* const* buffers, const Workers& workers) const override {
    pieces_.run(workers, [&](Index begin, Index end, std::byte* patches) {
      for (Index group = begin; group < end; ++group) {
        const Index image = group * group_;
        const Index images = std::min(group_, whole_.batch - image);
        std::memset(buffers[2] + image * image_bytes_, 0, images * image_bytes_);
        const Index limit = (image + images) * image_pixels_;
        for (Index first = image * image_pixels_; first < limit; first += tile_) {
          const Sweep tile = sweep(first, std::min(first + tile_, limit));
          product_.run(tile.count, buffers[0] + first * outputs_ * element_, buffers[1], patches,
                       patches + patch_bytes_);
          loops_.fold(tile, patches, nullptr, buffers[2]);
        }
      }
    });
  }

 private:
  Index group_;
  Index tile_;
  Index patch_bytes_;
  TileProduct product_;
  Pieces pieces_;
};

// A task sums one part of the pixels, for a band of the filter: one row, if that is wide enough.
class FilterGradient final : public WindowKernel {
 public:
  explicit FilterGradient(const Signature& op)
      : WindowKernel(op, op.operand_dims(0), op.result_dims()[3]),
        size_(op.result().shape.elements()),
        bands_(depth_ / whole_.rows >= kMinBandDepth ? whole_.rows : 1),
        tile_(tile_pixels(pixels_, depth_ / bands_, kMinPixelsOfLargeFilter)),
        tiles_(ceil_div(pixels_, tile_)),
        sums_(dtype_, size_, std::min(tiles_, ceil_div(kMaxParts, bands_))),
        parts_(sums_.parts()),
        patch_bytes_(aligned_bytes(tile_ * depth_ / bands_)),
        term_bytes_(aligned_bytes(size_ / bands_)),
        summing_(parts_ * bands_, work() / (parts_ * bands_)) {
    scratch_.shared = sums_.scratch_bytes();
    const Index depth = depth_ / bands_;
    product_ = {{dtype_, depth, outputs_, tile_, true, false, depth, outputs_, outputs_},
                &GemmShape::k,
                {pixels_}};
    scratch_.per_task = patch_bytes_ + term_bytes_ + product_.scratch_bytes();
  }

  void run(std::byte* const* buffers, const Workers& workers) const override {
    summing_.run(workers, [&](Index begin, Index end, std::byte* scratch) {
      for (Index task = begin; task < end; ++task) {
        sum(buffers, task / bands_, task % bands_, sums_.part(task / bands_, buffers[2], workers),
            scratch);
      }
    });
    sums_.join(buffers[2], workers);
  }

 private:
  static constexpr Index kMinBandDepth = 128;

  void sum(std::byte* const* buffers, Index part, Index band, std::byte* sums,
           std::byte* patches) const {
    const Index count = size_ / bands_;
    sums += band * count * element_;
    std::memset(sums, 0, count * element_);
    for (Index i = tiles_ * part / parts_; i < tiles_ * (part + 1) / parts_; ++i) {
      Sweep tile = sweep(i * tile_, std::min((i + 1) * tile_, pixels_));
      tile.rows /= bands_;
      tile.first_row = band * tile.rows;
      std::byte* terms = patches + patch_bytes_;
      loops_.unfold(tile, buffers[0], nullptr, patches);
      product_.run(tile.count, patches, buffers[1] + tile.first * outputs_ * element_, terms,
                   terms + term_bytes_);
      loops_.add(terms, sums, count);
    }
  }

  Index size_;
  Index bands_;
  Index tile_;
  Index tiles_;
  PartialSums sums_;
  Index parts_;
  Index patch_bytes_;
  Index term_bytes_;
  TileProduct product_;
  Pieces summing_;
};

}  // namespace

std::unique_ptr<Kernel> make_windowed(const Signature& op) {
  const Prim prim = op.instr.prim;
  if (prim == Prim::kMaxPool) return std::make_unique<MaxPool>(op);
  if (prim == Prim::kMaxUnpool) return std::make_unique<MaxUnpool>(op);
  const Dims& filter = prim == Prim::kConvolveFilter ? op.result_dims() : op.operand_dims(1);
  if (filter.size() == 3) return make_direct_convolution(op);
  if (op.result_dims()[3] > kMaxUnfoldedChannels) {
    return winograd_if_faster(op, make_direct_convolution(op));
  }
  if (prim == Prim::kConvolve) return std::make_unique<Convolution>(op);
  if (prim == Prim::kConvolveInput) return std::make_unique<InputGradient>(op);
  return std::make_unique<FilterGradient>(op);
}

}  // namespace shardloop::cpu
