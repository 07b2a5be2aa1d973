#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/cases.h"

namespace shardloop::trial {
namespace {

using enum Accuracy;
using Elements = const std::vector<double>&;
using Domain = Input (*)(Sizes);

Reference giving(DType dtype, const Reference& reference) {
  return [=](const Call& c) { return reference(c)[0].as(dtype); };
}

Reference of_one(double (*f)(double)) {
  return elementwise([f](Elements x) { return f(x[0]); });
}

Reference of_two(double (*f)(double, double)) {
  return elementwise([f](Elements x) { return f(x[0], x[1]); });
}

bool takes_floats(const Subject& subject) {
  return subject.def.inputs.back().types.contains(DType::kFloat32);
}

Subject& unary(Subjects& t, std::string_view type, const Reference& reference,
               Accuracy accuracy = kRelative, Domain domain = any) {
  Subject& subject = t.op(type, reference, accuracy);
  subject.on({domain({kOdd})}).on({domain({})}).on({domain({2, 0})});
  if (!takes_floats(subject)) return subject;
  return subject.at_edge({list({kNan,  kInf,   -kInf, 0,  -0.0, 1,  -1,  0.5, -0.5, 1.5,  -2.5, 6,
                                1e-20, -1e-20, 1e-4,  20, -20,  80, -80, 1e3, -1e3, 1e30, -1e30})});
}

Subject& binary(Subjects& t, std::string_view type, const Reference& reference,
                Accuracy accuracy = kExact, Domain x = any, Domain y = any) {
  Subject& subject = t.op(type, reference, accuracy);
  subject.on({x({kOdd}), y({kOdd})})
      .on({x({2, 1, 3}), y({4, 1})})
      .on({x({}), y({5})})
      .on({x({0, 3}), y({})})
      .refuses("do not broadcast", {x({2, 3}), y({2})});
  if (!takes_floats(subject)) return subject;
  return subject.at_edge({given({8, 1}, {kNan, kInf, -kInf, 0, 1, -1, 2.5, -6}),
                          list({kNan, kInf, -kInf, 0, 1, -1, 0.5, -3, 2})});
}

void comparison(Subjects& t, std::string_view type, bool (*f)(double, double)) {
  binary(t, type, giving(DType::kBool, elementwise([f](Elements x) { return f(x[0], x[1]); })));
}

double floor_mod(double x, double y) {
  const double rest = std::fmod(x, y);
  return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

Array cast(const Call& c) { return c[0].as(c.attr<DType>("DstT")); }

void add_unary(Subjects& t) {
  unary(t, "Neg", of_one([](double x) { return -x; }), kExact);
  unary(t, "Abs", of_one(std::fabs), kExact);
  unary(t, "Sign", of_one([](double x) { return x > 0 ? 1 : (x < 0 ? -1 : x); }), kExact);
  unary(t, "Square", of_one([](double x) { return x * x; }), kExact);
  unary(t, "Sqrt", of_one(std::sqrt), kExact, positive)
      .refuses("must be float32 or", {any({2}).as(DType::kInt32)});
  unary(t, "Rsqrt", of_one([](double x) { return 1 / std::sqrt(x); }), kRelative, positive);
  unary(t, "Reciprocal", of_one([](double x) { return 1 / x; }), kExact, nonzero);
  unary(t, "Exp", of_one(std::exp));
  unary(t, "Log", of_one(std::log), kRelative, positive);
  unary(t, "Log1p", of_one(std::log1p), kRelative, positive);
  unary(t, "Sin", of_one(std::sin));
  unary(t, "Cos", of_one(std::cos));
  unary(t, "Tanh", of_one(std::tanh));
  unary(t, "Sigmoid", of_one([](double x) { return 1 / (1 + std::exp(-x)); }));
  unary(t, "Floor", of_one(std::floor), kExact);
  unary(t, "Ceil", of_one(std::ceil), kExact);
  unary(t, "LogicalNot", of_one([](double x) { return 1 - x; }), kExact);
  unary(t, "Relu", of_one([](double x) { return larger(x, 0); }), kExact);
  unary(t, "Softplus", of_one([](double x) { return x > 40 ? x : std::log1p(std::exp(x)); }));
  unary(t, "IsNan", giving(DType::kBool, elementwise([](Elements x) { return std::isnan(x[0]); })));
  unary(t, "IsFinite",
        giving(DType::kBool, elementwise([](Elements x) { return std::isfinite(x[0]); })));

  Subject& casts = t.op("Cast", cast);
  for (const DType to : {DType::kFloat32, DType::kFloat64, DType::kBFloat16, DType::kInt32,
                         DType::kInt64, DType::kBool}) {
    casts.on({between({kOdd}, -300, 300)}, {{"DstT", to}});
  }
  casts.on({between({kOdd}, 0, 250)}, {{"DstT", DType::kUInt8}})
      .at_edge({list({kNan, kInf, 0, -0.0, 0.25})}, {{"DstT", DType::kBool}})
      .at_edge({list({kNan, -kInf, 1 + 0x1p-8, 1 + 0x3p-8})}, {{"DstT", DType::kBFloat16}})
      .refuses("cannot be string", {any({2})}, {{"DstT", DType::kString}});
}

void add_binary(Subjects& t) {
  binary(t, "AddV2", of_two(plus))
      .at_edge({list({0x1p31 - 1, 255}), scalar(1)})
      .refuses("cast one of them", {any({2}), any({2}).as(DType::kInt32)});
  binary(t, "Add", of_two(plus));
  binary(t, "Sub", of_two([](double x, double y) { return x - y; }));
  binary(t, "Mul", of_two(times));
  binary(t, "RealDiv", of_two([](double x, double y) { return x / y; }), kExact, any, nonzero);
  binary(t, "FloorDiv", of_two([](double x, double y) { return std::floor(x / y); }), kExact, any,
         nonzero)
      .refuses("zero", {any({2}).as(DType::kInt32), list({1, 0}).as(DType::kInt32)});
  binary(t, "FloorMod", of_two(floor_mod), kExact, any, nonzero)
      .refuses("zero", {any({2}).as(DType::kInt64), list({1, 0}).as(DType::kInt64)});
  binary(t, "Pow", of_two(std::pow), kRelative, positive, positive)
      .at_edge({any({kOdd}), scalar(3)})
      .at_edge({any({3, 1}), list({0, 1, 2})})
      .refuses("negative", {any({2}).as(DType::kInt32), list({1, -1}).as(DType::kInt32)});
  binary(t, "Maximum", of_two(larger));
  binary(t, "Minimum", of_two(smaller));
  binary(t, "SquaredDifference", of_two([](double x, double y) { return (x - y) * (x - y); }),
         kAbsolute);
  binary(t, "LogicalAnd", of_two(smaller));
  binary(t, "LogicalOr", of_two(larger));
  comparison(t, "Equal", [](double x, double y) { return x == y; });
  comparison(t, "NotEqual", [](double x, double y) { return x != y; });
  comparison(t, "Less", [](double x, double y) { return x < y; });
  comparison(t, "LessEqual", [](double x, double y) { return x <= y; });
  comparison(t, "Greater", [](double x, double y) { return x > y; });
  comparison(t, "GreaterEqual", [](double x, double y) { return x >= y; });
}

// The defining series, with its tail taken as an integral and the first two corrections.
double polygamma(double order, double x) {
  constexpr int kTerms = 400;
  const long double s = order + 1;
  const long double far = static_cast<long double>(x) + kTerms;
  const long double term = std::pow(far, -s);
  long double sum = (order == 0 ? -std::log(far) : term * far / order) + term / 2 +
                    s * term / far * (1 - (s + 1) * (s + 2) / (60 * far * far)) / 12;
  for (int k = 0; k < kTerms; ++k) sum += std::pow(static_cast<long double>(x) + k, -s);
  return static_cast<double>(sum * std::pow(-1, s) * std::tgamma(s));
}

Input fractions(Sizes dims) { return between(dims, -0.9, 0.9); }

void add_special_functions(Subjects& t) {
  unary(t, "Erf", of_one(std::erf)).at_edge({between({999}, -5, 5)});
  unary(t, "Erfc", of_one(std::erfc));
  unary(t, "Expm1", of_one(std::expm1));
  unary(t, "Tan", of_one(std::tan), kRelative, fractions);
  unary(t, "Asin", of_one(std::asin), kRelative, fractions);
  unary(t, "Acos", of_one(std::acos), kRelative, fractions);
  unary(t, "Atan", of_one(std::atan));
  unary(t, "Sinh", of_one(std::sinh));
  unary(t, "Cosh", of_one(std::cosh));
  unary(t, "Asinh", of_one(std::asinh));
  unary(t, "Acosh", of_one(std::acosh), kRelative,
        [](Sizes dims) { return between(dims, 1.1, 4); });
  unary(t, "Atanh", of_one(std::atanh), kRelative, fractions);
  unary(t, "Lgamma", of_one(std::lgamma), kRelative, positive);
  t.op("Digamma", of_one([](double x) { return polygamma(0, x); }), kAbsolute)
      .on({positive({7})})
      .on({list({-0.25, -3.625, 40})})
      .on({any({0})})
      .at_edge({scalar(kNan)});
  // The order is a whole number, so there is no slope along it.
  t.op("Polygamma", of_two([](double n, double x) { return polygamma(std::round(n), x); }),
       kAbsolute)
      .on({given({3, 1}, {0, 1, 2}), list({0.75, 2.5, -1.375})})
      .on({scalar(5), scalar(3)})
      .on({scalar(1), any({0})});
  binary(t, "Atan2", of_two(std::atan2), kRelative, nonzero, nonzero);
  for (const std::string_view type : {"Round", "Rint"}) {
    unary(t, type, of_one(std::nearbyint), kExact)
        .at_edge(
            {list({2.5, 3.5, 0.49999997, 0x1p23 - 0.5, 0x1p23 + 1, 0x1p52 - 0.5, 0x1p52 + 1})});
  }
  unary(t, "IsInf", giving(DType::kBool, elementwise([](Elements x) { return std::isinf(x[0]); })));
}

void add_activations(Subjects& t) {
  unary(t, "Relu6", of_one([](double x) { return smaller(larger(x, 0), 6); }), kExact,
        [](Sizes dims) { return between(dims, -3, 9); });
  // Like TensorFlow's, these two subtract 1 from an exponential, and so lose digits near zero.
  const auto near_zero = [](Subject& subject) {
    subject.on({any({kOdd})}).on({any({})}).on({any({0})});
    subject.at_edge({list({kNan, kInf, -kInf, 0, -1e-4, -80})});
  };
  near_zero(t.op("Elu", of_one([](double x) { return x < 0 ? std::expm1(x) : x; }), kAbsolute));
  near_zero(t.op("Selu", of_one([](double x) {
                   return 1.0507009873554805 * (x < 0 ? 1.6732632423543772 * std::expm1(x) : x);
                 }),
                 kAbsolute));
  unary(t, "Softsign", of_one([](double x) { return x / (1 + std::abs(x)); }));
  const auto leaky = [](const Call& c) {
    return elementwise(
        [&](Elements x) { return x[0] > 0 ? x[0] : x[0] * c.attr<double>("alpha"); })(c);
  };
  unary(t, "LeakyRelu", leaky).on({any({9})}, {{"alpha", 1.5}});
}

void add_divisions(Subjects& t) {
  const Input zero = scalar(0).as(DType::kInt32);
  for (const std::string_view type : {"Div", "TruncateDiv"}) {
    binary(t, type, of_two([](double x, double y) { return x / y; }), kExact, any, nonzero)
        .refuses("zero", {any({2}).as(DType::kInt32), zero});
  }
  for (const std::string_view type : {"Mod", "TruncateMod"}) {
    binary(t, type, of_two(std::fmod), kExact, any, nonzero)
        .refuses("zero", {any({2}).as(DType::kInt32), zero});
  }
  binary(t, "DivNoNan", of_two([](double x, double y) { return y == 0 ? 0 : x / y; }), kExact, any,
         nonzero);
  binary(t, "MulNoNan", of_two([](double x, double y) { return y == 0 ? 0 : x * y; }));
  binary(t, "Xdivy", of_two([](double x, double y) { return x == 0 ? 0 : x / y; }), kExact, any,
         nonzero);
  binary(t, "Xlogy", of_two([](double x, double y) { return x == 0 ? 0 : x * std::log(y); }),
         kRelative, any, positive);
}

void add_bitwise(Subjects& t) {
  using Int = std::int64_t;
  const auto bitwise = [&](std::string_view type, Int (*f)(Int, Int)) {
    binary(t, type, elementwise([f](Elements x) {
             return static_cast<double>(f(static_cast<Int>(x[0]), static_cast<Int>(x[1])));
           }));
  };
  bitwise("BitwiseAnd", [](Int x, Int y) { return x & y; });
  bitwise("BitwiseOr", [](Int x, Int y) { return x | y; });
  bitwise("BitwiseXor", [](Int x, Int y) { return x ^ y; });
  unary(t, "Invert", of_one([](double x) { return -x - 1; }));
  for (const int direction : {1, -1}) {
    binary(t, direction > 0 ? "LeftShift" : "RightShift", [direction](const Call& c) {
      const double widest = 8.0 * size_of(c.dtype) - 1;
      return elementwise([&](Elements x) {
        return std::floor(x[0] * std::exp2(direction * std::clamp(x[1], 0.0, widest)));
      })(c);
    }).on({list({-1, 0}), scalar(100)});
  }
}

Array select_rows(const Call& c) {
  return generate(c[1].dims,
                  [&](const Dims& i) { return c[c[0][part(i, 0, c[0].rank())] != 0 ? 1 : 2][i]; });
}

void add_several(Subjects& t) {
  t.op("SelectV2", elementwise([](Elements x) { return x[0] != 0 ? x[1] : x[2]; }))
      .on({any({kOdd}), any({kOdd}), any({kOdd})})
      .on({any({4, 1}), any({3}), any({})})
      .on({any({}), any({2, 1}), any({1, 0})})
      .at_edge({list({1, 0, 1}), list({1, kNan, kInf}), list({kNan, 2, 3})})
      .refuses("do not broadcast", {any({2}), any({3}), any({3})});
  t.op("Select", select_rows)
      .on({any({3, 19}), any({3, 19}), any({3, 19})})
      .on({list({1, 0, 1}), any({3, 3}), any({3, 3})})
      .on({scalar(0), any({2}), any({2})})
      .on({any({0}), any({0, 2}), any({0, 2})})
      .refuses("fits neither", {any({3}), any({2, 3}), any({2, 3})})
      .refuses("must be equal", {any({2}), any({2}), any({})});
  t.op("ClipByValue", elementwise([](Elements x) { return larger(smaller(x[0], x[2]), x[1]); }))
      .on({any({kOdd}), scalar(1), scalar(2)})
      .on({any({2, 5}), any({2, 5}), positive({2, 5})})
      .on({any({0}), any({}), any({})})
      .at_edge({list({kNan, kInf, -kInf}), scalar(-1), scalar(1)})
      .refuses("broadcast", {any({}), any({2}), any({2})});
  t.op("ReluGrad", of_two([](double g, double x) { return x > 0 ? g : 0; }))
      .on({any({kOdd}), any({kOdd})})
      .at_edge({list({1, kInf, 3}), list({0, -1, kNan})})
      .refuses("must be equal", {any({2}), any({1})});
  t.op("AddN", elementwise([](Elements x) { return std::accumulate(x.begin(), x.end(), 0.0); }),
       kAbsolute)
      .on({any({kOdd}), any({kOdd}), any({kOdd})})
      .on({any({})})
      .on({any({0}), any({0})})
      .refuses("at least one", {})
      .refuses("must be equal", {any({2}), any({1})});
}

}  // namespace

void add_elementwise_cases(Subjects& t) {
  add_unary(t);
  add_binary(t);
  add_special_functions(t);
  add_activations(t);
  add_divisions(t);
  add_bitwise(t);
  add_several(t);
}

}  // namespace shardloop::trial
