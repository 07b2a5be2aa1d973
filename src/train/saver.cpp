#include "shardloop/saver.h"

#include <algorithm>
#include <mutex>
#include <set>
#include <shared_mutex>

#include "core/hosts.h"
#include "core/log.h"
#include "core/tensors.h"
#include "io/checkpoint_files.h"
#include "io/paths.h"
#include "runtime/cluster_link.h"
#include "runtime/session_access.h"
#include "runtime/workspace.h"
#include "train/retention.h"

namespace shardloop {
namespace {

// The cells of a session that a checkpoint holds, claimed as a run would claim them, and copies of
// the variables that other tasks keep.
class CheckpointedCells {
 public:
  CheckpointedCells(const Session& session, const std::vector<KeyedVariable>& variables,
                    bool writes, const std::stop_token& stop)
      : workspace_(runtime::SessionAccess::workspace(session)),
        options_{.stop = stop},
        patience_(workspace_->monitor(), options_),
        claim_(uses_) {
    for (const KeyedVariable& keyed : variables) add(keyed, writes);
    if (!writes && !remote_.empty()) workspace_->cluster()->pull(remote_, patience_);
    for (std::size_t i = 0; i < remote_.size(); ++i) {
      tensors_[remote_positions_[i]].tensor = remote_[i].value;
    }
    add_counters();
    for (const runtime::Cell* cell : cells_) uses_.push_back({cell, writes});
    for (const auto& counter : counters_) uses_.push_back({counter.second, writes});
    std::ranges::sort(uses_, {}, &runtime::CellUse::cell);
    patience_.check();
    claim_.acquire(patience_);
  }

  const std::vector<KeyedTensor>& tensors() const { return tensors_; }

  bool any_initialized() const {
    return std::ranges::any_of(cells_, [](auto* cell) { return cell->initialized.load(); });
  }
  void set_initialized() {
    for (runtime::Cell* cell : cells_) cell->initialized = true;
    if (!remote_.empty()) workspace_->cluster()->push(remote_, patience_);
  }

  std::map<std::string, std::int64_t> counters() const {
    std::map<std::string, std::int64_t> counts;
    for (const auto& [name, cell] : counters_) {
      if (const auto count = cell->value.item<std::int64_t>(); count > 0) counts[name] = count;
    }
    return counts;
  }

  // Going back would make a program that restores before each trial draw the same numbers in all.
  void advance_counters(const std::map<std::string, std::int64_t>& counts) {
    for (const auto& [name, stored] : counts) {
      if (!counters_.contains(name)) continue;
      std::int64_t& count = counters_[name]->value.data<std::int64_t>()[0];
      count = std::max(count, stored);
    }
  }

 private:
  void add(const KeyedVariable& keyed, bool writes) {
    const graph::Node& node = *graph::Access::data(keyed.variable).handle;
    if (add_remote(keyed, node, writes)) return;
    // A variable that belongs to the process is in every session, whatever its graph.
    if (!workspace_->store().is_initialized(node)) {
      if (keyed.variable.graph() != workspace_->graph()) {
        invalid("{} is not in this session's graph", node.describe());
      }
      if (!writes) {
        fail(ErrorCode::kFailedPrecondition, "variable {} is uninitialized, and cannot be saved",
             node.describe());
      }
    }
    cells_.push_back(&workspace_->store().cell(node));
    tensors_.push_back({keyed.key, cells_.back()->value, keyed.part});
  }

  bool add_remote(const KeyedVariable& keyed, const graph::Node& node, bool writes) {
    if (workspace_->cluster() == nullptr || keyed.variable.graph() != workspace_->graph()) {
      return false;
    }
    const std::shared_lock lock(node.graph->mutex);
    const int task = workspace_->cluster()->task_of(node);
    if (task == runtime::ClusterLink::kHere) return false;
    remote_.push_back({&node, task});
    if (writes) {
      remote_.back().value = uninitialized_tensor(keyed.variable.dtype(), keyed.variable.shape());
    }
    remote_positions_.push_back(tensors_.size());
    tensors_.push_back({keyed.key, {}, keyed.part});
    return true;
  }

  // An op without a seed draws other numbers in every session anyway.
  void add_counters() {
    const graph::GraphData& data = graph::Access::data(workspace_->graph());
    const std::shared_lock lock(data.mutex);
    for (const graph::Node& node : data.nodes) {
      const auto has = [&](const char* seed) {
        return std::get<std::int64_t>(node.attrs.at(seed)) != 0;
      };
      if (node.def->random && (has("seed") || has("seed2"))) {
        counters_[node.name] = &workspace_->store().cell(node);
      }
    }
  }

  std::shared_ptr<runtime::Workspace> workspace_;
  RunOptions options_;
  runtime::Patience patience_;
  std::vector<runtime::Cell*> cells_;
  std::vector<runtime::ClusterLink::Whole> remote_;
  std::vector<std::size_t> remote_positions_;
  std::vector<KeyedTensor> tensors_;
  std::map<std::string, runtime::Cell*> counters_;
  std::vector<runtime::CellUse> uses_;
  runtime::VariableStore::Claim claim_;
};

void expect_distinct_variables(const std::vector<KeyedVariable>& variables) {
  std::map<std::string_view, bool> is_part;
  std::set<const graph::VariableData*> seen;
  for (const KeyedVariable& keyed : variables) {
    if (!seen.insert(&graph::Access::data(keyed.variable)).second) {
      invalid("The same saveable will be restored with two names: {}", keyed.variable.name());
    }
    const auto [entry, is_new] = is_part.emplace(keyed.key, keyed.part.has_value());
    if (!is_new && !(entry->second && keyed.part)) {
      invalid("At least two variables have the same name: {}", keyed.key);
    }
  }
}

}  // namespace

std::vector<KeyedVariable> keyed_by_name(const std::vector<Variable>& variables) {
  std::vector<KeyedVariable> keyed;
  keyed.reserve(variables.size());
  for (const Variable& variable : variables) keyed.push_back({variable.name(), variable});
  return keyed;
}

struct Saver::State {
  std::vector<KeyedVariable> variables;
  SaverOptions options;
  std::mutex saving;
  std::mutex retention_mutex;
  train::Retention retention;
};

Saver::Saver(const Graph& graph, const SaverOptions& options)
    : Saver(keyed_by_name(variables(graph)), options) {}

Saver::Saver(std::vector<KeyedVariable> variables, const SaverOptions& options)
    : state_(std::make_unique<State>()) {
  expect_distinct_variables(variables);
  if (options.max_to_keep < 0) invalid("a saver cannot keep {} checkpoints", options.max_to_keep);
  state_->variables = std::move(variables);
  state_->options = options;
  state_->retention = {.max_to_keep = options.max_to_keep,
                       .keep_every_hours = options.keep_every_hours,
                       .relative_paths = options.relative_paths};
}

Saver::~Saver() = default;

std::string Saver::save(Session& session, const std::string& path, const SaveOptions& options) {
  if (options.state_file.find('/') != std::string::npos) {
    invalid("the state file needs a name without a folder, not {}", options.state_file);
  }
  std::string prefix = path;
  if (options.step)
    prefix += fmt::format("-{:0{}}", *options.step, state_->options.pad_step ? 8 : 1);
  const auto write = [&] {
    const std::scoped_lock one_at_a_time(state_->saving);
    {
      const CheckpointedCells cells(session, state_->variables, false, options.stop);
      std::vector<KeyedTensor> tensors = cells.tensors();
      tensors.insert(tensors.end(), options.extra.begin(), options.extra.end());
      write_checkpoint(prefix, tensors, {state_->options.shards, cells.counters(), options.stop});
    }
    if (!options.state_file.empty()) {
      const std::scoped_lock lock(state_->retention_mutex);
      state_->retention.record(prefix, options.state_file, options.meta_suffix);
    }
    return prefix;
  };
  prefix = done_by_first_host("saving a checkpoint", write, options.stop);
  if (host_index() > 0 && !options.state_file.empty()) {
    // Only the first host knows what it has kept.
    const std::string folder = io::folder_of(prefix);
    if (const auto listed = read_checkpoint_state(folder, options.state_file)) {
      Saver::recover_last_checkpoints(listed->all);
    }
  }
  return prefix;
}

void Saver::restore(Session& session, const std::string& prefix, const std::stop_token& stop) {
  const CheckpointReader reader(prefix);
  log_info("Restoring parameters from {}", reader.prefix());
  restore_from(session, reader, stop);
}

void Saver::restore_from(Session& session, const CheckpointReader& reader,
                         const std::stop_token& stop) {
  CheckpointedCells cells(session, state_->variables, true, stop);
  // Bad data shows only once it has been read, by when it would have replaced good values.
  reader.read_into(cells.tensors(), {state_->options.reshape, cells.any_initialized(), stop});
  cells.set_initialized();
  cells.advance_counters(reader.counters());
}

std::vector<KeptCheckpoint> Saver::last_checkpoints() const {
  const std::scoped_lock lock(state_->retention_mutex);
  return state_->retention.kept;
}

void Saver::set_last_checkpoints(std::vector<KeptCheckpoint> checkpoints) {
  const std::scoped_lock lock(state_->retention_mutex);
  state_->retention.kept = std::move(checkpoints);
}

void Saver::recover_last_checkpoints(const std::vector<std::string>& prefixes) {
  std::vector<KeptCheckpoint> found;
  for (const std::string& prefix : prefixes) {
    if (const std::optional<double> time = io::checkpoint_time(prefix))
      found.push_back({prefix, *time});
  }
  set_last_checkpoints(std::move(found));
}

}  // namespace shardloop
