// Branches and loops.

#include <algorithm>
#include <functional>
#include <utility>

#include "core/dtypes.h"
#include "ops/control_flow.h"
#include "ops/rules.h"

namespace shardloop {

using graph::Access;
using graph::Node;
using graph::Region;

namespace ops {
namespace {

void define_region_op(OpTable& table, std::string_view name, graph::Form form,
                      graph::GradientRule gradient) {
  table.push_back({
      .name = name,
      .inputs = {list_of("input", graph::kHeld | TypeSet{DType::kResource}, false)},
      .infer = [](const OpUse&) -> ValueInfos {
        invalid("this op has regions; build it with cond, while_loop or replicate");
      },
      .gradient = std::move(gradient),
      .form = form,
  });
}

void expect_predicate(const Value& value) {
  if (value.dtype() == DType::kBool && value.shape().is_compatible_with({})) return;
  invalid("a condition must be a bool scalar, but {} is {}{}", value.name(), value.dtype(),
          value.shape());
}

ValueInfos infer_loop_row(const OpUse& op) {
  op.expect_rank(0, 1, Shape::kMaxRank);
  op.expect_rank(1, 0);
  const Shape row = merge_shapes(without_axis(op.shape(0), 0), op.attr<Shape>("row_shape"));
  return {{op.dtype(0), op.ints(2) ? op.as_shape(2) : row}};
}

// Rows of different shapes were padded to the largest.
Vals lower_loop_row(const Lowering& op) {
  const std::int64_t index = op.static_ints(1)[0];
  const Dims& dims = op.output_shape().dims();
  const Shape largest = without_axis(op.shape(0), 0);
  if (index < 0 || index >= op.shape(0)[0] ||
      !std::ranges::equal(dims, largest.dims(), std::less_equal())) {
    invalid("{} has no row {} of shape {}", op.shape(0), index, op.output_shape());
  }
  return {ir::slice(ir::pick(op[0], 0, index), Dims(dims.size(), 0), dims)};
}

// Adds a hidden first value that counts iterations, and ends the loop at `limit`.
Results counted_loop(const Graph& graph, const Operand& limit, const Condition& condition,
                     const Computation& body, const std::vector<Operand>& inputs,
                     std::vector<Shape> invariants, const graph::CallScope& scope) {
  const Value count = to_value(graph, limit, {}, "count");
  if (!is_index(count.dtype()) || !count.shape().is_compatible_with({})) {
    invalid("{}: the number of iterations must be an int32 or int64 scalar, not {}{}",
            scope.describe(), count.dtype(), count.shape());
  }
  std::vector<Operand> carried{constant(graph, 0, count.dtype())};
  carried.insert(carried.end(), inputs.begin(), inputs.end());
  if (!invariants.empty()) invariants.insert(invariants.begin(), Shape());
  const auto rest = [](const std::vector<Value>& all) {
    return std::vector<Value>(all.begin() + 1, all.end());
  };
  Results results = while_loop(
      graph,
      [&](const std::vector<Value>& all) {
        const Value more = all[0] < count;
        return condition ? logical_and(more, condition(rest(all))) : more;
      },
      [&](const std::vector<Value>& all) {
        Results next = body(rest(all));
        if (next.values.size() != inputs.size()) {
          invalid("{}: the loop carries {} values, but its body returns {}", scope.describe(),
                  inputs.size(), next.values.size());
        }
        next.values.insert(next.values.begin(), all[0] + 1);
        return next;
      },
      carried, {.shape_invariants = std::move(invariants)}, scope.prefix());
  results.values = rest(results.values);
  return results;
}

}  // namespace

void define_control_flow_ops(OpTable& table) {
  define_region_op(table, "If", graph::Form::kIf, if_gradient);
  define_region_op(table, "While", graph::Form::kWhile, while_gradient);
  define_region_op(table, "TPUReplicate", graph::Form::kReplicate, nullptr);
  table.push_back({
      .name = "_Arg",
      .attrs = {required("dtype", DType()), required("shape", Shape())},
      .infer = [](const OpUse& op) -> ValueInfos {
        return {{dtype_attr(op, "dtype", graph::kHeld), op.attr<Shape>("shape")}};
      },
      .gradient = no_gradient,
      .form = graph::Form::kParameter,
  });
  table.push_back({
      .name = "_LoopRow",
      .inputs = {{"stack"}, static_input("index"), static_input("shape")},
      .attrs = {required("row_shape", Shape())},
      .infer = infer_loop_row,
      .gradient = loop_row_gradient,
      .lower = lower_loop_row,
      .form = graph::Form::kLoopRow,
  });
}

Value add_parameter(const Graph& graph, DType dtype, const Shape& shape) {
  const Operation op = add_op(graph, "_Arg", {}, {{"dtype", dtype}, {"shape", shape}}, "arg");
  Access::data(graph).context.region->params.push_back(&Access::node(op));
  return op.output(0);
}

Region& build_region(const Graph& graph, const ValueInfos& params, const Computation& computation,
                     int replicas) {
  graph::GraphData& data = Access::data(graph);
  // The op that owns the region belongs to the line that asked for it, not to the last one inside.
  const graph::SourceLine source = data.source;
  Region& region = add_region(data);
  if (replicas > 0) region.replicas = replicas;
  const graph::InRegion inside(data, &region);
  std::vector<Value> values;
  for (const ValueInfo& param : params) {
    values.push_back(add_parameter(graph, param.dtype, param.shape));
  }
  finish_region(data, computation(values));
  data.source = source;
  return region;
}

Node& add_if(const Value& predicate, Region& if_true, Region& if_false, std::string_view name) {
  expect_predicate(predicate);
  if (if_true.results.size() != if_false.results.size()) {
    invalid("one branch returns {} values, and the other {}", if_true.results.size(),
            if_false.results.size());
  }
  ValueInfos outputs;
  for (std::size_t i = 0; i < if_true.results.size(); ++i) {
    const ValueInfo& a = if_true.results[i].info();
    const ValueInfo& b = if_false.results[i].info();
    if (a.dtype != b.dtype) {
      invalid("result {} is {} in one branch, and {} in the other", i, a.dtype, b.dtype);
    }
    outputs.push_back({a.dtype, common_shape(a.shape, b.shape)});
  }
  return add_region_node(Access::data(predicate.graph()), find_op("If"), {Access::edge(predicate)},
                         {&if_true, &if_false}, outputs, name);
}

Node& add_while(const Graph& graph, const std::vector<Value>& inputs, Region& condition,
                Region& body, std::string_view name) {
  expect_predicate(Access::value(condition.results[0]));
  if (body.results.size() != inputs.size()) {
    invalid("the loop carries {} values, but its body returns {}", inputs.size(),
            body.results.size());
  }
  ValueInfos outputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const ValueInfo& carried = outputs.emplace_back(*body.params[i]->outputs[0]);
    const ValueInfo& next = body.results[i].info();
    if (!inputs[i].shape().is_compatible_with(carried.shape)) {
      invalid("{} has shape {}, which does not fit its invariant, {}", inputs[i].name(),
              inputs[i].shape(), carried.shape);
    }
    if (next.dtype != carried.dtype || !next.shape.is_compatible_with(carried.shape)) {
      invalid("{} enters the loop as {}{}, but the body returns {}{}{}", inputs[i].name(),
              carried.dtype, carried.shape, next.dtype, next.shape,
              next.dtype == carried.dtype ? "; give shape_invariants to let it change" : "");
    }
  }
  outputs.push_back({DType::kInt64, {}});
  return add_region_node(Access::data(graph), find_op("While"), Access::edges(inputs),
                         {&condition, &body}, outputs, name);
}

Results results_of(Node& node, std::size_t begin, std::size_t end) {
  Results results = Access::operation(node);
  for (std::size_t i = begin; i < end; ++i) {
    results.values.push_back(Access::value({&node, static_cast<int>(i)}));
  }
  return results;
}

}  // namespace ops

Results cond(const Value& predicate, const Branch& if_true, const Branch& if_false,
             const Name& name) {
  const Graph graph = predicate.graph();
  const graph::CallScope scope(graph, name, "cond");
  if (!if_true || !if_false) invalid("{}: both branches are needed", scope.describe());
  const Value flag = ops::to_value(graph, predicate);
  Region& first = ops::build_region(graph, {}, [&](const auto&) { return if_true(); });
  Region& second = ops::build_region(graph, {}, [&](const auto&) { return if_false(); });
  try {
    return ops::results_of(ops::add_if(flag, first, second, scope.prefix()), 0,
                           first.results.size());
  } catch (const Error& error) {
    scope.blame(error);
  }
}

Results while_loop(const Graph& graph, const Condition& condition, const Computation& body,
                   const std::vector<Operand>& inputs, const WhileOptions& options,
                   const Name& name) {
  const graph::CallScope scope(graph, name, "while");
  const std::vector<Shape>& invariants = options.shape_invariants;
  if (!condition || !body) invalid("{}: a condition and a body are needed", scope.describe());
  if (!invariants.empty() && invariants.size() != inputs.size()) {
    invalid("{}: {} shape invariants were given for {} values", scope.describe(), invariants.size(),
            inputs.size());
  }
  if (options.maximum_iterations) {
    return ops::counted_loop(graph, *options.maximum_iterations, condition, body, inputs,
                             invariants, scope);
  }
  std::vector<Value> values;
  graph::ValueInfos params;
  for (const Operand& input : inputs) {
    const Value& value = values.emplace_back(ops::to_value(graph, input));
    params.push_back(
        {value.dtype(), invariants.empty() ? value.shape() : invariants[params.size()]});
  }
  Region& test = ops::build_region(graph, params, [&](const auto& all) { return condition(all); });
  Region& step = ops::build_region(graph, params, body);
  try {
    return ops::results_of(ops::add_while(graph, values, test, step, scope.prefix()), 0,
                           values.size());
  } catch (const Error& error) {
    scope.blame(error);
  }
}

Results repeat(const Graph& graph, const Operand& count, const Computation& body,
               const std::vector<Operand>& inputs, const Name& name) {
  const graph::CallScope scope(graph, name, "while");
  if (!body) invalid("{}: a body is needed", scope.describe());
  return ops::counted_loop(graph, count, nullptr, body, inputs, {}, scope);
}

}  // namespace shardloop
