#pragma once

// Reads features out of serialised Example and SequenceExample messages. It takes whatever
// protobuf takes, with the same meaning, but builds no message and skips features not asked for.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "shardloop/tensor.h"

namespace shardloop::io {

/// One feature to read. It refers to the caller's memory.
struct FeatureRequest {
  std::string_view key;
  DType dtype = DType::kInt64;  ///< int64, float32 or string.
  /// Null for a sparse result. Outside feature lists, the first size may be unknown.
  const Shape* shape = nullptr;
  /// For a dense feature outside feature lists. Where the shape is known, it stands in for a
  /// missing feature, which is an error if this has no elements. Otherwise it is one element, which
  /// pads the shorter examples.
  const Tensor* fallback = nullptr;
  /// For a dense feature list: whether a missing one counts as empty.
  bool may_be_missing = false;
};

/// Serialised messages: a string scalar, or a vector, which gives the results a first axis.
struct ExampleBatch {
  const Tensor& serialized;
  std::span<const std::string> names;  ///< For errors: none, or one each.
};

struct FeatureColumn {
  Tensor values;
  Tensor indices;  ///< If sparse.
  Tensor sizes;    ///< If sparse, the dense shape. For a dense feature list, the lengths.
};

/// The features of Examples, or the contexts of SequenceExamples: a column for each request.
/// Faults are InvalidArgumentErrors that name the feature and the example.
std::vector<FeatureColumn> parse_features(const ExampleBatch& batch,
                                          std::span<const FeatureRequest> requests);

/// The feature lists of SequenceExamples. Dense ones are padded with zeros or empty strings.
std::vector<FeatureColumn> parse_feature_lists(const ExampleBatch& batch,
                                               std::span<const FeatureRequest> requests);

}  // namespace shardloop::io
