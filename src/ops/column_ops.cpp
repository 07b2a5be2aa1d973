// The ops that only feature columns need: buckets and crosses.

#include <farmhash.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "graph/type_error.h"
#include "ops/array_formulas.h"
#include "ops/sparse_layout.h"
#include "shardloop/columns.h"

namespace shardloop {
namespace ops {
namespace {

std::vector<float> rounded_boundaries(const Attrs& attrs) {
  const auto& given = std::get<std::vector<double>>(attrs.find("boundaries")->second);
  return {given.begin(), given.end()};
}

ValueInfos infer_bucketize(const OpUse& op) {
  const std::vector<float> boundaries = rounded_boundaries(op.attrs());
  if (!std::ranges::is_sorted(boundaries) ||
      std::ranges::any_of(boundaries, [](float x) { return std::isnan(x); })) {
    invalid("'boundaries' must be sorted");
  }
  return {{DType::kInt32, op.shape(0)}};
}

// Comparing with every boundary keeps the op inside a compiled step, and costs no more than the
// one-hot row that usually follows.
std::vector<Value> expand_bucketize(const std::vector<Value>& in, const Attrs& attrs) {
  const DType dtype = in[0].dtype() == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
  const Value boundaries = constant(in[0].graph(), Tensor::of(rounded_boundaries(attrs)));
  const Value below = expand_dims(cast(in[0], dtype), -1) < cast(boundaries, dtype);
  return {reduce_sum(cast(logical_not(below), DType::kInt32), -1)};
}

// The inputs of a cross are the sparse ones' indices, then their values, then their shapes, and
// then the dense ones.
struct CrossLayout {
  explicit CrossLayout(const OpUse& op)
      : sparse(static_cast<int>(op.attr<std::vector<DType>>("sparse_types").size())),
        dense(static_cast<int>(op.attr<std::vector<DType>>("dense_types").size())) {}

  int count() const { return sparse + dense; }
  int values_of(int feature) const { return feature + (feature < sparse ? 1 : 2) * sparse; }

  int sparse;
  int dense;
};

// The number of rows, if it is known. `others` more inputs follow the features.
std::int64_t crossed_rows(const OpUse& op, int others) {
  const CrossLayout layout(op);
  if (layout.count() == 0) invalid("a cross needs at least one feature");
  if (op.attr<std::int64_t>("N") != layout.sparse ||
      op.input_count() != 3 * layout.sparse + layout.dense + others) {
    invalid("the inputs are not those that 'N', 'sparse_types' and 'dense_types' describe");
  }
  std::int64_t rows = kUnknown;
  for (int feature = 0; feature < layout.count(); ++feature) {
    const int values = layout.values_of(feature);
    if (op.dtype(values) != DType::kInt64 && op.dtype(values) != DType::kString) {
      graph::mistyped("only int64 and strings can be crossed, not {}", op.dtype(values));
    }
    Shape whole = op.shape(values);
    if (feature < layout.sparse) {
      const int sizes = 2 * layout.sparse + feature;
      if (op.dtype(feature) != DType::kInt64 || op.dtype(sizes) != DType::kInt64) {
        graph::mistyped("indices and shapes must be int64");
      }
      sparse_indices_shape(op, feature, values, sizes);
      whole = op.as_shape(sizes);
    }
    if (!whole.is_compatible_with({rows, kUnknown})) {
      invalid("the features must be matrices with equally many rows, but one is {} and not {}",
              whole, Shape{rows, kUnknown});
    }
    rows = merge_shapes(whole, {rows, kUnknown})[0];
  }
  return rows;
}

ValueInfos cross_outputs(DType dtype, std::int64_t rows) {
  ValueInfos outputs = sparse_outputs(dtype, 2);
  if (rows != kUnknown) outputs[2].ints = KnownInts{rows, std::nullopt};
  return outputs;
}

// The values of one feature, row by row.
struct CrossedFeature {
  std::int64_t count(std::int64_t row) const { return starts()[row + 1] - starts()[row]; }
  std::span<const std::int64_t> starts() const { return bounds.data<std::int64_t>(); }

  Tensor values;
  Tensor bounds;  ///< Where each row starts, and the last one ends.
};

std::vector<CrossedFeature> crossed_features(const OpUse& op, const Tensors& in) {
  const CrossLayout layout(op);
  std::vector<CrossedFeature> features;
  for (int feature = 0; feature < layout.count(); ++feature) {
    Tensor values = in[layout.values_of(feature)];
    const bool sparse = feature < layout.sparse;
    const Dims sizes = sparse ? index_values(in[2 * layout.sparse + feature])  //
                              : values.shape().dims();
    if (sizes.size() != 2 || sizes[0] < 0 ||
        (feature > 0 && sizes[0] != features[0].bounds.size() - 1)) {
      invalid("the features must be matrices with equally many rows, but one is {}",
              to_string(sizes));
    }
    Tensor bounds(DType::kInt64, {add_sizes(sizes[0], 1)});
    const std::span<std::int64_t> starts = bounds.data<std::int64_t>();
    if (sparse) {
      const Coordinates indices(in[feature], sizes);
      Dims order(indices.count());
      std::iota(order.begin(), order.end(), 0);
      const auto row_of = [&](std::int64_t i) { return indices[i][0]; };
      if (!std::ranges::is_sorted(order, {}, row_of)) {
        std::ranges::stable_sort(order, {}, row_of);
        values = take_rows(values, order);
      }
      for (const std::int64_t i : order) ++starts[row_of(i) + 1];
    } else {
      std::ranges::fill(starts.subspan(1), sizes[1]);
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    features.push_back({std::move(values), std::move(bounds)});
  }
  return features;
}

// `write` gets the results, the place of one, and the value that it takes from each feature.
Tensors cross_features(const std::vector<CrossedFeature>& features, DType dtype,
                       FunctionRef<void(Tensor&, std::int64_t, const Dims&)> write) {
  const std::int64_t rows = features[0].bounds.size() - 1;
  const auto ways_in = [&](std::int64_t row) {
    std::int64_t ways = 1;
    for (const CrossedFeature& feature : features) ways = multiply_sizes(ways, feature.count(row));
    return ways;
  };
  std::int64_t total = 0;
  std::int64_t widest = 0;
  for (std::int64_t row = 0; row < rows; ++row) {
    total = add_sizes(total, ways_in(row));
    widest = std::max(widest, ways_in(row));
  }
  Tensor indices = uninitialized_tensor(DType::kInt64, {total, 2});
  Tensor values = uninitialized_tensor(dtype, {total});
  const std::span<std::int64_t> places = indices.data<std::int64_t>();
  Dims chosen(features.size());
  for (std::int64_t row = 0, done = 0; row < rows; ++row) {
    for (std::int64_t way = 0, ways = ways_in(row); way < ways; ++way, ++done) {
      // The last feature changes fastest.
      for (std::int64_t i = std::ssize(features) - 1, rest = way; i >= 0; --i) {
        chosen[i] = features[i].starts()[row] + rest % features[i].count(row);
        rest /= features[i].count(row);
      }
      places[2 * done] = row;
      places[2 * done + 1] = way;
      write(values, done, chosen);
    }
  }
  return {indices, values, Tensor::of(Dims{rows, widest})};
}

// One round of MurmurHash64A and its finish, which is how TensorFlow chains fingerprints.
std::uint64_t chained_fingerprint(std::uint64_t before, std::uint64_t next) {
  constexpr std::uint64_t kFactor = 0xc6a4a7935bd1e995U;
  const auto folded = [](std::uint64_t x) { return x ^ x >> 47U; };
  return folded(folded((before ^ kFactor ^ folded(next * kFactor) * kFactor) * kFactor) * kFactor);
}

Tensors cross_to_ids(const OpUse& op, const Tensors& in) {
  std::vector<CrossedFeature> features = crossed_features(op, in);
  for (CrossedFeature& feature : features) {
    if (feature.values.dtype() != DType::kString) continue;
    Tensor prints = uninitialized_tensor(DType::kInt64, feature.values.shape());
    std::ranges::transform(texts(feature.values), prints.data<std::int64_t>().begin(),
                           [](const std::string& text) { return util::Fingerprint64(text); });
    feature.values = prints;
  }
  const auto key = static_cast<std::uint64_t>(op.attr<std::int64_t>("hash_key"));
  const auto wanted = op.attr<std::int64_t>("num_buckets");
  const std::uint64_t buckets = wanted > 0 ? wanted : std::numeric_limits<std::int64_t>::max();
  return cross_features(features, DType::kInt64, [&](Tensor& ids, auto at, const Dims& chosen) {
    std::uint64_t hash = key;
    for (std::size_t i = 0; i < chosen.size(); ++i) {
      hash = chained_fingerprint(hash, features[i].values.data<std::int64_t>()[chosen[i]]);
    }
    ids.data<std::int64_t>()[at] = static_cast<std::int64_t>(hash % buckets);
  });
}

Tensors cross_to_texts(const OpUse& op, const Tensors& in, const std::string& separator) {
  const std::vector<CrossedFeature> features = crossed_features(op, in);
  return cross_features(features, DType::kString, [&](Tensor& all, auto at, const Dims& chosen) {
    std::string& text = all.data<std::string>()[at];
    for (std::size_t i = 0; i < chosen.size(); ++i) {
      const Tensor& values = features[i].values;
      if (i > 0) text += separator;
      text += values.dtype() == DType::kString
                  ? texts(values)[chosen[i]]
                  : std::to_string(values.data<std::int64_t>()[chosen[i]]);
    }
  });
}

SparseValue add_cross(const std::vector<CrossInput>& inputs, std::string_view type, Attrs attrs,
                      const Operands& others, const Name& name) {
  if (inputs.empty()) invalid("a cross needs at least one feature");
  const auto* first = std::get_if<SparseValue>(&inputs.front());
  const Graph graph = (first != nullptr ? first->values : std::get<Value>(inputs[0])).graph();
  const auto widened = [](const Value& x, std::vector<DType>& types) {
    types.push_back(x.dtype() == DType::kString ? DType::kString : DType::kInt64);
    return as_type(x, types.back());
  };
  std::vector<DType> sparse_types;
  std::vector<DType> dense_types;
  Operands all;
  Operands values;
  Operands shapes;
  Operands dense;
  for (const CrossInput& input : inputs) {
    if (const auto* x = std::get_if<SparseValue>(&input)) {
      all.emplace_back(x->indices);
      values.emplace_back(widened(x->values, sparse_types));
      shapes.emplace_back(x->dense_shape);
    } else {
      dense.emplace_back(widened(std::get<Value>(input), dense_types));
    }
  }
  for (const Operands& some : {values, shapes, dense, others}) {
    all.insert(all.end(), some.begin(), some.end());
  }
  attrs.insert({{"N", std::int64_t{std::ssize(sparse_types)}},
                {"sparse_types", sparse_types},
                {"dense_types", dense_types}});
  const Operation op = call_in(graph, type, all, std::move(attrs), name, "SparseCross");
  return {op.output(0), op.output(1), op.output(2)};
}

}  // namespace

void define_column_ops(OpTable& table) {
  table.push_back({
      .name = "Bucketize",
      .inputs = {{"input", kIndices | TypeSet{DType::kFloat32, DType::kFloat64}}},
      .attrs = {required("boundaries", std::vector<double>())},
      .infer = infer_bucketize,
      .gradient = no_gradient,
      .expand = expand_bucketize,
  });
  const InputDef features = list_of("features", kTensors, false);
  std::vector<graph::AttrDef> attrs{required("N", std::int64_t{0}),
                                    required("sparse_types", std::vector<DType>()),
                                    required("dense_types", std::vector<DType>())};
  table.push_back({
      .name = "SparseCrossV2",
      .inputs = {features, text_input("sep")},
      .attrs = attrs,
      .infer =
          [](const OpUse& op) {
            op.expect_rank(op.input_count() - 1, 0);
            return cross_outputs(DType::kString, crossed_rows(op, 1));
          },
      .gradient = no_gradient,
      .host = [](const OpUse& op,
                 const Tensors& in) { return cross_to_texts(op, in, texts(in.back())[0]); },
  });
  attrs.insert(attrs.end(),
               {required("hashed_output", true), required("num_buckets", std::int64_t{0}),
                required("hash_key", std::int64_t{0}), required("out_type", DType::kInt64),
                required("internal_type", DType::kInt64)});
  table.push_back({
      .name = "SparseCross",
      .inputs = {features},
      .attrs = attrs,
      .infer =
          [](const OpUse& op) {
            const auto buckets = op.attr<std::int64_t>("num_buckets");
            if (buckets < 0) invalid("'num_buckets' cannot be {}", buckets);
            const DType dtype = op.attr<bool>("hashed_output") ? DType::kInt64 : DType::kString;
            return cross_outputs(dtype_attr(op, "out_type", {dtype}), crossed_rows(op, 0));
          },
      .gradient = no_gradient,
      .host =
          [](const OpUse& op, const Tensors& in) {
            return op.attr<bool>("hashed_output") ? cross_to_ids(op, in)
                                                  : cross_to_texts(op, in, "_X_");
          },
  });
}

}  // namespace ops

Value bucketize(const Operand& x, const std::vector<double>& boundaries, const Name& name) {
  return ops::call("Bucketize", {x}, {{"boundaries", boundaries}}, name);
}

SparseValue cross_hashed(const std::vector<CrossInput>& inputs, const CrossOptions& options,
                         const Name& name) {
  return ops::add_cross(inputs, "SparseCross",
                        {{"hashed_output", true},
                         {"num_buckets", options.buckets},
                         {"hash_key", options.key},
                         {"out_type", DType::kInt64},
                         {"internal_type", DType::kInt64}},
                        {}, name);
}

SparseValue cross(const std::vector<CrossInput>& inputs, const std::string& separator,
                  const Name& name) {
  return ops::add_cross(inputs, "SparseCrossV2", {}, {Tensor::scalar(separator)}, name);
}

}  // namespace shardloop
