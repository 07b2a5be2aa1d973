#pragma once

// Ops that turn records into tensors. A record that does not fit its description fails the run
// with an InvalidArgumentError, which names the record and the feature or column.

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "shardloop/graph.h"
#include "shardloop/operand.h"
#include "shardloop/sparse.h"

namespace shardloop {

// Features are int64, float32 or string.

/// Exactly the values that fill `shape`. It is required unless it has a default.
struct FixedLenFeature {
  Shape shape;
  DType dtype = DType::kInt64;
  std::optional<Operand> default_value;
};

/// Any number of items of `shape`, along an axis of their own. Shorter examples are padded.
struct FixedLenSequenceFeature {
  Shape shape;
  DType dtype = DType::kInt64;
  bool allow_missing = false;      ///< It must be set, except in a feature list.
  std::optional<Operand> padding;  ///< Zero or the empty string; in a feature list, always.
};

/// Any number of values, as a sparse tensor.
struct VarLenFeature {
  DType dtype = DType::kInt64;
};

using FeatureSpec = std::variant<FixedLenFeature, FixedLenSequenceFeature, VarLenFeature>;
using FeatureSpecs = std::map<std::string, FeatureSpec>;

struct ParsedFeatures {
  std::map<std::string, Value> dense;
  std::map<std::string, SparseValue> sparse;
};

struct ExampleOptions {
  std::optional<Operand> names;  ///< What errors call the examples.
};

/// `serialized` is one Example, or a vector of them, which gives every result a first axis.
ParsedFeatures parse_example(const Operand& serialized, const FeatureSpecs& features,
                             const ExampleOptions& options = {}, const Name& name = {});

struct ParsedSequences {
  ParsedFeatures context;
  ParsedFeatures lists;                  ///< With an axis of steps, after any of examples.
  std::map<std::string, Value> lengths;  ///< The steps of each dense list, before padding.
};

/// The same for SequenceExamples. No FixedLenFeature describes a list.
ParsedSequences parse_sequence_example(const Operand& serialized, const FeatureSpecs& context,
                                       const FeatureSpecs& lists,
                                       const ExampleOptions& options = {}, const Name& name = {});

/// The little-endian numbers in each string, along a new last axis. All have one length.
Value decode_raw(const Operand& bytes, DType dtype, const Name& name = {});

struct CsvOptions {
  char delimiter = ',';
  bool quotes = true;   ///< Whether double quotes may surround a field.
  std::string missing;  ///< A field that counts as empty.
  Dims columns;         ///< The ones to give, rising; by default, all.
};

/// A value shaped like `records` for each column. Its entry of `defaults` gives its type, and
/// stands in for an empty field. One without elements makes the column required.
std::vector<Value> decode_csv(const Operand& records, const std::vector<Operand>& defaults,
                              const CsvOptions& options = {}, const Name& name = {});

}  // namespace shardloop
