#include "exchange/graph_reader.h"

#include <algorithm>
#include <optional>
#include <span>
#include <unordered_map>
#include <utility>

#include "core/log.h"
#include "exchange/batch_function.h"
#include "exchange/confinement.h"
#include "exchange/graph_file.h"
#include "exchange/node_defs.h"
#include "exchange/op_spellings.h"
#include "io/tensor_proto.h"
#include "ops/control_flow.h"
#include "ops/lookup_ops.h"
#include "ops/table.h"
#include "shardloop/ops.h"

namespace shardloop::exchange {
namespace {

using graph::Access;
using graph::Edge;
using graph::Edges;
using graph::Node;
using proto::NodeDef;

// Up to this version, a placeholder's empty shape meant that it was unknown.
constexpr int kLastVersionWithoutScalarPlaceholders = 21;

bool is_handle(Edge edge) { return edge.info().dtype == DType::kResource; }

[[noreturn]] void refuse_mapping(const std::string& name) {
  invalid("Attempted to map inputs that were not found in graph_def: {}", name);
}

// The top of the file, or one call of a function.
struct ReadBody {
  const NodeIndex* index;
  std::string prefix;
  int depth = 0;
  std::map<std::string, ReadNode, std::less<>> nodes;
};

class GraphReader {
 public:
  GraphReader(const Graph& graph, const proto::GraphDef& file, const GraphReadOptions& options)
      : graph_(graph), data_(Access::data(graph)), file_(file), options_(options) {}

  ReadGraph read() {
    for (const auto& input : options_.inputs) {
      if (file_.top().find(input.first) == nullptr) refuse_mapping(input.first);
    }
    const std::vector<PlannedNode> plan = file_.plan(options_);
    const NameScope root(graph_, "");
    ReadBody body{&file_.top(), options_.prefix};
    TypeNames left_out;
    for (const auto& [node, needed] : plan) {
      if (needed) {
        read_node(*node, body);
      } else {
        left_out.merge(try_node(*node, body));
      }
    }
    for (const auto& input : options_.inputs) {
      const auto found = body.nodes.find(node_name_of(input.first));
      if (found == body.nodes.end() || input.first.starts_with('^')) continue;
      if (output_number_of(input.first) >= std::ssize(found->second.outputs)) {
        refuse_mapping(input.first);
      }
    }
    if (!left_out.empty()) {
      log_warning("Parts of the graph were left out, for lack of: {}", listed(left_out));
    }
    return {std::move(body.nodes)};
  }

 private:
  // Gives the ops that are to blame if the node cannot be built.
  TypeNames try_node(const NodeDef& node, ReadBody& body) {
    TypeNames lacking = file_.lacking_in(node);
    const auto built = [&](const std::string& in) { return body.nodes.contains(node_name_of(in)); };
    if (!lacking.empty() || !std::ranges::all_of(node.input(), built)) return lacking;
    try {
      read_node(node, body);
    } catch (const InvalidArgumentError&) {
      lacking.insert(node.op());
    } catch (const UnimplementedError&) {
      lacking.insert(node.op());
    }
    return lacking;
  }

  // Names.

  // The file's own names come first, so that they keep their meaning.
  std::string claim_name(const std::string& wanted, bool is_own) {
    const auto is_taken = [&](const std::string& name) {
      if (data_.nodes_by_name.contains(name)) return true;
      if (is_own && name == wanted) return false;
      const std::string& prefix = options_.prefix;
      return name.starts_with(prefix) && file_.top().find(name.substr(prefix.size())) != nullptr;
    };
    std::string name = wanted;
    while (is_taken(name)) name = fmt::format("{}_{}", wanted, ++suffixes_[wanted]);
    return name + "/";
  }

  std::string own_name(const NodeDef& node, const ReadBody& body) {
    return claim_name(body.prefix + node.name(), body.depth == 0);
  }

  Node& add_helper(std::string_view type, const Edges& inputs, Attrs attrs, const NodeDef& node,
                   const ReadBody& body) {
    const std::string name = fmt::format("{}{}/{}", body.prefix, node.name(), type);
    return add_node(data_, ops::find_op(type), inputs, std::move(attrs), claim_name(name, false));
  }

  static const ReadNode& source_of(const std::string& input, const ReadBody& body) {
    const auto found = body.nodes.find(node_name_of(input));
    if (found == body.nodes.end()) invalid("its input '{}' is missing, or in a cycle", input);
    return found->second;
  }

  // In a function, "node:name:i" is item i of the output of that name.
  std::int64_t position_of(const std::string& input, const ReadBody& body) {
    const std::size_t first = input.find(':');
    const std::size_t last = input.rfind(':');
    std::int64_t position = output_number_of(input);
    const NodeDef* node = body.index->find(input);
    if (first == last || node == nullptr) return position;
    const std::string name = input.substr(first + 1, last - first - 1);
    if (file_.has_function(node->op())) {
      for (const auto& output : file_.function(node->op()).def.signature().output_arg()) {
        if (output.name() == name) return position;
        ++position;
      }
    } else if (const OpSignature* signature = spelling_of(node->op()).signature) {
      if (signature->outputs.size() <= 1) return position;
      for (const Argument& output : signature->outputs) {
        if (output.name == name) return position;
        position += length_of(output, *node);
      }
    }
    invalid("there is no output '{}'", input);
  }

  Edge edge_of(const std::string& input, const ReadBody& body) {
    const std::int64_t position = position_of(input, body);
    const Edges& outputs = source_of(input, body).outputs;
    if (position >= std::ssize(outputs)) invalid("there is no output '{}'", input);
    const Edge own = outputs[position];
    if (body.depth > 0 || options_.inputs.empty()) return own;
    const auto given = options_.inputs.find(fmt::format("{}:{}", node_name_of(input), position));
    if (given == options_.inputs.end()) return own;
    const Edge mapped = Access::edge(given->second);
    // A reference variable and its value may stand for each other.
    if (!is_handle(own) && !is_handle(mapped) && mapped.info().dtype != own.info().dtype) {
      invalid("its input '{}' is {}, but is mapped to {}, which is {}", input, own.info().dtype,
              mapped.name(), mapped.info().dtype);
    }
    return mapped;
  }

  // Nodes.

  void read_node(const NodeDef& node, ReadBody& body) {
    if (options_.stop.stop_requested()) fail(ErrorCode::kCancelled, "loading was cancelled");
    if (++count_ > kMaxReadNodes) {
      fail(ErrorCode::kResourceExhausted, "the graph has more than {} nodes", kMaxReadNodes);
    }
    try {
      Edges inputs;
      std::vector<Operation> before;
      for (const std::string& input : node.input()) {
        const auto given = body.depth == 0 ? options_.inputs.find(input) : options_.inputs.end();
        if (!input.starts_with('^')) {
          inputs.push_back(edge_of(input, body));
          // What passes a variable on is no op here, but may have had to wait.
          if (!is_handle(inputs.back())) continue;
        } else if (given != options_.inputs.end()) {
          before.push_back(given->second.op());
          continue;
        }
        for (Node* op : source_of(input, body).ops) {
          if (op->def->form != graph::Form::kVariable) before.push_back(Access::operation(*op));
        }
      }
      const ControlDependencies after(graph_, before);
      ReadNode made = build(node, inputs, body);
      if (options_.inputs.empty()) refine_shapes(node, made);
      body.nodes.emplace(node.name(), std::move(made));
    } catch (const Error& error) {
      throw_with_context(error, fmt::format("node '{}' ({})", node.name(), node.op()));
    }
  }

  static void refine_shapes(const NodeDef& node, const ReadNode& made) {
    const auto& shapes = attr_of(node, "_output_shapes").list().shape();
    for (int i = 0; i < std::min<std::int64_t>(shapes.size(), std::ssize(made.outputs)); ++i) {
      const Edge output = made.outputs[i];
      const Shape shape = io::from_proto(shapes[i]);
      if (!is_handle(output) && output.info().shape.is_compatible_with(shape)) {
        graph::refine_shape(output, shape);
      }
    }
  }

  static ReadNode all_of(Node& node) {
    ReadNode made{.ops = {&node}};
    for (int i = 0; i < std::ssize(node.outputs); ++i) made.outputs.push_back({&node, i});
    return made;
  }

  ReadNode build(const NodeDef& node, const Edges& inputs, const ReadBody& body) {
    if (const auto path = options_.paths.find(node.name());
        body.depth == 0 && path != options_.paths.end()) {
      return all_of(add_node(data_, ops::find_op("Const"), {},
                             {{"value", Tensor::scalar(path->second)}}, own_name(node, body)));
    }
    if (file_.has_function(node.op())) return build_call(node, node.op(), inputs, body);
    if (const graph::OpDef* own = own_op_of(node)) {
      return all_of(add_node(data_, *own, inputs, own_attrs_for(node, *own), own_name(node, body)));
    }
    const OpSpelling spelling = spelling_of(node.op());
    switch (spelling.kind) {
      case OpKind::kCall: return build_call(node, attr_of(node, "f").func().name(), inputs, body);
      case OpKind::kIf: return build_if(node, inputs, body);
      case OpKind::kWhile: return build_while(node, inputs, body);
      case OpKind::kBatch: return build_batched(node, inputs, body);
      case OpKind::kPlain: break;
    }
    const std::string_view type = spelling.def->name;
    if (spelling.def->form == graph::Form::kVariable) return build_variable(node, spelling, body);
    if (type == "NoOp") return pass_on({}, node, body);
    if (type == "IdentityN") return pass_on(inputs, node, body);
    if (type == "Identity" && inputs.size() == 1 && is_handle(inputs[0])) {
      const bool reads = inputs[0].node->def->name == "VariableV2" &&
                         attr_of(node, "T").type() != proto::DT_RESOURCE;
      if (!reads) return pass_on(inputs, node, body);
      return all_of(
          add_node(data_, ops::find_op("ReadVariableOp"), inputs, {}, own_name(node, body)));
    }
    return build_plain(node, spelling, inputs, body);
  }

  // One op of the node's name that gives these values. Handles go round it.
  ReadNode pass_on(const Edges& values, const NodeDef& node, const ReadBody& body) {
    Edges tensors = values;
    std::erase_if(tensors, is_handle);
    Node& op = add_node(data_, ops::find_op(tensors.empty() ? "NoOp" : "IdentityN"), tensors, {},
                        own_name(node, body));
    ReadNode made{values, {&op}};
    int next = 0;
    for (Edge& output : made.outputs) {
      if (!is_handle(output)) output = {&op, next++};
    }
    return made;
  }

  // Nodes with one shared name are one variable or table, but each import has its own.
  static std::string shared_key(const NodeDef& node, const ReadBody& body) {
    const std::string& shared = attr_of(node, "shared_name").s();
    // TensorFlow 2 gives this name to all that have none.
    const bool anonymous = shared.empty() || shared == "cd2c89b7-88b7-44c8-ad83-06c2a9158347";
    return attr_of(node, "container").s() + ":" + (anonymous ? body.prefix + node.name() : shared);
  }

  ReadNode build_variable(const NodeDef& node, const OpSpelling& spelling, const ReadBody& body) {
    Node*& handle = variables_[shared_key(node, body)];
    if (handle == nullptr) {
      const graph::InRegion top(data_, nullptr);
      const bool reference = attr_of(node, kReferenceAttr).b();
      handle = &add_node(data_, reference ? ops::find_op("VariableV2") : *spelling.def, {},
                         attrs_for(node, spelling), own_name(node, body));
    }
    return all_of(*handle);
  }

  void adapt_attrs(const NodeDef& node, std::string_view type, Attrs& attrs, const ReadBody& body) {
    if (gives_named_handle(type)) {
      std::string& name = tables_[shared_key(node, body)];
      if (name.empty()) name = ops::fresh_table_name(node.name());
      attrs["shared_name"] = name;
    } else if (type == "Const" && attrs.contains("value")) {
      const Tensor& value = std::get<Tensor>(attrs["value"]);
      constant_bytes_ += value.size() * static_cast<std::int64_t>(size_of(value.dtype()));
      if (constant_bytes_ > kMaxConstantBytes) {
        fail(ErrorCode::kResourceExhausted, "the constants hold over {} bytes", kMaxConstantBytes);
      }
    } else if (node.op() == "Placeholder" && file_.version() > 0 &&
               file_.version() <= kLastVersionWithoutScalarPlaceholders &&
               attr_of(node, "shape").shape().dim_size() == 0) {
      attrs.erase("shape");
    }
  }

  // A reference variable stands for its value, and the result of a write to it for the variable.
  void adapt_inputs(const NodeDef& node, const graph::OpDef& def, Edges& inputs,
                    const ReadBody& body) {
    if (node.op() == "Gather") {
      const Attrs axis{{"value", Tensor::scalar(std::int32_t{0})}};
      inputs.push_back({&add_helper("Const", {}, axis, node, body), 0});
    }
    const int count = static_cast<int>(inputs.size());
    def.expect_input_count(count);
    for (int i = 0; i < count; ++i) {
      Edge& input = inputs[i];
      const bool takes_handle = is_state(def.input(i, count).role);
      if (!takes_handle && is_handle(input)) {
        input = {&add_helper("ReadVariableOp", {input}, {}, node, body), 0};
      } else if (takes_handle && !input.node->inputs.empty() && is_handle(input.node->inputs[0])) {
        data_.context.control_inputs.push_back(input.node);
        input = input.node->inputs[0];
      }
    }
    if (options_.confinement.empty()) return;
    if (const std::optional<int> path = confined_path_input(def)) {
      inputs[*path] = {
          &add_node(data_, within_folder_op(), {inputs[*path]}, {{"folder", options_.confinement}},
                    claim_name(body.prefix + node.name() + "/path", false)),
          0};
    }
  }

  ReadNode build_plain(const NodeDef& node, const OpSpelling& spelling, Edges inputs,
                       const ReadBody& body) {
    const graph::OpDef& def = *spelling.def;
    Attrs attrs = attrs_for(node, spelling);
    adapt_attrs(node, def.name, attrs, body);
    adapt_inputs(node, def, inputs, body);
    if (spelling.gives_variable) {
      Node& write = add_helper(def.name, inputs, std::move(attrs), node, body);
      const ControlDependencies after(graph_, {Access::operation(write)});
      return all_of(
          add_node(data_, ops::find_op("ReadVariableOp"), {inputs[0]}, {}, own_name(node, body)));
    }
    Node& made = add_node(data_, def, inputs, std::move(attrs), own_name(node, body));
    expect_declared_types(node, *spelling.signature, made);
    return all_of(made);
  }

  static void expect_declared_types(const NodeDef& node, const OpSignature& signature,
                                    const Node& made) {
    std::int64_t index = 0;
    for (const Argument& output : signature.outputs) {
      const proto::DataType declared = attr_of(node, output.type).type();
      if (declared != proto::DT_INVALID && declared != proto::DT_RESOURCE &&
          index < std::ssize(made.outputs) &&
          static_cast<int>(made.outputs[index]->dtype) != declared) {
        fail(ErrorCode::kUnimplemented, "its output '{}' is {} here, not {}", output.name,
             made.outputs[index]->dtype, proto::DataType_Name(declared));
      }
      index += length_of(output, node);
    }
  }

  // Functions.

  ReadNode inline_function(const std::string& name, const Edges& arguments, const NodeDef& caller,
                           const ReadBody& outer) {
    const ParsedFunction& function = file_.function(name);
    const proto::OpDef& signature = function.def.signature();
    if (signature.input_arg_size() != std::ssize(arguments)) {
      invalid("{} takes {} inputs, not {}", name, signature.input_arg_size(), arguments.size());
    }
    expect_call_depth(outer.depth);
    ReadBody body{&function.index, outer.prefix + caller.name() + "/", outer.depth + 1};
    for (int i = 0; i < signature.input_arg_size(); ++i) {
      body.nodes[signature.input_arg(i).name()] = {{arguments[i]}, {}};
    }
    for (const NodeDef* node : function.live) read_node(*node, body);
    ReadNode made;
    const auto await = [&](const std::string& source) {
      for (Node* op : source_of(source, body).ops) {
        if (op->def->form != graph::Form::kVariable) made.ops.push_back(op);
      }
    };
    for (int i = 0; i < signature.output_arg_size(); ++i) {
      made.outputs.push_back(edge_of(function.source_of_result(i), body));
      if (is_handle(made.outputs.back())) await(function.source_of_result(i));
    }
    for (const auto& effect : function.def.control_ret()) await(effect.second);
    return made;
  }

  static Results results_of(const ReadNode& made) {
    Results results(Access::values(made.outputs));
    for (Node* op : made.ops) results.ops.push_back(Access::operation(*op));
    return results;
  }

  ReadNode build_call(const NodeDef& node, const std::string& function, const Edges& inputs,
                      const ReadBody& body) {
    const ReadNode made = inline_function(function, inputs, node, body);
    const ControlDependencies after(graph_, results_of(made).ops);
    return pass_on(made.outputs, node, body);
  }

  ReadNode build_if(const NodeDef& node, const Edges& inputs, const ReadBody& body) {
    if (inputs.empty()) invalid("it has no condition");
    const auto branch = [&](const char* attr) -> graph::Region& {
      return ops::build_region(graph_, {}, [&](const std::vector<Value>& /*none*/) {
        return results_of(inline_function(attr_of(node, attr).func().name(),
                                          {inputs.begin() + 1, inputs.end()}, node, body));
      });
    };
    graph::Region& if_true = branch("then_branch");
    graph::Region& if_false = branch("else_branch");
    return all_of(ops::add_if(Access::value(inputs[0]), if_true, if_false, own_name(node, body)));
  }

  // What the body leaves alone is captured, so variables stay variables and constants constant.
  ReadNode build_while(const NodeDef& node, const Edges& inputs, const ReadBody& body) {
    const ParsedFunction& step = file_.function(attr_of(node, "body").func().name());
    const int count = static_cast<int>(inputs.size());
    if (step.def.signature().input_arg_size() != count ||
        step.def.signature().output_arg_size() != count) {
      invalid("its body must take and give {} values", count);
    }
    const auto& shapes = attr_of(node, "output_shapes").list().shape();
    std::vector<int> carried;
    std::vector<Value> first;
    graph::ValueInfos params;
    for (int i = 0; i < count; ++i) {
      if (step.passes_on(i)) continue;
      carried.push_back(i);
      first.push_back(Access::value(inputs[i]));
      params.push_back({inputs[i].info().dtype,
                        i < shapes.size() ? io::from_proto(shapes[i]) : Shape::unknown()});
    }
    const auto call = [&](const char* attr, const std::vector<Value>& values) {
      Edges arguments = inputs;
      for (std::size_t i = 0; i < carried.size(); ++i) {
        arguments[carried[i]] = Access::edge(values[i]);
      }
      return results_of(inline_function(attr_of(node, attr).func().name(), arguments, node, body));
    };
    graph::Region& test = ops::build_region(graph_, params, [&](const std::vector<Value>& values) {
      Results results = call("cond", values);
      if (results.values.size() != 1) invalid("its condition must give one value");
      return results;
    });
    graph::Region& next = ops::build_region(graph_, params, [&](const std::vector<Value>& values) {
      const Results all = call("body", values);
      Results results({}, all.ops);
      for (int i = 0; i < count; ++i) {
        if (std::ranges::binary_search(carried, i)) {
          results.values.push_back(all[i]);
        } else if (Access::edge(all[i]) != inputs[i]) {
          if (is_handle(inputs[i])) fail(ErrorCode::kUnimplemented, "its body swaps variables");
          results.ops.push_back(all[i].op());  // It may be all that waits for an effect.
        }
      }
      return results;
    });
    // The loop takes the node's name if its outputs are numbered as the file's are.
    const bool in_place = carried.empty() || carried.back() + 1 == std::ssize(carried);
    Node& loop = ops::add_while(
        graph_, first, test, next,
        in_place ? own_name(node, body) : claim_name(body.prefix + node.name() + "/While", false));
    ReadNode made{inputs, {&loop}};
    for (int i = 0; i < std::ssize(carried); ++i) made.outputs[carried[i]] = {&loop, i};
    if (!in_place) return pass_on(made.outputs, node, body);
    // What it left alone is still given only once it has run.
    const ControlDependencies after(graph_, {Access::operation(loop)});
    for (Edge& output : std::span(made.outputs).subspan(carried.size())) {
      if (!is_handle(output)) output = {&add_helper("Identity", {output}, {}, node, body), 0};
    }
    return made;
  }

  ReadNode build_batched(const NodeDef& node, const Edges& inputs, const ReadBody& body) {
    const int count = attr_of(node, "Tin").list().type_size();
    if (count > std::ssize(inputs)) invalid("it has too few inputs");
    const auto& sizes = attr_of(node, "allowed_batch_sizes").list().i();
    BatchFunctionOptions options{.threads = attr_of(node, "num_batch_threads").i(),
                                 .max_rows = attr_of(node, "max_batch_size").i(),
                                 .timeout_micros = attr_of(node, "batch_timeout_micros").i(),
                                 .allowed_rows = Dims(sizes.begin(), sizes.end())};
    if (node.attr().contains("max_enqueued_batches")) {
      options.max_waiting_batches = attr_of(node, "max_enqueued_batches").i();
    }
    const auto computation = [&](const std::vector<Value>& values) {
      Edges arguments = Access::edges(values);
      arguments.insert(arguments.end(), inputs.begin() + count, inputs.end());
      return results_of(inline_function(attr_of(node, "f").func().name(), arguments, node, body));
    };
    return all_of(add_batch_function(graph_, {inputs.begin(), inputs.begin() + count}, computation,
                                     options, own_name(node, body)));
  }

  Graph graph_;
  graph::GraphData& data_;
  GraphFile file_;
  const GraphReadOptions& options_;
  std::map<std::string, Node*> variables_;
  std::map<std::string, std::string> tables_;
  std::unordered_map<std::string, int> suffixes_;
  std::int64_t count_ = 0;
  std::int64_t constant_bytes_ = 0;
};

}  // namespace

bool ReadGraph::contains(std::string_view name) const { return nodes.contains(node_name_of(name)); }

Value ReadGraph::value(std::string_view name) const {
  const auto found = nodes.find(node_name_of(name));
  if (found == nodes.end() || output_number_of(name) >= std::ssize(found->second.outputs)) {
    invalid("the tensor '{}' is not found in the graph", name);
  }
  return Access::value(found->second.outputs[output_number_of(name)]);
}

Operation ReadGraph::operation(std::string_view name) const {
  const auto found = nodes.find(node_name_of(name));
  if (found == nodes.end()) invalid("the op '{}' is not found in the graph", name);
  return Access::operation(*found->second.ops.back());
}

ReadGraph read_graph(const Graph& graph, const proto::GraphDef& file,
                     const GraphReadOptions& options) {
  return GraphReader(graph, file, options).read();
}

}  // namespace shardloop::exchange
