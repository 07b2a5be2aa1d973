#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "backend/cpu/kernels/families.h"
#include "backend/cpu/kernels/window_loops.h"

namespace shardloop::cpu {

/// A filter's gradient that is summed in parts, which are then added in order. The first part is
/// the result itself, and the others are the kernel's shared scratch.
class PartialSums {
 public:
  PartialSums() = default;
  /// There are fewer than `most` parts if those would take too much memory.
  PartialSums(DType dtype, std::int64_t elements, std::int64_t most)
      : element_(static_cast<std::int64_t>(size_of(dtype))),
        bytes_(elements * element_),
        parts_(std::clamp<std::int64_t>(kMostBytes / bytes_, 1, most)),
        add_(window_loops(dtype).add),
        pieces_(parts_ > 1 ? elements : 0, parts_ * element_ * kByteWork) {}

  std::int64_t parts() const { return parts_; }
  std::int64_t scratch_bytes() const { return (parts_ - 1) * bytes_; }

  std::byte* part(std::int64_t i, std::byte* result, const Workers& workers) const {
    return i == 0 ? result : workers.shared_scratch() + (i - 1) * bytes_;
  }

  void join(std::byte* result, const Workers& workers) const {
    pieces_.run(workers, [&](std::int64_t begin, std::int64_t end, std::byte*) {
      for (std::int64_t i = 1; i < parts_; ++i) {
        add_(part(i, result, workers) + begin * element_, result + begin * element_, end - begin);
      }
    });
  }

 private:
  static constexpr std::int64_t kMostBytes = 8 << 20;

  std::int64_t element_ = 0;
  std::int64_t bytes_ = 0;
  std::int64_t parts_ = 1;
  decltype(WindowLoops::add) add_ = nullptr;
  Pieces pieces_;
};

}  // namespace shardloop::cpu
