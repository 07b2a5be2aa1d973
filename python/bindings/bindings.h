#pragma once

// What every file of bindings uses. The library's handles cross as the Python objects that users
// hold: a Value is a `tf.Tensor`, a Tensor is a NumPy array, a Shape is a `tf.TensorShape`, and so
// on. So a bound function takes and gives the library's own types, in vectors and callbacks too.

#include <nanobind/nanobind.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <concepts>
#include <memory>
#include <type_traits>
#include <utility>

#include "shardloop/error.h"
#include "shardloop/gradients.h"
#include "shardloop/graph.h"
#include "shardloop/variable.h"

namespace shardloop::python {

namespace nb = nanobind;

/// A file adds its functions to the module by defining one of these.
struct Area {
  explicit Area(void (*define)(nb::module_&));
};

/// A function of `shardloop.tf.framework.bridge`, which makes the Python objects.
nb::object bridge(const char* name);

/// What a Python object keeps in its `_handle`.
template <class T>
struct Handle {
  T value;
};

// Conversions. These throw if they cannot convert.
void load(nb::handle object, Graph& graph);
void load(nb::handle object, Operation& op);
void load(nb::handle object, Value& value);
void load(nb::handle object, Variable& variable);
void load(nb::handle object, Gradient& gradient);  ///< None, a Tensor or IndexedSlices.
void load(nb::handle object, Results& results);    ///< A pair of lists: tensors and ops.
void load(nb::handle object, Name& name);          ///< A string or None.
void load(nb::handle object, DType& dtype);
void load(nb::handle object, Shape& shape);
void load(nb::handle object, Tensor& tensor);  ///< A copy.

nb::object to_python(const Graph& graph);
nb::object to_python(const Operation& op);
nb::object to_python(const Value& value);
nb::object to_python(const Variable& variable);
nb::object to_python(const Gradient& gradient);
nb::object to_python(const Results& results);
nb::object to_python(const Name& name);
nb::object to_python(DType dtype);
nb::object to_python(const Shape& shape);
nb::object to_python(const Tensor& tensor);  ///< A copy.

template <class T, class... Types>
concept OneOf = (std::same_as<T, Types> || ...);

template <class T>
concept Bridged =
    OneOf<T, Graph, Operation, Value, Variable, Gradient, Results, Name, DType, Shape, Tensor>;

/// Like `nb::cast`, but the error says what was wrong.
template <class T>
T from_python(nb::handle object) {
  T value{};
  if constexpr (Bridged<T>) {
    load(object, value);
  } else if (!nb::try_cast(object, value)) {
    nb::raise_type_error("%s is not of the type expected here", nb::repr(object).c_str());
  }
  return value;
}

inline std::optional<Operand> operand(const std::optional<Value>& value) {
  return value ? std::optional<Operand>(*value) : std::nullopt;
}

/// Attributes the nodes added from now on to the innermost line of Python outside this package.
void note_python_line(const Graph& graph);

/// Raises what TensorFlow raises while a graph is built: ValueError, TypeError and the like.
[[noreturn]] void raise_build_error(const Error& error);

/// Surrounds a builder's call. In eager mode it provides a graph that lasts for this call alone,
/// and whose ops run as they are added; a scope, which must last longer, is opened without one.
class BuilderCall {
 public:
  BuilderCall(nb::handle graph, bool opens_scope);
  ~BuilderCall();
  BuilderCall(const BuilderCall&) = delete;
  BuilderCall& operator=(const BuilderCall&) = delete;

  const Graph& graph() const { return graph_; }
  /// As `raise_build_error`, but an op that ran eagerly raises one of `tf.errors`.
  [[noreturn]] void raise(const Error& error) const;

 private:
  Graph graph_;
  const BuilderCall* outer_;
};

struct Scope;

template <class Result, class... Args>
void def_builder(nb::module_& module, const char* name, Result (*build)(const Graph&, Args...)) {
  module.def(name, [build](nb::handle graph, const nb::args& args) -> nb::object {
    if (args.size() != sizeof...(Args)) nb::raise_type_error("wrong number of arguments");
    const BuilderCall call(graph, std::same_as<Result, Scope>);
    const auto apply = [&]<std::size_t... Index>(std::index_sequence<Index...>) {
      return build(call.graph(), from_python<std::decay_t<Args>>(args[Index])...);
    };
    try {
      if constexpr (std::is_void_v<Result>) {
        apply(std::index_sequence_for<Args...>());
        return nb::none();
      } else {
        return nb::cast(apply(std::index_sequence_for<Args...>()));
      }
    } catch (const Error& error) {
      call.raise(error);
    }
  });
}

/// Binds a function that builds part of the graph which is its first argument. Its nodes get the
/// user's line, and its errors are those of `raise_build_error`. Everywhere else, an Error becomes
/// the matching `tf.errors` class. Arguments are positional.
template <class Lambda>
  requires std::is_class_v<Lambda>
void def_builder(nb::module_& module, const char* name, Lambda build) {
  def_builder(module, name, +build);
}

/// One of the library's scope objects, which Python holds for a `with` block.
struct Scope {
  template <class T, class... Args>
  static Scope open(const Graph& graph, Args&&... args) {
    return {graph, std::make_shared<T>(std::forward<Args>(args)...)};
  }

  Graph graph;
  std::shared_ptr<void> guard;
};

template <class T>
struct BridgedCaster {
  using Value = T;
  // NOLINTNEXTLINE(readability-identifier-naming)
  static constexpr auto Name = nb::detail::const_name("object");
  template <class Wanted>
  using Cast = nb::detail::movable_cast_t<Wanted>;
  template <class Wanted>
  static constexpr bool can_cast() {
    return true;
  }

  bool from_python(nb::handle object, std::uint32_t /*flags*/,
                   nb::detail::cleanup_list* /*cleanup*/) noexcept {
    try {
      load(object, value);
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  static nb::handle from_cpp(const T& item, nb::rv_policy /*policy*/,
                             nb::detail::cleanup_list* /*cleanup*/) noexcept {
    try {
      return to_python(item).release();
    } catch (nb::python_error& error) {
      error.restore();
    } catch (const std::exception& error) {
      PyErr_SetString(PyExc_RuntimeError, error.what());
    }
    return {};
  }

  explicit operator T*() { return &value; }
  explicit operator T&() { return value; }
  explicit operator T&&() { return std::move(value); }

  T value{};
};

}  // namespace shardloop::python

namespace nanobind::detail {

template <shardloop::python::Bridged T>
  requires(!std::is_enum_v<T>)
struct type_caster<T> : shardloop::python::BridgedCaster<T> {};
template <>
struct type_caster<shardloop::DType> : shardloop::python::BridgedCaster<shardloop::DType> {};

}  // namespace nanobind::detail
