#pragma once

#include <cstdint>
#include <string_view>

namespace shardloop {

/// The CPUs that this process may keep busy: its affinity mask, capped by its cgroup's quota, and
/// then by SHARDLOOP_THREADS. Throws InvalidArgumentError if that is set to nonsense.
int available_cpus();

/// What `limit` leaves of `cpus`, and at least one. It is a number, or a share such as "1/3".
int limited_cpus(int cpus, std::string_view limit);

/// Tells the processor that this thread is waiting in a loop.
void spin_pause();

/// Makes this thread treat denormal numbers as zero, until destroyed. Adam's moments decay into
/// denormals, and arithmetic on them can be a hundred times slower.
class FlushDenormals {
 public:
  FlushDenormals();
  ~FlushDenormals();
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
  std::uint64_t saved_;
};

}  // namespace shardloop
