#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "proto/event.pb.h"
#include "shardloop/records.h"

namespace shardloop::io {

/// Reads an event file, which may still be being written.
class EventReader {
 public:
  explicit EventReader(const std::string& path) : path_(path), records_(path) {}

  /// Returns false at the end, or at a last record that is cut short. Throws DataLossError for any
  /// other damage.
  bool next(proto::Event& event);
  bool truncated() const { return records_.truncated(); }

  /// The number in a value of the last event, if TensorBoard would plot it as a scalar.
  std::optional<double> scalar_of(const proto::Summary::Value& value) const;

 private:
  std::string path_;
  RecordReader records_;
  // Only a tag's first value need name its plugin.
  std::set<std::string> scalar_tags_;
};

/// The event files in a folder, oldest first.
std::vector<std::string> event_files_in(const std::string& folder);

}  // namespace shardloop::io
