// Times the kernels that decide a small network's step, other than the matrix product.

#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include <chrono>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "backend/cpu/kernel.h"
#include "core/cpu.h"
#include "core/memory.h"
#include "core/thread_pool.h"
#include "ir/emit.h"

namespace shardloop::cpu {
namespace {

using ir::Prim;
using enum ir::Prim;
using enum DType;

struct Case {
  std::string name;
  ir::Instr instr;
  std::vector<ir::Type> operands;
  std::vector<ir::Type> results;
  int in_place = 0;  // How many of the first results take the memory of the first operands.
};

Case lone(const std::string& name, Prim prim, const std::vector<ir::Type>& operands,
          const ir::Type& result, const Dims& ints = {}) {
  return {name, {.prim = prim, .ints = ints}, operands, {result}};
}

Case reduction(const std::string& name, Prim combine, const Shape& cube) {
  return lone(name, kReduce, {{kFloat32, cube}}, {kFloat32, {cube[0], cube[2]}},
              {static_cast<std::int64_t>(combine)});
}

// Operands are broadcast to `shape`. Steps give float32, unless they compare.
Case fused(const std::string& name, const Shape& shape, const std::vector<ir::Type>& operands,
           const std::vector<std::pair<Prim, std::vector<int>>>& steps,
           const std::vector<int>& outputs, const std::optional<ir::Fusion::Reduction>& sum = {}) {
  ir::Fusion fusion{.elements = shape.elements(), .outputs = outputs, .reduction = sum};
  for (const ir::Type& type : operands) {
    fusion.inputs.push_back(
        ir::Access::whole(type.shape.dims()).broadcast(shape.dims()).collapsed());
  }
  for (const auto& [prim, arguments] : steps) {
    fusion.steps.push_back({prim, is_comparison(prim) ? kBool : kFloat32, arguments});
  }
  std::vector<ir::Type> results(outputs.size(), {kFloat32, shape});
  if (sum) results.push_back({kFloat32, {sum->dims[0], sum->dims[2]}});
  return {
      name, {.prim = kFused, .fusion = std::make_shared<ir::Fusion>(fusion)}, operands, results};
}

ir::Type floats(const Shape& shape = {}) { return {kFloat32, shape}; }

Case adam(std::int64_t count) {
  // The weight, two moments, the gradient, two decays, the rate and epsilon.
  std::vector<ir::Type> operands(4, floats({count}));
  operands.resize(8, floats());
  // clang-format off
  Case update = fused(fmt::format("adam_{}", count), {count}, operands,
      {{kSub, {3, 1}}, {kMul, {8, 4}}, {kAdd, {1, 9}},
       {kMul, {3, 3}}, {kSub, {11, 2}}, {kMul, {12, 5}}, {kAdd, {2, 13}},
       {kMul, {10, 6}}, {kSqrt, {14}}, {kAdd, {16, 7}}, {kDiv, {15, 17}}, {kSub, {0, 18}}},
      {19, 10, 14});
  // clang-format on
  update.in_place = 3;
  return update;
}

std::vector<Case> cases() {
  const Shape layer{1024, 800};
  std::vector<Case> all{
      adam(627200),
      adam(8000),
      fused("bias_relu", layer, {floats(layer), floats({800}), floats()},
            {{kAdd, {0, 1}}, {kMax, {3, 2}}}, {4}),
      fused("relu_gradient_sum", layer, {floats(layer), floats(layer), floats()},
            {{kLt, {2, 1}}, {kSelect, {3, 0, 2}}}, {4}, {{kAdd, 4, {1, 1024, 800}}}),
      fused("scale_bytes", {1024, 784}, {{kUInt8, {1024, 784}}, floats()},
            {{kCast, {0}}, {kMul, {2, 1}}}, {3}),
      reduction("replica_sum", kAdd, {1, 8, 627200}),
      reduction("whole_sum", kAdd, {1, 819200, 1}),
      reduction("column_sum_10", kAdd, {1, 1024, 10}),
      lone("scalar_add", kAdd, {floats(), floats()}, floats()),
      fused("scalar_chain", {}, {floats(), floats(), floats()},
            {{kSub, {0, 1}}, {kSqrt, {3}}, {kMul, {2, 4}}, {kDiv, {5, 3}}}, {6}),
      lone("transpose", kTranspose, {floats(layer)}, floats({800, 1024}), {1, 0}),
      lone("random", kRandom, {{kInt64, {}}, {kInt64, {}}}, floats(layer), {1, 2, 0}),
      lone("argmax", kArgReduce, {floats({1024, 10, 1})}, {kInt64, {1024, 1}},
           {static_cast<std::int64_t>(kMax)}),
      lone("pow", kPow, {floats({4096}), floats({4096})}, floats({4096}))};
  for (const std::int64_t rows : {100, 1024}) {
    const Shape logits{rows, 10};
    all.push_back(reduction(fmt::format("row_max_{}", rows), kMax, {rows, 10, 1}));
    all.push_back(fused(fmt::format("exp_row_sum_{}", rows), logits,
                        {floats(logits), floats({rows, 1})}, {{kSub, {0, 1}}, {kExp, {2}}}, {3},
                        {{kAdd, 3, {rows, 10, 1}}}));
    all.push_back(fused(fmt::format("one_hot_{}", rows), logits,
                        {{kInt64, {rows, 1}}, {kInt64, {10}}, floats(logits), floats({rows, 1})},
                        {{kEq, {0, 1}}, {kCast, {4}}, {kDiv, {2, 3}}, {kSub, {6, 5}}}, {7}));
  }
  for (const Prim prim : {kExp, kLog, kTanh, kSigmoid, kCos}) {
    all.push_back(lone(std::string(to_string(prim)), prim, {floats({4096})}, floats({4096})));
  }
  return all;
}

void measure(benchmark::State& state, const Case& given, int threads) {
  ir::Program program;
  ir::Builder builder(program);
  ir::Instr instr = given.instr;
  std::vector<Tensor> tensors;
  std::minstd_rand random(1);
  for (const ir::Type& type : given.operands) {
    instr.operands.push_back(builder.new_value(type).id());
    Tensor& tensor = tensors.emplace_back(type.dtype, type.shape);
    if (type.dtype != kFloat32) continue;
    for (float& x : tensor.data<float>()) x = std::uniform_real_distribution<float>()(random);
  }
  for (int i = 0; i < std::ssize(given.results); ++i) {
    const ir::Type& type = given.results[i];
    tensors.push_back(i < given.in_place ? tensors[i] : Tensor(type.dtype, type.shape));
  }
  std::vector<std::byte*> buffers;
  buffers.reserve(tensors.size());
  for (Tensor& tensor : tensors) buffers.push_back(tensor.bytes());
  builder.emit(instr, given.results);
  const std::unique_ptr<Kernel> kernel = make_kernel(program, *program.main.instrs.back());

  const FlushDenormals flush;
  ThreadPool pool(threads);
  const auto scratch = allocate(Workers::bytes_per_worker(kernel->scratch()) * threads);
  const Workers workers(&pool, static_cast<std::byte*>(scratch.get()), kernel->scratch());
  // Threads that have just started may share a core.
  const auto warm = std::chrono::steady_clock::now() + std::chrono::milliseconds(20);
  while (std::chrono::steady_clock::now() < warm) kernel->run(buffers.data(), workers);
  for ([[maybe_unused]] auto step : state) kernel->run(buffers.data(), workers);
}

bool register_benchmarks() {
  for (const Case& given : cases()) {
    for (const int threads : {1, 2}) {
      const std::string name = fmt::format("{}/threads:{}", given.name, threads);
      benchmark::RegisterBenchmark(name.c_str(), measure, given, threads)->UseRealTime();
    }
  }
  return true;
}

[[maybe_unused]] const bool kRegistered = register_benchmarks();

}  // namespace
}  // namespace shardloop::cpu

BENCHMARK_MAIN();
