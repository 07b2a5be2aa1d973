#include "exchange/graph_writer.h"

#include <algorithm>
#include <map>
#include <shared_mutex>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "core/errors.h"
#include "exchange/batch_function.h"
#include "exchange/expansions.h"
#include "exchange/node_defs.h"
#include "exchange/op_spellings.h"
#include "ops/control_flow.h"

namespace shardloop::exchange {
namespace {

using graph::Edge;
using graph::Edges;
using graph::Form;
using graph::Node;
using graph::Region;
using proto::NodeDef;

constexpr std::int64_t kLargeConstantElements = std::int64_t{1} << 18U;

bool is_reference_write(const Node& node) {
  const std::string_view type = node.def->name;
  return type == "Assign" || type == "AssignAdd" || type == "AssignSub";
}

// They matter to the compiler or to gradients, and give their first inputs.
bool is_annotation(const Node& node) {
  return node.def->name == "XlaSharding" || node.def->name == "_CustomGradient";
}

DType type_in_file(Edge edge) {
  while (edge.node->def->name == "Identity") edge = edge.node->inputs[0];
  return gives_named_handle(edge.node->def->name) ? DType::kResource : edge.info().dtype;
}

std::vector<DType> types_in_file(const Edges& edges) {
  std::vector<DType> dtypes(edges.size());
  std::ranges::transform(edges, dtypes.begin(), type_in_file);
  return dtypes;
}

// A batched function reaches variables and constants by itself.
Edges all_inputs_of(const Node& node) {
  const BatchedFunction* batched = batched_function_of(node);
  if (batched == nullptr) return node.inputs;
  Edges inputs(node.inputs.begin(), node.inputs.begin() + std::ssize(batched->region->params));
  inputs.insert(inputs.end(), batched->region->captures.begin(), batched->region->captures.end());
  return inputs;
}

std::unordered_set<const Node*> with_dependencies(const std::vector<Node*>& roots) {
  std::unordered_set<const Node*> found(roots.begin(), roots.end());
  std::vector<const Node*> waiting(roots.begin(), roots.end());
  const auto visit = [&](const Node* node) {
    if (found.insert(node).second) waiting.push_back(node);
  };
  while (!waiting.empty()) {
    const Node& node = *waiting.back();
    waiting.pop_back();
    for (const Edge input : all_inputs_of(node)) visit(input.node);
    std::ranges::for_each(node.control_inputs, visit);
  }
  return found;
}

// Whether the program has said more of a shape than follows from the inputs.
bool has_refined_shapes(const Node& node) {
  if (node.inputs.empty() || node.def->form != Form::kPlain) return false;
  graph::ValueInfos inputs;
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    if (is_state(node.role(i))) return false;
    inputs.push_back(node.inputs[i].info());
  }
  try {
    const graph::ValueInfos inferred = graph::OpUse(*node.def, node.attrs, inputs).infer();
    return !std::ranges::equal(inferred, node.outputs, [](const auto& plain, const auto& known) {
      return plain.shape == known->shape;
    });
  } catch (const Error&) {
    return false;  // An input was refined later, and a run will say that it does not fit.
  }
}

void note_shapes(const Node& node, NodeDef& def) {
  std::vector<Shape> shapes;
  shapes.reserve(node.outputs.size());
  for (const auto& output : node.outputs) shapes.push_back(output->shape);
  if (!shapes.empty()) set_attr(def, "_output_shapes", shapes);
}

// The top of the graph, or the inside of one function.
struct WrittenBody {
  NodeDefs* nodes;
  const Region* region = nullptr;
  std::map<Edge, std::string> names;
};

class GraphWriter {
 public:
  GraphWriter(graph::GraphData& graph, const GraphWriteOptions& options, proto::GraphDef& out)
      : graph_(graph), options_(options), out_(out) {}

  void write() {
    const auto needed = with_dependencies(options_.needed);
    TypeNames refused;
    // NOLINTNEXTLINE(bugprone-nondeterministic-pointer-iteration-order): the names are sorted.
    for (const Node* node : needed) refused.merge(TypeNames(faults_of(*node)));
    if (!refused.empty()) {
      fail(ErrorCode::kUnimplemented, "the model needs ops that cannot be written to a file: {}",
           listed(refused));
    }
    const auto wanted = with_dependencies(options_.only.value_or(std::vector<Node*>()));
    std::vector<Node*> chosen;
    std::unordered_set<const Node*> used = needed;
    for (Node& node : graph_.nodes) {
      if (node.region != nullptr) continue;
      if (options_.only && !wanted.contains(&node) && !needed.contains(&node)) continue;
      chosen.push_back(&node);
      if (!faults_of(node).empty()) continue;
      for (const Edge input : all_inputs_of(node)) used.insert(input.node);
    }
    WrittenBody top{out_.mutable_node()};
    for (Node* node : chosen) {
      const bool spared = options_.lean && node->def->name == "Const" && !used.contains(node) &&
                          node->outputs[0]->shape.elements() > kLargeConstantElements;
      if (spared || !faults_of(*node).empty()) {
        write_stand_in(*node, top);
      } else {
        write_node(*node, top);
      }
    }
    out_.mutable_versions()->set_producer(kGraphVersion);
  }

 private:
  // The kinds of op, in the node or its regions, that cannot be written.
  const TypeNames& faults_of(const Node& node) {
    if (const auto known = faults_.find(&node); known != faults_.end()) return known->second;
    TypeNames faults;
    std::vector<const Region*> regions(node.regions.begin(), node.regions.end());
    if (const BatchedFunction* batched = batched_function_of(node)) {
      regions.push_back(batched->region);
    } else if (node.def->form == Form::kReplicate) {
      if (node.regions[0]->replicas > 1) faults.insert("TPUReplicate (of several replicas)");
    } else if (needs_expansion(node)) {
      try {
        regions.push_back(expansions_[&node] = &expand(node, scratch_));
      } catch (const Error& error) {
        faults.insert(fmt::format("{} ({})", node.def->name, error.what()));
      }
    } else if (find_signature(node.def->name) == nullptr && !is_annotation(node) &&
               node.def->form != Form::kParameter) {
      faults.emplace(node.def->name);
    }
    for (const Edge input : all_inputs_of(node)) {
      const auto& exports = input.node->exports;
      if (!exports.empty() && input.index >= exports.front().output) {
        faults.insert(fmt::format("the gradient of {}", input.node->def->name));
      }
    }
    for (const Region* region : regions) {
      for (const Node* inner : region->live) faults.merge(TypeNames(faults_of(*inner)));
    }
    return faults_[&node] = std::move(faults);
  }

  std::string spare_name(const std::string& wanted) {
    std::string name = wanted;
    for (int n = 1; graph_.nodes_by_name.contains(name) || !spare_names_.insert(name).second; ++n) {
      name = fmt::format("{}_{}", wanted, n);
    }
    return name;
  }

  static NodeDef& start(WrittenBody& body, const std::string& name, std::string_view type) {
    NodeDef& def = *body.nodes->Add();
    def.set_name(name);
    def.set_op(std::string(type));
    return def;
  }

  static std::string output_name(const WrittenBody& body, const NodeDef& def, std::int64_t index) {
    if (body.region == nullptr) {
      return index == 0 ? def.name() : fmt::format("{}:{}", def.name(), index);
    }
    for (const Argument& one : find_signature(def.op())->outputs) {
      if (index < length_of(one, def)) return fmt::format("{}:{}:{}", def.name(), one.name, index);
      index -= length_of(one, def);
    }
    return {};  // An output that only a gradient uses.
  }

  static void add_inputs(NodeDef& def, const Edges& inputs, const WrittenBody& body) {
    for (const Edge input : inputs) def.add_input(body.names.at(input));
  }

  // Those outside a region already hold back the op that owns it.
  static void add_controls(NodeDef& def, const Node& node, const WrittenBody& body) {
    for (const Node* before : node.control_inputs) {
      if (before->region == body.region && before->def->form != Form::kParameter) {
        def.add_input("^" + before->name);
      }
    }
  }

  static void name_outputs(Node& node, const NodeDef& def, WrittenBody& body) {
    for (int i = 0; i < std::ssize(node.outputs); ++i) {
      body.names[{&node, i}] = output_name(body, def, i);
    }
  }

  std::string add_int64(WrittenBody& body, const std::string& name, std::int64_t value) {
    NodeDef& def = start(body, spare_name(name), "Const");
    set_attr(def, "dtype", DType::kInt64);
    set_attr(def, "value", Tensor::scalar(value));
    return output_name(body, def, 0);
  }

  // What uses it can still be run, by feeding it, and running it without fails.
  void write_stand_in(Node& node, WrittenBody& top) {
    const auto add_placeholder = [&](const std::string& name, const graph::ValueInfo& info) {
      NodeDef& def = start(top, name, "Placeholder");
      set_attr(def, "dtype", info.dtype);
      set_attr(def, "shape", info.shape);
      return &def;
    };
    if (node.outputs.size() == 1) {
      name_outputs(node, *add_placeholder(node.name, *node.outputs[0]), top);
      return;
    }
    std::vector<std::string> inputs;
    std::vector<DType> dtypes;
    for (std::size_t i = 0; i < std::max<std::size_t>(node.outputs.size(), 1); ++i) {
      const graph::ValueInfo info = node.outputs.empty() ? graph::ValueInfo() : *node.outputs[i];
      inputs.push_back(add_placeholder(spare_name(node.name + "/not_exported"), info)->name());
      dtypes.push_back(info.dtype);
    }
    NodeDef& def = start(top, node.name, "IdentityN");
    for (const std::string& input : inputs) def.add_input(input);
    set_attr(def, "T", dtypes);
    name_outputs(node, def, top);
  }

  void write_node(Node& node, WrittenBody& body) {
    if (node.def->form == Form::kParameter) return;
    NodeDef& def = write_any(node, body);
    add_controls(def, node, body);
    name_outputs(node, def, body);
  }

  NodeDef& write_any(Node& node, WrittenBody& body) {
    if (node.def->form == Form::kIf) return write_if(node, body);
    if (node.def->form == Form::kWhile) return write_while(node, body);
    if (node.def->form == Form::kReplicate) return write_call(node, *node.regions[0], body);
    if (const BatchedFunction* batched = batched_function_of(node)) {
      return write_batched(node, *batched, body);
    }
    if (is_reference_write(node)) return write_assignment(node, body);
    NodeDef& def = needs_expansion(node) ? write_expanded(node, body) : write_plain(node, body);
    if (options_.add_shapes || has_refined_shapes(node)) note_shapes(node, def);
    return def;
  }

  // All variables become resources, since only those can be used in a function.
  NodeDef& write_plain(const Node& node, WrittenBody& body) {
    NodeDef& def = start(body, node.name, node.def->name);
    Edges inputs = node.inputs;
    if (is_annotation(node)) {
      def.set_op("IdentityN");
      inputs.resize(node.outputs.size());
    } else if (def.op() == "ConcatV2" && inputs.size() == 2) {
      def.set_op("Identity");  // TensorFlow joins no fewer than two tensors.
      inputs.resize(1);
    } else {
      copy_attrs(node, def);
    }
    if (node.def->form == Form::kVariable) {
      if (def.op() == "VariableV2") set_attr(def, kReferenceAttr, true);
      def.set_op("VarHandleOp");
      set_attr(def, "shared_name", node.name);
    } else if (def.op() == "ParseExample") {
      set_attr(def, "Nsparse", std::int64_t{attr_of(def, "sparse_types").list().type_size()});
    }
    add_inputs(def, inputs, body);
    const std::vector<DType> given = types_in_file(inputs);
    const std::vector<DType> wanted = describe_inputs(def, *find_signature(def.op()), given);
    for (int i = 0; i < std::ssize(given); ++i) {
      if (given[i] == wanted[i]) continue;
      NodeDef& cast = start(body, spare_name(node.name + "/Cast"), "Cast");
      cast.add_input(def.input(i));
      set_attr(cast, "SrcT", given[i]);
      set_attr(cast, "DstT", wanted[i]);
      def.set_input(i, output_name(body, cast, 0));
    }
    describe_outputs(def, *find_signature(def.op()), node);
    return def;
  }

  static NodeDef& write_assignment(const Node& node, WrittenBody& body) {
    NodeDef& write = start(body, name_of_write(node), fmt::format("{}VariableOp", node.def->name));
    add_inputs(write, node.inputs, body);
    add_controls(write, node, body);
    set_attr(write, "dtype", node.outputs[0]->dtype);
    NodeDef& read = start(body, node.name, "ReadVariableOp");
    add_inputs(read, {node.inputs[0]}, body);
    read.add_input("^" + write.name());
    set_attr(read, "dtype", node.outputs[0]->dtype);
    return read;
  }

  struct WrittenFunction {
    proto::FunctionDef* def;
    WrittenBody body;

    std::string add_argument(DType dtype) const {
      auto& argument = *def->mutable_signature()->add_input_arg();
      argument.set_name(fmt::format("function_input_{}", def->signature().input_arg_size() - 1));
      argument.set_type(static_cast<proto::DataType>(dtype));
      return argument.name();
    }
    void add_arguments(const Edges& edges) {
      for (const Edge edge : edges) body.names[edge] = add_argument(type_in_file(edge));
    }
    void add_result(DType dtype, const std::string& source) const {
      auto& result = *def->mutable_signature()->add_output_arg();
      result.set_name(fmt::format("function_output_{}", def->signature().output_arg_size() - 1));
      result.set_type(static_cast<proto::DataType>(dtype));
      (*def->mutable_ret())[result.name()] = source;
    }
    void add_results(const Edges& edges) const {
      for (const Edge edge : edges) add_result(type_in_file(edge), body.names.at(edge));
    }
    void attach(NodeDef& caller, const std::string& attr) const {
      (*caller.mutable_attr())[attr].mutable_func()->set_name(def->signature().name());
    }
  };

  // It has the region's parameters as its first arguments.
  WrittenFunction start_function(const Region& region) {
    proto::FunctionDef* def = out_.mutable_library()->add_function();
    def->mutable_signature()->set_name(fmt::format("region_{}", out_.library().function_size()));
    def->mutable_signature()->set_is_stateful(true);
    WrittenFunction function{def, {def->mutable_node_def(), &region}};
    for (Node* param : region.params) function.add_arguments({{param, 0}});
    return function;
  }

  void fill_function(WrittenFunction& function) {
    const Region& region = *function.body.region;
    std::unordered_set<const Node*> awaited(region.params.begin(), region.params.end());
    for (const Edge result : region.results) awaited.insert(result.node);
    for (Node* node : region.live) {
      write_node(*node, function.body);
      for (const Edge input : node->inputs) awaited.insert(input.node);
    }
    for (const Node* node : region.live) {
      if (awaited.contains(node) && !node->def->effect && node->writes().empty()) continue;
      const std::string effect = fmt::format("effect_{}", function.def->control_ret_size());
      function.def->mutable_signature()->add_control_output(effect);
      (*function.def->mutable_control_ret())[effect] = node->name;
    }
    function.add_results(region.results);
  }

  void attach_function(NodeDef& caller, const std::string& attr, const Region& region,
                       const Edges& captures) {
    WrittenFunction function = start_function(region);
    function.add_arguments(captures);
    fill_function(function);
    function.attach(caller, attr);
  }

  NodeDef& write_if(const Node& node, WrittenBody& body) {
    NodeDef& def = start(body, node.name, "If");
    add_inputs(def, node.inputs, body);
    describe_inputs(def, *find_signature("If"), types_in_file(node.inputs));
    set_attr(def, "Tout", types_in_file(node.regions[0]->results));
    const Edges captures(node.inputs.begin() + 1, node.inputs.end());
    attach_function(def, "then_branch", *node.regions[0], captures);
    attach_function(def, "else_branch", *node.regions[1], captures);
    return def;
  }

  // The loop carries its own values, the count of iterations, and then what it captures.
  NodeDef& write_while(const Node& node, WrittenBody& body) {
    const auto split = node.inputs.begin() + std::ssize(node.regions[ops::kBody]->params);
    const Edges carried(node.inputs.begin(), split);
    const Edges captures(split, node.inputs.end());
    const std::string zero = add_int64(body, node.name + "/no_iterations", 0);
    NodeDef& def = start(body, node.name, "While");
    add_inputs(def, carried, body);
    def.add_input(zero);
    add_inputs(def, captures, body);

    std::vector<DType> dtypes = types_in_file(node.inputs);
    dtypes.insert(dtypes.begin() + std::ssize(carried), DType::kInt64);
    set_attr(def, "T", dtypes);
    std::vector<Shape> shapes;
    for (const Node* param : node.regions[ops::kBody]->params) {
      shapes.push_back(param->outputs[0]->shape);
    }
    shapes.emplace_back();
    for (const Edge capture : captures) shapes.push_back(capture.info().shape);
    set_attr(def, "output_shapes", shapes);

    for (const int which : {ops::kCondition, ops::kBody}) {
      WrittenFunction function = start_function(*node.regions[which]);
      const std::string count = function.add_argument(DType::kInt64);
      function.add_arguments(captures);
      fill_function(function);
      function.attach(def, which == ops::kBody ? "body" : "cond");
      if (which != ops::kBody) continue;
      const std::string one = add_int64(function.body, node.name + "/one_iteration", 1);
      NodeDef& sum = start(function.body, spare_name(node.name + "/iterations"), "AddV2");
      sum.add_input(count);
      sum.add_input(one);
      set_attr(sum, "T", DType::kInt64);
      function.add_result(DType::kInt64, output_name(function.body, sum, 0));
      function.add_results(captures);
    }
    return def;
  }

  NodeDef& write_call(const Node& node, const Region& region, WrittenBody& body) {
    NodeDef& def = start(body, node.name, "StatefulPartitionedCall");
    add_inputs(def, node.inputs, body);
    set_attr(def, "Tin", types_in_file(node.inputs));
    set_attr(def, "Tout", types_in_file(region.results));
    attach_function(def, "f", region,
                    {node.inputs.begin() + std::ssize(region.params), node.inputs.end()});
    return def;
  }

  NodeDef& write_expanded(const Node& node, WrittenBody& body) {
    NodeDef& def = write_call(node, *expansions_.at(&node), body);
    mark_own_op(node, def);
    return def;
  }

  NodeDef& write_batched(const Node& node, const BatchedFunction& batched, WrittenBody& body) {
    const Region& region = *batched.region;
    NodeDef& def = start(body, node.name, "BatchFunction");
    const Edges inputs = all_inputs_of(node);
    add_inputs(def, inputs, body);
    set_attr(def, "Tcaptured", types_in_file(region.captures));
    describe_inputs(def, *find_signature(def.op()), types_in_file(inputs));
    set_attr(def, "Tout", types_in_file(region.results));
    const BatchFunctionOptions& options = batched.options;
    set_attr(def, "num_batch_threads", options.threads);
    set_attr(def, "max_batch_size", options.max_rows);
    set_attr(def, "batch_timeout_micros", options.timeout_micros);
    set_attr(def, "max_enqueued_batches", options.max_waiting_batches);
    set_attr(def, "allowed_batch_sizes", options.allowed_rows);
    attach_function(def, "f", region, region.captures);
    return def;
  }

  graph::GraphData& graph_;
  const GraphWriteOptions& options_;
  proto::GraphDef& out_;
  Graph scratch_;
  std::unordered_map<const Node*, TypeNames> faults_;
  std::unordered_map<const Node*, const Region*> expansions_;
  std::unordered_set<std::string> spare_names_;
};

}  // namespace

void write_graph(const Graph& graph, const GraphWriteOptions& options, proto::GraphDef& out) {
  graph::GraphData& data = graph::Access::data(graph);
  const std::shared_lock lock(data.mutex);
  GraphWriter(data, options, out).write();
}

std::string name_of_write(const Node& node) {
  if (!is_reference_write(node)) return node.name;
  std::string name = node.name + kWriteEnding;
  while (node.graph->nodes_by_name.contains(name)) name += '_';
  return name;
}

}  // namespace shardloop::exchange
