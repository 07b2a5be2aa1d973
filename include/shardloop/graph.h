#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <source_location>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "shardloop/tensor.h"

namespace shardloop {

class Graph;
class Value;

namespace graph {
struct Access;
class Attachment;
class GraphData;
struct Node;
}  // namespace graph

/// An op's attributes, under TensorFlow's names. The last kind is the library's own.
using Attr = std::variant<bool, std::int64_t, double, std::string, DType, Shape, Dims, Tensor,
                          std::vector<DType>, std::vector<Shape>, std::vector<std::string>,
                          std::vector<double>, std::shared_ptr<const graph::Attachment>>;
using Attrs = std::map<std::string, Attr, std::less<>>;

/// The name wanted for a new op, or none for the usual one. It also notes the caller's source
/// line, which errors about the op will give.
struct Name {
  Name(std::source_location where = std::source_location::current()) : where(where) {}
  template <std::convertible_to<std::string_view> Text>
  Name(const Text& text, std::source_location where = std::source_location::current())  // NOLINT
      : text(text), where(where) {}

  std::string text;
  std::source_location where;
};

/// A node of a graph. Like Value and Variable, it is a cheap handle that keeps its graph alive.
/// A default-constructed handle is false, and using it throws InvalidArgumentError.
class Operation {
 public:
  Operation() = default;
  explicit operator bool() const { return node_ != nullptr; }
  bool operator==(const Operation& other) const = default;

  Graph graph() const;
  const std::string& name() const;
  /// TensorFlow's name for the kind of op, such as "MatMul".
  std::string_view type() const;
  const Attrs& attrs() const;
  std::vector<Value> inputs() const;
  std::vector<Operation> control_inputs() const;
  std::vector<Value> outputs() const;
  Value output(std::size_t index) const;

 private:
  friend struct graph::Access;
  std::shared_ptr<graph::Node> node_;
};

/// One output of an operation: a tensor that a run will compute.
class Value {
 public:
  Value() = default;
  explicit operator bool() const { return static_cast<bool>(op_); }
  /// Whether both are the same output. See `equal` for comparing elements.
  bool operator==(const Value& other) const = default;

  Graph graph() const;
  const Operation& op() const { return op_; }
  int index() const { return index_; }
  /// Such as "dense/MatMul:0".
  std::string name() const;
  DType dtype() const;
  /// What is known of the shape before a run.
  const Shape& shape() const;

 private:
  friend struct graph::Access;
  Operation op_;
  int index_ = 0;
};

/// What a branch, loop body or replicated computation returns, and what building one gives back:
/// values, and operations that must run as well.
struct Results {
  Results() = default;
  Results(const Value& value) : values{value} {}
  Results(const Operation& op) : ops{op} {}
  Results(std::vector<Value> values, std::vector<Operation> ops = {})
      : values(std::move(values)), ops(std::move(ops)) {}

  /// Throws OutOfRangeError if there is no such value.
  const Value& operator[](std::size_t index) const;

  std::vector<Value> values;
  std::vector<Operation> ops;
};

/// A growing set of operations. Copies of a Graph refer to the same one.
///
/// One thread at a time may build a graph, while any number run sessions on it. A call that
/// cannot build what it was asked for throws InvalidArgumentError, and the graph stays usable.
class Graph {
 public:
  /// A new, empty graph.
  Graph();
  bool operator==(const Graph& other) const = default;

  /// In order of creation, including those inside branches, loops and replicas.
  std::vector<Operation> operations() const;
  /// Look-ups by name, such as "loss" and "loss:0". They throw NotFoundError.
  Operation operation(std::string_view name) const;
  Value value(std::string_view name) const;

  /// Named lists of values. Variables have their own: see `variables`.
  void add_to_collection(std::string_view key, const Value& value) const;
  std::vector<Value> collection(std::string_view key) const;

  /// Makes the random ops created from now on repeatable.
  void set_seed(std::int64_t seed) const;

 private:
  friend struct graph::Access;
  explicit Graph(std::shared_ptr<graph::GraphData> data) : data_(std::move(data)) {}
  std::shared_ptr<graph::GraphData> data_;
};

/// Prefixes the names of ops created during its life. A repeated name gains a suffix: `n`, `n_1`.
/// A name that ends in a slash is taken as the whole prefix, and an empty one clears the prefix.
class NameScope {
 public:
  NameScope(Graph graph, std::string_view name);
  ~NameScope();
  NameScope(const NameScope&) = delete;
  NameScope& operator=(const NameScope&) = delete;

  /// Such as "outer/n_1/".
  const std::string& prefix() const { return prefix_; }

 private:
  Graph graph_;
  std::string outer_;
  std::string prefix_;
};

/// Makes ops created during its life run after `ops`, and see what those wrote to variables.
class ControlDependencies {
 public:
  ControlDependencies(Graph graph, const std::vector<Operation>& ops);
  ~ControlDependencies();
  ControlDependencies(const ControlDependencies&) = delete;
  ControlDependencies& operator=(const ControlDependencies&) = delete;

 private:
  Graph graph_;
  std::size_t outer_count_;
};

}  // namespace shardloop
