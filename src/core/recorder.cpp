#include "core/recorder.h"

#include <pthread.h>
#include <unistd.h>

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <tuple>
#include <utility>

namespace shardloop::recorder {
namespace {

// It is held for nanoseconds, and a thread that slept on it would spoil the times.
class YieldingLock {
 public:
  void lock() {
    while (held_.test_and_set(std::memory_order_acquire)) std::this_thread::yield();
  }
  void unlock() { held_.clear(std::memory_order_release); }

 private:
  std::atomic_flag held_;
};

struct RowTally {
  ProfileRow one_call;
  std::int64_t calls = 0;
  double time = 0;
  double thread_time = 0;
};

struct Ledger {
  // Once it is full, the second half is a ring: the start and the end of a program both matter.
  void add(const Event& event) {
    if (std::ssize(events) < max_events) {
      events.push_back(event);
      return;
    }
    const std::int64_t kept = max_events / 2;
    if (max_events > 0) events[kept + dropped % (max_events - kept)] = event;
    ++dropped;
  }

  std::int64_t max_events = 0;
  std::int64_t begin = 0;
  std::map<std::tuple<ProfileKind, std::string, std::string, std::string>, std::uint32_t> places;
  std::vector<RowTally> tallies;
  std::vector<Event> events;
  std::int64_t dropped = 0;
};

constinit YieldingLock ledger_lock;
// Null between recordings. It is never destroyed at exit, when threads may still be running.
constinit Ledger* ledger = nullptr;
constinit std::uint32_t recordings = 0;
constinit thread_local Span* innermost_span = nullptr;
constinit thread_local Track thread_track;

void shorten(std::string& text) {
  constexpr std::size_t kHalf = Profile::kMaxTextBytes / 2 - 2;
  if (text.size() > Profile::kMaxTextBytes) text.replace(kHalf, text.size() - 2 * kHalf, "...");
}

void forget_in_child() {
  current_recording = 0;
  ledger = nullptr;
  thread_track = {};
  ledger_lock.unlock();
}

}  // namespace

bool start(std::int64_t max_events) {
  const std::lock_guard lock(ledger_lock);
  if (ledger != nullptr) return false;
  if (recordings == 0) pthread_atfork(nullptr, nullptr, forget_in_child);
  ledger = new Ledger{.max_events = max_events, .begin = now()};
  ledger->events.reserve(max_events);
  current_recording = ++recordings;
  return true;
}

Recording stop() {
  const std::lock_guard lock(ledger_lock);
  current_recording = 0;
  const std::unique_ptr<Ledger> ended(std::exchange(ledger, nullptr));
  if (ended == nullptr) return {};
  Recording recording{
      {ended->begin, now(), own_track()}, {}, std::move(ended->events), ended->dropped};
  for (RowTally& tally : ended->tallies) {
    ProfileRow& row = recording.rows.emplace_back(std::move(tally.one_call));
    row.calls = tally.calls;
    row.seconds = tally.time * 1e-9;
    row.thread_seconds = tally.thread_time * 1e-9;
    row.flops *= static_cast<double>(tally.calls);
    row.bytes *= static_cast<double>(tally.calls);
  }
  return recording;
}

Site site(ProfileRow row) {
  for (std::string* text : {&row.kernel, &row.op, &row.shapes}) shorten(*text);
  const std::lock_guard lock(ledger_lock);
  if (ledger == nullptr) return {};
  const auto key = [&] { return std::tuple(row.kind, row.kernel, row.op, row.shapes); };
  if (ledger->tallies.size() >= Profile::kMaxRows && !ledger->places.contains(key())) {
    row = {.kind = row.kind, .kernel = "others"};
  }
  const auto [place, is_new] = ledger->places.try_emplace(key(), ledger->tallies.size());
  if (is_new) ledger->tallies.push_back({std::move(row)});
  return {current(), place->second};
}

std::int64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

Track own_track() {
  if (thread_track.thread == 0) thread_track.thread = gettid();
  return thread_track;
}

void become_worker(int worker) { thread_track.worker = worker; }

Span Span::of_compilation() {
  return of([] { return ProfileRow{ProfileKind::kCompile, "compile", enclosing_op()}; });
}

std::string Span::enclosing_op() {
  const std::lock_guard lock(ledger_lock);
  if (innermost_span == nullptr || innermost_span->site_.recording != current()) return "";
  return ledger->tallies[innermost_span->site_.row].one_call.op;
}

void Span::add_help(const Stretch& stretch) {
  const std::lock_guard lock(ledger_lock);
  const Span* span = innermost_span;
  if (span == nullptr || span->site_.recording != current()) return;
  ledger->tallies[span->site_.row].thread_time += static_cast<double>(stretch.end - stretch.begin);
  ledger->add({stretch, span->site_.row, span->replica_});
}

void Span::open(Site site, int replica, int abreast) {
  site_ = site;
  replica_ = replica;
  abreast_ = abreast;
  outer_ = std::exchange(innermost_span, this);
  begin_ = now();
}

void Span::close() const {
  const Stretch stretch{begin_, now(), own_track()};
  innermost_span = outer_;
  if (outer_ != nullptr) outer_->inner_time_ += stretch.end - begin_;
  const auto own = static_cast<double>(stretch.end - begin_ - inner_time_);
  const std::lock_guard lock(ledger_lock);
  if (site_.recording != current()) return;
  RowTally& tally = ledger->tallies[site_.row];
  ++tally.calls;
  tally.time += own / abreast_;
  tally.thread_time += own;
  ledger->add({stretch, site_.row, replica_});
}

}  // namespace shardloop::recorder
