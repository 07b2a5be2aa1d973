#pragma once

// When an estimator evaluates, and where the results go.

#include <cstdint>
#include <string>

#include "shardloop/estimator.h"

namespace shardloop::train {

std::string evaluation_folder(const std::string& model_dir, const std::string& name);

/// Logs the results, and writes them to the events of `folder`. `checkpoint` may be empty.
void report_evaluation(const NamedTensors& results, const std::string& checkpoint,
                       const std::string& folder);

/// Says which checkpoints of a training run are evaluated.
class EvaluationSchedule {
 public:
  explicit EvaluationSchedule(double throttle_seconds) : timer_({.seconds = throttle_seconds}) {}

  /// Each is true if the checkpoint of `step` is now to be evaluated.
  bool after_save(std::int64_t step);
  bool at_end(std::int64_t step);

 private:
  SecondOrStepTimer timer_;
  bool started_ = false;
};

}  // namespace shardloop::train
