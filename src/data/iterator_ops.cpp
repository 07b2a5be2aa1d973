// The ops through which a graph reads datasets. They are not in the op table, which is a room
// below.

#include <algorithm>
#include <string>
#include <utility>

#include "data/iteration.h"
#include "data/pipeline.h"
#include "graph/build.h"
#include "graph/scopes.h"
#include "ops/rules.h"
#include "runtime/session_access.h"
#include "runtime/session_host.h"
#include "shardloop/iterators.h"

namespace shardloop {
namespace data {
namespace {

using graph::OpDef;
using graph::OpUse;
using graph::ValueInfos;
using AttachmentPtr = std::shared_ptr<const graph::Attachment>;

// A dataset as an op's attribute. It must not own the graph that owns it.
struct Attached final : graph::Attachment {
  Attached(const Graph& graph, const Dataset& dataset)
      : recipe(Access::data(dataset)), lasting(graph::Access::data(graph).eager != nullptr) {
    std::erase_if(recipe.homes, [&](const auto& home) { return home->graph() == graph; });
  }

  DatasetData recipe;
  bool lasting;
};

runtime::SessionHost& host_of(const OpUse& op) {
  auto* host = dynamic_cast<runtime::SessionHost*>(&op.run());
  if (host == nullptr) fail(ErrorCode::kUnimplemented, "this op runs only in a session");
  return *host;
}

const Attached& attached(const OpUse& op) {
  return dynamic_cast<const Attached&>(*op.attr<AttachmentPtr>("dataset"));
}

std::shared_ptr<Pipeline> start_pipeline(const OpUse& op, Item operands) {
  return std::make_shared<Pipeline>(
      attached(op).recipe, std::move(operands),
      Pipeline::Options{host_of(op).workspace().shared_from_this(), attached(op).lasting});
}

std::shared_ptr<IteratorSlot> slot_named(const OpUse& op, const Tensor& handle) {
  return op.run().resources().get<IteratorSlot>(handle.item<std::string>());
}

ValueInfos infer_element(const OpUse& op) {
  const auto& shapes = op.attr<std::vector<Shape>>("output_shapes");
  ValueInfos outputs;
  for (const DType dtype : op.attr<std::vector<DType>>("output_types")) {
    outputs.push_back({dtype, shapes[outputs.size()]});
  }
  return outputs;
}

// A result of unknown shape is handed to the run's caller as it is, who may then write to it.
Item for_the_run(const OpUse& op, Item item) {
  const auto& shapes = op.attr<std::vector<Shape>>("output_shapes");
  for (std::size_t i = 0; i < std::min(item.size(), shapes.size()); ++i) {
    if (!shapes[i].is_static()) item[i] = item[i].clone();
  }
  return item;
}

bool take_element(const OpUse& op, const Tensor& handle, Item& item) {
  const std::shared_ptr<Pipeline> pipeline = slot_named(op, handle)->get();
  if (pipeline == nullptr) {
    fail(ErrorCode::kFailedPrecondition,
         "the iterator has not been initialized; run its initializer first");
  }
  if (!pipeline->next(item, host_of(op).patience())) return false;
  item = for_the_run(op, std::move(item));
  return true;
}

Item run_get_next(const OpUse& op, const Item& inputs) {
  Item item;
  if (!take_element(op, inputs[0], item)) fail(ErrorCode::kOutOfRange, "End of sequence");
  return item;
}

Item run_try_get_next(const OpUse& op, const Item& inputs) {
  Item item;
  const bool found = take_element(op, inputs[0], item);
  if (!found) {
    item.clear();
    ValueInfos outputs = infer_element(op);
    outputs.pop_back();
    for (const graph::ValueInfo& output : outputs) {
      Dims dims = output.shape.has_rank() ? output.shape.dims() : Dims{0};
      std::ranges::replace(dims, kUnknown, 0);
      item.emplace_back(output.dtype, dims);
    }
  }
  item.push_back(Tensor::scalar(found));
  return item;
}

Item run_make_iterator(const OpUse& op, const Item& inputs) {
  slot_named(op, inputs[0])->set(start_pipeline(op, {inputs.begin() + 1, inputs.end()}));
  return {};
}

// Its operands are no inputs of the op, since they are to be computed once and not at every step.
Item run_one_shot(const OpUse& op, const Item& inputs) {
  const std::shared_ptr<IteratorSlot> slot = slot_named(op, inputs[0]);
  const std::lock_guard lock(slot->starting);
  if (slot->get() != nullptr) return inputs;
  runtime::SessionHost& host = host_of(op);
  runtime::Workspace& workspace = host.workspace();
  const auto program = workspace.compile({.fetches = attached(op).recipe.stage->captures});
  slot->set(start_pipeline(op, workspace.execute(*program, {}, host.patience())));
  return inputs;
}

Item run_to_element(const OpUse& op, const Item& inputs) {
  const std::shared_ptr<Pipeline> pipeline = start_pipeline(op, inputs);
  Item last;
  if (!pipeline->next(last, host_of(op).patience())) invalid("the dataset is empty");
  for (Item item; pipeline->next(item, host_of(op).patience()); last.swap(item)) {
    if (op.attr<bool>("single")) invalid("the dataset has more than one element");
  }
  return for_the_run(op, std::move(last));
}

struct IteratorOps {
  OpDef make;
  OpDef one_shot;
  OpDef get_next;
  OpDef try_get_next;
  OpDef to_element;
};

const IteratorOps& iterator_ops() {
  static const IteratorOps defs = [] {
    const auto define = [](std::string_view name, std::vector<graph::InputDef> inputs,
                           std::vector<graph::AttrDef> attrs, graph::InferRule infer,
                           graph::HostRule host) {
      return OpDef{.name = name,
                   .inputs = std::move(inputs),
                   .attrs = std::move(attrs),
                   .infer = std::move(infer),
                   .gradient = ops::no_gradient,
                   .host = std::move(host),
                   .effect = true};
    };
    const auto handle = ops::own_type("iterator", {DType::kString});
    const auto operands = ops::list_of("operands", graph::kHeld, false);
    const auto dataset = ops::required("dataset", AttachmentPtr());
    const auto types = ops::required("output_types", std::vector<DType>());
    const auto shapes = ops::required("output_shapes", std::vector<Shape>());
    return IteratorOps{
        define("MakeIterator", {handle, operands}, {dataset}, ops::no_outputs, run_make_iterator),
        define("OneShotIterator", {handle}, {dataset}, ops::like_first_input, run_one_shot),
        define("IteratorGetNext", {handle}, {types, shapes}, infer_element, run_get_next),
        define("IteratorGetNextAsOptional", {handle}, {types, shapes}, infer_element,
               run_try_get_next),
        define("DatasetToSingleElement", {operands},
               {dataset, types, shapes, ops::required("single", false)}, infer_element,
               run_to_element),
    };
  }();
  return defs;
}

Operation add_iterator_op(const Graph& graph, const OpDef& def, graph::Edges inputs, Attrs attrs,
                          const Name& name) {
  graph::GraphData& storage = graph::Access::data(graph);
  graph::note_source(storage, name.where);
  return graph::Access::operation(graph::add_node(storage, def, std::move(inputs), std::move(attrs),
                                                  name.text.empty() ? def.name : name.text));
}

Attrs element_attrs(const ComponentSpecs& specs) {
  std::vector<DType> types;
  std::vector<Shape> shapes;
  for (const ComponentSpec& spec : specs) {
    types.push_back(spec.dtype);
    shapes.push_back(spec.shape);
  }
  return {{"output_types", types}, {"output_shapes", shapes}};
}

AttachmentPtr attach(const Graph& graph, const Dataset& dataset) {
  return std::make_shared<const Attached>(graph, dataset);
}

std::vector<Value> to_element(const Graph& graph, const Dataset& dataset, bool single,
                              const Name& name) {
  Attrs attrs = element_attrs(dataset.specs());
  attrs.insert({{"dataset", attach(graph, dataset)}, {"single", single}});
  return add_iterator_op(graph, iterator_ops().to_element, Access::data(dataset).stage->captures,
                         std::move(attrs), name)
      .outputs();
}

void expect_self_contained(const Graph& graph, const graph::Edges& captures) {
  std::vector<graph::Node*> roots;
  for (const graph::Edge capture : captures) roots.push_back(capture.node);
  for (const graph::Node* node : dependencies(roots)) {
    if (node->graph != &graph::Access::data(graph)) {
      invalid("{} belongs to another graph", node->describe());
    }
    if (node->def->form != graph::Form::kPlaceholder && node->region == nullptr) continue;
    invalid("a one-shot iterator cannot capture {}; use an initializable iterator",
            node->describe());
  }
}

}  // namespace
}  // namespace data

GraphIterator::GraphIterator(const Graph& graph, ComponentSpecs specs, const Name& name)
    : specs_(std::move(specs)) {
  const graph::InRegion top(graph::Access::data(graph), nullptr);
  handle_ = constant(graph, Tensor::scalar(data::fresh_handle()),
                     Name(name.text.empty() ? "IteratorV2" : name.text, name.where));
}

GraphIterator::GraphIterator(Value handle, ComponentSpecs specs)
    : handle_(std::move(handle)), specs_(std::move(specs)) {
  if (handle_.dtype() != DType::kString || !handle_.shape().is_compatible_with({})) {
    invalid("an iterator's handle is a string scalar, not {}{}", handle_.dtype(), handle_.shape());
  }
}

GraphIterator GraphIterator::one_shot(const Graph& graph, const Dataset& dataset,
                                      const Name& name) {
  data::expect_self_contained(graph, data::Access::data(dataset).stage->captures);
  const graph::InRegion top(graph::Access::data(graph), nullptr);
  const GraphIterator plain(graph, dataset.specs());
  const Operation op = data::add_iterator_op(graph, data::iterator_ops().one_shot,
                                             {graph::Access::edge(plain.handle_)},
                                             {{"dataset", data::attach(graph, dataset)}}, name);
  return {op.output(0), dataset.specs()};
}

Operation GraphIterator::initializer(const Dataset& dataset, const Name& name) const {
  data::expect_compatible(specs_, dataset.specs());
  graph::Edges inputs = data::Access::data(dataset).stage->captures;
  inputs.insert(inputs.begin(), graph::Access::edge(handle_));
  return data::add_iterator_op(handle_.graph(), data::iterator_ops().make, std::move(inputs),
                               {{"dataset", data::attach(handle_.graph(), dataset)}}, name);
}

std::vector<Value> GraphIterator::get_next(const Name& name) const {
  return data::add_iterator_op(handle_.graph(), data::iterator_ops().get_next,
                               {graph::Access::edge(handle_)}, data::element_attrs(specs_), name)
      .outputs();
}

std::vector<Value> GraphIterator::try_get_next(const Name& name) const {
  ComponentSpecs outputs = specs_;
  outputs.push_back({DType::kBool, {}});
  return data::add_iterator_op(handle_.graph(), data::iterator_ops().try_get_next,
                               {graph::Access::edge(handle_)}, data::element_attrs(outputs), name)
      .outputs();
}

std::int64_t GraphIterator::dropped_rows(Session& session) const {
  const auto name = session.eval(handle_).item<std::string>();
  graph::Resources& resources = runtime::SessionAccess::workspace(session)->resources();
  const std::shared_ptr<data::Pipeline> pipeline = resources.get<data::IteratorSlot>(name)->get();
  return pipeline != nullptr ? pipeline->dropped_rows() : 0;
}

std::vector<Value> single_element(const Graph& graph, const Dataset& dataset, const Name& name) {
  return data::to_element(graph, dataset, true, name);
}

std::vector<Value> data::last_element(const Graph& graph, const Dataset& dataset,
                                      const Name& name) {
  return data::to_element(graph, dataset, false, name);
}

}  // namespace shardloop
