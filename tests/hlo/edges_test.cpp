// Where StableHLO leaves a result open or has another, a device gives the native one.

#include <limits>
#include <string>
#include <vector>

#include "hlo/comparison.h"
#include "shardloop/control_flow.h"
#include "shardloop/error.h"
#include "shardloop/gradients.h"
#include "shardloop/ops.h"
#include "shardloop/replicas.h"
#include "shardloop/spatial.h"

namespace shardloop::hlo {
namespace {

constexpr float kNotANumber = std::numeric_limits<float>::quiet_NaN();
constexpr float kEndless = std::numeric_limits<float>::infinity();

using DeviceEdges = OnPlugin;

TEST_F(DeviceEdges, CastsBetweenAllTypes) {
  Workload w;
  const Value x = w.fed(Tensor::of<float>({0, -0.0F, 1.7F, -1.7F, 255.5F, 300, -300, 1.00390625F,
                                           3e9F, -3e9F, 1e19F, 1e30F, kEndless, kNotANumber}));
  const std::vector computed{DType::kFloat32, DType::kFloat64, DType::kBFloat16, DType::kInt32,
                             DType::kInt64,   DType::kUInt8,   DType::kBool};
  for (const DType from : computed) {
    for (const DType to : computed) w.fetch(cast(cast(x, from), to));
  }
  for (const DType stored :
       {DType::kInt8, DType::kInt16, DType::kUInt16, DType::kUInt32, DType::kUInt64,
        DType::kFloat16, DType::kComplex64, DType::kComplex128}) {
    w.fetch(cast(reverse(cast(x, stored), {0}), DType::kFloat64));
  }
  expect_native_results(w, 0);
}

TEST_F(DeviceEdges, HoldsQuantisedTypesAsTheirIntegers) {
  Workload w;
  const Tensor numbers = Tensor::of<std::int32_t>({1, -2, 3, 70'000});
  for (const DType stored :
       {DType::kQInt8, DType::kQUInt8, DType::kQInt16, DType::kQUInt16, DType::kQInt32}) {
    Tensor given(stored, {4});
    std::copy_n(numbers.bytes(), 4 * size_of(stored), given.bytes());
    w.fetch(cast(reverse(w.fed(given), {0}), DType::kInt32));
  }
  expect_native_results(w, 0);
}

TEST_F(DeviceEdges, DividesTowardTheFloor) {
  constexpr std::int32_t kLowest = std::numeric_limits<std::int32_t>::min();
  Workload w;
  const Value x = w.fed(Tensor::of<std::int32_t>({7, -7, 7, -7, 6, 0, kLowest, 49}));
  const Value y = w.fed(Tensor::of<std::int32_t>({2, 2, -2, -2, -3, 5, -1, 49}));
  for (const DType dtype : {DType::kInt32, DType::kInt64, DType::kUInt8, DType::kFloat32}) {
    w.fetch(floor_div(cast(x, dtype), cast(y, dtype)));
    w.fetch(floor_mod(cast(x, dtype), cast(y, dtype)));
  }
  w.fetch(floor_div(cast(x, DType::kFloat64), 49));
  w.fetch(pow(x, abs(y) * 21));
  w.fetch(cast(x, DType::kInt64) * cast(x, DType::kInt64) + 1);
  expect_native_results(w, 0);
}

TEST_F(DeviceEdges, OrdersNaNZerosAndTies) {
  Workload w;
  const Value x = w.fed(Tensor::of<float>(
      {4, 4}, {kNotANumber, -kEndless, -kNotANumber, -kEndless, -0.0F, 0, -0.0F, -1, 2, 2, 1, 1,
               kNotANumber, kNotANumber, kNotANumber, kNotANumber}));
  w.fetch({{argmax(x, 1), argmin(x, 1), argmax(x, 0), top_k(x, 3).indices, argsort(x), sign(x),
            maximum(x, 1), minimum(x, 1), reduce_max(x + 1, 1), reduce_min(x + 1, 0)},
           {}});
  const Value image = reshape(x + 1, {1, 4, 4, 1});
  const Value pooled =
      max_pool(image, {.size = {2, 3}, .strides = {1, 1}, .padding = Padding::kSame});
  const Value seed = w.fed(
      Tensor::of<float>({1, 4, 4, 1}, {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}));
  w.fetch({{pooled, gradients({pooled}, {image}, {.seeds = {seed}})[0].dense()}, {}});
  expect_native_results(w, 0);
}

TEST_F(DeviceEdges, TheLastOfEqualIndicesIsWritten) {
  Workload w;
  const Value table = w.numbers({5, 3});
  const Value ids = w.integers({40}, 5);
  const Value rows = w.numbers({40, 3});
  const auto written = [&](const Value& indices) {
    return add_op(w.graph, "ArrayWrite", {table, indices, rows}).output(0);
  };
  w.fetch(written(ids));
  w.fetch(shard(
      w.graph,
      [&](const std::vector<Value>&) { return written(floor_mod(ids * replica_id(w.graph), 5)); },
      {}, {.shards = 4}));
  expect_native_results(w, 0, {1, 4});
}

TEST_F(DeviceEdges, RandomNumbersHaveTheSameBits) {
  Workload w{.steps = 2};
  const auto draw = [&](const std::vector<Value>&) {
    return Results({random_uniform(w.graph, {3, 343}, {.seed = 1}),
                    random_uniform(w.graph, {5}, {.dtype = DType::kFloat64, .seed = -2}),
                    random_uniform(w.graph, {7}, {.dtype = DType::kBFloat16, .seed = 3})},
                   {});
  };
  w.fetch(shard(w.graph, draw, {}, {.shards = 4}));
  w.fetch(random_integers(w.graph, {9}, -5, 1000, 4));
  w.fetch(random_shuffle(w.numbers({20}), 5));
  const Value seed = w.fed(Tensor::of<std::int64_t>({-7, std::int64_t{1} << 40U}));
  w.fetch(add_op(w.graph, "StatelessRandomUniform", {constant(w.graph, {6}), seed}).output(0));
  expect_native_results(w, 0, {1, 2});
}

TEST_F(DeviceEdges, LargeConstantsAndRanges) {
  Workload w;
  const Value x = w.numbers({600});
  w.fetch(one_hot(w.integers({3}, 300), 300));
  w.fetch(x * constant(w.graph, w.feeds[0].tensor));
  w.fetch(select(constant(w.graph, Tensor::of<bool>({true, false, true})), slice(x, {0}, {3}), 0));
  expect_native_results(w, 0);
}

TEST_F(DeviceEdges, FailuresHaveTheNativeWords) {
  const auto on_replicas = [](Workload& w, const Value& input, const Computation& computation) {
    w.fetch(shard(w.graph, computation, {input}, {.shards = 4}));
  };
  {
    Workload w;
    const Value ids = w.fed(Tensor::of<std::int64_t>({2, 2}, {0, 1, std::int64_t{1} << 33U, -1}));
    w.fetch(gather(w.numbers({3, 2}), ids));
    expect_native_failure(w, "[1,0] = 8589934592 is not in [0, 3)");
  }
  {
    Workload w;
    const Value table = w.numbers({3, 2});
    on_replicas(w, w.fed(Tensor::of<std::int32_t>({0, 1, 2, 0, 1, 7, -1, 0})),
                [&](const std::vector<Value>& in) { return gather(table, in[0]); });
    expect_native_failure(w, "on replica 2", {1, 2, 4});
  }
  {
    Workload w;
    w.fetch(floor_mod(5, w.fed(Tensor::of<std::int32_t>({1, 0}))));
    expect_native_failure(w, "division by zero");
  }
  {
    Workload w;
    w.fetch(pow(5, w.fed(Tensor::of<std::int32_t>({1, -3}))));
    expect_native_failure(w, "negative power -3");
  }
  {
    Workload w;
    on_replicas(w, w.numbers({4, 10}), [&](const std::vector<Value>& in) {
      const Value id = replica_id(w.graph);
      const Value text = constant(w.graph, Tensor::scalar(std::string("it was")));
      return Results({in[0]}, {assert_true(id < 3, {text, in[0], cast(in[0], DType::kFloat64),
                                                    id > 1, cast(in[0], DType::kBFloat16), -id})});
    });
    expect_native_failure(w, "it was float32[1,10]", {1, 2});
  }
}

TEST_F(DeviceEdges, AFailedStepWritesNothingOfItsOwn) {
  Workload w;
  const Variable table = make_variable(w.graph, Tensor::of<float>({3, 1}, {1, 2, 4}));
  const Variable total = make_variable(w.graph, 0.0F);
  const Value limit = placeholder(w.graph, DType::kInt32, {});
  const Results loop = repeat(
      w.graph, 6,
      [&](const std::vector<Value>& in) {
        // The row is out of range at step `limit`, and in range again after it.
        const Value row =
            gather(table, reshape(select(equal(in[0], limit), 9, constant(w.graph, 2)), {1}));
        return Results({in[0] + 1},
                       {table.scatter_add({0}, row).op(), total.assign_add(reduce_sum(row)).op()});
      },
      {0});
  Session session(w.graph, {.backend = backend(1)});
  session.run(variables_initializer(w.graph));
  EXPECT_THROW(session.run(loop, {{limit, Tensor::scalar(2)}}), InvalidArgumentError);
  EXPECT_EQ(session.eval(table).to_vector<float>(), (std::vector<float>{9, 2, 4}));
  EXPECT_EQ(session.eval(total).item<float>(), 8);
}

}  // namespace
}  // namespace shardloop::hlo
