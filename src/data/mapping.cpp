// Stages that apply a function to each element.

#include "data/mapping.h"

#include <algorithm>
#include <utility>

namespace shardloop {
namespace data {
namespace {

class MapSupply final : public Supply {
 public:
  MapSupply(std::shared_ptr<const Mapping> mapping, const Plan& plan, const Scope& scope)
      : mapping_(std::move(mapping)), input_(mapping_->input->open(scope)) {
    while (callers_.empty() || std::ssize(callers_) < plan.threads) {
      callers_.emplace_back(mapping_->function, scope);
    }
  }

  bool take(Task& task, const Patience& patience) override {
    task.inputs.resize(1);
    if (!pull(input_, task.inputs[0], patience)) return false;
    task.index = count_++;
    return true;
  }

  void work(Task& task, std::int64_t thread, const Patience& patience) override {
    task.ends = !mapping_->apply(callers_[thread], task.inputs[0], task.index, task.item, patience);
  }

 private:
  std::shared_ptr<const Mapping> mapping_;
  StreamPtr input_;
  std::vector<Caller> callers_;
  std::int64_t count_ = 0;
};

// The elements that pass; if it `stops`, only those before the first that does not.
Dataset tested_dataset(const Dataset& dataset, const Condition& predicate, bool stops) {
  if (!predicate) invalid("a predicate is needed");
  StageBuilder builder(dataset);
  const FunctionPtr function =
      trace(builder, stops ? "take_while" : "filter", dataset.specs(), predicate);
  expect_scalar_result(*function, DType::kBool, "a predicate");
  return builder.finish([input = builder.input, function, stops](const Scope& scope) {
    return stream_of([calls = Calls(input->open(scope), function, scope), stops](
                         Item& item, const Patience& patience) mutable {
      for (Item verdict; calls.next(item, verdict, patience);) {
        if (verdict[0].item<bool>()) return true;
        if (stops) break;
      }
      return false;
    });
  });
}

}  // namespace

Plan Mapping::plan(const Scope& scope) const {
  const std::int64_t asked = parallel_calls.get(scope);
  Plan plan{.threads = asked == kAutotune ? cpu_count() : asked, .ordered = deterministic};
  if (function->traits.calls_back) {
    // The user's code may be waiting, not computing.
    plan.threads = std::min(plan.threads, kMaxThreads);
  } else {
    // Where nothing could notice, threads are used without being asked for.
    if (asked == 0 && !function->traits.stateful && !input->traits.stateful)
      plan.threads = cpu_count();
    plan.threads = cpu_count() > 1 ? std::min(plan.threads, cpu_count()) : 0;
    plan.if_slow = true;
  }
  plan.capacity = plan.if_slow ? kAutotune : plan.threads;
  return plan;
}

bool Mapping::apply(Caller& caller, const Item& input, std::int64_t index, Item& result,
                    const Patience& patience) const {
  try {
    result = caller(input, index, patience);
    return true;
  } catch (const OutOfRangeError& error) {
    if (may_end) return false;
    invalid("a map's function cannot end the dataset, but reported: {}", error.what());
  }
}

}  // namespace data

using data::Item;
using data::Scope;
using data::StageBuilder;

Dataset Dataset::map(const Computation& function, const MapOptions& options) const {
  StageBuilder builder(*this);
  data::Count calls = builder.tunable(options.parallel_calls, "num_parallel_calls", 0);
  const auto mapping = std::make_shared<const data::Mapping>(
      data::Mapping{builder.input, trace(builder, "map", specs(), function), std::move(calls),
                    options.deterministic, options.may_end});
  builder.stage.specs = mapping->function->results;
  builder.stage.mapping = mapping;
  if (!options.may_end || !mapping->function->traits.calls_back) {
    builder.stage.cardinality = cardinality();
  }
  return builder.finish([mapping](const Scope& scope) {
    const data::Plan plan = mapping->plan(scope);
    return supplied(std::make_unique<data::MapSupply>(mapping, plan, scope), plan, scope);
  });
}

Dataset Dataset::filter(const Condition& predicate) const {
  return data::tested_dataset(*this, predicate, false);
}

Dataset Dataset::take_while(const Condition& predicate) const {
  return data::tested_dataset(*this, predicate, true);
}

Dataset Dataset::scan(const std::vector<Operand>& initial, const Computation& function,
                      const std::vector<Shape>& shapes) const {
  if (!shapes.empty() && shapes.size() != initial.size()) {
    invalid("{} shapes were given for a state of {} tensors", shapes.size(), initial.size());
  }
  StageBuilder builder(*this);
  const data::Arguments start = builder.arguments(initial);
  const std::ptrdiff_t count = std::ssize(start);
  ComponentSpecs state;
  for (const data::Argument& part : start) {
    state.push_back({part.info.dtype, shapes.empty() ? part.info.shape : shapes[state.size()]});
  }
  ComponentSpecs params = state;
  params.insert(params.end(), specs().begin(), specs().end());
  const data::FunctionPtr step = trace(builder, "scan", params, function);
  const auto split = step->results.begin() + std::min(count, std::ssize(step->results));
  data::expect_compatible(state, {step->results.begin(), split});
  builder.stage.specs.assign(split, step->results.end());
  builder.stage.cardinality = cardinality();
  return builder.finish([input = builder.input, start, state, step, count](const Scope& scope) {
    return data::stream_of(
        [calls = data::Calls(input->open(scope), step, scope), state, count,
         carried = values_of(start, scope)](Item& item, const data::Patience& patience) mutable {
          data::expect_fit(state, carried);
          Item results;
          if (!calls.next(item, results, patience, carried)) return false;
          carried.assign(results.begin(), results.begin() + count);
          item.assign(results.begin() + count, results.end());
          return true;
        });
  });
}

}  // namespace shardloop
