// Random numbers. Every distribution is a formula over uniform numbers, with no rejection, so an
// element depends on nothing but its key, step, replica and position.

#include <algorithm>
#include <array>
#include <limits>
#include <numbers>
#include <utility>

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

// A stateless op's seed takes the place of the step and replica.
Val draw_uniform(const Lowering& op, DType dtype, const Shape& shape, int part) {
  if (op.def().random) {
    return op.builder->emit(Prim::kRandom, {op.values.end() - 2, op.values.end()}, dtype, shape,
                            {op.attr<std::int64_t>("seed"), op.attr<std::int64_t>("seed2"), part});
  }
  const auto& inputs = op.def().inputs;
  const auto input = std::ranges::find(inputs, "seed", &InputDef::name) - inputs.begin();
  const Val seed = ir::cast(op.values[input], DType::kInt64);
  // Only 16 bits of a replica's number count, so the step mixes in the second seed as well.
  const Val second = ir::pick(seed, 0, 1);
  const Val step =
      ir::pick(seed, 0, 0) * ir::index_constant(*op.builder, 0x61c8864680b583eb) + second;
  return op.builder->emit(Prim::kRandom, {step, second}, dtype, shape, {0, 0, part});
}

graph::LowerRule lower_floats(Val (*formula)(const Uniform&)) {
  return [formula](const Lowering& op) -> Vals {
    const DType dtype = op.outputs[0].dtype;
    const Uniform uniform = [&](int part) {
      return draw_uniform(op, dtype == DType::kBFloat16 ? DType::kFloat32 : dtype,
                          op.output_shape(), part);
    };
    if (formula != nullptr) return {ir::cast(formula(uniform), dtype)};
    if (dtype != DType::kBFloat16) return {uniform(0)};
    // Rounding would give 1 now and then.
    return {ir::cast(ir::unary(Prim::kFloor, uniform(0) * 256.0) / 256.0, dtype)};
  };
}

ValueInfos infer_integers(const OpUse& op) {
  const int last = op.input_count() - 1;
  op.expect_rank(last - 1, 0);
  op.expect_rank(last, 0);
  return {{op.dtype(last), op.as_shape(0)}};
}

// 64 random bits, reduced to the range.
Vals lower_integers(const Lowering& op) {
  const Shape& shape = op.output_shape();
  const Val low = ir::cast(op[op.input_count() - 2], DType::kInt64);
  const Val high = ir::cast(op[op.input_count() - 1], DType::kInt64);
  if (shape.elements() > 0) ir::expect_all(low < high, "'minval' must be less than 'maxval'");
  const auto half = [&](int part) {
    return ir::cast(draw_uniform(op, DType::kFloat64, shape, part) * 0x1p32, DType::kInt64);
  };
  const Val bits = half(0) * 0x1p32 + half(1);
  const Val width = high - low;
  const Val narrow = low + ir::binary(Prim::kFloorMod, bits, ir::binary(Prim::kMax, width, 1.0));
  // A width of 2^63 or more has wrapped. Bits outside such a range are at most one width past it.
  const Val inside = ir::binary(Prim::kAnd, ir::binary(Prim::kLe, low, bits), bits < high);
  const Val wide = ir::select(inside, bits, bits - width);
  return {ir::cast(ir::select(width < 0.0, wide, narrow), op.outputs[0].dtype)};
}

ValueInfos infer_multinomial(const OpUse& op) {
  op.expect_rank(0, 2);
  const Shape logits = merge_shapes(op.shape(0), shape_of_rank(2));
  const std::optional<std::int64_t> count = op.integer(1);
  if (count && *count < 0) invalid("'num_samples' cannot be {}", *count);
  if (logits[1] == 0) invalid("logits of shape {} have no classes", logits);
  return {{dtype_attr(op, "output_dtype", kIndices), {logits[0], count.value_or(kUnknown)}}};
}

// Counts the classes whose cumulative weight a uniform draw has passed. As in TensorFlow, a logit
// that is not finite has no weight.
Vals lower_multinomial(const Lowering& op) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const Val given = ir::cast(op[0], DType::kFloat64);
  const Val finite = ir::unary(Prim::kAbs, given) < kInfinity;
  const Val logits = ir::select(finite, given, ir::scalar_like(given, -kInfinity));
  const Val weights = ir::unary(Prim::kExp, logits - ir::reduce(Prim::kMax, logits, {1}));
  const Val sums = ir::scan(Prim::kAdd, ir::select(finite, weights, ir::zero_like(weights)), 1);
  const Val draws = draw_uniform(op, DType::kFloat64, op.output_shape(), 0) *
                    ir::slice(sums, 1, sums.dims()[1] - 1, 1);
  const Val passed = ir::binary(Prim::kLe, ir::reshape(sums, with_axis(sums.shape(), 1, 1)),
                                ir::reshape(draws, with_axis(draws.shape(), 2, 1)));
  const Val counts = ir::reduce(Prim::kAdd, ir::cast(passed, op.outputs[0].dtype), {2});
  return {ir::reshape(counts, op.output_shape())};
}

Vals lower_shuffle(const Lowering& op) {
  if (op.shape(0).rank() == 0) return {op[0]};
  const std::int64_t rows = op.shape(0)[0];
  return {ir::gather(op[0], ir::top_k(draw_uniform(op, DType::kFloat64, {rows}, 0), rows), 0)};
}

void define_stateful(OpTable& table, graph::OpDef def) {
  def.attrs.insert(def.attrs.end(), {{"seed", std::int64_t{0}}, {"seed2", std::int64_t{0}}});
  def.gradient = no_gradient;
  def.random = true;
  table.push_back(std::move(def));
}

// Defines an op and its stateless twin, which takes a seed as input number `seed`.
void define_both(OpTable& table, graph::OpDef def, std::string_view stateless_name, int seed = 1) {
  define_stateful(table, def);
  def.name = stateless_name;
  def.inputs.insert(def.inputs.begin() + seed, own_type("seed", kIndices));
  def.infer = [seed, infer = def.infer](const OpUse& op) {
    if (!op.shape(seed).is_compatible_with({2})) {
      invalid("'seed' must have shape [2], not {}", op.shape(seed));
    }
    return infer(op);
  };
  def.gradient = no_gradient;
  table.push_back(std::move(def));
}

graph::OpDef distribution(std::string_view name, Val (*formula)(const Uniform&)) {
  return {
      .name = name,
      .inputs = {static_input("shape")},
      .attrs = {{"dtype", DType::kFloat32}},
      .infer = [](const OpUse& op) -> ValueInfos {
        return {{dtype_attr(op, "dtype", kFloats), op.as_shape(0)}};
      },
      .lower = lower_floats(formula),
  };
}

// FNV-1a. A seed made from the name, unlike one from the op's position, survives edits elsewhere.
std::int64_t hash_of(std::string_view name) {
  std::uint64_t hash = 0xcbf29ce484222325U;
  for (const char c : name) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3U;
  return static_cast<std::int64_t>(hash);
}

Value draw(const Graph& graph, std::string_view type, const Operands& operands, Attrs attrs,
           std::optional<std::int64_t> op_seed, const Name& name, std::string_view default_name) {
  constexpr std::int64_t kDefaultGraphSeed = 87654321;
  const graph::CallScope scope(graph, name, default_name);
  const std::optional<std::int64_t> graph_seed = graph::Access::data(graph).seed;
  if (graph_seed || op_seed) {
    const std::int64_t seed = graph_seed.value_or(kDefaultGraphSeed);
    const std::int64_t seed2 = op_seed.value_or(hash_of(scope.prefix()));
    attrs["seed"] = seed;
    // Two zeros would mean no seed at all.
    attrs["seed2"] = seed == 0 && seed2 == 0 ? std::int64_t{0x7fffffff} : seed2;
  }
  return call_in(graph, type, operands, std::move(attrs), scope.prefix()).output(0);
}

Value draw(const Graph& graph, std::string_view type, const Operand& shape, RandomOptions options,
           const Name& name, std::string_view default_name) {
  return draw(graph, type, {shape}, {{"dtype", options.dtype}}, options.seed, name, default_name);
}

}  // namespace

void define_random_ops(OpTable& table) {
  define_both(table, distribution("RandomUniform", nullptr), "StatelessRandomUniform");
  define_both(table, distribution("RandomStandardNormal", normal), "StatelessRandomNormal");
  define_both(table, distribution("TruncatedNormal", truncated_normal), "StatelessTruncatedNormal");
  define_both(table,
              {.name = "RandomUniformInt",
               .inputs = {static_input("shape"), {"minval", kIndices}, {"maxval"}},
               .infer = infer_integers,
               .lower = lower_integers},
              "StatelessRandomUniformInt");
  define_both(table,
              {.name = "Multinomial",
               .inputs = {{"logits", kFloats}, static_input("num_samples")},
               .attrs = {{"output_dtype", DType::kInt64}},
               .infer = infer_multinomial,
               .lower = lower_multinomial},
              "StatelessMultinomial", 2);
  define_stateful(table, {.name = "RandomShuffle",
                          .inputs = {{"value"}},
                          .infer = like_first_input,
                          .lower = lower_shuffle});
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

Value random_integers(const Graph& graph, const Operand& shape, const Operand& low,
                      const Operand& high, Seed seed, const Name& name) {
  return ops::draw(graph, "RandomUniformInt", {shape, low, high}, {}, seed, name, "random_uniform");
}

Value random_shuffle(const Operand& x, Seed seed, const Name& name) {
  return ops::draw(ops::graph_of({x}), "RandomShuffle", {x}, {}, seed, name, "random_shuffle");
}

Value multinomial(const Operand& logits, const Operand& samples, DType dtype, Seed seed,
                  const Name& name) {
  return ops::draw(ops::graph_of({logits, samples}), "Multinomial", {logits, samples},
                   {{"output_dtype", dtype}}, seed, name, "multinomial");
}

}  // namespace shardloop
