#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "shardloop/keras.h"
#include "train/keras/batches.h"

namespace shardloop::keras {

/// What a step is built for.
struct StepForm {
  std::vector<DType> dtypes;
  std::vector<Shape> shapes;  ///< Of the whole batch.
  int replicas = 1;
};

/// Builds a model's step for each form of batch that it meets, and finds it again.
///
/// A batch that does not divide among the replicas goes whole to one. Padding it instead would show
/// in batch statistics, and in any step or metric that a user wrote.
class StepCache {
 public:
  using Step = std::function<Logs(const Batch&)>;
  using Builder = std::function<Step(const StepForm&)>;

  StepCache(int replicas, Builder build) : replicas_(replicas), build_(std::move(build)) {}

  Logs operator()(const Batch& batch);

 private:
  const Step& step_for(const Batch& batch);

  int replicas_;
  Builder build_;
  std::vector<std::pair<StepForm, Step>> steps_;
};

}  // namespace shardloop::keras
