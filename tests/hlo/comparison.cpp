#include "hlo/comparison.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "backend/pjrt/counts.h"
#include "backend/pjrt/plugins.h"
#include "core/dtypes.h"
#include "core/tensors.h"
#include "runtime/session_access.h"
#include "runtime/workspace.h"
#include "shardloop/backend.h"
#include "shardloop/ops.h"

namespace shardloop::hlo {
namespace {

std::string failure_of(const Workload& workload, const std::string& backend) {
  try {
    outcome(workload, backend);
  } catch (const Error& error) {
    return fmt::format("error {}: {}", static_cast<int>(error.code()), error.what());
  }
  return "no failure";
}

testing::AssertionResult is_near(const Tensor& got, const Tensor& wanted, double units) {
  if (identical(got, wanted)) return testing::AssertionSuccess();
  if (got.dtype() != wanted.dtype() || got.shape() != wanted.shape() || !is_floating(got.dtype())) {
    return testing::AssertionFailure() << to_string(got) << " is not " << to_string(wanted);
  }
  double scale = 1;
  for (std::int64_t i = 0; i < wanted.size(); ++i) {
    const double y = element_as_double(wanted, i);
    if (std::isfinite(y)) scale = std::max(scale, std::abs(y));
  }
  double unit = got.dtype() == DType::kFloat64 ? 0x1p-52 : 0x1p-23;
  if (got.dtype() == DType::kBFloat16) unit = 0x1p-7;
  for (std::int64_t i = 0; i < wanted.size(); ++i) {
    const double x = element_as_double(got, i);
    const double y = element_as_double(wanted, i);
    if (std::isnan(x) && std::isnan(y)) continue;
    if (x == y && std::signbit(x) == std::signbit(y)) continue;
    if (units > 0 && std::abs(x - y) <= units * unit * scale) continue;
    return testing::AssertionFailure() << fmt::format("element {} is {}, not {}", i, x, y);
  }
  return testing::AssertionSuccess();
}

}  // namespace

Value Workload::fed(const Tensor& tensor) {
  feeds.push_back({placeholder(graph, tensor.dtype(), tensor.shape()), tensor});
  return feeds.back().value;
}

Value Workload::numbers(const Shape& shape, DType dtype) {
  std::mt19937 random(feeds.size());
  Tensor tensor(DType::kFloat32, shape);
  for (float& value : tensor.data<float>()) {
    value = static_cast<float>(random() >> 8U) * 0x1p-23F - 1;
  }
  return cast(fed(tensor), dtype);
}

Value Workload::integers(const Shape& shape, int bound) {
  std::mt19937 random(feeds.size());
  Tensor tensor(DType::kInt32, shape);
  for (std::int32_t& value : tensor.data<std::int32_t>()) {
    value = static_cast<std::int32_t>(random() % bound);
  }
  return fed(tensor);
}

void Workload::fetch(const Results& results) {
  for (const Fetch& one : Fetches(results).list) fetches.push_back(one);
}

std::vector<Tensor> outcome(const Workload& workload, const std::string& backend) {
  Session session(workload.graph, {.backend = backend});
  session.run(variables_initializer(workload.graph));
  std::vector<Tensor> results;
  for (int step = 0; step < workload.steps; ++step) {
    results = session.run(workload.fetches, workload.feeds);
  }
  std::erase_if(results, [](const Tensor& result) { return !result.has_value(); });
  for (const Tensor& value : session.run(variables(workload.graph))) results.push_back(value);
  return results;
}

ir::Program prepared(const Workload& workload) {
  Session session(workload.graph, {.backend = "cpu"});
  session.run(variables_initializer(workload.graph));
  compiler::Request request{.static_stacks = true};
  for (const Fetch& fetch : workload.fetches) {
    if (fetch.value) {
      request.fetches.push_back(graph::Access::edge(fetch.value));
    } else {
      request.targets.push_back(&graph::Access::node(fetch.op));
    }
  }
  for (const Feed& feed : workload.feeds) {
    request.feeds.push_back(
        {graph::Access::edge(feed.value), feed.tensor.dtype(), feed.tensor.shape()});
  }
  compiler::Lowered lowered = runtime::SessionAccess::workspace(session)->lower(request);
  prepare(lowered.program, cpu::evaluate);
  return std::move(lowered.program);
}

Module whole_module(const ir::Program& program, int devices) {
  ModuleOptions options{.spread = spread_over(program, devices),
                        .aliases = std::vector(program.fetch_count(), -1)};
  for (int slot = 0; slot < std::ssize(program.state); ++slot) {
    if (program.state[slot].written) options.aliases.push_back(program.feed_count() + slot);
  }
  return emit_module(program, program.main, options);
}

void expect_agreement(const std::vector<Tensor>& got, const std::vector<Tensor>& wanted,
                      double units) {
  ASSERT_EQ(got.size(), wanted.size());
  for (std::size_t i = 0; i < got.size(); ++i) {
    EXPECT_TRUE(is_near(got[i], wanted[i], units)) << "in result " << i;
  }
}

void OnPlugin::SetUp() {
  if (!pjrt::is_installed("xla-cpu")) GTEST_SKIP() << "xla-cpu-pjrt is not installed";
}

std::string OnPlugin::backend(int devices) {
  return fmt::format("xla-cpu:cpu_device_count={}", devices);
}

void OnPlugin::expect_native_results(const Workload& workload, double units,
                                     const std::vector<int>& devices) {
  EXPECT_NO_THROW(whole_module(prepared(workload), 1));
  const std::vector<Tensor> wanted = outcome(workload, "cpu");
  for (const int count : devices) {
    SCOPED_TRACE(backend(count));
    const std::int64_t before = backend_counts(backend(count)).executions;
    expect_agreement(outcome(workload, backend(count)), wanted, units);
    EXPECT_GT(backend_counts(backend(count)).executions, before);
  }
}

void OnPlugin::expect_native_failure(const Workload& workload, const std::string& part,
                                     const std::vector<int>& devices) {
  EXPECT_FALSE(whole_module(prepared(workload), 1).checks.empty());
  const std::string wanted = failure_of(workload, "cpu");
  EXPECT_THAT(wanted, testing::HasSubstr(part));
  for (const int count : devices) EXPECT_EQ(failure_of(workload, backend(count)), wanted) << count;
}

}  // namespace shardloop::hlo
