#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "shardloop/graph.h"
#include "shardloop/operand.h"

namespace shardloop {

struct VocabularyOptions {
  /// Words that are not in the file are hashed to this many further ids. With none, they give -1.
  std::int64_t buckets = 0;
  std::optional<std::int64_t> size;  ///< How many lines to read; by default, all.
};

/// A map from keys (int32, int64 or string) to values, which each session holds for itself. This is
/// a cheap handle. Runs on any number of threads may use a table at once.
class LookupTable {
 public:
  /// A table that never changes. Until `tables_initializer` has run, using it is a
  /// FailedPreconditionError, as is a key that is given two values.
  static LookupTable of(const Graph& graph, const Operand& keys, const Operand& values,
                        const Operand& fallback, const Name& name = {});
  /// The same, from each line of a text file to its number as int64, counted from 0.
  static LookupTable vocabulary(const Graph& graph, const std::string& path,
                                const VocabularyOptions& options = {}, const Name& name = {});
  /// A table that starts empty and can change. Values have the type and shape of `fallback`.
  static LookupTable changeable(const Graph& graph, DType key_type, const Operand& fallback,
                                const Name& name = {});

  /// The value of each key, or else the fallback.
  Value lookup(const Operand& keys, const Name& name = {}) const;
  /// The number of keys and buckets, as int64.
  Value size(const Name& name = {}) const;
  /// These fail the run unless the table is changeable.
  Operation insert(const Operand& keys, const Operand& values, const Name& name = {}) const;
  Operation remove(const Operand& keys, const Name& name = {}) const;

 private:
  LookupTable(const Graph& graph, std::string_view type, DType key_type, Value fallback,
              const Name& name);

  Value handle_;
  Value fallback_;
  DType key_type_;
  std::int64_t buckets_ = 0;
};

/// Fills every unchanging table that the graph has so far. Running it again does no harm.
Operation tables_initializer(const Graph& graph, const Name& name = {});

}  // namespace shardloop
