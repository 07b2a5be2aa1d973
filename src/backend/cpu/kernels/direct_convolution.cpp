// Convolutions and their gradients, dense or depthwise, with no copy of any window. A pair of spans
// is a rectangle of results that have the same terms, and so is one contraction. Padding costs
// nothing, and nor do the gaps that a stride leaves in an input's gradient.

#include <algorithm>
#include <cstring>

#include "backend/cpu/even_size.h"
#include "backend/cpu/kernels/contraction_loops.h"
#include "backend/cpu/kernels/convolutions.h"
#include "backend/cpu/kernels/partial_sums.h"
#include "backend/cpu/kernels/window_spans.h"
#include "core/memory.h"

namespace shardloop::cpu {
namespace {

// The rectangles that images are cut into.
struct Bands {
  Bands() = default;
  Bands(std::int64_t height, std::int64_t width, std::int64_t most_pixels)
      : columns(even_size(width, most_pixels)),
        rows(even_size(height, most_pixels / columns)),
        across(ceil_div(width, columns)),
        count(ceil_div(height, rows) * across) {}

  std::int64_t columns = 0;
  std::int64_t rows = 0;
  std::int64_t across = 0;
  std::int64_t count = 0;
};

// A filter, or its gradient, is held in a task's scratch a block at a time: every tap, for a run of
// the source's channels and a slab of the result's. The slab is a few panels, each stored as
// [tap, depth, width].
class DirectKernel : public Kernel {
 public:
  std::int64_t work() const override { return work_; }
  ScratchSize scratch() const override { return scratch_; }

 protected:
  using Index = std::int64_t;

  // Some channels of the source, or of the result.
  struct Channels {
    Index first;
    Index count;
  };

  DirectKernel(const Signature& op, bool depthwise)
      : window_(ir::Window::of(op.instr.ints)),
        depthwise_(depthwise),
        element_(static_cast<Index>(size_of(op.result().dtype))),
        loops_(contraction_loops(op.result().dtype, depthwise)),
        batch_(op.operand_dims(0)[0]),
        source_(pitch_of(op.operand_dims(0))),
        taps_(window_.axes[0].size * window_.axes[1].size),
        depth_(depthwise ? 1 : op.operand_dims(0)[3]),
        columns_(op.result_dims().back()),
        width_(even_size(columns_, loops_.panel, loops_.lanes)),
        row_bytes_(width_ * element_),
        block_depth_(even_size(depth_, loops_.block_bytes / (taps_ * row_bytes_))),
        panel_bytes_(taps_ * block_depth_ * row_bytes_),
        slab_(even_size(columns_, loops_.block_bytes / panel_bytes_ * width_, width_)),
        slabs_(ceil_div(columns_, slab_)),
        work_(total_work(batch_ * window_.axes[0].output * window_.axes[1].output,
                         total_work(taps_ * depth_ + kCycleWork, (depthwise ? 4 : 1) * columns_))) {
    scratch_.per_task = round_up(slab_ / width_ * panel_bytes_, kAlignment);
  }

  Pitch pitch_of(const Dims& images) const { return {images[1], images[2], images[3] * element_}; }
  Pitch pitch_of_panel(Index depth) const {
    return {window_.axes[0].size, window_.axes[1].size, depth * row_bytes_};
  }
  Channels block_at(Index first) const { return {first, std::min(block_depth_, depth_ - first)}; }
  // The bytes of one pixel of the source that a block reads.
  Index block_source_bytes() const { return (depthwise_ ? slab_ : block_depth_) * element_; }
  Index source_offset(Channels block, Channels panel) const {
    return (depthwise_ ? panel : block).first * element_;
  }

  // Calls `visit(its columns, where it is in the block)`.
  template <class Visit>
  void for_each_panel(Index slab, std::byte* block, const Visit& visit) const {
    const Index end = std::min(columns_, (slab + 1) * slab_);
    for (Index first = slab * slab_; first < end; first += width_, block += panel_bytes_) {
      visit(Channels{first, std::min(width_, end - first)}, block);
    }
  }

  static Contraction::Loop loop_of(const Span::Run& run, Index source_pitch, Index pitch) {
    return {run.count, run.source_step * source_pitch, run.step * pitch};
  }

  ir::Window window_;
  bool depthwise_;
  Index element_;
  ContractionLoops loops_;
  Index batch_;
  Pitch source_;
  Index taps_;
  Index depth_;
  Index columns_;
  Index width_;
  Index row_bytes_;
  Index block_depth_;
  Index panel_bytes_;
  Index slab_;
  Index slabs_;
  Index work_;
  ScratchSize scratch_;
};

// A convolution, or its gradient against the input. Rows are pixels, and terms are taps and
// channels. No sum is shared between tasks.
class DirectImages final : public DirectKernel {
 public:
  explicit DirectImages(const Signature& op)
      : DirectKernel(op, op.operand_dims(1).size() == 3),
        backward_(op.instr.prim == Prim::kConvolveInput),
        has_bias_(op.operand_count() == 3),
        rectifies_(ir::rectifies(op.instr.ints)),
        result_(pitch_of(op.result_dims())) {
    const Dims& dims = op.result_dims();
    const Index cached = loops_.block_bytes / std::max(block_source_bytes(), slab_ * element_);
    const Index shared_out = product(dims, 0, 3) * slabs_ / kConvolutionTasks;
    bands_ = {dims[1], dims[2], std::max(std::min(cached, shared_out), kLeastPixels)};
    const auto spans = backward_ ? input_spans : output_spans;
    down_ = spans(window_.axes[0], bands_.rows);
    across_ = spans(window_.axes[1], bands_.columns);
    // A corner is a span by itself, so small images go in groups that fill a tile with corners.
    if (bands_.count == 1) group_ = cached >= dims[1] * dims[2] * kGroup / 2 ? kGroup : 1;
    const Index count = slabs_ * batch_ * bands_.count;
    pieces_ = {count, work_ / count};
  }

  void run(std::byte* const* buffers, const Workers& workers) const override {
    const Index each = batch_ * bands_.count;
    pieces_.run(workers, [&](Index begin, Index end, std::byte* packed) {
      for (Index slab = begin / each; slab * each < end; ++slab) {
        const Index last = std::min(end - slab * each, each);
        for (Index channel = 0; channel < depth_; channel += block_depth_) {
          const Channels block = block_at(channel);
          for_each_panel(slab, packed, [&](Channels panel, std::byte* to) {
            pack(buffers[1], block, panel, to);
          });
          for (Index i = std::max<Index>(begin - slab * each, 0); i < last; i += group_) {
            for_each_panel(slab, packed, [&](Channels panel, const std::byte* weights) {
              convolve(buffers, block, panel, weights, i, std::min(group_, last - i));
            });
          }
        }
      }
    });
  }

 private:
  static constexpr Index kLeastPixels = 256;
  static constexpr Index kGroup = 6;

  void pack(const std::byte* filter, Channels block, Channels panel, std::byte* to) const {
    const Index row = columns_ * element_;
    const Index channel_step = backward_ ? taps_ * row : row;
    filter += block.first * channel_step + panel.first * element_;
    for (Index tap = 0; tap < taps_; ++tap) {
      loops_.copy({filter + (backward_ ? taps_ - 1 - tap : tap * depth_) * row, channel_step,
                   to + tap * block.count * row_bytes_, row_bytes_, block.count, panel.count,
                   width_});
    }
  }

  // `place` counts bands through the batch.
  void convolve(std::byte* const* buffers, Channels block, Channels panel, const std::byte* weights,
                Index place, Index images) const {
    const Index image = place / bands_.count;
    const Index band = place % bands_.count;
    const Pitch filter = pitch_of_panel(block.count);
    const bool finishes = block.first + block.count == depth_;
    const std::byte* source = buffers[0] + image * source_.image + source_offset(block, panel);
    std::byte* result = buffers[has_bias_ ? 3 : 2] + image * result_.image + panel.first * element_;
    for (const Span& down : down_[band / bands_.across]) {
      for (const Span& across : across_[band % bands_.across]) {
        loops_.contract({
            .a = source + source_.at(down.source, across.source),
            .b = weights + filter.at(down.terms.first, across.terms.first),
            .c = result + result_.at(down.results.first, across.results.first),
            .rows = {{{images, source_.image, result_.image},
                      loop_of(down.results, source_.down, result_.down),
                      loop_of(across.results, source_.across, result_.across)}},
            .terms = {{loop_of(down.terms, source_.down, filter.down),
                       loop_of(across.terms, source_.across, filter.across),
                       {block.count, element_, row_bytes_}}},
            .columns = panel.count,
            .accumulate = block.first > 0,
            .bias = finishes && has_bias_ ? buffers[2] + panel.first * element_ : nullptr,
            .rectify = finishes && rectifies_,
            .fetch_c = true,
        });
      }
    }
  }

  bool backward_;
  bool has_bias_;
  bool rectifies_;
  Pitch result_;
  Bands bands_;
  std::vector<Spans> down_;
  std::vector<Spans> across_;
  Index group_ = 1;
  Pieces pieces_;
};

// The gradient against the filter. Rows are taps and channels, and terms are the pixels of a chunk
// whose gradient stays in the first-level cache. A task sums one block over one part of the chunks.
class DirectFilter final : public DirectKernel {
 public:
  explicit DirectFilter(const Signature& op)
      : DirectKernel(op, op.result_dims().size() == 3),
        gradient_(pitch_of(op.operand_dims(1))),
        blocks_(ceil_div(depth_, block_depth_)) {
    const auto [down, across] = window_.axes;
    const Index most =
        std::max(std::min(kChunkBytes / row_bytes_, loops_.block_bytes / block_source_bytes()),
                 kLeastPixels);
    bands_ = {down.output, across.output, most};
    group_ = even_size(batch_, most / (down.output * across.output));
    chunks_ = ceil_div(batch_, group_) * bands_.count;
    down_ = tap_spans(down, bands_.rows);
    across_ = tap_spans(across, bands_.columns);
    plan_margins();

    const Index pixels = batch_ * down.output * across.output;
    const Index tasks = blocks_ * slabs_;
    sums_ = {op.result().dtype, op.result().shape.elements(),
             parts_for(tasks, chunks_, pixels / kPartPixels)};
    pieces_ = {sums_.parts() * tasks, work_ / (sums_.parts() * tasks)};
    chunk_offset_ = scratch_.per_task;
    padded_offset_ =
        chunk_offset_ + round_up(group_ * bands_.rows * bands_.columns * row_bytes_, kAlignment);
    scratch_ = {sums_.scratch_bytes(), padded_offset_ + group_ * padded_.image};
  }

  void run(std::byte* const* buffers, const Workers& workers) const override {
    pieces_.run(workers, [&](Index begin, Index end, std::byte* scratch) {
      for (Index task = begin; task < end; ++task) {
        const Channels block = block_at(task % blocks_ * block_depth_);
        const Index slab = task / blocks_ % slabs_;
        const Index part = task / (blocks_ * slabs_);
        const Index first = chunks_ * part / sums_.parts();
        const Index last = chunks_ * (part + 1) / sums_.parts() - 1;
        for (Index i = first; i <= last; ++i) {
          NextPixels next =
              i < last ? operands_of(buffers, chunk_at(i + 1), block, slab) : NextPixels();
          add_chunk(buffers, chunk_at(i), block, slab, i > first, scratch, next);
        }
        std::byte* sums = sums_.part(part, buffers[2], workers);
        for_each_panel(slab, scratch, [&](Channels panel, const std::byte* from) {
          unpack(from, block, panel, sums);
        });
      }
    });
    sums_.join(buffers[2], workers);
  }

 private:
  static constexpr Index kChunkBytes = 28 << 10;
  static constexpr Index kLeastPixels = 64;
  // With fewer pixels than these in a part, joining the parts would show.
  static constexpr Index kPartPixels = 2048;
  static constexpr Index kFewChannels = 12;

  struct Chunk {
    Index image;
    Index images;
    Index row;
    Index rows;
    Index column;
    Index columns;
  };

  // Near a margin each tap has its own pixels, and a few channels would not fill a tile. So such
  // images are copied with their margins, a chunk at a time, unless those are huge.
  void plan_margins() {
    const auto [down, across] = window_.axes;
    const Index height = down.reach(bands_.rows);
    const Index width = across.reach(bands_.columns);
    if (depthwise_ || depth_ >= kFewChannels ||
        total_work(height, width) > taps_ * bands_.rows * bands_.columns) {
      return;
    }
    padded_ = {height, width, source_.across};
  }

  Chunk chunk_at(Index i) const {
    const Index image = i / bands_.count * group_;
    const Index row = i % bands_.count / bands_.across * bands_.rows;
    const Index column = i % bands_.across * bands_.columns;
    return {image,  std::min(group_, batch_ - image),
            row,    std::min(bands_.rows, window_.axes[0].output - row),
            column, std::min(bands_.columns, window_.axes[1].output - column)};
  }

  NextPixels operands_of(std::byte* const* buffers, const Chunk& chunk, Channels block,
                         Index slab) const {
    const Channels columns{slab * slab_, std::min(slab_, columns_ - slab * slab_)};
    const NextPixels::Run gradient{gradient_at(buffers[1], chunk, columns),
                                   chunk.images * chunk.rows * chunk.columns, gradient_.across,
                                   columns.count * element_};
    const Index tiles = taps_ * block.count / loops_.tile_rows * (slab_ / width_);
    // The images too, if the chunk reads a run of their pixels.
    const auto [down, across] = window_.axes;
    const Index top = chunk.row * down.stride - down.before;
    const Index begin = std::max<Index>(top, 0);
    const Index end = std::min(top + down.reach(chunk.rows), down.input);
    if (bands_.across > 1 || across.stride > across.size || begin >= end)
      return {gradient, {}, tiles};
    const Channels channels = depthwise_ ? columns : block;
    return {gradient,
            {buffers[0] + chunk.image * source_.image + begin * source_.down +
                 channels.first * element_,
             ((chunk.images - 1) * down.input + end - begin) * across.input, source_.across,
             channels.count * element_},
            tiles};
  }

  // A chunk is whole rows, or part of one, so its pixels are evenly spaced from here.
  const std::byte* gradient_at(const std::byte* images, const Chunk& chunk,
                               Channels columns) const {
    return images + chunk.image * gradient_.image + gradient_.at(chunk.row, chunk.column) +
           columns.first * element_;
  }

  void copy_with_margins(const std::byte* images, const Chunk& chunk, std::byte* to) const {
    const auto [down, across] = window_.axes;
    const Index top = chunk.row * down.stride - down.before;
    const Index left = chunk.column * across.stride - across.before;
    const Index row = std::max<Index>(top, 0);
    const Index column = std::max<Index>(left, 0);
    const Index rows = std::min(top + down.reach(chunk.rows), down.input) - row;
    const Index count =
        (std::min(left + across.reach(chunk.columns), across.input) - column) * depth_;
    std::memset(to, 0, chunk.images * padded_.image);
    for (Index i = 0; i < chunk.images && rows > 0 && count > 0; ++i) {
      loops_.copy({images + i * source_.image + source_.at(row, column), source_.down,
                   to + i * padded_.image + padded_.at(row - top, column - left), padded_.down,
                   rows, count, count});
    }
  }

  void add_chunk(std::byte* const* buffers, const Chunk& chunk, Channels block, Index slab,
                 bool accumulate, std::byte* scratch, NextPixels& next) const {
    const std::byte* images = buffers[0] + chunk.image * source_.image;
    const bool pads = padded_.image > 0;
    if (pads) copy_with_margins(images, chunk, scratch + padded_offset_);
    const Pitch source = pads ? padded_ : source_;
    const Pitch filter = pitch_of_panel(block.count);
    const Pitch packed(chunk.rows, chunk.columns, row_bytes_);
    std::byte* gradient = scratch + chunk_offset_;

    for_each_panel(slab, scratch, [&](Channels panel, std::byte* sums) {
      loops_.copy({gradient_at(buffers[1], chunk, panel), gradient_.across, gradient, row_bytes_,
                   chunk.images * chunk.rows * chunk.columns, panel.count, width_});
      const std::byte* a = (pads ? scratch + padded_offset_ : images) + source_offset(block, panel);
      const auto add = [&](const Span& down, const Span& across) {
        loops_.contract({
            .a = a + source.at(down.source, across.source),
            .b = gradient + packed.at(down.terms.first, across.terms.first),
            .c = sums + filter.at(down.results.first, across.results.first),
            .rows = {{loop_of(down.results, source.down, filter.down),
                      loop_of(across.results, source.across, filter.across),
                      {block.count, element_, row_bytes_}}},
            .terms = {{{chunk.images, source.image, packed.image},
                       loop_of(down.terms, source.down, packed.down),
                       loop_of(across.terms, source.across, packed.across)}},
            .columns = round_up(panel.count, depthwise_ ? 1 : loops_.lanes),
            .accumulate = accumulate,
            .upcoming = &next,
        });
      };
      const auto whole = [](const ir::WindowAxis& axis, Index outputs) {
        return Span{{0, axis.size, 1, axis.dilation}, {0, outputs, 1, axis.stride}};
      };
      if (pads) {
        add(whole(window_.axes[0], chunk.rows), whole(window_.axes[1], chunk.columns));
        return;
      }
      for (const Span& down : down_[chunk.row / bands_.rows]) {
        for (const Span& across : across_[chunk.column / bands_.columns]) add(down, across);
      }
    });
  }

  void unpack(const std::byte* from, Channels block, Channels panel, std::byte* filter) const {
    const Index row = columns_ * element_;
    for (Index tap = 0; tap < taps_; ++tap) {
      loops_.copy({from + tap * block.count * row_bytes_, row_bytes_,
                   filter + (tap * depth_ + block.first) * row + panel.first * element_, row,
                   block.count, panel.count, panel.count});
    }
  }

  Pitch gradient_;
  Index blocks_;
  Bands bands_;
  Index group_ = 1;
  Index chunks_ = 0;
  std::vector<Spans> down_;
  std::vector<Spans> across_;
  Pitch padded_;  // Empty if the images are read in place.
  PartialSums sums_;
  Pieces pieces_;
  Index chunk_offset_ = 0;
  Index padded_offset_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> make_direct_convolution(const Signature& op) {
  if (op.instr.prim == Prim::kConvolveFilter) return std::make_unique<DirectFilter>(op);
  return std::make_unique<DirectImages>(op);
}

}  // namespace shardloop::cpu
