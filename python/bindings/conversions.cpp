// Between the library's handles and the Python objects that stand for them.

#include "bindings.h"
#include "eager.h"
#include "graph/node.h"
#include "graph/resources.h"
#include "ops/shared_variables.h"
#include "ops/variables.h"
#include "runtime/eager_graphs.h"
#include "shardloop/ops.h"

namespace shardloop::python {
namespace {

template <class T>
T unwrap(nb::handle object, const char* expected) {
  const nb::object handle = nb::getattr(object, "_handle", nb::none());
  if (!nb::isinstance<Handle<T>>(handle)) {
    nb::raise_type_error("expected %s, not %s", expected, nb::repr(object).c_str());
  }
  return nb::inst_ptr<Handle<T>>(handle)->value;
}

bool has_run(const Operation& op) { return eager::runs_at_once(*graph::Access::node(op).graph); }

void bind_conversions(nb::module_& module) {
  nb::class_<Handle<Graph>>(module, "GraphHandle")
      .def(nb::init<>())
      .def_prop_ro("key", [](const Handle<Graph>& handle) {
        return reinterpret_cast<std::uintptr_t>(&graph::Access::data(handle.value));
      });
  nb::class_<Handle<Operation>>(module, "OperationHandle")
      .def_prop_ro("id",
                   [](const Handle<Operation>& op) { return graph::Access::node(op.value).id; })
      .def_prop_ro("name", [](const Handle<Operation>& op) { return op.value.name(); })
      .def_prop_ro("type", [](const Handle<Operation>& op) { return op.value.type(); });
  const nb::class_<graph::Attachment> attachment(module, "Attachment");
  const nb::class_<Handle<Variable>> variable(module, "VariableHandle");
  nb::class_<Scope>(module, "Scope")
      .def("__enter__", [](const Scope&) {})
      .def("__exit__", [](Scope& scope, const nb::args&) { scope.guard.reset(); });
}

const Area kConversionsArea(bind_conversions);

}  // namespace

void load(nb::handle object, Graph& graph) { graph = unwrap<Graph>(object, "a Graph"); }

void load(nb::handle object, Operation& op) {
  // One that ran eagerly leaves nothing to wait for.
  const bool is_done = nb::getattr(object, "is_eager", nb::none()).is(Py_True);
  op = is_done ? group(building_graph(), {}) : unwrap<Operation>(object, "an Operation");
}

void load(nb::handle object, Variable& variable) {
  const eager::Datum* datum = find_datum(object);
  variable = datum != nullptr && datum->cell != nullptr
                 ? ops::in_graph(building_graph(), datum->cell)
                 : unwrap<Variable>(object, "a Variable");
}

void load(nb::handle object, Value& value) {
  if (const eager::Datum* datum = find_datum(object)) {
    value = eager::to_graph(building_graph(), *datum);
    return;
  }
  const nb::object index = nb::getattr(object, "value_index", nb::none());
  if (index.is_none()) nb::raise_type_error("expected a Tensor, not %s", nb::repr(object).c_str());
  value = from_python<Operation>(object.attr("op")).output(nb::cast<std::size_t>(index));
}

void load(nb::handle object, Gradient& gradient) {
  if (object.is_none()) {
    gradient = {};
  } else if (nb::hasattr(object, "indices")) {
    const nb::object shape = object.attr("dense_shape");
    gradient = {from_python<Value>(object.attr("values")),
                from_python<Value>(object.attr("indices")),
                shape.is_none() ? Value() : from_python<Value>(shape)};
  } else {
    gradient = from_python<Value>(object);
  }
}

void load(nb::handle object, Results& results) {
  results = {from_python<std::vector<Value>>(object[0]),
             from_python<std::vector<Operation>>(object[1])};
}

void load(nb::handle object, Name& name) {
  if (!object.is_none() && !nb::isinstance<nb::str>(object)) {
    nb::raise_type_error("a name must be a string, not %s", nb::repr(object).c_str());
  }
  name.text = object.is_none() ? "" : from_python<std::string>(object);
  name.where = {};  // The line that counts is Python's.
}

void load(nb::handle object, DType& dtype) {
  dtype = static_cast<DType>(nb::cast<int>(bridge("dtype_number")(object)));
}

void load(nb::handle object, Shape& shape) {
  const nb::object sizes = bridge("shape_sizes")(object);
  shape = sizes.is_none() ? Shape::unknown() : Shape(from_python<Dims>(sizes));
}

nb::object to_python(const Graph& graph) { return bridge("graph")(Handle<Graph>{graph}); }

nb::object to_python(const Operation& op) {
  if (!op) return nb::none();
  if (has_run(op)) return bridge("executed")(op.type(), nb::list());
  return bridge("operation")(op.graph(), Handle<Operation>{op});
}

nb::object to_python(const Value& value) {
  if (!value) return nb::none();
  if (has_run(value.op())) return to_eager(eager::datum_of(value));
  return bridge("tensor")(value.op(), value.index());
}

nb::object to_python(const Variable& variable) {
  if (!variable) return nb::none();
  if (auto cell = ops::cell_of(variable)) return to_eager(eager::Datum(std::move(cell)));
  return bridge("variable")(Handle<Variable>{variable}, variable.handle(), ops::snapshot(variable),
                            variable.trainable());
}

nb::object to_python(const Gradient& gradient) {
  if (!gradient.is_sparse()) return to_python(gradient.values);
  return bridge("slices")(gradient.values, gradient.indices, gradient.dense_shape);
}

nb::object to_python(const Results& results) { return nb::make_tuple(results.values, results.ops); }
nb::object to_python(const Name& name) { return nb::cast(name.text); }
nb::object to_python(DType dtype) { return bridge("dtype")(static_cast<int>(dtype)); }

nb::object to_python(const Shape& shape) {
  return bridge("shape")(shape.has_rank() ? nb::cast(shape.dims()) : nb::none());
}

}  // namespace shardloop::python
