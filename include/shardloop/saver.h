#pragma once

// Saving a session's variables, and restoring them.
//
//     Saver saver(graph);
//     saver.save(session, "run/model.ckpt", {.step = 100});
//     saver.restore(other_session, *latest_checkpoint("run"));

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "shardloop/checkpoint.h"
#include "shardloop/session.h"
#include "shardloop/variable.h"

namespace shardloop {

/// A variable under its key in a checkpoint. Several may be the parts of one stored tensor.
struct KeyedVariable {
  std::string key;
  Variable variable;
  std::optional<TensorPart> part;
};

/// Each under its own name.
std::vector<KeyedVariable> keyed_by_name(const std::vector<Variable>& variables);

struct SaverOptions {
  /// Older checkpoints are deleted. With 0 none are, and the state file lists only the latest.
  int max_to_keep = 5;
  /// One checkpoint for each such period is spared.
  double keep_every_hours = 10000;
  /// Restores a variable from a tensor of another shape, with as many elements.
  bool reshape = false;
  /// Whether the state file gives paths from its own folder.
  bool relative_paths = false;
  /// Writes steps with eight digits.
  bool pad_step = false;
  int shards = 1;
};

struct SaveOptions {
  /// Added to the path, after a hyphen.
  std::optional<std::int64_t> step;
  /// The name of the state file. With none, the checkpoint is neither recorded nor ever deleted.
  std::string state_file = kCheckpointStateFile;
  /// Deleting a checkpoint also deletes its file with this ending.
  std::string meta_suffix = "meta";
  /// Stored beside the variables.
  std::vector<KeyedTensor> extra;
  std::stop_token stop;
};

struct KeptCheckpoint {
  std::string prefix;
  double time = 0;  ///< Seconds since 1970.
};

/// It adds no ops, so the graph may be frozen. Data is streamed from and into the session's own
/// memory, while runs that would conflict wait. Thread-safe.
class Saver {
 public:
  /// For the global variables that the graph has now.
  explicit Saver(const Graph& graph, const SaverOptions& options = {});
  /// Throws InvalidArgumentError if a variable comes twice, or a key does other than for parts.
  explicit Saver(std::vector<KeyedVariable> variables, const SaverOptions& options = {});
  virtual ~Saver();
  Saver(const Saver&) = delete;
  Saver& operator=(const Saver&) = delete;

  /// Writes a checkpoint, then records it in its folder's state file, and only then deletes old
  /// ones. Gives its prefix. It also holds how often each seeded random op has run. Throws
  /// FailedPreconditionError if a variable is uninitialised.
  virtual std::string save(Session& session, const std::string& path,
                           const SaveOptions& options = {});

  /// Sets the variables, which need not be initialised, and moves seeded random ops on to where
  /// they were; never back. Throws as `CheckpointReader` does, and unless it is stopped, a failure
  /// changes no value.
  virtual void restore(Session& session, const std::string& prefix,
                       const std::stop_token& stop = {});
  /// The same from a checkpoint that is open, and without a line in the log.
  void restore_from(Session& session, const CheckpointReader& reader,
                    const std::stop_token& stop = {});

  /// Those that it will delete in time, oldest first.
  std::vector<KeptCheckpoint> last_checkpoints() const;
  void set_last_checkpoints(std::vector<KeptCheckpoint> checkpoints);
  /// The same for those of `prefixes` that exist, with the times of their files.
  virtual void recover_last_checkpoints(const std::vector<std::string>& prefixes);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Replaces initial values with those that a checkpoint will hold when the initialisers run. `path`
/// is a prefix or a folder. Each pair has a name in the checkpoint, and then one in the graph:
///
///     {"old/w", "new/w"}   one variable, or all the parts of one
///     {"old/", "new/"}     every variable under `new/`; a lone "/" is the top
///
/// Names are looked up among `variables`, and by default among the global ones. If any tensor is
/// missing or unfit, it throws as `CheckpointReader::expect` does, and changes nothing.
void init_from_checkpoint(const Graph& graph, const std::string& path,
                          const std::multimap<std::string, std::string>& assignments);
void init_from_checkpoint(const std::vector<KeyedVariable>& variables, const std::string& path,
                          const std::multimap<std::string, std::string>& assignments);
/// The same, for each of `variables` from its own key.
void init_from_checkpoint(const std::vector<KeyedVariable>& variables, const std::string& path);

}  // namespace shardloop
