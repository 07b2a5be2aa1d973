// What the text holds, where that decides the speed on a device. These tests need no plugin.

#include <gmock/gmock.h>

#include <algorithm>
#include <string>
#include <vector>

#include "hlo/comparison.h"
#include "shardloop/control_flow.h"
#include "shardloop/error.h"
#include "shardloop/gradients.h"
#include "shardloop/ops.h"
#include "shardloop/replicas.h"

namespace shardloop::hlo {
namespace {

using ir::Prim;
using testing::HasSubstr;
using testing::Not;

std::string text_of(const Workload& workload, int devices = 1) {
  return whole_module(prepared(workload), devices).text;
}

TEST(StableHloText, EveryPrimitiveHasARuleOrIsTheHosts) {
  const std::vector hosts{Prim::kFused,      Prim::kPush,    Prim::kRow,  Prim::kLookUpRows,
                          Prim::kUpdateRows, Prim::kCall,    Prim::kCopy, Prim::kEnqueue,
                          Prim::kDequeue,    Prim::kExchange};
  for (int number = 0; number <= static_cast<int>(Prim::kExchange); ++number) {
    const auto prim = static_cast<Prim>(number);
    EXPECT_EQ(runs_on_device({}, {.prim = prim}), std::ranges::count(hosts, prim) == 0)
        << to_string(prim);
  }
}

TEST(StableHloText, WhatCannotBeLoweredIsRefusedByName) {
  Workload w;
  w.fetch(where(w.numbers({3}) > 0, "positives"));
  EXPECT_THAT([&] { text_of(w); }, testing::ThrowsMessage<UnimplementedError>(testing::AllOf(
                                       HasSubstr("positives"), HasSubstr("only on the host"))));
}

TEST(StableHloText, IndicesStayIn32Bits) {
  Workload w;
  const Value table = w.numbers({50, 4});
  const Value ids = w.integers({7, 3}, 50);
  const Value rows = gather(table, ids);
  w.fetch({{rows, gradients({rows * rows}, {table})[0].dense(), one_hot(ids, 50),
            argmax(table, 1, DType::kInt32)},
           {}});
  // A failure's report has single int64 numbers.
  EXPECT_THAT(text_of(w), Not(testing::ContainsRegex("([2-9]|[0-9][0-9])xi64>")));
}

TEST(StableHloText, ProductsKeepTheirPrecision) {
  Workload w;
  w.fetch(matmul(w.numbers({2, 3}), w.numbers({3, 4})));
  const ir::Program program = prepared(w);
  EXPECT_THAT(emit_module(program, program.main, {}).text, HasSubstr("HIGHEST"));
  EXPECT_THAT(emit_module(program, program.main, {.fast_products = true}).text,
              Not(HasSubstr("HIGHEST")));
  w.fetch(matmul(w.numbers({2, 3}, DType::kBFloat16), w.numbers({3, 4}, DType::kBFloat16)));
  EXPECT_THAT(text_of(w), HasSubstr("(tensor<2x3xbf16>, tensor<3x4xbf16>) -> tensor<2x4xbf16>"));
}

TEST(StableHloText, ReplicasOnOneDeviceMakeOneProduct) {
  Workload w;
  const Value weights = w.numbers({5, 7});
  const auto step = [&](const std::vector<Value>& in) {
    return cross_replica_sum(gradients({tanh(matmul(in[0], weights))}, {weights})[0].dense());
  };
  w.fetch(shard(w.graph, step, {w.numbers({24, 5})}, {.shards = 8}));
  const std::string text = text_of(w, 2);
  EXPECT_THAT(text, HasSubstr("(tensor<4x3x5xf32>, tensor<5x7xf32>) -> tensor<4x3x7xf32>"));
  EXPECT_THAT(text, HasSubstr("(tensor<4x3x5xf32>, tensor<4x3x7xf32>) -> tensor<5x7xf32>"));
  EXPECT_THAT(text, HasSubstr("all_reduce"));
  EXPECT_EQ(spread_over(prepared(w), 7).devices, 4);
}

TEST(StableHloText, ACountedLoopNeedsNoChecks) {
  Workload w;
  const Value x = w.numbers({6, 2});
  const auto sums = [&](int count) {
    const auto body = [&](const std::vector<Value>& in) {
      return Results({in[0] + 1, in[1] + gather(x, in[0])}, {});
    };
    return repeat(w.graph, count, body, {0, gather(x, 0)});
  };
  w.fetch(sums(6));
  EXPECT_FALSE(whole_module(prepared(w), 1).gives_status);
  EXPECT_THAT(text_of(w), HasSubstr("dynamic_slice"));
  w.fetch(sums(7));
  EXPECT_EQ(whole_module(prepared(w), 1).checks.size(), 1);
}

TEST(StableHloText, ConstantsAreCompact) {
  Workload w;
  const Value x = w.numbers({100000});
  w.fetch(x * constant(w.graph, w.feeds[0].tensor));
  w.fetch(x + constant(w.graph, Tensor::of(std::vector<float>(100000, 3))));
  const Module module = whole_module(prepared(w), 1);
  EXPECT_EQ(module.constants.size(), 1);
  EXPECT_LT(module.text.size(), 2000);
}

}  // namespace
}  // namespace shardloop::hlo
