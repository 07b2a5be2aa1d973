// Kernels that take or give indices.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <string>
#include <type_traits>

#include "backend/cpu/kernels/families.h"
#include "backend/cpu/kernels/loops.h"
#include "core/dtypes.h"
#include "core/errors.h"
#include "core/tensors.h"
#include "ir/failures.h"

namespace shardloop::cpu {
namespace {

class CheckRangeKernel final : public Kernel {
 public:
  explicit CheckRangeKernel(const Signature& op)
      : shape_(op.result().shape),
        low_(op.instr.ints[0]),
        high_(op.instr.ints[1]),
        name_(op.instr.text) {}

  void run(std::byte* const* buffers, const Workers&) const override {
    const auto* from = reinterpret_cast<const std::int64_t*>(buffers[0]);
    const std::int64_t count = shape_.elements();
    for (std::int64_t i = 0; i < count; ++i) {
      if (from[i] < low_ || from[i] >= high_)
        ir::fail_range(name_, shape_, i, from[i], low_, high_);
    }
    if (buffers[1] != buffers[0])
      std::copy_n(from, count, reinterpret_cast<std::int64_t*>(buffers[1]));
  }

  std::int64_t work() const override { return total_work(shape_.elements(), kCycleWork); }

 private:
  Shape shape_;
  std::int64_t low_;
  std::int64_t high_;
  std::string name_;
};

template <class T>
class GatherKernel final : public Kernel {
 public:
  explicit GatherKernel(const Signature& op)
      : table_rows_(op.operand_dims(0)[1]),
        count_(op.result_dims()[1]),
        width_(op.result_dims()[2]),
        pieces_(width_ == 0 ? 0 : op.result_dims()[0] * count_,
                width_ * std::int64_t{sizeof(T)} * kByteWork + 4 * kCycleWork) {}

  void run(std::byte* const* buffers, const Workers& workers) const override {
    const auto* indices = reinterpret_cast<const std::int64_t*>(buffers[1]);
    pieces_.run(workers, [&](std::int64_t begin, std::int64_t end, std::byte*) {
      const T* table =
          reinterpret_cast<const T*>(buffers[0]) + begin / count_ * table_rows_ * width_;
      T* to = reinterpret_cast<T*>(buffers[2]);
      for (std::int64_t row = begin, i = begin % count_; row < end; ++row) {
        if (width_ == 1) {
          to[row] = table[indices[i]];
        } else {
          std::copy_n(table + indices[i] * width_, width_, to + row * width_);
        }
        if (++i == count_) {
          i = 0;
          table += table_rows_ * width_;
        }
      }
    });
  }

  std::int64_t work() const override { return pieces_.work(); }

 private:
  std::int64_t table_rows_;
  std::int64_t count_;
  std::int64_t width_;
  Pieces pieces_;
};

// Each task owns some rows of the table, and looks through all indices for them.
class ScatterAddKernel final : public Kernel {
 public:
  explicit ScatterAddKernel(const Signature& op)
      : dtype_(op.result().dtype),
        add_(fold_loops(Prim::kAdd, dtype_).columns),
        rows_(op.result().shape.elements() == 0 ? 0 : op.result_dims()[0]),
        width_(op.result_dims()[1]),
        row_bytes_(width_ * static_cast<std::int64_t>(size_of(dtype_))),
        count_(op.operand_dims(1)[0]),
        work_(total_work(count_, 2 * row_bytes_ * kByteWork + 16 * kCycleWork)) {
    // Short rows take less time to add than to find.
    constexpr std::int64_t kLongRowBytes = 256;
    const bool shared = rows_ > 0 && row_bytes_ >= kLongRowBytes;
    adding_ = {rows_, shared ? work_ / rows_ : 0};
    copying_ = {rows_, row_bytes_ * kByteWork};
  }

  void run(std::byte* const* buffers, const Workers& workers) const override {
    const auto* indices = reinterpret_cast<const std::int64_t*>(buffers[1]);
    std::byte* table = buffers[3];
    if (table != buffers[0]) {
      copying_.run(workers, [&](std::int64_t begin, std::int64_t end, std::byte*) {
        copy_elements(dtype_, table + begin * row_bytes_, buffers[0] + begin * row_bytes_,
                      (end - begin) * width_);
      });
    }
    adding_.run(workers, [&](std::int64_t begin, std::int64_t end, std::byte*) {
      for (std::int64_t i = 0; i < count_; ++i) {
        if (indices[i] < begin || indices[i] >= end) continue;
        add_({.from = buffers[2] + i * row_bytes_,
              .to = table + indices[i] * row_bytes_,
              .width = width_,
              .resume = true});
      }
    });
  }

  std::int64_t work() const override { return work_ + copying_.work(); }

 private:
  DType dtype_;
  Fold::Loop add_;
  std::int64_t rows_;
  std::int64_t width_;
  std::int64_t row_bytes_;
  std::int64_t count_;
  std::int64_t work_;
  Pieces adding_;
  Pieces copying_;
};

template <class T, bool kGreatest>
class ArgReduceKernel final : public Kernel {
 public:
  explicit ArgReduceKernel(const Signature& op)
      : length_(op.operand_dims(0)[1]),
        width_(op.operand_dims(0)[2]),
        pieces_(op.result().shape.elements(), total_work(length_, 2 * kCycleWork)) {}

  void run(std::byte* const* buffers, const Workers& workers) const override {
    const auto* from = reinterpret_cast<const T*>(buffers[0]);
    auto* to = reinterpret_cast<std::int64_t*>(buffers[1]);
    pieces_.run(workers, [&](std::int64_t begin, std::int64_t end, std::byte*) {
      std::int64_t group = begin / width_;
      for (std::int64_t i = begin, column = begin % width_; i < end; ++i) {
        to[i] = find(from + group * length_ * width_ + column);
        if (++column == width_) {
          column = 0;
          ++group;
        }
      }
    });
  }

  std::int64_t work() const override { return pieces_.work(); }

 private:
  std::int64_t find(const T* from) const {
    std::int64_t found = 0;
    if constexpr (std::is_floating_point_v<T>) {
      while (found < length_ && std::isnan(from[found * width_])) ++found;
    }
    if (found == length_) return 0;
    T best = from[found * width_];
    for (std::int64_t i = found + 1; i < length_; ++i) {
      const T x = from[i * width_];
      const bool better = kGreatest ? x > best : x < best;
      found = better ? i : found;
      best = better ? x : best;
    }
    return found;
  }

  std::int64_t length_;
  std::int64_t width_;
  Pieces pieces_;
};

}  // namespace

std::unique_ptr<Kernel> make_check_range(const Signature& op) {
  return std::make_unique<CheckRangeKernel>(op);
}

std::unique_ptr<Kernel> make_gather(const Signature& op) {
  const DType dtype = op.result().dtype;
  if (dtype == DType::kString) return std::make_unique<GatherKernel<std::string>>(op);
  switch (size_of(dtype)) {
    case 1: return std::make_unique<GatherKernel<std::uint8_t>>(op);
    case 2: return std::make_unique<GatherKernel<std::uint16_t>>(op);
    case 4: return std::make_unique<GatherKernel<std::uint32_t>>(op);
    case 8: return std::make_unique<GatherKernel<std::uint64_t>>(op);
    default: return std::make_unique<GatherKernel<std::array<std::uint64_t, 2>>>(op);
  }
}

std::unique_ptr<Kernel> make_scatter_add(const Signature& op) {
  return std::make_unique<ScatterAddKernel>(op);
}

std::unique_ptr<Kernel> make_arg_reduce(const Signature& op) {
  const bool greatest = static_cast<Prim>(op.instr.ints[0]) == Prim::kMax;
  return visit_dtype(op.operand(0).dtype,
                     [&]<class T>(std::type_identity<T>) -> std::unique_ptr<Kernel> {
                       if constexpr (std::is_arithmetic_v<T>) {
                         if (greatest) return std::make_unique<ArgReduceKernel<T, true>>(op);
                         return std::make_unique<ArgReduceKernel<T, false>>(op);
                       } else {
                         fail(ErrorCode::kInternal, "{} has no order", kDTypeOf<T>);
                       }
                     });
}

}  // namespace shardloop::cpu
