#include <algorithm>
#include <limits>
#include <utility>

#include "core/hosts.h"
#include "core/stacking.h"
#include "ops/handle_ops.h"
#include "ops/host_rules.h"
#include "ops/tensor_queue.h"

namespace shardloop::ops {
namespace {

TensorQueue::Layout queue_layout(const OpUse& op) {
  TensorQueue::Layout layout{.types = op.attr<std::vector<DType>>("component_types"),
                             .shapes = op.attr<std::vector<Shape>>("shapes"),
                             .capacity = op.attr<std::int64_t>("capacity")};
  if (layout.types.empty()) invalid("a queue needs at least one component");
  if (layout.shapes.empty()) layout.shapes.resize(layout.types.size(), Shape::unknown());
  if (layout.shapes.size() != layout.types.size()) {
    invalid("{} shapes were given for {} components", layout.shapes.size(), layout.types.size());
  }
  if (layout.capacity < 0) layout.capacity = std::numeric_limits<std::int64_t>::max();
  if (op.attrs().contains("min_after_dequeue")) {
    const auto reserve = op.attr<std::int64_t>("min_after_dequeue");
    if (reserve < 0 || reserve >= layout.capacity) {
      invalid("'min_after_dequeue' is {}, but must be from 0 to below the capacity", reserve);
    }
    layout.reserve = reserve;
  }
  return layout;
}

std::uint64_t queue_seed(const OpUse& op) {
  if (!op.attrs().contains("seed")) return 0;
  const auto first = static_cast<std::uint64_t>(op.attr<std::int64_t>("seed"));
  const auto second = static_cast<std::uint64_t>(op.attr<std::int64_t>("seed2"));
  return first == 0 && second == 0 ? own_entropy() : first * 0x9e3779b97f4a7c15U + second;
}

void define_queue(OpTable& table, std::string_view name, std::vector<graph::AttrDef> attrs = {}) {
  attrs.insert(attrs.end(), {required("component_types", std::vector<DType>()),
                             {"shapes", std::vector<Shape>()},
                             {"capacity", std::int64_t{-1}}});
  table.push_back(handle_op(
      name, std::move(attrs), [](const OpUse& op) { queue_layout(op); },
      [](const OpUse& op, const std::string& handle) {
        op.run().resources().get<TensorQueue>(handle)->configure(handle, queue_layout(op),
                                                                 queue_seed(op));
      }));
}

std::vector<TensorQueue::Element> rows_to_enqueue(const Tensors& batch) {
  for (const Tensor& part : batch) {
    if (part.shape().rank() == 0 || part.shape()[0] != batch[0].shape()[0]) {
      invalid("components of shapes {} and {} do not have one number of rows", batch[0].shape(),
              part.shape());
    }
  }
  std::vector<TensorQueue::Element> rows(batch[0].shape()[0]);
  for (std::int64_t row = 0; row < std::ssize(rows); ++row) {
    for (const Tensor& part : batch) {
      // A copy, or else the last row left in a shuffling queue would keep its whole batch.
      rows[row].push_back(part.rows(row, row + 1).reshaped(without_axis(part.shape(), 0)).clone());
    }
  }
  return rows;
}

Tensors enqueue_elements(const OpUse& op, const Tensors& in, bool many) {
  const auto queue = TensorQueue::of(op.run(), in[0]);
  const TensorQueue::Layout& layout = queue->layout();
  const Tensors given(in.begin() + 1, in.end());
  if (given.size() != layout.types.size()) {
    invalid("the queue has {} components, not {}", layout.types.size(), given.size());
  }
  std::vector<TensorQueue::Element> elements =
      many ? rows_to_enqueue(given) : std::vector(1, given);
  for (std::size_t i = 0; i < given.size(); ++i) {
    const Shape shape = many ? without_axis(given[i].shape(), 0) : given[i].shape();
    if (given[i].dtype() != layout.types[i] || !shape.is_compatible_with(layout.shapes[i])) {
      invalid("component {} of the queue is {}{}, not {}{}", i, layout.types[i], layout.shapes[i],
              given[i].dtype(), shape);
    }
  }
  queue->enqueue(std::move(elements), op.run());
  return {};
}

ValueInfos infer_dequeued(const OpUse& op) {
  if (op.input_count() > 1) op.expect_rank(1, 0);
  ValueInfos outputs;
  for (const DType dtype : op.attr<std::vector<DType>>("component_types")) {
    outputs.push_back({dtype, Shape::unknown()});
  }
  return outputs;
}

Tensors dequeue_batch(const OpUse& op, const Tensors& in, bool exactly) {
  const auto queue = TensorQueue::of(op.run(), in[0]);
  const TensorQueue::Layout& layout = queue->layout();
  const std::int64_t count = index_values(in[1])[0];
  if (count < 0) invalid("{} elements cannot be dequeued", count);
  if (!std::ranges::all_of(layout.shapes, &Shape::has_rank)) {
    invalid("a batch can be dequeued only if the queue was given shapes");
  }
  const auto rows = queue->dequeue(exactly || count == 0 ? count : 1, count, op.run());
  Tensors batch;
  for (const Shape& shape : layout.shapes) {
    const std::size_t i = batch.size();
    if (rows.empty()) {
      Dims dims = shape.dims();
      std::ranges::replace(dims, kUnknown, 0);
      batch.emplace_back(layout.types[i], with_axis(dims, 0, 0));
    } else {
      batch.push_back(shape.is_static()
                          ? stack_component(rows, i)
                          : stack_padded(rows, i, shape.dims(), Tensor(layout.types[i], {})));
    }
  }
  return batch;
}

}  // namespace

void define_queue_ops(OpTable& table) {
  define_queue(table, "FIFOQueueV2");
  define_queue(table, "PaddingFIFOQueueV2");
  define_queue(table, "RandomShuffleQueueV2",
               {{"min_after_dequeue", std::int64_t{0}},
                {"seed", std::int64_t{0}},
                {"seed2", std::int64_t{0}}});
  const HandleUsers define(table, "handle");
  const graph::AttrDef types = required("component_types", std::vector<DType>());
  for (const bool first : {true, false}) {
    define(first ? "QueueEnqueueManyV2" : "QueueEnqueueV2",
           {list_of("components", graph::kHeld, false)}, no_outputs,
           [first](const OpUse& op, const Tensors& in) { return enqueue_elements(op, in, first); });
    define(first ? "QueueDequeueManyV2" : "QueueDequeueUpToV2", {own_type("n", kIndices)},
           infer_dequeued,
           [first](const OpUse& op, const Tensors& in) { return dequeue_batch(op, in, first); },
           {types});
  }
  define("QueueDequeueV2", {}, infer_dequeued,
         [](const OpUse& op, const Tensors& in) -> Tensors {
           return TensorQueue::of(op.run(), in[0])->dequeue(1, 1, op.run())[0];
         },
         {types});
  define("QueueCloseV2", {}, no_outputs,
         [](const OpUse& op, const Tensors& in) {
           TensorQueue::of(op.run(), in[0])->close(op.attr<bool>("cancel_pending_enqueues"));
           return Tensors();
         },
         {{"cancel_pending_enqueues", false}});
  define(
      "QueueSizeV2", {}, [](const OpUse&) -> ValueInfos { return {{DType::kInt32, {}}}; },
      [](const OpUse& op, const Tensors& in) -> Tensors {
        return {scalar_tensor(DType::kInt32, TensorQueue::of(op.run(), in[0])->size())};
      });
  define(
      "QueueIsClosedV2", {}, [](const OpUse&) -> ValueInfos { return {{DType::kBool, {}}}; },
      [](const OpUse& op, const Tensors& in) -> Tensors {
        return {Tensor::scalar(TensorQueue::of(op.run(), in[0])->is_closed())};
      });
}

}  // namespace shardloop::ops
