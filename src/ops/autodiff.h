#pragma once

// Reverse-mode differentiation.

#include <functional>
#include <set>
#include <string_view>
#include <variant>
#include <vector>

#include "core/function_ref.h"
#include "graph/node.h"
#include "shardloop/gradients.h"

namespace shardloop::ops {

using Gradients = std::vector<Gradient>;

/// What a gradient rule works from: the forward op, and the gradients of its outputs.
class GradientContext {
 public:
  GradientContext(graph::Node& node, Gradients incoming, std::vector<bool> needed);

  graph::Node& node() const { return *node_; }
  Graph graph() const;
  int input_count() const { return static_cast<int>(node_->inputs.size()); }
  Value input(int index) const;
  Value output(int index = 0) const;
  template <class T>
  const T& attr(std::string_view name) const {
    return std::get<T>(node_->attrs.find(name)->second);
  }

  /// As it arrived, which may be sparse or none.
  Gradient incoming(int output = 0) const;
  /// Dense, and zeros if none arrived.
  Value grad(int output = 0) const;

  bool needs(int input) const { return needed_[input]; }
  /// Calls the builders, in the order of the inputs, of just the gradients that are needed.
  Gradients each(const std::vector<std::function<Gradient()>>& builders) const;

 private:
  graph::Node* node_;
  mutable Gradients incoming_;
  std::vector<bool> needed_;
};

/// Says which nodes to differentiate through.
using Inside = FunctionRef<bool(const graph::Node&)>;

/// Whether gradients can flow along `edge`.
bool is_differentiable(graph::Edge edge);

/// The differentiable values that `ys` are computed from, themselves included.
std::set<graph::Edge> sources(const graph::Edges& ys, Inside inside);

/// Adds the ops that carry `seeds` from `ys` back to each of `xs`.
Gradients backpropagate(const graph::Edges& ys, const Gradients& seeds, const graph::Edges& xs,
                        Inside inside);

/// As `gradients`, but through just the nodes that are `inside`.
Gradients gradients_through(const std::vector<Value>& ys, const std::vector<Value>& xs,
                            const std::vector<Value>& seeds, const Name& name, Inside inside);

}  // namespace shardloop::ops
