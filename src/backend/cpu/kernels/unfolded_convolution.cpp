// The convolutions whose results have too few channels to fill a vector. They copy the windows of a
// few hundred pixels into the rows of a matrix that stays in cache, and multiply that.

#include <algorithm>
#include <cstring>

#include "backend/cpu/even_size.h"
#include "backend/cpu/gemm.h"
#include "backend/cpu/kernels/contraction_loops.h"
#include "backend/cpu/kernels/convolutions.h"
#include "backend/cpu/kernels/partial_sums.h"
#include "backend/cpu/kernels/sweep_kernel.h"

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

// One product for each tile of pixels, on the thread that has the tile.
class TileProduct {
 public:
  TileProduct() = default;
  // Runs of these `lengths` are cut into tiles of `shape.*pixels`, and a last one.
  TileProduct(const GemmShape& shape, Index GemmShape::* pixels, const Dims& lengths)
      : shape_(shape), pixels_(pixels), scratch_(gemm_scratch(shape)) {
    for (const Index length : lengths)
      scratch_.cover(gemm_scratch(sized(length % (shape.*pixels))));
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

class UnfoldingKernel : public SweepKernel {
 protected:
  UnfoldingKernel(const Signature& op, const Dims& input, Index outputs)
      : SweepKernel(op, input, outputs) {}

  // Cuts `count` pixels into tiles of nearly equal size, for patches of `depth`.
  Index tile_pixels(Index count, Index depth, Index least) const {
    const Index most = std::clamp(kPatchBytes / (depth * element_), least, kMaxPixels);
    return even_size(count, most);
  }
  Index least_pixels() const {
    return depth_ * outputs_ * element_ > kLargeFilterBytes ? kMinPixelsOfLargeFilter : kMinPixels;
  }
  Index aligned_bytes(Index elements) const {
    return round_up(elements * element_ + WindowLoops::kSpill, kAlignment);
  }
};

class Convolution final : public UnfoldingKernel {
 public:
  explicit Convolution(const Signature& op)
      : UnfoldingKernel(op, op.operand_dims(0), op.result_dims()[3]),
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
class InputGradient final : public UnfoldingKernel {
 public:
  explicit InputGradient(const Signature& op)
      : UnfoldingKernel(op, op.result_dims(), op.operand_dims(0)[3]),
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
class FilterGradient final : public UnfoldingKernel {
 public:
  explicit FilterGradient(const Signature& op)
      : UnfoldingKernel(op, op.operand_dims(0), op.result_dims()[3]),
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

std::unique_ptr<Kernel> make_unfolded_convolution(const Signature& op) {
  const Prim prim = op.instr.prim;
  if (prim == Prim::kConvolve) return std::make_unique<Convolution>(op);
  if (prim == Prim::kConvolveInput) return std::make_unique<InputGradient>(op);
  return std::make_unique<FilterGradient>(op);
}

}  // namespace shardloop::cpu
