#include "train/progress.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <map>
#include <utility>
#include <vector>

#include "core/terminal.h"
#include "graph/build.h"
#include "shardloop/saver.h"
#include "train/assignments.h"

namespace shardloop::train {
namespace {

constexpr std::chrono::seconds kLongestSilence{30};
constexpr std::chrono::milliseconds kBarRedraw{100};
constexpr std::int64_t kEstimatorBarWidth = 16;
constexpr std::size_t kMostNamesListed = 8;

using OriginByName = std::map<std::string, std::string>;

std::string origin_of_variable(const Variable& variable) {
  if (const auto source = initial_checkpoint(variable)) return "restored from " + source->prefix;
  const std::vector<graph::Node*> nodes = graph::dependencies(
      {&graph::Access::node(variable.initializer())}, [](graph::Edge) { return true; });
  const auto is_random = [](const graph::Node* node) { return node->def->random; };
  return std::ranges::any_of(nodes, is_random) ? "random" : "constant";
}

// The outermost scope of `name` whose variables, if there are several, all have its origin.
std::string widest_alike_scope(const OriginByName& origins, const std::string& name) {
  for (auto end = name.find('/'); end != std::string::npos; end = name.find('/', end + 1)) {
    const std::string scope = name.substr(0, end + 1);
    const auto first = origins.lower_bound(scope);
    const auto last = std::find_if(
        first, origins.end(), [&](const auto& entry) { return !entry.first.starts_with(scope); });
    const auto is_alike = [&](const auto& entry) { return entry.second == origins.at(name); };
    if (std::distance(first, last) > 1 && std::all_of(first, last, is_alike)) return scope + "*";
  }
  return name;
}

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

std::string describe_initial_values(const Graph& graph) {
  OriginByName origins;
  for (const Variable& variable : variables(graph, kTrainableVariables)) {
    origins[variable.name()] = origin_of_variable(variable);
  }
  struct Group {
    int count = 0;
    std::vector<std::string> names;
  };
  // This order puts the restored first, and the constant last.
  std::map<std::string, Group, std::greater<>> groups;
  std::string scope = "/";
  for (const auto& [name, origin] : origins) {
    Group& group = groups[origin];
    ++group.count;
    if (name.starts_with(scope)) continue;
    const std::string& listed = group.names.emplace_back(widest_alike_scope(origins, name));
    if (listed != name) scope = listed.substr(0, listed.size() - 1);
  }
  std::vector<std::string> parts;
  for (auto& [origin, group] : groups) {
    if (group.names.size() > kMostNamesListed) {
      group.names.resize(kMostNamesListed);
      group.names.emplace_back("...");
    }
    parts.push_back(fmt::format("{} {} ({})", group.count, origin, fmt::join(group.names, ", ")));
  }
  if (parts.empty()) parts.emplace_back("none");
  return fmt::format("Trainable variables: {}", fmt::join(parts, "; "));
}

}  // namespace shardloop::train
