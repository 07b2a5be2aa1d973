// Eager tensors and variables, and the ops that run on them.

#include "eager.h"

#include <utility>

#include "arrays.h"
#include "core/tensors.h"
#include "ops/table.h"
#include "runtime/eager_graphs.h"
#include "session.h"

namespace shardloop::python {
namespace {

using eager::Datum;

// Never released, as for `bridge`.
PyObject* eager_tensor_class = nullptr;
PyObject* datum_attribute = nullptr;

nb::list execute_op(std::string_view type, const nb::list& inputs, const nb::dict& given) {
  const graph::OpDef& def = ops::find_op(type);
  eager::Data data;
  data.reserve(inputs.size());
  for (const nb::handle input : inputs) data.push_back(eager_datum(input));
  nb::list outputs;
  for (const Datum& output : eager::execute(def, def.complete(to_attrs(def, given)), data)) {
    outputs.append(to_eager(output));
  }
  return outputs;
}

// Threads of the library's own run ops too, and have no GIL to give up.
void block_if_python(FunctionRef<void(const std::stop_token&)> work) {
  if (PyGILState_Check() != 0) {
    block(work);
  } else {
    work({});
  }
}

// What a traced value would be if the placeholders held `arguments`.
nb::object evaluate_now(const Value& value, const std::vector<Value>& placeholders,
                        const nb::list& arguments) {
  eager::Interpreter interpreter = eager::captures_of(value.graph());
  for (std::size_t i = 0; i < placeholders.size(); ++i) {
    interpreter.bind(graph::Access::node(placeholders[i].op()), {eager_datum(arguments[i])});
  }
  return to_eager(interpreter.value(graph::Access::edge(value)));
}

nb::tuple sizes_of(const Datum& datum) {
  const Tensor& tensor = datum.cell != nullptr ? datum.cell->value : datum.tensor;
  return nb::tuple(nb::cast(tensor.shape().dims()));
}

void define_data(nb::module_& module) {
  nb::class_<Datum>(module, "Datum")
      .def_ro("identity", &Datum::identity)
      .def_prop_ro("dtype", [](const Datum& datum) { return static_cast<int>(datum.dtype()); })
      .def_prop_ro("sizes", sizes_of)
      .def("numpy", [](const Datum& datum) { return release_to_numpy(datum.tensor.clone()); });
  module.def("eager_tensor", [](Tensor tensor) { return to_eager(std::move(tensor)); });
  module.def("eager_scalar", [](int dtype, double number) {
    return to_eager(scalar_tensor(static_cast<DType>(dtype), number));
  });
  module.def("eager_indices", [](const Dims& values) {
    return to_eager(index_tensor(DType::kInt32, {std::ssize(values)}, values));
  });
  module.def("eager_variable", [](const std::string& name, nb::handle initial, bool trainable) {
    return to_eager(
        Datum(std::make_shared<graph::SharedCell>(name, eager_value(initial), trainable)));
  });
  def_builder(module, "capture", [](const Graph&, const Value& value) { return value; });
  module.def("evaluate", evaluate_now);
}

void bind_eager(nb::module_& module) {
  datum_attribute = PyUnicode_InternFromString("_datum");
  eager::set_blocker(block_if_python);
  define_data(module);
  module.def("execute", execute_op);
  module.def("eager_compilations", eager::compilations);
  module.def("set_eager_seed", eager::set_seed, nb::arg().none());
  module.def("eager_seed", eager::seed);
  module.def("function_graph", [] { return Handle<Graph>{eager::function_graph()}; });
  module.def(
      "release_resource", [](const std::string& name) { eager::resources().erase(name); },
      nb::call_guard<WithoutGil>());
}

const Area kEagerArea(bind_eager);

}  // namespace

nb::object to_eager(Tensor tensor) { return to_eager(Datum(std::move(tensor))); }

nb::object to_eager(const Datum& datum) {
  const nb::object held = nb::cast(datum, nb::rv_policy::copy);
  if (datum.cell != nullptr) {
    return bridge("eager_variable")(held, datum.cell->name, datum.cell->trainable);
  }
  if (eager_tensor_class == nullptr) eager_tensor_class = bridge("eager_tensor").release().ptr();
  return nb::handle(eager_tensor_class)(held);
}

const Datum* find_datum(nb::handle object) {
  const nb::object held = nb::getattr(object, datum_attribute, nb::none());
  return nb::isinstance<Datum>(held) ? nb::inst_ptr<Datum>(held) : nullptr;
}

const Datum& eager_datum(nb::handle object) {
  const Datum* datum = find_datum(object);
  if (datum == nullptr) {
    nb::raise_type_error("expected an eager tensor, not %s", nb::repr(object).c_str());
  }
  return *datum;
}

Tensor eager_value(nb::handle object) {
  const Datum& datum = eager_datum(object);
  if (datum.cell != nullptr) nb::raise_type_error("expected an eager tensor, not a variable");
  return datum.tensor;
}

}  // namespace shardloop::python
