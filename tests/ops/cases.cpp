#include "ops/cases.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/table.h"

namespace shardloop::trial {

Input Input::as(DType type) const {
  Input typed = *this;
  typed.dtype = type;
  return typed;
}

Input between(Sizes dims, double low, double high) {
  return {.dims = dims, .low = low, .high = high};
}
Input any(Sizes dims) { return between(dims, -3, 3); }
Input positive(Sizes dims) { return between(dims, 0.25, 3); }
Input nonzero(Sizes dims) { return {.dims = dims, .low = 0.25, .high = 3, .either_sign = true}; }
Input given(Sizes dims, Numbers values) { return {.dims = dims, .values = values}; }
Input list(Numbers values) { return given({std::ssize(values)}, values); }
Input scalar(double value) { return given({}, {value}); }

Subject& Subject::on(Inputs inputs, Settings attrs) {
  cases.push_back({.inputs = inputs, .attrs = attrs});
  return *this;
}

Subject& Subject::at_edge(Inputs inputs, Settings attrs) {
  on(inputs, attrs).cases.back().smooth = false;
  return *this;
}

Subject& Subject::refuses(const char* error, Inputs inputs, Settings attrs) {
  on(inputs, attrs).cases.back().error = error;
  return *this;
}

Subject& Subject::without_gradient() {
  has_gradient = false;
  return *this;
}

Subject& Subject::data_dependent() {
  knows_shape = false;
  return *this;
}

Subject& Subject::rank_from_sizes() {
  knows_rank = false;
  return *this;
}

Subject& Subjects::op(std::string_view type, Reference reference, Accuracy accuracy) {
  return all_.emplace_back(
      Subject{.def = ops::find_op(type), .reference = std::move(reference), .accuracy = accuracy});
}

Subject& Subjects::function(graph::OpDef def, Reference reference, Accuracy accuracy) {
  return all_.emplace_back(Subject{.def = std::move(def),
                                   .is_function = true,
                                   .reference = std::move(reference),
                                   .accuracy = accuracy});
}

const Subjects& subjects() {
  static const Subjects table = [] {
    Subjects t;
    for (const auto add :
         {add_elementwise_cases, add_reduction_cases, add_shape_cases, add_slicing_cases,
          add_indexing_cases, add_rearranging_cases, add_scatter_cases, add_grouping_cases,
          add_nn_cases, add_spatial_cases, add_product_cases, add_tensor_array_cases,
          add_composition_cases, add_recurrent_cases}) {
      add(t);
    }
    return t;
  }();
  return table;
}

Reference elementwise(const std::function<double(const std::vector<double>&)>& formula) {
  return [formula](const Call& c) {
    std::vector<double> elements(c.inputs.size());
    return generate(broadcast_dims(c.inputs), [&](const Dims& index) {
      for (int i = 0; i < std::ssize(elements); ++i) elements[i] = c[i][index];
      return formula(elements);
    });
  };
}

Array fold(const Array& x, const Dims& axes, double start, double (*combine)(double, double)) {
  Dims dims = x.dims;
  for (const std::int64_t axis : axes) dims[x.axis(axis)] = 1;
  Array result(dims, start);
  for_each_index(x.dims, [&](const Dims& i) { result[i] = combine(result[i], x[i]); });
  return result;
}

Array sorting_positions(const Array& x, int axis, bool descending) {
  Array positions(x.dims);
  for_each_index(x.dims, [&](const Dims& index) {
    const auto key = [&](std::int64_t i) {
      const double value = x[replaced(index, axis, i)];
      return std::pair(std::isnan(value), std::isnan(value) ? 0 : value);
    };
    const auto own = key(index[axis]);
    std::int64_t place = 0;
    for (std::int64_t i = 0; i < x.dims[axis]; ++i) {
      const auto other = key(i);
      if (other == own ? i < index[axis] : (other > own) == descending) ++place;
    }
    positions[replaced(index, axis, place)] = static_cast<double>(index[axis]);
  });
  return positions.as(DType::kInt32);
}

Array take_along(const Array& x, const Array& positions, int axis) {
  return generate(positions.dims, [&](const Dims& i) {
    return x[replaced(i, axis, static_cast<std::int64_t>(positions[i]))];
  });
}

double plus(double x, double y) { return x + y; }
double times(double x, double y) { return x * y; }
double larger(double x, double y) { return std::isnan(y) ? y : std::max(x, y); }
double smaller(double x, double y) { return std::isnan(y) ? y : std::min(x, y); }

}  // namespace shardloop::trial
