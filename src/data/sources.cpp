// Datasets of tensors, numbers and the user's own code.

#include <algorithm>
#include <limits>
#include <utility>

#include "core/dtypes.h"
#include "core/tensors.h"
#include "data/ahead.h"
#include "data/items.h"

namespace shardloop {

using data::Count;
using data::Item;
using data::Patience;
using data::Scope;
using data::StageBuilder;
using data::stream_of;

namespace {

ComponentSpecs specs_of_arguments(const data::Arguments& arguments) {
  ComponentSpecs specs;
  for (const data::Argument& argument : arguments) {
    specs.push_back({argument.info.dtype, argument.info.shape});
  }
  return specs;
}

// Unsigned, since the distance between two int64 may not fit in one.
std::uint64_t range_size(std::int64_t start, std::int64_t stop, std::int64_t step) {
  if (step == 0) invalid("the step of a range cannot be zero");
  if (step > 0 ? start >= stop : start <= stop) return 0;
  const auto low = static_cast<std::uint64_t>(std::min(start, stop));
  const auto high = static_cast<std::uint64_t>(std::max(start, stop));
  const auto stride = static_cast<std::uint64_t>(step);
  return (high - low - 1) / (step > 0 ? stride : 0 - stride) + 1;
}

ComponentSpecs number_specs(DType dtype) {
  if (!is_integer(dtype) && !is_floating(dtype)) invalid("a range cannot be of type {}", dtype);
  return {{dtype, {}}};
}

data::StreamPtr count_from(std::int64_t start, std::int64_t step, std::uint64_t size, DType dtype) {
  return stream_of([=, index = std::uint64_t{0}](Item& item, const Patience& patience) mutable {
    patience.check();
    if (index == size) return false;
    const auto value = static_cast<std::int64_t>(static_cast<std::uint64_t>(start) +
                                                 index++ * static_cast<std::uint64_t>(step));
    item = {dtype == DType::kInt64 ? data::integer_scalar(value) : scalar_tensor(dtype, value)};
    return true;
  });
}

}  // namespace

Dataset Dataset::tensors(const std::vector<Operand>& components) {
  StageBuilder builder;
  const data::Arguments arguments = builder.arguments(components);
  builder.stage.specs = specs_of_arguments(arguments);
  builder.stage.cardinality = 1;
  return builder.finish([arguments](const Scope& scope) {
    return stream_of([values = values_of(arguments, scope), done = false](
                         Item& item, const Patience& patience) mutable {
      patience.check();
      item = values;
      return !std::exchange(done, true);
    });
  });
}

Dataset Dataset::slices(const std::vector<Operand>& components, const Dims& sparse) {
  StageBuilder builder;
  const data::Arguments arguments = builder.arguments(components);
  ComponentSpecs whole = specs_of_arguments(arguments);
  for (const std::int64_t index : sparse) {
    if (index < 0 || index >= std::ssize(whole)) invalid("there is no component {}", index);
    whole[index].sparse = true;
  }
  data::check_sparse(whole);
  builder.stage.specs = data::row_specs(whole);
  for (std::size_t i = 0; i < whole.size(); i += whole[i].sparse ? 3 : 1) {
    std::int64_t rows = whole[i].shape.has_rank() ? whole[i].shape.dims().at(0) : kUnknown;
    if (whole[i].sparse) {
      const auto& sizes = arguments[i + 2].info.ints;
      rows = sizes && !sizes->empty() ? sizes->front().value_or(kUnknown) : kUnknown;
    }
    if (rows >= 0) builder.stage.cardinality = rows;
  }
  return builder.finish([arguments, whole](const Scope& scope) {
    return stream_of([rows = data::Rows(values_of(arguments, scope), whole), row = std::int64_t{0}](
                         Item& item, const Patience& patience) mutable {
      patience.check();
      if (row == rows.size()) return false;
      rows.get(row++, item);
      return true;
    });
  });
}

Dataset Dataset::range(const Operand& start, const Operand& stop, const Operand& step,
                       DType dtype) {
  StageBuilder builder;
  const Count first = builder.count(start, "start");
  const Count limit = builder.count(stop, "stop");
  const Count delta = builder.count(step, "step");
  builder.stage.specs = number_specs(dtype);
  if (first.known() && limit.known() && delta.known()) {
    const std::uint64_t size = range_size(*first.known(), *limit.known(), *delta.known());
    if (std::in_range<std::int64_t>(size))
      builder.stage.cardinality = static_cast<std::int64_t>(size);
  }
  return builder.finish([=](const Scope& scope) {
    const std::uint64_t size = range_size(first.get(scope), limit.get(scope), delta.get(scope));
    return count_from(first.get(scope), delta.get(scope), size, dtype);
  });
}

Dataset Dataset::counter(const Operand& start, const Operand& step, DType dtype) {
  StageBuilder builder;
  const Count first = builder.count(start, "start");
  const Count delta = builder.count(step, "step");
  builder.stage.specs = number_specs(dtype);
  builder.stage.cardinality = kInfiniteCardinality;
  return builder.finish([=](const Scope& scope) {
    return count_from(first.get(scope), delta.get(scope), std::numeric_limits<std::uint64_t>::max(),
                      dtype);
  });
}

Dataset Dataset::random(const ShuffleOptions& options) {
  StageBuilder builder;
  const data::Seeding seeding = builder.seeding(options);
  builder.stage.specs = {{DType::kInt64, {}}};
  builder.stage.cardinality = kInfiniteCardinality;
  return builder.finish([seeding](const Scope& scope) {
    return stream_of([seed = seeding.get(scope), index = std::uint64_t{0}](
                         Item& item, const Patience& patience) mutable {
      patience.check();
      item = {data::integer_scalar(static_cast<std::int64_t>(data::mix(seed, index++) >> 32U))};
      return true;
    });
  });
}

Dataset Dataset::generated(const ComponentSpecs& specs,
                           std::function<Generator(const std::vector<Tensor>&)> start,
                           const std::vector<Operand>& arguments) {
  if (!start) invalid("a generated dataset needs a function");
  data::check_sparse(specs);
  StageBuilder builder;
  const data::Arguments given = builder.arguments(arguments);
  builder.stage.specs = specs;
  builder.stage.traits = {.stateful = true, .calls_back = true};
  return builder.finish([specs, given, start = std::move(start)](const Scope& scope) {
    auto next = [specs, start, values = values_of(given, scope), generator = Generator(),
                 started = false](Item& item, const Patience&) mutable {
      if (!std::exchange(started, true)) generator = start(values);
      std::optional<Item> made = generator ? generator() : std::nullopt;
      if (!made) return false;
      data::expect_fit(specs, *made);
      item = std::move(*made);
      return true;
    };
    // On its own thread, so that a reader can give up on a generator that blocks.
    return read_ahead(stream_of(std::move(next)), 0, scope);
  });
}

}  // namespace shardloop
