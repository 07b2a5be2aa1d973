#include "core/memory.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "core/errors.h"

namespace shardloop {
namespace {

constexpr std::size_t kHugePage = std::size_t{2} << 20U;

std::atomic<std::int64_t> allocations{0};

std::size_t machine_bytes() {
  struct sysinfo info = {};
  if (sysinfo(&info) != 0) return SIZE_MAX;
  return (info.totalram + info.totalswap) * info.mem_unit;
}

}  // namespace

std::shared_ptr<void> allocate(std::size_t bytes) {
  // With overcommit a hopeless request could succeed, and the process be killed on first use.
  static const std::size_t limit = machine_bytes();
  if (bytes > limit) {
    fail(ErrorCode::kResourceExhausted, "cannot allocate {} bytes on a machine with {}", bytes,
         limit);
  }
  const bool huge = bytes >= kHugePage;
  void* memory = nullptr;
  if (posix_memalign(&memory, huge ? kHugePage : kAlignment, std::max<std::size_t>(bytes, 1)) !=
      0) {
    fail(ErrorCode::kResourceExhausted, "out of memory allocating {} bytes", bytes);
  }
  // Strided walks over large matrices otherwise miss the TLB. It is only advice, so may fail.
  if (huge) madvise(memory, bytes, MADV_HUGEPAGE);
  allocations.fetch_add(1, std::memory_order_relaxed);
  return {memory, std::free};
}

std::int64_t allocation_count() { return allocations.load(std::memory_order_relaxed); }

}  // namespace shardloop
