#include "exchange/expansions.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>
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

// TensorFlow's op takes two inputs at most, and an equation that is written out.
bool is_loose_einsum(const graph::Node& node) {
  const auto& equation = std::get<std::string>(node.attrs.at("equation"));
  return node.inputs.size() > 2 || equation.find("->") == std::string::npos ||
         equation.find(' ') != std::string::npos;
}

Inputs expand_clip(const Inputs& in, const Attrs& attrs) {
  return ops::find_op("ClipByValue").expand(in, attrs);
}

bool has_shaped_bounds(const graph::Node& node) {
  return node.inputs[1].info().shape != Shape() || node.inputs[2].info().shape != Shape();
}

// TensorFlow's two ops take a matrix of logits, and no other rank.
bool has_other_logits(const graph::Node& node) {
  const auto has_rank = [&](int input, int rank) {
    const Shape& known = node.inputs[input].info().shape;
    return known.has_rank() && known.rank() == rank;
  };
  return !has_rank(0, 2) || !has_rank(1, node.def->name.starts_with("Sparse") ? 1 : 2);
}

Inputs cross_entropy_of_rows(const Value& logits, const Value& labels, bool sparse) {
  const Value sizes = shape(logits);
  const Value last = reshape(rank(logits) - 1, Dims{1});
  const Value outer = slice(sizes, Dims{0}, last);
  const Value rows = reduce_prod(outer, 0);
  const Value matrix = stack({rows, reshape(slice(sizes, last, Dims{1}), Dims{})});
  const Operation op =
      add_op(logits.graph(),
             sparse ? "SparseSoftmaxCrossEntropyWithLogits" : "SoftmaxCrossEntropyWithLogits",
             {reshape(logits, matrix), reshape(labels, sparse ? stack({rows}) : matrix)});
  return {reshape(op.output(0), outer), reshape(op.output(1), sizes)};
}

Inputs expand_sparse_cross_entropy(const Inputs& in, const Attrs& /*attrs*/) {
  return cross_entropy_of_rows(in[0], in[1], true);
}

Inputs expand_cross_entropy(const Inputs& in, const Attrs& /*attrs*/) {
  return cross_entropy_of_rows(in[0] + zeros_like(in[1]), in[1] + zeros_like(in[0]), false);
}

// On a CPU, TensorFlow dilates only the plain convolution. A filter with zeros in its gaps does the
// same for the others.
bool is_dilated(const graph::Node& node) {
  return std::ranges::any_of(std::get<Dims>(node.attrs.at("dilations")),
                             [](std::int64_t rate) { return rate != 1; });
}

int height_axis(const Attrs& attrs) {
  return std::get<std::string>(attrs.at("data_format")) == "NCHW" ? 2 : 1;
}

Inputs without_dilation(std::string_view type, Inputs in, Attrs attrs) {
  const Dims rates = std::exchange(std::get<Dims>(attrs.at("dilations")), Dims(4, 1));
  for (int axis = 0; axis < 2; ++axis) {
    const std::int64_t rate = rates.at(height_axis(attrs) + axis);
    const Value taps = gather(shape(in[1]), axis);
    const Value places = range(constant(taps.graph(), 0), (taps - 1) * rate + 1);
    // What lies between the taps comes from a slice of zeros after the last.
    const Value gap = zeros_like(gather(in[1], Dims{0}, axis));
    const Value sources = select(equal(floor_mod(places, rate), 0), floor_div(places, rate), taps);
    in[1] = gather(concat({in[1], gap}, axis), sources, axis);
  }
  return add_op(in[0].graph(), type, in, std::move(attrs)).outputs();
}

Inputs expand_transposed_convolution(const Inputs& in, const Attrs& attrs) {
  return without_dilation("Conv2DBackpropInput", in, attrs);
}

// TensorFlow also wants one stride for both axes, and down a single row any will do.
bool strides_along_one_row(const Attrs& attrs, const Shape& input) {
  const int height = height_axis(attrs);
  const auto& strides = std::get<Dims>(attrs.at("strides"));
  return strides.at(height) != strides.at(height + 1) && input.has_rank() && input[height] == 1 &&
         std::get<std::string>(attrs.at("padding")) != "EXPLICIT";
}

bool is_unusual_depthwise(const graph::Node& node) {
  return is_dilated(node) || strides_along_one_row(node.attrs, node.inputs[0].info().shape);
}

Inputs expand_depthwise(const Inputs& in, const Attrs& attrs) {
  Attrs plain = attrs;
  if (strides_along_one_row(attrs, in[0].shape())) {
    auto& strides = std::get<Dims>(plain.at("strides"));
    strides.at(height_axis(attrs)) = strides.at(height_axis(attrs) + 1);
  }
  return without_dilation("DepthwiseConv2dNative", in, plain);
}

struct Expansion {
  Inputs (*build)(const Inputs&, const Attrs&);
  /// For an op that TensorFlow has too: whether this use is beyond its own.
  bool (*applies)(const graph::Node&) = nullptr;
};

const std::map<std::string_view, Expansion>& expansion_rules() {
  static const std::map<std::string_view, Expansion> rules{
      {"ArrayBlank", {expand_array_blank}},
      {"ArrayFit", {expand_array_fit}},
      {"ArrayWrite", {expand_array_write}},
      {"ClipByValue", {expand_clip, has_shaped_bounds}},
      {"Conv2DBackpropInput", {expand_transposed_convolution, is_dilated}},
      {"DepthwiseConv2dNative", {expand_depthwise, is_unusual_depthwise}},
      {"Einsum", {expand_einsum, is_loose_einsum}},
      {"Recurrence", {expand_recurrence}},
      {"SoftmaxCrossEntropyWithLogits", {expand_cross_entropy, has_other_logits}},
      {"SparseSoftmaxCrossEntropyWithLogits", {expand_sparse_cross_entropy, has_other_logits}},
  };
  return rules;
}

}  // namespace

bool has_expansion(std::string_view type) { return expansion_rules().contains(type); }

bool needs_expansion(const graph::Node& node) {
  const auto found = expansion_rules().find(node.def->name);
  return found != expansion_rules().end() &&
         (found->second.applies == nullptr || found->second.applies(node));
}

const graph::Region& expand(const graph::Node& node, const Graph& scratch) {
  // The storage of an array changes its rank when it is first written.
  const bool is_array = node.def->name.starts_with("Array");
  graph::ValueInfos params;
  for (const graph::Edge input : node.inputs) {
    params.push_back({input.info().dtype, is_array ? Shape::unknown() : input.info().shape});
  }
  return ops::build_region(scratch, params, [&](const Inputs& in) {
    return Results(expansion_rules().at(node.def->name).build(in, node.attrs));
  });
}

}  // namespace shardloop::exchange
