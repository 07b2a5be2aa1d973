// Public functions that add several ops, as TensorFlow's do in Python.

#include <algorithm>
#include <limits>
#include <numbers>

#include "graph/scopes.h"
#include "ops/rules.h"
#include "shardloop/clipping.h"

namespace shardloop {
namespace {

// The scope of one call. Its result takes the scope's own name.
class Composition {
 public:
  Composition(const ops::Operands& operands, const Name& name, std::string_view default_name)
      : graph_(ops::graph_of(operands)), scope_(graph_, name, default_name) {}

  /// Reads a variable once, or makes a constant.
  Value value(const Operand& operand, std::optional<DType> dtype = {}) const {
    return ops::to_value(graph_, operand, dtype);
  }
  Name result() const { return scope_.prefix(); }

  template <class... Args>
  void expect(bool holds, fmt::format_string<const Args&...> text, const Args&... args) const {
    if (!holds) invalid("{}: {}", scope_.describe(), fmt::format(text, args...));
  }

 private:
  Graph graph_;
  graph::CallScope scope_;
};

Value sizes_along(const Value& x, const Dims& axes) { return gather(ops::shape_of(x), axes); }

// The axes of `x` that are not among `axes`, which are made to count from the front.
Dims other_axes(const Composition& call, const Value& x, Dims& axes) {
  call.expect(x.shape().has_rank(), "the rank of {} must be known", x.name());
  const int rank = x.shape().rank();
  for (std::int64_t& axis : axes) {
    call.expect(axis >= -rank && axis < rank, "axis {} is out of range for rank {}", axis, rank);
    axis = normalize_axis(axis, rank);
  }
  Dims others;
  for (int axis = 0; axis < rank; ++axis) {
    const auto uses = std::ranges::count(axes, axis);
    call.expect(uses <= 1, "axis {} is given twice", axis);
    if (uses == 0) others.push_back(axis);
  }
  return others;
}

// `x` with the axes `rows` first and `columns` second.
Value as_matrix(const Value& x, Dims rows, const Dims& columns) {
  const Value sizes =
      stack({reduce_prod(sizes_along(x, rows)), reduce_prod(sizes_along(x, columns))});
  rows.insert(rows.end(), columns.begin(), columns.end());
  return reshape(transpose(x, rows), sizes);
}

std::optional<double> literal_number(const Operand& operand) {
  if (const auto* real = std::get_if<double>(&operand.content())) return *real;
  if (const auto* whole = std::get_if<std::int64_t>(&operand.content())) return *whole;
  return std::nullopt;
}

ops::Operands existing(const std::vector<Gradient>& gradients) {
  ops::Operands values;
  for (const Gradient& gradient : gradients) {
    if (gradient) values.emplace_back(gradient.values);
  }
  if (values.empty()) invalid("a global norm needs at least one gradient");
  return values;
}

}  // namespace

Value reduce_logsumexp(const Operand& x, const Operand& axes, ReduceOptions options,
                       const Name& name) {
  const Composition call({x, axes}, name, "ReduceLogSumExp");
  const Value logs = call.value(x);
  const Value largest = reduce_max(logs, axes, {.keepdims = true});
  const Value shift = stop_gradient(select(is_finite(largest), largest, 0));
  // Summing along axes of size 1 only drops them.
  return add(log(reduce_sum(exp(logs - shift), axes, options)), reduce_sum(shift, axes, options),
             call.result());
}

Value tensordot(const Operand& a, const Operand& b, const Dims& a_axes, const Dims& b_axes,
                const Name& name) {
  const Composition call({a, b}, name, "Tensordot");
  const Value x = call.value(a, ops::dtype_of(b));
  const Value y = call.value(b, x.dtype());
  Dims x_inner = a_axes;
  Dims y_inner = b_axes;
  const Dims x_outer = other_axes(call, x, x_inner);
  const Dims y_outer = other_axes(call, y, y_inner);
  const bool paired = std::ranges::equal(x_inner, y_inner, [&](std::int64_t i, std::int64_t j) {
    return Shape{x.shape()[i]}.is_compatible_with({y.shape()[j]});
  });
  call.expect(paired, "axes {} of shape {} do not match axes {} of shape {}", to_string(a_axes),
              x.shape(), to_string(b_axes), y.shape());
  return reshape(matmul(as_matrix(x, x_outer, x_inner), as_matrix(y, y_inner, y_outer)),
                 concat({sizes_along(x, x_outer), sizes_along(y, y_outer)}, 0), call.result());
}

Value boolean_mask(const Operand& x, const Operand& mask, std::int64_t axis, const Name& name) {
  const Composition call({x, mask}, name, "boolean_mask");
  const Value data = call.value(x);
  const Value flags = call.value(mask);
  call.expect(flags.shape().has_rank() && flags.shape().rank() > 0,
              "the mask must have a known rank of at least 1, but has shape {}", flags.shape());
  const std::int64_t end = axis + flags.shape().rank();
  bool fits = axis >= 0;
  if (const Shape& shape = data.shape(); fits && shape.has_rank()) {
    const auto first = shape.dims().begin();
    fits = end <= shape.rank() && flags.shape().is_compatible_with(Dims(first + axis, first + end));
  }
  call.expect(fits, "a mask of shape {} does not fit shape {} from axis {}", flags.shape(),
              data.shape(), axis);
  const Value sizes = shape(data);
  const Value merged = concat(
      {slice(sizes, {0}, {axis}), expand_dims(size(flags), 0), slice(sizes, {end}, {-1})}, 0);
  return gather(reshape(data, merged), squeeze(where(reshape(flags, {-1})), {1}), axis,
                call.result());
}

Value sequence_mask(const Operand& lengths, const std::optional<Operand>& size, const Name& name) {
  const Composition call({lengths, size.value_or(0)}, name, "SequenceMask");
  const Value ends = call.value(lengths);
  const Value count = size ? call.value(*size) : maximum(reduce_max(ends), 0);
  return less(range(0, count), cast(expand_dims(ends, -1), count.dtype()), call.result());
}

Value gelu(const Operand& x, GeluOptions options, const Name& name) {
  const Composition call({x}, name, "Gelu");
  const Value v = call.value(x);
  constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Value odd = options.approximate ? tanh(kSlope * (v + 0.044715 * (v * v * v)))
                                        : erf(v * (1 / std::numbers::sqrt2));
  return multiply(0.5 * v, 1 + odd, call.result());
}

Value sigmoid_cross_entropy(const Operand& labels, const Operand& logits, const Name& name) {
  const Composition call({labels, logits}, name, "logistic_loss");
  const Value x = call.value(logits, ops::dtype_of(labels));
  const Value z = call.value(labels, x.dtype());
  call.expect(x.shape().is_compatible_with(z.shape()),
              "labels of shape {} and logits of shape {} must be alike", z.shape(), x.shape());
  // Selections rather than relu and abs, whose gradients would be wrong together at zero.
  const Value positive = x >= 0;
  return add(select(positive, x, 0) - x * z, log1p(exp(select(positive, -x, x))), call.result());
}

Moments moments(const Operand& x, const Operand& axes, ReduceOptions options, const Name& name) {
  const Composition call({x, axes}, name, "moments");
  const Value data = call.value(x);
  const Value centre = reduce_mean(data, axes, {.keepdims = true});
  // The deviations sum to zero, so nothing would flow back through the mean.
  return {reduce_sum(centre, axes, options, "mean"),
          reduce_mean(squared_difference(data, stop_gradient(centre)), axes, options, "variance")};
}

Value batch_normalization(const Operand& x, const Operand& mean, const Operand& variance,
                          const NormalizationOptions& options, const Name& name) {
  const Composition call({x, mean, variance}, name, "batchnorm");
  const Value data = call.value(x);
  const Value centre = call.value(mean, data.dtype());
  // The statistics may be kept in a wider type than the data.
  Value factor = rsqrt(call.value(variance, centre.dtype()) + options.epsilon);
  if (options.scale) factor = factor * *options.scale;
  const Value shift = options.offset ? *options.offset - centre * factor : -centre * factor;
  return add(data * cast(factor, data.dtype()), cast(shift, data.dtype()), call.result());
}

Value l2_normalize(const Operand& x, const Operand& axes, const Operand& epsilon,
                   const Name& name) {
  const Composition call({x, axes}, name, "l2_normalize");
  const Value data = call.value(x);
  const Value squares = reduce_sum(square(data), axes, {.keepdims = true});
  return multiply(data, rsqrt(maximum(squares, epsilon)), call.result());
}

Value dropout(const Operand& x, const Operand& rate, const DropoutOptions& options,
              const Name& name) {
  const Composition call({x, rate}, name, "dropout");
  Value data = call.value(x);
  call.expect(is_floating(data.dtype()), "{} must have a floating type, not {}", data.name(),
              data.dtype());
  const std::optional<double> known = literal_number(rate);
  call.expect(!known || (*known >= 0 && *known < 1), "the rate must be in [0, 1), not {}",
              known.value_or(0));
  if (known == 0) return data;
  // bfloat16 has too few values to draw with.
  const DType dtype = data.dtype() == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
  const Value given = call.value(rate, dtype);
  call.expect(given.shape().is_compatible_with({}), "the rate must be a scalar, but has shape {}",
              given.shape());
  const Value chance = cast(reshape(given, Dims()), dtype);
  const Value sizes = ops::shape_of(data);
  const Value noise =
      random_uniform(data.graph(), options.noise_shape.value_or(sizes), {dtype, options.seed});
  const Value kept = broadcast_to(noise >= chance, sizes);
  return select(kept, data * cast(1 / (1 - chance), data.dtype()), 0, call.result());
}

Value clip_by_norm(const Operand& x, const Operand& limit, const std::optional<Operand>& axes,
                   const Name& name) {
  const Composition call({x, limit}, name, "clip_by_norm");
  const Value data = call.value(x);
  const Value most = call.value(limit, data.dtype());
  const Value squares =
      axes ? reduce_sum(square(data), *axes, {.keepdims = true}) : reduce_sum(square(data));
  // The root has no gradient at zero.
  const Value some = squares > 0;
  const Value norm = select(some, sqrt(select(some, squares, 1)), squares);
  return divide(data * most, maximum(norm, most), call.result());
}

Value global_norm(const std::vector<Gradient>& gradients, const Name& name) {
  const ops::Operands values = existing(gradients);
  const Composition call(values, name, "global_norm");
  std::vector<Value> halves;
  for (const Operand& value : values) halves.push_back(l2_loss(value));
  return sqrt(add_n(halves) * 2, "global_norm");
}

ClippedGradients clip_by_global_norm(const std::vector<Gradient>& gradients, const Operand& limit,
                                     const std::optional<Operand>& norm, const Name& name) {
  const ops::Operands values = existing(gradients);
  const Composition call(values, name, "clip_by_global_norm");
  const Value size = norm ? call.value(*norm, ops::dtype_of(values[0])) : global_norm(gradients);
  const Value most = call.value(limit, size.dtype());
  const Value factor = select(is_finite(size), select(size > most, most / maximum(size, most), 1),
                              std::numeric_limits<double>::quiet_NaN());
  ClippedGradients clipped{gradients, size};
  for (Gradient& gradient : clipped.gradients) {
    if (gradient) gradient.values = gradient.values * factor;
  }
  return clipped;
}

}  // namespace shardloop
