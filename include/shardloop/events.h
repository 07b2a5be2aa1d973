#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "shardloop/tensor.h"

namespace shardloop {

// A summary is a serialised `tf.Summary` message, which is also what the summary ops give.

std::string scalar_summary(std::string_view tag, double value);
/// Throws InvalidArgumentError for a NaN or an infinity.
std::string histogram_summary(std::string_view tag, const Tensor& values);
/// PNGs of the first `max_images` of [count, height, width, 1, 3 or 4 channels]. uint8 is kept as
/// it is; a floating image is scaled to fill the range, with pixels that are not finite in red.
std::string image_summary(std::string_view tag, const Tensor& images, int max_images = 3);
/// A tensor for one of TensorBoard's plugins: "text" shows strings as Markdown.
std::string tensor_summary(std::string_view tag, const Tensor& tensor,
                           std::string_view plugin = {});
/// Throws InvalidArgumentError if one is not a summary, or if a tag comes twice.
std::string merge_summaries(const std::vector<std::string>& summaries);

/// What a session reports of itself, numbered as in `tf.SessionLog`. On `kStart`, TensorBoard
/// forgets the events of later steps.
enum class SessionStatus : std::uint8_t { kStart = 1, kStop = 2, kCheckpoint = 3 };

/// Writes a new event file for TensorBoard, in a folder that it makes if need be. Any thread may
/// call any member. Each event reaches the file at once, so a run that is killed loses none. After
/// a failed write, or if the file is deleted, the next event starts a new file.
class EventWriter {
 public:
  /// `suffix` ends the file's name.
  explicit EventWriter(std::string folder, std::string suffix = {});
  ~EventWriter();

  /// The process's writer for `folder`, so that all who report on a run share one file.
  static std::shared_ptr<EventWriter> shared(const std::string& folder);
  /// Closes and forgets them all.
  static void close_shared();

  /// Throws InvalidArgumentError if `summary` is not one.
  void add_summary(std::string_view summary, std::int64_t step);
  void add_scalar(std::string_view tag, double value, std::int64_t step);
  void add_session_log(SessionStatus status, std::int64_t step,
                       std::string_view checkpoint_path = {});
  /// Adds a serialised `tf.Event` as it is, without looking at it.
  void add_event(std::string_view event);

  /// Makes the events so far survive a loss of power too.
  void flush();
  /// An event that is added afterwards starts a new file.
  void close();

  const std::string& folder() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

struct ScalarEvent {
  std::string tag;
  std::int64_t step = 0;
  double wall_time = 0;  ///< Seconds since 1970.
  double value = 0;
};

/// The scalars of an event file, or of all those in a folder, in the order written. A last record
/// that is cut short is taken as still being written; other damage throws DataLossError.
std::vector<ScalarEvent> read_scalars(const std::string& path);

}  // namespace shardloop
