#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "shardloop/keras.h"

namespace shardloop::keras {

struct Display {
  Verbosity verbosity = Verbosity::kSilent;
  /// Shows text at once. By default, on the standard output.
  std::function<void(std::string_view)> write;
  int width = 30;
  double interval = 0.05;  ///< The least time between two redrawings, in seconds.
  std::string unit = "step";

  void show(std::string_view text) const;
};

/// Keras's progress bar. Its clock starts when it is made.
class ProgressBar {
 public:
  ProgressBar(std::optional<std::int64_t> target, Display display);

  void update(std::int64_t done, const Logs& logs);
  /// Draws the line that stays.
  void finish(std::int64_t done, const Logs& logs);

 private:
  double elapsed() const;
  /// Leaves out the first step, which compiles, once there are others.
  double step_seconds(std::int64_t done, double now) const;
  std::string bar(std::int64_t done) const;
  void redraw(std::string line);

  std::optional<std::int64_t> target_;
  Display display_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::optional<double> first_step_;
  std::optional<double> last_drawn_;
  double last_step_ = 0;
  std::size_t drawn_width_ = 0;
};

}  // namespace shardloop::keras
