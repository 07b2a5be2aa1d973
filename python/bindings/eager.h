#pragma once

// Between Python's eager tensors and variables, and the library's data.

#include <memory>

#include "bindings.h"
#include "runtime/eager.h"

namespace shardloop::python {

/// An EagerTensor that shares the elements of `tensor`, which nothing may change afterwards.
nb::object to_eager(Tensor tensor);
/// An EagerTensor, or the one Python object of a shared variable.
nb::object to_eager(const eager::Datum& datum);

/// Null unless `object` is an eager tensor or variable. It lasts as long as `object` does.
const eager::Datum* find_datum(nb::handle object);
/// Throws TypeError for anything else.
const eager::Datum& eager_datum(nb::handle object);
/// The elements of an EagerTensor, not copied and not to be changed.
Tensor eager_value(nb::handle object);

/// The graph in which eager data are needed now: that of the innermost builder's call, or else the
/// default one.
Graph building_graph();

/// The attributes of an op of this kind, converted to the types that it declares.
Attrs to_attrs(const graph::OpDef& def, const nb::dict& given);

}  // namespace shardloop::python
