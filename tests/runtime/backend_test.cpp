// Choosing a back end, and the ways in which a plugin can fail.

#include "shardloop/backend.h"

#include <cstdlib>
#include <filesystem>

#include "backend/pjrt/counts.h"
#include "backend/pjrt/plugins.h"
#include "checks.h"

namespace shardloop {
namespace {

// The product of a fed vector and a variable, after two steps of descent.
Numbers descend_on(const std::string& backend) {
  const Graph graph;
  const Value x = placeholder(graph, DType::kFloat32, {2});
  const Variable weights = make_variable(graph, constant(graph, floats({1, 2})));
  const Value loss = reduce_sum(x * weights);
  const Operation step = GradientDescent(0.5).minimize(loss);
  Session session = started(graph, {.backend = backend});
  const Feeds feeds{{x, floats({1, 3})}};
  session.run(step, feeds);
  session.run(step, feeds);
  return numbers(session.eval(loss, feeds));
}

TEST(Backends, AreNamedWithTheirOptions) {
  const pjrt::BackendChoice choice =
      pjrt::parse_backend("/a:b/c.so:n=2,part=0.5,on=false,kind=bfc,fast_products=true");
  EXPECT_EQ(choice.name, "/a:b/c.so");
  EXPECT_TRUE(choice.fast_products);
  const pjrt::ClientOptions wanted{
      {"n", std::int64_t{2}}, {"part", 0.5F}, {"on", false}, {"kind", std::string("bfc")}};
  EXPECT_TRUE(choice.options == wanted);
  EXPECT_TRUE(refuses({"'gpu'", "cuda"}, [] { descend_on("gpu"); }));
  EXPECT_TRUE(refuses({"key=value"}, [] { descend_on("cuda:fast"); }));
  EXPECT_TRUE(refuses({"no options"}, [] { descend_on("cpu:a=1"); }));
  EXPECT_TRUE(refuses({"StableHLO"}, [] {
    const Session session(Graph(), {.backend = "cpu", .dump_stablehlo = "text"});
  }));
  EXPECT_EQ(backend_devices("cpu").size(), 1U);
}

TEST(Backends, AMissingPluginIsAnError) {
  EXPECT_TRUE(fails(ErrorCode::kNotFound, {"absent.so"}, [] { descend_on("./absent.so"); }));
  EXPECT_TRUE(fails(ErrorCode::kNotFound, {"could not load"}, [] { descend_on("/dev/null"); }));
  for (const std::string name : {"cuda", "tpu"}) {
    if (pjrt::is_installed(name)) continue;
    EXPECT_TRUE(
        fails(ErrorCode::kNotFound, {"shardloop[" + name + "]"}, [&] { descend_on(name); }));
  }
}

// In the order in which a plugin gets further, since what has worked is not tried again.
TEST(Backends, AFaultyPluginIsAnError) {
  struct Fault {
    const char* name;
    ErrorCode code;
    Texts fragments;
  };
  const std::vector<Fault> faults{
      {"old", ErrorCode::kFailedPrecondition, {"version 0.34", "0.81"}},
      {"future", ErrorCode::kFailedPrecondition, {"version 1.81"}},
      {"short", ErrorCode::kFailedPrecondition, {"lacks functions"}},
      {"no driver", ErrorCode::kFailedPrecondition, {"could not start", "no driver"}},
      {"no room", ErrorCode::kResourceExhausted, {"out of memory", "no room"}},
      {"no device", ErrorCode::kFailedPrecondition, {"has no device"}},
      {"no such op", ErrorCode::kUnimplemented, {"could not compile", "no such op"}},
  };
  const std::string mock =
      std::filesystem::canonical("/proc/self/exe").replace_filename("libmock_plugin.so");
  for (const Fault& fault : faults) {
    setenv("SHARDLOOP_MOCK_FAULT", fault.name, 1);
    EXPECT_TRUE(fails(fault.code, fault.fragments, [&] { descend_on(mock); })) << fault.name;
  }
}

TEST(Backends, ARealPluginRunsTheSteps) {
  if (!pjrt::is_installed("xla-cpu")) GTEST_SKIP() << "xla-cpu-pjrt is not installed";
  const std::int64_t before = backend_counts("xla-cpu").executions;
  EXPECT_EQ(descend_on("xla-cpu"), Numbers{-3});
  EXPECT_EQ(backend_counts("xla-cpu").executions - before, 3);
  EXPECT_EQ(backend_devices("xla-cpu:cpu_device_count=2").size(), 2U);
}

}  // namespace
}  // namespace shardloop
