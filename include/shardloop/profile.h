#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace shardloop {

class WritableFile;

enum class ProfileKind : std::uint8_t {
  kKernel,
  kHostOp,    ///< Such as parsing, a callback, or the wait for a dataset's next element.
  kTransfer,  ///< Infeed, outfeed and exchanges among hosts, with their waits.
  kDevice,    ///< Launching work on a plugin's devices and waiting for it.
  kCompile,
  kDispatch,  ///< What is left of a run or an eager op, such as waits for variables and replicas.
};

/// The sums over all calls of one kernel, for one op and one set of shapes.
struct ProfileRow {
  ProfileKind kind = ProfileKind::kKernel;
  std::string kernel;
  std::string op;  ///< Such as "dense/MatMul (train.cpp:41)". A fused kernel has its last op's.
  std::string shapes;
  /// Worked out from the shapes, and 0 where they do not tell.
  double flops = 0;
  double bytes = 0;
  std::int64_t calls = 0;
  /// Without the rows that ran inside it. Where replicas run side by side on N threads, each
  /// counts an Nth of its time.
  double seconds = 0;
  /// Summed over the threads that took part.
  double thread_seconds = 0;
};

struct ProfileReport {
  double seconds = 0;
  std::vector<ProfileRow> rows;  ///< The longest first.
  std::int64_t events = 0;
  std::int64_t dropped_events = 0;

  /// Tables for a person: by kind, by kernel, and of the `longest` rows.
  std::string text(std::size_t longest = 25) const;
};

struct ProfileOptions {
  /// Where to write a trace in Chrome's JSON format, which Perfetto opens. Empty for none.
  std::string trace;
  /// The trace keeps the first half of this many events, and the last. The rows count them all.
  std::int64_t max_events = 200'000;
};

/// Times what every session, dataset function and eager op of the process does while it lives.
///
/// A program is compiled again, with timers, on its first run under a profile. Only the
/// functions of an iterator that is already in use keep their programs, and are left out.
class Profile {
 public:
  /// Further rows are summed as one of each kind, "others".
  static constexpr std::size_t kMaxRows = 20'000;
  /// A longer name or list of shapes loses its middle.
  static constexpr std::size_t kMaxTextBytes = 200;
  static constexpr std::int64_t kMaxEvents = 10'000'000;

  /// Creates the trace's file at once, and throws as `FileSystem` does if it cannot. Throws
  /// FailedPreconditionError if another profile is running.
  explicit Profile(const ProfileOptions& options = {});
  /// Without `finish`, the file is left empty.
  ~Profile();
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;

  /// Ends it and writes the trace. Other threads may be running; what they have not finished is
  /// left out. Throws FailedPreconditionError the second time.
  ProfileReport finish();

 private:
  std::unique_ptr<WritableFile> trace_;
  bool running_ = true;
};

}  // namespace shardloop
