// The steps of feature columns, and warm starts across vocabularies.

#include "shardloop/columns.h"

#include "bindings.h"
#include "keyed_variables.h"
#include "nn/column_steps.h"
#include "shardloop/warm_start.h"
#include "sparse_parts.h"

namespace shardloop::python {
namespace {

// A dense one has a single part.
std::vector<CrossInput> cross_inputs(const std::vector<SparseParts>& given) {
  std::vector<CrossInput> inputs;
  inputs.reserve(given.size());
  for (const SparseParts& parts : given) {
    inputs.push_back(parts.size() == 1 ? CrossInput(parts[0]) : CrossInput(sparse_of(parts)));
  }
  return inputs;
}

void define_id_steps(nb::module_& module) {
  def_builder(module, "without_padding",
              [](const Graph&, const Value& x) { return parts_of(without_padding(x)); });
  def_builder(module, "hashed_ids", [](const Graph&, const SparseParts& x, std::int64_t buckets) {
    return parts_of(hashed_ids(sparse_of(x), buckets));
  });
  def_builder(module, "ids_or_default",
              [](const Graph&, const SparseParts& x, std::int64_t count, std::int64_t fallback) {
                return parts_of(ids_or_default(sparse_of(x), count, fallback));
              });
  def_builder(module, "checked_ids",
              [](const Graph&, const Value& ids, std::int64_t count, const std::string& feature) {
                return checked_ids(ids, count, feature);
              });
  def_builder(module, "weights_for_ids",
              [](const Graph&, const Value& weights, const Value& ids,
                 const std::string& weight_feature, const std::string& id_feature) {
                return nn::weights_for_ids(weights, ids, weight_feature, id_feature);
              });
  def_builder(module, "bucketize",
              [](const Graph&, const Value& x, const std::vector<double>& boundaries,
                 const Name& name) { return bucketize(x, boundaries, name); });
  def_builder(module, "bucket_ids",
              [](const Graph&, const Value& buckets, std::int64_t width, std::int64_t count) {
                return parts_of(nn::bucket_ids(buckets, width, count));
              });
  def_builder(module, "cross_hashed",
              [](const Graph&, const std::vector<SparseParts>& inputs, std::int64_t buckets,
                 std::optional<std::int64_t> key, const Name& name) {
                const CrossOptions options{buckets, key.value_or(CrossOptions().key)};
                return parts_of(cross_hashed(cross_inputs(inputs), options, name));
              });
  def_builder(
      module, "cross",
      [](const Graph&, const std::vector<SparseParts>& inputs, const std::string& separator,
         const Name& name) { return parts_of(cross(cross_inputs(inputs), separator, name)); });
  def_builder(module, "indicator",
              [](const Graph&, const SparseParts& ids, std::int64_t count,
                 const std::optional<Value>& weights) {
                return indicator(sparse_of(ids), count, operand(weights));
              });
}

void define_sequence_steps(nb::module_& module) {
  def_builder(module, "with_axes_merged",
              [](const Graph&, const SparseParts& x, std::int64_t kept) {
                return parts_of(nn::with_axes_merged(sparse_of(x), kept));
              });
  def_builder(module, "sequence_lengths",
              [](const Graph&, const SparseParts& x) { return sequence_lengths(sparse_of(x)); });
  def_builder(module, "dense_sequences",
              [](const Graph&, const SparseParts& x, const Dims& step, const Value& fallback) {
                const DenseSequences dense = dense_sequences(sparse_of(x), step, fallback);
                return std::vector{dense.steps, dense.lengths};
              });
  def_builder(module, "common_lengths",
              [](const Graph&, const std::vector<Value>& lengths,
                 const std::vector<std::string>& features) {
                return nn::common_lengths(lengths, features);
              });
}

// `info` has the fields of a VocabInfo.
void start_from_vocabulary(const Graph&, const std::string& path, const nb::list& parts,
                           const nb::tuple& info) {
  VocabularyChange change{.old_file = from_python<std::string>(info[3]),
                          .new_file = from_python<std::string>(info[0]),
                          .new_size = from_python<std::int64_t>(info[1]),
                          .buckets = from_python<std::int64_t>(info[2]),
                          .axis = from_python<int>(info[6])};
  if (const auto size = from_python<std::int64_t>(info[4]); size != -1) change.old_size = size;
  if (!info[5].is_none()) {
    change.fresh = [&info](const Graph&, const Shape& shape, DType) {
      return from_python<Value>(info[5](shape.dims()));
    };
  }
  for (const KeyedVariable& part : keyed_variables_of(parts)) {
    init_from_checkpoint(part, path, change);
  }
}

void bind_columns(nb::module_& module) {
  define_id_steps(module);
  define_sequence_steps(module);
  def_builder(module, "start_from_vocabulary", start_from_vocabulary);
}

const Area kColumnsArea(bind_columns);

}  // namespace
}  // namespace shardloop::python
