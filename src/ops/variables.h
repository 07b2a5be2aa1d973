#pragma once

// The parts of variables that TensorFlow's front end needs and a C++ program does not.

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "shardloop/variable.h"

namespace shardloop::ops {

/// TensorFlow 1's two kinds of variable. Both follow the same rules for reads and writes, but
/// their ops differ, and a replica cannot touch a reference variable.
enum class VariableKind : std::uint8_t { kResource, kReference };

/// Adds the ops that compute a first value. It is called at the top of the graph.
using InitialValue = std::function<Value()>;

/// The shared variable called `full_name`, or an empty handle if it has yet to be created. Throws
/// if `reuse` forbids the one or the other, or if it has another shape or type.
Variable find_shared_variable(const Graph& graph, const std::string& full_name, Reuse reuse,
                              const Shape& shape, std::optional<DType> dtype);

/// Creates a variable that `find_shared_variable` will find. It takes its type, and whatever
/// `shape` leaves unknown, from its first value. Inside a replica it is always a resource.
Variable create_shared_variable(const Graph& graph, const Name& full_name, const Shape& shape,
                                const InitialValue& initial, const VariableOptions& options,
                                VariableKind kind);

/// The same for a variable that is named under the current NameScope, and not shared.
Variable create_variable(const Graph& graph, const Name& name, const Shape& shape,
                         const InitialValue& initial, const VariableOptions& options,
                         VariableKind kind);

VariableKind kind_of(const Variable& variable);

/// The variable that `handle` reaches, or an empty one if it was not made by a function above.
Variable variable_of(const Value& handle);

/// The read that fetching the variable runs.
Value snapshot(const Variable& variable);

/// The value for an op that is being added: a new read, unless a shared one would see the same.
Value current_value(const Value& handle);

Value initial_value(const Variable& variable);

/// The variable's value if it has one, and otherwise its initial value.
Value initialized_value(const Variable& variable);

}  // namespace shardloop::ops
