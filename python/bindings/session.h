#pragma once

#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "bindings.h"
#include "core/function_ref.h"
#include "interrupt.h"
#include "shardloop/session.h"

namespace shardloop::python {

/// Ending a session may wait for threads, and those for the GIL.
struct OwnedSession {
  OwnedSession(const Graph& graph, int cores, int threads, const std::string& target)
      : session(std::in_place, graph,
                SessionOptions{.cores = cores, .threads = threads, .target = target}) {}
  OwnedSession(const OwnedSession&) = delete;
  OwnedSession& operator=(const OwnedSession&) = delete;
  ~OwnedSession() {
    const WithoutGil released;
    session.reset();
  }

  std::optional<Session> session;
};

/// What does not change from step to step, converted once.
class Call {
 public:
  Call(const nb::list& fetches, const std::vector<Value>& feeds);

  const Fetches& fetches() const { return fetches_; }
  /// The tensors view `values`, or the arrays that are added to `converted`.
  Feeds to_feeds(const nb::tuple& values, std::vector<nb::object>& converted) const;
  nb::list run(OwnedSession& owner, const nb::tuple& values, std::int64_t timeout_ms) const;

 private:
  Fetches fetches_ = std::vector<Fetch>();
  std::vector<Value> feeds_;
};

nb::list to_arrays(std::vector<Tensor> tensors);

}  // namespace shardloop::python
