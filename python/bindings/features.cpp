// Parsing Examples, and the sparse tensors and lookup tables that features go through.

#include "bindings.h"
#include "ops/lookup_ops.h"
#include "ops/sparse_math_ops.h"
#include "shardloop/parsing.h"
#include "shardloop/sparse.h"
#include "sparse_parts.h"

namespace shardloop::python {
namespace {

// Each is a tuple: key, dtype, shape (None if sparse), default, and `allow_missing` (None unless it
// is a sequence).
FeatureSpecs feature_specs(nb::handle rows) {
  FeatureSpecs specs;
  for (const nb::handle row : rows) {
    FeatureSpec& spec = specs[from_python<std::string>(row[0])];
    const auto dtype = from_python<DType>(row[1]);
    const auto shape = from_python<Shape>(row[2]);
    const std::optional<Operand> fallback = operand(from_python<std::optional<Value>>(row[3]));
    if (row[2].is_none()) {
      spec = VarLenFeature{dtype};
    } else if (row[4].is_none()) {
      spec = FixedLenFeature{shape, dtype, fallback};
    } else {
      spec = FixedLenSequenceFeature{shape, dtype, from_python<bool>(row[4]), fallback};
    }
  }
  return specs;
}

nb::dict parsed_dict(const ParsedFeatures& parsed) {
  nb::dict found;
  for (const auto& [key, part] : parsed.sparse) found[nb::cast(key)] = parts_of(part);
  for (const auto& [key, value] : parsed.dense) found[nb::cast(key)] = value;
  return found;
}

void bind_features(nb::module_& module) {
  def_builder(module, "parse_example",
              [](const Graph&, const Value& serialized, const nb::list& features,
                 const std::optional<Value>& names, const Name& name) {
                return parsed_dict(
                    parse_example(serialized, feature_specs(features), {operand(names)}, name));
              });
  def_builder(module, "parse_sequence_example",
              [](const Graph&, const Value& serialized, const nb::list& context,
                 const nb::list& lists, const std::optional<Value>& names, const Name& name) {
                const ParsedSequences parsed =
                    parse_sequence_example(serialized, feature_specs(context), feature_specs(lists),
                                           {operand(names)}, name);
                return nb::make_tuple(parsed_dict(parsed.context), parsed_dict(parsed.lists),
                                      parsed_dict({parsed.lengths}));
              });
  def_builder(module, "dense_to_sparse", [](const Graph&, const Value& x, const Name& name) {
    return parts_of(dense_to_sparse(x, name));
  });
  def_builder(module, "sparse_retain", [](const Graph&, const SparseParts& x, const Value& keep) {
    return parts_of(sparse_retain(sparse_of(x), keep));
  });
  def_builder(module, "sparse_transpose",
              [](const Graph&, const SparseParts& x, const Value& permutation, const Name& name) {
                return parts_of(sparse_transpose(sparse_of(x), permutation, name));
              });
  def_builder(module, "combine_embeddings",
              [](const Graph&, const Value& rows, const Value& bags, const Value& count,
                 int combiner, const std::optional<Value>& weights) {
                return ops::combine_embeddings(rows, bags, count,
                                               {static_cast<Combiner>(combiner), operand(weights)});
              });
  def_builder(module, "with_hashed_ids",
              [](const Graph&, const Value& ids, const Value& missing, const Value& buckets,
                 const Value& size) { return ops::with_hashed_ids(ids, missing, buckets, size); });
  module.def("fresh_table_name", ops::fresh_table_name);
}

const Area kFeaturesArea(bind_features);

}  // namespace
}  // namespace shardloop::python
