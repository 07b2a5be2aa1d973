// Times the float32 matrix product beside oneDNN's. To compare both on AVX2, set
// ONEDNN_MAX_CPU_ISA=AVX2, which this program applies to Shardloop too.

#include <benchmark/benchmark.h>
#include <dnnl.h>
#include <fmt/format.h>
#include <hwy/targets.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <memory>
#include <random>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "backend/cpu/gemm.h"
#include "core/memory.h"
#include "core/thread_pool.h"

// From oneDNN's OpenMP runtime. Declared here because clang-tidy cannot find GCC's <omp.h>.
extern "C" void omp_set_num_threads(int count);
extern "C" int omp_pause_resource_all(int kind);

namespace shardloop::cpu {
namespace {

constexpr int kOmpPauseSoft = 1;

// m, n, k, and whether each operand is transposed.
using Case = std::tuple<std::int64_t, std::int64_t, std::int64_t, std::string_view>;

std::vector<Case> cases() {
  return {// A dense layer and its gradients, for a whole batch and for one replica's part.
          {1024, 800, 784, "NN"},
          {784, 800, 1024, "TN"},
          {128, 800, 784, "NN"},
          {784, 800, 128, "TN"},
          // Small batches, and layers with few outputs.
          {10, 800, 784, "NN"},
          {784, 800, 10, "TN"},
          {1024, 10, 800, "NN"},
          {800, 10, 1024, "TN"},
          {1024, 800, 10, "NT"},
          {100, 10, 784, "NN"},
          {784, 10, 100, "TN"},
          {128, 10, 800, "NN"},
          {800, 10, 128, "TN"},
          {128, 800, 10, "NT"},
          // A matrix and a vector.
          {1, 800, 784, "NN"},
          {1, 800, 784, "NT"},
          {800, 1, 784, "NN"},
          {800, 1, 784, "TN"},
          // Transformers, recurrent cells and convolutions.
          {2048, 1024, 256, "NN"},
          {2048, 1024, 256, "NT"},
          {2048, 1024, 256, "TN"},
          {2048, 256, 1024, "NN"},
          {2048, 256, 1024, "NT"},
          {2048, 256, 1024, "TN"},
          {128, 128, 64, "NT"},
          {64, 768, 256, "NN"},
          {128, 1024, 3136, "NN"},
          {25088, 64, 800, "NN"},
          {800, 64, 25088, "TN"}};
}

GemmShape shape_of(const Case& sizes) {
  const auto [m, n, k, transposes] = sizes;
  const bool transpose_a = transposes[0] == 'T';
  const bool transpose_b = transposes[1] == 'T';
  return {.m = m,
          .n = n,
          .k = k,
          .transpose_a = transpose_a,
          .transpose_b = transpose_b,
          .a_stride = transpose_a ? m : k,
          .b_stride = transpose_b ? k : n,
          .c_stride = n};
}

std::shared_ptr<float> random_floats(std::int64_t count) {
  auto values = std::static_pointer_cast<float>(allocate(count * sizeof(float)));
  std::minstd_rand random(1);
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::generate_n(values.get(), count, [&] { return uniform(random); });
  return values;
}

template <class Multiply>
void measure(benchmark::State& state, const GemmShape& shape, const Multiply& multiply) {
  const auto a = random_floats(shape.m * shape.k);
  const auto b = random_floats(shape.k * shape.n);
  const auto c = random_floats(shape.m * shape.n);
  // oneDNN generates its code on first use, and threads that have just started may share a core.
  const auto warm = std::chrono::steady_clock::now() + std::chrono::milliseconds(30);
  while (std::chrono::steady_clock::now() < warm) multiply(a.get(), b.get(), c.get());
  for ([[maybe_unused]] auto step : state) multiply(a.get(), b.get(), c.get());
  state.counters["GFLOP"] = {2e-9 * static_cast<double>(shape.m * shape.n * shape.k),
                             benchmark::Counter::kIsIterationInvariantRate};
}

void time_shardloop(benchmark::State& state, const GemmShape& shape, int threads) {
  // Otherwise OpenMP's threads go on spinning for a while after oneDNN's turn.
  omp_pause_resource_all(kOmpPauseSoft);
  ThreadPool pool(threads);
  const ScratchSize size = gemm_scratch(shape);
  const auto scratch = allocate(Workers::bytes_per_worker(size) * threads);
  const Workers workers(threads > 1 ? &pool : nullptr, static_cast<std::byte*>(scratch.get()),
                        size);
  measure(state, shape, [&](const float* a, const float* b, float* c) {
    gemm(shape, reinterpret_cast<const std::byte*>(a), reinterpret_cast<const std::byte*>(b),
         reinterpret_cast<std::byte*>(c), workers);
  });
}

void time_onednn(benchmark::State& state, const GemmShape& shape, int threads) {
  omp_set_num_threads(threads);
  measure(state, shape, [&](const float* a, const float* b, float* c) {
    dnnl_sgemm(shape.transpose_a ? 'T' : 'N', shape.transpose_b ? 'T' : 'N', shape.m, shape.n,
               shape.k, 1, a, shape.a_stride, b, shape.b_stride, 0, c, shape.c_stride);
  });
}

bool register_benchmarks() {
  const char* limit = std::getenv("ONEDNN_MAX_CPU_ISA");
  if (limit != nullptr && std::string_view(limit) == "AVX2") {
    hwy::DisableTargets(HWY_AVX3 | HWY_AVX3_DL);
  }
  for (const Case& sizes : cases()) {
    const auto [m, n, k, transposes] = sizes;
    for (const int threads : {1, 2}) {
      const std::string name = fmt::format("{}x{}x{}_{}/threads:{}", m, n, k, transposes, threads);
      for (const auto& [library, time] :
           {std::pair{"/shardloop", &time_shardloop}, std::pair{"/onednn", &time_onednn}}) {
        benchmark::RegisterBenchmark((name + library).c_str(), time, shape_of(sizes), threads)
            ->UseRealTime()
            ->Unit(benchmark::kMicrosecond);
      }
    }
  }
  return true;
}

[[maybe_unused]] const bool kRegistered = register_benchmarks();

}  // namespace
}  // namespace shardloop::cpu

BENCHMARK_MAIN();
