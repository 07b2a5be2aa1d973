#pragma once

// Large float32 tables that replicas share. A table is stored once, and a step reads and updates
// just the rows that it names, in place.
//
//     const embeddings::Tables tables(graph, {
//         .tables = {{.name = "words", .rows = 10'000'000, .width = 32}},
//         .features = {{.name = "title", .table = "words"}}});
//     // In each replica, or without any:
//     const embeddings::Lookup title = tables.look_up("title", ids, batch_size);
//     const Operation step = tables.minimize(loss_of(title.activations), {title});
//
// Ids that come from a Dataset may vary in number without the step being compiled again. Bad
// options throw InvalidArgumentError.

#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "shardloop/graph.h"
#include "shardloop/sparse.h"
#include "shardloop/variable.h"

namespace shardloop::embeddings {

// The rules by which a row w follows its gradient g. Their slots are variables of the table's
// shape, named as shown under the table's name.

/// w ← w − rate·g.
struct Sgd {};

/// a ← a + g², then w ← w − rate·g/√a. "Adagrad".
struct Adagrad {
  double initial_accumulator = 0.1;
};

/// Adagrad's step, and then the proximal one for both penalties. "ProximalAdagrad".
struct ProximalAdagrad {
  double initial_accumulator = 0.1;
  double l1 = 0;
  double l2 = 0;
};

/// a ← momentum·a + g, then w ← w − rate·a. "Momentum".
struct Momentum {
  double momentum = 0.9;
  /// Steps by g + momentum·a instead.
  bool nesterov = false;
};

/// s ← momentum·s + rate·g/√(r + epsilon), then w ← w − s, where r is the running mean of g² and
/// starts at 0. "RMSProp/ms" and "RMSProp/mom".
struct RMSProp {
  double decay = 0.9;
  double momentum = 0;
  double epsilon = 1e-10;
};

/// w ← w − rate·m/√(v + epsilon²), with no correction for the moments' start at 0. "Adam/m" and
/// "Adam/v".
struct Adam {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  /// Otherwise every row decays and moves in each step. That needs `Update::accumulates`.
  bool lazy = true;
  /// Otherwise it divides by √v + epsilon.
  bool epsilon_inside_root = true;
};

/// As `shardloop::Ftrl`. "Ftrl" and "Ftrl_1".
struct Ftrl {
  double learning_rate_power = -0.5;
  double initial_accumulator = 0.1;
  double l1 = 0;
  double l2 = 0;
  double beta = 0;
  /// Keeps the linear term multiplied by the rate, which may then be 0.
  bool scales_linear = false;
};

using Rule = std::variant<Sgd, Adagrad, ProximalAdagrad, Momentum, RMSProp, Adam, Ftrl>;

/// Adds the ops that compute a number from the global step, as it is before the step.
using Schedule = std::function<Value(const Value& global_step)>;

struct Limits {
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();
};

struct Update {
  Rule rule;
  double learning_rate = 0.01;
  /// If given, it replaces `learning_rate`.
  Schedule learning_rate_at;
  /// Whether a row's gradients are summed over all replicas, for one update. Otherwise each
  /// replica's sum makes an update of its own. The row's owner goes first, and the others follow
  /// in a circle.
  bool accumulates = true;
  /// For each element of the summed gradient. It needs `accumulates`.
  Limits gradient_limits;
  /// For each element of a row, after its update.
  Limits weight_limits;
  /// The share of a row that is taken off before its update.
  double weight_decay = 0;
  /// Whether that share is multiplied by the learning rate.
  bool decay_follows_rate = false;
};

/// Which replica owns a row. All read it from the same memory, so this shows only in the order of
/// updates that do not accumulate.
enum class Sharding : std::uint8_t {
  kMod,  ///< Of R replicas, replica r mod R owns row r.
  kDiv,  ///< Each owns consecutive rows. If they do not divide evenly, the first have one more.
};

struct Table {
  /// Its variable's.
  std::string name;
  std::int64_t rows = 0;
  std::int64_t width = 0;
  Combiner combiner = Combiner::kMean;
  /// By default a truncated normal distribution, of deviation 1/√width.
  Initializer initializer;
  Update update;
  Sharding sharding = Sharding::kMod;
};

struct Feature {
  std::string name;
  std::string table;
  /// If positive, it is a sequence, and the ids from this position on are dropped.
  std::int64_t max_length = 0;
  bool weighted = false;
};

struct Options {
  std::vector<Table> tables;
  std::vector<Feature> features;
  /// Scales the gradients of all tables.
  Schedule gradient_multiplier;
};

struct Lookup {
  /// [batch, width], or [batch, max_length, width]. Zeros where there are no ids.
  Value activations;
  /// int64 [batch]. For a sequence, one past its last id's position, up to `max_length`.
  /// Otherwise, the number of ids.
  Value lengths;
  /// The library's own: they tell `Tables` which rows to update.
  std::string feature;
  std::vector<Value> bags;
};

class Tables {
 public:
  /// Creates the tables and their slots as `get_variable` does. None is trainable.
  Tables(const Graph& graph, Options options);

  /// `ids` are integers, of shape [batch, n]; for a sequence, [batch, length] or [batch, length,
  /// n]. They are combined along n. A weighted feature needs `weights`, one for each id. An id that
  /// is not a row of the table fails the run before any table has changed.
  Lookup look_up(std::string_view feature, const SparseValue& ids, std::int64_t batch,
                 const Value& weights = {}) const;

  /// Updates the tables of `lookups`, given the gradient of each one's activations; an empty one
  /// stands for zeros. All replicas must reach it, and their gradients are summed.
  Operation apply_gradients(const std::vector<Lookup>& lookups,
                            const std::vector<Value>& gradients) const;
  /// The same with the gradients of `loss`, or of its mean over replicas. Neither of them advances
  /// the global step.
  Operation minimize(const Value& loss, const std::vector<Lookup>& lookups) const;

  /// A table, and then its slots.
  const std::vector<Variable>& variables(std::string_view table) const;

 private:
  Options options_;
  std::vector<std::vector<Variable>> variables_;
};

}  // namespace shardloop::embeddings
