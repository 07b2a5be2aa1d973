// Stages that join elements into batches, or take batches apart.

#include <algorithm>
#include <utility>

#include "core/dtypes.h"
#include "core/shapes.h"
#include "core/tensors.h"
#include "data/items.h"
#include "data/mapping.h"

namespace shardloop {
namespace data {
namespace {

struct Batching {
  Batching(StageBuilder& builder, const Operand& batch_size, const Operand& drop_remainder)
      : size(builder.count(batch_size, "batch_size", 1)),
        drops(builder.count(drop_remainder, "drop_remainder")) {
    const std::int64_t total = builder.input->cardinality;
    builder.stage.traits.add({.drops_rows = drops.known() != 0});
    if (total < 0) {
      builder.stage.cardinality = total;
    } else if (size.known() && drops.known()) {
      const bool extra = drops.known() == 0 && total % *size.known() != 0;
      builder.stage.cardinality = total / *size.known() + (extra ? 1 : 0);
    }
  }

  // The size of every batch, if they are sure to have one.
  std::int64_t static_size() const {
    return drops.known().value_or(0) != 0 ? size.known().value_or(kUnknown) : kUnknown;
  }

  Count size;
  Count drops;
};

// Takes the rows of each batch. A row that fails takes those before it with it.
class Gatherer : public Supply {
 public:
  Gatherer(const Stage& input, const Batching& batching, const Scope& scope)
      : context_(scope.context),
        size_(batching.size.get(scope)),
        drops_(batching.drops.get(scope) != 0),
        input_(input.open(scope)) {}

  bool take(Task& task, const Patience& patience) final {
    constexpr std::int64_t kMostReserved = 4096;
    rows_.reserve(std::min(size_, kMostReserved));
    try {
      for (Item row; std::ssize(rows_) < size_ && pull(input_, row, patience); ++count_) {
        rows_.push_back(std::exchange(row, {}));
      }
    } catch (...) {
      if (!patience.is_over()) rows_.clear();
      throw;
    }
    task.index = count_ - std::ssize(rows_);
    task.inputs.swap(rows_);
    task.done.clear();
    rows_.clear();
    return keeps(std::ssize(task.inputs));
  }

 protected:
  // Whether so many rows make a batch. If not, they count as dropped.
  bool keeps(std::int64_t rows) {
    if (!drops_ || rows == size_) return rows > 0;
    context_->dropped_rows += rows;
    return false;
  }

 private:
  std::shared_ptr<Context> context_;
  std::int64_t size_;
  bool drops_;
  StreamPtr input_;
  std::vector<Item> rows_;
  std::int64_t count_ = 0;
};

using Join = std::function<Item(std::span<const Item>)>;

StreamPtr joined_stream(const Stage& input, const Batching& batching, const Scope& scope,
                        Join join) {
  class Joiner final : public Gatherer {
   public:
    using Gatherer::Gatherer;
    void work(Task& task, std::int64_t /*thread*/, const Patience& /*patience*/) override {
      task.item = join(task.inputs);
    }
    Join join;
  };
  auto joiner = std::make_unique<Joiner>(input, batching, scope);
  joiner->join = std::move(join);
  return supplied(std::move(joiner), {.threads = 0}, scope);
}

// A map and its batch as one piece of work, so that threads meet once a batch, not once a row.
class MapBatch final : public Gatherer {
 public:
  MapBatch(std::shared_ptr<const Mapping> mapping, const FunctionPtr& vectorized,
           const Batching& batching, const Plan& plan, const Scope& scope)
      : Gatherer(*mapping->input, batching, scope), mapping_(std::move(mapping)) {
    while (by_row_.empty() || std::ssize(by_row_) < plan.threads) {
      by_row_.emplace_back(mapping_->function, scope);
      if (vectorized != nullptr) by_batch_.emplace_back(vectorized, scope);
    }
  }

  void work(Task& task, std::int64_t thread, const Patience& patience) override {
    if (!by_batch_.empty() && map_at_once(task, by_batch_[thread], patience)) return;
    for (std::int64_t i = std::ssize(task.done); i < std::ssize(task.inputs); ++i) {
      patience.check();
      Item row;
      if (!mapping_->apply(by_row_[thread], task.inputs[i], task.index + i, row, patience)) break;
      task.done.push_back(std::move(row));
    }
    const std::vector<Item> rows = std::exchange(task.done, {});
    task.ends = !keeps(std::ssize(rows));
    if (!task.ends) task.item = stack_items(rows, mapping_->function->results);
  }

 private:
  // If anything is wrong, going row by row will say what.
  static bool map_at_once(Task& task, Caller& caller, const Patience& patience) {
    try {
      Item batch;
      for (std::size_t i = 0; i < task.inputs[0].size(); ++i) {
        batch.push_back(stack_component(task.inputs, i));
      }
      task.item = caller(batch, 0, patience);
    } catch (const Error&) {
      return false;
    }
    return std::ranges::all_of(task.item, [&](const Tensor& result) {
      return result.shape()[0] == std::ssize(task.inputs);
    });
  }

  std::shared_ptr<const Mapping> mapping_;
  std::vector<Caller> by_row_;
  std::vector<Caller> by_batch_;
};

// What is known of the shape that an integer vector describes.
Shape described_shape(const Argument& sizes) {
  const graph::ValueInfo& info = sizes.info;
  if (!is_index(info.dtype) || !info.shape.is_compatible_with({kUnknown})) {
    invalid("a shape must be a vector of integers, not {}{}", info.dtype, info.shape);
  }
  if (!info.ints) return info.shape.is_static() ? shape_of_rank(info.shape[0]) : Shape::unknown();
  Dims dims;
  for (const auto& size : *info.ints) dims.push_back(size.value_or(kUnknown));
  return dims;
}

}  // namespace
}  // namespace data

using data::Batching;
using data::Item;
using data::Scope;
using data::StageBuilder;

Dataset Dataset::batch(const Operand& size, const BatchOptions& options) const {
  StageBuilder builder(*this);
  const Batching batching(builder, size, options.drop_remainder);
  builder.stage.specs = data::batched_specs(specs(), batching.static_size());
  const std::shared_ptr<const data::Mapping> mapping = builder.input->mapping;
  if (mapping == nullptr || mapping->function->traits.calls_back) {
    return builder.finish([input = builder.input, batching](const Scope& scope) {
      return joined_stream(*input, batching, scope, [input](std::span<const Item> rows) {
        return data::stack_items(rows, input->specs);
      });
    });
  }
  const data::FunctionPtr vectorized = vectorize(*mapping->function);
  return builder.finish([mapping, vectorized, batching](const Scope& scope) {
    data::Plan plan = mapping->plan(scope);
    plan.ordered = true;
    return supplied(std::make_unique<data::MapBatch>(mapping, vectorized, batching, plan, scope),
                    plan, scope);
  });
}

Dataset Dataset::padded_batch(const Operand& size, const PaddingOptions& options) const {
  StageBuilder builder(*this);
  const Batching batching(builder, size, options.drop_remainder);
  for (const auto* given : {&options.shapes, &options.values}) {
    if (given->empty() || given->size() == specs().size()) continue;
    invalid("{} paddings were given for {} components", given->size(), specs().size());
  }
  data::Arguments shapes;
  data::Arguments values;
  for (std::size_t i = 0; i < specs().size(); ++i) {
    const ComponentSpec& spec = specs()[i];
    if (spec.sparse) invalid("component {} is sparse, and cannot be padded", i);
    if (options.shapes.empty() && !spec.shape.has_rank()) {
      invalid("the rank of component {} is unknown, so its padded shape must be given", i);
    }
    shapes.push_back(builder.argument(
        options.shapes.empty() ? Operand(spec.shape.dims()) : options.shapes[i], DType::kInt64));
    values.push_back(builder.argument(
        options.values.empty() ? Operand(Tensor(spec.dtype, {})) : options.values[i], spec.dtype));
    const Shape padded = data::described_shape(shapes[i]);
    const auto fits = [](std::int64_t own, std::int64_t most) { return most < 0 || own <= most; };
    if (padded.has_rank() && spec.shape.has_rank() &&
        !std::ranges::equal(spec.shape.dims(), padded.dims(), fits)) {
      invalid("component {} has shape {}, and cannot be padded to {}", i, spec.shape, padded);
    }
    if (values[i].info.dtype != spec.dtype || !values[i].info.shape.is_compatible_with({})) {
      invalid("component {} must be padded with a {} scalar, not {}{}", i, spec.dtype,
              values[i].info.dtype, values[i].info.shape);
    }
    builder.stage.specs[i].shape = with_axis(padded, 0, batching.static_size());
  }
  return builder.finish([input = builder.input, batching, shapes, values](const Scope& scope) {
    std::vector<Dims> sizes;
    for (const Tensor& shape : values_of(shapes, scope)) {
      sizes.push_back(Shape(index_values(shape)).dims());
    }
    Item fills;
    for (const Tensor& value : values_of(values, scope)) fills.push_back(value.reshaped({}));
    return joined_stream(*input, batching, scope, [sizes, fills](std::span<const Item> rows) {
      Item batch;
      for (std::size_t i = 0; i < sizes.size(); ++i) {
        batch.push_back(stack_padded(rows, i, sizes[i], fills[i]));
      }
      return batch;
    });
  });
}

Dataset Dataset::sparse_batch(const Operand& size, const Operand& row_shape) const {
  if (specs().size() != 1) invalid("elements must be single tensors to make a sparse batch");
  StageBuilder builder(*this);
  const Batching batching(builder, size, false);
  const data::Argument sizes = builder.argument(row_shape, DType::kInt64);
  const Shape row = data::described_shape(sizes);
  const std::int64_t rank = row.has_rank() ? row.rank() + 1 : kUnknown;
  builder.stage.specs = {{DType::kInt64, {kUnknown, rank}, true},
                         {specs()[0].dtype, {kUnknown}},
                         {DType::kInt64, {rank}}};
  return builder.finish([input = builder.input, batching, sizes](const Scope& scope) {
    return joined_stream(
        *input, batching, scope,
        [shape = Shape(index_values(sizes.get(scope)))](std::span<const Item> rows) {
          return data::stack_as_sparse(rows, shape.dims());
        });
  });
}

Dataset Dataset::unbatch() const {
  StageBuilder builder(*this);
  builder.stage.specs = data::row_specs(specs());
  const Shape& first = specs()[0].shape;
  std::int64_t& total = builder.stage.cardinality = cardinality();
  if (total > 0 && (specs()[0].sparse || !first.has_rank() || first[0] == kUnknown ||
                    __builtin_mul_overflow(cardinality(), first[0], &total))) {
    total = kUnknownCardinality;
  }
  return builder.finish([input = builder.input](const Scope& scope) {
    return data::stream_of(
        [input, stream = input->open(scope), rows = data::Rows(), row = std::int64_t{0}](
            Item& item, const data::Patience& patience) mutable {
          patience.check();
          for (; row == rows.size(); row = 0) {
            if (!pull(stream, item, patience)) return false;
            rows = data::Rows(std::move(item), input->specs);
          }
          rows.get(row++, item);
          return true;
        });
  });
}

}  // namespace shardloop
