#pragma once

// What an estimator tells its user while it works.

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "shardloop/events.h"

namespace shardloop::train {

struct ProgressOptions {
  std::string activity;
  std::int64_t first_step = 0;
  std::optional<std::int64_t> last_step;
  std::optional<std::int64_t> batch_size;
  /// Takes log lines: one for the first step and the last, and one each `log_steps` or half minute.
  /// With a terminal, a bar is drawn on stderr instead. With 0 steps there is neither.
  std::function<void(std::string_view)> tell;
  std::int64_t log_steps = 0;
  bool terminal = false;
  /// Takes an entry for the first step and the last, and one each `event_steps`. It may be null.
  std::shared_ptr<EventWriter> events;
  std::int64_t event_steps = 0;
  bool records_loss = true;
};

/// Reports the step, loss, rate and time left.
class Progress {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Progress(ProgressOptions options, Clock::time_point now = Clock::now());
  /// Leaves the bar as it stands.
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void update(std::int64_t step, double loss, Clock::time_point now = Clock::now());
  /// Reports the last update, unless that has been done.
  void finish();

 private:
  struct Moment {
    std::int64_t step = 0;
    Clock::time_point time;
  };

  double rate() const;
  std::optional<double> seconds_left() const;
  std::string line() const;
  void show();
  void record();

  ProgressOptions options_;
  Moment latest_;
  double loss_ = 0;
  /// The rate is measured from `since_`, which moves up to `next_since_` from time to time.
  Moment since_;
  std::optional<Moment> next_since_;
  std::optional<Moment> shown_;
  std::optional<std::int64_t> recorded_;
  bool bar_is_open_ = false;
};

/// Such as "0:07" or "2:05:00".
std::string duration_text(double seconds);

}  // namespace shardloop::train
