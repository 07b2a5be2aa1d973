#include "backend/cpu/kernels/passes.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "backend/cpu/kernels/formulas.h"
#include "backend/cpu/kernels/stored_types.h"
#include "core/errors.h"

namespace shardloop::cpu {
namespace {

constexpr int kNone = -1;

// A formula, as data.
struct Pattern {
  int operand = kNone;  // Set for a leaf.
  int result = kNone;
  Prim prim = Prim::kCast;
  std::vector<Pattern> parts;
  unsigned splats = 0;

  template <int kIndex>
  static Pattern of(formulas::In<kIndex>) {
    return {.operand = kIndex};
  }
  template <Prim kPrim, class... Operands>
  static Pattern of(formulas::Op<kPrim, Operands...>) {
    return {.prim = kPrim, .parts = {of(Operands())...}};
  }
  template <int kIndex, class Step>
  static Pattern of(formulas::Keep<kIndex, Step>) {
    Pattern pattern = of(Step());
    pattern.result = kIndex;
    return pattern;
  }
  template <class Formula, class... Splats>
  static Pattern of(formulas::Fixed<Formula, Splats...> fixed) {
    Pattern pattern = of(Formula());
    pattern.splats = formulas::kSplats<decltype(fixed)>;
    return pattern;
  }
  template <class... Formulas>
  static std::vector<Pattern> of(formulas::List<Formulas...>) {
    return {of(formulas::Keep<0, Formulas>())...};
  }
};

// For one element, in the unit of `Kernel::work`.
std::int64_t work_of(Prim prim, DType dtype) {
  if (dtype == DType::kString) return 160;
  const std::int64_t words = size_of(dtype) == 8 ? 2 : 1;
  switch (prim) {
    case Prim::kSqrt:
    case Prim::kDiv: return 10 * words;
    case Prim::kFloorDiv:
    case Prim::kFloorMod:
    case Prim::kPow: return 200;
    default: return (prim >= Prim::kExp && prim <= Prim::kSigmoid ? 32 : 3) * words;
  }
}

Call::Loop loop_of(Prim prim, DType from, DType to) {
  if (from == DType::kComplex128 && to == from) {
    return prim == Prim::kSelect ? wide_select_loop() : wide_copy_loop();
  }
  if (prim == Prim::kCast) {
    const Call::Loop stored = from == to ? nullptr : stored_cast_loop(from, to);
    return stored != nullptr ? stored : cast_loop(from, to);
  }
  for (const auto find : {arithmetic_loop, math_loop, plain_loop}) {
    if (const Call::Loop loop = find(prim, from)) return loop;
  }
  return nullptr;
}

// Covers the steps with passes, from the last step to the first.
class Selector {
 public:
  Selector(const ir::Fusion& fusion, const std::vector<Passes::Value>& values)
      : fusion_(fusion),
        values_(values),
        inputs_(static_cast<int>(fusion.inputs.size())),
        users_(values.size()),
        covered_(values.size()) {
    const int end = static_cast<int>(values.size());
    for (int value = inputs_; value < end; ++value) {
      for (const int argument : step(value).arguments) users_[argument].push_back(value);
    }
    for (const int output : fusion.outputs) users_[output].push_back(end);
    if (fusion.reduction) users_[fusion.reduction->argument].push_back(end);
  }

  std::vector<Pass> select() {
    std::vector<Pass> passes;
    for (root_ = static_cast<int>(values_.size()) - 1; root_ >= inputs_; --root_) {
      if (covered_[root_]) continue;
      std::optional<Pass> formula = find_formula();
      passes.push_back(formula ? std::move(*formula) : single_step());
    }
    std::ranges::reverse(passes);
    return passes;
  }

 private:
  struct Match {
    std::vector<int> operands;
    std::vector<int> results;
    std::vector<int> steps;
  };

  const ir::Fusion::Step& step(int value) const { return fusion_.steps[value - inputs_]; }

  Pass single_step() const {
    const auto& [prim, dtype, arguments] = step(root_);
    const DType from = values_[arguments.back()].dtype;
    const Call::Loop loop = loop_of(prim, from, dtype);
    if (loop == nullptr) {
      fail(ErrorCode::kInternal, "no kernel computes {} of {} as {}", to_string(prim), from, dtype);
    }
    return {loop, arguments, {root_}, work_of(prim, from)};
  }

  std::optional<Pass> find_formula() {
    static const std::vector<Pattern> patterns = Pattern::of(formulas::All());
    for (int index = 0; index < std::ssize(patterns); ++index) {
      Match match;
      if (!fits(patterns[index], root_, match)) continue;
      if (patterns[index].splats != 0 && patterns[index].splats != splats_of(match)) continue;
      std::int64_t work = 0;
      for (const int value : match.steps) {
        covered_[value] = true;
        work += work_of(step(value).prim, DType::kFloat32);
      }
      return Pass{formula_loop(index), std::move(match.operands), std::move(match.results), work};
    }
    return std::nullopt;
  }

  unsigned splats_of(const Match& match) const {
    unsigned splats = 0;
    for (std::size_t i = 0; i < match.operands.size(); ++i) {
      if (values_[match.operands[i]].splat) splats |= 1U << i;
    }
    return splats;
  }

  static bool bind(std::vector<int>& bound, int index, int value) {
    if (index >= std::ssize(bound)) bound.resize(index + 1, kNone);
    if (bound[index] == kNone) bound[index] = value;
    return bound[index] == value;
  }

  // The formula runs where its root was, so until then nothing else may need a step inside it.
  bool can_cover(const Pattern& pattern, int value) const {
    if (value == root_) return true;
    const std::vector<int>& users = users_[value];
    return !covered_[value] && values_[value].splat == values_[root_].splat &&
           (users.size() == 1 || (pattern.result != kNone && users[1] > root_));
  }

  bool fits(const Pattern& pattern, int value, Match& match) const {
    if (pattern.operand != kNone) {
      return values_[value].dtype == DType::kFloat32 &&
             bind(match.operands, pattern.operand, value);
    }
    if (value < inputs_ || step(value).prim != pattern.prim || !can_cover(pattern, value)) {
      return false;
    }
    if (pattern.result != kNone) bind(match.results, pattern.result, value);
    match.steps.push_back(value);
    const std::vector<int>& arguments = step(value).arguments;
    if (pattern.prim == Prim::kAdd || pattern.prim == Prim::kMul) {
      Match attempt = match;
      if (!all_fit(pattern, arguments, attempt)) {
        return all_fit(pattern, {arguments[1], arguments[0]}, match);
      }
      match = std::move(attempt);
      return true;
    }
    return all_fit(pattern, arguments, match);
  }

  bool all_fit(const Pattern& pattern, const std::vector<int>& arguments, Match& match) const {
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (!fits(pattern.parts[i], arguments[i], match)) return false;
    }
    return true;
  }

  const ir::Fusion& fusion_;
  const std::vector<Passes::Value>& values_;
  int inputs_;
  std::vector<std::vector<int>> users_;  // In order.
  std::vector<bool> covered_;
  int root_ = 0;
};

}  // namespace

Passes::Passes(const ir::Fusion& fusion, const std::vector<DType>& input_dtypes) {
  for (std::size_t i = 0; i < input_dtypes.size(); ++i) {
    values.push_back({input_dtypes[i], fusion.inputs[i].is_splat()});
  }
  for (const ir::Fusion::Step& step : fusion.steps) {
    const auto is_splat = [&](int argument) { return values[argument].splat; };
    values.push_back({step.dtype, std::ranges::all_of(step.arguments, is_splat)});
  }
  passes = Selector(fusion, values).select();

  const auto copy_of = [&](int value) {
    const DType dtype = values[value].dtype;
    const int copy = static_cast<int>(values.size());
    values.push_back({dtype, false});
    passes.push_back(
        {loop_of(Prim::kCast, dtype, dtype), {value}, {copy}, work_of(Prim::kCast, dtype)});
    return copy;
  };
  for (const int value : fusion.outputs) {
    const bool own = value >= std::ssize(input_dtypes) && !values[value].splat &&
                     std::ranges::count(outputs, value) == 0;
    outputs.push_back(own ? value : copy_of(value));
  }
  if (fusion.reduction) {
    const int value = fusion.reduction->argument;
    reduced = values[value].splat ? copy_of(value) : value;
  }
}

}  // namespace shardloop::cpu
