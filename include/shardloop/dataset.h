#pragma once

// Input pipelines. `iterators.h` has the ways to take their elements.
//
//     const Dataset batches = Dataset::records(Tensor::of(paths))
//                                 .shuffle(10'000)
//                                 .map(parse)
//                                 .batch(32, {.drop_remainder = true});

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "shardloop/control_flow.h"
#include "shardloop/graph.h"
#include "shardloop/operand.h"
#include "shardloop/records.h"

namespace shardloop {

namespace data {
struct Access;
struct DatasetData;
}  // namespace data

/// What is known of one of the tensors that make up each element.
struct ComponentSpec {
  DType dtype = DType::kFloat32;
  Shape shape;
  /// Whether it and the next two are the indices, values and dense shape of a sparse tensor.
  bool sparse = false;

  bool operator==(const ComponentSpec& other) const = default;
};
using ComponentSpecs = std::vector<ComponentSpec>;

/// In place of a number of threads or the size of a buffer: the library chooses.
inline constexpr std::int64_t kAutotune = -1;

/// In place of a number of elements.
inline constexpr std::int64_t kInfiniteCardinality = -1;
inline constexpr std::int64_t kUnknownCardinality = -2;

struct MapOptions {
  /// The most calls at once. Results never depend on it. Work that is too light to be worth
  /// handing over stays on one thread.
  Operand parallel_calls = 0;
  /// Without it, an element that is ready may overtake one that is not.
  bool deterministic = true;
  /// Whether an OutOfRangeError from the function ends the dataset. Otherwise it is reported as an
  /// InvalidArgumentError.
  bool may_end = false;
};

struct InterleaveOptions {
  /// How many datasets take turns. `kAutotune` is the number of CPUs.
  Operand cycle_length = kAutotune;
  /// How many elements each gives in its turn.
  Operand block_length = 1;
  /// The most that are read ahead on threads of their own.
  Operand parallel_calls = 0;
  /// Without it, a dataset that has no element ready loses its turn.
  bool deterministic = true;
};

struct ShuffleOptions {
  std::optional<Operand> seed;
  /// Whether each repetition, and each DatasetIterator, has an order of its own.
  bool reshuffle = true;
};

struct BatchOptions {
  Operand drop_remainder = false;
};

struct PaddingOptions {
  /// For each component, its padded sizes, with `kUnknown` for the longest in the batch. If empty,
  /// the components' own shapes.
  std::vector<Operand> shapes;
  /// A scalar for each component. If empty, zeros and empty strings.
  std::vector<Operand> values;
  Operand drop_remainder = false;
};

struct WindowOptions {
  /// From the start of one window to that of the next. By default, the size.
  std::optional<Operand> shift;
  /// From one element of a window to the next.
  Operand stride = 1;
  Operand drop_remainder = false;
};

/// The layout of a file of records that all have one length.
struct RecordLayout {
  Operand record_bytes;
  Operand header_bytes = 0;
  Operand footer_bytes = 0;
};

/// A recipe for a sequence of elements, each of them a list of tensors. It is a cheap handle that
/// never changes, and any number of threads may iterate over it.
///
/// An Operand is a literal, a tensor (shared, so never to be changed again), or a graph's value,
/// which is computed when an iterator starts. Counts are integer scalars. A function is called
/// once, at once, to build its ops: see `in`. Its effects happen in the order written.
///
/// A bad argument throws InvalidArgumentError as soon as its value is known.
class Dataset {
 public:
  /// Gives the next element, or nothing at the end.
  using Generator = std::function<std::optional<std::vector<Tensor>>()>;
  /// Makes a dataset of an element.
  using Expansion = std::function<Dataset(const std::vector<Value>&)>;

  // Sources.

  /// One element.
  static Dataset tensors(const std::vector<Operand>& components);
  /// An element for each row. `sparse` lists the components that begin a sparse tensor.
  static Dataset slices(const std::vector<Operand>& components, const Dims& sparse = {});
  /// Scalars of a numeric type, up to but without `stop`.
  static Dataset range(const Operand& start, const Operand& stop, const Operand& step = 1,
                       DType dtype = DType::kInt64);
  /// The same without an end.
  static Dataset counter(const Operand& start = 0, const Operand& step = 1,
                         DType dtype = DType::kInt64);
  /// Random int64 scalars below 2^32, without an end.
  static Dataset random(const ShuffleOptions& options = {});
  /// Each pass calls `start` with the values of `arguments`, and then what that returns, all on a
  /// thread of its own. A call that is still blocked when its iterator goes is left to finish.
  static Dataset generated(const ComponentSpecs& specs,
                           std::function<Generator(const std::vector<Tensor>&)> start,
                           const std::vector<Operand>& arguments = {});

  // Files, as string scalars. `paths` is a string tensor of any shape. After an error in one file,
  // iteration goes on with the next. `compression` is "", "ZLIB" or "GZIP".

  /// The paths that match any of the patterns, sorted. That none does is an error.
  static Dataset matching_files(const Operand& patterns);
  static Dataset records(const Operand& paths, const std::optional<Operand>& compression = {});
  static Dataset lines(const Operand& paths, const std::optional<Operand>& compression = {});
  static Dataset fixed_length_records(const Operand& paths, const RecordLayout& layout,
                                      const std::optional<Operand>& compression = {});

  // Several datasets.

  /// The components of all, side by side, until one ends.
  static Dataset zip(const std::vector<Dataset>& datasets);
  /// Takes each element from the dataset that the next int64 scalar of `choices` names. Choosing
  /// one that has ended either ends the whole, or is skipped.
  static Dataset choose(const std::vector<Dataset>& datasets, const Dataset& choices,
                        bool stop_on_empty = true);
  /// The same, choosing at random in proportion to the next vector of `weights`.
  static Dataset sample(const std::vector<Dataset>& datasets, const Dataset& weights,
                        const ShuffleOptions& options = {}, bool stop_on_empty = false);
  Dataset concatenate(const Dataset& other) const;

  // Functions.

  /// The same dataset, but functions given to it and to those made from it are built in `graph`,
  /// and may use its values, variables and tables. Without this they are built in the graph of the
  /// dataset's operands, or else in one of their own.
  Dataset in(const Graph& graph) const;

  Dataset map(const Computation& function, const MapOptions& options = {}) const;
  Dataset filter(const Condition& predicate) const;
  Dataset take_while(const Condition& predicate) const;
  /// `function` takes the state and then the element. It gives the next state and then the result.
  /// The state keeps `shapes`, which by default are those that it starts with.
  Dataset scan(const std::vector<Operand>& initial, const Computation& function,
               const std::vector<Shape>& shapes = {}) const;
  Dataset flat_map(const Expansion& function) const;
  Dataset interleave(const Expansion& function, const InterleaveOptions& options = {}) const;
  /// The elements of what `reduce` makes of each window of `size` elements.
  Dataset flat_map_windows(const Operand& size,
                           const std::function<Dataset(const Dataset&)>& reduce,
                           const WindowOptions& options = {}) const;
  /// The same for windows of the elements that share an int64 `key`, each as large as `size` says
  /// for that key. Those left unfilled at the end come in order of their keys.
  Dataset group_by_window(const std::function<Value(const std::vector<Value>&)>& key,
                          const std::function<Value(const Value&)>& size,
                          const std::function<Dataset(const Value&, const Dataset&)>& reduce) const;

  // Order and number. A negative count means all, or for ever.

  Dataset repeat(const Operand& count = -1) const;
  Dataset take(const Operand& count) const;
  Dataset skip(const Operand& count) const;
  /// Every `count`th element, starting with number `index`.
  Dataset shard(const Operand& count, const Operand& index) const;
  /// Draws each element from a buffer of the next `buffer_size`; `kUnknownCardinality` holds all.
  Dataset shuffle(const Operand& buffer_size, const ShuffleOptions& options = {}) const;
  /// Leaves out repeats of an element, all of which it remembers.
  Dataset unique() const;
  Dataset ignore_errors(bool log = false) const;

  // Batches.

  Dataset batch(const Operand& size, const BatchOptions& options = {}) const;
  Dataset padded_batch(const Operand& size, const PaddingOptions& options = {}) const;
  /// Batches single tensors that fit within `row_shape` as a sparse one.
  Dataset sparse_batch(const Operand& size, const Operand& row_shape) const;
  Dataset unbatch() const;

  // Time.

  /// Keeps up to `count` elements ready, on a thread of its own.
  Dataset prefetch(const Operand& count = kAutotune) const;
  /// Keeps the first complete pass, in memory or in the file `path` + ".records", for later ones.
  Dataset cache(const std::optional<Operand>& path = {}) const;

  // What is known without running.

  const ComponentSpecs& specs() const;
  std::int64_t cardinality() const;
  /// These two add to what is known. Iteration checks it.
  Dataset with_specs(const ComponentSpecs& specs) const;
  Dataset with_cardinality(const Operand& count) const;

 private:
  friend struct data::Access;
  explicit Dataset(std::shared_ptr<const data::DatasetData> data) : data_(std::move(data)) {}
  std::shared_ptr<const data::DatasetData> data_;
};

}  // namespace shardloop
