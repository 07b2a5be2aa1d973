#include "exchange/op_spellings.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/dtypes.h"
#include "core/errors.h"
#include "exchange/expansions.h"
#include "exchange/node_defs.h"
#include "exchange/restore_op.h"
#include "ops/table.h"

namespace shardloop::exchange {
namespace {

constexpr const char* kOwnOpAttr = "_shardloop_op";

std::string current_name(const std::string& type) {
  static const std::map<std::string_view, std::string_view> renamed{
      {"BatchMatMul", "BatchMatMulV2"},
      {"BatchMatMulV3", "BatchMatMulV2"},
      {"DisableCopyOnRead", "NoOp"},
      {"FusedBatchNorm", "FusedBatchNormV3"},
      {"FusedBatchNormV2", "FusedBatchNormV3"},
      {"Gather", "GatherV2"},
      {"GuaranteeConst", "Identity"},
      {"Inv", "Reciprocal"},
      {"IsVariableInitialized", "VarIsInitializedOp"},
      {"ParallelDynamicStitch", "DynamicStitch"},
      {"PlaceholderV2", "Placeholder"},
      {"PreventGradient", "StopGradient"},
      {"Snapshot", "Identity"},
      {"Variable", "VariableV2"},
      {"VariableShape", "Shape"},
      {"XlaSharding", "Identity"},
  };
  if (const auto found = renamed.find(type); found != renamed.end()) {
    return std::string(found->second);
  }
  const bool of_tables = type.find("Table") != std::string::npos;
  return of_tables && !type.ends_with("V2") ? type + "V2" : type;
}

// Attributes that our ops lack, and that change no result.
bool is_harmless_attr(std::string_view name) {
  static const std::set<std::string_view> harmless{
      "allowed_devices",
      "compilation_failure_closes_chips",
      "container",
      "debug_name",
      "dtype",
      "enable_whole_mesh_compilations",
      "grad_a",
      "grad_b",
      "grad_x",
      "grad_y",
      "is_global_init",
      "incompatible_shape_error",
      "layouts",
      "message",
      "shared_name",
      "sparse_gradient",
      "summarize",
      "tpu_cancellation_closes_chips",
      "T",
      "use_locking",
      "validate_shape",
      "validate_indices",
  };
  return name.starts_with('_') || harmless.contains(name);
}

// The others are accepted only with the value that our ops imply.
bool is_implied_value(std::string_view name, const proto::AttrValue& value) {
  if (name == "update_slots") return value.b();
  if (name == "Truncate" || name == "use_nesterov") return !value.b();
  if (name == "timeout_ms") return value.i() == -1;
  if (name == "batch_dims") return value.i() == 0;
  return (name == "bad_indices_policy" || name.ends_with("embedding_config")) && value.s().empty();
}

}  // namespace

OpSpelling spelling_of(const std::string& type) {
  static const std::map<std::string_view, OpKind> with_functions{
      {"BatchFunction", OpKind::kBatch},  {"If", OpKind::kIf},
      {"PartitionedCall", OpKind::kCall}, {"StatefulPartitionedCall", OpKind::kCall},
      {"StatelessIf", OpKind::kIf},       {"StatelessWhile", OpKind::kWhile},
      {"While", OpKind::kWhile},
  };
  static const auto ours = [] {
    std::map<std::string_view, const graph::OpDef*> defs{{"RestoreV2", &restore_op()}};
    for (const graph::OpDef& def : ops::op_table()) {
      if (find_signature(def.name) != nullptr) defs.emplace(def.name, &def);
    }
    return defs;
  }();
  OpSpelling spelling{.signature = find_signature(type)};
  if (const auto found = with_functions.find(type); found != with_functions.end()) {
    spelling.kind = found->second;
    return spelling;
  }
  auto found = ours.find(current_name(type));
  if (found == ours.end() && (type.starts_with("Apply") || type.starts_with("SparseApply") ||
                              type.starts_with("Scatter"))) {
    found = ours.find("Resource" + type);
    spelling.gives_variable = true;
  }
  if (found == ours.end()) return {};
  spelling.def = found->second;
  if (spelling.signature == nullptr) spelling.signature = find_signature(found->first);
  return spelling;
}

bool gives_named_handle(std::string_view type) {
  return type.find("HashTable") != std::string_view::npos || type.ends_with("ReaderV2") ||
         type.ends_with("QueueV2");
}

bool is_saving_op(std::string_view type) {
  return type == "SaveV2" || type == "ShardedFilename" || type == "MergeV2Checkpoints";
}

Attrs attrs_for(const proto::NodeDef& node, const OpSpelling& spelling) {
  const std::vector<graph::AttrDef>& known = spelling.def->attrs;
  Attrs attrs;
  for (const auto& entry : node.attr()) {
    const std::string& name = entry.first;
    const auto ours = std::ranges::find(known, std::string_view(name), &graph::AttrDef::name);
    if (ours != known.end()) {
      try {
        attrs.emplace(name, attr_from_proto(entry.second, ours->value));
      } catch (const Error& error) {
        throw_with_context(error, fmt::format("attribute '{}'", name));
      }
    } else if (!spelling.signature->implies(name) && !is_harmless_attr(name) &&
               !is_implied_value(name, entry.second) && spelling.def->name != "Identity") {
      fail(ErrorCode::kUnimplemented, "this value of the attribute '{}' is not supported", name);
    }
  }
  return attrs;
}

std::vector<DType> describe_inputs(proto::NodeDef& def, const OpSignature& signature,
                                   std::vector<DType> dtypes) {
  const auto is_open = [&](const Argument& one) {
    return one.is_list() && !def.attr().contains(one.mixed ? one.type : one.count);
  };
  std::int64_t rest = std::ssize(dtypes);
  for (const Argument& one : signature.inputs) rest -= is_open(one) ? 0 : length_of(one, def);
  // Where several lists are open, they have one length.
  rest /= std::max<std::int64_t>(std::ranges::count_if(signature.inputs, is_open), 1);
  std::vector<const Argument*> arguments;
  for (const Argument& one : signature.inputs) {
    const std::int64_t length = is_open(one) ? rest : length_of(one, def);
    const auto next = dtypes.begin() + std::ssize(arguments);
    ensure(length >= 0 && length <= dtypes.end() - next, "a node fits its signature");
    if (!one.count.empty()) set_attr(def, one.count, length);
    if (one.mixed) {
      set_attr(def, one.type, std::vector<DType>(next, next + length));
    } else if (!one.type.empty() && length > 0 &&
               attr_of(def, one.type).type() != proto::DT_INT64) {
      set_attr(def, one.type, *next);
    }
    arguments.insert(arguments.end(), length, &one);
  }
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (!is_index(dtypes[i])) continue;
    const bool wide = attr_of(def, arguments[i]->type).type() == proto::DT_INT64;
    dtypes[i] = arguments[i]->index_type.value_or(wide ? DType::kInt64 : dtypes[i]);
  }
  return dtypes;
}

void describe_outputs(proto::NodeDef& def, const OpSignature& signature, const graph::Node& node) {
  std::int64_t index = 0;
  for (const Argument& one : signature.outputs) {
    const bool open = !one.mixed && !one.type.empty() && !def.attr().contains(one.type);
    if (open && index < std::ssize(node.outputs)) {
      set_attr(def, one.type, node.outputs[index]->dtype);
    }
    index += length_of(one, def);
  }
}

void copy_attrs(const graph::Node& node, proto::NodeDef& def) {
  for (const auto& [name, value] : node.attrs) {
    const auto* numbers = std::get_if<Dims>(&value);
    const bool unset = numbers != nullptr && numbers->empty();
    const bool ours = name == "cell" || (def.op() == "Rank" && name == "out_type") ||
                      (def.op() == "MaxPoolGradGrad" && name == "explicit_paddings");
    if (ours || (unset && name == "bad_color")) continue;
    if (name == "bad_color" && numbers != nullptr) {
      set_attr(def, name, Tensor::of(std::vector<std::uint8_t>(numbers->begin(), numbers->end())));
    } else {
      set_attr(def, name, value);
    }
  }
}

void mark_own_op(const graph::Node& node, proto::NodeDef& call) {
  set_attr(call, kOwnOpAttr, std::string(node.def->name));
  for (const auto& [name, value] : node.attrs) set_attr(call, "_" + name, value);
}

const graph::OpDef* own_op_of(const proto::NodeDef& call) {
  const std::string& type = attr_of(call, kOwnOpAttr).s();
  return has_expansion(type) ? &ops::find_op(type) : nullptr;
}

Attrs own_attrs_for(const proto::NodeDef& call, const graph::OpDef& def) {
  Attrs attrs;
  for (const graph::AttrDef& attr : def.attrs) {
    const auto found = call.attr().find(fmt::format("_{}", attr.name));
    if (found != call.attr().end()) {
      attrs.emplace(attr.name, attr_from_proto(found->second, attr.value));
    }
  }
  return attrs;
}

}  // namespace shardloop::exchange
