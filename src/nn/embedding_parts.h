#pragma once

// The pieces of `embeddings::Tables`, which an estimator puts together in another way.

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "shardloop/embedding.h"

namespace shardloop::embeddings {

/// Throws UnimplementedError for more.
void expect_one_host(int hosts);
void check_update(const Update& update);
void check_options(const Options& options);

/// Its position in `options.tables`.
std::size_t table_index(const Options& options, std::string_view name);

/// A variable of a table's shape.
struct TablePart {
  /// What follows the table's name, such as "/Adagrad". Empty for the table itself.
  std::string_view suffix;
  /// A slot's first value.
  double initial = 0;
};

/// The table, and then its slots.
std::vector<TablePart> parts_of(const Rule& rule);
Variable make_part(const Graph& graph, const Table& table, const TablePart& part);

/// A lookup of `batch` examples, as yet without activations. `given` holds the indices, values and
/// dense shape of the ids, and the weights if there are any. If the batch `may_be_short`, the
/// lengths are as many as its examples, and the other bags are empty.
Lookup pack(const Options& options, const Feature& feature, const std::vector<Value>& given,
            std::int64_t batch, bool may_be_short = false);

/// The op that reads the rows of `bags`, whose first input is `table`, a variable's handle.
Operation sum_bags(const Value& table, const std::vector<Value>& bags);
/// Its output, with an axis for positions if the feature is a sequence.
Value as_activations(const Feature& feature, const Operation& sums);

/// As `Tables::apply_gradients`. `variables` has the parts of each table.
Operation update_tables(const Options& options, const std::vector<std::vector<Variable>>& variables,
                        const std::vector<Lookup>& lookups, const std::vector<Value>& gradients);

}  // namespace shardloop::embeddings
