#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

namespace shardloop::serve {

/// What Prometheus is told. Thread-safe. No label holds a client's text, so there are few series.
class Metrics {
 public:
  explicit Metrics(std::string_view model);

  void count_request(std::string_view method, int status, double seconds);
  void count_batch(std::string_view signature, std::int64_t rows);
  void count_load(bool succeeded);

  /// In the text format, with these two gauges.
  std::string text(std::int64_t version, std::int64_t compilations) const;

 private:
  struct Histogram {
    /// How many fell at or below each bound, then how many there were.
    std::vector<std::int64_t> counts;
    double sum = 0;
  };
  /// By their labels.
  using Histograms = std::map<std::string, Histogram>;
  using Counters = std::map<std::string, std::int64_t>;

  std::string model_label_;
  mutable std::mutex mutex_;
  Counters requests_;
  Counters loads_;
  Histograms seconds_;
  Histograms batches_;
};

}  // namespace shardloop::serve
