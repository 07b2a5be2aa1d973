// Stages with several inputs.

#include <algorithm>
#include <cmath>
#include <exception>
#include <iterator>
#include <utility>

#include "core/tensors.h"
#include "data/nesting.h"
#include "data/stage.h"

namespace shardloop {
namespace data {
namespace {

using Stages = std::vector<StagePtr>;

// For a stage whose elements may come from any of `datasets`.
Stages use_alike(StageBuilder& builder, const std::vector<Dataset>& datasets) {
  if (datasets.empty()) invalid("at least one dataset is needed");
  Stages stages;
  builder.stage.specs = datasets[0].specs();
  for (const Dataset& dataset : datasets) {
    builder.stage.specs = common_specs(builder.stage.specs, dataset.specs());
    stages.push_back(builder.use(dataset));
  }
  return stages;
}

std::vector<StreamPtr> open_each(const Stages& stages, const Scope& scope) {
  std::vector<StreamPtr> streams;
  for (const StagePtr& stage : stages) streams.push_back(stage->open(scope));
  return streams;
}

std::size_t dataset_number(std::int64_t number, std::size_t count) {
  if (number < 0 || std::cmp_greater_equal(number, count)) {
    invalid("there is no dataset {} among {}", number, count);
  }
  return number;
}

// Every input gives up an element even if another fails or ends, so that they stay in step.
class Zip final : public Stream {
 public:
  explicit Zip(std::vector<StreamPtr> inputs) : inputs_(std::move(inputs)) {}

  bool next(Item& item, const Patience& patience) override {
    for (; turn_ < inputs_.size(); ++turn_) {
      try {
        ended_ = !pull(inputs_[turn_], item, patience) || ended_;
        if (!ended_) std::ranges::move(item, std::back_inserter(parts_));
      } catch (...) {
        if (patience.is_over()) throw;
        if (!error_ && !ended_) error_ = std::current_exception();
      }
    }
    turn_ = 0;
    item.swap(parts_);
    parts_.clear();
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
    return !ended_;
  }

 private:
  std::vector<StreamPtr> inputs_;
  std::size_t turn_ = 0;
  Item parts_;
  std::exception_ptr error_;
  bool ended_ = false;
};

// Turns each element of `choices` into the number of an input, or into nothing to end.
using Chooser =
    std::function<std::optional<std::size_t>(const Tensor&, const std::vector<StreamPtr>&)>;

StreamPtr chosen_stream(std::vector<StreamPtr> inputs, StreamPtr choices, Chooser choose,
                        bool stop_on_empty) {
  return stream_of([inputs = std::move(inputs), choices = std::move(choices),
                    choose = std::move(choose), stop_on_empty,
                    chosen = std::optional<std::size_t>()](Item& item,
                                                           const Patience& patience) mutable {
    while (std::ranges::any_of(inputs, [](const StreamPtr& input) { return input != nullptr; })) {
      if (!chosen && pull(choices, item, patience)) chosen = choose(item[0], inputs);
      if (!chosen) return false;
      const std::size_t number = *std::exchange(chosen, std::nullopt);
      try {
        if (pull(inputs[number], item, patience)) return true;
      } catch (...) {
        if (patience.is_over()) chosen = number;
        throw;
      }
      if (stop_on_empty) return false;
    }
    return false;
  });
}

std::optional<std::size_t> weighted_choice(const Tensor& weights,
                                           const std::vector<StreamPtr>& inputs,
                                           std::uint64_t bits) {
  if (weights.size() != std::ssize(inputs)) {
    invalid("{} weights were given for {} datasets", weights.size(), inputs.size());
  }
  std::vector<double> ends;
  double total = 0;
  for (std::int64_t i = 0; i < weights.size(); ++i) {
    const double weight = element_as_double(weights, i);
    if (!std::isfinite(weight) || weight < 0)
      invalid("a dataset cannot have the weight {}", weight);
    ends.push_back(total += inputs[i] != nullptr ? weight : 0);
  }
  const double point = total * 0x1p-53 * static_cast<double>(bits >> 11U);
  const auto found = std::ranges::upper_bound(ends, point);
  if (found == ends.end()) return std::nullopt;
  return found - ends.begin();
}

}  // namespace

Dataset selected(const std::vector<Dataset>& datasets, const Operand& index) {
  StageBuilder builder;
  const Stages stages = use_alike(builder, datasets);
  const Count number = builder.count(index, "index");
  return builder.finish([stages, number](const Scope& scope) {
    return stages[dataset_number(number.get(scope), stages.size())]->open(scope);
  });
}

}  // namespace data

using data::Scope;
using data::StageBuilder;

Dataset Dataset::zip(const std::vector<Dataset>& datasets) {
  if (datasets.empty()) invalid("at least one dataset is needed");
  StageBuilder builder(datasets[0]);
  builder.stage.specs.clear();
  data::Stages stages;
  std::int64_t& least = builder.stage.cardinality = kInfiniteCardinality;
  for (const Dataset& dataset : datasets) {
    stages.push_back(builder.use(dataset));
    std::ranges::copy(dataset.specs(), std::back_inserter(builder.stage.specs));
    const std::int64_t own = dataset.cardinality();
    // An unknown number is less than any other.
    if (own != kInfiniteCardinality && (least == kInfiniteCardinality || own < least)) least = own;
  }
  return builder.finish([stages](const Scope& scope) {
    return std::make_unique<data::Zip>(data::open_each(stages, scope));
  });
}

Dataset Dataset::choose(const std::vector<Dataset>& datasets, const Dataset& choices,
                        bool stop_on_empty) {
  data::expect_compatible({{DType::kInt64, {}}}, choices.specs());
  StageBuilder builder(choices);
  const data::Stages stages = data::use_alike(builder, datasets);
  return builder.finish([stages, input = builder.input, stop_on_empty](const Scope& scope) {
    const auto choose = [](const Tensor& choice, const auto& inputs) {
      return data::dataset_number(choice.item<std::int64_t>(), inputs.size());
    };
    return data::chosen_stream(data::open_each(stages, scope), input->open(scope), choose,
                               stop_on_empty);
  });
}

Dataset Dataset::sample(const std::vector<Dataset>& datasets, const Dataset& weights,
                        const ShuffleOptions& options, bool stop_on_empty) {
  const ComponentSpecs& specs = weights.specs();
  if (specs.size() != 1 || !is_floating(specs[0].dtype) ||
      !specs[0].shape.is_compatible_with({std::ssize(datasets)})) {
    invalid("the weights must be vectors of {} floats, one for each dataset", datasets.size());
  }
  StageBuilder builder(weights);
  const data::Stages stages = data::use_alike(builder, datasets);
  const data::Seeding seeding = builder.seeding(options);
  return builder.finish(
      [stages, input = builder.input, seeding, stop_on_empty](const Scope& scope) {
        const auto choose = [seed = seeding.get(scope), draws = std::uint64_t{0}](
                                const Tensor& given, const auto& inputs) mutable {
          return data::weighted_choice(given, inputs, data::mix(seed, draws++));
        };
        return data::chosen_stream(data::open_each(stages, scope), input->open(scope), choose,
                                   stop_on_empty);
      });
}

Dataset Dataset::concatenate(const Dataset& other) const {
  StageBuilder builder(*this);
  const data::Stages stages = data::use_alike(builder, {*this, other});
  const std::int64_t first = cardinality();
  const std::int64_t second = other.cardinality();
  std::int64_t& total = builder.stage.cardinality;
  if (first == kInfiniteCardinality || second == kInfiniteCardinality) {
    total = kInfiniteCardinality;
  } else if (first < 0 || second < 0 || __builtin_add_overflow(first, second, &total)) {
    total = kUnknownCardinality;
  }
  return builder.finish([stages](const Scope& scope) {
    return data::stream_of([stages, scope, stream = stages[0]->open(scope), last = false](
                               data::Item& item, const data::Patience& patience) mutable {
      while (!pull(stream, item, patience)) {
        if (std::exchange(last, true)) return false;
        stream = stages[1]->open(scope);
      }
      return true;
    });
  });
}

}  // namespace shardloop
