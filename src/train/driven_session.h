#pragma once

#include <utility>
#include <vector>

#include "shardloop/monitored_session.h"

namespace shardloop::train {

/// A monitored session whose owner prepares the sessions, and says what is tried again as a whole.
class DrivenSession final : public MonitoredSession {
 public:
  DrivenSession(const Graph& graph, SessionSource source, std::vector<Hook*> hooks, bool recover)
      : MonitoredSession(graph, std::move(source), std::move(hooks), recover) {}

  using MonitoredSession::abandon;
  using MonitoredSession::attempt;
  using MonitoredSession::with_recovery;
};

}  // namespace shardloop::train
