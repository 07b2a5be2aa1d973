#include "runtime/tape.h"

#include <algorithm>

#include "runtime/eager_graphs.h"

namespace shardloop::eager {
namespace {

thread_local std::vector<std::shared_ptr<Tape>> recording_tapes;

bool carries_gradient(const Datum& datum) { return is_floating(datum.dtype()); }

}  // namespace

void Tape::start() { recording_tapes.push_back(shared_from_this()); }
void Tape::stop() { std::erase(recording_tapes, shared_from_this()); }

void Tape::watch(const Datum& datum) {
  if (tracked_.insert(datum.identity).second && datum.cell != nullptr) variables_.push_back(datum);
}

bool Tape::watches(const Datum& datum) const {
  return tracked_.contains(datum.identity) ||
         (watches_variables_ && datum.cell != nullptr && datum.cell->trainable);
}

bool Tape::any_recording() { return !recording_tapes.empty(); }

bool Tape::any_watches(const Data& inputs) {
  return std::ranges::any_of(recording_tapes, [&](const std::shared_ptr<Tape>& tape) {
    return std::ranges::any_of(inputs, [&](const Datum& input) { return tape->watches(input); });
  });
}

void Tape::record(const graph::OpDef& def, const Attrs& attrs, const Data& inputs,
                  const Data& outputs) {
  if (recording_tapes.empty() || std::ranges::none_of(outputs, carries_gradient)) return;
  std::shared_ptr<const Step> step;
  for (const std::shared_ptr<Tape>& tape : recording_tapes) {
    bool wanted = false;
    for (const Datum& input : inputs) {
      if (!tape->watches(input)) continue;
      wanted = true;
      tape->watch(input);
    }
    if (!wanted) continue;
    if (step == nullptr) step = std::make_shared<const Step>(Step{&def, attrs, inputs, outputs});
    tape->steps_.push_back(step);
    for (const Datum& output : outputs) {
      if (carries_gradient(output)) tape->watch(output);
    }
  }
}

ops::Gradients Tape::gradients(const Graph& graph, const Data& ys, const Data& xs,
                               const Data& seeds) {
  for (const auto& step : steps_)
    replay(graph, *step->def, step->attrs, step->inputs, step->outputs);
  const auto in_graph = [&](const Data& data) {
    std::vector<Value> values;
    for (const Datum& datum : data) values.push_back(datum ? to_graph(graph, datum) : Value());
    return values;
  };
  ops::Gradients found =
      shardloop::gradients(in_graph(ys), in_graph(xs), {.seeds = in_graph(seeds)});
  for (std::size_t i = 0; i < xs.size(); ++i) {
    if (!tracked_.contains(xs[i].identity)) found[i] = {};
  }
  return found;
}

}  // namespace shardloop::eager
