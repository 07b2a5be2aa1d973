// What a profile counts. tests/python/test_profile.py reads its traces.

#include "shardloop/profile.h"

#include <algorithm>
#include <thread>

#include "checks.h"

namespace shardloop {
namespace {

ProfileRow only_row(const ProfileReport& report, std::string_view kernel) {
  const auto matches = [&](const ProfileRow& row) { return row.kernel.starts_with(kernel); };
  EXPECT_EQ(std::ranges::count_if(report.rows, matches), 1) << report.text();
  const auto found = std::ranges::find_if(report.rows, matches);
  return found == report.rows.end() ? ProfileRow() : *found;
}

class ProfileTest : public testing::Test {
 protected:
  Graph graph_;
  Value x_ = placeholder(graph_, DType::kFloat32, {256, 128});
  Value w_ = placeholder(graph_, DType::kFloat32, {128, 64});
  Feeds feeds_{{x_, noise<float>({256, 128}, 1)}, {w_, noise<float>({128, 64}, 2)}};
  Session session_{graph_, {.threads = 3}};
};

TEST_F(ProfileTest, CountsOnlyTheRunsDuringIt) {
  const Value product = matmul(x_, w_);
  const std::string line = here(-1);
  const Numbers plain = numbers(session_.run(product, feeds_));
  for (const int runs : {3, 2}) {
    Profile profile;
    for (int i = 0; i < runs; ++i) EXPECT_EQ(numbers(session_.run(product, feeds_)), plain);
    const ProfileReport report = profile.finish();
    session_.run(product, feeds_);

    const ProfileRow row = only_row(report, "matmul");
    EXPECT_EQ(row.op, "MatMul " + line);
    EXPECT_EQ(row.shapes, "[256,128] [128,64] -> [256,64]");
    EXPECT_EQ(row.calls, runs);
    EXPECT_EQ(row.flops, runs * 2 * 256 * 128 * 64);
    EXPECT_EQ(row.bytes, runs * 4 * (256 * 128 + 128 * 64 + 256 * 64));
    EXPECT_EQ(only_row(report, "run").calls, runs);
    EXPECT_EQ(only_row(report, "compile").calls, 1);
  }
  // The runs outside went back to the program without timers.
  EXPECT_EQ(session_.compilations(), 3);
}

TEST_F(ProfileTest, CountsEachReplicaAndEachIteration) {
  const Computation twice = [&](const Values& in) {
    const Computation body = [&](const Values& v) {
      return Values{v[0] + 1, matmul(matmul(v[1], w_), transpose(w_, {1, 0}))};
    };
    return while_loop(graph_, [](const Values& v) { return v[0] < 2; }, body, {0, in[0]}).values[1];
  };
  const Results step = shard(graph_, twice, {x_}, {.shards = 8});
  Profile profile;
  session_.run(step, feeds_);
  double flops = 0;
  std::int64_t calls = 0;
  for (const ProfileRow& row : profile.finish().rows) {
    if (!row.kernel.starts_with("matmul")) continue;
    flops += row.flops;
    calls += row.calls;
  }
  EXPECT_EQ(calls, 8 * 2 * 2);
  EXPECT_EQ(flops, 2 * 2 * 2 * 256 * 128 * 64);
}

TEST_F(ProfileTest, KeepsABoundedTraceAndCountsEverything) {
  const Value product = matmul(x_, w_);
  const std::string path = testing::TempDir() + "bounded_trace.json";
  Profile profile({.trace = path, .max_events = 10});
  for (int i = 0; i < 20; ++i) session_.run(product, feeds_);
  const ProfileReport report = profile.finish();
  EXPECT_EQ(only_row(report, "matmul").calls, 20);
  EXPECT_EQ(report.events, 10);
  EXPECT_GE(report.dropped_events, 31);
  EXPECT_NE(report.text().find("the first 5 and the last 5 of"), std::string::npos);

  const std::string trace = read_file(path);
  files().remove(path);
  int events = 0;
  for (std::size_t at = 0; (at = trace.find(R"("ph":"X")", at + 1)) != std::string::npos;) ++events;
  EXPECT_EQ(events, 10);
  EXPECT_NE(trace.find(R"("name":"compile")"), std::string::npos);
}

TEST_F(ProfileTest, MayEndWhileOtherThreadsRun) {
  const Value product = matmul(x_, w_);
  const std::jthread other([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) session_.run(product, feeds_);
  });
  for (int i = 0; i < 10; ++i) {
    Profile profile;
    session_.run(product, feeds_);
    EXPECT_GE(only_row(profile.finish(), "matmul").calls, 1);
  }
}

TEST_F(ProfileTest, RefusesMisuseAndRecovers) {
  const std::string nowhere = testing::TempDir() + "no such folder/trace.json";
  EXPECT_TRUE(fails(ErrorCode::kNotFound, {nowhere}, [&] { Profile({.trace = nowhere}); }));
  EXPECT_TRUE(refuses({"1 to 10000000 events"}, [] { Profile({.max_events = 0}); }));
  {
    const Profile abandoned;
  }
  Profile profile;
  EXPECT_TRUE(
      fails(ErrorCode::kFailedPrecondition, {"already running"}, [] { const Profile second; }));
  EXPECT_TRUE(profile.finish().rows.empty());
  EXPECT_TRUE(fails(ErrorCode::kFailedPrecondition, {"finished"}, [&] { profile.finish(); }));
}

}  // namespace
}  // namespace shardloop
