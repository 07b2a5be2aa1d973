#include "core/cpu.h"

#include <gtest/gtest.h>
#include <sched.h>

#include <bit>
#include <cstdint>
#include <limits>
#include <string_view>
#include <thread>

#include "core/cgroup.h"
#include "shardloop/error.h"
#include "temp_folder.h"

namespace shardloop {
namespace {

class CgroupTest : public testing::Test {
 protected:
  int quota_for(std::string_view membership) const {
    return cgroup_cpu_quota(root.write("membership", membership), root.path());
  }

  TempFolder root;
};

TEST_F(CgroupTest, RoundsAVersion2QuotaUp) {
  root.write("job/cpu.max", "150000 100000\n");
  EXPECT_EQ(quota_for("0::/job\n"), 2);
  root.write("job/cpu.max", "1000 100000\n");
  EXPECT_EQ(quota_for("0::/job\n"), 1);
}

TEST_F(CgroupTest, TakesTheTightestAncestor) {
  root.write("cpu.max", "800000 100000\n");
  root.write("a/cpu.max", "300000 100000\n");
  root.write("a/b:c/cpu.max", "max 100000\n");
  root.write("a/b:c/d/cpu.max", "400000 100000\n");
  EXPECT_EQ(quota_for("0::/a/b:c/d\n"), 3);
}

TEST_F(CgroupTest, FindsAContainersQuotaAtTheRoot) {
  root.write("cpu.max", "400000 100000\n");
  EXPECT_EQ(quota_for("0::/\n"), 4);
  EXPECT_EQ(quota_for("0::/known/only/to/the/host\n"), 4);
}

TEST_F(CgroupTest, ReadsOnlyTheCpuControllerOfVersion1) {
  root.write("cpu/job/cpu.cfs_quota_us", "250000\n");
  root.write("cpu/job/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(quota_for("5:memory:/other\n4:cpu,cpuacct:/job\n0::/\n"), 3);
  EXPECT_EQ(quota_for("3:cpuset:/job\n2:cpuacct:/job\n"), 0);
  root.write("cpu/job/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(quota_for("4:cpu,cpuacct:/job\n"), 0);
}

TEST_F(CgroupTest, FindsTheMemoryLimitInEitherVersion) {
  const auto limit_for = [&](std::string_view membership) {
    return cgroup_memory_limit(root.write("membership", membership), root.path());
  };
  root.write("job/memory.max", "8589934592\n");
  root.write("job/task/memory.max", "max\n");
  root.write("memory/old/memory.limit_in_bytes", "4096\n");
  EXPECT_EQ(limit_for("0::/job/task\n"), std::int64_t{8} << 30);
  EXPECT_EQ(limit_for("3:cpu:/job\n4:memory:/old\n"), 4096);
  EXPECT_EQ(limit_for("0::/\n"), 0);
}

TEST_F(CgroupTest, TakesNonsenseAsNoQuota) {
  EXPECT_EQ(cgroup_cpu_quota(root.path() / "missing", root.path()), 0);
  for (const char* membership : {"", "\n", "no colons", "0:", "0::", "0::relative"}) {
    EXPECT_EQ(quota_for(membership), 0) << membership;
  }
  for (const char* limit : {"", "max 100000", "100000", "100000 0", "-5 100000"}) {
    root.write("cpu.max", limit);
    EXPECT_EQ(quota_for("0::/\n"), 0) << limit;
  }
}

TEST(AvailableCpusTest, FollowsTheAffinityMask) {
  EXPECT_GE(available_cpus(), 1);
  std::thread([] {
    cpu_set_t mask = {};
    CPU_SET(sched_getcpu(), &mask);
    ASSERT_EQ(sched_setaffinity(0, sizeof(mask), &mask), 0);
    EXPECT_EQ(available_cpus(), 1);
  }).join();
}

TEST(AvailableCpusTest, TakesANumberOrAShare) {
  EXPECT_EQ(limited_cpus(8, "3"), 3);
  EXPECT_EQ(limited_cpus(8, "20"), 8);
  EXPECT_EQ(limited_cpus(8, "1/3"), 2);
  EXPECT_EQ(limited_cpus(2, "1/3"), 1);
  for (const char* limit : {"0", "-1", "two", "2 ", "1/", "1/0", "2/3", "99999999999"}) {
    EXPECT_THROW(limited_cpus(8, limit), InvalidArgumentError) << limit;
  }
}

// Volatile, so that the division happens here and now.
bool makes_denormals() {
  const volatile float smallest = std::numeric_limits<float>::min();
  const volatile float half = smallest / 2;
  return std::bit_cast<std::uint32_t>(float{half}) != 0;
}

TEST(FlushDenormalsTest, FlushesThenRestoresTheCallersMode) {
#if !defined(__x86_64__) && !defined(__aarch64__)
  GTEST_SKIP() << "denormals are not flushed on this architecture";
#endif
  EXPECT_TRUE(makes_denormals());
  {
    const FlushDenormals outer;
    EXPECT_FALSE(makes_denormals());
    {
      const FlushDenormals inner;
    }
    EXPECT_FALSE(makes_denormals());
  }
  EXPECT_TRUE(makes_denormals());
}

}  // namespace
}  // namespace shardloop
