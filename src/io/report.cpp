#include "io/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/errors.h"

namespace shardloop::io {

Report::Report(std::function<void(const std::string&)> print, std::stop_token stop)
    : print_(std::move(print)), stop_(std::move(stop)) {}

void Report::table(Row heading, std::vector<Row> rows) const {
  constexpr std::size_t kWidestColumn = 80;
  if (rows.empty()) return;
  std::vector<std::size_t> widths(heading.size());
  rows.insert(rows.begin(), std::move(heading));
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::clamp(row[i].size(), widths[i], kWidestColumn);
    }
  }
  for (const Row& row : rows) {
    std::string text;
    for (std::size_t i = 0; i < row.size(); ++i) text += fmt::format("  {:{}}", row[i], widths[i]);
    line(text.substr(0, text.find_last_not_of(' ') + 1));
  }
}

void Report::poll() const {
  if (stop_.stop_requested()) fail(ErrorCode::kCancelled, "the inspection was stopped");
}

std::string counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", fmt::group_digits(count), noun, count == 1 ? "" : "s");
}

std::string span_of(std::int64_t least, std::int64_t most) {
  return least == most ? std::to_string(least) : fmt::format("{} to {}", least, most);
}

std::string printable(std::string_view name) {
  const std::string quoted = fmt::format("{:?}", name);
  return quoted.substr(1, quoted.size() - 2);
}

}  // namespace shardloop::io
