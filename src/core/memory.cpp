#include "core/memory.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <atomic>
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

void* aligned(std::size_t bytes, std::size_t alignment) {
  void* memory = nullptr;
  if (posix_memalign(&memory, alignment, std::max<std::size_t>(bytes, 1)) != 0) {
    fail(ErrorCode::kResourceExhausted, "out of memory allocating {}", size_text(bytes));
  }
  allocations.fetch_add(1, std::memory_order_relaxed);
  return memory;
}

std::shared_ptr<void> allocate_huge(std::size_t bytes) {
  expect_room_for(bytes);
  if (const std::size_t held = held_bytes.load(); held + bytes > memory_limit()) {
    fail(ErrorCode::kResourceExhausted, "cannot allocate {} beside the {} held, with {} of memory",
         size_text(bytes), size_text(held), size_text(memory_limit()));
  }
  void* memory = aligned(bytes, kHugePage);
  // Strided walks over large matrices otherwise miss the TLB. It is only advice, so may fail.
  madvise(memory, bytes, MADV_HUGEPAGE);
  held_bytes += bytes;
  return {memory, [bytes](void* block) {
            std::free(block);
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
  return {aligned(bytes, kAlignment), std::free};
}

std::int64_t allocation_count() { return allocations.load(std::memory_order_relaxed); }

}  // namespace shardloop
