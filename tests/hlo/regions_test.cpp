// Branches, loops and replicas, on as many devices as replicas and on fewer.

#include <vector>

#include "hlo/comparison.h"
#include "shardloop/control_flow.h"
#include "shardloop/gradients.h"
#include "shardloop/ops.h"
#include "shardloop/partition.h"
#include "shardloop/recurrent.h"
#include "shardloop/replicas.h"
#include "shardloop/spatial.h"

namespace shardloop::hlo {
namespace {

using Inputs = std::vector<Value>;
using DeviceRegions = OnPlugin;

// Sums of tens of terms in another order, through tens of functions that are each a few units off.
constexpr double kRegionUnits = 64;

Results with_gradients(const Value& y, const Inputs& xs) {
  Results results = y;
  for (const Gradient& gradient : gradients({reduce_sum(sin(y))}, xs)) {
    results.values.push_back(gradient.dense());
  }
  return results;
}

Results as_rows(Results results) {
  for (Value& value : results.values) value = expand_dims(value, 0);
  return results;
}

TEST_F(DeviceRegions, ReplicasMayGoDifferentWays) {
  Workload w;
  const Value table = w.numbers({3, 2});
  const auto computation = [&](const Inputs& in) {
    const Value id = replica_id(w.graph);
    const Results looped = while_loop(
        w.graph, [&](const Inputs& x) { return x[0] < id; },
        [&](const Inputs& x) {
          // The last replica's row, and the first's quotient, would be failures.
          const Results next = cond(
              id < 3, [&] { return x[1] + gather(table, id); },
              [&] { return x[1] * cast(floor_div(9, id), DType::kFloat32); });
          return Results({x[0] + 1, next[0]}, {});
        },
        {0, in[0]});
    return cross_replica_sum(looped[1]) + looped[1];
  };
  w.fetch(shard(w.graph, computation, {w.numbers({4, 2})}, {.shards = 4}));
  expect_native_results(w, kRegionUnits, {1, 2, 4});
}

TEST_F(DeviceRegions, ASumThatSomeReplicasMissIsAnError) {
  Workload w;
  const auto computation = [&](const Inputs& in) {
    return cond(
        replica_id(w.graph) < 3, [&] { return cross_replica_sum(in[0]); }, [&] { return in[0]; });
  };
  w.fetch(shard(w.graph, computation, {w.numbers({4})}, {.shards = 4}));
  expect_native_failure(w, "replica 3 went another way", {1, 2, 4});
}

TEST_F(DeviceRegions, AFailureEndsAnEndlessLoopOnEveryDevice) {
  Workload w;
  const Value table = w.numbers({5});
  const auto computation = [&](const Inputs& in) {
    return as_rows(while_loop(
        w.graph, [&](const Inputs& x) { return x[0] >= 0; },
        [&](const Inputs& x) {
          const Value row = gather(table, x[0] * replica_id(w.graph));
          return Results({minimum(x[0] + 1, 100), x[1] + cross_replica_sum(row)}, {});
        },
        {0, in[0]}));
  };
  w.fetch(shard(w.graph, computation, {w.numbers({2})}, {.shards = 2}));
  expect_native_failure(w, "= 5 is not in [0, 5)", {1, 2});
}

TEST_F(DeviceRegions, SumsInGroupsAndOfSharedValues) {
  Workload w;
  const Value shared = w.numbers({1, 3});
  const auto computation = [&](const Inputs& in) {
    return Results({cross_replica_sum(in[0], {{0, 3}, {2, 1}}), cross_replica_sum(shared),
                    cross_replica_sum(cast(in[0] * 9, DType::kInt32))},
                   {});
  };
  w.fetch(shard(w.graph, computation, {w.numbers({4, 3})}, {.shards = 4}));
  expect_native_results(w, kRegionUnits, {1, 2, 3, 4});
}

TEST_F(DeviceRegions, EachRuleTakesReplicasThatShareADevice) {
  Workload w;
  const Value filter = w.numbers({2, 2, 3, 3});
  const Value weights = w.numbers({3, 3});
  const Value ids = w.integers({5}, 2);
  const auto computation = [&](const Inputs& in) {
    const Value& x = in[0];
    const Value own_filter = filter * reduce_mean(x);
    const Value matrix = reshape(x, {-1, 3});
    const Value own_ids = argmax(matrix, 1);
    const Value images =
        max_pool(conv2d(conv2d(x, filter, {.padding = Padding::kSame}), own_filter));
    Results all = with_gradients(images, {x, filter});
    const Value summed = gradients({conv2d(x, filter, {.strides = {2, 1}})}, {filter})[0].dense();
    const Results more(
        {cross_replica_sum(summed), cross_replica_sum(matmul(matrix, matrix, {true, false})),
         matmul(matrix, weights), matmul(weights, matrix, {false, true}),
         matmul(x, x, {true, false}), gather(weights, own_ids, 1), gather(weights, own_ids),
         gather(x, ids, 1), gather(x, own_ids, 2), gather(matrix, own_ids),
         gather(weights, replica_id(w.graph) * 0), unsorted_segment_sum(matrix, own_ids - 1, 2),
         cumsum(x, 1, {true, true}), top_k(x, 2).indices, transpose(x, {3, 1, 0, 2}),
         pad(matrix, Tensor::of<int>({2, 2}, {1, 0, 0, 2}))},
        {});
    all.values.insert(all.values.end(), more.values.begin(), more.values.end());
    return all;
  };
  w.fetch(shard(w.graph, computation, {w.numbers({8, 5, 5, 3})}, {.shards = 4}));
  expect_native_results(w, kRegionUnits, {1, 2});
}

TEST_F(DeviceRegions, GradientsOfLoopsStayInOneModule) {
  Workload w;
  const Value x = w.numbers({4, 3, 3});
  const Value weights = w.numbers({3, 3});
  const auto step = [&](const Value& state, const Value& i) {
    return tanh(matmul(state, weights) + gather(x, i));
  };
  const auto counted = [&](const Value& first, int count, const auto& body) {
    return repeat(w.graph, count,
                  [&](const Inputs& in) { return Results({in[0] + 1, body(in[1], in[0])}, {}); },
                  {0, first})[1];
  };
  w.fetch(with_gradients(counted(weights, 4, step), {x, weights}));
  w.fetch(with_gradients(counted(weights, 0, step), {weights}));
  const auto nested = [&](const Value& state, const Value& i) {
    const Value inner =
        counted(state, 2, [&](const Value& y, const Value&) { return sin(y * weights); });
    return cond(i < 2, [&] { return exp(inner); }, [&] { return inner * inner; })[0];
  };
  w.fetch(with_gradients(counted(weights, 3, nested), {weights}));
  // Only its limit is known.
  const Value length = minimum(w.fed(Tensor::scalar(3)), 5);
  const Results bounded = while_loop(
      w.graph, [&](const Inputs& in) { return in[0] < length; },
      [&](const Inputs& in) { return Results({in[0] + 1, tanh(matmul(in[1], weights))}, {}); },
      {0, weights});
  w.fetch(with_gradients(bounded[1], {weights}));
  expect_native_results(w, kRegionUnits);
}

TEST_F(DeviceRegions, ALoopWithoutALimitHasAGradientToo) {
  Workload w;
  const Value x = w.numbers({6, 2});
  const Value length = w.fed(Tensor::scalar(4));
  for (const Value& limit : {length, minimum(length, 6)}) {
    const Results sums = while_loop(
        w.graph, [&](const Inputs& in) { return in[0] < limit; },
        [&](const Inputs& in) { return Results({in[0] + 1, sin(in[1] + gather(x, in[0]))}, {}); },
        {0, gather(x, 5)});
    w.fetch(with_gradients(sums[1], {x}));
  }
  expect_agreement(outcome(w, backend(1)), outcome(w, "cpu"), kRegionUnits);
}

TEST_F(DeviceRegions, RecurrentLayersOnReplicasAndAsLoops) {
  Workload w;
  const Cell cell{CellKind::kGru, w.numbers({3, 6}), w.numbers({2, 6}), w.numbers({2, 6})};
  Cell looped = cell;
  looped.activation = [](const Operand& x, const Name&) { return sin(x); };
  const auto computation = [&](const Inputs& in) {
    const Value mask = reduce_sum(in[0], 2) < 0.5;
    const Value both = run_cells(in[0], {cell, cell}, {.mask = mask}).sequences[0];
    const Value one = run_cells(in[0], {looped}, {.mask = mask, .backwards = true}).sequences[0];
    return with_gradients(concat({both, one}, 2),
                          {in[0], cell.kernel, cell.recurrent_kernel, cell.bias});
  };
  w.fetch(shard(w.graph, computation, {w.numbers({40, 4, 3})}, {.shards = 2}));
  expect_native_results(w, kRegionUnits, {1, 2});
}

TEST_F(DeviceRegions, PartitionsOfReplicas) {
  Workload w;
  const Value weights = w.numbers({6, 5});
  const auto computation = [&](const Inputs& in) {
    const Value y = tanh(matmul(partition(in[0], {1, 2}), partition(weights, {2, 1})));
    return cross_replica_sum(partition(y, {2, 1})) * cast(replica_id(w.graph), DType::kFloat32);
  };
  w.fetch(shard(w.graph, computation, {w.numbers({6, 6})}, {.shards = 2}));
  EXPECT_EQ(spread_over(prepared(w), 3).partitions, 1);
  EXPECT_EQ(spread_over(prepared(w), 4).partitions, 4);
  expect_native_results(w, kRegionUnits, {2, 4});
}

}  // namespace
}  // namespace shardloop::hlo
