#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "shardloop/graph.h"
#include "shardloop/operand.h"

namespace shardloop {

namespace graph {
struct VariableData;
}  // namespace graph

/// The collections that variables join.
inline constexpr std::string_view kGlobalVariables = "variables";
inline constexpr std::string_view kTrainableVariables = "trainable_variables";
inline constexpr std::string_view kLocalVariables = "local_variables";

/// A tensor of fixed type and shape that each session keeps between runs.
///
/// A read sees the writes that it depends on, through data or control edges, and otherwise the
/// value from the start of the run (or of the loop iteration). Writes apply in order of creation.
class Variable {
 public:
  Variable() = default;
  explicit operator bool() const { return data_ != nullptr; }
  bool operator==(const Variable& other) const = default;

  Graph graph() const;
  /// Such as "dense/kernel".
  const std::string& name() const;
  DType dtype() const;
  const Shape& shape() const;
  bool trainable() const;
  /// The value that ops take to reach this variable, and that gradients are taken against.
  Value handle() const;

  /// Each of these adds ops. Those that write give the value that results.
  Value read(const Name& name = {}) const;
  Value assign(const Operand& value, const Name& name = {}) const;
  Value assign_add(const Operand& delta, const Name& name = {}) const;
  Value assign_sub(const Operand& delta, const Name& name = {}) const;
  /// Adds `updates` to the rows at `indices`, which may repeat. An index out of range fails the
  /// run and changes no row.
  Value scatter_add(const Operand& indices, const Operand& updates, const Name& name = {}) const;
  Value is_initialized(const Name& name = {}) const;

  /// The op that assigns the initial value.
  Operation initializer() const;
  /// Replaces the initial value, for calls of `initializer` from now on.
  void set_initial_value(const Operand& value) const;

 private:
  friend struct graph::Access;
  std::shared_ptr<graph::VariableData> data_;
};

/// Adds the ops that compute a variable's first value.
using Initializer = std::function<Value(const Graph& graph, const Shape& shape, DType dtype)>;

struct VariableOptions {
  DType dtype = DType::kFloat32;
  bool trainable = true;
  /// `kTrainableVariables` is added if it is trainable.
  std::vector<std::string> collections{std::string(kGlobalVariables)};
};

/// Creates the variable `name` under the current VariableScope, ignoring name scopes, or finds it
/// if that scope reuses. Inside a branch, loop or replica it is still created once, outside.
Variable get_variable(const Graph& graph, const Name& name, const Shape& shape,
                      const Initializer& initializer, const VariableOptions& options = {});

/// Always creates a variable, named under the current NameScope. It has the type and shape of
/// `initial`, which must not be computed inside a branch, loop or replica; a bare number takes
/// `options.dtype`. Where `initial` reads a variable that is not yet initialised, it sees that
/// variable's initial value.
Variable make_variable(const Graph& graph, const Operand& initial,
                       const VariableOptions& options = {}, const Name& name = {});

std::vector<Variable> variables(const Graph& graph, std::string_view collection = kGlobalVariables);

/// An op that initialises the variables that are now in `collection`.
Operation variables_initializer(const Graph& graph, std::string_view collection = kGlobalVariables);

/// The graph's int64 step counter, "global_step", which is created on first use.
Variable global_step(const Graph& graph);

enum class Reuse : std::uint8_t {
  kInherit,    ///< As the enclosing scope does. At the top, variables must be new.
  kExisting,   ///< Variables must exist already.
  kIfExisting  ///< Either.
};

struct VariableScopeOptions {
  Reuse reuse = Reuse::kInherit;
  /// Adds a suffix if the enclosing scope has had one of this name: `dense`, `dense_1`.
  bool unique = false;
  /// Enters again the scope whose whole name is given. It inherits nothing from the enclosing one.
  bool reenter = false;
  /// Whether it prefixes the names of ops as well.
  bool name_scope = true;
};

/// Prefixes the names that `get_variable` is given during its life, and opens a NameScope.
class VariableScope {
 public:
  VariableScope(Graph graph, std::string_view name, VariableScopeOptions options = {});
  ~VariableScope();
  VariableScope(const VariableScope&) = delete;
  VariableScope& operator=(const VariableScope&) = delete;

  /// Such as "outer/dense_1".
  const std::string& name() const { return name_; }

 private:
  Graph graph_;
  std::string name_;
  std::string outer_name_;
  Reuse outer_reuse_;
  std::optional<std::map<std::string, int>> outer_counts_;
  std::optional<NameScope> name_scope_;
};

}  // namespace shardloop
