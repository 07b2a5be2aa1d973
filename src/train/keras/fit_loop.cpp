#include "train/keras/fit_loop.h"

#include <algorithm>
#include <utility>

#include "core/errors.h"
#include "core/hosts.h"
#include "core/log.h"

namespace shardloop::keras {
namespace {

// Takes a pass's steps, an epoch at a time.
class Stepper {
 public:
  Stepper(const Pass& pass, Phase phase, const Audience& audience, std::int64_t epochs = 1)
      : pass_(&pass),
        audience_(&audience),
        phase_(phase),
        target_(pass.steps ? pass.steps : pass.batches->count()),
        passes_left_(epochs - 1) {
    if (pass.steps && *pass.steps < 1) invalid("the steps must be positive, not {}", *pass.steps);
  }

  std::optional<std::int64_t> target() const { return target_; }
  std::int64_t done() const { return done_; }
  bool ran_out() const { return ran_out_; }

  // Gives the last step's logs, or none if no step was taken. `each` sees those of every step.
  std::optional<Logs> epoch(const std::function<void(const Logs&)>& each) {
    // With a number of steps, the next epoch goes on where this one stops.
    if (!std::exchange(started_, true) || !pass_->steps ||
        pass_->steps == pass_->batches->count()) {
      pass_->batches->rewind();
    }
    std::optional<Logs> logs;
    for (done_ = 0; !pass_->steps || done_ < *pass_->steps;) {
      const std::optional<Batch> batch = next();
      if (!batch) break;
      for (Callback* callback : audience_->callbacks) callback->on_batch_begin(phase_, done_);
      logs = pass_->step(*batch);
      for (Callback* callback : audience_->callbacks) callback->on_batch_end(phase_, done_, *logs);
      ++done_;
      each(*logs);
      if (phase_ == Phase::kTrain && stop_requested()) break;
    }
    if (!target_) target_ = done_;
    return logs;
  }

  bool stop_requested() const {
    return on_any_host("asking whether to stop",
                       std::ranges::any_of(audience_->callbacks, &Callback::stop_requested));
  }

 private:
  std::optional<Batch> next() {
    Batches& batches = *pass_->batches;
    const auto next_on_all_hosts = [&] {
      std::optional<Batch> own = batches.next();
      return on_any_host("waiting for input", !own) ? std::nullopt : own;
    };
    std::optional<Batch> batch = next_on_all_hosts();
    if (!batch && pass_->steps && batches.repeats() && passes_left_-- > 0) {
      batches.rewind();
      batch = next_on_all_hosts();
    }
    ran_out_ = !batch && (pass_->steps || done_ == 0);
    if (ran_out_) {
      log_warning(
          "Your input ran out of data, so the loop ends early. It must give as many batches as "
          "all the epochs have steps; a dataset may need repeat().");
    }
    return batch;
  }

  const Pass* pass_;
  const Audience* audience_;
  Phase phase_;
  std::optional<std::int64_t> target_;
  std::int64_t passes_left_;
  std::int64_t done_ = 0;
  bool started_ = false;
  bool ran_out_ = false;
};

Logs some_logs(std::optional<Logs> logs) {
  if (!logs) invalid("the data is empty: it gave no batch");
  return std::move(*logs);
}

}  // namespace

Logs evaluate_loop(const Pass& pass, const Audience& audience) {
  Stepper stepper(pass, Phase::kTest, audience);
  for (Callback* callback : audience.callbacks) callback->on_begin(Phase::kTest);
  pass.reset_metrics();
  ProgressBar bar(stepper.target(), audience.display);
  Logs logs = some_logs(stepper.epoch([&](const Logs& now) { bar.update(stepper.done(), now); }));
  pass.batches->end_epoch();
  for (Callback* callback : audience.callbacks) callback->on_end(Phase::kTest, logs);
  bar.finish(stepper.done(), logs);
  return logs;
}

std::vector<Tensor> predict_loop(const Pass& pass, const Audience& audience) {
  Stepper stepper(pass, Phase::kPredict, audience);
  for (Callback* callback : audience.callbacks) callback->on_begin(Phase::kPredict);
  ProgressBar bar(stepper.target(), audience.display);
  std::vector<std::vector<Tensor>> parts;
  some_logs(stepper.epoch([&](const Logs& outputs) {
    parts.resize(outputs.entries.size());
    for (std::size_t i = 0; i < parts.size(); ++i) parts[i].push_back(outputs.entries[i].value);
    bar.update(stepper.done(), {});
  }));
  pass.batches->end_epoch();
  for (Callback* callback : audience.callbacks) callback->on_end(Phase::kPredict, {});
  bar.finish(stepper.done(), {});
  std::vector<Tensor> outputs;
  outputs.reserve(parts.size());
  for (std::vector<Tensor>& own : parts) outputs.push_back(joined_rows(std::exchange(own, {})));
  return outputs;
}

std::vector<Logs> fit_loop(const Pass& pass, const Epochs& epochs, const Audience& audience) {
  Stepper stepper(pass, Phase::kTrain, audience, epochs.end);
  const Audience quiet{.callbacks = audience.callbacks};
  std::vector<Logs> history;
  for (Callback* callback : audience.callbacks) callback->on_begin(Phase::kTrain);
  for (std::int64_t epoch = epochs.first; epoch < epochs.end; ++epoch) {
    pass.reset_metrics();
    for (Callback* callback : audience.callbacks) callback->on_epoch_begin(epoch);
    if (audience.display.verbosity != Verbosity::kSilent && epochs.end > 1) {
      audience.display.show(fmt::format("Epoch {}/{}\n", epoch + 1, epochs.end));
    }
    ProgressBar bar(stepper.target(), audience.display);
    std::optional<Logs> last =
        stepper.epoch([&](const Logs& now) { bar.update(stepper.done(), now); });
    // An epoch without a step has nothing to report.
    if (!last && !history.empty()) break;
    Logs logs = some_logs(std::move(last));
    if (epochs.validation && (!epochs.validates || epochs.validates(epoch))) {
      for (const auto& [name, value] : evaluate_loop(*epochs.validation, quiet).entries) {
        logs.set("val_" + name, value);
      }
    }
    for (Callback* callback : audience.callbacks) callback->on_epoch_end(epoch, logs);
    bar.finish(stepper.done(), logs);
    history.push_back(std::move(logs));
    if (stepper.stop_requested() || stepper.ran_out()) break;
    pass.batches->end_epoch();
  }
  const Logs last = history.empty() ? Logs() : history.back();
  for (Callback* callback : audience.callbacks) callback->on_end(Phase::kTrain, last);
  return history;
}

}  // namespace shardloop::keras
