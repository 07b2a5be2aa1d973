#include "runtime/function.h"

#include <utility>

#include "core/errors.h"
#include "graph/build.h"
#include "runtime/eager_graphs.h"
#include "runtime/tape.h"

namespace shardloop::eager {

using graph::Access;

Function::Function(const Graph& graph, std::vector<Value> inputs, std::vector<Value> outputs,
                   std::vector<Operation> effects, const SessionOptions& options)
    : graph_(graph),
      inputs_(std::move(inputs)),
      outputs_(std::move(outputs)),
      effects_(std::move(effects)),
      fetches_(Results(outputs_, effects_)),
      session_(graph, options) {}

void Function::expect_arguments(std::size_t count) const {
  if (count == inputs_.size()) return;
  invalid("the function takes {} tensors, not {}", inputs_.size(), count);
}

std::vector<Tensor> Function::call(const std::vector<Tensor>& arguments,
                                   const RunOptions& options) {
  expect_arguments(arguments.size());
  Feeds feeds(arguments.size());
  for (std::size_t i = 0; i < feeds.size(); ++i) feeds[i] = {inputs_[i], arguments[i]};
  std::vector<Tensor> results = session_.run(fetches_, feeds, options);
  results.resize(outputs_.size());
  return results;
}

bool Function::is_watched(const Data& arguments) const {
  return Tape::any_recording() &&
         (Tape::any_watches(arguments) || Tape::any_watches(captured_data(graph_)));
}

Data Function::interpret(const Data& arguments) const {
  expect_arguments(arguments.size());
  Interpreter interpreter = captures_of(graph_);
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    interpreter.bind(Access::node(inputs_[i].op()), {arguments[i]});
  }
  std::vector<graph::Node*> roots;
  roots.reserve(fetches_.list.size());
  for (const Fetch& fetch : fetches_.list) {
    roots.push_back(&Access::node(fetch.value ? fetch.value.op() : fetch.op));
  }
  for (graph::Node* node : dependencies(std::move(roots))) {
    if (!interpreter.knows(*node)) interpreter.run(*node);
  }
  return interpreter.values(Access::edges(outputs_));
}

}  // namespace shardloop::eager
