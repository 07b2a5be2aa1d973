#include "ops/harness.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <random>
#include <set>
#include <span>
#include <utility>

#include "backend/targets.h"
#include "core/errors.h"
#include "core/shapes.h"
#include "shardloop/gradients.h"
#include "shardloop/ops.h"
#include "shardloop/session.h"

namespace shardloop::trial {
namespace {

constexpr std::array kDTypes{DType::kFloat32, DType::kFloat64, DType::kBFloat16, DType::kInt32,
                             DType::kInt64,   DType::kUInt8,   DType::kBool,     DType::kString};
constexpr std::string_view kName = "subject";

// How the inputs reach the op. Axes and sizes are constants, except in the last two.
enum class Mode : std::uint8_t {
  kStatic,
  kUnoptimized,
  kConstants,
  kUnknownSizes,
  kUnknownRank,
  kFedAxes,
  kDataDependent,
};
constexpr std::array kModeNames{"static shapes",        "not optimised", "constants",
                                "unknown sizes",        "unknown ranks", "fed axes",
                                "data-dependent shapes"};

void for_each_mode(const std::function<void(Mode)>& check) {
  for (std::size_t mode = 0; mode < kModeNames.size() && !testing::Test::HasFailure(); ++mode) {
    SCOPED_TRACE(kModeNames[mode]);
    check(static_cast<Mode>(mode));
  }
}

// The distance from 1 to the next number.
double epsilon(DType dtype) {
  if (!is_floating(dtype)) return 0;
  if (dtype == DType::kBFloat16) return 0x1p-7;
  return dtype == DType::kFloat32 ? 0x1p-23 : 0x1p-52;
}

// A vectorised function is within 4 units, and a formula has two of them. A sum here has up to a
// few hundred terms, whose errors grow with the root of their number. bfloat16 is computed in
// float32 and rounded once, or by a composite a few times.
double units_allowed(Accuracy accuracy, DType dtype) {
  if (accuracy == Accuracy::kExact) return 0;
  if (dtype == DType::kBFloat16) return accuracy == Accuracy::kRelative ? 1 : 4;
  return accuracy == Accuracy::kRelative ? 8 : 32;
}

void expect_values(const Tensor& result, const Array& reference, Accuracy accuracy) {
  const Array got = to_array(result);
  const Array wanted = to_array(to_tensor(reference, result.dtype()));
  double least_scale = 0;
  if (accuracy == Accuracy::kAbsolute) {
    least_scale = 1;
    for (const double value : wanted.values) {
      if (std::isfinite(value)) least_scale = std::max(least_scale, std::abs(value));
    }
  }
  const double relative = units_allowed(accuracy, result.dtype()) * epsilon(result.dtype());
  // Kernels flush denormals.
  const double tiny = result.dtype() == DType::kFloat64 ? 0x1p-1022 : 0x1p-126;
  for (std::int64_t i = 0; i < got.size(); ++i) {
    const double x = got.values[i];
    const double y = wanted.values[i];
    if (x == y || (std::isnan(x) && std::isnan(y))) continue;
    const double allowed = relative * std::max(least_scale, std::abs(y)) + tiny;
    if (std::isfinite(y) && std::abs(x - y) <= allowed) continue;
    FAIL() << fmt::format("element {} is {}, not {}", i, x, y);
  }
}

// Many trials in one run, which a device compiles once.
struct Batch {
  Graph graph;
  std::vector<Fetch> fetches;
  Feeds feeds;
};

// A case in one choice of types.
class Trial {
 public:
  Trial(const Subject& subject, const Case& entry, int choice) : subject_(subject), case_(entry) {
    std::optional<DType> tested;
    for (int i = 0; i < std::ssize(entry.inputs); ++i) {
      std::vector<DType> accepted;
      for (const DType dtype : kDTypes) {
        if (accepts(i, dtype)) accepted.push_back(dtype);
      }
      const Input& input = entry.inputs[i];
      const DType dtype = input.dtype.value_or(accepted[choice % accepted.size()]);
      is_new_ |= choice == 0 || (!input.dtype && choice < std::ssize(accepted));
      if (!tested && input_def(i).shared) tested = dtype;
      tensors_.push_back(to_tensor(draw(input, dtype), dtype));
      call_.inputs.push_back(to_array(tensors_.back()));
    }
    call_.dtype = tested.value_or(tensors_.empty() ? DType::kFloat32 : tensors_.back().dtype());
  }

  bool is_worth_running() const { return (is_new_ || tensors_.empty()) && fits_types_; }

  std::string describe() const {
    std::string text;
    for (const Tensor& tensor : tensors_) text += "\n  " + to_string(tensor);
    return text;
  }

  DType dtype() const { return call_.dtype; }

  void expect_results() {
    consult_reference();
    cpu::for_each_target([&] {
      if (!testing::Test::HasFailure()) check(Mode::kStatic);
    });
    for_each_mode([&](Mode mode) {
      if (mode != Mode::kStatic) check(mode);
    });
  }

  void expect_refusal(Mode mode, const std::string& backend = {}) const {
    try {
      Built built = build(mode);
      start(built, mode, backend).run(built.results, built.feeds);
      ADD_FAILURE() << "it was accepted";
    } catch (const InvalidArgumentError& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr(kName));
      EXPECT_THAT(error.what(), testing::HasSubstr(case_.error));
    }
  }

  // Adds the trial to a run that holds others too.
  void join(Batch& batch, bool with_gradients) {
    consult_reference();
    joined_ = build(Mode::kStatic, batch.graph);
    if (with_gradients && case_.smooth) add_gradients(joined_, Mode::kStatic);
    first_fetch_ = batch.fetches.size();
    for (const Fetch& fetch : Fetches(joined_.results).list) batch.fetches.push_back(fetch);
    first_gradient_ = batch.fetches.size();
    for (const Value& gradient : joined_.dense()) batch.fetches.emplace_back(gradient);
    batch.feeds.insert(batch.feeds.end(), joined_.feeds.begin(), joined_.feeds.end());
  }

  void expect_own_of(std::span<const Tensor> results) {
    // XLA's formula for it is a difference of numbers near 1, also where the result is near 0.
    const Accuracy accuracy =
        subject_.def.name == "Lgamma" ? Accuracy::kAbsolute : subject_.accuracy;
    ASSERT_NO_FATAL_FAILURE(
        expect_outputs(joined_, results.subspan(first_fetch_), Mode::kStatic, accuracy));
    expect_gradients(joined_, results.subspan(first_gradient_), Mode::kStatic);
  }

 private:
  struct Built {
    std::vector<Value> dense() const {
      std::vector<Value> found = gradients;
      std::erase_if(found, [](const Value& gradient) { return !gradient; });
      return found;
    }

    Graph graph;
    std::vector<Value> inputs;
    Results results;
    Feeds feeds;
    Variable variable;
    /// One for each input, which may be empty, if they are to be checked.
    std::vector<Value> gradients;
  };

  void consult_reference() {
    call_.attrs = subject_.def.complete(case_.attrs);
    expected_ = subject_.reference(call_);
    for (const Array& output : expected_) {
      weights_.push_back(to_array(to_tensor(draw(output.dims), DType::kBFloat16)));
    }
  }

  const graph::InputDef& input_def(int input) const {
    return subject_.def.input(input, static_cast<int>(case_.inputs.size()));
  }

  bool accepts(int input, DType dtype) const {
    for (int i = 0; i < std::ssize(case_.inputs); ++i) {
      const bool binds = i == input || (input_def(input).shared && input_def(i).shared);
      if (binds && !input_def(i).types.contains(dtype)) return false;
    }
    return true;
  }

  double uniform() { return static_cast<double>(random_() >> 11U) * 0x1p-53; }

  Array draw(const Dims& dims) {
    Array array(dims);
    for (double& value : array.values) value = 2 * uniform() - 1;
    return array;
  }

  Array draw(const Input& input, DType dtype) {
    if (input.values) {
      for (const double value : *input.values) {
        fits_types_ &= is_floating(dtype) || (std::isfinite(value) && value == std::floor(value));
      }
      return {input.dims, *input.values};
    }
    Array array(input.dims);
    for (double& value : array.values) {
      value = input.low + (input.high - input.low) * uniform();
      if (input.either_sign && uniform() < 0.5) value = -value;
      if (!is_floating(dtype)) value = std::round(3 * value);
      if (dtype == DType::kUInt8) value = std::abs(value);
      if (dtype == DType::kBool) value = uniform() < 0.5 ? 0 : 1;
    }
    return array;
  }

  static Value source(Built& built, const Tensor& tensor, Mode mode) {
    const auto fed = [&](const Tensor& value, const Shape& shape) {
      built.feeds.push_back({placeholder(built.graph, value.dtype(), shape), value});
      return built.feeds.back().value;
    };
    const Shape& shape = tensor.shape();
    switch (mode) {
      case Mode::kConstants: return constant(built.graph, tensor);
      case Mode::kUnknownSizes: return fed(tensor, shape_of_rank(shape.rank()));
      case Mode::kUnknownRank: return fed(tensor, Shape::unknown());
      case Mode::kDataDependent: {
        const Value everywhere = where(fed(Tensor::of<bool>({true}), {1}));
        const Value sizes = fed(Tensor::of(shape.dims()), {shape.rank()});
        return reshape(fed(tensor, shape), sizes + reduce_sum(everywhere));
      }
      default: return fed(tensor, shape);
    }
  }

  Built build(Mode mode, const Graph& graph = {}) const {
    Built built{graph};
    bool writes = false;
    for (int i = 0; i < std::ssize(tensors_); ++i) {
      const graph::Role role = input_def(i).role;
      writes |= is_write(role);
      if (is_state(role)) built.variable = make_variable(built.graph, tensors_[i]);
      const bool fixed = role == graph::Role::kStatic && mode < Mode::kFedAxes;
      built.inputs.push_back(is_state(role)
                                 ? built.variable.handle()
                                 : source(built, tensors_[i], fixed ? Mode::kConstants : mode));
    }
    if (subject_.is_function) {
      const NameScope scope(built.graph, kName);
      built.results = subject_.def.expand(built.inputs, subject_.def.complete(case_.attrs));
      return built;
    }
    const Operation op = add_op(built.graph, subject_.def.name, built.inputs, case_.attrs, kName);
    built.results = {op.outputs(), {op}};
    if (writes) {
      const ControlDependencies after(built.graph, {op});
      built.results.values.push_back(built.variable.read());
    }
    return built;
  }

  static Session start(const Built& built, Mode mode, const std::string& backend = {}) {
    Session session(built.graph, {.optimize = mode != Mode::kUnoptimized, .backend = backend});
    if (built.variable) session.run(built.variable.initializer());
    return session;
  }

  void expect_type(const Value& value, const Tensor& result, DType dtype, const Shape& shape,
                   Mode mode) const {
    const bool exact = mode <= Mode::kConstants && subject_.knows_shape;
    const bool inferred = exact ? value.shape() == shape : value.shape().is_compatible_with(shape);
    if (inferred && value.dtype() == dtype && result.dtype() == dtype && result.shape() == shape) {
      return;
    }
    FAIL() << fmt::format("{} should be {}{}, but was inferred as {}{} and is {}", value.name(),
                          dtype, shape, value.dtype(), value.shape(), to_string(result));
  }

  void check(Mode mode) {
    try {
      Built built = build(mode);
      const std::vector<Tensor> results = start(built, mode).run(built.results, built.feeds);
      ASSERT_NO_FATAL_FAILURE(expect_outputs(built, results, mode, subject_.accuracy));
      // The rules do not depend on the type, so the most exact one tries them in every mode.
      if (!case_.smooth || (call_.dtype != DType::kFloat64 && mode != Mode::kStatic)) return;
      ASSERT_NO_FATAL_FAILURE(add_gradients(built, mode));
      const std::vector<Value> dense = built.dense();
      expect_gradients(
          built, dense.empty() ? std::vector<Tensor>() : start(built, mode).run(dense, built.feeds),
          mode);
    } catch (const Error& error) {
      ADD_FAILURE() << error.what();
    }
  }

  void expect_outputs(const Built& built, std::span<const Tensor> results, Mode mode,
                      Accuracy accuracy) const {
    ASSERT_EQ(built.results.values.size(), expected_.size());
    for (std::size_t i = 0; i < expected_.size(); ++i) {
      const Value& output = built.results[i];
      ASSERT_NO_FATAL_FAILURE(expect_type(
          output, results[i], expected_[i].dtype.value_or(call_.dtype), expected_[i].dims, mode));
      ASSERT_NO_FATAL_FAILURE(expect_values(results[i], expected_[i], accuracy))
          << "in output " << i;
      ASSERT_TRUE(mode != Mode::kUnknownSizes || !subject_.knows_rank || output.shape().has_rank());
    }
  }

  void add_gradients(Built& built, Mode mode) const {
    const auto floating = [](const Tensor& tensor) { return is_floating(tensor.dtype()); };
    if (std::ranges::none_of(tensors_, floating)) return;
    std::vector<Value> ys;
    GradientOptions options;
    for (std::size_t i = 0; i < expected_.size(); ++i) {
      if (!is_floating(built.results[i].dtype())) continue;
      ys.push_back(built.results[i]);
      options.seeds.push_back(source(built, to_tensor(weights_[i], ys.back().dtype()), mode));
    }
    if (ys.empty()) return;
    const std::vector<Gradient> all = gradients(ys, built.inputs, options);
    for (int i = 0; i < std::ssize(all); ++i) {
      ASSERT_TRUE(!all[i] || (subject_.has_gradient && floating(tensors_[i]))) << "input " << i;
      if (subject_.has_gradient) built.gradients.push_back(all[i] ? all[i].dense() : Value());
    }
  }

  void expect_gradients(const Built& built, std::span<const Tensor> results, Mode mode) {
    for (int i = 0, next = 0; i < std::ssize(built.gradients); ++i) {
      if (!is_floating(tensors_[i].dtype())) continue;
      SCOPED_TRACE(fmt::format("the gradient of input {}", i));
      Array gradient(call_[i].dims);
      if (built.gradients[i]) {
        ASSERT_NO_FATAL_FAILURE(expect_type(built.gradients[i], results[next], tensors_[i].dtype(),
                                            tensors_[i].shape(), mode));
        gradient = to_array(results[next++]);
      }
      // With so few bits, inputs fall on ties and kinks, where differences say nothing.
      if (call_.dtype != DType::kBFloat16) expect_slope(i, gradient);
    }
  }

  // The weighted sum of the reference's floating outputs, with one input moved.
  double loss(int input, const Array& direction, double step) const {
    Call moved = call_;
    for (std::int64_t i = 0; i < direction.size(); ++i) {
      moved.inputs[input].values[i] += step * direction.values[i];
    }
    const Arrays outputs = subject_.reference(moved);
    double sum = 0;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (!is_floating(outputs[i].dtype.value_or(call_.dtype))) continue;
      for (std::int64_t j = 0; j < outputs[i].size(); ++j) {
        sum += outputs[i].values[j] * weights_[i].values[j];
      }
    }
    return sum;
  }

  // A fault in any element changes the slope along a random direction.
  void expect_slope(int input, const Array& gradient) {
    constexpr double kStep = 1e-6;
    if (!slopes_.contains(input)) {
      const Array direction = draw(gradient.dims);
      const double rise = loss(input, direction, kStep) - loss(input, direction, -kStep);
      slopes_[input] = {direction, rise / (2 * kStep)};
    }
    const auto& [direction, expected] = slopes_[input];
    double slope = 0;
    double scale = 1;
    for (std::int64_t i = 0; i < gradient.size(); ++i) {
      slope += gradient.values[i] * direction.values[i];
      scale += std::abs(gradient.values[i]);
    }
    // The difference itself is good to about 2^-52 / kStep of the loss, which can be far larger
    // than its slope. A gradient is a sum, in the narrowest type that it passes through.
    double unit = epsilon(call_.dtype);
    for (const Array& output : expected_) {
      unit = std::max(unit, epsilon(output.dtype.value_or(call_.dtype)));
    }
    EXPECT_NEAR(slope, expected, (1e-7 + 32 * unit) * scale);
  }

  const Subject& subject_;
  const Case& case_;
  std::mt19937_64 random_;
  bool is_new_ = false;
  bool fits_types_ = true;
  std::vector<Tensor> tensors_;
  Call call_;
  Arrays expected_;
  Arrays weights_;
  std::map<int, std::pair<Array, double>> slopes_;
  Built joined_;
  std::size_t first_fetch_ = 0;
  std::size_t first_gradient_ = 0;
};

// The case in each choice of types that is new and fits it.
std::vector<Trial> trials_of(const Subject& subject, const Case& entry) {
  std::vector<Trial> trials;
  for (int choice = 0; choice < std::ssize(kDTypes); ++choice) {
    Trial trial(subject, entry, choice);
    if (!trial.is_worth_running()) continue;
    trials.push_back(std::move(trial));
    if (!entry.error.empty() || entry.inputs.empty()) break;
  }
  EXPECT_FALSE(trials.empty()) << "the case fits none of the types";
  return trials;
}

// Each case joins in its first type, with gradients. Each other type comes with one case.
std::deque<Trial> fill_batch(Batch& batch, const Subject& subject, bool every_type) {
  std::deque<Trial> joined;
  std::set<DType> seen;
  for (const Case& entry : subject.cases) {
    if (!entry.error.empty()) continue;
    bool first = true;
    for (Trial& trial : trials_of(subject, entry)) {
      if (seen.insert(trial.dtype()).second || first || every_type) {
        joined.emplace_back(std::move(trial)).join(batch, first || every_type);
      }
      first = false;
    }
  }
  return joined;
}

}  // namespace

void try_case(const Subject& subject, const Case& entry) {
  for (Trial& trial : trials_of(subject, entry)) {
    if (testing::Test::HasFailure()) return;
    SCOPED_TRACE(trial.describe());
    if (entry.error.empty()) {
      trial.expect_results();
    } else {
      for_each_mode([&](Mode mode) { trial.expect_refusal(mode); });
    }
  }
}

void try_on_device(const Subject& subject, const std::string& backend, bool every_type) {
  Batch batch;
  std::deque<Trial> trials = fill_batch(batch, subject, every_type);
  Session session(batch.graph, {.backend = backend});
  session.run(variables_initializer(batch.graph));
  const std::vector<Tensor> results = session.run(batch.fetches, batch.feeds);
  for (Trial& trial : trials) {
    SCOPED_TRACE(trial.describe());
    trial.expect_own_of(results);
  }
  for (const Case& entry : subject.cases) {
    if (entry.error.empty()) continue;
    for (const Trial& trial : trials_of(subject, entry))
      trial.expect_refusal(Mode::kStatic, backend);
  }
}

std::string device_program(const Subject& subject) {
  Batch batch;
  fill_batch(batch, subject, false);
  Session session(batch.graph);
  session.run(variables_initializer(batch.graph));
  return session.explain(batch.fetches, batch.feeds, "merge").text;
}

}  // namespace shardloop::trial
