// A device cannot stop at a failure, so it notes the first in a status: the check's number from 1,
// the replica, and then what the message needs.

#include <algorithm>
#include <cstring>
#include <limits>
#include <span>
#include <utility>

#include "backend/hlo/emitter.h"
#include "core/dtypes.h"
#include "core/errors.h"
#include "core/shapes.h"
#include "ir/failures.h"

namespace shardloop::hlo {
namespace {

using ir::Prim;

constexpr std::int64_t kStatusHeader = 2;
// As many as a tensor prints.
constexpr std::int64_t kReportedElements = 8;

std::int64_t words_per_element(DType dtype) { return size_of(dtype) == 8 ? 2 : 1; }

std::int64_t reported_elements(const Shape& shape) {
  return std::min(shape.elements(), kReportedElements);
}

// The bytes of each element, widened to whole words.
Hlo as_words(const Hlo& elements) {
  Writer& writer = *elements.writer;
  const std::int64_t count = elements.elements();
  Hlo x = reshape(elements, {count});
  if (size_of(x.dtype) == 8) {
    return reshape(writer.op("bitcast_convert", {x}, {DType::kInt32, {count, 2}}), {2 * count});
  }
  if (x.dtype == DType::kFloat32) x = writer.op("bitcast_convert", {x}, {DType::kInt32, {count}});
  if (x.dtype == DType::kBFloat16) x = writer.op("bitcast_convert", {x}, {DType::kUInt16, {count}});
  return convert(x, DType::kInt32);
}

// Notes a failure if any of `bad` holds. `data` gives what to report of the first that does, from
// its position among all of them and its replica's on this device.
void note_failure(const Site& op, Hlo bad, Check check,
                  FunctionRef<Hlos(const Hlo& position, const Hlo& replica)> data) {
  Emitter& emitter = op.emitter;
  Writer& writer = op.writer();
  const bool per_replica = op.instr.replicas > 1;
  if (per_replica && emitter.active && op.instr.prim != Prim::kConverge) {
    bad = bad & broadcast(*emitter.active, bad.dims, axes_between(0, op.first_axis()));
  }
  const std::int64_t count = bad.elements();
  const std::int64_t own = op.lead.empty() ? 1 : op.lead[0];
  const Hlo order = iota(writer, {position_type(count + 1), {count}}, 0);
  const Hlo first =
      reduce(Prim::kMin, select(reshape(bad, {count}), order, integer_like(order, count)), {0});
  const Hlo replica =
      convert(map("divide", {first, integer_like(first, count / own)}), DType::kInt32);

  check.prim = op.instr.prim;
  check.ints = op.instr.ints;
  check.text = op.instr.text;
  check.origin = emitter.program.origins[op.instr.origin];
  check.replicas = op.instr.replicas;
  emitter.module.checks.push_back(std::move(check));
  const std::int64_t number = emitter.options.first_check + std::ssize(emitter.module.checks);
  Hlos words{as_words(integer_like(replica, number)),
             as_words(per_replica ? device_number(emitter) * integer_like(replica, own) + replica
                                  : replica)};
  for (const Hlo& datum : data(first, replica)) words.push_back(as_words(datum));
  Hlo record = concat(words, 0);
  record = pad(record, 0, 0, kStatusSize - record.dims[0], integer_like(replica, 0));

  Status& status = *emitter.status;
  const Hlo is_first =
      compare(pick(status.words, 0, 0), "EQ", 0) & compare(first, "LT", integer_like(first, count));
  status.words = select(is_first, record, status.words);
  status.local = status.local || per_replica;
}

// Reports the position of the first bad element within its replica's value, and the element.
void check_elements(const Site& op, const Hlo& x, const Hlo& bad) {
  const Shape& shape = op.type(0).shape;
  note_failure(op, bad, {.data = {{.dtype = DType::kInt64, .shape = shape}}},
               [&](const Hlo& position, const Hlo&) {
                 const Hlo within =
                     map("remainder", {position, integer_like(position, shape.elements())});
                 const Hlo element = slice_at(reshape(x, {x.elements()}), 0, position, 1);
                 return Hlos{convert(within, DType::kInt64), convert(element, DType::kInt64)};
               });
}

void check_bounds(const Site& op) {
  const Hlo x = op.compact(0);
  const ir::Interval all = ir::Interval::of(x.dtype);
  const std::int64_t low = op.instr.ints[0];
  const std::int64_t high = op.instr.ints[1];
  Hlo bad = op.writer().full({DType::kBool, x.dims}, low > all.high || high <= all.low ? 1 : 0);
  if (low > all.low && low <= all.high) bad = bad | compare(x, "LT", integer_like(x, low));
  if (high > all.low && high <= all.high) bad = bad | compare(x, "GE", integer_like(x, high));
  check_elements(op, x, bad);
}

void check_assertion(const Site& op) {
  const ir::Program& program = op.emitter.program;
  Check check;
  for (int i = 1; i < op.operand_count(); ++i) {
    check.data.push_back(
        {program.values[op.instr.operands[i]].constant, op.type(i).dtype, op.type(i).shape});
  }
  note_failure(op, ~op[0], check, [&](const Hlo&, const Hlo& replica) {
    Hlos data;
    for (int i = 1; i < op.operand_count(); ++i) {
      const Shape& shape = op.type(i).shape;
      if (program.is_constant(op.instr.operands[i]) || shape.elements() == 0) continue;
      const Hlo x = op.emitter.value(op.instr.operands[i]);
      const Hlo rows = reshape(x, {x.elements() / shape.elements(), shape.elements()});
      data.push_back(slice_at(slice(rows, 1, 0, reported_elements(shape)), 0, replica, 1));
    }
    return data;
  });
}

std::int64_t int64_at(const std::int32_t* words) {
  std::int64_t value = 0;
  std::memcpy(&value, words, sizeof(value));
  return value;
}

// Only their first elements are filled in, since only those are printed.
std::vector<Tensor> reported_data(const Check& check, const std::int32_t* words) {
  std::vector<Tensor> data;
  for (const Check::Datum& datum : check.data) {
    if (datum.constant.has_value()) {
      data.push_back(datum.constant);
      continue;
    }
    Tensor& tensor = data.emplace_back(datum.dtype, datum.shape);
    const std::size_t size = size_of(datum.dtype);
    for (std::int64_t i = 0; i < reported_elements(datum.shape); ++i) {
      std::memcpy(tensor.bytes() + i * size, words, size);
      words += words_per_element(datum.dtype);
    }
  }
  return data;
}

[[noreturn]] void throw_for(const Check& check, int replica, const std::int32_t* words) {
  switch (check.prim) {
    case Prim::kCheckRange:
      ir::fail_range(check.text, check.data[0].shape, int64_at(words), int64_at(words + 2),
                     check.ints[0], check.ints[1]);
    case Prim::kPow: ir::fail_negative_power(int64_at(words + 2));
    case Prim::kAssert: ir::fail_assertion(check.text, check.ints, reported_data(check, words));
    case Prim::kConverge: ir::fail_to_converge(replica);
    default: ir::fail_division();
  }
}

}  // namespace

bool fits_status(const ir::Program& program, const ir::Instr& assertion) {
  std::int64_t words = kStatusHeader;
  for (std::size_t i = 0; i < assertion.operands.size(); ++i) {
    const ir::Type& type = program.type(assertion.operands[i]);
    if (program.is_constant(assertion.operands[i])) continue;
    if (type.is_dynamic() || type.dtype == DType::kString || is_stored_only(type.dtype))
      return false;
    if (i > 0) words += reported_elements(type.shape) * words_per_element(type.dtype);
  }
  return words <= kStatusSize;
}

bool may_fail(Emitter& emitter, const ir::Instr& instr, bool diverged) {
  const auto range = [&](int i) { return emitter.ranges.of(instr.operands[i]); };
  const auto has_integers = [&] {
    const ir::Type& type = emitter.program.type(instr.operands[0]);
    return is_integer(type.dtype) && type.shape.elements() > 0;
  };
  switch (instr.prim) {
    case Prim::kCheckRange:
      return has_integers() && (range(0).low < instr.ints[0] || range(0).high >= instr.ints[1]);
    case Prim::kFloorDiv:
    case Prim::kFloorMod: return has_integers() && range(1).contains({0, 0});
    case Prim::kPow: return has_integers() && range(1).low < 0;
    case Prim::kAssert: return range(0).low == 0;
    case Prim::kConverge: return diverged;
    default: break;
  }
  // Following a loop narrows the ranges inside it.
  if (instr.prim == Prim::kWhile) emitter.ranges.trips(instr);
  bool any = false;
  for (const ir::Block& block : instr.blocks) {
    for (const ir::Instr* inner : block.instrs) {
      any = may_fail(emitter, *inner, diverged || instr.replicas > 1) || any;
    }
  }
  return any;
}

void add_check(const Site& op) {
  switch (op.instr.prim) {
    case Prim::kCheckRange: check_bounds(op); break;
    case Prim::kAssert: check_assertion(op); break;
    case Prim::kConverge:
      note_failure(op, ~*op.emitter.active, {}, [](const Hlo&, const Hlo&) { return Hlos(); });
      break;
    default: {
      const Hlo y = op.compact(1);
      check_elements(op, y, compare(y, op.instr.prim == Prim::kPow ? "LT" : "EQ", 0));
    }
  }
}

// Of several failures, that of the earliest check counts, and then that of the lowest device.
Hlo Emitter::all_is_well() {
  const int devices = options.spread.devices;
  if (std::exchange(status->local, false) && devices > 1) {
    const Hlo all = from_all_devices(*this, reshape(status->words, {1, kStatusSize}));
    const Hlo numbers = pick(all, 1, 0);
    const Hlo last = integer_like(numbers, std::numeric_limits<std::int32_t>::max());
    const Hlo keys = select(compare(numbers, "EQ", 0), last, numbers);
    const Hlo earliest = compare(keys, "EQ", repeat(reduce(Prim::kMin, keys, {0}), keys.dims));
    const Hlo device = reduce(Prim::kMin, select(earliest, iota(writer, keys, 0), last), {0});
    status->words = reshape(slice_at(all, 0, device, 1), {kStatusSize});
  }
  return compare(pick(status->words, 0, 0), "EQ", 0);
}

void throw_if_failed(const std::vector<Check>& checks, const Tensor& status) {
  const std::span<const std::int32_t> words = status.data<std::int32_t>();
  ensure(std::ssize(words) == kStatusSize && words[0] >= 0 && words[0] <= std::ssize(checks),
         "a status names one of the checks");
  if (words[0] == 0) return;
  const Check& check = checks[words[0] - 1];
  const int replica = words[1];
  try {
    throw_for(check, replica, words.data() + kStatusHeader);
  } catch (const Error& error) {
    if (check.origin.empty()) throw;
    const bool on_one = check.replicas > 1 && check.prim != Prim::kConverge;
    throw_with_context(
        error, on_one ? fmt::format("{} on replica {}", check.origin, replica) : check.origin);
  }
}

}  // namespace shardloop::hlo
