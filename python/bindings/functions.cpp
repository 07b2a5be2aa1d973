// Traced functions, tapes and custom gradients.

#include <algorithm>
#include <utility>

#include "eager.h"
#include "ops/custom_gradient.h"
#include "ops/graph_tape.h"
#include "runtime/function.h"
#include "runtime/tape.h"
#include "session.h"

namespace shardloop::python {
namespace {

// None becomes an empty datum.
eager::Data eager_data(const nb::list& objects) {
  eager::Data data;
  data.reserve(objects.size());
  for (const nb::handle object : objects) {
    data.push_back(object.is_none() ? eager::Datum() : eager_datum(object));
  }
  return data;
}

nb::list eager_objects(const eager::Data& data) {
  nb::list objects;
  for (const eager::Datum& datum : data) objects.append(to_eager(datum));
  return objects;
}

nb::list call_function(eager::Function& function, const nb::list& arguments) {
  const eager::Data data = eager_data(arguments);
  if (function.is_watched(data)) return eager_objects(function.interpret(data));
  std::vector<Tensor> tensors;
  tensors.reserve(data.size());
  for (const eager::Datum& datum : data) tensors.push_back(datum.tensor);
  block([&](const std::stop_token& stop) { tensors = function.call(tensors, {.stop = stop}); });
  nb::list results;
  for (Tensor& tensor : tensors) results.append(to_eager(std::move(tensor)));
  return results;
}

class PythonGradient final : public ops::GradientFunction {
 public:
  explicit PythonGradient(nb::object function) : function_(std::move(function)) {}
  PythonGradient(const PythonGradient&) = delete;
  PythonGradient& operator=(const PythonGradient&) = delete;
  ~PythonGradient() override {
    const nb::handle function = function_.release();
    if (Py_IsInitialized() == 0) return;
    const nb::gil_scoped_acquire gil;
    function.dec_ref();
  }

  ops::Gradients operator()(const std::vector<Value>& incoming) const override {
    ops::Gradients outgoing;
    for (const nb::handle item : function_(incoming)) {
      outgoing.push_back(from_python<Gradient>(item));
    }
    return outgoing;
  }

 private:
  nb::object function_;
};

void define_tapes(nb::module_& module) {
  nb::class_<eager::Tape>(module, "EagerTape")
      .def(nb::new_([](bool variables) { return std::make_shared<eager::Tape>(variables); }))
      .def("start", &eager::Tape::start)
      .def("stop", &eager::Tape::stop)
      .def("watch", [](eager::Tape& tape, nb::handle object) { tape.watch(eager_datum(object)); })
      .def("variables", [](const eager::Tape& tape) { return eager_objects(tape.variables()); });
  nb::class_<ops::GraphTape>(module, "GraphTape")
      .def(nb::init<const Graph&, bool>())
      .def("start", &ops::GraphTape::start)
      .def("stop", &ops::GraphTape::stop)
      .def("watch", &ops::GraphTape::watch)
      .def("variables", &ops::GraphTape::variables);
  def_builder(module, "tape_gradients",
              [](const Graph& graph, const nb::object& tape, const nb::list& ys, const nb::list& xs,
                 const nb::list& seeds) {
                if (nb::isinstance<eager::Tape>(tape)) {
                  return nb::cast<eager::Tape&>(tape).gradients(graph, eager_data(ys),
                                                                eager_data(xs), eager_data(seeds));
                }
                const auto values = [](const nb::list& objects) {
                  std::vector<Value> found;
                  for (const nb::handle item : objects) {
                    found.push_back(item.is_none() ? Value() : from_python<Value>(item));
                  }
                  return found;
                };
                return nb::cast<ops::GraphTape&>(tape).gradients(values(ys), values(xs),
                                                                 values(seeds));
              });
  def_builder(module, "custom_gradient",
              [](const Graph&, const std::vector<Value>& results, const std::vector<Value>& sources,
                 const nb::object& function) {
                return ops::with_custom_gradient(results, sources,
                                                 std::make_shared<PythonGradient>(function));
              });
}

void bind_functions(nb::module_& module) {
  define_tapes(module);
  module.def("has_random_ops", [](const Graph& graph) {
    return std::ranges::any_of(graph::Access::data(graph).nodes,
                               [](const graph::Node& node) { return node.def->random; });
  });
  nb::class_<eager::Function>(module, "Function")
      .def("__init__",
           [](eager::Function* self, const Graph& graph, const std::vector<Value>& inputs,
              const Results& results, int cores) {
             new (self)
                 eager::Function(graph, inputs, results.values, results.ops, {.cores = cores});
           })
      .def("call", call_function)
      .def("compilations",
           [](eager::Function& function) { return function.session().compilations(); });
}

const Area kFunctionsArea(bind_functions);

}  // namespace
}  // namespace shardloop::python
