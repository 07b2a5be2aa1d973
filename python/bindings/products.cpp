// Matrix products.

#include "bindings.h"
#include "shardloop/ops.h"

namespace shardloop::python {
namespace {

void bind_products(nb::module_& module) {
  def_builder(module, "matmul",
              [](const Graph&, const Value& a, const Value& b, bool transpose_a, bool transpose_b,
                 const Name& name) { return matmul(a, b, {transpose_a, transpose_b}, name); });
  def_builder(
      module, "einsum",
      [](const Graph&, const std::string& equation, const std::vector<Value>& inputs,
         const Name& name) { return einsum(equation, {inputs.begin(), inputs.end()}, name); });
}

const Area kProductsArea(bind_products);

}  // namespace
}  // namespace shardloop::python
