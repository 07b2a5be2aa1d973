#pragma once

// An estimator's embedding tables.
//
// The thread that draws a batch also checks its ids and packs them into bags. Their number varies,
// so they follow the rest of the batch through the infeed as an item of their own.

#include <memory>
#include <vector>

#include "shardloop/embedding.h"
#include "train/estimator/shard_plan.h"
#include "train/estimator/stage.h"

namespace shardloop::train {

class EstimatorTables {
 public:
  /// The stage must outlive it.
  EstimatorTables(Graph graph, Stage& stage, const ShardPlan& plan, embeddings::Options options);

  /// Replaces the ids that end the batch by each feature's lengths, and sets the bags.
  void pack(Pipeline& pipeline) const;

  // Inside the replicas, before and after the model. Both add to `ops` what each step must run.

  /// Replaces the lengths that end `batch` by each feature's activations and lengths.
  void look_up(std::vector<Value>& batch, std::vector<Operation>& ops);
  /// Creates the tables, whose names may depend on the model, and in training updates them. Gives
  /// what each new session must run.
  std::vector<Operation> finish(std::vector<Operation>& ops);

 private:
  class GradientCatcher;

  std::vector<Value> dequeue_bags() const;
  std::vector<Value> caught_gradients() const;
  std::vector<Operation> hide_anchor();

  Graph graph_;
  Stage& stage_;
  ShardPlan plan_;
  embeddings::Options options_;
  /// A trainable variable that the activations seem to depend on, so that the model's optimiser
  /// finds their gradients, with whatever scale it gives the loss.
  Variable anchor_;
  // By feature.
  std::vector<embeddings::Lookup> lookups_;
  std::vector<Operation> sums_;
  std::vector<std::shared_ptr<GradientCatcher>> catchers_;
};

/// Sends each replica its part of a step's bags, which has those of each batch that was drawn. The
/// replicas that are left over get empty ones.
void send_bags(Session& session, const ShardPlan& plan,
               const std::vector<std::vector<Tensor>>& step);

}  // namespace shardloop::train
