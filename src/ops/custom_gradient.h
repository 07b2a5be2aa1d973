#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "graph/resources.h"
#include "ops/autodiff.h"
#include "ops/table.h"

namespace shardloop::ops {

inline constexpr std::string_view kCustomGradient = "_CustomGradient";

/// A gradient that the user wrote.
class GradientFunction : public graph::Attachment {
 public:
  /// From the gradients of the results, one or none for each source.
  virtual Gradients operator()(const std::vector<Value>& incoming) const = 0;
};

/// `results` again, but their gradients pass through `function` to `sources`, and nowhere else.
std::vector<Value> with_custom_gradient(const std::vector<Value>& results,
                                        const std::vector<Value>& sources,
                                        std::shared_ptr<const GradientFunction> function);

const GradientFunction& gradient_function(const graph::Node& node);

void define_custom_gradient_op(OpTable& table);

}  // namespace shardloop::ops
