#include "data/stage.h"

#include <algorithm>
#include <random>
#include <ranges>

#include "core/dtypes.h"
#include "core/shapes.h"
#include "core/tensors.h"
#include "data/iteration.h"
#include "ops/call.h"
#include "runtime/session_access.h"

namespace shardloop {
namespace data {
namespace {

Tensor literal_tensor(const Operand::Content& literal, std::optional<DType> dtype) {
  if (const auto* tensor = std::get_if<Tensor>(&literal)) {
    if (!tensor->has_value()) invalid("a dataset was given a tensor that has no value");
    return *tensor;
  }
  const Graph scratch;
  const Operand operand = std::visit([](const auto& value) { return Operand(value); }, literal);
  return std::get<Tensor>(ops::to_value(scratch, operand, dtype).op().attrs().at("value"));
}

template <class T>
void add_once(std::vector<T>& items, const T& item) {
  if (std::ranges::find(items, item) == items.end()) items.push_back(item);
}

}  // namespace

std::shared_ptr<runtime::Workspace> Home::workspace() {
  const std::lock_guard lock(mutex_);
  if (!session_) session_.emplace(graph_);
  return runtime::SessionAccess::workspace(*session_);
}

// Two rounds of SplitMix64's finaliser.
std::uint64_t mix(std::uint64_t a, std::uint64_t b) {
  const auto scramble = [](std::uint64_t x) {
    x += 0x9e3779b97f4a7c15U;
    x = (x ^ (x >> 30U)) * 0xbf58476d1ce4e5b9U;
    x = (x ^ (x >> 27U)) * 0x94d049bb133111ebU;
    return x ^ (x >> 31U);
  };
  return scramble(scramble(a) ^ b);
}

std::uint64_t entropy() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>()(device);
}

Scope Scope::branch(std::uint64_t number) const { return {context, instance, mix(path, number)}; }

Scope Scope::nested(const graph::Edges& captures, Item values, std::uint64_t number) const {
  Scope inner = branch(number);
  inner.instance = std::make_shared<Instance>();
  for (std::size_t i = 0; i < captures.size(); ++i) {
    inner.instance->values.emplace(captures[i], std::move(values[i]));
  }
  return inner;
}

void Traits::add(const Traits& other) {
  stateful = stateful || other.stateful;
  calls_back = calls_back || other.calls_back;
  drops_rows = drops_rows || other.drops_rows;
}

const DatasetData& Access::data(const Dataset& dataset) {
  if (dataset.data_ == nullptr) invalid("this Dataset was moved from");
  return *dataset.data_;
}

Dataset Access::dataset(DatasetData data) {
  return Dataset(std::make_shared<const DatasetData>(std::move(data)));
}

const Tensor& Argument::get(const Scope& scope) const {
  return constant.has_value() ? constant : scope.instance->values.at(edge);
}

Item values_of(const Arguments& arguments, const Scope& scope) {
  Item values;
  for (const Argument& argument : arguments) values.push_back(argument.get(scope));
  return values;
}

std::int64_t Count::checked(const Tensor& value) const {
  if (value.shape().rank() != 0) invalid("'{}' must be a scalar, not {}", name, to_string(value));
  const std::int64_t count = value.dtype() == DType::kBool
                                 ? static_cast<std::int64_t>(value.item<bool>())
                                 : index_values(value)[0];
  if (count < least && (!may_be_automatic || count != kAutotune)) {
    invalid("'{}' must be at least {}, not {}", name, least, count);
  }
  return count;
}

std::optional<std::int64_t> Count::known() const {
  if (!argument.constant.has_value()) return std::nullopt;
  return checked(argument.constant);
}

std::int64_t Count::get(const Scope& scope) const { return checked(argument.get(scope)); }

std::uint64_t Seeding::get(const Scope& scope) const {
  if (!seed) return reshuffle ? entropy() : fallback;
  const auto base = static_cast<std::uint64_t>(seed->get(scope));
  if (!reshuffle) return base;
  return mix(mix(base, scope.context->lasting ? scope.context->pass : 0), scope.path);
}

StageBuilder::StageBuilder(const Dataset& input) : homes_(Access::data(input).homes) {
  this->input = use(input);
  stage.specs = this->input->specs;
}

StagePtr StageBuilder::use(const Dataset& dataset) {
  StagePtr used = use_nested(dataset);
  for (const graph::Edge edge : used->captures) capture(edge);
  return used;
}

StagePtr StageBuilder::use_nested(const Dataset& dataset) {
  const DatasetData& data = Access::data(dataset);
  const auto graph_of = [](const std::shared_ptr<Home>& home) { return home->graph(); };
  for (const auto& home : std::views::reverse(data.homes)) {
    if (std::ranges::count(homes_, home->graph(), graph_of) == 0)
      homes_.insert(homes_.begin(), home);
  }
  stage.traits.add(data.stage->traits);
  for (const auto& counter : data.stage->passes) add_once(stage.passes, counter);
  return data.stage;
}

void StageBuilder::capture(graph::Edge edge) {
  if (!stage.captures.empty() && stage.captures[0].node->graph != edge.node->graph) {
    invalid("a dataset cannot use both {} and {}, which belong to different graphs",
            stage.captures[0].name(), edge.name());
  }
  add_once(stage.captures, edge);
}

void StageBuilder::count_passes() {
  stage.passes.push_back(std::make_shared<std::atomic<std::uint64_t>>(0));
}

Argument StageBuilder::argument(const Operand& operand, std::optional<DType> literal_type) {
  Argument argument;
  if (const auto* given = std::get_if<Value>(&operand.content())) {
    const Value value = ops::to_value(given->graph(), operand);
    move_to(value.graph());
    if (value.op().type() != "Const") {
      argument.edge = graph::Access::edge(value);
      argument.info = argument.edge.info();
      capture(argument.edge);
      return argument;
    }
    argument.constant = std::get<Tensor>(value.op().attrs().at("value"));
  } else {
    argument.constant = literal_tensor(operand.content(), literal_type);
  }
  argument.info = graph::ValueInfo::of(argument.constant);
  return argument;
}

Arguments StageBuilder::arguments(const std::vector<Operand>& operands) {
  Arguments all;
  for (const Operand& operand : operands) all.push_back(argument(operand));
  return all;
}

Argument StageBuilder::strings(const Operand& operand, std::string_view name) {
  Argument text = argument(operand);
  if (text.info.dtype != DType::kString)
    invalid("'{}' must be strings, not {}", name, text.info.dtype);
  return text;
}

Count StageBuilder::checked_count(const Operand& operand, Count count) {
  count.argument = argument(operand, DType::kInt64);
  const graph::ValueInfo& info = count.argument.info;
  if ((!is_index(info.dtype) && info.dtype != DType::kBool) || !info.shape.is_compatible_with({})) {
    invalid("'{}' must be an integer scalar, not {}{}", count.name, info.dtype, info.shape);
  }
  count.known();
  return count;
}

Count StageBuilder::count(const Operand& operand, std::string_view name, std::int64_t least) {
  return checked_count(operand, {.name = name, .least = least});
}

Count StageBuilder::tunable(const Operand& operand, std::string_view name, std::int64_t least) {
  return checked_count(operand, {.name = name, .least = least, .may_be_automatic = true});
}

Seeding StageBuilder::seeding(const ShuffleOptions& options) {
  count_passes();
  Seeding seeding{.fallback = entropy(), .reshuffle = options.reshuffle};
  if (options.seed) seeding.seed = count(*options.seed, "seed");
  return seeding;
}

Graph StageBuilder::graph() {
  if (homes_.empty()) move_to(Graph());
  return homes_.back()->graph();
}

void StageBuilder::move_to(const Graph& graph) {
  const auto found =
      std::ranges::find(homes_, graph, [](const auto& home) { return home->graph(); });
  if (found == homes_.end()) {
    homes_.push_back(std::make_shared<Home>(graph));
  } else {
    std::iter_swap(found, homes_.end() - 1);
  }
}

Dataset StageBuilder::finish(std::function<StreamPtr(const Scope&)> open) {
  std::ranges::sort(stage.captures);
  stage.open = std::move(open);
  return Access::dataset({std::make_shared<const Stage>(std::move(stage)), std::move(homes_)});
}

ComponentSpecs common_specs(const ComponentSpecs& a, const ComponentSpecs& b) {
  if (a.size() != b.size()) {
    invalid("the elements of one dataset have {} components, and another's {}", a.size(), b.size());
  }
  ComponentSpecs common = a;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (a[i].dtype != b[i].dtype || a[i].sparse != b[i].sparse) {
      invalid("component {} is {}{} in one dataset, and {}{} in another", i,
              a[i].sparse ? "sparse " : "", a[i].dtype, b[i].sparse ? "sparse " : "", b[i].dtype);
    }
    common[i].shape = common_shape(a[i].shape, b[i].shape);
  }
  return common;
}

void check_sparse(const ComponentSpecs& specs) {
  for (std::size_t i = 0; i < specs.size(); ++i) {
    if (!specs[i].sparse) continue;
    if (i + 2 >= specs.size() || specs[i].dtype != DType::kInt64 || specs[i + 1].sparse ||
        specs[i + 2].dtype != DType::kInt64 || specs[i + 2].sparse) {
      invalid("component {} does not begin a sparse tensor: int64 indices, values, int64 shape", i);
    }
  }
}

void expect_compatible(const ComponentSpecs& wanted, const ComponentSpecs& given) {
  if (wanted.size() != given.size()) {
    invalid("expected elements of {} components, but found {}", wanted.size(), given.size());
  }
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i].dtype == given[i].dtype && wanted[i].shape.is_compatible_with(given[i].shape)) {
      continue;
    }
    invalid("expected component {} to be {}{}, but found {}{}", i, wanted[i].dtype, wanted[i].shape,
            given[i].dtype, given[i].shape);
  }
}

void expect_fit(const ComponentSpecs& specs, const Item& item) {
  const auto fits = [](const ComponentSpec& spec, const Tensor& tensor) {
    if (!tensor.has_value()) invalid("a component of the element has no value");
    return spec.dtype == tensor.dtype() && spec.shape.is_compatible_with(tensor.shape());
  };
  if (std::ranges::equal(specs, item, fits)) return;
  ComponentSpecs found;
  for (const Tensor& tensor : item) found.push_back({tensor.dtype(), tensor.shape()});
  expect_compatible(specs, found);
}

}  // namespace data

const ComponentSpecs& Dataset::specs() const { return data::Access::data(*this).stage->specs; }

std::int64_t Dataset::cardinality() const { return data::Access::data(*this).stage->cardinality; }

bool data::drops_rows(const Dataset& dataset) {
  return Access::data(dataset).stage->traits.drops_rows;
}

Dataset Dataset::in(const Graph& graph) const {
  data::StageBuilder builder(*this);
  builder.move_to(graph);
  builder.stage = *builder.input;
  return builder.finish(builder.input->open);
}

}  // namespace shardloop
