#include "exchange/op_spellings.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/errors.h"
#include "exchange/file_ops.h"
#include "exchange/node_defs.h"
#include "ops/table.h"

namespace shardloop::exchange {
namespace {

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

}  // namespace shardloop::exchange
