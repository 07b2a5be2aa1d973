#include "ops/embedding_ops.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <string>
#include <utility>

#include "ir/replicas.h"
#include "ir/table_rows.h"
#include "ops/host_rules.h"
#include "shardloop/sparse.h"

namespace shardloop::ops {
namespace {

constexpr TypeSet kRowFloats{DType::kFloat32};
constexpr TypeSet kRowIndices{DType::kInt64};
constexpr std::int64_t kMostBags = std::numeric_limits<std::int32_t>::max();

// What an op that packs ids knows of its feature.
struct IdPacking {
  explicit IdPacking(const OpUse& op)
      : feature(op.attr<std::string>("feature")),
        table(op.attr<std::string>("table")),
        rows(op.attr<std::int64_t>("rows")),
        batch(op.attr<std::int64_t>("batch")),
        max_length(op.attr<std::int64_t>("max_length")),
        combiner(static_cast<Combiner>(op.attr<std::int64_t>("combiner"))),
        may_be_short(op.attr<bool>("may_be_short")) {}

  std::int64_t bags_per_example() const { return std::max<std::int64_t>(max_length, 1); }
  std::int64_t bags() const { return batch * bags_per_example(); }

  std::string_view feature;
  std::string_view table;
  std::int64_t rows;
  std::int64_t batch;
  std::int64_t max_length;
  Combiner combiner;
  bool may_be_short;
};

ValueInfos infer_packed_ids(const OpUse& op) {
  const IdPacking packing(op);
  if (packing.batch < 1 || packing.max_length < 0 ||
      packing.bags_per_example() > kMostBags / packing.batch) {
    invalid("feature '{}' cannot have {} examples of length {}", packing.feature, packing.batch,
            packing.max_length);
  }
  if (op.input_count() > 4) invalid("ids have at most one list of weights");
  const Shape indices = merge_shapes(op.shape(0), shape_of_rank(2));
  const std::int64_t rank = merge_shapes(op.shape(2), {indices[1]})[0];
  const int least = packing.max_length > 0 ? 2 : 1;
  if (rank != kUnknown && rank != least && rank != least + 1) {
    invalid("the ids of feature '{}' must have rank {} or {}, not {}", packing.feature, least,
            least + 1, rank);
  }
  const Shape ids = merge_shapes(op.shape(1), {indices[0]});
  if (op.input_count() == 4 && !op.shape(3).is_compatible_with(ids)) {
    invalid("feature '{}' has ids of shape {}, but weights of shape {}", packing.feature, ids,
            op.shape(3));
  }
  return {{DType::kInt64, {packing.bags() + 1}},
          {DType::kInt64, {kUnknown}},
          {DType::kFloat32, {kUnknown}},
          {DType::kInt64, {packing.may_be_short ? kUnknown : packing.batch}}};
}

// Where the ids of a sparse tensor belong.
class IdPlaces {
 public:
  IdPlaces(const IdPacking& packing, const Tensor& indices, std::int64_t examples)
      : packing_(packing),
        indices_(indices.data<std::int64_t>().data()),
        rank_(indices.shape()[1]),
        examples_(examples) {}

  std::int64_t example(std::int64_t i) const { return indices_[i * rank_]; }
  std::int64_t position(std::int64_t i) const {
    return packing_.max_length > 0 ? indices_[i * rank_ + 1] : 0;
  }
  bool is_kept(std::int64_t i) const { return position(i) < packing_.bags_per_example(); }
  std::int64_t bag(std::int64_t i) const {
    return example(i) * packing_.bags_per_example() + position(i);
  }

  void check(std::int64_t i) const {
    if (example(i) >= 0 && example(i) < examples_ && position(i) >= 0) return;
    invalid("feature '{}' has an id at {}, which is outside its {} examples", packing_.feature,
            to_string(Dims(indices_ + i * rank_, indices_ + (i + 1) * rank_)), examples_);
  }

 private:
  IdPacking packing_;
  const std::int64_t* indices_;
  std::int64_t rank_;
  std::int64_t examples_;
};

// Divides each bag's weights as the combiner says. Like `combine_embeddings`, it makes x / 0 zero.
void divide_weights(Combiner combiner, std::span<const std::int64_t> offsets,
                    std::span<float> weights) {
  if (combiner == Combiner::kSum) return;
  const bool mean = combiner == Combiner::kMean;
  for (std::size_t bag = 0; bag + 1 < offsets.size(); ++bag) {
    const std::span<float> own = weights.subspan(offsets[bag], offsets[bag + 1] - offsets[bag]);
    double total = 0;
    for (const double weight : own) total += mean ? weight : weight * weight;
    const double factor = total == 0 ? 0 : 1 / (mean ? total : std::sqrt(total));
    for (float& weight : own) weight = static_cast<float>(weight * factor);
  }
}

// A counting sort by bag, so the ids may come in any order.
template <class Id>
Tensors packed_ids(const IdPacking& packing, const Tensors& inputs, std::int64_t examples) {
  const IdPlaces places(packing, inputs[0], examples);
  const std::span<const Id> given = inputs[1].data<Id>();
  const float* weights = inputs.size() > 3 ? inputs[3].data<float>().data() : nullptr;
  Tensors outputs{
      Tensor(DType::kInt64, {packing.bags() + 1}), {}, {}, Tensor(DType::kInt64, {examples})};
  const std::span<std::int64_t> offsets = outputs[0].data<std::int64_t>();
  const std::span<std::int64_t> lengths = outputs[3].data<std::int64_t>();
  for (std::int64_t i = 0; i < std::ssize(given); ++i) {
    places.check(i);
    if (packing.max_length > 0) {
      std::int64_t& length = lengths[places.example(i)];
      length = std::max(length, std::min(places.position(i), packing.max_length - 1) + 1);
      if (!places.is_kept(i)) continue;
    }
    if (given[i] < 0 || given[i] >= packing.rows) {
      invalid("feature '{}' has id {} in example {}, but table '{}' has {} rows", packing.feature,
              given[i], places.example(i), packing.table, packing.rows);
    }
    ++offsets[places.bag(i) + 1];
  }
  if (packing.max_length == 0) std::copy_n(offsets.begin() + 1, examples, lengths.begin());

  // Each bag's end starts out as its start, and moves on as the bag is filled.
  std::int64_t count = 0;
  for (std::int64_t& end : offsets.subspan(1)) count += std::exchange(end, count);
  outputs[1] = uninitialized_tensor(DType::kInt64, {count});
  outputs[2] = uninitialized_tensor(DType::kFloat32, {count});
  const std::span<std::int64_t> ids = outputs[1].data<std::int64_t>();
  const std::span<float> scales = outputs[2].data<float>();
  for (std::int64_t i = 0; i < std::ssize(given); ++i) {
    if (!places.is_kept(i)) continue;
    const std::int64_t place = offsets[places.bag(i) + 1]++;
    ids[place] = given[i];
    scales[place] = weights != nullptr ? weights[i] : 1;
  }
  divide_weights(packing.combiner, offsets, scales);
  return outputs;
}

Tensors pack_ids(const OpUse& op, const Tensors& inputs) {
  const IdPacking packing(op);
  const std::int64_t examples = inputs[2].data<std::int64_t>()[0];
  if (examples > packing.batch || examples < (packing.may_be_short ? 0 : packing.batch)) {
    invalid("feature '{}' has {} examples, but a batch has {}{}", packing.feature, examples,
            packing.batch, examples < packing.batch ? "; batch with drop_remainder=True" : "");
  }
  return inputs[1].dtype() == DType::kInt32 ? packed_ids<std::int32_t>(packing, inputs, examples)
                                            : packed_ids<std::int64_t>(packing, inputs, examples);
}

// The shape of the sums of the bags that start at input `first`, from the table that is input 0.
Shape shape_of_bag_sums(const OpUse& op, int first) {
  op.expect_rank(0, 2);
  if (op.shape(0)[0] > ir::kMostTableRows || op.shape(0).elements() == 0) {
    invalid("a table has 1 to {} rows, which are not empty; it cannot have shape {}",
            ir::kMostTableRows, op.shape(0));
  }
  for (int i = 0; i < ir::kBagValues; ++i) {
    op.expect_rank(first + i, 1);
    const DType wanted = i == 2 ? DType::kFloat32 : DType::kInt64;
    if (op.dtype(first + i) != wanted) invalid("input {} must be {}", first + i, wanted);
  }
  const Shape& offsets = op.shape(first);
  if (!offsets.is_static() || offsets[0] < 1 || offsets[0] - 1 > kMostBags) {
    invalid("the offsets of bags cannot have shape {}", offsets);
  }
  return {offsets[0] - 1, op.shape(0)[1]};
}

ValueInfos infer_row_update(const OpUse& op, int slots) {
  if (ir::RowUpdate::of(op.attr<Dims>("update")).slots() != slots) {
    invalid("the rule does not have {} slots", slots);
  }
  for (int i = 1; i <= slots; ++i) {
    if (op.shape(i) == op.shape(0)) continue;
    invalid("a slot must have its table's shape, {}, not {}", op.shape(0), op.shape(i));
  }
  op.expect_rank(slots + 1, 0);
  const int listed = op.input_count() - slots - 2;
  if (listed == 0 || listed % (ir::kBagValues + 1) != 0) invalid("each feature has four inputs");
  for (int i = slots + 2 + ir::kBagValues; i < op.input_count(); i += ir::kBagValues + 1) {
    const Shape sums = shape_of_bag_sums(op, i - ir::kBagValues);
    if (op.dtype(i) == DType::kFloat32 && op.shape(i).is_compatible_with(sums)) continue;
    invalid("a gradient must be float32{}, not {}{}", sums, op.dtype(i), op.shape(i));
  }
  return {};
}

Vals lower_row_update(const Lowering& op, int slots) {
  const int replicas = std::max(op.replicas, 1);
  const auto with_shape = [&](int input, const Shape& shape) {
    return ir::convert(op[input], {DType::kFloat32, shape, op[input].type().replicas});
  };
  Vals operands(op.values.begin(), op.values.begin() + slots + 1);
  std::vector<ir::Type> types;
  for (const Val variable : operands) {
    if (types.emplace_back(variable.type()).replicas == 1) continue;
    fail(ErrorCode::kUnimplemented,
         "replicas share one table, so they can neither write to it by themselves, nor update it "
         "in a branch or loop on which they may disagree");
  }
  operands.push_back(ir::of_each_replica(with_shape(slots + 1, {}), replicas)[0]);

  std::vector<Vals> each;
  for (int i = slots + 2; i < op.input_count(); i += ir::kBagValues + 1) {
    for (int part = 0; part < ir::kBagValues; ++part) {
      each.push_back(ir::of_each_replica(op[i + part], replicas));
    }
    const Val gradient = with_shape(i + ir::kBagValues, shape_of_bag_sums(op, i));
    each.push_back(ir::of_each_replica(gradient, replicas));
  }
  for (int replica = 0; replica < replicas; ++replica) {
    for (const Vals& values : each) operands.push_back(values[replica]);
  }
  Dims ints = op.attr<Dims>("update");
  ints.push_back(replicas);
  return op.builder->emit(
      {.prim = Prim::kUpdateRows, .operands = ids_of(operands), .ints = std::move(ints)}, types);
}

}  // namespace

void define_embedding_ops(OpTable& table) {
  const std::int64_t number = 0;
  table.push_back({
      .name = kPackIds,
      .inputs = {own_type("indices", kRowIndices), own_type("ids", kIndices),
                 own_type("dense_shape", kRowIndices), list_of("weights", kRowFloats, false)},
      .attrs = {required("feature", std::string()), required("table", std::string()),
                required("rows", number), required("batch", number), required("max_length", number),
                required("combiner", number), required("may_be_short", false)},
      .infer = infer_packed_ids,
      .gradient = no_gradient,
      .host = pack_ids,
  });
  table.push_back({
      .name = kLookUpRows,
      .inputs = {{.name = "table", .types = kRowFloats, .role = Role::kRead},
                 own_type("offsets", kRowIndices),
                 own_type("ids", kRowIndices),
                 own_type("scales", kRowFloats)},
      .infer = [](const OpUse& op) -> ValueInfos {
        return {{DType::kFloat32, shape_of_bag_sums(op, 1)}};
      },
      .gradient = no_gradient,
      .lower = [](const Lowering& op) -> Vals {
        return {op.builder->emit(Prim::kLookUpRows, op.values, DType::kFloat32, op.output_shape())};
      },
      .takes_dynamic = true,
  });
  for (int slots = 0; slots <= ir::kMostRowSlots; ++slots) {
    std::vector<InputDef> inputs(slots + 1,
                                 {.name = "variable", .types = kRowFloats, .role = Role::kUpdate});
    inputs.push_back(own_type("learning_rate", kRowFloats));
    inputs.push_back(list_of("features", kRowFloats | kRowIndices, false));
    table.push_back({
        .name = kUpdateRows[slots],
        .inputs = std::move(inputs),
        .attrs = {required("update", Dims())},
        .infer = [slots](const OpUse& op) { return infer_row_update(op, slots); },
        .gradient = no_gradient,
        .lower = [slots](const Lowering& op) { return lower_row_update(op, slots); },
        .takes_dynamic = true,
    });
  }
}

}  // namespace shardloop::ops
