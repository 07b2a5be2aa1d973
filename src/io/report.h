#pragma once

// What the parts of `inspect` share.

#include <cstdint>
#include <functional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

namespace shardloop::io {

class Report {
 public:
  using Row = std::vector<std::string>;

  Report(std::function<void(const std::string&)> print, std::stop_token stop);

  void line(const std::string& text) const { print_(text); }
  /// Indented, with aligned columns. Prints nothing if there are no rows.
  void table(Row heading, std::vector<Row> rows) const;
  /// Throws CancelledError if a stop has been requested.
  void poll() const;

 private:
  std::function<void(const std::string&)> print_;
  std::stop_token stop_;
};

/// Such as "1 record" or "12,000 records".
std::string counted(std::uint64_t count, std::string_view noun);
/// Such as "3" or "3 to 8".
std::string span_of(std::int64_t least, std::int64_t most);
/// A name from a file, with whatever would disturb a terminal escaped.
std::string printable(std::string_view name);

/// Describes a record file, or an event file if it is one.
void report_records(const std::string& path, const Report& report);
void report_events(const std::string& path, const Report& report);

}  // namespace shardloop::io
