#include "shardloop/hooks.h"

#include <limits>

#include "core/dtypes.h"
#include "core/tensors.h"
#include "train/protocol_error.h"
#include "train/step_counter.h"

namespace shardloop {

Variable train::step_counter(const Graph& graph, std::string_view hook, const Variable& given) {
  const std::vector<Variable> found = given ? std::vector{given} : variables(graph, "global_step");
  if (found.empty()) {
    throw ProtocolError(fmt::format("Global step should be created to use {}.", hook));
  }
  const Variable& counter = found[0];
  if (!is_index(counter.dtype()) || counter.shape() != Shape()) {
    invalid("{} counts with an int32 or int64 scalar, but {} is {}{}", hook, counter.name(),
            counter.dtype(), counter.shape());
  }
  return counter;
}

std::int64_t train::current_step(Session& session, const Variable& counter,
                                 const std::stop_token& stop) {
  return index_values(session.eval(counter, {}, {.stop = stop}))[0];
}

StopAtStepHook::StopAtStepHook(StopAtStepOptions options) : options_(std::move(options)) {
  if (options_.steps.has_value() != options_.last_step.has_value()) return;
  invalid("StopAtStepHook needs exactly one of a number of steps and a last step");
}

void StopAtStepHook::begin(const Graph& graph) {
  counter_ = train::step_counter(graph, "StopAtStepHook", options_.counter);
}

void StopAtStepHook::after_create_session(Session& session) {
  if (options_.last_step) return;
  std::int64_t last = 0;
  const bool overflows =
      __builtin_add_overflow(train::current_step(session, counter_), *options_.steps, &last);
  options_.last_step = overflows ? std::numeric_limits<std::int64_t>::max() : last;
}

void StopAtStepHook::after_run(RunContext& context, const std::vector<Tensor>& /*results*/) {
  if (train::current_step(context.session, counter_) >= *options_.last_step) context.stop = true;
}

}  // namespace shardloop
