// Random numbers. Every distribution is a formula over uniform numbers, with no rejection, so an
// element depends on nothing but its key, step, replica and position.

#include <array>
#include <numbers>

#include "graph/scopes.h"
#include "ops/rules.h"

namespace shardloop {
namespace ops {
namespace {

using Uniform = std::function<Val(int part)>;

Val normal(const Uniform& uniform) {
  const Val radius = ir::unary(Prim::kSqrt, -2.0 * ir::unary(Prim::kLog, 1.0 - uniform(0)));
  return radius * ir::unary(Prim::kCos, 2 * std::numbers::pi * uniform(1));
}

// Inverts the distribution function: x = sqrt(2) erfinv(y), for y uniform within ±erf(sqrt(2)).
// There x / y is smooth in -log(1 - y²), and this Chebyshev interpolant gives x to 1e-10.
Val truncated_normal(const Uniform& uniform) {
  constexpr double kMassWithinTwo = 0.9544997361036416;
  constexpr std::array kCoefficients{
      1.682376294360485e-07, -2.1274578065297513e-06, 4.1331498822495424e-06,
      6.447033086687877e-05, -0.0001800677238838122,  -0.0033027478351880875,
      0.016333325102704018,  0.3281168662234586,      1.253314137428453};
  const Val y = (2.0 * uniform(0) - 1.0) * kMassWithinTwo;
  const Val w = -ir::unary(Prim::kLog1p, -(y * y));
  Val ratio = ir::scalar_like(w, kCoefficients[0]);
  for (std::size_t i = 1; i < kCoefficients.size(); ++i) ratio = ratio * w + kCoefficients[i];
  return ir::binary(Prim::kMax, ir::binary(Prim::kMin, y * ratio, 2.0), -2.0);
}

void define(OpTable& table, std::string_view name, Val (*formula)(const Uniform&)) {
  table.push_back({
      .name = name,
      .inputs = {static_input("shape")},
      .attrs = {{"dtype", DType::kFloat32}, {"seed", std::int64_t{0}}, {"seed2", std::int64_t{0}}},
      .infer = [](const OpUse& op) -> ValueInfos {
        return {{dtype_attr(op, "dtype", kFloats), op.as_shape(0)}};
      },
      .gradient = no_gradient,
      .lower = [formula](const Lowering& op) -> Vals {
        const DType dtype = op.outputs[0].dtype;
        const Uniform uniform = [&](int part) {
          return op.builder->emit(
              Prim::kRandom, {op[1], op[2]}, dtype == DType::kBFloat16 ? DType::kFloat32 : dtype,
              op.output_shape(),
              {op.attr<std::int64_t>("seed"), op.attr<std::int64_t>("seed2"), part});
        };
        if (formula != nullptr) return {ir::cast(formula(uniform), dtype)};
        if (dtype != DType::kBFloat16) return {uniform(0)};
        // Rounding would give 1 now and then.
        return {ir::cast(ir::unary(Prim::kFloor, uniform(0) * 256.0) / 256.0, dtype)};
      },
      .random = true,
  });
}

// FNV-1a. A seed made from the name, unlike one from the op's position, survives edits elsewhere.
std::int64_t hash_of(std::string_view name) {
  std::uint64_t hash = 0xcbf29ce484222325U;
  for (const char c : name) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3U;
  return static_cast<std::int64_t>(hash);
}

Value draw(const Graph& graph, std::string_view type, const Operand& shape, RandomOptions options,
           const Name& name, std::string_view default_name) {
  constexpr std::int64_t kDefaultGraphSeed = 87654321;
  const graph::CallScope scope(graph, name, default_name);
  const std::optional<std::int64_t> graph_seed = graph::Access::data(graph).seed;
  Attrs attrs{{"dtype", options.dtype}};
  if (graph_seed || options.seed) {
    const std::int64_t seed = graph_seed.value_or(kDefaultGraphSeed);
    const std::int64_t seed2 = options.seed.value_or(hash_of(scope.prefix()));
    attrs["seed"] = seed;
    // Two zeros would mean no seed at all.
    attrs["seed2"] = seed == 0 && seed2 == 0 ? std::int64_t{0x7fffffff} : seed2;
  }
  return call_in(graph, type, {to_value(graph, shape, {}, "shape")}, attrs, {}).output(0);
}

}  // namespace

void define_random_ops(OpTable& table) {
  define(table, "RandomUniform", nullptr);
  define(table, "RandomStandardNormal", normal);
  define(table, "TruncatedNormal", truncated_normal);
}

}  // namespace ops

Value random_uniform(const Graph& graph, const Operand& shape, RandomOptions options,
                     const Name& name) {
  return ops::draw(graph, "RandomUniform", shape, options, name, "random_uniform");
}

Value random_normal(const Graph& graph, const Operand& shape, RandomOptions options,
                    const Name& name) {
  return ops::draw(graph, "RandomStandardNormal", shape, options, name, "random_normal");
}

Value truncated_normal(const Graph& graph, const Operand& shape, RandomOptions options,
                       const Name& name) {
  return ops::draw(graph, "TruncatedNormal", shape, options, name, "truncated_normal");
}

}  // namespace shardloop
