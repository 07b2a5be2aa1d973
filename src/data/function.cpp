#include "data/function.h"

#include <algorithm>
#include <utility>

#include "core/key.h"
#include "ops/control_flow.h"
#include "runtime/workspace.h"

namespace shardloop::data {
namespace {

using graph::Edge;
using graph::Node;

std::atomic<void (*)(const std::exception_ptr&)> error_translator{nullptr};

void note_traits(const graph::Region& region, Function& function) {
  for (const Node* node : region.live) {
    const std::string_view type = node->def->name;
    function.is_random = function.is_random || node->def->random;
    const auto is_handle = [](Edge input) { return input.info().dtype == DType::kResource; };
    function.traits.add({
        .stateful = (node->def->effect && node->def->host) || node->queue_use() != 0 ||
                    std::ranges::any_of(node->inputs, is_handle),
        .calls_back = type.find("PyFunc") != std::string_view::npos || type == "IteratorGetNext",
    });
    for (const graph::Region* inner : node->regions) note_traits(*inner, function);
  }
}

graph::Edges inputs_of(const Function& function) {
  graph::Edges inputs;
  for (Node* param : function.region->params) inputs.push_back({param, 0});
  inputs.insert(inputs.end(), function.captures.begin(), function.captures.end());
  return inputs;
}

void route(Function& function) {
  const graph::Edges inputs = inputs_of(function);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto uses = [&](const Node* node) {
      return std::ranges::find(node->inputs, inputs[i]) != node->inputs.end();
    };
    if (std::ranges::any_of(function.region->live, uses)) function.used.push_back(i);
  }
  for (const Edge result : function.region->results) {
    function.results.push_back({result.info().dtype, result.info().shape});
    const std::size_t found = std::ranges::find(inputs, result) - inputs.begin();
    function.sources.push_back(found < inputs.size() ? found : found + function.fetches.size());
    if (found == inputs.size()) function.fetches.push_back(result);
  }
}

std::shared_ptr<runtime::Workspace> workspace_for(const Function& function,
                                                  const Context& context) {
  const auto is_its = [&](const Graph& graph) {
    return &graph::Access::data(graph) == function.graph;
  };
  if (context.workspace != nullptr && is_its(context.workspace->graph())) return context.workspace;
  if (function.home != nullptr) return function.home->workspace();
  const auto home =
      std::ranges::find_if(context.homes, [&](const auto& one) { return is_its(one->graph()); });
  ensure(home != context.homes.end(), "an iterator keeps the graphs of its functions");
  return (*home)->workspace();
}

}  // namespace

FunctionPtr trace(StageBuilder& builder, std::string_view name, const ComponentSpecs& params,
                  const Computation& computation) {
  if (!computation) invalid("{} needs a function", name);
  const Graph graph = builder.graph();
  auto function = std::make_shared<Function>();
  function->graph = &graph::Access::data(graph);
  graph::ValueInfos infos;
  for (const ComponentSpec& spec : params) infos.push_back({spec.dtype, spec.shape});
  {
    const NameScope scope(graph, name);
    const graph::InProgramOrder ordered(*function->graph);
    function->region = &ops::build_region(graph, infos, computation);
  }
  for (const Edge capture : function->region->captures) {
    if (capture.info().dtype == DType::kResource || capture.node->def->name == "Const") continue;
    function->captures.push_back(capture);
    builder.capture(capture);
  }
  route(*function);
  note_traits(*function->region, *function);
  builder.stage.traits.add(function->traits);
  if (function->is_random) builder.count_passes();
  return function;
}

void set_error_translator(void (*translate)(const std::exception_ptr&)) {
  error_translator = translate;
}

void expect_scalar_result(const Function& function, DType dtype, std::string_view role) {
  const ComponentSpecs& results = function.results;
  if (results.size() != 1 || results[0].dtype != dtype ||
      !results[0].shape.is_compatible_with({})) {
    invalid("{} must give one {} scalar", role, dtype);
  }
}

Caller::Caller(FunctionPtr function, const Scope& scope)
    : function_(std::move(function)), salt_(mix(scope.context->pass, scope.path)) {
  for (const Edge capture : function_->captures) {
    captured_.push_back(scope.instance->values.at(capture));
  }
  // One that only passes its inputs on is never run.
  if (function_->fetches.empty() &&
      function_->region->live.size() == function_->region->params.size()) {
    return;
  }
  workspace_ = workspace_for(*function_, *scope.context);
  solo_ = std::make_unique<runtime::Solo>();
}

Caller::Caller(Caller&&) noexcept = default;
Caller::~Caller() = default;

const Tensor& Caller::input(const Item& arguments, std::size_t number) const {
  return number < arguments.size() ? arguments[number] : captured_[number - arguments.size()];
}

void Caller::specialize(const Item& arguments) {
  compiled_ = nullptr;
  shapes_.clear();
  Key key;
  key.add(reinterpret_cast<std::uintptr_t>(function_->region));
  for (const std::size_t i : function_->used)
    key.add(shapes_.emplace_back(input(arguments, i).shape()));
  compiled_ = workspace_->region_program(key, [&] {
    compiler::Request request{.fetches = function_->fetches, .region = function_->region};
    const graph::Edges inputs = inputs_of(*function_);
    for (const std::size_t i : function_->used) {
      const Tensor& tensor = input(arguments, i);
      request.feeds.push_back({inputs[i], tensor.dtype(), tensor.shape()});
    }
    return request;
  });
}

Item Caller::operator()(const Item& arguments, std::int64_t index, const Patience& patience) {
  const Function& function = *function_;
  Item fetched;
  if (workspace_ != nullptr) {
    const auto shape_of = [&](std::size_t i) -> const Shape& {
      return input(arguments, i).shape();
    };
    if (compiled_ == nullptr || !std::ranges::equal(function.used, shapes_, {}, shape_of) ||
        !workspace_->is_current(*compiled_)) {
      specialize(arguments);
    }
    std::vector<std::byte*> parameters;
    parameters.reserve(function.used.size() + compiled_->cells.size());
    for (const std::size_t i : function.used) {
      parameters.push_back(const_cast<std::byte*>(input(arguments, i).bytes()));
    }
    if (function.is_random) solo_->step = static_cast<std::int64_t>(mix(salt_, index) >> 2U);
    try {
      fetched = workspace_->execute(*compiled_, std::move(parameters),
                                    Patience(workspace_->monitor(), patience), solo_.get());
    } catch (...) {
      if (const auto translate = error_translator.load()) translate(std::current_exception());
      throw;
    }
    if (fetched.size() == function.sources.size()) return fetched;
  }
  const std::size_t inputs = arguments.size() + captured_.size();
  Item results;
  results.reserve(function.sources.size());
  for (const std::size_t source : function.sources) {
    results.push_back(source < inputs ? input(arguments, source) : fetched[source - inputs]);
  }
  // The function may have claimed more of an input's shape than was known.
  expect_fit(function.results, results);
  return results;
}

Calls::Calls(StreamPtr input, FunctionPtr function, const Scope& scope)
    : input_(std::move(input)), caller_(std::move(function), scope) {}

bool Calls::next(Item& item, Item& results, const Patience& patience, const Item& leading) {
  if (!std::exchange(holds_, false)) {
    if (!pull(input_, held_, patience)) return false;
    held_.insert(held_.begin(), leading.begin(), leading.end());
    ++count_;
  }
  try {
    results = caller_(held_, count_, patience);
  } catch (const OutOfRangeError& error) {
    invalid("a dataset's function cannot end it, but reported: {}", error.what());
  } catch (...) {
    holds_ = patience.is_over();
    throw;
  }
  held_.erase(held_.begin(), held_.begin() + std::ssize(leading));
  item.swap(held_);
  return true;
}

}  // namespace shardloop::data
