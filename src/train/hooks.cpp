#include "shardloop/hooks.h"

#include <limits>

#include "core/dtypes.h"
#include "core/tensors.h"
#include "train/protocol_error.h"

namespace shardloop {

StopAtStepHook::StopAtStepHook(StopAtStepOptions options) : options_(std::move(options)) {
  if (options_.steps.has_value() != options_.last_step.has_value()) return;
  invalid("StopAtStepHook needs exactly one of a number of steps and a last step");
}

void StopAtStepHook::begin(const Graph& graph) {
  const std::vector<Variable> found =
      options_.counter ? std::vector{options_.counter} : variables(graph, "global_step");
  if (found.empty())
    throw train::ProtocolError("Global step should be created to use StopAtStepHook.");
  counter_ = found[0];
  if (!is_index(counter_.dtype()) || counter_.shape() != Shape()) {
    invalid("StopAtStepHook counts with an int32 or int64 scalar, but {} is {}{}", counter_.name(),
            counter_.dtype(), counter_.shape());
  }
}

void StopAtStepHook::after_create_session(Session& session) {
  if (options_.last_step) return;
  std::int64_t last = 0;
  const bool overflows = __builtin_add_overflow(current_step(session), *options_.steps, &last);
  options_.last_step = overflows ? std::numeric_limits<std::int64_t>::max() : last;
}

// A fetch in the run itself would give the step from before it, and a run may take many steps.
void StopAtStepHook::after_run(RunContext& context, const std::vector<Tensor>& /*results*/) {
  if (current_step(context.session) >= *options_.last_step) context.stop = true;
}

std::int64_t StopAtStepHook::current_step(Session& session) const {
  return index_values(session.eval(counter_))[0];
}

}  // namespace shardloop
