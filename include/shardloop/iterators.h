#pragma once

// Taking the elements of a Dataset: directly, or through a graph's ops.
//
// After an error in one element, iteration goes on with the next. A call that is stopped or times
// out loses no element. An iterator's threads end with it.

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "shardloop/dataset.h"
#include "shardloop/session.h"

namespace shardloop {

namespace data {
class Pipeline;
}  // namespace data

/// One pass over a dataset. Copies share their position. Thread-safe.
class DatasetIterator {
 public:
  /// For a dataset that needs no session: one that uses no graph's values or variables.
  explicit DatasetIterator(const Dataset& dataset);
  /// Computes the dataset's operands in `session`, whose variables and tables its functions then
  /// use. It adds no ops. Once the session is closed or gone, `next` throws CancelledError.
  DatasetIterator(const Dataset& dataset, Session& session, const Feeds& feeds = {},
                  const RunOptions& options = {});

  /// The next element, or nothing at the end. Its tensors may be shared, and must not be changed.
  std::optional<std::vector<Tensor>> next(const RunOptions& options = {});

  /// How many rows its batching has dropped as remainders so far.
  std::int64_t dropped_rows() const;

 private:
  friend struct data::Access;
  std::shared_ptr<data::Pipeline> pipeline_;
};

/// An iterator that a graph's ops use. Each session has its own position in it.
class GraphIterator {
 public:
  /// One that has no dataset until an `initializer` runs.
  GraphIterator(const Graph& graph, ComponentSpecs specs, const Name& name = {});
  /// Whichever iterator has the string scalar `handle` in a run.
  GraphIterator(Value handle, ComponentSpecs specs);
  /// One that starts by itself on first use. The dataset cannot depend on a placeholder.
  static GraphIterator one_shot(const Graph& graph, const Dataset& dataset, const Name& name = {});

  const ComponentSpecs& specs() const { return specs_; }
  const Value& handle() const { return handle_; }

  /// An op that starts it on `dataset`, afresh.
  Operation initializer(const Dataset& dataset, const Name& name = {}) const;
  /// Adds an op that takes one element. At the end it throws OutOfRangeError; outside a branch or
  /// loop, it does so before the run has written to any variable that the op does not depend on.
  std::vector<Value> get_next(const Name& name = {}) const;
  /// The same, but at the end it gives zeros. A last, bool value says whether there was an element.
  std::vector<Value> try_get_next(const Name& name = {}) const;

  /// As for a DatasetIterator. Zero before it has started.
  std::int64_t dropped_rows(Session& session) const;

 private:
  Value handle_;
  ComponentSpecs specs_;
};

/// Adds an op that gives the only element of `dataset`, and fails if it has more or none.
std::vector<Value> single_element(const Graph& graph, const Dataset& dataset,
                                  const Name& name = {});

}  // namespace shardloop
