#include "compiler/op_lowerer.h"

#include <algorithm>
#include <limits>
#include <map>
#include <new>
#include <utility>

#include "core/errors.h"
#include "core/tensors.h"
#include "graph/build.h"
#include "shardloop/ops.h"

namespace shardloop {

using graph::Lowering;
using graph::OpDef;
using graph::ValueInfo;
using ir::Val;
using ir::Vals;

namespace {

// A random op's step and replica follow its inputs.
int input_count(const OpDef& def, std::size_t values) {
  return static_cast<int>(values) - (def.random ? 2 : 0);
}

ValueInfo info_of(const Tensor& tensor, bool is_static) {
  return ValueInfo::of(tensor,
                       is_static ? std::numeric_limits<std::int64_t>::max() : ValueInfo::kMaxInts);
}

bool is_pure(const OpDef& def) {
  return !def.effect && !def.random && def.queue_use == 0 &&
         std::ranges::none_of(def.inputs, graph::is_write, &graph::InputDef::role);
}

// The outputs as constants, if the shape rule has worked them all out. This folds shape arithmetic.
Vals known_outputs(const Lowering& op) {
  Vals constants;
  for (const ValueInfo& output : op.outputs) {
    if (!output.ints || std::ssize(*output.ints) != output.shape.elements()) return {};
    Dims values;
    for (const auto& value : *output.ints) {
      if (!value) return {};
      values.push_back(*value);
    }
    constants.push_back(op.builder->constant(index_tensor(output.dtype, output.shape, values)));
  }
  return constants;
}

}  // namespace

bool ir::OpCall::is_static(int index, int count) const {
  const int inputs = input_count(*def, count);
  return index < inputs && def->input(index, inputs).role == graph::Role::kStatic;
}

namespace compiler {

bool OpLowerer::is_foldable(Val value) const {
  return builder_->program().values[value.id()].foldable;
}

Tensor OpLowerer::evaluate(Val value) {
  const ir::Program& program = builder_->program();
  const auto known = [&](ir::ValueId id) -> const Tensor* {
    if (program.is_constant(id)) return &program.values[id].constant;
    const auto found = evaluated_.find(id);
    return found == evaluated_.end() ? nullptr : &found->second;
  };
  for (ir::ValueIds pending{value.id()}; !pending.empty();) {
    const ir::ValueId id = pending.back();
    if (known(id) != nullptr) {
      pending.pop_back();
      continue;
    }
    const ir::Instr& instr = *program.def(id);
    std::vector<Tensor> operands;
    for (const ir::ValueId operand : instr.operands) {
      if (const Tensor* tensor = known(operand)) {
        operands.push_back(*tensor);
      } else {
        pending.push_back(operand);
      }
    }
    if (pending.back() == id) evaluated_.emplace(id, evaluator_(program, instr, operands));
  }
  return *known(value.id());
}

Vals OpLowerer::apply(const OpDef& def, const Attrs& attrs, const Vals& values, int replicas) {
  const int count = input_count(def, values.size());
  graph::ValueInfos infos;
  std::vector<Tensor> constants(count);
  bool ready = true;
  for (int i = 0; i < count; ++i) {
    const bool is_static = def.input(i, count).role == graph::Role::kStatic;
    if (builder_->program().is_constant(values[i].id()) || (is_static && is_foldable(values[i]))) {
      constants[i] = evaluate(values[i]);
      infos.push_back(info_of(constants[i], is_static));
    } else {
      infos.push_back({values[i].dtype(), values[i].shape()});
      ready = ready && !is_static && !values[i].type().is_dynamic();
    }
  }
  Lowering op{graph::OpUse(def, attrs, std::move(infos)), builder_, values, std::move(constants)};
  op.outputs = op.infer();
  op.replicas = replicas;

  if (is_pure(def)) {
    if (Vals known = known_outputs(op); !known.empty()) return known;
  }
  // An op with both rules is lowered where it can be, and otherwise spared a compilation.
  if (!def.host || (def.lower && ready)) {
    if (!ready && !def.takes_dynamic) return defer(op);
    return def.lower ? def.lower(op) : expand(op);
  }
  if (!is_pure(def) || !std::ranges::all_of(values, [&](Val v) { return is_foldable(v); })) {
    return defer(op);
  }
  std::vector<Tensor> inputs;
  for (const Val value : values) inputs.push_back(evaluate(value));
  Vals outputs;
  for (const Tensor& output : run_on_host(def, attrs, inputs)) {
    outputs.push_back(builder_->constant(output));
  }
  return outputs;
}

Vals OpLowerer::expand(const Lowering& op) {
  const Graph scratch;
  std::vector<Value> inputs;
  std::map<const graph::Node*, Vals> lowered;
  for (int i = 0; i < op.input_count(); ++i) {
    inputs.push_back(op.constants[i].has_value()
                         ? add_op(scratch, "Const", {}, {{"value", op.constants[i]}}).output(0)
                         : placeholder(scratch, op.dtype(i), op.shape(i)));
    lowered[graph::Access::edge(inputs.back()).node] = {op[i]};
  }
  const graph::Edges outputs = graph::Access::edges(op.def().expand(inputs, op.attrs()));
  const auto values_of = [&](const graph::Edges& edges) {
    Vals values;
    for (const graph::Edge edge : edges) values.push_back(lowered.at(edge.node)[edge.index]);
    return values;
  };
  std::vector<graph::Node*> roots(outputs.size());
  std::ranges::transform(outputs, roots.begin(), &graph::Edge::node);
  for (const graph::Node* node : dependencies(std::move(roots))) {
    if (lowered.contains(node)) continue;
    ensure(node->def->form == graph::Form::kPlain && node->writes().empty(),
           "a composite expands to plain ops without state");
    lowered[node] = apply(*node->def, node->attrs, values_of(node->inputs), op.replicas);
  }
  return values_of(outputs);
}

Vals OpLowerer::defer(const Lowering& op) {
  std::vector<ir::Type> types;
  for (const ValueInfo& output : op.outputs) types.push_back({output.dtype, output.shape});
  for (int i = 0; i < op.input_count(); ++i) {
    if (is_write(op.input_def(i).role)) types.push_back({op.dtype(i), op.shape(i)});
  }
  auto call = std::make_shared<ir::OpCall>();
  call->def = &op.def();
  call->attrs = op.attrs();
  const bool effect = op.def().effect;
  const bool on_each = effect && !op.attrs().contains("once_for_all_replicas");
  return builder_->emit({.prim = ir::Prim::kCall,
                         .operands = ids_of(op.values),
                         .ints = {effect ? 1 : 0},
                         .text = std::string(op.def().name),
                         .call = std::move(call),
                         .replicas = on_each ? std::max(op.replicas, 1) : 1},
                        types);
}

ir::Program lower_call(const ir::OpCall& call, const std::vector<Tensor>& inputs,
                       Evaluator evaluator) {
  ir::Program program;
  ir::Builder builder(program);
  const int count = static_cast<int>(inputs.size());
  Vals values;
  for (int i = 0; i < count; ++i) {
    const Val param = builder.new_value({inputs[i].dtype(), inputs[i].shape()});
    program.main.params.push_back(param.id());
    values.push_back(call.is_static(i, count) ? builder.constant(inputs[i].clone()) : param);
  }
  std::ranges::rotate(program.main.params, program.main.params.begin() + call.changed);
  program.state.resize(call.changed, {.written = true});
  program.main.results =
      ids_of(OpLowerer(builder, evaluator).apply(*call.def, call.attrs, values, 0));
  return program;
}

std::vector<Tensor> run_on_host(const OpDef& def, const Attrs& attrs,
                                const std::vector<Tensor>& inputs, graph::RunState* run) {
  const int count = input_count(def, inputs.size());
  graph::ValueInfos infos(count);
  for (int i = 0; i < count; ++i) {
    infos[i] = info_of(inputs[i], def.input(i, count).role == graph::Role::kStatic);
  }
  const graph::OpUse op(def, attrs, std::move(infos), run);
  op.infer();
  try {
    return def.host(op, inputs);
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::kResourceExhausted, "out of memory for its working space");
  }
}

}  // namespace compiler
}  // namespace shardloop
