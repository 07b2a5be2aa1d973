#include "backend/hlo/module.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "backend/hlo/emitter.h"
#include "compiler/passes.h"
#include "core/errors.h"
#include "core/shapes.h"
#include "core/tensors.h"
#include "ir/print.h"
#include "ir/verify.h"

namespace shardloop::hlo {
namespace {

using ir::Instr;
using ir::Prim;
using ir::ValueId;

// Larger constants are arguments, which are neither printed nor parsed.
constexpr std::int64_t kMostInlineBytes = 1024;

bool is_held_by_devices(const ir::Type& type) {
  return !type.is_dynamic() && type.dtype != DType::kString && type.dtype != DType::kResource;
}

using Rule = Hlos (*)(const Site&);

template <Hlo (*kRule)(const Site&)>
Hlos one_result(const Site& op) {
  return {kRule(op)};
}

Hlos only_checked(const Site& /*op*/) { return {}; }

// Null for what only the host can do. Each primitive after the element-wise ones has to be named.
Rule rule_for(Prim prim) {
  if (is_elementwise(prim)) return one_result<lower_elementwise>;
  switch (prim) {
    case Prim::kReshape:
    case Prim::kBroadcast:
    case Prim::kTranspose:
    case Prim::kSlice:
    case Prim::kConcat:
    case Prim::kIota:
    case Prim::kCheckRange:
    case Prim::kConvert: return one_result<lower_layout>;
    case Prim::kReduce: return one_result<lower_reduce>;
    case Prim::kArgReduce: return one_result<lower_arg_reduce>;
    case Prim::kMatMul: return [](const Site& op) { return Hlos{lower_matmul(op)}; };
    case Prim::kFunction: return one_result<lower_function>;
    case Prim::kScan: return one_result<lower_scan>;
    case Prim::kTopK: return one_result<lower_top_k>;
    case Prim::kScatter:
    case Prim::kScatterAdd: return one_result<lower_scatter>;
    case Prim::kConvolve:
    case Prim::kConvolveInput:
    case Prim::kConvolveFilter: return [](const Site& op) { return Hlos{lower_convolution(op)}; };
    case Prim::kMaxPool: return one_result<lower_max_pool>;
    case Prim::kMaxUnpool: return one_result<lower_max_unpool>;
    case Prim::kGather: return one_result<lower_gather>;
    case Prim::kRandom: return one_result<lower_random>;
    case Prim::kRecur: return lower_recur;
    case Prim::kRecurBack: return lower_recur_back;
    case Prim::kDistribute: return one_result<lower_distribute>;
    case Prim::kCollect: return one_result<lower_collect>;
    case Prim::kAllReduce: return one_result<lower_all_reduce>;
    case Prim::kPartition: return one_result<lower_partition>;
    case Prim::kIf: return lower_if;
    case Prim::kWhile: return lower_while;
    case Prim::kAssert:
    case Prim::kConverge: return only_checked;
    default: return nullptr;
  }
}

// What keeps `instr` itself off a device, if anything does.
std::string obstacle(const ir::Program& program, const Instr& instr) {
  if (rule_for(instr.prim) == nullptr) {
    return fmt::format("{} runs only on the host",
                       instr.prim == Prim::kCall ? instr.text : to_string(instr.prim));
  }
  if (instr.prim == Prim::kAssert) {
    return fits_status(program, instr) ? "" : "a device cannot report this assertion's data";
  }
  for (const ir::ValueIds* values : {&instr.operands, &instr.results}) {
    for (const ValueId value : *values) {
      if (is_held_by_devices(program.type(value))) continue;
      return fmt::format("a device cannot hold {}", to_string(program.type(value)));
    }
  }
  return {};
}

bool is_splat(const Tensor& tensor) {
  const std::size_t size = size_of(tensor.dtype());
  return tensor.size() > 0 &&
         std::memcmp(tensor.bytes(), tensor.bytes() + size, (tensor.size() - 1) * size) == 0;
}

Tensor compact_constant(Emitter& emitter, ValueId id) {
  const Tensor& tensor = emitter.program.values[id].constant;
  const DType dtype = compact_type(emitter, id);
  return dtype == tensor.dtype() ? tensor
                                 : index_tensor(dtype, tensor.shape(), index_values(tensor));
}

// Records who uses each value, and lists the constants that are too large for the text.
void survey(Emitter& emitter, const ir::Block& block, ir::ValueIds& large) {
  const ir::Program& program = emitter.program;
  const auto use = [&](ValueId value, const Instr* user) {
    std::vector<const Instr*>& users = emitter.users[value];
    users.push_back(user);
    const ir::Type& type = program.type(value);
    if (users.size() == 1 && program.is_constant(value) && is_held_by_devices(type) &&
        type.bytes() > kMostInlineBytes && !is_splat(program.values[value].constant)) {
      large.push_back(value);
    }
  };
  for (const Instr* instr : block.instrs) {
    if (const std::string why = obstacle(program, *instr); !why.empty()) {
      fail(ErrorCode::kUnimplemented, "{}: it cannot be lowered to StableHLO: {}",
           program.origins[instr->origin], why);
    }
    emitter.lowered.insert(instr);
    for (const ValueId operand : instr->operands) use(operand, instr);
    for (const ir::Block& inner : instr->blocks) survey(emitter, inner, large);
  }
  for (const ValueId result : block.results) use(result, nullptr);
}

// Outside the module, a value of replicas always has their axis.
TensorType outer_type(const Emitter& emitter, ValueId id) {
  const ir::Type& type = emitter.program.type(id);
  if (!is_held_by_devices(type)) {
    fail(ErrorCode::kUnimplemented, "a device cannot hold {}", to_string(type));
  }
  if (type.replicas == 1) return emitter.type_of(id);
  return {type.dtype, joined({type.replicas / emitter.options.spread.devices}, type.shape.dims())};
}

void add_arguments(Emitter& emitter, const ir::Block& block, const ir::ValueIds& large,
                   const std::string& sharding) {
  const std::vector<int>& aliases = emitter.options.aliases;
  for (int i = 0; i < std::ssize(block.params); ++i) {
    std::string attributes = sharding;
    if (const auto found = std::ranges::find(aliases, i); found != aliases.end()) {
      attributes += fmt::format("{}tf.aliasing_output = {} : i32", sharding.empty() ? "" : ", ",
                                found - aliases.begin());
    }
    const ValueId id = block.params[i];
    emitter.values[id] = reshape(emitter.writer.argument(outer_type(emitter, id), attributes),
                                 emitter.type_of(id).dims);
    if (emitter.program.type(id).replicas > 1) {
      emitter.values[id] = among_groups(emitter, emitter.values[id]);
    }
  }
  for (const ValueId id : large) {
    if (emitter.values.contains(id)) continue;
    const Tensor& tensor = emitter.module.constants.emplace_back(compact_constant(emitter, id));
    emitter.values[id] = emitter.writer.argument({tensor.dtype(), tensor.shape().dims()}, sharding);
  }
}

}  // namespace

Dims Emitter::lead(int replicas) const {
  const int devices = options.spread.devices;
  ensure(replicas == 1 || replicas % devices == 0, "each device holds as many replicas");
  return replicas > devices ? Dims{replicas / devices} : Dims();
}

TensorType Emitter::type_of(ValueId id) const {
  const ir::Type& type = program.type(id);
  return {type.dtype, joined(lead(type.replicas), type.shape.dims())};
}

DType compact_type(Emitter& emitter, ValueId id) {
  const DType dtype = emitter.program.type(id).dtype;
  const bool fits =
      dtype == DType::kInt64 && ir::Interval::of(DType::kInt32).contains(emitter.ranges.of(id));
  return fits ? DType::kInt32 : dtype;
}

Hlo Emitter::compact(ValueId id) {
  if (const auto found = values.find(id); found != values.end()) {
    return convert(found->second, compact_type(*this, id));
  }
  ensure(program.is_constant(id), "a block uses only its own values and constants");
  // It is written again for each use, since the last may have been in a region that has ended.
  const Tensor tensor = compact_constant(*this, id);
  if (!is_splat(tensor)) return writer.constant(tensor);
  const Tensor one = tensor.reshaped({tensor.size()}).rows(0, 1).reshaped({});
  return repeat(writer.constant(one), tensor.shape().dims());
}

const Instr* Emitter::def(ValueId id, Prim prim) const {
  const Instr* instr = program.def(id, prim);
  return lowered.contains(instr) ? instr : nullptr;
}

const Instr* Emitter::only_user(ValueId id) const {
  const auto found = users.find(id);
  return found != users.end() && found->second.size() == 1 ? found->second[0] : nullptr;
}

void Emitter::lower(const Instr& instr) {
  writer.set_origin(program.origins[instr.origin]);
  const Site op{*this, instr, lead(instr.replicas)};
  if (instr.blocks.empty() && may_fail(*this, instr, active.has_value())) add_check(op);
  if (instr.results.size() == 1 && instr.blocks.empty() && op.result().elements() == 0) {
    values[instr.results[0]] = writer.full(op.result(), 0);
    return;
  }
  const Hlos results = rule_for(instr.prim)(op);
  for (std::size_t i = 0; i < instr.results.size(); ++i) {
    ensure(results[i].dims == type_of(instr.results[i]).dims, "a rule gives its result's shape");
    values[instr.results[i]] = results[i];
  }
}

TensorType Site::result() const {
  return {compact_type(emitter, instr.results[0]), emitter.type_of(instr.results[0]).dims};
}

void prepare(ir::Program& program, compiler::Evaluator evaluator, bool optimize) {
  compiler::prune(program);
  if (optimize) {
    compiler::fold(program, evaluator);
    compiler::simplify(program, evaluator);
    compiler::merge(program);
    compiler::trim_recurrences(program);
  }
  ir::verify(program);
}

bool runs_on_device(const ir::Program& program, const Instr& instr) {
  return obstacle(program, instr).empty() &&
         std::ranges::all_of(instr.blocks, [&](const ir::Block& block) {
           return std::ranges::all_of(
               block.instrs, [&](const Instr* inner) { return runs_on_device(program, *inner); });
         });
}

Spread spread_over(const ir::Program& program, int available) {
  int replicas = 0;
  std::int64_t parts = 1;
  for_each_instr(program.main, [&](const Instr& instr) {
    if (instr.replicas > 1) replicas = std::gcd(replicas, instr.replicas);
    if (instr.prim == Prim::kPartition && parts <= available) {
      parts = std::lcm(parts, product(instr.ints, 0, std::ssize(instr.ints)));
    }
  });
  Spread spread{.devices = std::max(std::min(replicas, available), 1)};
  while (replicas % spread.devices != 0) --spread.devices;
  if (parts == 1 || parts > available / spread.devices) return spread;
  return {.partitions = spread.devices * static_cast<int>(parts), .groups = spread.devices};
}

Module emit_module(const ir::Program& program, const ir::Block& block,
                   const ModuleOptions& options) {
  Module module;
  Emitter emitter{program, options, module};
  Writer& writer = emitter.writer;
  ir::ValueIds large;
  survey(emitter, block, large);
  const std::string sharding =
      options.spread.partitions > 1 ? "mhlo.sharding = \"{replicated}\"" : "";
  add_arguments(emitter, block, large, sharding);

  const TensorType status{DType::kInt32, {kStatusSize}};
  // Asked of every instruction, since this also follows the loops in order.
  const auto fallible = std::ranges::count_if(
      block.instrs, [&](const Instr* instr) { return may_fail(emitter, *instr, false); });
  module.gives_status = options.takes_status || fallible > 0;
  std::vector<std::size_t> chosen;
  if (module.gives_status) {
    emitter.status =
        Status{options.takes_status ? writer.argument(status, sharding) : writer.full(status, 0)};
    for (std::size_t i = 0; i < options.aliases.size(); ++i) {
      const int alias = options.aliases[i];
      if (alias >= 0 && !protect(emitter, block.results[i], block.params[alias])) {
        chosen.push_back(i);
      }
    }
  }
  for (const Instr* instr : block.instrs) emitter.lower(*instr);

  writer.set_origin({});
  Hlos results;
  for (const ValueId result : block.results) results.push_back(emitter.value(result));
  if (module.gives_status) {
    const Hlo well = emitter.all_is_well();
    for (const std::size_t i : chosen) {
      results[i] = select(well, results[i], emitter.value(block.params[options.aliases[i]]));
    }
    results.push_back(emitter.status->words);
  }
  for (std::size_t i = 0; i < block.results.size(); ++i) {
    results[i] = reshape(results[i], outer_type(emitter, block.results[i]).dims);
  }
  module.text =
      writer.finish(results, sharding,
                    fmt::format("mhlo.num_replicas = {} : i32, mhlo.num_partitions = {} : i32",
                                options.spread.devices, options.spread.partitions));
  return module;
}

}  // namespace shardloop::hlo
