#pragma once

// The loops of `fit`, `evaluate` and `predict`, for a model in any language.

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "shardloop/keras.h"
#include "train/keras/batches.h"
#include "train/keras/progress_bar.h"

namespace shardloop::keras {

/// A model's step, and the data to take it over.
struct Pass {
  /// Gives the metrics so far, or for prediction the outputs, which have no names.
  std::function<Logs(const Batch&)> step;
  std::function<void()> reset_metrics;
  Batches* batches = nullptr;
  /// In an epoch. By default, as many as there are batches.
  std::optional<std::int64_t> steps;
};

struct Audience {
  std::vector<Callback*> callbacks;
  Display display;
};

struct Epochs {
  std::int64_t first = 0;
  std::int64_t end = 1;
  std::optional<Pass> validation;
  /// Whether to validate after an epoch. By default, after each.
  std::function<bool(std::int64_t)> validates;
};

/// Gives each epoch's logs.
std::vector<Logs> fit_loop(const Pass& pass, const Epochs& epochs, const Audience& audience);
Logs evaluate_loop(const Pass& pass, const Audience& audience);
/// Gives each output, for all the rows in order.
std::vector<Tensor> predict_loop(const Pass& pass, const Audience& audience);

}  // namespace shardloop::keras
