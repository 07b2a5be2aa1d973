// Making a session ready.

#include <algorithm>
#include <optional>

#include "core/hosts.h"
#include "core/pause.h"
#include "graph/scopes.h"
#include "runtime/session_access.h"
#include "runtime/workspace.h"
#include "shardloop/lookup.h"
#include "shardloop/monitored_session.h"
#include "shardloop/ops.h"
#include "train/preparation.h"
#include "train/protocol_error.h"
#include "train/retention.h"

namespace shardloop {
namespace {

// What `check` lists, if anything.
std::optional<std::string> missing(Session& session, const Value& check,
                                   const RunOptions& options) {
  if (!check) return std::nullopt;
  try {
    const Tensor found = session.eval(check, {}, options);
    if (found.size() == 0) return std::nullopt;
    if (found.dtype() != DType::kString) return to_string(found);
    std::string names;
    for (const std::string& name : found.data<std::string>()) {
      names += (names.empty() ? "Variables not initialized: " : ", ") + name;
    }
    return names;
  } catch (const FailedPreconditionError& error) {
    // The check itself reads a variable that has no value yet.
    return error.what();
  }
}

}  // namespace

std::optional<std::string> train::prepare_locally(Session& session, const Scaffold& scaffold,
                                                  const RunOptions& options) {
  if (scaffold.local_init_op) {
    if (const auto reason = missing(session, scaffold.ready_for_local_init, options)) {
      return "ready for local_init. " + *reason;
    }
    session.run(scaffold.local_init_op, scaffold.local_init_feeds, options);
  }
  if (const auto reason = missing(session, scaffold.ready, options)) return "ready. " + *reason;
  return std::nullopt;
}

Value uninitialized_variables(const Graph& graph, const std::vector<Variable>& variables,
                              const Name& name) {
  const graph::CallScope scope(graph, name, "report_uninitialized_variables");
  std::vector<std::string> names;
  std::vector<Operand> known;
  for (const Variable& variable : variables) {
    names.push_back(variable.name());
    known.emplace_back(variable.is_initialized());
  }
  const Value all = constant(graph, Tensor::of(names), "names");
  return names.empty() ? all : gather(all, squeeze(where(logical_not(stack(known))), {1}));
}

void Scaffold::complete(const Graph& graph) {
  std::vector<Variable> all = variables(graph);
  if (!init_op) init_op = variables_initializer(graph);
  if (!ready_for_local_init) ready_for_local_init = uninitialized_variables(graph, all);
  if (!local_init_op) {
    local_init_op =
        group(graph, {variables_initializer(graph, kLocalVariables), tables_initializer(graph)});
  }
  for (const Variable& local : variables(graph, kLocalVariables)) all.push_back(local);
  if (!ready) ready = uninitialized_variables(graph, all);
  if (saver == nullptr) saver = std::make_shared<Saver>(graph);
}

std::optional<std::string> train::restore_for_chief(Session& session, Saver* saver,
                                                    const train::RestoreOptions& options) {
  if (!options.folder.empty() && !options.prefix.empty()) {
    invalid("give a folder of checkpoints or one checkpoint, not both");
  }
  const auto state = options.folder.empty() ? std::nullopt : read_checkpoint_state(options.folder);
  std::string latest = from_first_host("looking for a checkpoint",
                                       state ? state->latest : options.prefix, options.stop);
  if (saver == nullptr && !(latest.empty() && options.folder.empty())) {
    invalid("the scaffold needs a saver to restore a checkpoint");
  }
  if (latest.empty()) return std::nullopt;
  saver->restore(session, latest, options.stop);
  if (state) saver->recover_last_checkpoints(own_checkpoints(*state, options.folder));
  return latest;
}

std::optional<std::string> train::prepare_as_chief(Session& session, const Scaffold& scaffold,
                                                   const train::RestoreOptions& options) {
  auto restored = train::restore_for_chief(session, scaffold.saver.get(), options);
  const RunOptions stoppable{.stop = options.stop};
  if (!restored) {
    if (scaffold.init_op) session.run(scaffold.init_op, scaffold.init_feeds, stoppable);
    if (scaffold.init_function) scaffold.init_function(session);
  }
  if (const auto reason = train::prepare_locally(session, scaffold, stoppable)) {
    throw train::ProtocolError("Init operations did not make model " + *reason);
  }
  return restored;
}

void train::prepare_as_worker(Session& session, const Scaffold& scaffold,
                              const WaitOptions& options) {
  using std::chrono::milliseconds;
  using std::chrono::steady_clock;
  if (options.interval <= milliseconds(0) || options.interval > std::chrono::years(1)) {
    invalid("a worker cannot look for the chief every {} ms", options.interval.count());
  }
  // A look at a cluster costs one small message, so its workers need not stay idle for long.
  const bool in_cluster = runtime::SessionAccess::workspace(session)->cluster() != nullptr;
  const milliseconds interval =
      in_cluster ? std::min(options.interval, milliseconds(100)) : options.interval;
  const steady_clock::time_point start = steady_clock::now();
  while (const auto reason = train::prepare_locally(session, scaffold, {.stop = options.stop})) {
    const auto waited = std::chrono::duration_cast<milliseconds>(steady_clock::now() - start);
    if (waited + interval > options.limit) {
      fail(ErrorCode::kDeadlineExceeded, "within {} ms the chief did not make the model {}",
           options.limit.count(), *reason);
    }
    pause_for(interval, options.stop, "the wait for the chief");
  }
}

}  // namespace shardloop
