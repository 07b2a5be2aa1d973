#include "runtime/cluster_link.h"

#include <map>
#include <mutex>
#include <utility>

#include "core/errors.h"
#include "ops/table.h"

namespace shardloop::runtime {
namespace {

struct LinkSources {
  std::mutex mutex;
  std::map<std::string, LinkSource> by_target;
};

// Never destroyed, since a server may be a static too.
LinkSources& link_sources() {
  static auto* const sources = new LinkSources;
  return *sources;
}

using WholeBatch = std::vector<ClusterLink::Whole*>;

// Each is for one task, and fits in a message unless one variable does not.
std::vector<WholeBatch> whole_batches(std::vector<ClusterLink::Whole>& variables) {
  std::map<int, std::int64_t> bytes;
  std::map<std::pair<int, std::int64_t>, WholeBatch> by_place;
  for (ClusterLink::Whole& variable : variables) {
    const std::int64_t end = bytes[variable.task] += compiler::bytes_of_variable(*variable.handle);
    by_place[{variable.task, end / compiler::kRemoteBatchBytes}].push_back(&variable);
  }
  std::vector<WholeBatch> batches;
  batches.reserve(by_place.size());
  for (auto& [place, batch] : by_place) batches.push_back(std::move(batch));
  return batches;
}

}  // namespace

void ClusterLink::pull(std::vector<Whole>& variables, const Patience& patience) const {
  for (const WholeBatch& batch : whole_batches(variables)) {
    compiler::RemoteProgram program{.task = batch[0]->task};
    for (const Whole* variable : batch) {
      program.results.push_back(program.add_read(program.add_variable(*variable->handle)));
    }
    std::vector<Tensor> values = prepare({program})->run({}, [&] { patience.check(); });
    for (std::size_t i = 0; i < batch.size(); ++i) batch[i]->value = std::move(values[i]);
  }
}

void ClusterLink::push(std::vector<Whole>& variables, const Patience& patience) const {
  for (const WholeBatch& batch : whole_batches(variables)) {
    compiler::RemoteProgram program{.task = batch[0]->task};
    std::vector<Tensor> values;
    for (const Whole* variable : batch) {
      const int handle = program.add_variable(*variable->handle);
      const int value = program.add_argument(variable->value.dtype());
      program.add({&ops::find_op("AssignVariableOp"), "restore", {}, {handle, value}});
      values.push_back(variable->value);
    }
    prepare({program})->run(values, [&] { patience.check(); });
  }
}

void set_link_source(const std::string& target, LinkSource source) {
  LinkSources& sources = link_sources();
  const std::scoped_lock lock(sources.mutex);
  if (source) {
    sources.by_target[target] = std::move(source);
  } else {
    sources.by_target.erase(target);
  }
}

std::shared_ptr<ClusterLink> link_to(const std::string& target) {
  LinkSources& sources = link_sources();
  const std::scoped_lock lock(sources.mutex);
  const auto found = sources.by_target.find(target);
  if (found != sources.by_target.end()) return found->second();
  fail(ErrorCode::kUnimplemented,
       "no Server of this process has the target '{}'; a session joins a cluster through its own "
       "task's",
       target);
}

}  // namespace shardloop::runtime
