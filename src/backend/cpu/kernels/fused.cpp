// Kernels that run a TileProgram: element-wise work, and reductions of it.

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "backend/cpu/even_size.h"
#include "backend/cpu/gemm.h"
#include "backend/cpu/kernels/families.h"
#include "backend/cpu/kernels/tile_program.h"
#include "core/memory.h"
#include "ir/fused_product.h"

namespace shardloop::cpu {
namespace {

class MapKernel final : public Kernel {
 public:
  MapKernel(const ir::Fusion& fusion, const std::vector<DType>& dtypes)
      : program_(fusion, dtypes),
        elements_(fusion.elements),
        tile_(elements_ <= kTile ? kTile : program_.best_tile()),
        tiles_(ceil_div(elements_, tile_), std::min(elements_, tile_) * program_.work()) {}

  void run(std::byte* const* buffers, const Workers& workers) const override {
    tiles_.run(workers, [&](std::int64_t begin, std::int64_t end, std::byte* scratch) {
      TileProgram::Runner runner(program_, buffers, scratch);
      for (std::int64_t at = begin * tile_; at < end * tile_; at += tile_) {
        runner.run(at, std::min(tile_, elements_ - at));
      }
    });
  }

  ScratchSize scratch() const override { return {.per_task = program_.scratch_bytes()}; }
  std::int64_t work() const override { return tiles_.work(); }

 private:
  TileProgram program_;
  std::int64_t elements_;
  std::int64_t tile_;
  Pieces tiles_;
};

// Computes a block of a product in its task's scratch, and then runs the program over that.
class ProductMapKernel final : public Kernel {
 public:
  ProductMapKernel(const ir::Fusion& fusion, const std::vector<DType>& dtypes,
                   const ir::FusedProduct& product)
      : program_(fusion, dtypes),
        a_(dtypes.size() - 1),
        b_(product.input),
        size_(static_cast<std::int64_t>(size_of(dtypes[b_]))),
        whole_{.dtype = dtypes[b_],
               .m = product.m,
               .n = product.n,
               .k = product.k,
               .transpose_a = product.transpose_a,
               .a_stride = product.transpose_a ? product.m : product.k,
               .b_stride = product.n},
        columns_(std::min(product.n, even_size(product.n, kMaxColumns, kBlock))),
        rows_(round_up(ceil_div(kBlockBytes, columns_ * size_), kRowUnit)),
        block_offset_(round_up(program_.scratch_bytes(), kAlignment)),
        gemm_offset_(block_offset_ + round_up((rows_ * columns_ + kBlock) * size_, kAlignment)),
        bands_(ceil_div(product.m, kBlock), kBlock * product.n * (product.k + program_.work())) {
    // A piece may end with any number of rows.
    for (std::int64_t rows = kBlock; rows <= rows_; rows += kBlock) {
      for (const std::int64_t m : {rows, rows - kBlock + product.m % kBlock}) {
        for (const std::int64_t n : {columns_, product.n % columns_}) {
          gemm_.cover(gemm_scratch(part(m, n)));
        }
      }
    }
  }

  void run(std::byte* const* buffers, const Workers& workers) const override {
    bands_.run(workers, [&](std::int64_t begin, std::int64_t end, std::byte* scratch) {
      TileProgram::Runner runner(program_, buffers, scratch);
      const std::int64_t last = std::min(whole_.m, end * kBlock);
      for (std::int64_t i = begin * kBlock; i < last; i += rows_) {
        for (std::int64_t j = 0; j < whole_.n; j += columns_) {
          const GemmShape block = part(std::min(rows_, last - i), std::min(columns_, whole_.n - j));
          gemm(block, buffers[a_] + i * (block.transpose_a ? 1 : block.k) * size_,
               buffers[b_] + j * size_, scratch + block_offset_,
               {nullptr, scratch + gemm_offset_, gemm_});
          map(runner, block, scratch + block_offset_, i * whole_.n + j);
        }
      }
    });
  }

  ScratchSize scratch() const override {
    return {.per_task = gemm_offset_ + Workers::bytes_per_worker(gemm_)};
  }
  std::int64_t work() const override { return bands_.work(); }

 private:
  static constexpr std::int64_t kMaxColumns = 2560;
  static constexpr std::int64_t kBlockBytes = 64 << 10;
  // A multiple of kBlock, and of the rows in every instruction set's tile.
  static constexpr std::int64_t kRowUnit = 48;

  GemmShape part(std::int64_t m, std::int64_t n) const {
    GemmShape shape = whole_;
    shape.m = m;
    shape.n = shape.c_stride = n;
    return shape;
  }

  // Whole rows are one run of elements.
  void map(TileProgram::Runner& runner, const GemmShape& block, std::byte* from,
           std::int64_t position) const {
    const std::int64_t runs = block.n == whole_.n ? 1 : block.m;
    const std::int64_t length = block.m * block.n / runs;
    const std::int64_t tile = program_.best_tile();
    for (std::int64_t run = 0; run < runs; ++run) {
      for (std::int64_t at = 0; at < length; at += tile) {
        runner.supply(b_, from + (run * length + at) * size_);
        runner.run(position + run * whole_.n + at, std::min(tile, length - at));
      }
    }
  }

  TileProgram program_;
  std::size_t a_;
  int b_;
  std::int64_t size_;
  GemmShape whole_;
  std::int64_t columns_;  // Of a block, at most.
  std::int64_t rows_;
  std::int64_t block_offset_;
  std::int64_t gemm_offset_;
  ScratchSize gemm_;
  Pieces bands_;  // Each has kBlock rows, so that its tiles are not ragged.
};

// One round of a reduction, from [groups, length, width] to [groups, chunks, width].
//
// The chunks depend on those sizes alone, so the bits depend neither on the threads nor on what is
// fused. And since no sum runs over more than a chunk, errors grow only with the rounds.
class Round {
 public:
  Round(const std::array<std::int64_t, 3>& dims, FoldLoops loops, std::int64_t size,
        std::int64_t work)
      : groups_(dims[0]),
        length_(dims[1]),
        width_(dims[2]),
        size_(size),
        loop_(width_ == 1 ? loops.runs : loops.columns),
        chunk_(std::min(length_, width_ == 1 ? kTile : kChunkRows)),
        chunks_(length_ == 0 ? 1 : ceil_div(length_, chunk_)),
        strips_(ceil_div(width_, kTile)) {
    if (groups_ * width_ == 0) return;
    strip_ = std::min(width_, round_up(ceil_div(width_, strips_), kBlock));
    strips_ = ceil_div(width_, strip_);
    tile_rows_ = strips_ == 1 ? fitting_a_tile(width_) : 1;
    if (chunks_ == 1 && strips_ == 1 && length_ > 0 && length_ * width_ <= kTile) {
      batch_ = std::min(groups_, fitting_a_tile(length_ * width_));
    }
    if (width_ == 1 || chunk_ * width_ <= kTile) tile_rows_ = chunk_;
    pieces_ = {ceil_div(groups_, batch_) * chunks_ * strips_, batch_ * chunk_ * strip_ * work};
  }

  bool is_last() const { return chunks_ == 1; }
  std::array<std::int64_t, 3> result_dims() const { return {groups_, chunks_, width_}; }
  std::int64_t result_bytes() const { return groups_ * chunks_ * width_ * size_; }
  const Pieces& pieces() const { return pieces_; }

  // Reduces what lies in memory.
  void fold(std::int64_t piece, const std::byte* from, std::byte* to) const {
    auto [start, whole] = place(piece, to);
    whole.from = from + start * size_;
    loop_(whole);
  }

  // Reduces what `runner` computes, a tile at a time.
  void fold(std::int64_t piece, TileProgram::Runner& runner, std::byte* to) const {
    const auto [start, whole] = place(piece, to);
    Fold part = whole;
    for (std::int64_t row = 0; row < whole.rows; row += tile_rows_) {
      part.rows = std::min(tile_rows_, whole.rows - row);
      part.from = runner.run(start + row * width_, part.groups * part.rows * part.width);
      part.resume = row > 0;
      loop_(part);
    }
  }

 private:
  static constexpr std::int64_t kChunkRows = 64;

  // How many runs of `length` to put in a tile, which is best if it is not ragged.
  static std::int64_t fitting_a_tile(std::int64_t length) {
    const std::int64_t most = kTile / length;
    const std::int64_t unit = kBlock / std::gcd(kBlock, length);
    return most >= unit ? most / unit * unit : most;
  }

  // The position of a piece's first element, and its fold without a source.
  std::pair<std::int64_t, Fold> place(std::int64_t piece, std::byte* to) const {
    const std::int64_t column = piece % strips_ * strip_;
    const std::int64_t chunk = piece / strips_ % chunks_;
    const std::int64_t group = piece / strips_ / chunks_ * batch_;
    return {(group * length_ + chunk * chunk_) * width_ + column,
            {.to = to + ((group * chunks_ + chunk) * width_ + column) * size_,
             .groups = std::min(batch_, groups_ - group),
             .rows = std::min(chunk_, length_ - chunk * chunk_),
             .width = std::min(strip_, width_ - column),
             .row_stride = width_}};
  }

  std::int64_t groups_;
  std::int64_t length_;
  std::int64_t width_;
  std::int64_t size_;
  Fold::Loop loop_;
  // A piece is one chunk of rows and one strip of columns, or a batch of small groups.
  std::int64_t chunk_;
  std::int64_t chunks_;
  std::int64_t strips_;
  std::int64_t strip_ = 1;
  std::int64_t batch_ = 1;
  std::int64_t tile_rows_ = 1;
  Pieces pieces_;
};

class ReduceKernel final : public Kernel {
 public:
  ReduceKernel(const ir::Fusion& fusion, const std::vector<DType>& dtypes)
      : program_(fusion, dtypes), result_(fusion.inputs.size() + fusion.outputs.size()) {
    const auto& [combine, argument, dims] = *fusion.reduction;
    const auto size = static_cast<std::int64_t>(size_of(program_.reduced_dtype()));
    if (fusion.elements == 0) {
      source_ = 0;  // Never read.
    } else if (fusion.steps.empty() && fusion.outputs.empty() &&
               fusion.inputs[argument].is_contiguous()) {
      source_ = argument;
      source_offset_ = fusion.inputs[argument].offset * size;
    }
    const FoldLoops loops = fold_loops(combine, program_.reduced_dtype());
    rounds_.emplace_back(dims, loops, size, program_.work() + kFoldWork);
    while (!rounds_.back().is_last()) {
      partial_bytes_ += round_up(rounds_.back().result_bytes(), kAlignment);
      rounds_.emplace_back(rounds_.back().result_dims(), loops, size, kFoldWork);
    }
  }

  void run(std::byte* const* buffers, const Workers& workers) const override {
    const std::byte* from = source_ < 0 ? nullptr : buffers[source_] + source_offset_;
    std::byte* partial = workers.shared_scratch();
    for (const Round& round : rounds_) {
      std::byte* to = round.is_last() ? buffers[result_] : partial;
      const bool computed = source_ < 0 && &round == rounds_.data();
      round.pieces().run(workers, [&](std::int64_t begin, std::int64_t end, std::byte* scratch) {
        if (computed) {
          TileProgram::Runner runner(program_, buffers, scratch);
          for (std::int64_t piece = begin; piece < end; ++piece) round.fold(piece, runner, to);
        } else {
          for (std::int64_t piece = begin; piece < end; ++piece) round.fold(piece, from, to);
        }
      });
      from = to;
      if (!round.is_last()) partial += round_up(round.result_bytes(), kAlignment);
    }
  }

  ScratchSize scratch() const override {
    return {partial_bytes_, source_ < 0 ? program_.scratch_bytes() : 0};
  }
  std::int64_t work() const override { return rounds_[0].pieces().work(); }

 private:
  static constexpr std::int64_t kFoldWork = 3;

  TileProgram program_;
  std::size_t result_;
  int source_ = -1;  // The operand that is reduced where it lies, if nothing need be computed.
  std::int64_t source_offset_ = 0;
  std::vector<Round> rounds_;
  std::int64_t partial_bytes_ = 0;
};

// A lone element-wise primitive or reduction.
ir::Fusion as_fusion(const Signature& op) {
  ir::Fusion fusion{.elements = op.operand(0).shape.elements()};
  fusion.inputs.assign(op.operand_count(), ir::Access::whole({fusion.elements}));
  if (op.instr.prim == Prim::kReduce) {
    const Dims& dims = op.operand_dims(0);
    fusion.reduction = {static_cast<Prim>(op.instr.ints[0]), 0, {dims[0], dims[1], dims[2]}};
    return fusion;
  }
  std::vector<int> arguments(op.operand_count());
  std::iota(arguments.begin(), arguments.end(), 0);
  fusion.steps.push_back({op.instr.prim, op.result().dtype, std::move(arguments)});
  fusion.outputs = {op.operand_count()};
  return fusion;
}

std::unique_ptr<Kernel> make_fused(const Signature& op, const ir::Fusion& fusion) {
  std::vector<DType> dtypes(op.operand_count());
  for (int i = 0; i < op.operand_count(); ++i) dtypes[i] = op.operand(i).dtype;
  if (fusion.reduction) return std::make_unique<ReduceKernel>(fusion, dtypes);
  if (const auto product = ir::FusedProduct::of(op.instr)) {
    return std::make_unique<ProductMapKernel>(fusion, dtypes, *product);
  }
  return std::make_unique<MapKernel>(fusion, dtypes);
}

}  // namespace

std::unique_ptr<Kernel> make_fused(const Signature& op) {
  if (op.instr.prim == Prim::kFused) return make_fused(op, *op.instr.fusion);
  return make_fused(op, as_fusion(op));
}

}  // namespace shardloop::cpu
