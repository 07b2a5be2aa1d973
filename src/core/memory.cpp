#include "core/memory.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <string_view>

#include "core/cgroup.h"
#include "core/errors.h"

namespace shardloop {
namespace {

constexpr std::size_t kHugePage = std::size_t{2} << 20U;

std::atomic<std::int64_t> allocations{0};

// In blocks of a huge page or more. Smaller ones are not worth counting.
std::atomic<std::size_t> held_bytes{0};

// With overcommit a hopeless request could succeed, and the process be killed on first use.
std::size_t memory_limit() {
  static const std::size_t limit = [] {
    struct sysinfo info = {};
    if (sysinfo(&info) != 0) return SIZE_MAX;
    const std::size_t own = cgroup_memory_limit("/proc/self/cgroup", "/sys/fs/cgroup");
    const std::size_t ram = info.totalram * info.mem_unit;
    return (own > 0 ? std::min(own, ram) : ram) + info.totalswap * info.mem_unit;
  }();
  return limit;
}

// `start` is aligned, and lies in `whole`, which is what to free.
struct Allocation {
  void* whole = nullptr;
  void* start = nullptr;
};

// posix_memalign gives a block's spare ends to small allocations, after which its place no longer
// fits another like it. So a large one is aligned by hand, and has one of few sizes. Otherwise
// pictures of many sizes would each leave a hole. Pages that are never touched cost nothing.
Allocation aligned(std::size_t bytes, std::size_t alignment) {
  constexpr std::size_t kLarge = std::size_t{128} << 10U;
  constexpr std::size_t kSizesPerDoubling = 8;
  Allocation block;
  if (bytes >= kLarge) {
    const std::size_t unit = std::min(std::bit_floor(bytes) / kSizesPerDoubling, kHugePage);
    std::size_t room = (bytes + unit - 1) / unit * unit + alignment;
    block.start = block.whole = std::malloc(room);
    if (block.whole != nullptr) std::align(alignment, bytes, block.start, room);
  } else if (posix_memalign(&block.whole, alignment, std::max<std::size_t>(bytes, 1)) == 0) {
    block.start = block.whole;
  }
  if (block.start == nullptr) {
    fail(ErrorCode::kResourceExhausted, "out of memory allocating {}", size_text(bytes));
  }
  allocations.fetch_add(1, std::memory_order_relaxed);
  return block;
}

std::shared_ptr<void> allocate_huge(std::size_t bytes) {
  expect_room_for(bytes);
  if (const std::size_t held = held_bytes.load(); held + bytes > memory_limit()) {
    fail(ErrorCode::kResourceExhausted, "cannot allocate {} beside the {} held, with {} of memory",
         size_text(bytes), size_text(held), size_text(memory_limit()));
  }
  const Allocation block = aligned(bytes, kHugePage);
  // Strided walks over large matrices otherwise miss the TLB. It is only advice, so may fail.
  madvise(block.start, bytes, MADV_HUGEPAGE);
  held_bytes += bytes;
  return {block.start, [bytes, whole = block.whole](void* /*start*/) {
            std::free(whole);
            held_bytes -= bytes;
          }};
}

}  // namespace

std::string size_text(std::size_t bytes) {
  if (bytes < kHugePage) return fmt::format("{} bytes", bytes);
  double size = static_cast<double>(bytes) / (1U << 20U);
  std::string_view units = "MGTPE";
  while (size >= 1024) {
    size /= 1024;
    units.remove_prefix(1);
  }
  return fmt::format("{:.1f} {}iB", size, units[0]);
}

void expect_room_for(std::size_t bytes) {
  if (bytes < kHugePage || bytes <= memory_limit()) return;
  fail(ErrorCode::kResourceExhausted, "cannot allocate {} with {} of memory", size_text(bytes),
       size_text(memory_limit()));
}

std::shared_ptr<void> allocate(std::size_t bytes) {
  if (bytes >= kHugePage) return allocate_huge(bytes);
  const Allocation block = aligned(bytes, kAlignment);
  return {block.start, [whole = block.whole](void* /*start*/) { std::free(whole); }};
}

std::int64_t allocation_count() { return allocations.load(std::memory_order_relaxed); }

}  // namespace shardloop
