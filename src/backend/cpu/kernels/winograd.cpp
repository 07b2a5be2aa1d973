// The gradients of a 3x3 or 5x5 convolution, in a quarter or a third of the multiplications.
//
// The convolution itself is never computed so. Its results get compared, by rectifiers and pools,
// and here a window of zeros need not give exactly zero, nor equal windows equal sums.

#include <algorithm>
#include <atomic>
#include <utility>

#include "backend/cpu/even_size.h"
#include "backend/cpu/kernels/contraction_loops.h"
#include "backend/cpu/kernels/convolutions.h"
#include "backend/cpu/kernels/partial_sums.h"
#include "backend/cpu/kernels/window_spans.h"
#include "backend/cpu/kernels/winograd_loops.h"
#include "core/memory.h"

namespace shardloop::cpu {
namespace {

// A task keeps a transformed block of the filter, or of its gradient, in the second-level cache: a
// run of the source's channels by a slab of the result's. Tiles pass by it in chunks.
class WinogradKernel : public Kernel {
 public:
  std::int64_t work() const override { return cost() * loops_.lanes; }
  ScratchSize scratch() const override {
    ScratchSize size{shared_bytes_, kPlanes * (filter_step_ + source_step_ + slab_step_)};
    size.cover(direct_->scratch());
    return size;
  }

  void run(std::byte* const* buffers, const Workers& workers) const final {
    // An infinity would spread through its tile as NaN.
    if (!run_if_finite(buffers, workers)) direct_->run(buffers, workers);
  }

  // Roughly, in multiply-adds of vectors.
  std::int64_t cost() const {
    constexpr Index kTransform = 300;
    const Index vectors = ceil_div(columns_, loops_.lanes);
    const Index transforms = ceil_div(depth_, loops_.lanes) * slabs_ + vectors * blocks_;
    return total_work(tiles_, kPlanes * depth_ * vectors + kTransform * transforms) +
           kTransform * depth_ * vectors;
  }

  void fall_back_on(std::unique_ptr<Kernel> direct) { direct_ = std::move(direct); }

 protected:
  using Index = std::int64_t;
  static constexpr Index kPlanes = WinogradTile::kPlanes;
  static constexpr Index kElement = sizeof(float);
  static constexpr Index kSlabVectors = 4;
  static constexpr Index kLeastSlab = 32;

  // With these a task's planes take under a megabyte.
  struct Limits {
    Index depth;
    Index tiles;
  };

  // Tiles cover the images `tiled`. The source's first pixel is `before` from the first tile's.
  WinogradKernel(const Signature& op, const Dims& tiled, std::array<Index, 2> before, Limits most)
      : side_(ir::Window::of(op.instr.ints).axes[0].size),
        outputs_(WinogradTile::kSide + 1 - side_),
        loops_(contraction_loops(DType::kFloat32, false)),
        transforms_(winograd_loops(side_)),
        source_(op.operand_dims(0)),
        tiled_(tiled),
        before_(before),
        tiles_down_(ceil_div(tiled[1], outputs_)),
        tiles_across_(ceil_div(tiled[2], outputs_)),
        tiles_(tiled[0] * tiles_down_ * tiles_across_),
        chunk_(std::min(tiles_, most.tiles)),
        depth_(source_[3]),
        columns_(tiled[3]),
        block_(even_size(depth_, most.depth, loops_.lanes)),
        slab_(even_size(columns_, std::max(kSlabVectors * loops_.lanes, kLeastSlab), loops_.lanes)),
        blocks_(ceil_div(depth_, block_)),
        slabs_(ceil_div(columns_, slab_)),
        filter_step_(plane_step(block_ * slab_)),
        source_step_(plane_step(chunk_ * block_)),
        slab_step_(plane_step(chunk_ * slab_)) {}

  virtual bool run_if_finite(std::byte* const* buffers, const Workers& workers) const = 0;

  // One block, and where a task keeps its planes.
  struct Block {
    Index channel;
    Index depth;
    Index column;
    Index columns;
    std::byte* filter;  // [depth, columns]
    std::byte* source;  // [tiles, depth]
    std::byte* slab;    // [tiles, columns]
  };

  Block block_at(Index block, Index slab, std::byte* scratch) const {
    std::byte* source = scratch + kPlanes * filter_step_;
    return {block * block_,
            std::min(block_, depth_ - block * block_),
            slab * slab_,
            std::min(slab_, columns_ - slab * slab_),
            scratch,
            source,
            source + kPlanes * source_step_};
  }

  // Calls `visit(tile)` with `count` tiles of the source, or of the tiled images.
  template <class Visit>
  void for_each_tile(bool of_source, std::byte* images, const Block& block, Index first,
                     Index count, const Visit& visit) const {
    const Dims& dims = of_source ? source_ : tiled_;
    const Pitch pitch(dims[1], dims[2], dims[3] * kElement);
    const auto [top, left] = of_source ? before_ : std::array<Index, 2>{};
    Index column = first % tiles_across_;
    Index row = first / tiles_across_ % tiles_down_;
    WinogradTile tile{.image = images + first / (tiles_across_ * tiles_down_) * pitch.image +
                               (of_source ? block.channel : block.column) * kElement,
                      .channels = of_source ? block.depth : block.columns,
                      .planes = of_source ? block.source : block.slab,
                      .plane_step = of_source ? source_step_ : slab_step_};
    for (Index i = 0; i < count; ++i, ++column) {
      if (column == tiles_across_) {
        column = 0;
        if (++row == tiles_down_) {
          row = 0;
          tile.image += pitch.image;
        }
      }
      tile.down = {row * outputs_ - top, dims[1], pitch.down};
      tile.across = {column * outputs_ - left, dims[2], pitch.across};
      visit(tile);
      tile.planes += (of_source ? block_ : slab_) * kElement;
    }
  }

  // The rows of both images that tiles `first` up to `end` will need, beyond those of the tile
  // before.
  NextPixels upcoming(const std::byte* source, const std::byte* tiled, const Block& block,
                      Index first, Index end, Index rows) const {
    const auto pixels = [&](const std::byte* images, const Dims& dims, Index reach, Index count) {
      const auto rows_through = [&](Index tile) {
        const Index line = tile / tiles_across_;
        return line / tiles_down_ * dims[1] +
               std::clamp<Index>(line % tiles_down_ * outputs_ + reach, 0, dims[1]);
      };
      const Index begin = rows_through(first - 1) * dims[2];
      return NextPixels::Run{images + begin * dims[3] * kElement,
                             rows_through(end - 1) * dims[2] - begin, dims[3] * kElement,
                             count * kElement};
    };
    return {pixels(source + block.channel * kElement, source_, WinogradTile::kSide - before_[0],
                   block.depth),
            pixels(tiled + block.column * kElement, tiled_, outputs_, block.columns),
            kPlanes * ceil_div(rows, loops_.tile_rows) * ceil_div(block.columns, loops_.panel)};
  }

  // Row `i` of a block of the filter, whose taps are `step` apart.
  WinogradTile taps_at(std::byte* first, Index step, const Block& block, Index i) const {
    return {first + block.column * kElement,
            {0, side_, side_ * step},
            {0, side_, step},
            block.columns,
            block.filter + i * slab_ * kElement,
            filter_step_};
  }

  // Runs `product`, which is given for the first plane, in each.
  void multiply(const Contraction& product, Index b_step, Index c_step) const {
    Contraction job = product;
    for (Index plane = 0; plane < kPlanes; ++plane) {
      for (Index column = 0; column < product.columns; column += loops_.panel) {
        job.a = product.a + plane * source_step_;
        job.b = product.b + plane * b_step + column * kElement;
        job.c = product.c + plane * c_step + column * kElement;
        job.columns = round_up(std::min(loops_.panel, product.columns - column), loops_.lanes);
        loops_.contract(job);
      }
    }
  }

  // An odd number of cache lines, so that the planes fall in different sets.
  static Index plane_step(Index elements) {
    return (ceil_div(elements * kElement, kAlignment) | 1) * kAlignment;
  }

  Index side_;
  Index outputs_;
  ContractionLoops loops_;
  WinogradLoops transforms_;
  Dims source_;
  Dims tiled_;
  std::array<Index, 2> before_;
  Index tiles_down_;
  Index tiles_across_;
  Index tiles_;
  Index chunk_;
  Index depth_;
  Index columns_;
  Index block_;
  Index slab_;
  Index blocks_;
  Index slabs_;
  Index filter_step_;
  Index source_step_;
  Index slab_step_;
  Index shared_bytes_ = 0;

 private:
  std::unique_ptr<Kernel> direct_;
};

// The gradient against the input is a convolution with the filter turned round.
class WinogradInput final : public WinogradKernel {
 public:
  WinogradInput(const Signature& op, const ir::WindowAxis& down, const ir::WindowAxis& across)
      : WinogradKernel(op, op.result_dims(),
                       {down.size - 1 - down.before, across.size - 1 - across.before}, kBlock),
        chunks_(ceil_div(tiles_, chunk_)),
        pieces_(slabs_ * chunks_, work() / (slabs_ * chunks_)) {}

 private:
  static constexpr Limits kBlock{.depth = 64, .tiles = 24};

  bool run_if_finite(std::byte* const* buffers, const Workers& workers) const override {
    std::atomic<bool> finite = true;
    pieces_.run(workers, [&](Index begin, Index end, std::byte* scratch) {
      for (Index slab = begin / chunks_; slab * chunks_ < end; ++slab) {
        for (Index i = 0; i < blocks_; ++i) {
          if (!sweep(buffers, block_at(i, slab, scratch),
                     std::max<Index>(begin - slab * chunks_, 0),
                     std::min(end - slab * chunks_, chunks_))) {
            finite = false;
          }
        }
      }
    });
    return finite;
  }

  bool sweep(std::byte* const* buffers, const Block& block, Index begin, Index end) const {
    const Index row = columns_ * kElement;
    for (Index i = 0; i < block.depth; ++i) {
      std::byte* last_tap = buffers[1] + ((block.channel + i + 1) * side_ * side_ - 1) * row;
      transforms_.from_filter(taps_at(last_tap, -row, block, i));
    }
    bool finite = true;
    for (Index first = begin * chunk_; first < end * chunk_; first += chunk_) {
      const Index count = std::min(chunk_, tiles_ - first);
      for_each_tile(true, buffers[0], block, first, count, transforms_.from_inputs);
      NextPixels next = upcoming(buffers[0], buffers[2], block, first + count,
                                 std::min(first + 2 * chunk_, tiles_), count);
      multiply({.a = block.source,
                .b = block.filter,
                .c = block.slab,
                .rows = {{{count, block_ * kElement, slab_ * kElement}}},
                .terms = {{{block.depth, kElement, slab_ * kElement}}},
                .columns = block.columns,
                .upcoming = &next},
               filter_step_, slab_step_);
      for_each_tile(false, buffers[2], block, first, count, [&](const WinogradTile& tile) {
        finite &= transforms_.to_outputs(tile, block.channel > 0);
      });
    }
    return finite;
  }

  Index chunks_;
  Pieces pieces_;
};

// A task sums one block of the gradient against the filter, over one part of the tiles.
class WinogradFilter final : public WinogradKernel {
 public:
  WinogradFilter(const Signature& op, const ir::WindowAxis& down, const ir::WindowAxis& across)
      : WinogradKernel(op, op.operand_dims(1), {down.before, across.before}, kBlock),
        sums_(DType::kFloat32, op.result().shape.elements(),
              parts_for(blocks_ * slabs_, ceil_div(tiles_, chunk_), tiles_ / kPartTiles)),
        pieces_(sums_.parts() * blocks_ * slabs_, work() / (sums_.parts() * blocks_ * slabs_)) {
    shared_bytes_ = sums_.scratch_bytes();
  }

 private:
  static constexpr Limits kBlock{.depth = 32, .tiles = 32};
  static constexpr Index kPartTiles = 384;

  bool run_if_finite(std::byte* const* buffers, const Workers& workers) const override {
    std::atomic<bool> finite = true;
    pieces_.run(workers, [&](Index begin, Index end, std::byte* scratch) {
      for (Index task = begin; task < end; ++task) {
        const Index part = task / (blocks_ * slabs_);
        if (!sum(buffers, block_at(task % blocks_, task / blocks_ % slabs_, scratch),
                 tiles_ * part / sums_.parts(), tiles_ * (part + 1) / sums_.parts(),
                 sums_.part(part, buffers[2], workers))) {
          finite = false;
        }
      }
    });
    sums_.join(buffers[2], workers);
    return finite;
  }

  bool sum(std::byte* const* buffers, const Block& block, Index begin, Index end,
           std::byte* sums) const {
    const Index chunk = even_size(end - begin, chunk_);
    for (Index first = begin; first < end; first += chunk) {
      const Index count = std::min(chunk, end - first);
      for_each_tile(true, buffers[0], block, first, count, transforms_.from_inputs);
      for_each_tile(false, buffers[1], block, first, count, transforms_.from_outputs);
      NextPixels next = upcoming(buffers[0], buffers[1], block, first + count,
                                 std::min(first + 2 * chunk, end), block.depth);
      multiply({.a = block.source,
                .b = block.slab,
                .c = block.filter,
                .rows = {{{block.depth, kElement, slab_ * kElement}}},
                .terms = {{{count, block_ * kElement, slab_ * kElement}}},
                .columns = block.columns,
                .accumulate = first > begin,
                .upcoming = &next},
               slab_step_, filter_step_);
    }
    const Index row = columns_ * kElement;
    bool finite = true;
    for (Index i = 0; i < block.depth; ++i) {
      finite &= transforms_.to_filter(
          taps_at(sums + (block.channel + i) * row, depth_ * row, block, i), false);
    }
    return finite;
  }

  PartialSums sums_;
  Pieces pieces_;
};

// How many pairs of an output and a tap fall inside the input.
std::int64_t taps_inside(const ir::WindowAxis& axis) {
  const std::vector<Spans> bands = output_spans(axis, axis.output);
  std::int64_t count = 0;
  for (const Span& span : bands[0]) count += span.results.count * span.terms.count;
  return count;
}

}  // namespace

std::unique_ptr<Kernel> winograd_if_faster(const Signature& op, std::unique_ptr<Kernel> direct) {
  const auto [down, across] = ir::Window::of(op.instr.ints).axes;
  const auto is_plain = [](const ir::WindowAxis& axis) {
    return (axis.size == 3 || axis.size == 5) && axis.stride == 1 && axis.dilation == 1;
  };
  if (op.instr.prim == Prim::kConvolve || op.result().dtype != DType::kFloat32 || !is_plain(down) ||
      !is_plain(across) || down.size != across.size) {
    return direct;
  }
  std::unique_ptr<WinogradKernel> fast;
  if (op.instr.prim == Prim::kConvolveInput) {
    fast = std::make_unique<WinogradInput>(op, down, across);
  } else {
    fast = std::make_unique<WinogradFilter>(op, down, across);
  }
  const Dims& source = op.operand_dims(0);
  const std::int64_t lanes = contraction_loops(DType::kFloat32, false).lanes;
  const std::int64_t plain_cost = total_work(source[0] * taps_inside(down) * taps_inside(across),
                                             source[3] * ceil_div(op.result_dims()[3], lanes));
  // The estimate is rough, so the gain must be clear.
  if (4 * fast->cost() > 3 * plain_cost) return direct;
  fast->fall_back_on(std::move(direct));
  return fast;
}

}  // namespace shardloop::cpu
