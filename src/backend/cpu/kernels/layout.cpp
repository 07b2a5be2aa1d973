// Kernels that only move elements.

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include "backend/cpu/kernels/families.h"
#include "backend/cpu/kernels/loops.h"

namespace shardloop::cpu {
namespace {

constexpr std::int64_t kPieceBytes = 16384;
// A transposed piece reads and writes whole cache lines, and few enough to share the cache's sets.
constexpr std::int64_t kTransposedSide = 32;

// Copies one operand to the result, in pieces that are small matrices.
class Copier {
 public:
  // `from` and `to` have the same dims, and the last axis of `to` is contiguous.
  Copier(DType dtype, const ir::Access& from, const ir::Access& to)
      : loop_(move_loop(dtype)),
        size_(static_cast<std::int64_t>(size_of(dtype))),
        from_offset_(from.offset),
        to_offset_(to.offset) {
    for (std::size_t i = 0; i < from.dims.size(); ++i) {
      outer_.push_back({from.dims[i], from.strides[i], to.strides[i]});
    }
    columns_ = outer_.back();
    outer_.pop_back();
    const auto contiguous = std::ranges::find(outer_, 1, &Axis::from_stride);
    const bool transposed = columns_.from_stride > 1 && contiguous != outer_.end();
    if (!outer_.empty()) {
      const auto chosen = transposed ? contiguous : outer_.end() - 1;
      rows_ = *chosen;
      outer_.erase(chosen);
    }
    const std::int64_t area = kPieceBytes / size_;
    const std::int64_t widest =
        transposed ? area / std::clamp<std::int64_t>(rows_.size, 1, area / kTransposedSide) : area;
    width_ = std::clamp<std::int64_t>(columns_.size, 1, widest);
    height_ = std::clamp<std::int64_t>(rows_.size, 1, area / width_);
    across_ = ceil_div(columns_.size, width_);
    down_ = ceil_div(rows_.size, height_);
    count_ = across_ * down_;
    for (const Axis& axis : outer_) count_ *= axis.size;
  }

  std::int64_t count() const { return count_; }

  void copy(std::int64_t piece, const std::byte* source, std::byte* result) const {
    const std::int64_t column = piece % across_ * width_;
    piece /= across_;
    const std::int64_t row = piece % down_ * height_;
    piece /= down_;
    std::int64_t from = from_offset_ + row * rows_.from_stride + column * columns_.from_stride;
    std::int64_t to = to_offset_ + row * rows_.to_stride + column;
    for (auto axis = outer_.rbegin(); piece > 0; piece /= axis->size, ++axis) {
      from += piece % axis->size * axis->from_stride;
      to += piece % axis->size * axis->to_stride;
    }
    loop_({.from = source + from * size_,
           .to = result + to * size_,
           .rows = std::min(height_, rows_.size - row),
           .columns = std::min(width_, columns_.size - column),
           .row_stride = rows_.from_stride,
           .column_stride = columns_.from_stride,
           .to_stride = rows_.to_stride});
  }

 private:
  struct Axis {
    std::int64_t size = 1;
    std::int64_t from_stride = 0;
    std::int64_t to_stride = 0;
  };

  Move::Loop loop_;
  std::int64_t size_;
  std::int64_t from_offset_;
  std::int64_t to_offset_;
  std::vector<Axis> outer_;
  Axis rows_;
  Axis columns_;
  std::int64_t height_ = 1;
  std::int64_t width_ = 1;
  std::int64_t down_ = 0;
  std::int64_t across_ = 0;
  std::int64_t count_ = 0;
};

// One Copier for each operand.
class CopyKernel final : public Kernel {
 public:
  CopyKernel(std::vector<Copier> parts, std::int64_t bytes) : parts_(std::move(parts)) {
    for (const Copier& part : parts_) starts_.push_back(starts_.back() + part.count());
    const std::int64_t count = starts_.back();
    pieces_ = {count, bytes / std::max<std::int64_t>(count, 1) * kByteWork + 32 * kCycleWork};
  }

  void run(std::byte* const* buffers, const Workers& workers) const override {
    pieces_.run(workers, [&](std::int64_t begin, std::int64_t end, std::byte*) {
      std::size_t part = 0;
      for (std::int64_t piece = begin; piece < end; ++piece) {
        while (piece >= starts_[part + 1]) ++part;
        parts_[part].copy(piece - starts_[part], buffers[part], buffers[parts_.size()]);
      }
    });
  }

  std::int64_t work() const override { return pieces_.work(); }

 private:
  std::vector<Copier> parts_;
  Dims starts_{0};
  Pieces pieces_;
};

class IotaKernel final : public Kernel {
 public:
  explicit IotaKernel(std::int64_t count) : pieces_(count, kCycleWork) {}

  void run(std::byte* const* buffers, const Workers& workers) const override {
    auto* to = reinterpret_cast<std::int64_t*>(buffers[0]);
    pieces_.run(workers, [&](std::int64_t begin, std::int64_t end, std::byte*) {
      std::iota(to + begin, to + end, begin);
    });
  }

  std::int64_t work() const override { return pieces_.work(); }

 private:
  Pieces pieces_;
};

}  // namespace

std::unique_ptr<Kernel> make_strided_copy(const Signature& op) {
  const ir::Access from = access_of(op.program, op.instr);
  return std::make_unique<CopyKernel>(
      std::vector{Copier(op.result().dtype, from, ir::Access::whole(from.dims))},
      op.result().bytes());
}

std::unique_ptr<Kernel> make_concat(const Signature& op) {
  const std::int64_t axis = op.instr.ints[0];
  const std::int64_t rank = op.result().shape.rank();
  const std::int64_t rows = product(op.result_dims(), 0, axis);
  const std::int64_t stride = product(op.result_dims(), axis, rank);
  std::vector<Copier> parts;
  std::int64_t offset = 0;
  for (int i = 0; i < op.operand_count(); ++i) {
    const Dims dims{rows, product(op.operand_dims(i), axis, rank)};
    parts.emplace_back(op.result().dtype, ir::Access::whole(dims),
                       ir::Access{offset, dims, {stride, 1}});
    offset += dims[1];
  }
  return std::make_unique<CopyKernel>(std::move(parts), op.result().bytes());
}

std::unique_ptr<Kernel> make_iota(const Signature& op) {
  return std::make_unique<IotaKernel>(op.result().shape.elements());
}

}  // namespace shardloop::cpu
