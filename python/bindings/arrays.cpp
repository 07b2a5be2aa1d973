#include "arrays.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>
#include <array>

#include "core/errors.h"

namespace shardloop::python {
namespace {

nb::object checked(PyObject* object) {
  if (object == nullptr) throw nb::python_error();
  return nb::steal(object);
}

PyArrayObject* as_array(nb::handle object) {
  return reinterpret_cast<PyArrayObject*>(object.ptr());
}

int type_number(DType dtype) {
  switch (dtype) {
    case DType::kFloat32: return NPY_FLOAT32;
    case DType::kFloat64: return NPY_FLOAT64;
    case DType::kInt32: return NPY_INT32;
    case DType::kInt64: return NPY_INT64;
    case DType::kUInt8: return NPY_UINT8;
    case DType::kBool: return NPY_BOOL;
    case DType::kString: return NPY_OBJECT;
    case DType::kBFloat16: return nb::cast<int>(bridge("bfloat16_number")());
    case DType::kInt8:
    case DType::kQInt8: return NPY_INT8;
    case DType::kQUInt8: return NPY_UINT8;
    case DType::kInt16:
    case DType::kQInt16: return NPY_INT16;
    case DType::kUInt16:
    case DType::kQUInt16: return NPY_UINT16;
    case DType::kQInt32: return NPY_INT32;
    case DType::kUInt32: return NPY_UINT32;
    case DType::kUInt64: return NPY_UINT64;
    case DType::kFloat16: return NPY_FLOAT16;
    case DType::kComplex64: return NPY_COMPLEX64;
    case DType::kComplex128: return NPY_COMPLEX128;
    case DType::kResource: break;
  }
  invalid("NumPy has no type for {}", dtype);
}

Shape shape_of(PyArrayObject* array) {
  return Dims(PyArray_DIMS(array), PyArray_DIMS(array) + PyArray_NDIM(array));
}

Tensor copy_strings(nb::handle object) {
  const nb::object dense = checked(PyArray_FROM_OTF(object.ptr(), NPY_OBJECT, NPY_ARRAY_IN_ARRAY));
  Tensor tensor(DType::kString, shape_of(as_array(dense)));
  auto* const* item = static_cast<PyObject* const*>(PyArray_DATA(as_array(dense)));
  for (std::string& text : tensor.data<std::string>()) {
    const nb::handle element = *item++;
    if (nb::isinstance<nb::bytes>(element)) {
      const auto bytes = nb::borrow<nb::bytes>(element);
      text.assign(bytes.c_str(), bytes.size());
    } else if (!nb::try_cast(element, text)) {
      nb::raise_type_error("expected bytes or text, not %s", nb::repr(element).c_str());
    }
  }
  return tensor;
}

// With no `elements`, NumPy allocates them.
nb::object new_array(const Tensor& like, void* elements) {
  std::array<npy_intp, Shape::kMaxRank> dims{};
  std::ranges::copy(like.shape().dims(), dims.begin());
  return checked(PyArray_New(&PyArray_Type, like.shape().rank(), dims.data(),
                             type_number(like.dtype()), nullptr, elements, 0,
                             elements != nullptr ? NPY_ARRAY_CARRAY : 0, nullptr));
}

nb::object string_array(const Tensor& tensor) {
  nb::object array = new_array(tensor, nullptr);
  auto** item = static_cast<PyObject**>(PyArray_DATA(as_array(array)));
  for (const std::string& text : tensor.data<std::string>()) {
    Py_XDECREF(*item);
    *item++ = nb::bytes(text.data(), text.size()).release().ptr();
  }
  return array;
}

nb::object owning_array(Tensor tensor) {
  if (tensor.dtype() == DType::kString) return string_array(tensor);
  nb::object array = new_array(tensor, tensor.bytes());
  nb::capsule owner(new Tensor(std::move(tensor)),
                    [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  if (PyArray_SetBaseObject(as_array(array), owner.release().ptr()) != 0) throw nb::python_error();
  return array;
}

void bind_arrays(nb::module_& /*module*/) {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

const Area kArraysArea(bind_arrays);

}  // namespace

std::optional<Tensor> view_array(nb::handle object, DType dtype) {
  if (dtype == DType::kString || PyArray_Check(object.ptr()) == 0) return std::nullopt;
  PyArrayObject* array = as_array(object);
  const bool dense =
      PyArray_CHKFLAGS(array, NPY_ARRAY_CARRAY_RO) != 0 && PyArray_ISNOTSWAPPED(array);
  if (!dense || PyArray_TYPE(array) != type_number(dtype)) return std::nullopt;
  if (PyArray_SIZE(array) == 0) return Tensor(dtype, shape_of(array));
  return Tensor::wrap(dtype, shape_of(array), {std::shared_ptr<void>(), PyArray_DATA(array)});
}

nb::object release_to_numpy(Tensor tensor) {
  if (!tensor.has_value()) return nb::none();
  if (tensor.shape().rank() > 0) return owning_array(std::move(tensor));
  if (tensor.dtype() == DType::kString) {
    const std::string& text = tensor.data<std::string>()[0];
    return nb::bytes(text.data(), text.size());
  }
  PyArray_Descr* descriptor = PyArray_DescrFromType(type_number(tensor.dtype()));
  const nb::object keep = checked(reinterpret_cast<PyObject*>(descriptor));
  return checked(PyArray_Scalar(tensor.bytes(), descriptor, nullptr));
}

void load(nb::handle object, Tensor& tensor) {
  if (PyArray_Check(object.ptr()) == 0) {
    nb::raise_type_error("expected a NumPy array, not %s", nb::repr(object).c_str());
  }
  const auto dtype = from_python<DType>(object.attr("dtype"));
  if (dtype == DType::kString) {
    tensor = copy_strings(object);
    return;
  }
  const nb::object dense =
      checked(PyArray_FROM_OTF(object.ptr(), type_number(dtype), NPY_ARRAY_IN_ARRAY));
  const nb::object typed =
      checked(PyArray_View(as_array(dense), PyArray_DescrFromType(type_number(dtype)), nullptr));
  tensor = view_array(typed, dtype).value().clone();
}

nb::object to_python(const Tensor& tensor) {
  return tensor.has_value() ? owning_array(tensor.clone()) : nb::none();
}

}  // namespace shardloop::python
