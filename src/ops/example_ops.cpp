// Ops that parse Examples and SequenceExamples. Their outputs come in groups: the sparse features'
// indices, then their values, then their shapes, and then the dense features.

#include <span>
#include <utility>

#include "graph/scopes.h"
#include "graph/type_error.h"
#include "io/example_parser.h"
#include "ops/host_rules.h"
#include "shardloop/parsing.h"

namespace shardloop {
namespace ops {
namespace {

using FeatureTypes = std::vector<DType>;
using FeatureShapes = std::vector<Shape>;
using FeatureKeys = std::span<const std::string>;

// What an op's attributes and inputs say about the features of one map.
struct FeatureGroup {
  const FeatureTypes& sparse_types;
  const FeatureShapes& dense_shapes;
  const FeatureTypes* list_types = nullptr;  // Feature lists have these in place of defaults.
};

FeatureGroup example_group(const OpUse& op) {
  return {op.attr<FeatureTypes>("sparse_types"), op.attr<FeatureShapes>("dense_shapes")};
}

FeatureGroup context_group(const OpUse& op) {
  return {op.attr<FeatureTypes>("context_sparse_types"),
          op.attr<FeatureShapes>("context_dense_shapes")};
}

FeatureGroup list_group(const OpUse& op) {
  return {op.attr<FeatureTypes>("feature_list_sparse_types"),
          op.attr<FeatureShapes>("feature_list_dense_shapes"),
          &op.attr<FeatureTypes>("feature_list_dense_types")};
}

void expect_feature_type(DType dtype) {
  if (dtype == DType::kInt64 || dtype == DType::kFloat32 || dtype == DType::kString) return;
  graph::mistyped("a feature is int64, float32 or string, not {}; cast it after parsing", dtype);
}

void expect_feature_count(std::string_view what, std::int64_t count, std::int64_t wanted) {
  if (count != wanted) invalid("expected {} {}, not {}", wanted, what, count);
}

void expect_feature_count(std::string_view what, const Shape& list, std::int64_t wanted) {
  if (list.is_static()) expect_feature_count(what, list.elements(), wanted);
}

void refuse_ragged(const OpUse& op, std::string_view types) {
  if (op.attr<FeatureTypes>(types).empty()) return;
  fail(ErrorCode::kUnimplemented, "there are no ragged tensors; use a VarLenFeature");
}

void check_feature_default(const Shape& shape, const Shape& fallback) {
  if (shape.is_static()) {
    if (fallback.elements() == 0 || fallback.is_compatible_with(shape)) return;
    invalid("a feature of shape {} cannot have a default of shape {}", shape, fallback);
  }
  if (!shape.has_rank() || !without_axis(shape, 0).is_static()) {
    invalid("only a feature's first size may be unknown, but its shape is {}", shape);
  }
  if (fallback.is_static() && fallback.elements() != 1) {
    invalid("a feature of shape {} is padded with one value, not shape {}", shape, fallback);
  }
}

// The defaults are the inputs from `first_default` to the end.
void infer_features(const OpUse& op, const FeatureGroup& group, int first_default,
                    ValueInfos& outputs) {
  const Shape& batch = op.shape(0);
  const bool lists = group.list_types != nullptr;
  const std::int64_t rank = batch.has_rank() ? batch.rank() + (lists ? 2 : 1) : kUnknown;
  const std::size_t sparse = group.sparse_types.size();
  const std::int64_t dense = std::ssize(group.dense_shapes);
  outputs.reserve(outputs.size() + 3 * sparse + dense);
  for (std::size_t i = 0; i < sparse; ++i) outputs.push_back({DType::kInt64, {kUnknown, rank}});
  for (const DType dtype : group.sparse_types) {
    expect_feature_type(dtype);
    outputs.push_back({dtype, {kUnknown}});
  }
  for (std::size_t i = 0; i < sparse; ++i) outputs.push_back({DType::kInt64, {rank}});
  expect_feature_count(lists ? "types" : "defaults",
                       lists ? std::ssize(*group.list_types) : op.input_count() - first_default,
                       dense);
  for (int i = 0; i < dense; ++i) {
    const Shape& shape = group.dense_shapes[i];
    const DType dtype = lists ? (*group.list_types)[i] : op.dtype(first_default + i);
    expect_feature_type(dtype);
    if (lists) {
      if (!shape.is_static()) invalid("a feature list's items need a known shape, not {}", shape);
      outputs.push_back({dtype, concatenate(batch, with_axis(shape, 0, kUnknown))});
    } else {
      check_feature_default(shape, op.shape(first_default + i));
      outputs.push_back({dtype, rank == 1 ? shape : concatenate(batch, shape)});
    }
  }
  if (lists) outputs.insert(outputs.end(), dense, {DType::kInt64, batch});
}

// For feature lists, `extras` is the one tensor that says which may be missing, and otherwise the
// defaults.
void parse_group(const io::ExampleBatch& batch, const FeatureGroup& group, FeatureKeys sparse_keys,
                 FeatureKeys dense_keys, std::span<const Tensor> extras, Tensors& outputs) {
  const bool lists = group.list_types != nullptr;
  std::vector<io::FeatureRequest> requests;
  requests.reserve(sparse_keys.size() + dense_keys.size());
  for (std::size_t i = 0; i < sparse_keys.size(); ++i) {
    requests.push_back({sparse_keys[i], group.sparse_types[i]});
  }
  for (std::size_t i = 0; i < dense_keys.size(); ++i) {
    requests.push_back({dense_keys[i], lists ? (*group.list_types)[i] : extras[i].dtype(),
                        &group.dense_shapes[i], lists ? nullptr : &extras[i],
                        lists && extras[0].data<bool>()[i]});
  }
  std::vector<io::FeatureColumn> columns =
      lists ? io::parse_feature_lists(batch, requests) : io::parse_features(batch, requests);
  const auto sparse = std::span(columns).first(sparse_keys.size());
  const auto dense = std::span(columns).last(dense_keys.size());
  outputs.reserve(outputs.size() + 3 * sparse.size() + dense.size());
  for (io::FeatureColumn& column : sparse) outputs.push_back(std::move(column.indices));
  for (io::FeatureColumn& column : sparse) outputs.push_back(std::move(column.values));
  for (io::FeatureColumn& column : sparse) outputs.push_back(std::move(column.sizes));
  for (io::FeatureColumn& column : dense) outputs.push_back(std::move(column.values));
  if (!lists) return;
  for (io::FeatureColumn& column : dense) outputs.push_back(std::move(column.sizes));
}

// The sparse keys are input `first`, and the dense and ragged ones follow.
void check_feature_keys(const OpUse& op, const FeatureGroup& group, int first) {
  expect_feature_count("sparse keys", op.shape(first), std::ssize(group.sparse_types));
  expect_feature_count("dense keys", op.shape(first + 1), std::ssize(group.dense_shapes));
  expect_feature_count("ragged keys", op.shape(first + 2), 0);
}

void define_parse_example_v2(OpTable& table) {
  constexpr int kDefaults = 5;
  table.push_back({
      .name = "ParseExampleV2",
      .inputs = {text_input("serialized"), text_input("names"), text_input("sparse_keys"),
                 text_input("dense_keys"), text_input("ragged_keys"),
                 list_of("dense_defaults", kTensors, false)},
      .attrs = {required("num_sparse", std::int64_t{0}),
                required("sparse_types", FeatureTypes()),
                {"ragged_value_types", FeatureTypes()},
                {"ragged_split_types", FeatureTypes()},
                required("dense_shapes", FeatureShapes())},
      .infer =
          [](const OpUse& op) {
            const FeatureGroup group = example_group(op);
            op.expect_rank(0, 0, 1);
            refuse_ragged(op, "ragged_value_types");
            expect_feature_count("sparse types", std::ssize(group.sparse_types),
                                 op.attr<std::int64_t>("num_sparse"));
            check_feature_keys(op, group, 2);
            ValueInfos outputs;
            infer_features(op, group, kDefaults, outputs);
            return outputs;
          },
      .gradient = no_gradient,
      .host =
          [](const OpUse& op, const Tensors& in) {
            Tensors outputs;
            parse_group({in[0], texts(in[1])}, example_group(op), texts(in[2]), texts(in[3]),
                        std::span(in).subspan(kDefaults), outputs);
            return outputs;
          },
  });
}

// The forms that older graphs hold: one has an input for each key, and the other an attribute.
void define_old_parse_examples(OpTable& table) {
  const auto key_count = [](const FeatureGroup& group) {
    return static_cast<int>(group.sparse_types.size() + group.dense_shapes.size());
  };
  table.push_back({
      .name = "ParseExample",
      .inputs = {text_input("serialized"), text_input("names"),
                 list_of("sparse_keys.dense_keys.dense_defaults", kTensors, false)},
      .attrs = {required("sparse_types", FeatureTypes()),
                required("dense_shapes", FeatureShapes())},
      .infer =
          [=](const OpUse& op) {
            op.expect_rank(0, 1);
            const FeatureGroup group = example_group(op);
            expect_feature_count("keys and defaults", op.input_count() - 2,
                                 key_count(group) + std::ssize(group.dense_shapes));
            ValueInfos outputs;
            infer_features(op, group, 2 + key_count(group), outputs);
            return outputs;
          },
      .gradient = no_gradient,
      .host =
          [=](const OpUse& op, const Tensors& in) {
            const FeatureGroup group = example_group(op);
            std::vector<std::string> keys(key_count(group));
            for (std::size_t i = 0; i < keys.size(); ++i) keys[i] = in[2 + i].item<std::string>();
            Tensors outputs;
            parse_group({in[0], texts(in[1])}, group,
                        FeatureKeys(keys).first(group.sparse_types.size()),
                        FeatureKeys(keys).last(group.dense_shapes.size()),
                        std::span(in).subspan(2 + keys.size()), outputs);
            return outputs;
          },
  });
  using Keys = std::vector<std::string>;
  table.push_back({
      .name = "ParseSingleExample",
      .inputs = {text_input("serialized"), list_of("dense_defaults", kTensors, false)},
      .attrs = {required("num_sparse", std::int64_t{0}), required("sparse_keys", Keys()),
                required("dense_keys", Keys()), required("sparse_types", FeatureTypes()),
                required("dense_shapes", FeatureShapes())},
      .infer =
          [](const OpUse& op) {
            const FeatureGroup group = example_group(op);
            op.expect_rank(0, 0);
            expect_feature_count("sparse types", std::ssize(group.sparse_types),
                                 op.attr<std::int64_t>("num_sparse"));
            expect_feature_count("sparse keys", std::ssize(op.attr<Keys>("sparse_keys")),
                                 std::ssize(group.sparse_types));
            expect_feature_count("dense keys", std::ssize(op.attr<Keys>("dense_keys")),
                                 std::ssize(group.dense_shapes));
            ValueInfos outputs;
            infer_features(op, group, 1, outputs);
            return outputs;
          },
      .gradient = no_gradient,
      .host =
          [](const OpUse& op, const Tensors& in) {
            Tensors outputs;
            parse_group({in[0]}, example_group(op), op.attr<Keys>("sparse_keys"),
                        op.attr<Keys>("dense_keys"), std::span(in).subspan(1), outputs);
            return outputs;
          },
  });
}

void define_parse_sequence_example(OpTable& table) {
  constexpr int kMayBeMissing = 8;
  constexpr int kDefaults = 9;
  table.push_back({
      .name = "ParseSequenceExampleV2",
      .inputs = {text_input("serialized"), text_input("debug_name"),
                 text_input("context_sparse_keys"), text_input("context_dense_keys"),
                 text_input("context_ragged_keys"), text_input("feature_list_sparse_keys"),
                 text_input("feature_list_dense_keys"), text_input("feature_list_ragged_keys"),
                 own_type("feature_list_dense_missing_assumed_empty", kBools),
                 list_of("context_dense_defaults", kTensors, false)},
      .attrs = {{"Ncontext_sparse", std::int64_t{0}},
                {"context_sparse_types", FeatureTypes()},
                {"context_ragged_value_types", FeatureTypes()},
                {"context_ragged_split_types", FeatureTypes()},
                {"context_dense_shapes", FeatureShapes()},
                {"Nfeature_list_sparse", std::int64_t{0}},
                {"Nfeature_list_dense", std::int64_t{0}},
                {"feature_list_dense_types", FeatureTypes()},
                {"feature_list_sparse_types", FeatureTypes()},
                {"feature_list_ragged_value_types", FeatureTypes()},
                {"feature_list_ragged_split_types", FeatureTypes()},
                {"feature_list_dense_shapes", FeatureShapes()}},
      .infer =
          [](const OpUse& op) {
            const FeatureGroup context = context_group(op);
            const FeatureGroup lists = list_group(op);
            op.expect_rank(0, 0, 1);
            refuse_ragged(op, "context_ragged_value_types");
            refuse_ragged(op, "feature_list_ragged_value_types");
            expect_feature_count("sparse types", std::ssize(context.sparse_types),
                                 op.attr<std::int64_t>("Ncontext_sparse"));
            expect_feature_count("sparse list types", std::ssize(lists.sparse_types),
                                 op.attr<std::int64_t>("Nfeature_list_sparse"));
            expect_feature_count("dense list shapes", std::ssize(lists.dense_shapes),
                                 op.attr<std::int64_t>("Nfeature_list_dense"));
            check_feature_keys(op, context, 2);
            check_feature_keys(op, lists, 5);
            expect_feature_count("flags for missing lists", op.shape(kMayBeMissing),
                                 std::ssize(lists.dense_shapes));
            ValueInfos outputs;
            infer_features(op, context, kDefaults, outputs);
            infer_features(op, lists, kDefaults, outputs);
            return outputs;
          },
      .gradient = no_gradient,
      .host =
          [](const OpUse& op, const Tensors& in) {
            const io::ExampleBatch batch{in[0], texts(in[1])};
            Tensors outputs;
            parse_group(batch, context_group(op), texts(in[2]), texts(in[3]),
                        std::span(in).subspan(kDefaults), outputs);
            parse_group(batch, list_group(op), texts(in[5]), texts(in[6]),
                        std::span(in).subspan(kMayBeMissing, 1), outputs);
            return outputs;
          },
  });
}

// Descriptions of features, as the ops take them.
struct FeatureArguments {
  FeatureArguments(const Graph& graph, const FeatureSpecs& specs, bool lists) {
    for (const auto& [key, spec] : specs) {
      if (const auto* sparse = std::get_if<VarLenFeature>(&spec)) {
        sparse_keys.push_back(key);
        sparse_types.push_back(sparse->dtype);
      } else if (const auto* fixed = std::get_if<FixedLenFeature>(&spec)) {
        if (lists) invalid("the list '{}' needs a FixedLenSequenceFeature or VarLenFeature", key);
        add_dense(key, fixed->dtype, fixed->shape);
        defaults.push_back(fixed->default_value
                               ? default_of(graph, *fixed->default_value, fixed->shape)
                               : Operand(Tensor(fixed->dtype, {0})));
      } else {
        add_sequence(graph, key, std::get<FixedLenSequenceFeature>(spec), lists);
      }
    }
  }

  void add_dense(const std::string& key, DType dtype, const Shape& shape) {
    if (!shape.is_static()) {
      invalid("feature '{}' needs a known shape, not {}; a FixedLenSequenceFeature can vary", key,
              shape);
    }
    dense_keys.push_back(key);
    dense_types.push_back(dtype);
    dense_shapes.push_back(shape);
  }

  void add_sequence(const Graph& graph, const std::string& key, const FixedLenSequenceFeature& spec,
                    bool lists) {
    add_dense(key, spec.dtype, spec.shape);
    may_be_missing.push_back(spec.allow_missing);
    if (lists) {
      if (spec.padding) invalid("the list '{}' cannot have a default value", key);
      return;
    }
    if (!spec.allow_missing) invalid("outside a feature list, '{}' needs 'allow_missing'", key);
    dense_shapes.back() = with_axis(spec.shape, 0, kUnknown);
    defaults.push_back(spec.padding ? default_of(graph, *spec.padding, {})
                                    : Operand(Tensor(spec.dtype, {})));
  }

  // For the feature added last.
  Operand default_of(const Graph& graph, const Operand& given, const Shape& shape) const {
    const Value value = to_value(graph, given, dense_types.back());
    if (value.dtype() != dense_types.back()) {
      graph::mistyped("feature '{}' is {}, but its default is {}", dense_keys.back(),
                      dense_types.back(), value.dtype());
    }
    return value.shape() == shape || value.shape().elements() == 0 ? value
                                                                   : reshape(value, shape.dims());
  }

  // Takes this group's outputs off the front.
  ParsedFeatures take(std::span<const Value>& outputs) const {
    ParsedFeatures parsed;
    const std::size_t count = sparse_keys.size();
    for (std::size_t i = 0; i < count; ++i) {
      parsed.sparse[sparse_keys[i]] = {outputs[i], outputs[count + i], outputs[2 * count + i]};
    }
    for (std::size_t i = 0; i < dense_keys.size(); ++i) {
      parsed.dense[dense_keys[i]] = outputs[3 * count + i];
    }
    outputs = outputs.subspan(3 * count + dense_keys.size());
    return parsed;
  }

  std::vector<std::string> sparse_keys;
  FeatureTypes sparse_types;
  std::vector<std::string> dense_keys;
  FeatureTypes dense_types;
  FeatureShapes dense_shapes;
  Operands defaults;
  std::vector<bool> may_be_missing;
};

}  // namespace

void define_example_ops(OpTable& table) {
  define_parse_example_v2(table);
  define_old_parse_examples(table);
  define_parse_sequence_example(table);
}

}  // namespace ops

ParsedFeatures parse_example(const Operand& serialized, const FeatureSpecs& features,
                             const ExampleOptions& options, const Name& name) {
  const Graph graph = ops::graph_of({serialized});
  const graph::CallScope scope(graph, name, "ParseExample");
  if (features.empty()) invalid("{}: at least one feature is needed", scope.describe());
  const ops::FeatureArguments given(graph, features, false);
  const Tensor none(DType::kString, {0});
  ops::Operands inputs{serialized, options.names.value_or(none), Tensor::of(given.sparse_keys),
                       Tensor::of(given.dense_keys), none};
  inputs.insert(inputs.end(), given.defaults.begin(), given.defaults.end());
  const Attrs attrs{{"num_sparse", std::ssize(given.sparse_keys)},
                    {"sparse_types", given.sparse_types},
                    {"dense_shapes", given.dense_shapes}};
  const std::vector<Value> outputs =
      ops::call_in(graph, "ParseExampleV2", inputs, attrs, name).outputs();
  std::span<const Value> rest = outputs;
  return given.take(rest);
}

ParsedSequences parse_sequence_example(const Operand& serialized, const FeatureSpecs& context,
                                       const FeatureSpecs& lists, const ExampleOptions& options,
                                       const Name& name) {
  const Graph graph = ops::graph_of({serialized});
  const graph::CallScope scope(graph, name, "ParseSequenceExample");
  if (context.empty() && lists.empty()) {
    invalid("{}: at least one feature or list is needed", scope.describe());
  }
  const ops::FeatureArguments once(graph, context, false);
  const ops::FeatureArguments steps(graph, lists, true);
  const Tensor none(DType::kString, {0});
  ops::Operands inputs{serialized,
                       options.names.value_or(none),
                       Tensor::of(once.sparse_keys),
                       Tensor::of(once.dense_keys),
                       none,
                       Tensor::of(steps.sparse_keys),
                       Tensor::of(steps.dense_keys),
                       none,
                       Tensor::of(steps.may_be_missing)};
  inputs.insert(inputs.end(), once.defaults.begin(), once.defaults.end());
  const Attrs attrs{{"Ncontext_sparse", std::ssize(once.sparse_keys)},
                    {"context_sparse_types", once.sparse_types},
                    {"context_dense_shapes", once.dense_shapes},
                    {"Nfeature_list_sparse", std::ssize(steps.sparse_keys)},
                    {"Nfeature_list_dense", std::ssize(steps.dense_keys)},
                    {"feature_list_sparse_types", steps.sparse_types},
                    {"feature_list_dense_types", steps.dense_types},
                    {"feature_list_dense_shapes", steps.dense_shapes}};
  const std::vector<Value> outputs =
      ops::call_in(graph, "ParseSequenceExampleV2", inputs, attrs, name).outputs();
  std::span<const Value> rest = outputs;
  ParsedSequences parsed{once.take(rest), steps.take(rest)};
  for (std::size_t i = 0; i < rest.size(); ++i) parsed.lengths[steps.dense_keys[i]] = rest[i];
  return parsed;
}

}  // namespace shardloop
