#include "train/estimator/evaluation.h"

#include <fmt/format.h>

#include <utility>

#include "core/log.h"
#include "core/tensors.h"
#include "io/paths.h"
#include "shardloop/events.h"
#include "train/estimator/stop_signals.h"

namespace shardloop::train {

std::string evaluation_folder(const std::string& model_dir, const std::string& name) {
  return io::join_path(model_dir, name.empty() ? "eval" : "eval_" + name);
}

void report_evaluation(const NamedTensors& results, const std::string& checkpoint,
                       const std::string& folder) {
  const std::int64_t step = index_values(results.at("global_step"))[0];
  const std::shared_ptr<EventWriter> events = EventWriter::shared(folder);
  std::vector<std::string> entries;
  std::vector<std::string> shown;
  for (const auto& [name, value] : results) {
    if (name == "global_step") continue;
    if (value.shape() != Shape()) {
      entries.push_back(tensor_summary(name, value));
      shown.push_back(fmt::format("{} = {}", name, to_string(value)));
    } else if (value.dtype() != DType::kString) {
      entries.push_back(scalar_summary(name, element_as_double(value, 0)));
      shown.push_back(fmt::format("{} = {:.8g}", name, element_as_double(value, 0)));
    } else {
      try {
        events->add_summary(value.item<std::string>(), step);
      } catch (const InvalidArgumentError&) {
        log_warning("The metric {} is a string but no summary, and is left out of the events",
                    name);
      }
    }
  }
  events->add_summary(merge_summaries(entries), step);
  if (!checkpoint.empty()) {
    events->add_summary(tensor_summary("checkpoint_path", Tensor::scalar(checkpoint)), step);
  }
  events->flush();
  log_info("Saving dict for global step {}: {}", step, fmt::to_string(fmt::join(shown, ", ")));
}

bool EvaluationSchedule::after_save(std::int64_t step) {
  // The first checkpoint is from before any training.
  if (!std::exchange(started_, true) || !timer_.is_due(step)) return false;
  return at_end(step);
}

bool EvaluationSchedule::at_end(std::int64_t step) {
  if (HeldSignals::pending_on_any_host() || timer_.last_step() == step) return false;
  timer_.mark(step);
  return true;
}

}  // namespace shardloop::train
