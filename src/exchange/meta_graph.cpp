#include "exchange/meta_graph.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/errors.h"
#include "exchange/node_defs.h"
#include "exchange/restore_op.h"
#include "graph/build.h"
#include "graph/scopes.h"
#include "io/messages.h"
#include "ops/variables.h"
#include "proto/meta_graph.pb.h"
#include "shardloop/ops.h"

namespace shardloop::exchange {
namespace {

using graph::Access;
using graph::Edge;
using graph::Node;

constexpr std::array kVariableCollections{
    "variables",       "trainable_variables",      "local_variables", "global_step",
    "model_variables", "moving_average_variables", "metric_variables"};
constexpr std::string_view kKeysEnding = "-keys";

// Writes the ops that TensorFlow's Saver runs. Ours needs none, so they are only in the file.
class SaverOpsWriter {
 public:
  explicit SaverOpsWriter(proto::GraphDef& graph) : graph_(graph) {
    const auto inside = [&](const proto::NodeDef& node) { return node.name().starts_with(scope_); };
    for (int n = 1; std::ranges::any_of(graph.node(), inside); ++n) {
      scope_ = fmt::format("save_{}/", n);
    }
  }

  void write(const SavedState& saved, proto::SaverDef& def) {
    const std::string path = add("Const", "PlaceholderWithDefault",
                                 {add_constant("filename", Tensor::scalar(std::string("model")))},
                                 {{"dtype", DType::kString}, {"shape", Shape()}});
    for (const KeyedVariable& keyed : saved.variables) add_variable(keyed);
    for (const auto& [key, handle] : saved.tables) add_table(key, handle.op());
    std::vector<std::string> inputs{path, add_constant("tensor_names", Tensor::of(keys_)),
                                    add_constant("shape_and_slices", Tensor::of(slices_))};
    add("RestoreV2", "RestoreV2", inputs, {{"dtypes", dtypes_}});
    inputs.insert(inputs.end(), values_.begin(), values_.end());
    const std::string save = add("SaveV2", "SaveV2", inputs, {{"dtypes", dtypes_}});
    def.set_filename_tensor_name(path + ":0");
    def.set_save_tensor_name(
        add("control_dependency", "Identity", {path, "^" + save}, {{"T", DType::kString}}) + ":0");
    def.set_restore_op_name(add("restore_all", "NoOp", restorers_, {}));
    def.set_version(proto::SaverDef::V2);
  }

 private:
  std::string add(const std::string& name, const std::string& type,
                  const std::vector<std::string>& inputs, const Attrs& attrs) {
    proto::NodeDef& node = *graph_.add_node();
    node.set_name(scope_ + name);
    node.set_op(type);
    for (const std::string& input : inputs) node.add_input(input);
    for (const auto& [key, value] : attrs) set_attr(node, key, value);
    return node.name();
  }

  std::string add_constant(const std::string& name, const Tensor& value) {
    return add(name, "Const", {}, {{"dtype", value.dtype()}, {"value", value}});
  }

  // Gives the tensor as it is restored.
  std::string add_entry(const std::string& key, const std::string& slice, DType dtype,
                        const std::string& value) {
    keys_.push_back(key);
    slices_.push_back(slice);
    dtypes_.push_back(dtype);
    values_.push_back(value);
    return fmt::format("{}RestoreV2:{}", scope_, keys_.size() - 1);
  }

  void add_variable(const KeyedVariable& keyed) {
    const std::string handle = keyed.variable.handle().op().name();
    const Attrs attrs{{"dtype", keyed.variable.dtype()}};
    const std::size_t n = keys_.size();
    const std::string restored = add_entry(
        keyed.key, keyed.part ? slice_spec_text(*keyed.part, keyed.variable.shape()) : "",
        keyed.variable.dtype(), add(fmt::format("Read_{}", n), "ReadVariableOp", {handle}, attrs));
    restorers_.push_back(
        "^" + add(fmt::format("Assign_{}", n), "AssignVariableOp", {handle, restored}, attrs));
  }

  void add_table(const std::string& key, const Operation& table) {
    const DType keys = std::get<DType>(table.attrs().at("key_dtype"));
    const DType values = std::get<DType>(table.attrs().at("value_dtype"));
    const std::size_t n = keys_.size();
    const std::string entries = add(fmt::format("Export_{}", n), "LookupTableExportV2",
                                    {table.name()}, {{"Tkeys", keys}, {"Tvalues", values}});
    const std::vector<std::string> inputs{table.name(), add_entry(key + "-keys", "", keys, entries),
                                          add_entry(key + "-values", "", values, entries + ":1")};
    restorers_.push_back("^" + add(fmt::format("Import_{}", n), "LookupTableImportV2", inputs,
                                   {{"Tin", keys}, {"Tout", values}}));
  }

  proto::GraphDef& graph_;
  std::string scope_ = "save/";
  std::vector<std::string> keys_;
  std::vector<std::string> slices_;
  std::vector<DType> dtypes_;
  std::vector<std::string> values_;
  std::vector<std::string> restorers_;
};

// The first of `names` that is an op of that kind on `handle`.
Node* op_on_variable(const ReadGraph& read, const std::vector<std::string>& names, Node& handle,
                     graph::Role role) {
  for (const std::string& name : names) {
    if (!read.contains(name)) continue;
    Node& node = Access::node(read.operation(name));
    const bool fits = node.regions.empty() && !node.inputs.empty() &&
                      node.inputs[0] == Edge{&handle, 0} && node.role(0) == role;
    const bool reads = node.def->name == "ReadVariableOp" && node.control_inputs.empty();
    if (fits && (role != graph::Role::kRead || reads)) return &node;
  }
  return nullptr;
}

graph::VariableData& adopt_variable(const ReadGraph& read, const std::string& name, Node& handle,
                                    const proto::VariableDef& def) {
  graph::GraphData& data = *handle.graph;
  if (const auto known = data.variables_by_handle.find(&handle);
      known != data.variables_by_handle.end()) {
    return *known->second;
  }
  const Value value = Access::value({&handle, 0});
  const NameScope scope(value.graph(), handle.name + "/");
  Node* snapshot =
      op_on_variable(read, {def.snapshot_name(), name + "/read", name + "/Read/ReadVariableOp"},
                     handle, graph::Role::kRead);
  if (snapshot == nullptr)
    snapshot = &Access::node(add_op(value.graph(), "ReadVariableOp", {value}));
  Node* initializer = op_on_variable(
      read, {def.initializer_name(), name + "/Assign", name + "/Assign" + kWriteEnding}, handle,
      graph::Role::kOverwrite);
  if (initializer == nullptr) {
    const graph::ValueInfo info = handle.state_info();
    const Value initial = placeholder(value.graph(), info.dtype, info.shape, "initial_value");
    initializer = &Access::node(add_op(value.graph(), "AssignVariableOp", {value, initial}));
  }
  graph::VariableData& variable = data.variables.emplace_back(
      graph::VariableData{&handle, initializer, snapshot, def.trainable()});
  data.variables_by_handle.emplace(&handle, &variable);
  return variable;
}

void adopt_variables(const ReadGraph& read, const proto::MetaGraphDef& meta) {
  for (const std::string key : kVariableCollections) {
    const auto collection = meta.collection_def().find(key);
    if (collection == meta.collection_def().end()) continue;
    for (const std::string& bytes : collection->second.bytes_list().value()) {
      proto::VariableDef def;
      if (!io::parse_message(bytes, def) || !read.contains(def.variable_name())) continue;
      Node& handle = *Access::edge(read.value(def.variable_name())).node;
      if (handle.def->form != graph::Form::kVariable) continue;
      graph::VariableData& variable =
          adopt_variable(read, std::string(node_name_of(def.variable_name())), handle, def);
      variable.trainable = variable.trainable || key == kTrainableVariables;
      handle.graph->variable_collections[key].push_back(&variable);
    }
  }
  for (const auto& [name, node] : read.nodes) {
    if (node.ops.back()->def->form == graph::Form::kVariable) {
      adopt_variable(read, name, *node.ops.back(), {});
    }
  }
}

Edge without_identities(Edge edge) {
  while (edge.node->def->name == "Identity" || edge.node->def->name == "IdentityN") {
    edge = edge.node->inputs[edge.index];
  }
  return edge;
}

// The key and the slice, if the value comes straight from a checkpoint.
std::optional<std::array<std::string, 2>> stored_as(Edge value) {
  value = without_identities(value);
  if (value.node->def != &restore_op()) return std::nullopt;
  std::array<std::string, 2> texts;
  for (std::size_t i = 0; i < texts.size(); ++i) {
    const Node& list = *without_identities(value.node->inputs[i + 1]).node;
    if (list.def->name != "Const") return std::nullopt;
    const auto& tensor = std::get<Tensor>(list.attrs.at("value"));
    if (value.index >= tensor.size()) return std::nullopt;
    texts[i] = tensor.data<std::string>()[value.index];
  }
  return texts;
}

}  // namespace

std::string describe_variable(const KeyedVariable& keyed) {
  const graph::VariableData& data = Access::data(keyed.variable);
  proto::VariableDef def;
  def.set_variable_name(data.handle->name + ":0");
  def.set_snapshot_name(data.snapshot->name + ":0");
  def.set_is_resource(true);
  def.set_trainable(data.trainable);
  if (data.initializer != nullptr) {
    def.set_initializer_name(name_of_write(*data.initializer));
    if (data.initializer->inputs.size() > 1) {
      def.set_initial_value_name(data.initializer->inputs[1].name());
    }
  }
  if (keyed.part) {
    proto::SaveSliceInfoDef& slice = *def.mutable_save_slice_info_def();
    slice.set_full_name(keyed.key);
    for (const std::int64_t size : keyed.part->whole.dims()) slice.add_full_shape(size);
    for (const std::int64_t offset : keyed.part->offset) slice.add_var_offset(offset);
    for (const std::int64_t size : keyed.variable.shape().dims()) slice.add_var_shape(size);
  }
  return def.SerializeAsString();
}

std::string init_op_of(const proto::MetaGraphDef& meta) {
  if (const auto found = meta.signature_def().find(kInitSignature);
      found != meta.signature_def().end() && !found->second.outputs().empty()) {
    return found->second.outputs().begin()->second.name();
  }
  for (const std::string key : {kMainOpKey, "legacy_init_op"}) {
    const auto found = meta.collection_def().find(key);
    if (found == meta.collection_def().end()) continue;
    if (found->second.node_list().value_size() != 1) invalid("'{}' must name one op", key);
    return found->second.node_list().value(0);
  }
  return {};
}

std::vector<std::string> entry_points_of(const proto::MetaGraphDef& meta) {
  std::vector<std::string> names{init_op_of(meta)};
  for (const auto& signature : meta.signature_def()) {
    for (const auto* side : {&signature.second.inputs(), &signature.second.outputs()}) {
      for (const auto& entry : *side) {
        const proto::TensorInfo::CooSparse& parts = entry.second.coo_sparse();
        names.insert(names.end(), {entry.second.name(), parts.indices_tensor_name(),
                                   parts.values_tensor_name(), parts.dense_shape_tensor_name()});
      }
    }
  }
  std::erase(names, "");
  return names;
}

void write_meta_graph(const Graph& graph, const SavedState& saved, GraphWriteOptions options,
                      proto::MetaGraphDef& meta) {
  for (const std::string& name : entry_points_of(meta)) {
    options.needed.push_back(&Access::node(graph.operation(node_name_of(name))));
  }
  for (const KeyedVariable& keyed : saved.variables) {
    if (keyed.variable.graph() != graph) invalid("{} is in another graph", keyed.variable.name());
    options.needed.push_back(Access::data(keyed.variable).handle);
  }
  for (const auto& table : saved.tables) options.needed.push_back(&Access::node(table.second.op()));
  write_graph(graph, options, *meta.mutable_graph_def());
  if (saved.variables.empty() && saved.tables.empty()) {
    meta.clear_saver_def();
  } else {
    SaverOpsWriter(*meta.mutable_graph_def()).write(saved, *meta.mutable_saver_def());
  }
}

ReadGraph read_meta_graph(const Graph& graph, const proto::MetaGraphDef& meta,
                          const GraphReadOptions& options) {
  ReadGraph read = read_graph(graph, meta.graph_def(), options);
  const graph::InRegion top(Access::data(graph), nullptr);
  adopt_variables(read, meta);
  return read;
}

SavedState restored_by(const Operation& restore) {
  SavedState saved;
  for (const Node* node : graph::dependencies({&Access::node(restore)})) {
    const std::string_view type = node->def->name;
    const bool is_table = type == "LookupTableImportV2";
    if (!is_table && type != "Assign" && type != "AssignVariableOp") continue;
    const auto stored = stored_as(node->inputs[1]);
    if (!stored) continue;
    const std::string& key = stored->front();
    const Value handle = Access::value(without_identities(node->inputs[0]));
    if (is_table && key.ends_with(kKeysEnding)) {
      saved.tables[key.substr(0, key.size() - kKeysEnding.size())] = handle;
    } else if (const Variable variable = ops::variable_of(handle)) {
      saved.variables.push_back({key, variable});
      if (const auto spec = parse_slice_spec(stored->back()))
        saved.variables.back().part = spec->part;
    }
  }
  return saved;
}

std::string node_view_bytes(const Operation& op) {
  proto::NodeDef def;
  def.set_name(std::string(op.name()));
  def.set_op(std::string(op.type()));
  for (const auto& [name, value] : op.attrs()) {
    if (std::holds_alternative<std::shared_ptr<const graph::Attachment>>(value)) continue;
    set_attr(def, name, value);
  }
  return io::serialize_message(def);
}

std::string graph_def_bytes(const Graph& graph, const GraphWriteOptions& options) {
  proto::GraphDef def;
  write_graph(graph, options, def);
  return io::serialize_message(def);
}

std::string graph_def_text(const Graph& graph, const GraphWriteOptions& options) {
  proto::GraphDef def;
  write_graph(graph, options, def);
  return io::message_text(def);
}

std::string meta_graph_bytes(const Graph& graph, std::string_view rest, const SavedState& saved,
                             const GraphWriteOptions& options) {
  proto::MetaGraphDef meta;
  parse_meta_graph(rest, meta);
  write_meta_graph(graph, saved, options, meta);
  return io::serialize_message(meta);
}

ReadGraph read_meta_graph(const Graph& graph, std::string_view bytes,
                          const GraphReadOptions& options) {
  proto::MetaGraphDef meta;
  parse_meta_graph(bytes, meta);
  return read_meta_graph(graph, meta, options);
}

void parse_meta_graph(std::string_view bytes, proto::MetaGraphDef& meta) {
  if (!io::parse_message(bytes, meta)) fail(ErrorCode::kDataLoss, "this is not a MetaGraphDef");
}

}  // namespace shardloop::exchange
