#pragma once

#include <cstdint>
#include <functional>
#include <shared_mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "graph/resources.h"
#include "shardloop/tensor.h"

namespace shardloop::ops {

/// What a table's handle says about it. The handle is a string, which also names its resource.
struct TableKind {
  static TableKind of(std::string_view handle);
  std::string handle() const;

  bool changeable = false;
  DType key_type = DType::kString;
  DType value_type = DType::kInt64;
  Shape value_shape;
  std::string_view name;
};

/// The contents of a lookup table. The caller checks types and shapes against the TableKind.
class HashTable final : public graph::Resource {
 public:
  /// For a table that never changes: it is filled wholly or not at all. Filling it again with the
  /// same entries does nothing.
  void initialize(const TableKind& kind, const Tensor& keys, const Tensor& values);
  bool is_initialized() const;

  void insert(const TableKind& kind, const Tensor& keys, const Tensor& values, bool replace_all);
  void remove(const Tensor& keys);

  /// `fallback` is one value, or one for each key.
  Tensor find(const TableKind& kind, const Tensor& keys, const Tensor& fallback) const;
  std::int64_t size() const;
  /// The keys and their values.
  std::pair<Tensor, Tensor> entries(const TableKind& kind) const;

 private:
  struct KeyHash : std::hash<std::string_view> {
    using is_transparent = void;
  };
  using Rows = std::unordered_map<std::string, std::int64_t, KeyHash, std::equal_to<>>;

  std::int64_t spare_row(const TableKind& kind);

  mutable std::shared_mutex mutex_;
  Rows rows_;  // From a key's bytes to its row of `values_`.
  Tensor values_;
  Dims spare_rows_;
};

}  // namespace shardloop::ops
