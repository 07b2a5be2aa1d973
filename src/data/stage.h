#pragma once

// A dataset is a tree of stages, which never change. Opening one gives a tree of streams.

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "core/errors.h"
#include "graph/node.h"
#include "runtime/monitor.h"
#include "shardloop/dataset.h"

namespace shardloop {
class DatasetIterator;
}  // namespace shardloop

namespace shardloop::runtime {
class Workspace;
}  // namespace shardloop::runtime

namespace shardloop::data {

class Pipeline;
struct Mapping;
using runtime::Patience;

/// One element.
using Item = std::vector<Tensor>;

/// A position in a stage's elements, for one thread at a time.
class Stream {
 public:
  Stream() = default;
  virtual ~Stream() = default;
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  /// Replaces `item`, or gives false, after which it is not called again. It may be called again
  /// after throwing; if that was because `patience` is over, nothing has been lost.
  virtual bool next(Item& item, const Patience& patience) = 0;
  /// False if `next` would have to wait for another thread, which this sets going.
  virtual bool ready() { return true; }
};
using StreamPtr = std::unique_ptr<Stream>;

/// A stream whose state is what `next` captures.
template <class Next>
StreamPtr stream_of(Next next) {
  class Closure final : public Stream {
   public:
    explicit Closure(Next&& next) : next_(std::move(next)) {}
    bool next(Item& item, const Patience& patience) override { return next_(item, patience); }

   private:
    Next next_;
  };
  return std::make_unique<Closure>(std::move(next));
}

/// Takes from `input`, and lets go of it at its end, after which it goes on giving false.
inline bool pull(StreamPtr& input, Item& item, const Patience& patience) {
  if (input != nullptr && input->next(item, patience)) return true;
  input = nullptr;
  return false;
}

/// Keeps alive a graph that stages point into. Stages cannot, since the graph's ops may hold them.
class Home {
 public:
  explicit Home(Graph graph) : graph_(std::move(graph)) {}
  const Graph& graph() const { return graph_; }
  /// Where its functions run when the iterator belongs to no session of this graph.
  std::shared_ptr<runtime::Workspace> workspace();

 private:
  Graph graph_;
  std::mutex mutex_;
  std::optional<Session> session_;
};
using Homes = std::vector<std::shared_ptr<Home>>;

/// What all the streams of one iterator share.
struct Context {
  std::shared_ptr<runtime::Workspace> workspace;  ///< Null without a session.
  Homes homes;
  /// Counts the iterators before this one.
  std::uint64_t pass = 0;
  /// Whether shuffles and caches carry on from the dataset's earlier iterators. In a TensorFlow 1
  /// graph they start again.
  bool lasting = true;
  std::atomic<std::int64_t> dropped_rows{0};
};

/// One instance of a dataset: the values of its operands, and what its stages keep between passes.
struct Instance {
  std::map<graph::Edge, Tensor> values;
  std::mutex mutex;
  std::map<const void*, std::shared_ptr<void>> kept;
};

/// What a stage is opened in.
struct Scope {
  std::shared_ptr<Context> context;
  std::shared_ptr<Instance> instance;
  /// A hash of the repetitions and outer elements that lead here. Random choices are keyed by it,
  /// and so do not depend on the timing of threads.
  std::uint64_t path = 0;

  /// For repetition `number`.
  Scope branch(std::uint64_t number) const;
  /// For a new instance of a dataset whose `captures` have `values`.
  Scope nested(const graph::Edges& captures, Item values, std::uint64_t number) const;
};

std::uint64_t mix(std::uint64_t a, std::uint64_t b);
std::uint64_t entropy();

/// What running something involves.
struct Traits {
  /// It has effects or reads variables, so running it early could be noticed.
  bool stateful = false;
  /// It runs the user's own code, which may block.
  bool calls_back = false;
  bool drops_rows = false;

  void add(const Traits& other);
};

struct Stage {
  ComponentSpecs specs;
  std::int64_t cardinality = kUnknownCardinality;
  /// The graph's values that it, or any stage or function in it, needs. Sorted.
  graph::Edges captures;
  Traits traits;
  /// For each stage in it that makes random choices, how many iterators have used it.
  std::vector<std::shared_ptr<std::atomic<std::uint64_t>>> passes;
  /// Set if it is a map, which a batch can then take over.
  std::shared_ptr<const Mapping> mapping;
  std::function<StreamPtr(const Scope&)> open;
};
using StagePtr = std::shared_ptr<const Stage>;

struct DatasetData {
  StagePtr stage;
  /// New functions are built in the last.
  Homes homes;
};

struct Access {
  static const DatasetData& data(const Dataset& dataset);
  static Dataset dataset(DatasetData data);
  static const std::shared_ptr<Pipeline>& pipeline(const DatasetIterator& iterator);
};

/// An operand of a stage: a constant, or else a graph's value.
struct Argument {
  Tensor constant;
  graph::Edge edge;
  graph::ValueInfo info;

  const Tensor& get(const Scope& scope) const;
};
using Arguments = std::vector<Argument>;

Item values_of(const Arguments& arguments, const Scope& scope);

/// An integer or bool scalar.
struct Count {
  Argument argument;
  std::string_view name;
  std::int64_t least = 0;
  bool may_be_automatic = false;

  std::optional<std::int64_t> known() const;
  std::int64_t get(const Scope& scope) const;

 private:
  std::int64_t checked(const Tensor& value) const;
};

/// A stage's random numbers.
struct Seeding {
  std::optional<Count> seed;
  std::uint64_t fallback = 0;
  bool reshuffle = true;

  std::uint64_t get(const Scope& scope) const;
};

/// Puts a stage together. Whatever the stage will use must pass through here.
class StageBuilder {
 public:
  static constexpr std::int64_t kAny = INT64_MIN;

  StageBuilder() = default;
  /// For a stage with the specs of `input`.
  explicit StageBuilder(const Dataset& input);

  StagePtr use(const Dataset& dataset);
  /// For a dataset whose operands the stage provides by itself.
  StagePtr use_nested(const Dataset& dataset);
  Argument argument(const Operand& operand, std::optional<DType> literal_type = {});
  Arguments arguments(const std::vector<Operand>& operands);
  Argument strings(const Operand& operand, std::string_view name);
  Count count(const Operand& operand, std::string_view name, std::int64_t least = kAny);
  /// The same, but `kAutotune` is allowed too.
  Count tunable(const Operand& operand, std::string_view name, std::int64_t least);
  Seeding seeding(const ShuffleOptions& options);
  void capture(graph::Edge edge);
  void count_passes();

  /// The graph for new functions.
  Graph graph();
  void move_to(const Graph& graph);

  Dataset finish(std::function<StreamPtr(const Scope&)> open);

  Stage stage;
  StagePtr input;

 private:
  Count checked_count(const Operand& operand, Count count);

  Homes homes_;
};

/// The specs of what has either. Throws unless their types agree.
ComponentSpecs common_specs(const ComponentSpecs& a, const ComponentSpecs& b);
/// Throws unless each `sparse` begins three components that can be a sparse tensor.
void check_sparse(const ComponentSpecs& specs);
void expect_compatible(const ComponentSpecs& wanted, const ComponentSpecs& given);
void expect_fit(const ComponentSpecs& specs, const Item& item);

}  // namespace shardloop::data
