#pragma once

// Checkpoints as files, in TensorFlow's format. One is named by a prefix, such as
// "run/model.ckpt-100", and consists of PREFIX.index and PREFIX.data-00000-of-0000N. A folder's
// `checkpoint` file says which is the latest. To save and restore variables, see `Saver`.

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "shardloop/tensor.h"

namespace shardloop {

/// Where a tensor lies within a larger one.
struct TensorPart {
  Shape whole;
  Dims offset;
};

/// A tensor, or a part of one, under its key in a checkpoint.
struct KeyedTensor {
  std::string key;
  Tensor tensor;
  std::optional<TensorPart> part;
};

struct CheckpointWriteOptions {
  /// The number of data files, at most 99,999.
  int shards = 1;
  /// Numbers that go with the checkpoint, but that TensorFlow does not see.
  std::map<std::string, std::int64_t> counters;
  std::stop_token stop;
};

/// Streams the tensors to temporary files, syncs those, and then publishes them, making the folder
/// if need be. Whenever it fails or is killed, `prefix` is whole: as it was, or as it should be.
void write_checkpoint(const std::string& prefix, const std::vector<KeyedTensor>& tensors,
                      const CheckpointWriteOptions& options = {});

struct StoredTensor {
  std::string key;
  DType dtype = DType::kFloat32;
  Shape shape;
};

struct CheckpointReadOptions {
  /// Lets a whole tensor have another shape than the stored one, with as many elements.
  bool reshape = false;
  /// Checks all the data before any tensor is changed, at the cost of reading it twice.
  bool verify_first = false;
  std::stop_token stop;
};

/// An open checkpoint. Copies share it, and any thread may read. Damage throws DataLossError.
class CheckpointReader {
 public:
  /// Takes a prefix, or a folder for its latest checkpoint. Throws NotFoundError, which gives the
  /// right prefix if `path` is one of a checkpoint's files.
  explicit CheckpointReader(const std::string& path);

  const std::string& prefix() const;
  /// Sorted by key. A tensor that was stored in parts is listed once, whole.
  std::vector<StoredTensor> list() const;
  std::optional<StoredTensor> find(const std::string& key) const;
  std::map<std::string, std::int64_t> counters() const;

  /// Throws NotFoundError, with the nearest keys.
  Tensor read(const std::string& key) const;
  /// Throws unless each of `wanted` is stored with its type and shape, listing all that are not:
  /// NotFoundError if any is missing, and otherwise InvalidArgumentError.
  void expect(const std::vector<StoredTensor>& wanted, bool reshape = false) const;
  /// Checks as `expect` does, and then fills the tensors in place.
  void read_into(std::vector<KeyedTensor> tensors, const CheckpointReadOptions& options = {}) const;

 private:
  class Bundle;
  std::shared_ptr<const Bundle> bundle_;
};

bool checkpoint_exists(const std::string& prefix);
/// Removes its files, PREFIX.`meta_suffix` included, if there are any.
void remove_checkpoint(const std::string& prefix, const std::string& meta_suffix = "meta");

/// What a folder's state file holds. Prefixes are as a program would open them, not relative to
/// the folder, and times are in seconds since 1970.
struct CheckpointState {
  std::string latest;
  /// Oldest first.
  std::vector<std::string> all;
  /// Empty, or one for each of `all`.
  std::vector<double> times;
  double last_preserved = 0;
};

inline constexpr const char* kCheckpointStateFile = "checkpoint";

/// Nothing if there is no such file; DataLossError if it cannot be understood. A checkpoint that it
/// places elsewhere is taken from `folder` if that has one of the same name, so a folder can be
/// moved or copied.
std::optional<CheckpointState> read_checkpoint_state(
    const std::string& folder, const std::string& file = kCheckpointStateFile);

/// Replaces the file in one step. `latest` is added to `all` unless it is the last there. Absolute
/// paths stay so, unless `relative`.
void write_checkpoint_state(const std::string& folder, const CheckpointState& state,
                            const std::string& file = kCheckpointStateFile, bool relative = false);

/// The prefix of the folder's latest checkpoint, if it has one.
std::optional<std::string> latest_checkpoint(const std::string& folder,
                                             const std::string& file = kCheckpointStateFile);

struct CheckpointWaitOptions {
  std::chrono::milliseconds interval = std::chrono::seconds(1);
  std::optional<std::chrono::milliseconds> limit;
  std::stop_token stop;
};

/// Waits until the folder's latest checkpoint is other than `last`. Gives nothing as soon as the
/// next look would come after the limit, and throws CancelledError when stopped.
std::optional<std::string> wait_for_new_checkpoint(const std::string& folder,
                                                   const std::string& last = {},
                                                   const CheckpointWaitOptions& options = {});

}  // namespace shardloop
