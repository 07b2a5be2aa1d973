#include "train/estimator/progress.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <utility>
#include <vector>

#include "core/terminal.h"

namespace shardloop::train {
namespace {

constexpr std::chrono::seconds kLongestSilence{30};
constexpr std::chrono::milliseconds kBarRedraw{100};
constexpr std::int64_t kEstimatorBarWidth = 16;

}  // namespace

Progress::Progress(ProgressOptions options, Clock::time_point now)
    : options_(std::move(options)), latest_{options_.first_step, now}, since_(latest_) {}

Progress::~Progress() {
  if (bar_is_open_) std::fputc('\n', stderr);
}

void Progress::update(std::int64_t step, double loss, Clock::time_point now) {
  const bool first = !next_since_;
  // The first step includes compilation, so the rate forgets it as soon as there is another.
  if (!first && (since_.step == options_.first_step || now - next_since_->time > kLongestSilence)) {
    since_ = std::exchange(*next_since_, latest_);
  }
  latest_ = {step, now};
  loss_ = loss;
  if (first) next_since_ = latest_;

  if (first || (options_.terminal ? shown_ && now - shown_->time >= kBarRedraw
                                  : shown_ && (step - shown_->step >= options_.log_steps ||
                                               now - shown_->time >= kLongestSilence))) {
    show();
  }
  if (first || (recorded_ && step - *recorded_ >= options_.event_steps)) record();
}

void Progress::finish() {
  if (shown_ && shown_->step != latest_.step) show();
  if (std::exchange(bar_is_open_, false)) std::fputc('\n', stderr);
  if (recorded_ && *recorded_ != latest_.step) record();
  if (options_.events) options_.events->flush();
}

double Progress::rate() const {
  const std::chrono::duration<double> time = latest_.time - since_.time;
  return time.count() > 0 ? static_cast<double>(latest_.step - since_.step) / time.count() : 0;
}

std::optional<double> Progress::seconds_left() const {
  if (!options_.last_step || rate() <= 0) return std::nullopt;
  return static_cast<double>(std::max<std::int64_t>(*options_.last_step - latest_.step, 0)) /
         rate();
}

std::string Progress::line() const {
  const auto round = [](double x) {
    return fmt::format(fmt::runtime(x < 100 ? "{:.3g}" : "{:.0f}"), x);
  };
  std::string text = fmt::format("step {}", latest_.step);
  if (options_.last_step) text += fmt::format(" of {}", *options_.last_step);
  text += fmt::format(", loss = {:.6g}, {} steps/s", loss_, round(rate()));
  if (options_.batch_size && !options_.terminal) {
    text +=
        fmt::format(", {} examples/s", round(rate() * static_cast<double>(*options_.batch_size)));
  }
  if (const auto left = seconds_left()) text += fmt::format(", {} left", duration_text(*left));
  return text;
}

void Progress::show() {
  if (options_.log_steps == 0) return;
  shown_ = latest_;
  if (!options_.terminal) return options_.tell(options_.activity + ": " + line());
  std::string bar;
  if (options_.last_step) {
    const double share =
        static_cast<double>(latest_.step) / static_cast<double>(*options_.last_step);
    bar.assign(std::lround(std::clamp(share, 0.0, 1.0) * kEstimatorBarWidth), '=');
    bar = fmt::format("[{:<{}}] ", bar, kEstimatorBarWidth);
  }
  // Without wrapping, since only the last row of a wrapped line could be drawn over.
  const std::string text =
      fmt::format("{}\033[?7l{} {}{}\033[?7h", kEraseLine, options_.activity, bar, line());
  std::fputs(text.c_str(), stderr);
  bar_is_open_ = true;
}

void Progress::record() {
  if (!options_.events) return;
  recorded_ = latest_.step;
  std::vector<std::string> entries{scalar_summary("global_step/sec", rate())};
  if (options_.records_loss) entries.push_back(scalar_summary("loss", loss_));
  if (const auto size = options_.batch_size) {
    entries.push_back(scalar_summary("examples/sec", rate() * static_cast<double>(*size)));
  }
  if (const auto left = seconds_left()) entries.push_back(scalar_summary("seconds_left", *left));
  options_.events->add_summary(merge_summaries(entries), latest_.step);
}

std::string duration_text(double seconds) {
  const std::int64_t whole = std::llround(std::clamp(seconds, 0.0, 1e15));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace shardloop::train
