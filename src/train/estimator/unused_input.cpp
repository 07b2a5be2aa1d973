#include "train/estimator/unused_input.h"

#include <set>

#include "core/log.h"
#include "core/pause.h"
#include "graph/build.h"
#include "shardloop/iterators.h"

namespace shardloop::train {
namespace {

// How many batches the input has left, if that is known within a moment to be fewer than `limit`.
std::optional<int> batches_before_end(Session& session, const Pipeline& pipeline, int limit,
                                      Round round) {
  round.options.timeout = std::chrono::milliseconds(500);
  try {
    for (int count = 0; count < limit; ++count) {
      if (!draw_batch(session, pipeline.batch, round)) return count;
    }
  } catch (const std::exception&) {
    // A fault in input that was not asked for is not the caller's concern.
    check_stop(round.options.stop, "the evaluation");
  }
  return std::nullopt;
}

std::int64_t rows_dropped_by(Session& session, const Pipeline& pipeline) {
  std::vector<graph::Node*> roots;
  roots.reserve(pipeline.batch.size());
  for (const Value& value : pipeline.batch) roots.push_back(&graph::Access::node(value.op()));
  std::set<graph::Edge> handles;
  for (const graph::Node* node : graph::dependencies(roots)) {
    if (node->def->name != "IteratorGetNext") continue;
    const graph::Edge handle = node->inputs[0];
    // One that a hook feeds cannot be reached.
    const std::string_view type = handle.node->def->name;
    if (type == "Const" || type == "OneShotIterator") handles.insert(handle);
  }
  std::int64_t rows = 0;
  for (const graph::Edge handle : handles) {
    rows += GraphIterator(graph::Access::value(handle), {}).dropped_rows(session);
  }
  return rows;
}

}  // namespace

void warn_of_unused_input(Session& session, const Stepper& stepper, const ShardPlan& plan,
                          const Round& round, bool ended) {
  const std::vector<Pipeline>& pipelines = stepper.pipelines();
  std::int64_t batches = stepper.unused_batches();
  // The steps are often counted so as to stop just short of the remainder.
  if (!ended && pipelines[0].drops_rows) {
    const auto left = batches_before_end(session, pipelines[0], plan.batches_per_call, round);
    ended = left.has_value();
    batches += left.value_or(0);
  }
  if (!ended) return;
  std::int64_t rows = batches * plan.input_batch.value_or(0);
  for (const Pipeline& pipeline : pipelines) rows += rows_dropped_by(session, pipeline);
  if (rows == 0) return;
  const bool predicts = plan.mode == Mode::kPredict;
  log_warning("drop_remainder left {} row{} out of the {}; {}", rows, rows == 1 ? "" : "s",
              predicts ? "predictions" : "evaluation",
              predicts || !plan.replicated
                  ? "a short last batch would do no harm here"
                  : "pad the input to whole batches, with rows that the metrics give no weight");
}

}  // namespace shardloop::train
