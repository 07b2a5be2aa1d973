#pragma once

// The functions that stages apply. Each is a region of a graph, which runs by itself.

#include <cstdint>
#include <exception>
#include <memory>
#include <string_view>
#include <vector>

#include "data/stage.h"

namespace shardloop::runtime {
struct Compiled;
struct Solo;
}  // namespace shardloop::runtime

namespace shardloop::data {

struct Function {
  graph::GraphData* graph = nullptr;
  const graph::Region* region = nullptr;
  ComponentSpecs results;
  Traits traits;
  bool is_random = false;
  /// Set if the function is alone in its graph.
  std::shared_ptr<Home> home;

  /// Its inputs are its parameters, and then these.
  graph::Edges captures;
  /// The inputs that its ops use. The others cost nothing, and their shapes do not matter.
  std::vector<std::size_t> used;
  graph::Edges fetches;
  /// For each result, the input that it is; or after those, the fetch.
  std::vector<std::size_t> sources;
};
using FunctionPtr = std::shared_ptr<const Function>;

/// Builds a function of tensors like `params`, for the stage of `builder`.
FunctionPtr trace(StageBuilder& builder, std::string_view name, const ComponentSpecs& params,
                  const Computation& computation);

/// Throws unless the function gives one scalar of type `dtype`.
void expect_scalar_result(const Function& function, DType dtype, std::string_view role);

/// The same function of batches, with a new first axis on each parameter and result; or null if
/// any of its ops cannot simply be given that. Where it succeeds, it gives the same bits.
FunctionPtr vectorize(const Function& function);

/// Sets what is shown any exception of the user's code that is no Error, and may throw one for it.
void set_error_translator(void (*translate)(const std::exception_ptr&));

/// Calls a function, on one thread at a time. It is compiled for each set of shapes that it meets.
class Caller {
 public:
  Caller(FunctionPtr function, const Scope& scope);
  Caller(Caller&&) noexcept;
  ~Caller();

  /// Random ops draw the numbers that belong to the element's `index`.
  Item operator()(const Item& arguments, std::int64_t index, const Patience& patience);

 private:
  const Tensor& input(const Item& arguments, std::size_t number) const;
  void specialize(const Item& arguments);

  FunctionPtr function_;
  std::shared_ptr<runtime::Workspace> workspace_;
  Item captured_;
  std::uint64_t salt_;
  std::vector<Shape> shapes_;
  std::shared_ptr<const runtime::Compiled> compiled_;
  std::unique_ptr<runtime::Solo> solo_;
};

/// Calls a function on each element of a stream. A call that `patience` ends is made again.
class Calls {
 public:
  Calls(StreamPtr input, FunctionPtr function, const Scope& scope);

  /// Gives the element and the function's results. `leading` arguments go before the element's.
  bool next(Item& item, Item& results, const Patience& patience, const Item& leading = {});

 private:
  StreamPtr input_;
  Caller caller_;
  Item held_;
  bool holds_ = false;
  std::int64_t count_ = 0;
};

}  // namespace shardloop::data
