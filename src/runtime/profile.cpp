// A recording as tables, and as a trace in Chrome's Trace Event Format.

#include "shardloop/profile.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <string_view>
#include <utility>

#include "core/errors.h"
#include "core/recorder.h"
#include "io/report.h"
#include "shardloop/file_system.h"

namespace shardloop {
namespace {

std::string_view name_of_kind(ProfileKind kind) {
  constexpr std::array kNames{"kernel", "host op", "transfer", "device", "compile", "dispatch"};
  return kNames.at(static_cast<std::size_t>(kind));
}

// What is printable is also valid UTF-8 without control characters.
std::string trace_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char letter : io::printable(text)) {
    if (letter == '"' || letter == '\\') quoted += '\\';
    quoted += letter;
  }
  return quoted + '"';
}

std::string trace_fields(const ProfileRow& row) {
  return fmt::format(R"("kernel":{},"op":{},"shapes":{})", trace_string(row.kernel),
                     trace_string(row.op), trace_string(row.shapes));
}

std::string microseconds_text(std::int64_t nanoseconds) {
  return fmt::format("{}.{:03}", nanoseconds / 1000, nanoseconds % 1000);
}

void write_trace_events(WritableFile& file, recorder::Recording& recording) {
  const int process = getpid();
  const auto name_of = [&](std::string_view what, int thread, const std::string& name) {
    return fmt::format(R"({{"ph":"M","name":"{}_name","pid":{},"tid":{},"args":{{"name":"{}"}}}})",
                       what, process, thread, name);
  };
  file.write(name_of("process", process, "shardloop"));
  std::map<int, int> workers;
  for (const auto& event : recording.events) {
    workers[event.stretch.track.thread] = event.stretch.track.worker;
  }
  for (const auto& [thread, worker] : workers) {
    const std::string other = thread == process ? "main" : "thread";
    file.write(",\n" +
               name_of("thread", thread, worker > 0 ? fmt::format("worker {}", worker) : other));
  }

  std::vector<std::string> labels;
  labels.reserve(recording.rows.size());
  for (const ProfileRow& row : recording.rows) {
    const bool by_op = !row.op.empty() && row.kind <= ProfileKind::kTransfer;
    labels.push_back(fmt::format(R"("name":{},"cat":"{}","args":{{{})",
                                 trace_string(by_op ? row.op : row.kernel), name_of_kind(row.kind),
                                 trace_fields(row)));
  }
  // Viewers nest events in the order given, so the outer of two comes first.
  std::ranges::sort(recording.events, {}, [](const recorder::Event& event) {
    return std::pair(event.stretch.begin, -event.stretch.end);
  });
  for (const auto& [stretch, row, replica] : recording.events) {
    file.write(fmt::format(
        ",\n"
        R"({{"ph":"X","pid":{},"tid":{},"ts":{},"dur":{},{}{}}}}})",
        process, stretch.track.thread, microseconds_text(stretch.begin - recording.whole.begin),
        microseconds_text(stretch.end - stretch.begin), labels[row],
        replica < 0 ? "" : fmt::format(R"(,"replica":{})", replica)));
  }
}

void write_trace(WritableFile& file, recorder::Recording& recording, const ProfileReport& report) {
  file.write("{\"traceEvents\":[\n");
  write_trace_events(file, recording);
  file.write(
      fmt::format("\n],\n"
                  R"("otherData":{{"seconds":{},"dropped_events":{},"rows":[)",
                  report.seconds, report.dropped_events));
  std::string_view separator = "\n";
  for (const ProfileRow& row : report.rows) {
    file.write(fmt::format(
        R"({}{{"kind":"{}",{},"calls":{},"seconds":{},"thread_seconds":{},"flops":{},"bytes":{}}})",
        std::exchange(separator, ",\n"), name_of_kind(row.kind), trace_fields(row), row.calls,
        row.seconds, row.thread_seconds, row.flops, row.bytes));
  }
  file.write("\n]}}\n");
  file.close();
}

void sort_by_time(std::vector<ProfileRow>& rows) {
  std::ranges::stable_sort(rows, std::greater(), &ProfileRow::seconds);
}

// One row for each label, which becomes its `kernel`. An empty label leaves a row out.
std::vector<ProfileRow> summed_by(const std::vector<ProfileRow>& rows,
                                  std::string (*label_of)(const ProfileRow&)) {
  std::map<std::string, ProfileRow> sums;
  for (const ProfileRow& row : rows) {
    const std::string label = label_of(row);
    if (label.empty()) continue;
    ProfileRow& sum = sums[label];
    sum.kernel = label;
    sum.calls += row.calls;
    sum.seconds += row.seconds;
    sum.thread_seconds += row.thread_seconds;
    sum.flops += row.flops;
    sum.bytes += row.bytes;
  }
  std::vector<ProfileRow> list;
  list.reserve(sums.size());
  for (auto& entry : sums) list.push_back(std::move(entry.second));
  sort_by_time(list);
  return list;
}

std::string profile_table(std::string_view heading, const std::vector<ProfileRow>& rows,
                          std::size_t longest, double total) {
  constexpr std::string_view kLine = "{:>10} {:>6} {:>9} {:>10} {:>7} {:>8} {:>9} {:>7}  {}\n";
  if (rows.empty()) return "";
  const auto ratio = [](double amount, double unit, int digits = 1) {
    return amount > 0 && unit > 0 ? fmt::format("{:.{}f}", amount / unit, digits) : "-";
  };
  std::string text = "\n" + fmt::format(kLine, "ms", "%", "calls", "us/call", "threads", "GFLOP/s",
                                        "MB/call", "GB/s", heading);
  for (std::size_t i = 0; i < std::min(longest, rows.size()); ++i) {
    const ProfileRow& row = rows[i];
    const auto calls = static_cast<double>(row.calls);
    std::string label = io::printable(row.kernel);
    for (const std::string* part : {&row.op, &row.shapes}) {
      if (!part->empty()) label += "  " + io::printable(*part);
    }
    text +=
        fmt::format(kLine, ratio(row.seconds, 1e-3, 2), ratio(row.seconds, total / 100), row.calls,
                    ratio(row.seconds, calls * 1e-6), ratio(row.thread_seconds, row.seconds),
                    ratio(row.flops, row.seconds * 1e9), ratio(row.bytes, calls * 1e6, 3),
                    ratio(row.bytes, row.seconds * 1e9), label);
  }
  if (rows.size() > longest) text += fmt::format("{:>10} and {} more\n", "", rows.size() - longest);
  return text;
}

}  // namespace

std::string ProfileReport::text(std::size_t longest) const {
  double total = 0;
  for (const ProfileRow& row : rows) total += row.seconds;
  std::string text = fmt::format("In {:.3f} s, Shardloop worked or waited for {:.3f} s{}.\n",
                                 seconds, total, total > seconds ? ", on several threads" : "");
  const auto kinds =
      summed_by(rows, [](const ProfileRow& row) { return std::string(name_of_kind(row.kind)); });
  const auto kernels = summed_by(rows, [](const ProfileRow& row) {
    return row.kind <= ProfileKind::kTransfer ? row.kernel.substr(0, row.kernel.find('{')) : "";
  });
  text += profile_table("kind", kinds, kinds.size(), total);
  text += profile_table("kernel", kernels, longest, total);
  text += profile_table("kernel, op and shapes", rows, longest, total);
  if (std::ranges::count(rows, ProfileKind::kDevice, &ProfileRow::kind) > 0) {
    text +=
        "\nA plugin's kernels are not timed one by one: 'device' is the time that the host took to "
        "launch them and wait.\n";
  }
  if (dropped_events > 0) {
    text += fmt::format(
        "\nThe trace has the first {} and the last {} of {} events. The tables count them all.\n",
        events / 2, events - events / 2, events + dropped_events);
  }
  return text;
}

Profile::Profile(const ProfileOptions& options) {
  if (options.max_events < 1 || options.max_events > kMaxEvents) {
    invalid("a trace holds 1 to {} events, not {}", kMaxEvents, options.max_events);
  }
  if (!recorder::start(options.trace.empty() ? 0 : options.max_events)) {
    fail(ErrorCode::kFailedPrecondition, "a profile is already running; finish that one first");
  }
  try {
    if (!options.trace.empty()) trace_ = files().create(options.trace, WriteMode::kReplace);
  } catch (...) {
    recorder::stop();
    throw;
  }
}

Profile::~Profile() {
  if (running_) recorder::stop();
}

ProfileReport Profile::finish() {
  if (!std::exchange(running_, false)) {
    fail(ErrorCode::kFailedPrecondition, "this profile has already finished");
  }
  recorder::Recording recording = recorder::stop();
  ProfileReport report{static_cast<double>(recording.whole.end - recording.whole.begin) * 1e-9,
                       recording.rows};
  std::erase_if(report.rows, [](const ProfileRow& row) { return row.calls == 0; });
  sort_by_time(report.rows);
  if (trace_ == nullptr) return report;
  report.events = std::ssize(recording.events);
  report.dropped_events = recording.dropped_events;
  write_trace(*trace_, recording, report);
  return report;
}

}  // namespace shardloop
