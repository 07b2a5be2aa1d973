#pragma once

// Keeps the times of a `Profile`. The process has one recorder, which is nearly always off.

#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

#include "shardloop/profile.h"

namespace shardloop::recorder {

/// A row of one recording. A site of an earlier recording, or of none, records nothing.
struct Site {
  std::uint32_t recording = 0;
  std::uint32_t row = 0;
};

struct Track {
  int thread = 0;  ///< The system's number for it.
  int worker = 0;  ///< Its number in a pool, if it belongs to one.
};

/// A thread's time at a site, in nanoseconds of the steady clock.
struct Stretch {
  std::int64_t begin = 0;
  std::int64_t end = 0;
  Track track;
};

struct Event {
  Stretch stretch;
  std::uint32_t row = 0;
  int replica = -1;
};

struct Recording {
  Stretch whole;
  std::vector<ProfileRow> rows;
  std::vector<Event> events;
  std::int64_t dropped_events = 0;
};

inline constinit std::atomic<std::uint32_t> current_recording{0};

/// A number for the recording in progress, or 0. Only the programs that are compiled during a
/// recording time their kernels, so caches of programs put this in their keys.
inline std::uint32_t current() { return current_recording.load(std::memory_order_relaxed); }

/// Says whether it could: there is one recording at a time.
bool start(std::int64_t max_events);
Recording stop();

/// `row` has the texts, and the arithmetic and bytes of one call. Equal texts share a site.
Site site(ProfileRow row);

std::int64_t now();
Track own_track();
void become_worker(int worker);

/// Times its own life, less that of the spans inside it.
class Span {
 public:
  /// Of a thread's work that is one of `abreast` side by side, that fraction counts.
  explicit Span(Site site, int replica = -1, int abreast = 1) {
    if (site.recording != 0) open(site, replica, abreast);
  }
  ~Span() {
    if (site_.recording != 0) close();
  }
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;

  /// Calls `describe` for a ProfileRow only during a recording.
  template <class Describe>
  static Span of(const Describe& describe) {
    return Span(current() != 0 ? site(describe()) : Site());
  }
  static Span of_compilation();

  /// The op of this thread's innermost span, or "".
  static std::string enclosing_op();
  /// Notes that another thread worked for this thread's innermost span.
  static void add_help(const Stretch& stretch);

 private:
  void open(Site site, int replica, int abreast);
  void close() const;

  Site site_;
  int replica_ = -1;
  int abreast_ = 1;
  Span* outer_ = nullptr;
  std::int64_t begin_ = 0;
  std::int64_t inner_time_ = 0;
};

}  // namespace shardloop::recorder
