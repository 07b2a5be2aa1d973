#include "core/errors.h"
#include "graph/scopes.h"
#include "ops/restore_ops.h"
#include "shardloop/ops.h"
#include "shardloop/saver.h"
#include "train/assignments.h"

namespace shardloop {
namespace {

using VariablesByKey = std::multimap<std::string_view, const KeyedVariable*>;

// Adds the variables that one pair of names stands for, each under its key in the checkpoint.
void resolve_assignment(const VariablesByKey& variables, const std::string& stored,
                        const std::string& own, std::vector<KeyedVariable>& resolved) {
  const auto [first, last] = variables.equal_range(own);
  for (auto found = first; found != last; ++found) {
    resolved.push_back({stored, found->second->variable, found->second->part});
  }
  if (first != last) return;
  if (!stored.ends_with('/')) {
    invalid(
        "there is no variable {}; to assign a whole scope, map 'old/' to 'new/', not '{}' to '{}'",
        own, stored, own);
  }
  const std::string scope = own == "/" ? "" : own.substr(0, own.rfind('/') + 1);
  for (auto found = variables.lower_bound(scope);
       found != variables.end() && found->first.starts_with(scope); ++found) {
    const KeyedVariable& keyed = *found->second;
    resolved.push_back({(stored == "/" ? "" : stored) + keyed.key.substr(scope.size()),
                        keyed.variable, keyed.part});
  }
}

}  // namespace

std::vector<KeyedVariable> train::assigned_variables(
    const std::vector<KeyedVariable>& variables,
    const std::multimap<std::string, std::string>& assignments) {
  VariablesByKey by_key;
  for (const KeyedVariable& keyed : variables) by_key.emplace(keyed.key, &keyed);
  std::vector<KeyedVariable> resolved;
  for (const auto& [stored, own] : assignments) resolve_assignment(by_key, stored, own, resolved);
  return resolved;
}

void init_from_checkpoint(const Graph& graph, const std::string& path,
                          const std::multimap<std::string, std::string>& assignments) {
  init_from_checkpoint(keyed_by_name(variables(graph)), path, assignments);
}

void init_from_checkpoint(const std::vector<KeyedVariable>& variables, const std::string& path,
                          const std::multimap<std::string, std::string>& assignments) {
  init_from_checkpoint(train::assigned_variables(variables, assignments), path);
}

void init_from_checkpoint(const std::vector<KeyedVariable>& variables, const std::string& path) {
  const CheckpointReader reader(path);
  std::vector<StoredTensor> wanted;
  wanted.reserve(variables.size());
  for (const auto& [key, variable, part] : variables) {
    wanted.push_back({key, variable.dtype(), part ? part->whole : variable.shape()});
  }
  reader.expect(wanted);

  for (const auto& [key, variable, part] : variables) {
    const Graph graph = variable.graph();
    const graph::InRegion top(graph::Access::data(graph), nullptr);
    const NameScope scope(graph, variable.name() + "/");
    Attrs attrs{{"prefix", reader.prefix()},
                {"key", key},
                {"dtype", variable.dtype()},
                {"shape", variable.shape()}};
    if (part) attrs.insert({{"whole", part->whole}, {"offset", part->offset}});
    variable.set_initial_value(
        add_op(graph, ops::kRestoreOp, {}, std::move(attrs), "checkpoint_initializer").output(0));
  }
}

}  // namespace shardloop
