// Seeded random graphs give the same results with and without the compiler's passes, and on a
// device.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

#include "backend/pjrt/plugins.h"
#include "core/errors.h"
#include "core/shapes.h"
#include "core/tensors.h"
#include "shardloop/control_flow.h"
#include "shardloop/gradients.h"
#include "shardloop/ops.h"
#include "shardloop/replicas.h"
#include "shardloop/session.h"

namespace shardloop {
namespace {

struct Features {
  bool gradients = false;
  bool variables = false;
  bool control_flow = false;
  bool replicas = false;
  /// Sizes that span several tiles and threads.
  bool large = false;
};

// Passes may reorder sums. So that this cannot flip a decision, values are only compared with, or
// rounded at, a number that they have no reason to be near.
constexpr double kThreshold = 0.31372549;

// Builds a graph from a pool of values, whose magnitudes it keeps near 1.
class Generator {
 public:
  Generator(std::uint32_t seed, Features features)
      : random_(seed),
        features_(features),
        dtype_(seed % 4 == 0 ? DType::kFloat64 : DType::kFloat32) {
    for (int i = 0; i < 3; ++i) {
      const Dims dims = some_dims();
      Dims declared = dims;
      if (!dims.empty() && chance(3)) declared[0] = kUnknown;
      feeds_.push_back({placeholder(graph_, dtype_, declared), some_tensor(dims)});
      leaves_.push_back(feeds_.back().value);
      pool_.push_back(declared == dims ? leaves_.back() : reshape(leaves_.back(), dims));
    }
    for (int i = 0; features.variables && i < 3; ++i) {
      variables_.push_back(
          make_variable(graph_, some_tensor(i == 1 ? variables_[0].shape().dims() : some_dims())));
      leaves_.push_back(variables_.back().handle());
      pool_.push_back(variables_.back().read());
    }
    grow(between(4, 16));
    if (features.replicas) replicated();
    for (int i = between(1, 4); i > 0; --i) fetches_.emplace_back(pick());
    fetches_.emplace_back(pool_.back());
    if (features.gradients) {
      for (const Value& gradient : differentiate(leaves_)) fetches_.emplace_back(gradient);
    }
    fetches_.insert(fetches_.end(), writes_.begin(), writes_.end());
  }

  // Every step's results, and then the variables. Nothing is copied, so a later step that
  // overwrote an earlier result would show.
  std::vector<Tensor> run(const SessionOptions& options) const {
    Session session(graph_, options);
    std::vector<Tensor> all;
    if (features_.variables) session.run(variables_initializer(graph_));
    for (int step = 0; step < (features_.variables ? 3 : 2); ++step) {
      for (const Tensor& result : session.run(fetches_, feeds_)) all.push_back(result);
    }
    for (const Variable& variable : variables_) all.push_back(session.eval(variable));
    return all;
  }

  std::string explain() const { return Session(graph_).explain(fetches_, feeds_).text; }
  const Feeds& feeds() const { return feeds_; }

 private:
  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(random_() % (high - low + 1));
  }
  bool chance(int one_in) { return between(1, one_in) == 1; }
  std::int64_t limit() const { return features_.large ? 60000 : 600; }

  std::int64_t some_size() {
    constexpr std::array kSizes{1, 1, 2, 2, 3, 4, 4, 5, 8, 17};
    return features_.large && chance(2) ? between(30, 300) : kSizes[random_() % kSizes.size()];
  }

  Dims some_dims() {
    Dims dims;
    for (int i = chance(8) ? 0 : between(1, 4); i > 0; --i) {
      dims.push_back(some_size());
      if (Shape(dims).elements() > limit()) dims.pop_back();
    }
    return dims;
  }

  Tensor some_tensor(const Dims& dims) {
    std::vector<double> values(Shape(dims).elements());
    for (double& value : values) value = static_cast<double>(random_()) * 0x1p-31 - 1;
    if (dtype_ == DType::kFloat64) return Tensor::of(dims, values);
    return Tensor::of(dims, std::vector<float>(values.begin(), values.end()));
  }

  Tensor some_indices(std::int64_t count, std::int64_t bound) {
    Dims values(count);
    for (std::int64_t& value : values) value = between(0, bound - 1);
    return Tensor::of(values);
  }

  // Recent values make chains, and old ones make shared subexpressions.
  Value pick() {
    const auto last = std::ssize(pool_) - 1;
    return pool_[between(chance(2) ? std::max<std::int64_t>(last - 1, 0) : 0, last)];
  }

  Value pick_with_axes() {
    Value x = pick();
    return x.shape().rank() > 0 ? x : broadcast_to(x, {some_size()});
  }

  // A value of the pool, cut or repeated to have these sizes.
  Value shaped(const Dims& dims) {
    for (int attempt = 0; attempt < 4; ++attempt) {
      if (Value x = pick(); x.shape() == Shape(dims)) return x;
    }
    const std::int64_t count = Shape(dims).elements();
    Value flat = reshape(pick(), {-1});
    if (const std::int64_t size = flat.shape()[0]; size < count) {
      flat = reshape(broadcast_to(flat, {ceil_div(count, size), size}), {-1});
    }
    return reshape(slice(flat, {between(0, flat.shape()[0] - count)}, {count}), dims);
  }

  // A value that broadcasts against `x`.
  Value partner(const Value& x) {
    Dims dims = x.shape().dims();
    if (chance(3)) dims.erase(dims.begin(), dims.begin() + between(0, std::ssize(dims)));
    for (std::int64_t& size : dims) {
      if (chance(5)) size = 1;
    }
    if (x.shape().elements() * 3 <= limit() && chance(8)) {
      dims = with_axis(x.shape(), 0, 3).dims();
    }
    if (!chance(5)) return shaped(dims);
    if (chance(2)) return constant(graph_, some_tensor(dims));
    return fill(dims, constant(graph_, between(-1, 2), dtype_));
  }

  Value unary() {
    const Value x = pick();
    switch (between(0, 9)) {
      case 0: return -x;
      case 1: return tanh(x);
      case 2: return sigmoid(x);
      case 3: return relu(x - kThreshold);
      case 4: return exp(-square(x));
      case 5: return log1p(square(x));
      case 6: return rsqrt(square(x) + 1);
      case 7: return cast(cast(x, DType::kFloat64) * 0.5, dtype_);
      case 8: return cast(cast(x * 3 + kThreshold, DType::kInt32) - 1, dtype_) * 0.25;
      default: return chance(2) ? identity(x) : stop_gradient(x);
    }
  }

  Value binary() {
    Value x = pick();
    Value y = partner(x);
    if (chance(2)) std::swap(x, y);
    switch (between(0, 7)) {
      case 0: return (x + y) * 0.5;
      case 1: return sin(x - y);
      case 2: return tanh(x * y);
      case 3: return x / (square(y) + 1);
      case 4: return maximum(x, y + kThreshold);
      case 5: return select(x > kThreshold, x, y);
      case 6: return cast(logical_or(x<-kThreshold, y> kThreshold), dtype_);
      // The same work twice, for the compiler to merge.
      default: return sin(x + y) * cos(x + y);
    }
  }

  Value layout() {
    const Value x = pick_with_axes();
    Dims dims = x.shape().dims();
    const int axis = static_cast<int>(between(0, x.shape().rank() - 1));
    const bool may_grow = x.shape().elements() * 3 <= limit() && dims.size() < 5;
    switch (between(0, may_grow ? 8 : 4)) {
      case 0: shuffle(dims); return reshape(x, dims);
      case 1:
        std::iota(dims.begin(), dims.end(), 0);
        shuffle(dims);
        return transpose(x, dims);
      case 2: {
        Dims begin(dims.size());
        for (std::size_t i = 0; i < dims.size(); ++i) {
          if (chance(2)) continue;
          begin[i] = between(0, dims[i] - 1);
          dims[i] = between(1, dims[i] - begin[i]);
        }
        return slice(x, begin, dims);
      }
      case 3: return gather(x, some_indices(between(1, dims[axis]), dims[axis]), axis);
      case 4: return dims[axis] % 2 == 0 ? split(x, 2, axis)[between(0, 1)] : squeeze(x);
      case 5: return broadcast_to(expand_dims(x, axis), with_axis(dims, axis, 3).dims());
      case 6: return stack({x, shaped(dims)}, axis);
      case 7: {
        Dims margins(2 * dims.size());
        margins[2 * axis + between(0, 1)] = between(1, 2);
        return pad(x, Tensor::of({std::ssize(dims), 2}, margins));
      }
      default: dims[axis] = between(1, dims[axis]); return concat({x, shaped(dims), x}, axis);
    }
  }

  void shuffle(Dims& dims) {
    for (int i = 1; i < std::ssize(dims); ++i) std::swap(dims[i], dims[between(0, i)]);
  }

  Value reduction() {
    const Value x = pick_with_axes();
    Dims axes;
    for (int axis = 0; axis < x.shape().rank(); ++axis) {
      if (chance(2)) axes.push_back(axis);
    }
    const ReduceOptions options{.keepdims = chance(2)};
    switch (between(0, 4)) {
      case 0: return reduce_max(x, axes, options);
      case 1: return x - reduce_mean(x, axes, {.keepdims = true});
      case 2: return softmax(x);
      case 3: return reduce_mean(x, axes, options);
      default: {
        const Value sum = reduce_sum(x, axes, options);
        return sum * (1.0 * sum.shape().elements() / x.shape().elements());
      }
    }
  }

  Value product() {
    const Value x = pick_with_axes();
    const Value a = x.shape().rank() == 2 ? x : reshape(x, {x.shape()[0], -1});
    const MatMulOptions options{chance(2), chance(2)};
    const std::int64_t inner = a.shape()[options.transpose_a ? 0 : 1];
    const std::int64_t longest = std::max(a.shape()[0], a.shape()[1]);
    const std::int64_t columns = std::clamp<std::int64_t>(limit() / longest, 1, some_size());
    const Value b = shaped(options.transpose_b ? Dims{columns, inner} : Dims{inner, columns});
    const Value y = matmul(a, b * (1.0 / inner), options);
    return chance(2) ? y : relu(bias_add(y, shaped({columns})) + kThreshold);
  }

  Value write() {
    const Variable& variable = variables_[between(0, 2)];
    const Dims& dims = variable.shape().dims();
    Value written;
    switch (between(0, dims.empty() ? 3 : 4)) {
      case 0: written = variable.assign(shaped(dims)); break;
      case 1: written = variable.assign_sub(shaped(dims) * 0.1); break;
      case 2: written = variable.assign(variable * 0.5 + shaped(dims) * 0.5); break;
      case 3:
        // Both read before either is written.
        writes_.push_back(variables_[0].assign(variables_[1]).op());
        written = variables_[1].assign(variables_[0]);
        break;
      default:
        written = variable.scatter_add(some_indices(2, dims[0]),
                                       shaped(with_size(dims, 0, 2).dims()) * 0.1);
    }
    writes_.push_back(written.op());
    return chance(2) ? tanh(written) : variable.read();
  }

  // The inside of a branch, loop or replica. It gives one value for each of `shapes`.
  Results region(const std::vector<Value>& inputs, const std::vector<Dims>& shapes,
                 const std::function<void()>& finish = {}) {
    const std::vector<Value> outer_pool = pool_;
    const std::vector<Operation> outer_writes = std::exchange(writes_, {});
    ++depth_;
    pool_.insert(pool_.end(), inputs.begin(), inputs.end());
    grow(between(0, 5));
    if (finish) finish();
    Results results({}, writes_);
    for (const Dims& dims : shapes) results.values.push_back(shaped(dims));
    --depth_;
    pool_ = outer_pool;
    writes_ = outer_writes;
    return results;
  }

  Value control_flow() {
    const std::vector<Value> carried{pick(), pick()};
    const std::vector<Dims> shapes{carried[0].shape().dims(), carried[1].shape().dims()};
    const Value flag = reduce_mean(pick()) > kThreshold / 4;
    const Computation body = [&](const std::vector<Value>& in) { return region(in, shapes); };
    const int kind = static_cast<int>(between(0, 2));
    // Replicas may disagree about a flag, and then cannot meet inside.
    const bool could_meet = std::exchange(can_meet_, can_meet_ && kind == 0);
    Results results;
    if (kind == 0) {
      results = repeat(graph_, between(0, 3), body, {carried[0], carried[1]});
    } else if (kind == 1) {
      results = cond(flag, [&] { return body({}); }, [&] { return body({}); });
    } else {
      const Value trips = select(flag, constant(graph_, 1), 3);
      results = while_loop(
          graph_, [&](const std::vector<Value>& in) { return in[2] < trips; },
          [&](const std::vector<Value>& in) {
            Results next = body({in[0], in[1]});
            next.values.push_back(in[2] + 1);
            return next;
          },
          {carried[0], carried[1], 0});
    }
    can_meet_ = could_meet;
    writes_.insert(writes_.end(), results.ops.begin(), results.ops.end());
    pool_.push_back(results[0]);
    return results[1];
  }

  Value replica_mean(const Value& x) { return cross_replica_sum(x) / replica_count(graph_); }

  void replicated() {
    const std::vector<Dims> shapes{some_dims(), some_dims()};
    std::vector<std::vector<Value>> inputs(between(1, 4));
    for (std::vector<Value>& each : inputs) each = {shaped(shapes[0]), shaped(shapes[1])};
    const Computation computation = [&](const std::vector<Value>& in) {
      can_meet_ = true;
      return region(in, shapes, [&] {
        pool_.push_back(pick() * cos(cast(replica_id(graph_), dtype_)));
        pool_.push_back(replica_mean(pick()));
        grow(between(0, 4));
        if (!features_.variables || !chance(2)) return;
        // A step of training, after which all replicas hold the same weights.
        const Variable& weights = variables_[2];
        const Value read = weights.read();
        pool_.push_back(read * shaped(weights.shape().dims()));
        for (const Value& gradient : differentiate({read})) {
          writes_.push_back(weights.assign_sub(replica_mean(tanh(gradient)) * 0.1).op());
        }
      });
    };
    for (const Results& results : replicate(graph_, computation, inputs)) {
      pool_.insert(pool_.end(), results.values.begin(), results.values.end());
      fetches_.emplace_back(results[0]);
      writes_.insert(writes_.end(), results.ops.begin(), results.ops.end());
    }
    can_meet_ = false;
  }

  std::vector<Value> differentiate(const std::vector<Value>& xs) {
    const Value other = pick();
    const Value loss = reduce_sum(sin(pool_.back())) + reduce_mean(square(other));
    std::vector<Value> dense;
    for (const Gradient& gradient : gradients({loss}, xs)) {
      if (gradient) dense.push_back(gradient.dense());
    }
    return dense;
  }

  Value next() {
    if (features_.variables && chance(6)) return write();
    if (features_.control_flow && depth_ < 2 && chance(7)) return control_flow();
    if (can_meet_ && chance(6)) return replica_mean(pick());
    switch (between(0, 9)) {
      case 0: return product();
      case 1:
      case 2: return reduction();
      case 3:
      case 4: return unary();
      case 5:
      case 6: return binary();
      default: return layout();
    }
  }

  void grow(std::int64_t count) {
    for (; count > 0; --count) {
      const Value value = next();
      pool_.push_back(value);
    }
  }

  std::mt19937 random_;
  Features features_;
  DType dtype_;
  Graph graph_;
  Feeds feeds_;
  std::vector<Variable> variables_;
  std::vector<Value> leaves_;
  std::vector<Value> pool_;
  std::vector<Operation> writes_;
  std::vector<Fetch> fetches_;
  int depth_ = 0;
  bool can_meet_ = false;
};

testing::AssertionResult agree(const Tensor& got, const Tensor& wanted) {
  if (identical(got, wanted)) return testing::AssertionSuccess();
  if (got.dtype() != wanted.dtype() || got.shape() != wanted.shape()) {
    return testing::AssertionFailure() << to_string(got) << " is not like " << to_string(wanted);
  }
  double scale = 1;
  for (std::int64_t i = 0; i < wanted.size(); ++i) {
    scale = std::max(scale, std::abs(element_as_double(wanted, i)));
  }
  // A thousand units in the last place: sums of thousands of terms in another order, passed
  // through tens of further ops. A fault in a pass is wrong in the first digits.
  const double allowed = scale * 1024 * (got.dtype() == DType::kFloat64 ? 0x1p-52 : 0x1p-23);
  for (std::int64_t i = 0; i < wanted.size(); ++i) {
    const double x = element_as_double(got, i);
    const double y = element_as_double(wanted, i);
    if (!(std::abs(x - y) <= allowed)) {
      return testing::AssertionFailure() << "element " << i << " is " << x << ", not " << y;
    }
  }
  return testing::AssertionSuccess();
}

void try_graphs(std::uint32_t count, Features features, const SessionOptions& options = {}) {
  for (std::uint32_t seed = 0; seed < count; ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    try {
      const Generator generator(seed, features);
      std::vector<Tensor> fed;
      for (const Feed& feed : generator.feeds()) fed.push_back(feed.tensor.clone());
      const std::vector<Tensor> plain = generator.run({.optimize = false});
      const std::vector<Tensor> optimised = generator.run(options);
      for (std::size_t i = 0; i < plain.size(); ++i) {
        ASSERT_TRUE(agree(optimised[i], plain[i])) << "in result " << i << " of\n"
                                                   << generator.explain();
      }
      for (std::size_t i = 0; i < fed.size(); ++i) {
        ASSERT_TRUE(identical(generator.feeds()[i].tensor, fed[i])) << "a feed was changed";
      }
    } catch (const Error& error) {
      FAIL() << error.what();
    }
  }
}

TEST(RandomGraphs, Values) { try_graphs(300, {}); }
TEST(RandomGraphs, Gradients) { try_graphs(150, {.gradients = true}); }
TEST(RandomGraphs, LargeValues) { try_graphs(30, {.gradients = true, .large = true}); }
TEST(RandomGraphs, Variables) { try_graphs(150, {.gradients = true, .variables = true}); }
TEST(RandomGraphs, ControlFlow) { try_graphs(100, {.gradients = true, .control_flow = true}); }

TEST(RandomGraphs, VariablesInControlFlow) {
  try_graphs(100, {.variables = true, .control_flow = true});
}

TEST(RandomGraphs, Replicas) { try_graphs(100, {.variables = true, .replicas = true}); }

TEST(RandomGraphs, ControlFlowInReplicas) {
  try_graphs(100, {.variables = true, .control_flow = true, .replicas = true});
}

// Few, because XLA takes a good part of a second to compile one.
TEST(RandomGraphs, OnADevice) {
  if (!pjrt::is_installed("xla-cpu")) GTEST_SKIP() << "xla-cpu-pjrt is not installed";
  const SessionOptions two{.backend = "xla-cpu:cpu_device_count=2"};
  try_graphs(15, {.gradients = true, .variables = true}, two);
  try_graphs(15, {.gradients = true, .control_flow = true}, two);
  try_graphs(15, {.variables = true, .control_flow = true, .replicas = true}, two);
}

}  // namespace
}  // namespace shardloop
