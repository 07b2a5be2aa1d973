// Describes record files and event files.

#include <fmt/format.h>

#include <algorithm>
#include <exception>
#include <map>
#include <utility>

#include "core/errors.h"
#include "io/coding.h"
#include "io/compression.h"
#include "io/event_reader.h"
#include "io/messages.h"
#include "io/report.h"
#include "proto/example.pb.h"
#include "shardloop/file_system.h"
#include "shardloop/records.h"

namespace shardloop::io {
namespace {

constexpr std::uint64_t kRecordsParsed = 1000;
constexpr std::size_t kBytesShown = 40;
constexpr int kValuesShown = 6;

struct Tally {
  void add(std::int64_t value) {
    least = count == 0 ? value : std::min(least, value);
    most = count == 0 ? value : std::max(most, value);
    ++count;
  }
  std::string span() const { return span_of(least, most); }

  std::uint64_t count = 0;
  std::int64_t least = 0;
  std::int64_t most = 0;
};

// What is known of the features, or the summaries, that have one name and kind.
struct Sightings {
  Tally numbers;
  std::string sample;
};
using SightingsByName = std::map<std::pair<std::string, std::string>, Sightings>;

std::vector<Report::Row> rows_of(const SightingsByName& seen) {
  std::vector<Report::Row> rows;
  for (const auto& [key, entry] : seen) {
    rows.push_back({printable(key.first), printable(key.second),
                    std::to_string(entry.numbers.count), entry.numbers.span(), entry.sample});
  }
  return rows;
}

std::string sample_of(std::string_view bytes) {
  return fmt::format("{:?}{}", bytes.substr(0, kBytesShown),
                     bytes.size() > kBytesShown ? "..." : "");
}

template <class Numbers>
std::string sample_of_numbers(const Numbers& values) {
  const int shown = std::min(values.size(), kValuesShown);
  return fmt::format("{}{}", fmt::join(values.begin(), values.begin() + shown, " "),
                     shown < values.size() ? " ..." : "");
}

void note_feature(const std::string& name, const proto::Feature& feature, std::optional<int> steps,
                  SightingsByName& seen) {
  const auto& strings = feature.bytes_list().value();
  const auto& floats = feature.float_list().value();
  const auto& integers = feature.int64_list().value();
  std::string kind = feature.has_bytes_list() ? "bytes" : "empty";
  if (feature.has_float_list()) kind = "float";
  if (feature.has_int64_list()) kind = "int64";
  Sightings& entry = seen[{name, steps ? kind + " sequence" : kind}];
  entry.numbers.add(steps.value_or(strings.size() + floats.size() + integers.size()));
  if (!entry.sample.empty()) return;
  entry.sample = strings.empty() ? sample_of_numbers(floats) + sample_of_numbers(integers)
                                 : sample_of(strings[0]);
}

// An Example is a SequenceExample with only a context. Other messages may happen to parse, but
// seldom with a typed feature.
bool note_example(std::string_view record, SightingsByName& seen) {
  proto::SequenceExample example;
  if (!parse_message(record, example)) return false;
  const auto& context = example.context().feature();
  const auto& lists = example.feature_lists().feature_list();
  const auto is_typed = [](const auto& entry) {
    return entry.second.kind_case() != proto::Feature::KIND_NOT_SET;
  };
  const auto has_steps = [](const auto& entry) { return entry.second.feature_size() > 0; };
  if (std::ranges::none_of(context, is_typed) && std::ranges::none_of(lists, has_steps)) {
    return false;
  }
  for (const auto& [name, feature] : context) note_feature(name, feature, std::nullopt, seen);
  for (const auto& [name, list] : lists) {
    const int steps = list.feature_size();
    note_feature(name, steps > 0 ? list.feature(0) : proto::Feature(), steps, seen);
  }
  return true;
}

// A plain file's first length may look like either header, but it has its checksum.
Compression evident_compression(const std::string& path) {
  const std::unique_ptr<ReadableFile> file = files().open(path);
  if (!file->size()) invalid("{}: a pipe or device cannot be inspected; save it to a file", path);
  std::string start(sizeof(std::uint64_t) + sizeof(std::uint32_t), '\0');
  file->read_at(0, writable_bytes(start));
  const std::string_view length = as_text(start.data(), sizeof(std::uint64_t));
  if (mask_crc(crc32c(length)) == load_fixed<std::uint32_t>(&start[length.size()])) {
    return Compression::kNone;
  }
  if (starts_with_gzip(start)) return Compression::kGzip;
  return starts_with_zlib(start) ? Compression::kZlib : Compression::kNone;
}

bool is_first_event(std::string_view record) {
  proto::Event event;
  return parse_message(record, event) && event.file_version().starts_with("brain.Event:");
}

std::string kind_of_summary(const proto::Summary::Value& value) {
  if (value.has_histo()) return "histogram";
  if (value.has_image()) return "image";
  if (value.has_audio()) return "audio";
  return "tensor";
}

}  // namespace

void report_records(const std::string& path, const Report& report) {
  const Compression compression = evident_compression(path);
  RecordReader reader(path, compression);
  std::optional<std::string_view> record = reader.next();
  if (record && compression == Compression::kNone && is_first_event(*record)) {
    report_events(path, report);
    return;
  }
  const std::string first = sample_of(record.value_or(""));
  Tally sizes;
  std::uint64_t examples = 0;
  SightingsByName features;
  std::exception_ptr damage;
  try {
    for (; record; record = reader.next()) {
      report.poll();
      if (sizes.count < kRecordsParsed && note_example(*record, features)) ++examples;
      sizes.add(std::ssize(*record));
    }
  } catch (const DataLossError&) {
    damage = std::current_exception();
  }
  const std::string_view packing = compression == Compression::kGzip ? " (GZIP)" : " (ZLIB)";
  report.line(fmt::format("{}: a record file{} with {}{}{}", path,
                          compression == Compression::kNone ? "" : packing,
                          counted(sizes.count, "record"),
                          sizes.count > 0 ? fmt::format(" of {} bytes", sizes.span()) : "",
                          damage ? " before the damage" : ""));
  if (examples > 0) {
    report.line(fmt::format("{} among the first {}:", counted(examples, "Example"),
                            counted(std::min(sizes.count, kRecordsParsed), "record")));
    report.table({"feature", "type", "records", "length", "first"}, rows_of(features));
  } else if (sizes.count > 0) {
    report.line("They are not Examples. The first is " + first);
  }
  if (damage) std::rethrow_exception(damage);
}

void report_events(const std::string& path, const Report& report) {
  EventReader reader(path);
  std::uint64_t count = 0;
  SightingsByName tags;
  std::map<std::string, std::string> plugins;  // Only a tag's first value need name its plugin.
  std::exception_ptr damage;
  try {
    for (proto::Event event; reader.next(event); ++count) {
      report.poll();
      for (const proto::Summary::Value& value : event.summary().value()) {
        std::string& plugin = plugins[value.tag()];
        if (plugin.empty()) plugin = value.metadata().plugin_data().plugin_name();
        const std::optional<double> number = reader.scalar_of(value);
        const std::string other = plugin.empty() ? kind_of_summary(value) : plugin;
        Sightings& entry = tags[{value.tag(), number ? "scalar" : other}];
        entry.numbers.add(event.step());
        if (number) entry.sample = fmt::format("{:g}", *number);
      }
    }
  } catch (const DataLossError&) {
    damage = std::current_exception();
  }
  report.line(fmt::format("{}: an event file with {}{}", path, counted(count, "event"),
                          damage ? " before the damage" : ""));
  report.table({"tag", "kind", "values", "steps", "last"}, rows_of(tags));
  if (damage) std::rethrow_exception(damage);
  if (reader.truncated()) report.line("Its last event is cut short, or is still being written.");
}

}  // namespace shardloop::io
