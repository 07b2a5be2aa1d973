#include "exchange/expansions.h"

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "ops/call.h"
#include "ops/control_flow.h"
#include "ops/recurrent_steps.h"
#include "ops/table.h"
#include "shardloop/ops.h"

namespace shardloop::exchange {
namespace {

using Inputs = std::vector<Value>;

Value blank_of(const Value& sizes, DType dtype) {
  return fill(sizes, constant(sizes.graph(), Tensor(dtype, {})));
}

// Crops or pads each axis. What has no elements fits, and is fitted by, any rank.
Value fitted_array(const Value& x, const Value& wanted) {
  const Value sizes = cast(wanted, DType::kInt32);
  const auto resized = [&] {
    const Value kept = minimum(shape(x), sizes);
    const Value origin = zeros_like(kept);
    return pad(slice(x, origin, kept), stack({origin, sizes - kept}, 1));
  };
  const Value empty = logical_or(equal(size(x), 0), equal(reduce_prod(sizes, 0), 0));
  return cond(empty, [&] { return blank_of(sizes, x.dtype()); }, resized)[0];
}

Inputs expand_array_blank(const Inputs& in, const Attrs& attrs) {
  const Value rows = reshape(cast(in[0], DType::kInt32), Dims{1});
  return {blank_of(concat({rows, zeros_like(rows)}, 0), std::get<DType>(attrs.at("dtype")))};
}

Inputs expand_array_fit(const Inputs& in, const Attrs& /*attrs*/) {
  return {fitted_array(in[0], in[1])};
}

Inputs expand_array_write(const Inputs& in, const Attrs& /*attrs*/) {
  const auto row_of = [](const Value& x) { return slice(shape(x), Dims{1}, Dims{-1}); };
  const Value row = cond(
      equal(size(in[0]), 0), [&] { return row_of(in[2]); },
      [&] { return maximum(row_of(in[0]), row_of(in[2])); })[0];
  const auto widened = [&](const Value& x) {
    return fitted_array(x, concat({slice(shape(x), Dims{0}, Dims{1}), row}, 0));
  };
  return {
      ops::call("TensorScatterUpdate", {widened(in[0]), expand_dims(in[1], 1), widened(in[2])})};
}

Inputs expand_recurrence(const Inputs& in, const Attrs& attrs) {
  Inputs outputs = ops::recurrence_as_loops(in, attrs);
  // Only the gradient reads the last output, and no file holds that.
  outputs.push_back(constant(in[0].graph(), 0, in[0].dtype()));
  return outputs;
}

Inputs expand_einsum(const Inputs& in, const Attrs& attrs) {
  return ops::find_op("Einsum").expand(in, attrs);
}

const std::map<std::string_view, Inputs (*)(const Inputs&, const Attrs&)>& expansion_rules() {
  static const std::map<std::string_view, Inputs (*)(const Inputs&, const Attrs&)> rules{
      {"ArrayBlank", expand_array_blank}, {"ArrayFit", expand_array_fit},
      {"ArrayWrite", expand_array_write}, {"Einsum", expand_einsum},
      {"Recurrence", expand_recurrence},
  };
  return rules;
}

}  // namespace

bool has_expansion(std::string_view type) { return expansion_rules().contains(type); }

bool needs_expansion(const graph::Node& node) {
  if (node.def->name != "Einsum") return has_expansion(node.def->name);
  // TensorFlow's op takes two inputs at most, and an equation that is written out.
  const auto& equation = std::get<std::string>(node.attrs.at("equation"));
  return node.inputs.size() > 2 || equation.find("->") == std::string::npos ||
         equation.find(' ') != std::string::npos;
}

const graph::Region& expand(const graph::Node& node, const Graph& scratch) {
  // The storage of an array changes its rank when it is first written.
  const bool is_array = node.def->name.starts_with("Array");
  graph::ValueInfos params;
  for (const graph::Edge input : node.inputs) {
    params.push_back({input.info().dtype, is_array ? Shape::unknown() : input.info().shape});
  }
  return ops::build_region(scratch, params, [&](const Inputs& in) {
    return Results(expansion_rules().at(node.def->name)(in, node.attrs));
  });
}

}  // namespace shardloop::exchange
