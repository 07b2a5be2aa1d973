#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "graph/resources.h"
#include "shardloop/events.h"

namespace shardloop::ops {

/// The "writer" attribute of the ops that write summaries. Its file is made when it is first used,
/// so a graph that never runs leaves none, and no op has to initialise it.
class SummaryDestination final : public graph::Attachment {
 public:
  SummaryDestination(std::string folder, std::string suffix)
      : folder_(std::move(folder)), suffix_(std::move(suffix)) {}

  EventWriter& writer() const;
  /// Null until `writer` has been called.
  EventWriter* opened() const;

 private:
  std::string folder_;
  std::string suffix_;
  mutable std::mutex mutex_;
  mutable std::unique_ptr<EventWriter> writer_;
};

}  // namespace shardloop::ops
