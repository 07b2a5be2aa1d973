#pragma once

#include <cstddef>
#include <exception>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "nn/embedding_parts.h"
#include "shardloop/estimator.h"
#include "train/preparation.h"

namespace shardloop::train {

/// What one call of an input function has added to the graph.
struct Pipeline {
  /// Each run of them gives the next batch.
  std::vector<Value> batch;
  /// Only a Dataset has one.
  Operation initializer;
  /// Whether it is a Dataset whose batching may drop a remainder.
  bool drops_rows = false;
  /// The values from this one on are labels, which only matters to messages.
  std::size_t first_label = 0;
  /// As in ReplicaOptions.
  std::vector<Dims> partitions;
  Dims batch_axes;
  /// Drawn with the batch. See EstimatorTables.
  std::vector<Value> bags;
};

/// The hooks that save. Either may be null.
struct SavingHooks {
  std::shared_ptr<Hook> checkpoints;
  std::shared_ptr<Hook> summaries;
};

/// What a front end provides for one call of train, evaluate or predict: the user's functions, and
/// whatever depends on collections and objects that only it knows. The methods are first called in
/// this order.
class Stage {
 public:
  Stage() = default;
  virtual ~Stage() = default;
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;

  virtual Pipeline input(const InputContext& context) = 0;
  virtual ModelSpec model(const std::vector<Value>& batch, const ModelContext& context) = 0;
  /// Takes variables out of their collections.
  virtual void withdraw(const std::vector<Variable>& variables);
  /// Creates an embedding table, or one of its slots.
  virtual Variable table_variable(const Graph& graph, const embeddings::Table& table,
                                  const embeddings::TablePart& part);
  /// Whether training on several replicas must sum across them.
  virtual bool needs_cross_replica_sum() const { return true; }
  /// In a cluster, only the chief initialises, restores and saves.
  virtual bool is_chief() const { return true; }
  /// Called if there is no checkpoint to restore.
  virtual void warm_start() = 0;
  /// For training only.
  virtual SavingHooks saving_hooks(Scaffold& scaffold) = 0;
  /// Whether SIGINT's handler is the front end's own default, and so may be held back.
  virtual bool owns_interrupt() const { return false; }
  /// A session that is ready: restored from `source` if that has a checkpoint, or else initialised.
  virtual std::shared_ptr<Session> open_session(Scaffold& scaffold,
                                                const RestoreOptions& source) = 0;
  /// Takes a line that is meant for the user.
  virtual void tell(std::string_view line) = 0;
  /// Called before the hooks of each run.
  virtual void begin_run() {}
  /// Whether a hook or a step that throws this means to end the call, as the end of input does.
  virtual bool ends_input(const std::exception_ptr& thrown) const;
};

}  // namespace shardloop::train
