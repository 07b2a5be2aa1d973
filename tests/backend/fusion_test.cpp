// Fusions, against their steps run one at a time.

#include <algorithm>
#include <memory>
#include <tuple>
#include <utility>

#include "backend/cpu/kernels/passes.h"
#include "backend/kernel_harness.h"

namespace shardloop::cpu {
namespace {

using ir::Access;
using enum Prim;
using enum DType;

class FusionTest : public KernelTest {
 protected:
  void start(const Dims& dims) {
    dims_ = dims;
    fusion_ = {.elements = Shape(dims).elements()};
    operands_.clear();
    dtypes_.clear();
  }

  int input(const Tensor& operand, const Access& access) {
    operands_.push_back(operand);
    fusion_.inputs.push_back(access.collapsed());
    dtypes_.push_back(operand.dtype());
    return last();
  }
  int input(DType dtype, const Dims& dims) {
    return input(draw(dtype, dims), Access::whole(dims).broadcast(dims_));
  }

  int step(Prim prim, const std::vector<int>& arguments, std::optional<DType> to = {}) {
    dtypes_.push_back(to.value_or(is_comparison(prim) ? kBool : dtypes_[arguments.back()]));
    fusion_.steps.push_back({prim, dtypes_.back(), arguments});
    return last();
  }

  // Sometimes the whole operand, and otherwise any mixture of slice, transpose and broadcast.
  void random_input(DType dtype) {
    const std::int64_t kind = pick(0, 5);
    if (kind <= 2) return static_cast<void>(input(dtype, kind == 0 ? Dims() : dims_));
    Dims sizes = dims_;
    Dims order{0, 1, 2};
    if (kind == 3) std::swap(order[pick(0, 1)], order[2]);
    Dims stored(3);
    Dims starts(3);
    for (int axis = 0; axis < 3; ++axis) {
      if (pick(0, 2) == 0) sizes[axis] = 1;
      starts[axis] = kind == 4 ? pick(0, 2) : 0;
      stored[order[axis]] = sizes[axis] + starts[axis];
    }
    input(draw(dtype, stored),
          Access::whole(stored).transposed(order).sliced(starts, sizes).broadcast(dims_));
  }

  // Recent values are the likeliest, which makes the chains that formulas match.
  int any(DType dtype) {
    for (int value = pick(0, 1) == 0 ? last() : pick(0, last());; value = pick(0, last())) {
      if (dtypes_[value] == dtype) return value;
    }
  }

  void random_step() {
    const DType dtype = pick(0, 2) > 0 ? kFloat32 : dtypes_[pick(0, last())];
    const int x = any(dtype);
    const int y = any(dtype);
    const std::int64_t kind = pick(0, 9);
    if (kind == 0 || (kind < 5 && dtype == kString)) {
      step(kSelect, {any(kBool), x, y});
    } else if (dtype == kBFloat16) {
      step(kCast, {x}, kFloat32);
    } else if (dtype == kString) {
      step(one_of(std::array{kEq, kNe}), {x, y});
    } else if (kind == 1) {
      step(kCast, {x}, dtype == kFloat32 && pick(0, 2) == 0 ? kBFloat16 : one_of(kNumberTypes));
    } else if (dtype == kBool) {
      step(one_of(std::array{kAnd, kOr, kNe}), {x, y});
    } else if (kind == 2) {
      step(one_of(std::array{kEq, kLt, kLe}), {x, y});
    } else if (kind == 3 && is_floating(dtype)) {
      step(one_of(std::array{kAbs, kSqrt, kExp, kLog1p, kSin, kTanh, kSigmoid, kFloor}), {x});
    } else if (kind == 4 && is_floating(dtype)) {
      step(one_of(std::array{kDiv, kPow, kFloorMod}), {x, y});
    } else {
      step(one_of(std::array{kAdd, kAdd, kSub, kMul, kMul, kMax}), {x, y});
    }
  }

  void reduce(Prim combine, int value) {
    fusion_.reduction = {combine, value, {dims_[0], dims_[1], dims_[2]}};
  }

  // Puts each output in the place of some operand that allows it.
  std::map<int, int> random_places() {
    std::map<int, int> places;
    std::vector<bool> taken(operands_.size());
    for (int output = 0; output < std::ssize(fusion_.outputs); ++output) {
      const DType dtype = dtypes_[fusion_.outputs[output]];
      for (int tries = 0; tries < 12 && !places.contains(output); ++tries) {
        const auto i = static_cast<int>(pick(0, std::ssize(operands_) - 1));
        if (taken[i] || size_of(dtypes_[i]) != size_of(dtype) ||
            operands_[i].size() != fusion_.elements ||
            fusion_.inputs[i] != Access::whole({fusion_.elements}).collapsed()) {
          continue;
        }
        taken[i] = true;
        places[output] = i;
      }
    }
    return places;
  }

  void check(const std::map<int, int>& places) {
    Tensors inputs;
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      inputs.push_back(read_through(operands_[i], fusion_.inputs[i]));
    }
    for_each_target([&] {
      const Tensors expected = separately(inputs);
      std::vector<ir::Type> types;
      for (const Tensor& tensor : expected) types.push_back({tensor.dtype(), tensor.shape()});
      const ir::Instr instr{.prim = kFused, .fusion = std::make_shared<ir::Fusion>(fusion_)};
      for (const RunOptions& options : {RunOptions(), RunOptions{true, places}}) {
        const Tensors results = run_kernel(instr, operands_, types, options);
        for (std::size_t i = 0; i < results.size(); ++i) {
          ASSERT_TRUE(same(results[i], expected[i]))
              << "result " << i << (options.threads ? ", in place" : "");
        }
      }
    });
  }

  std::size_t pass_count() const {
    return Passes(fusion_, {dtypes_.begin(), dtypes_.begin() + std::ssize(operands_)})
        .passes.size();
  }

  // Adds steps from a formula in postfix notation. Letters are inputs, and `!` makes an output.
  void postfix(std::string_view formula) {
    const std::map<char, Prim> binary{{'+', kAdd}, {'-', kSub}, {'*', kMul}, {'/', kDiv},
                                      {'^', kMax}, {'<', kLt},  {'[', kLe},  {'=', kEq}};
    std::vector<int> stack;
    for (const char c : formula) {
      if (c == '!') {
        fusion_.outputs.push_back(stack.back());
      } else if (c >= 'a' && c <= 'h') {
        stack.push_back(c - 'a');
      } else {
        const auto first = stack.end() - (c == '?' ? 3 : (c == '#' ? 1 : 2));
        const int value =
            step(c == '?' ? kSelect : (c == '#' ? kSqrt : binary.at(c)), {first, stack.end()});
        stack.erase(first, stack.end());
        stack.push_back(value);
      }
    }
  }

  int last() const { return static_cast<int>(dtypes_.size()) - 1; }
  DType dtype_of(int value) const { return dtypes_[value]; }
  void output(int value) { fusion_.outputs.push_back(value); }

 private:
  Tensors separately(Tensors values) const {
    for (const auto& [prim, dtype, arguments] : fusion_.steps) {
      Tensors operands;
      for (const int argument : arguments) operands.push_back(values[argument]);
      values.push_back(run_kernel(prim, operands, {dtype, {fusion_.elements}}));
    }
    Tensors results;
    for (const int value : fusion_.outputs) results.push_back(values[value]);
    if (fusion_.reduction) {
      const Tensor x = values[fusion_.reduction->argument].reshaped(dims_);
      results.push_back(run_kernel(kReduce, {x}, {x.dtype(), {dims_[0], dims_[2]}},
                                   {static_cast<std::int64_t>(fusion_.reduction->combine)}));
    }
    return results;
  }

  Dims dims_;
  ir::Fusion fusion_;
  Tensors operands_;
  std::vector<DType> dtypes_;
};

TEST_F(FusionTest, RandomFusionsHaveTheBitsOfTheirSteps) {
  const std::vector<Dims> shapes{
      {1, 1, 1},    {2, 0, 3},    {0, 2, 3},   {3, 4, 5},   {4, 4, 4},  {130, 10, 1}, {1, 150, 10},
      {2, 1040, 1}, {1, 3, 1100}, {2, 70, 17}, {1, 5, 800}, {90, 3, 4}, {1, 2, 2048}, {3, 600, 1}};
  for (int trial = 0; trial < 168 && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    start(shapes[trial % shapes.size()]);
    for (const DType dtype : {kFloat32, kFloat32, kFloat32, kBool}) random_input(dtype);
    for (std::int64_t i = pick(0, 3); i > 0; --i) random_input(one_of(kAllTypes));
    for (std::int64_t i = trial % 23 == 0 ? 64 : pick(0, 12); i > 0; --i) random_step();
    const int reduced = any(pick(0, 1) == 0 ? kFloat32 : dtype_of(pick(0, last())));
    const DType dtype = dtype_of(reduced);
    const bool reduces = pick(0, 1) == 0 && dtype != kString && dtype != kBFloat16;
    if (reduces) {
      reduce(dtype == kBool ? one_of(std::array{kAnd, kOr}) : one_of(std::array{kAdd, kAdd, kMax}),
             reduced);
    }
    if (!reduces || pick(0, 1) == 0) output(last());
    for (std::int64_t i = pick(0, 3); i > 0; --i) output(pick(0, last()));
    check(random_places());
  }
}

TEST_F(FusionTest, FormulasTakeOnePassAndKeepTheBits) {
  // The passes when all inputs are arrays, and when d, e, g and h are splats.
  const std::vector<std::tuple<std::string_view, std::size_t, std::size_t>> cases{
      {"abcb-d*+!e*fcc*f-g*+!#h+/-!", 3, 1},  // Adam.
      {"aedcb-*b+!*hcc*f-g*f+!#+/-!", 3, 1},  // The same, commuted.
      {"abc*d#e+/-!", 1, 5},
      {"abb*a-c*+!", 1, 1},
      {"aba-c*+!", 1, 1},
      {"ab*cd*+!", 1, 1},
      {"cab*+!", 1, 1},
      {"abc*-!", 1, 1},
      {"ab-c*!", 1, 1},
      {"ab*c*!", 1, 1},
      {"ab+c+!", 1, 1},
      {"ab+c^!", 1, 1},
      {"ab<cd?!", 1, 1},
      {"ab[cd?!", 1, 1},
      {"ab=cd?!", 1, 1},
      {"ab*!c+!", 2, 2}};  // The product is needed too.
  for (const auto& [formula, without, with_splats] : cases) {
    SCOPED_TRACE(formula);
    for (const bool splats : {false, true}) {
      start({1100});
      for (int i = 0; i < 8; ++i) input(kFloat32, splats && i > 2 && i != 5 ? Dims() : Dims{1100});
      postfix(formula);
      EXPECT_EQ(pass_count(), splats ? with_splats : without);
      check(random_places());
    }
  }
}

TEST_F(FusionTest, OutputsMayTakeEachOthersInputs) {
  for (const DType dtype : {kFloat32, kString}) {
    start({1, 2, 1024});
    const int x = input(dtype, {2, 1024});
    const int y = input(dtype, {2, 1024});
    output(y);
    output(x);
    if (dtype != kString) reduce(kAdd, x);
    check({{0, x}, {1, y}});
  }
}

TEST_F(FusionTest, ThreadsShareALayerAndItsGradient) {
  for (const Dims& dims : {Dims{1, 200, 800}, Dims{9000, 10, 1}}) {
    start(dims);
    input(kFloat32, dims);
    input(kFloat32, {dims[1], 1});
    input(kFloat32, {dims[2]});
    input(kFloat32, {});
    postfix("dac+d^!<bd?!");
    check({{0, 0}});
    reduce(kAdd, last());
    check({{1, 0}});
  }
}

TEST_F(FusionTest, NothingIsComputedForNoElements) {
  start({0});
  const int zero = input(Tensor::scalar<std::int32_t>(0), Access::whole({}).broadcast({0}));
  output(step(kFloorDiv, {zero, zero}));
  check({});
}

}  // namespace
}  // namespace shardloop::cpu
