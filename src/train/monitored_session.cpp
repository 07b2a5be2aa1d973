#include "shardloop/monitored_session.h"

#include <algorithm>
#include <utility>

#include "core/hosts.h"
#include "graph/node.h"
#include "train/preparation.h"
#include "train/protocol_error.h"

namespace shardloop {
namespace {

using train::ProtocolError;

bool& frozen(const Graph& graph) { return graph::Access::data(graph).finalized; }

// The hooks that a chief's folders call for.
std::vector<std::unique_ptr<Hook>> hooks_for_folders(const MonitorOptions& options) {
  std::vector<std::unique_ptr<Hook>> hooks;
  const std::string& events =
      options.summary_dir.empty() ? options.checkpoint_dir : options.summary_dir;
  if (!events.empty() && options.count_steps) {
    hooks.push_back(std::make_unique<StepCounterHook>(options.count_steps, events));
  }
  if (!events.empty() && options.save_summaries) {
    const Value& given = options.scaffold.summary_op;
    hooks.push_back(std::make_unique<SummarySaverHook>(
        options.save_summaries, events, given ? std::vector{given} : std::vector<Value>()));
  }
  if (!options.checkpoint_dir.empty() && options.save_checkpoints) {
    hooks.push_back(std::make_unique<CheckpointSaverHook>(
        CheckpointHookOptions{.folder = options.checkpoint_dir,
                              .every = options.save_checkpoints,
                              .saver = options.scaffold.saver,
                              .stop = options.wait.stop}));
  }
  return hooks;
}

SessionSource prepared_sessions(const Graph& graph, const MonitorOptions& given) {
  return [graph, options = given]() mutable {
    options.scaffold.complete(graph);
    frozen(graph) = true;
    std::shared_ptr<Session> session =
        options.connect ? options.connect() : std::make_shared<Session>(graph);
    if (session == nullptr) return session;
    if (options.is_chief) {
      train::prepare_as_chief(*session, options.scaffold,
                              {options.checkpoint_dir, options.checkpoint, options.wait.stop});
    } else {
      train::prepare_as_worker(*session, options.scaffold, options.wait);
    }
    return session;
  };
}

// `all` starts with the caller's feeds, of which there are `own`.
void add_feeds(Feeds& all, std::size_t own, const Feeds& more) {
  for (const Feed& feed : more) {
    const auto other = std::ranges::find(all, feed.value, &Feed::value);
    if (other != all.end()) {
      const bool user = other < all.begin() + static_cast<std::ptrdiff_t>(own);
      throw ProtocolError(fmt::format("Same tensor is fed by {}: {}",
                                      user ? "a SessionRunHook and user" : "two hooks",
                                      feed.value.name()));
    }
    all.push_back(feed);
  }
}

}  // namespace

MonitoredSession::MonitoredSession(const Graph& graph, const MonitorOptions& options)
    : graph_(graph),
      source_(prepared_sessions(graph, options)),
      recover_(options.recover),
      was_frozen_(frozen(graph)) {
  if (options.is_chief) {
    hooks_ = options.chief_only_hooks;
    own_hooks_ = hooks_for_folders(options);
    for (const std::unique_ptr<Hook>& hook : own_hooks_) hooks_.push_back(hook.get());
  }
  hooks_.insert(hooks_.end(), options.hooks.begin(), options.hooks.end());
  start();
}

MonitoredSession::MonitoredSession(const Graph& graph, SessionSource source,
                                   std::vector<Hook*> hooks, bool recover)
    : graph_(graph),
      source_(std::move(source)),
      hooks_(std::move(hooks)),
      recover_(recover),
      was_frozen_(frozen(graph)) {
  start();
}

void MonitoredSession::start() {
  if (!source_ || std::ranges::count(hooks_, nullptr) > 0) {
    invalid("a monitored session was given a null hook or source of sessions");
  }
  try {
    for (Hook* hook : hooks_) hook->begin(graph_);
    with_recovery([](Session&) {});
  } catch (...) {
    abandon();
    throw;
  }
}

MonitoredSession::~MonitoredSession() { abandon(); }

std::shared_ptr<Session> MonitoredSession::session() {
  const std::scoped_lock lock(mutex_);
  if (closed_) throw ProtocolError("Session is already closed.");
  if (session_ == nullptr) {
    std::shared_ptr<Session> created = source_();
    if (created == nullptr) invalid("the source of sessions gave none");
    for (Hook* hook : hooks_) hook->after_create_session(*created);
    session_ = std::move(created);
  }
  return session_;
}

void MonitoredSession::with_recovery(const std::function<void(Session&)>& step) {
  while (true) {
    std::shared_ptr<Session> current;
    try {
      current = session();
      step(*current);
      return;
    } catch (const Error& error) {
      const ErrorCode code = error.code();
      if (!recover_ || (code != ErrorCode::kAborted && code != ErrorCode::kUnavailable)) throw;
    }
    // Another thread may have replaced it already.
    const std::scoped_lock lock(mutex_);
    if (session_ == current) session_.reset();
  }
}

std::vector<Tensor> MonitoredSession::attempt(const Fetches& fetches, const Feeds& feeds,
                                              const RunOptions& options) {
  const std::shared_ptr<Session> current = session();
  if (stopped_) throw ProtocolError("Run called even after should_stop requested.");
  const std::int64_t meetings = Hosts::meetings_of_thread();
  RunContext context{*current, fetches, feeds};
  Fetches all_fetches = fetches;
  Feeds all_feeds = feeds;
  RunOptions all_options = options;
  std::vector<std::ptrdiff_t> starts{std::ssize(fetches.list)};
  for (Hook* hook : hooks_) {
    const RunRequest request = hook->before_run(context);
    all_fetches.list.insert(all_fetches.list.end(), request.fetches.begin(), request.fetches.end());
    starts.push_back(std::ssize(all_fetches.list));
    add_feeds(all_feeds, feeds.size(), request.feeds);
    all_options.timeout = std::max(all_options.timeout, request.timeout);
  }

  std::vector<Tensor> results = current->run(all_fetches, all_feeds, all_options);
  for (std::size_t i = 0; i < hooks_.size(); ++i) {
    hooks_[i]->after_run(context, {results.begin() + starts[i], results.begin() + starts[i + 1]});
  }
  // A run that needed no other host may be one of a thread that feeds the replicas.
  if (Hosts::meetings_of_thread() != meetings) {
    context.stop = on_any_host("asking whether to stop", context.stop, options.stop);
  }
  if (context.stop) stopped_ = true;
  results.resize(fetches.list.size());
  return results;
}

std::vector<Tensor> MonitoredSession::run(const Fetches& fetches, const Feeds& feeds,
                                          const RunOptions& options) {
  std::vector<Tensor> results;
  with_recovery([&](Session&) { results = attempt(fetches, feeds, options); });
  return results;
}

void MonitoredSession::run_until_stopped(const std::function<void()>& step) {
  try {
    while (!should_stop()) step();
  } catch (const OutOfRangeError&) {
    stopped_ = true;
  }
  close();
}

void MonitoredSession::close() {
  const std::scoped_lock lock(mutex_);
  try {
    const std::shared_ptr<Session> current = session();
    for (Hook* hook : hooks_) hook->end(*current);
  } catch (...) {
    abandon();
    throw;
  }
  abandon();
}

void MonitoredSession::abandon() {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(closed_, true)) return;
  stopped_ = true;
  session_.reset();
  frozen(graph_) = was_frozen_;
}

}  // namespace shardloop
