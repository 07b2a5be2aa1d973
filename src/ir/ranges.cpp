#include "ir/ranges.h"

#include <algorithm>
#include <unordered_set>
#include <vector>

#include "core/dtypes.h"
#include "core/tensors.h"

namespace shardloop::ir {
namespace {

using Intervals = std::vector<Interval>;

bool has_limits(const Type& type) {
  return (is_integer(type.dtype) || type.dtype == DType::kBool) && !type.is_dynamic();
}

Interval hull(Interval a, Interval b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

Interval truth(bool always, bool never) { return {always ? 1 : 0, never ? 0 : 1}; }

Interval limits_of_constant(const Tensor& tensor) {
  if (tensor.size() == 0) return {0, 0};
  if (is_index(tensor.dtype())) {
    const auto [low, high] = std::ranges::minmax(index_values(tensor));
    return {low, high};
  }
  if (tensor.size() > 1) return Interval::of(tensor.dtype());
  const auto value = static_cast<std::int64_t>(element_as_double(tensor, 0));
  return {value, value};
}

// Sums, differences and products are extreme at the corners.
Interval at_corners(Prim prim, Interval a, Interval b) {
  std::optional<Interval> all;
  for (const std::int64_t x : {a.low, a.high}) {
    for (const std::int64_t y : {b.low, b.high}) {
      std::int64_t z = 0;
      if (prim == Prim::kAdd && __builtin_add_overflow(x, y, &z)) return {};
      if (prim == Prim::kSub && __builtin_sub_overflow(x, y, &z)) return {};
      if (prim == Prim::kMul && __builtin_mul_overflow(x, y, &z)) return {};
      all = hull(all.value_or(Interval{z, z}), {z, z});
    }
  }
  return *all;
}

Interval of_pair(Prim prim, Interval a, Interval b) {
  const bool equal = a.low == b.high && a.high == b.low;
  const bool apart = a.high < b.low || b.high < a.low;
  switch (prim) {
    case Prim::kAdd:
    case Prim::kSub:
    case Prim::kMul: return at_corners(prim, a, b);
    case Prim::kFloorDiv:
      return a.low >= 0 && b.low > 0 ? Interval{a.low / b.high, a.high / b.low} : Interval();
    case Prim::kFloorMod: return b.low > 0 ? Interval{0, b.high - 1} : Interval();
    case Prim::kMax:
    case Prim::kOr: return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case Prim::kMin:
    case Prim::kAnd: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Prim::kEq: return truth(equal, apart);
    case Prim::kNe: return truth(apart, equal);
    case Prim::kLt: return truth(a.high < b.low, a.low >= b.high);
    case Prim::kLe: return truth(a.high <= b.low, a.low > b.high);
    default: return {};
  }
}

Interval unwrapped_limits(const Program& program, const Instr& instr, const Intervals& x) {
  const auto positions = [](std::int64_t count) {
    return Interval{0, std::max<std::int64_t>(count - 1, 0)};
  };
  const Type& result = program.type(instr.results[0]);
  if (instr.prim == Prim::kIota) return positions(result.shape.elements());
  if (instr.prim == Prim::kArgReduce || instr.prim == Prim::kTopK) {
    return positions(program.type(instr.operands[0]).shape[1]);
  }
  if (x.empty() || !has_limits(program.type(instr.operands[0]))) return {};
  switch (instr.prim) {
    case Prim::kCast:
    case Prim::kReshape:
    case Prim::kBroadcast:
    case Prim::kTranspose:
    case Prim::kSlice:
    case Prim::kGather:
    case Prim::kDistribute:
    case Prim::kCollect:
    case Prim::kPartition:
    case Prim::kConvert: return x[0];
    case Prim::kConcat: {
      Interval all = x[0];
      for (const Interval part : x) all = hull(all, part);
      return all;
    }
    case Prim::kNeg: return at_corners(Prim::kSub, {0, 0}, x[0]);
    case Prim::kNot: return {1 - x[0].high, 1 - x[0].low};
    case Prim::kSelect: return hull(x[1], x[2]);
    case Prim::kCheckRange: {
      const Interval both{std::max(x[0].low, instr.ints[0]),
                          std::min(x[0].high, instr.ints[1] - 1)};
      return both.low <= both.high ? both : Interval{0, 0};
    }
    default: return x.size() == 2 ? of_pair(instr.prim, x[0], x[1]) : Interval();
  }
}

// The limits of the first result, given those of the operands. What may overflow wraps around.
Interval limits_after(const Program& program, const Instr& instr, const Intervals& operands) {
  const Interval all = Interval::of(program.type(instr.results[0]).dtype);
  const Interval found = unwrapped_limits(program, instr, operands);
  return all.contains(found) ? found : all;
}

// The instructions of a loop's body that its single integers and bools come from, in order.
std::vector<const Instr*> counting_part(const Program& program, const Block& body) {
  std::unordered_set<ValueId> needed;
  for (const ValueId result : body.results) {
    if (program.type(result).shape.elements() == 1) needed.insert(result);
  }
  std::vector<const Instr*> part;
  for (std::int64_t i = std::ssize(body.instrs) - 1; i >= 0; --i) {
    const Instr& instr = *body.instrs[i];
    if (instr.results.size() != 1 || !instr.blocks.empty()) continue;
    if (!needed.contains(instr.results[0]) || !has_limits(program.type(instr.results[0]))) continue;
    needed.insert(instr.operands.begin(), instr.operands.end());
    part.push_back(&instr);
  }
  std::ranges::reverse(part);
  return part;
}

}  // namespace

Interval Interval::of(DType dtype) {
  using Int32 = std::numeric_limits<std::int32_t>;
  switch (dtype) {
    case DType::kBool: return {0, 1};
    case DType::kUInt8: return {0, std::numeric_limits<std::uint8_t>::max()};
    case DType::kInt32: return {Int32::min(), Int32::max()};
    default: return {};
  }
}

Interval Ranges::find(ValueId value, int depth) {
  // Unrolled programs get deep. Those who ask in the program's order never come near this.
  constexpr int kDeepest = 64;
  if (const auto found = known_.find(value); found != known_.end()) return found->second;
  const Type& type = program_->type(value);
  if (!has_limits(type)) return Interval::of(type.dtype);
  if (program_->is_constant(value)) {
    return known_[value] = limits_of_constant(program_->values[value].constant);
  }
  const Instr* def = program_->def(value);
  if (def == nullptr || !def->blocks.empty() || def->results.size() > 1) {
    return Interval::of(type.dtype);
  }
  if (depth > kDeepest) return Interval::of(type.dtype);
  Intervals operands;
  operands.reserve(def->operands.size());
  for (const ValueId operand : def->operands) operands.push_back(find(operand, depth + 1));
  return known_[value] = limits_after(*program_, *def, operands);
}

std::optional<Trips> Ranges::trips(const Instr& loop) {
  if (const auto found = loops_.find(&loop); found != loops_.end()) return found->second;
  return loops_[&loop] = follow(loop);
}

std::optional<Trips> Ranges::follow(const Instr& loop) {
  const Block& body = loop.blocks[0];
  // What one step has found. Whatever else the body defines may be anything.
  std::unordered_map<ValueId, Interval> step;
  const auto forget = [&](const ValueIds& values) {
    for (const ValueId value : values) step[value] = Interval::of(program_->type(value).dtype);
  };
  forget(body.params);
  for (const Instr* instr : body.instrs) forget(instr->results);
  const auto now = [&](ValueId value) {
    const auto found = step.find(value);
    return found != step.end() ? found->second : of(value);
  };

  std::vector<std::size_t> places;
  Intervals carried;
  for (std::size_t i = 0; i < body.params.size(); ++i) {
    const Type& type = program_->type(body.params[i]);
    if (!has_limits(type) || type.shape.elements() != 1) continue;
    places.push_back(i);
    carried.push_back(of(loop.operands[i]));
  }
  const std::vector<const Instr*> part = counting_part(*program_, body);
  Intervals entered = carried;
  Intervals operands;
  Trips trips{.exact = true};
  // The predicate comes first.
  for (; carried[0].high > 0; ++trips.count) {
    if (trips.count == kMostTrips) return std::nullopt;
    trips.exact = trips.exact && carried[0].low > 0;
    for (std::size_t i = 0; i < places.size(); ++i) {
      step[body.params[places[i]]] = carried[i];
      entered[i] = hull(entered[i], carried[i]);
    }
    for (const Instr* instr : part) {
      operands.clear();
      for (const ValueId operand : instr->operands) operands.push_back(now(operand));
      step[instr->results[0]] = limits_after(*program_, *instr, operands);
    }
    for (std::size_t i = 0; i < places.size(); ++i) carried[i] = now(body.results[places[i]]);
  }
  for (std::size_t i = 0; i < places.size(); ++i) {
    known_[body.params[places[i]]] = entered[i];
    if (loop.results.empty()) continue;
    known_[loop.results[places[i]]] = trips.exact ? carried[i] : hull(entered[i], carried[i]);
  }
  return trips;
}

}  // namespace shardloop::ir
