// Public functions that add several ops.

#include <cmath>
#include <numbers>

#include "ops/cases.h"
#include "ops/rules.h"
#include "shardloop/clipping.h"

namespace shardloop::trial {
namespace {

using graph::kFloats;
using ops::static_input;
using Elements = const std::vector<double>&;
using In = const std::vector<Value>&;
using Values = std::vector<Value>;

template <class T>
const T& attr(const Attrs& attrs, const char* name) {
  return std::get<T>(attrs.at(name));
}

Array sum_of(const Array& x, const Dims& axes, const std::function<double(const Dims&)>& term) {
  return fold(generate(x.dims, term), axes, 0, plus);
}

Array squares_of(const Array& x, const Dims& axes) {
  return sum_of(x, axes, [&](const Dims& i) { return x[i] * x[i]; });
}

Array kept_if_asked(const Call& c, Array x) {
  if (c.attr<bool>("keepdims")) return x;
  for (const std::int64_t axis : c[1].ints()) x.dims[x.axis(axis)] = -1;
  std::erase(x.dims, -1);
  return x;
}

Array log_sum_exp(const Call& c) {
  const auto combine = [](double x, double y) {
    if (x == y && std::isinf(x)) return x;
    return larger(x, y) + std::log1p(std::exp(-std::abs(x - y)));
  };
  return kept_if_asked(c, fold(c[0], c[1].ints(), -kInf, combine));
}

Arrays mean_and_variance(const Call& c) {
  const Array count = sum_of(c[0], c[1].ints(), [](const Dims&) { return 1; });
  const Array mean = sum_of(c[0], c[1].ints(), [&](const Dims& i) { return c[0][i] / count[i]; });
  const Array variance = sum_of(
      c[0], c[1].ints(), [&](const Dims& i) { return std::pow(c[0][i] - mean[i], 2) / count[i]; });
  return {kept_if_asked(c, mean), kept_if_asked(c, variance)};
}

Array tensor_product(const Call& c) {
  const auto split = [&](int input, const Dims& index, bool inner) {
    Dims chosen;
    Dims others = index;
    for (const std::int64_t axis : c.attr<Dims>(input == 0 ? "a" : "b")) {
      chosen.push_back(std::exchange(others[c[input].axis(axis)], -1));
    }
    std::erase(others, -1);
    return inner ? chosen : others;
  };
  Array result(joined(split(0, c[0].dims, false), split(1, c[1].dims, false)));
  for_each_index(c[0].dims, [&](const Dims& i) {
    for_each_index(c[1].dims, [&](const Dims& j) {
      if (split(0, i, true) != split(1, j, true)) return;
      result[joined(split(0, i, false), split(1, j, false))] += c[0][i] * c[1][j];
    });
  });
  return result;
}

Array masked(const Call& c) {
  const std::int64_t axis = c.integer("axis");
  std::vector<Dims> kept;
  for_each_index(c[1].dims, [&](const Dims& i) {
    if (c[1][i] != 0) kept.push_back(i);
  });
  const Dims dims = joined(joined(part(c[0].dims, 0, axis), {std::ssize(kept)}),
                           part(c[0].dims, axis + c[1].rank()));
  return generate(dims, [&](const Dims& i) {
    return c[0][joined(joined(part(i, 0, axis), kept[i[axis]]), part(i, axis + 1))];
  });
}

Array sequences(const Call& c) {
  std::int64_t size = 0;
  for (const std::int64_t length : c[0].ints()) size = std::max(size, length);
  if (c.inputs.size() > 1) size = c[1].integer();
  return generate(joined(c[0].dims, {size}),
                  [&](const Dims& i) { return 1.0 * i.back() < c[0][erased(i, c[0].rank())]; })
      .as(DType::kBool);
}

Arrays clipped_together(const Call& c) {
  double squares = 0;
  for (const int input : {0, 1}) {
    for (const double value : c[input].values) squares += value * value;
  }
  const double norm = std::sqrt(squares);
  Arrays results{c[0], c[1], Array({}, norm)};
  for (const int output : {0, 1}) {
    for (double& value : results[output].values) {
      value *= std::isfinite(norm) ? std::min(1.0, c[2].values[0] / norm) : kNan;
    }
  }
  return results;
}

// Gives an input that the function needs a rank for the one that the case names.
Value ranked(const Value& x, std::int64_t rank) {
  return add_op(x.graph(), "EnsureShape", {x}, {{"shape", shape_of_rank(rank)}}).output(0);
}

void add_statistics(Subjects& t) {
  const auto reduction = [&](std::string_view name, const graph::ExpandRule& build,
                             const Reference& reference) -> Subject& {
    return t
        .function({.name = name,
                   .inputs = {{"x", kFloats}, static_input("axes")},
                   .attrs = {{"keepdims", false}},
                   .expand = build},
                  reference)
        .on({any({3, 19}), scalar(-1)})
        .on({any({2, 3, 4}), list({0, 2})}, {{"keepdims", true}})
        .on({any({0, 2}), list({1})})
        .refuses("out of range", {any({2}), scalar(1)});
  };
  reduction(
      "reduce_logsumexp",
      [](In in, const Attrs& a) {
        return Values{reduce_logsumexp(in[0], in[1], {attr<bool>(a, "keepdims")})};
      },
      log_sum_exp)
      .at_edge({given({4, 2}, {1000, 1000, -kInf, -kInf, kInf, 0, kNan, 0}), scalar(1)});
  reduction(
      "moments",
      [](In in, const Attrs& a) {
        const Moments both = moments(in[0], in[1], {attr<bool>(a, "keepdims")});
        return Values{both.mean, both.variance};
      },
      mean_and_variance);
  reduction(
      "l2_normalize", [](In in, const Attrs&) { return Values{l2_normalize(in[0], in[1])}; },
      [](const Call& c) {
        const Array squares = squares_of(c[0], c[1].ints());
        return generate(c[0].dims, [&](const Dims& i) {
          return c[0][i] / std::sqrt(std::max(squares[i], 1e-12));
        });
      })
      .at_edge({list({0, 0}), scalar(0)});
  reduction(
      "clip_by_norm", [](In in, const Attrs&) { return Values{clip_by_norm(in[0], 5, in[1])}; },
      [](const Call& c) {
        const Array squares = squares_of(c[0], c[1].ints());
        return generate(c[0].dims, [&](const Dims& i) {
          return c[0][i] * std::min(1.0, 5 / std::sqrt(squares[i]));
        });
      })
      .on({list({0, 0}), scalar(0)});
  t.function({.name = "clip_by_global_norm",
              .inputs = {{"a", kFloats}, {"b"}, {"limit"}},
              .expand =
                  [](In in, const Attrs&) {
                    const auto [all, norm] = clip_by_global_norm({in[0], {}, in[1]}, in[2]);
                    return Values{all[0].values, all[2].values, norm};
                  }},
             clipped_together)
      .on({any({3, 5}), any({}), scalar(2)})
      .on({any({3}), any({0}), scalar(100)})
      .at_edge({list({0, 0}), scalar(0), scalar(1)})
      .at_edge({list({kInf, 1}), scalar(0), scalar(1)});
  t.function({.name = "batch_normalization",
              .inputs = {ops::list_of("all", kFloats)},
              .expand =
                  [](In in, const Attrs&) {
                    NormalizationOptions options;
                    if (in.size() > 3) options = {.offset = in[3], .scale = in[4]};
                    return Values{batch_normalization(in[0], in[1], in[2], options)};
                  }},
             elementwise([](Elements x) {
               const double normal = (x[0] - x[1]) / std::sqrt(x[2] + 1e-3);
               return x.size() > 3 ? normal * x[4] + x[3] : normal;
             }))
      .on({any({4, 3}), any({3}), positive({3}), any({3}), any({})})
      .on({any({2, 5}), any({2, 1}), positive({2, 1})});
}

void add_elementwise(Subjects& t) {
  t.function({.name = "gelu",
              .inputs = {{"x", kFloats}},
              .attrs = {{"approximate", false}},
              .expand =
                  [](In in, const Attrs& a) {
                    return Values{gelu(in[0], {attr<bool>(a, "approximate")})};
                  }},
             [](const Call& c) {
               return elementwise([&](Elements e) {
                 const double x = e[0];
                 if (!c.attr<bool>("approximate"))
                   return x * std::erfc(-x / std::numbers::sqrt2) / 2;
                 const double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
                 return x / (1 + std::exp(-2 * inner));
               })(c);
             })
      .on({any({kOdd})})
      .on({any({kOdd})}, {{"approximate", true}})
      .on({any({0})});
  t.function(
       {.name = "sigmoid_cross_entropy",
        .inputs = {{"labels", kFloats}, {"logits"}},
        .expand = [](In in, const Attrs&) { return Values{sigmoid_cross_entropy(in[0], in[1])}; }},
       elementwise([](Elements x) {
         return x[0] * std::log1p(std::exp(-x[1])) + (1 - x[0]) * std::log1p(std::exp(x[1]));
       }))
      .on({between({kOdd}, 0, 1), any({kOdd})})
      .on({scalar(0.25), scalar(0)})
      .at_edge({list({0, 1, 0, 1}), list({200, 200, -200, -200})})
      .refuses("[3]", {any({2}), any({3})});
}

void add_arrays(Subjects& t) {
  for (const bool positions : {false, true}) {
    const auto build = [positions](In in, const Attrs& a) {
      const SortOptions options{attr<std::int64_t>(a, "axis"), attr<bool>(a, "descending")};
      return Values{positions ? argsort(in[0], options) : sort(in[0], options)};
    };
    const auto reference = [positions](const Call& c) {
      const int axis = c[0].axis(c.integer("axis"));
      const Array order = sorting_positions(c[0], axis, c.attr<bool>("descending"));
      return positions ? order : take_along(c[0], order, axis);
    };
    t.function({.name = positions ? "argsort" : "sort",
                .inputs = {{"x", graph::kNumbers}},
                .attrs = {{"axis", -1}, {"descending", false}},
                .expand = build},
               reference, Accuracy::kExact)
        .on({any({2, 19})})
        .on({any({4, 2, 3})}, {{"axis", -3}, {"descending", true}})
        .on({any({2, 0})}, {{"axis", 0}})
        .at_edge({list({1, kNan, -kInf, 1, kNan, kInf})})
        .refuses("2", {any({2, 3})}, {{"axis", 2}});
  }
  t.function({.name = "tensordot",
              .inputs = {{"x", graph::kSigned}, {"y"}},
              .attrs = {{"a", Dims()}, {"b", Dims()}},
              .expand =
                  [](In in, const Attrs& a) {
                    return Values{tensordot(ranked(in[0], 3), ranked(in[1], 2), attr<Dims>(a, "a"),
                                            attr<Dims>(a, "b"))};
                  }},
             tensor_product)
      .on({any({2, 3, 4}), any({4, 2})}, {{"a", Dims{-1}}, {"b", Dims{0}}})
      .on({any({2, 3, 4}), any({4, 2})}, {{"a", Dims{0, 2}}, {"b", Dims{1, 0}}})
      .on({any({2, 1, 2}), any({1, 3})})
      .on({any({2, 0, 1}), any({0, 3})}, {{"a", Dims{1}}, {"b", Dims{0}}})
      .refuses("[4,2]", {any({2, 1, 3}), any({4, 2})}, {{"a", Dims{2}}, {"b", Dims{0}}})
      .refuses("twice", {any({2, 1, 3}), any({2, 2})}, {{"a", Dims{0, 0}}, {"b", Dims{0, 1}}});
  t.function({.name = "boolean_mask",
              .inputs = {{"x"}, ops::own_type("mask", graph::kBools)},
              .attrs = {{"axis", 0}, {"rank", 1}},
              .expand =
                  [](In in, const Attrs& a) {
                    return Values{boolean_mask(in[0], ranked(in[1], attr<std::int64_t>(a, "rank")),
                                               attr<std::int64_t>(a, "axis"))};
                  }},
             masked, Accuracy::kExact)
      .data_dependent()
      .on({any({3, 2}), list({1, 0, 1})})
      .on({any({2, 3, 2, 2}), any({3, 2})}, {{"axis", 1}, {"rank", 2}})
      .on({any({2}), list({0, 0})})
      .refuses("[3,2]", {any({3, 2}), any({2})});
  t.function(
       {.name = "sequence_mask",
        .inputs = {ops::own_type("lengths", graph::kIndices),
                   {.name = "size",
                    .types = graph::kIndices,
                    .role = graph::Role::kStatic,
                    .list = true}},
        .expand =
            [](In in, const Attrs&) {
              return Values{in.size() > 1 ? sequence_mask(in[0], in[1]) : sequence_mask(in[0])};
            }},
       sequences)
      .data_dependent()
      .on({list({1, 0, 7, -1}), scalar(4)})
      .on({given({2, 1}, {3, 2})})
      .on({list({})});
}

}  // namespace

void add_composition_cases(Subjects& t) {
  add_statistics(t);
  add_elementwise(t);
  add_arrays(t);
}

}  // namespace shardloop::trial
