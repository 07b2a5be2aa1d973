#pragma once

// Between NumPy's arrays and tensors, without copying where that is safe.

#include <optional>

#include "bindings.h"

namespace shardloop::python {

/// The elements of `object`, if it is an array of type `dtype` that is laid out as a tensor is.
/// The tensor does not own them, so the caller must keep the array alive.
std::optional<Tensor> view_array(nb::handle object, DType dtype);

/// What a run gives the user: None, a NumPy scalar, bytes, or an array that takes over the
/// tensor's elements, which nothing else may use.
nb::object release_to_numpy(Tensor tensor);

}  // namespace shardloop::python
