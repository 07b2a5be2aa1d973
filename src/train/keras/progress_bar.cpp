#include "train/keras/progress_bar.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <utility>

#include "core/errors.h"
#include "core/tensors.h"

namespace shardloop::keras {
namespace {

std::string time_per(double seconds, std::string_view unit) {
  if (seconds >= 1 || seconds == 0) return fmt::format("{:.0f}s/{}", seconds, unit);
  if (seconds >= 1e-3) return fmt::format("{:.0f}ms/{}", seconds * 1e3, unit);
  return fmt::format("{:.0f}us/{}", seconds * 1e6, unit);
}

std::string time_left(double seconds) {
  const auto s = static_cast<std::int64_t>(seconds);
  if (s > 3600) return fmt::format("{}:{:02}:{:02}", s / 3600, s % 3600 / 60, s % 60);
  return s > 60 ? fmt::format("{}:{:02}", s / 60, s % 60) : fmt::format("{}s", s);
}

// An array shows as its mean.
std::string listed_logs(const Logs& logs) {
  std::string text;
  for (const auto& [name, value] : logs.entries) {
    if (name.empty() || value.size() == 0 || value.dtype() == DType::kString) continue;
    double mean = 0;
    for (std::int64_t i = 0; i < value.size(); ++i) mean += element_as_double(value, i);
    mean /= static_cast<double>(value.size());
    text += std::abs(mean) > 1e-3 ? fmt::format(" - {}: {:.4f}", name, mean)
                                  : fmt::format(" - {}: {:.4e}", name, mean);
  }
  return text;
}

}  // namespace

void Display::show(std::string_view text) const {
  if (write) {
    write(text);
    return;
  }
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

ProgressBar::ProgressBar(std::optional<std::int64_t> target, Display display)
    : target_(target), display_(std::move(display)) {}

double ProgressBar::elapsed() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

double ProgressBar::step_seconds(std::int64_t done, double now) const {
  if (first_step_ && done > 1) return (now - *first_step_) / static_cast<double>(done - 1);
  return done > 0 ? now / static_cast<double>(done) : 0;
}

std::string ProgressBar::bar(std::int64_t done) const {
  if (!target_) return fmt::format("{:7}/Unknown", done);
  const std::int64_t width = std::max(display_.width, 0);
  const std::int64_t filled = done >= *target_ ? width : width * std::max(done, {}) / *target_;
  std::string line = std::string(filled, '=') + std::string(width - filled, '.');
  if (filled > 0 && done < *target_) line[filled - 1] = '>';
  return fmt::format("{:{}}/{} [{}]", done, std::to_string(*target_).size(), *target_, line);
}

void ProgressBar::redraw(std::string line) {
  const std::size_t old = std::exchange(drawn_width_, line.size());
  line.resize(std::max(old, line.size()), ' ');
  display_.show("\r" + line);
}

void ProgressBar::update(std::int64_t done, const Logs& logs) {
  if (display_.verbosity == Verbosity::kSilent) return;
  const double now = last_step_ = elapsed();
  if (done == 1) first_step_ = now;
  if (display_.verbosity != Verbosity::kBar) return;
  if (last_drawn_ && now - *last_drawn_ < display_.interval) return;
  last_drawn_ = now;
  const double each = step_seconds(done, now);
  const std::string time = target_
                               ? "ETA: " + time_left(each * static_cast<double>(*target_ - done))
                               : fmt::format("{:.0f}s {}", now, time_per(each, display_.unit));
  redraw(fmt::format("{} - {}{}", bar(done), time, listed_logs(logs)));
}

void ProgressBar::finish(std::int64_t done, const Logs& logs) {
  const double now = elapsed();
  if (!target_) target_ = done;
  // Validation counts in the total, but not in the time of a step.
  const std::string each =
      time_per(step_seconds(done, last_step_ > 0 ? last_step_ : now), display_.unit);
  if (display_.verbosity == Verbosity::kBar) {
    redraw(fmt::format("{} - {:.0f}s {}{}", bar(done), now, each, listed_logs(logs)));
    display_.show("\n");
  } else if (display_.verbosity == Verbosity::kLines) {
    display_.show(fmt::format("{}/{} - {:.0f}s{} - {} - {}\n", done, *target_, now,
                              listed_logs(logs), time_per(now, "epoch"), each));
  }
}

}  // namespace shardloop::keras
