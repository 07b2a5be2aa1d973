#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "core/errors.h"
#include "core/tensors.h"
#include "shardloop/keras.h"

namespace shardloop::keras {

std::optional<double> Logs::find(std::string_view name) const {
  const auto found = std::ranges::find(entries, name, &Entry::name);
  if (found == entries.end() || found->value.size() != 1) return std::nullopt;
  return element_as_double(found->value, 0);
}

double Logs::operator[](std::string_view name) const {
  if (const std::optional<double> found = find(name)) return *found;
  std::string names;
  for (const Entry& entry : entries) names += (names.empty() ? "" : ", ") + entry.name;
  fail(ErrorCode::kNotFound, "the logs have no number named '{}'; they hold [{}]", name, names);
}

void Logs::set(std::string_view name, Tensor value) {
  const auto found = std::ranges::find(entries, name, &Entry::name);
  (found == entries.end() ? entries.emplace_back(Entry{std::string(name), {}}) : *found).value =
      std::move(value);
}

EarlyStopping::EarlyStopping(EarlyStoppingOptions options) : options_(std::move(options)) {
  const std::string& name = options_.monitor;
  options_.maximize = options_.maximize.value_or(
      name.ends_with("acc") || name.ends_with("accuracy") || name.ends_with("auc"));
  on_begin(Phase::kTrain);
}

void EarlyStopping::on_begin(Phase phase) {
  if (phase != Phase::kTrain) return;
  constexpr double kWorst = std::numeric_limits<double>::infinity();
  state_ = {.best = *options_.maximize ? -kWorst : kWorst};
  best_weights_.clear();
}

void EarlyStopping::on_epoch_end(std::int64_t epoch, Logs& logs) {
  if (epoch < options_.start_from_epoch) return;
  const double now = logs[options_.monitor];
  const double margin = std::abs(options_.min_delta);
  const auto beats = [&](double other) {
    return *options_.maximize ? now - margin > other : now + margin < other;
  };
  Model* model = options_.restore_best;
  const bool gained = beats(state_.best);
  if (model != nullptr && (gained || best_weights_.empty())) best_weights_ = model->weights();
  ++state_.wait;
  if (gained) {
    state_.best = now;
    state_.best_epoch = epoch;
    if (!options_.baseline || beats(*options_.baseline)) state_.wait = 0;
  } else if (state_.wait >= options_.patience && epoch > 0) {
    state_.stopped_epoch = epoch;
    if (model != nullptr) model->set_weights(best_weights_);
  }
}

}  // namespace shardloop::keras
