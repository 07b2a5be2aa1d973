#include "serve/metrics.h"

#include <fmt/core.h>

#include <array>
#include <span>

namespace shardloop::serve {
namespace {

constexpr std::array kSecondsBounds{0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05,
                                    0.1,    0.25,  0.5,    1.0,   2.5,  10.0};
constexpr std::array kRowsBounds{1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0, 1024.0};

std::string metric_label(std::string_view name, std::string_view value) {
  std::string label = fmt::format("{}=\"", name);
  for (const char c : value) {
    if (c == '\\' || c == '"' || c == '\n') label += '\\';
    label += c == '\n' ? 'n' : c;
  }
  return label += '"';
}

void observe(auto& histogram, std::span<const double> bounds, double value) {
  histogram.counts.resize(bounds.size() + 1);
  for (std::size_t i = 0; i < bounds.size(); ++i) histogram.counts[i] += value <= bounds[i] ? 1 : 0;
  ++histogram.counts.back();
  histogram.sum += value;
}

}  // namespace

Metrics::Metrics(std::string_view model) : model_label_(metric_label("model", model)) {}

void Metrics::count_request(std::string_view method, int status, double seconds) {
  const std::string labels = model_label_ + "," + metric_label("method", method);
  const std::string with_status = fmt::format("{},code=\"{}\"", labels, status);
  const std::scoped_lock lock(mutex_);
  ++requests_[with_status];
  observe(seconds_[labels], kSecondsBounds, seconds);
}

void Metrics::count_batch(std::string_view signature, std::int64_t rows) {
  const std::string labels = model_label_ + "," + metric_label("signature", signature);
  const std::scoped_lock lock(mutex_);
  observe(batches_[labels], kRowsBounds, static_cast<double>(rows));
}

void Metrics::count_load(bool succeeded) {
  const std::scoped_lock lock(mutex_);
  ++loads_[model_label_ + "," + metric_label("result", succeeded ? "ok" : "failed")];
}

std::string Metrics::text(std::int64_t version, std::int64_t compilations) const {
  std::string text;
  const auto declare = [&](std::string_view name, std::string_view type, std::string_view help) {
    text += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type);
  };
  const auto add_values = [&](std::string_view name, std::string_view type, std::string_view help,
                              const Counters& values) {
    declare(name, type, help);
    for (const auto& [labels, value] : values) {
      text += fmt::format("{}{{{}}} {}\n", name, labels, value);
    }
  };
  const auto add_histograms = [&](std::string_view name, std::string_view help,
                                  const Histograms& histograms, std::span<const double> bounds) {
    declare(name, "histogram", help);
    for (const auto& [labels, histogram] : histograms) {
      for (std::size_t i = 0; i <= bounds.size(); ++i) {
        const std::string bound = i < bounds.size() ? fmt::format("{}", bounds[i]) : "+Inf";
        text +=
            fmt::format("{}_bucket{{{},le=\"{}\"}} {}\n", name, labels, bound, histogram.counts[i]);
      }
      text += fmt::format("{0}_sum{{{1}}} {2}\n{0}_count{{{1}}} {3}\n", name, labels, histogram.sum,
                          histogram.counts.back());
    }
  };
  const std::scoped_lock lock(mutex_);
  add_values("shardloop_requests_total", "counter", "Requests answered.", requests_);
  add_histograms("shardloop_request_seconds", "From a whole request to its answer.", seconds_,
                 kSecondsBounds);
  add_histograms("shardloop_batch_rows", "Rows in a run of the model, with padding.", batches_,
                 kRowsBounds);
  add_values("shardloop_model_loads_total", "counter", "Attempts to load a version.", loads_);
  add_values("shardloop_model_version", "gauge", "The version in service.",
             {{model_label_, version}});
  add_values("shardloop_compiled_programs", "gauge", "Compilations by the version in service.",
             {{model_label_, compilations}});
  return text;
}

}  // namespace shardloop::serve
