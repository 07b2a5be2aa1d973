#include "core/cpu.h"

#include <fmt/format.h>
#include <sched.h>

#include <algorithm>
#include <charconv>
#include <thread>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "core/cgroup.h"
#include "core/environment.h"
#include "shardloop/error.h"

namespace shardloop {
namespace {

#if defined(__x86_64__)
constexpr std::uint64_t kFlushBits = 0x8040;  // MXCSR's flush-to-zero and denormals-are-zero.
std::uint64_t float_mode() { return _mm_getcsr(); }
void set_float_mode(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
constexpr std::uint64_t kFlushBits = 1U << 24U;  // FPCR.FZ
std::uint64_t float_mode() {
  std::uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
constexpr std::uint64_t kFlushBits = 0;
std::uint64_t float_mode() { return 0; }
void set_float_mode(std::uint64_t) {}
#endif

}  // namespace

int limited_cpus(int cpus, std::string_view limit) {
  const bool share = limit.starts_with("1/");
  const std::string_view digits = limit.substr(share ? 2 : 0);
  int number = 0;
  const char* const end = std::from_chars(digits.data(), digits.data() + digits.size(), number).ptr;
  if (end != digits.data() + digits.size() || number < 1) {
    throw InvalidArgumentError(fmt::format(
        "SHARDLOOP_THREADS is '{}'; give a number of threads, or a share of the CPUs such as 1/2",
        limit));
  }
  return std::clamp(share ? cpus / number : number, 1, cpus);
}

int available_cpus() {
  cpu_set_t mask;
  const int allowed = sched_getaffinity(0, sizeof(mask), &mask) == 0
                          ? CPU_COUNT(&mask)
                          : static_cast<int>(std::thread::hardware_concurrency());
  const int quota = cgroup_cpu_quota("/proc/self/cgroup", "/sys/fs/cgroup");
  const int cpus = std::max(1, quota > 0 ? std::min(allowed, quota) : allowed);
  const std::string_view limit = environment_variable("SHARDLOOP_THREADS");
  return limit.empty() ? cpus : limited_cpus(cpus, limit);
}

void spin_pause() {
#if defined(__x86_64__)
  _mm_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

FlushDenormals::FlushDenormals() : saved_(float_mode()) { set_float_mode(saved_ | kFlushBits); }
FlushDenormals::~FlushDenormals() { set_float_mode(saved_); }

}  // namespace shardloop
