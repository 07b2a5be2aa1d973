#pragma once

// From raw features to what a model takes: the steps behind TensorFlow's feature columns, with the
// same results. The first axis of a feature is the batch. Vocabularies are in lookup.h, and the
// embedding of ids is in sparse.h.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "shardloop/graph.h"
#include "shardloop/operand.h"
#include "shardloop/sparse.h"

namespace shardloop {

/// For each element, as int32, how many of the sorted `boundaries` it has reached. They are
/// rounded to float32 first. NaN has reached them all.
Value bucketize(const Operand& x, const std::vector<double>& boundaries, const Name& name = {});

/// Lists the elements of a padded feature: all but empty strings, -1 among integers, and 0 among
/// floating-point numbers.
SparseValue without_padding(const Operand& x, const Name& name = {});

/// Strings or integers as ids in [0, buckets). An integer is hashed as its decimal digits.
SparseValue hashed_ids(const SparseValue& x, std::int64_t buckets, const Name& name = {});

/// `ids` as int64, with `fallback` for each that is outside [0, count).
SparseValue ids_or_default(const SparseValue& ids, std::int64_t count, std::int64_t fallback,
                           const Name& name = {});

/// `ids`, of any shape. One outside [0, count) fails the run with an InvalidArgumentError that
/// gives `feature`, the id and `count`.
Value checked_ids(const Operand& ids, std::int64_t count, std::string_view feature,
                  const Name& name = {});

/// A matrix of strings or integers.
using CrossInput = std::variant<SparseValue, Value>;

struct CrossOptions {
  std::int64_t buckets = 0;  ///< With 0, an id may be any int64 that is not negative.
  std::int64_t key = 0xdecafcaffe;
};

/// For each row, an int64 id for every way to take one of its values from each input. As in
/// TensorFlow, the sparse inputs are taken before the dense ones, whose padding counts too.
SparseValue cross_hashed(const std::vector<CrossInput>& inputs, const CrossOptions& options = {},
                         const Name& name = {});
/// The same choices, each as its values joined by `separator`.
SparseValue cross(const std::vector<CrossInput>& inputs, const std::string& separator = "_X_",
                  const Name& name = {});

/// Replaces the last axis by one of size `count`, which holds how often each id occurs, as float32,
/// or else the sum of its `weights`. An id outside [0, count) is left out.
Value indicator(const SparseValue& ids, std::int64_t count,
                const std::optional<Operand>& weights = {}, const Name& name = {});

/// For each row, as int64, the last position on axis 1 that holds an element, plus one.
Value sequence_lengths(const SparseValue& x, const Name& name = {});

struct DenseSequences {
  Value steps;    ///< [batch, the longest length, ...]
  Value lengths;  ///< int64 [batch]
};

/// Cuts each row into steps of shape `step`, and pads with `fallback`. A row of a matrix holds its
/// steps end to end; with more axes, axis 1 counts them.
DenseSequences dense_sequences(const SparseValue& x, const Dims& step, const Operand& fallback,
                               const Name& name = {});

}  // namespace shardloop
