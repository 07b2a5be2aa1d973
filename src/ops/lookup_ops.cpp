// Lookup tables. The op that stands for one is pure, and gives a handle. The others are effects.

#include <algorithm>
#include <atomic>
#include <memory>

#include "graph/build.h"
#include "graph/scopes.h"
#include "graph/type_error.h"
#include "io/line_reader.h"
#include "io/text_fields.h"
#include "ops/handle_ops.h"
#include "ops/hash_table.h"
#include "ops/host_rules.h"
#include "ops/lookup_ops.h"
#include "shardloop/lookup.h"
#include "shardloop/strings.h"

namespace shardloop {
namespace ops {
namespace {

constexpr TypeSet kTableKeys = kIndices | TypeSet{DType::kString};
// In place of a column of a text file.
constexpr std::int64_t kWholeLine = -2;
constexpr std::int64_t kLineNumber = -1;

// The table whose handle is an op's first input.
struct OpenTable {
  OpenTable(const OpUse& op, const Tensors& in)
      : kind(TableKind::of(texts(in[0])[0])),
        entries(op.run().resources().get<HashTable>(texts(in[0])[0])) {}

  void expect_type(std::string_view what, DType given, DType wanted) const {
    if (given == wanted) return;
    invalid("table '{}' has {} {}, not {}", kind.name, wanted, what, given);
  }

  void expect_entries(const Tensor& keys, const Tensor& values) const {
    expect_type("keys", keys.dtype(), kind.key_type);
    expect_type("values", values.dtype(), kind.value_type);
    const Shape wanted = concatenate(keys.shape(), kind.value_shape);
    if (values.shape() != wanted)
      invalid("Expected shape {} for values, got {}", wanted, values.shape());
  }

  void expect_changeable(bool wanted = true) const {
    if (kind.changeable == wanted) return;
    invalid("table '{}' is {}changeable, and so has no such op", kind.name, wanted ? "not " : "");
  }

  void expect_ready() const {
    if (kind.changeable || entries->is_initialized()) return;
    fail(ErrorCode::kFailedPrecondition,
         "Table not initialized: '{}'; run its initializer, or tables_initializer, first",
         kind.name);
  }

  TableKind kind;
  std::shared_ptr<HashTable> entries;
};

void define_table(OpTable& table, std::string_view name, bool changeable, bool shaped) {
  table.push_back({
      .name = name,
      .attrs = {{"container", ""},
                required("shared_name", ""),
                {"use_node_name_sharing", false},
                required("key_dtype", DType::kString),
                required("value_dtype", DType::kInt64)},
      .infer = [shaped](const OpUse& op) -> ValueInfos {
        dtype_attr(op, "key_dtype", kTableKeys);
        dtype_attr(op, "value_dtype", kTensors);
        resource_name(op);
        if (shaped && !op.attr<Shape>("value_shape").is_static()) {
          invalid("'value_shape' must be known, but is {}", op.attr<Shape>("value_shape"));
        }
        return {{DType::kString, {}}};
      },
      .gradient = no_gradient,
      .host = [=](const OpUse& op, const Tensors&) -> Tensors {
        const std::string shared = resource_name(op);
        const TableKind kind{changeable, op.attr<DType>("key_dtype"), op.attr<DType>("value_dtype"),
                             shaped ? op.attr<Shape>("value_shape") : Shape(), shared};
        return {Tensor::scalar(kind.handle())};
      },
  });
  if (shaped) table.back().attrs.push_back({"value_shape", Shape()});
}

Tensors find_in_table(const OpUse& op, const Tensors& in) {
  const OpenTable table(op, in);
  const Shape& shape = table.kind.value_shape;
  table.expect_type("keys", in[1].dtype(), table.kind.key_type);
  table.expect_type("values", in[2].dtype(), table.kind.value_type);
  if (in[2].shape() != shape && in[2].shape() != concatenate(in[1].shape(), shape)) {
    invalid("Expected shape {} for the default value, got {}", shape, in[2].shape());
  }
  table.expect_ready();
  return {table.entries->find(table.kind, in[1], in[2])};
}

Tensors import_into_table(const OpUse& op, const Tensors& in) {
  const OpenTable table(op, in);
  table.expect_entries(in[1], in[2]);
  if (table.kind.changeable) {
    table.entries->insert(table.kind, in[1], in[2], true);
  } else {
    table.entries->initialize(table.kind, in[1], in[2]);
  }
  return {};
}

ValueInfos infer_table_from_file(const OpUse& op) {
  op.expect_rank(1, 0);
  if (op.attr<std::string>("delimiter").size() != 1) invalid("'delimiter' must be one byte");
  for (const char* column : {"key_index", "value_index"}) {
    const auto index = op.attr<std::int64_t>(column);
    if (index < kWholeLine) invalid("'{}' cannot be {}", column, index);
  }
  const auto size = op.attr<std::int64_t>("vocab_size");
  if (size < -1) invalid("'vocab_size' cannot be {}", size);
  return {};
}

Tensor table_column(const OpUse& op, const std::vector<std::string>& lines, std::int64_t index,
                    DType dtype, const std::string& path) {
  const char delimiter = op.attr<std::string>("delimiter")[0];
  const auto offset = op.attr<std::int64_t>("offset");
  Tensor column(dtype, {std::ssize(lines)});
  for (std::int64_t row = 0; row < column.size(); ++row) {
    try {
      std::string_view text = lines[row];
      for (std::int64_t skipped = 0; skipped < index; ++skipped) {
        const std::size_t end = text.find(delimiter);
        if (end == std::string_view::npos) invalid("there is no column {}", index);
        text.remove_prefix(end + 1);
      }
      if (index == kLineNumber) {
        column.data<std::int64_t>()[row] =
            static_cast<std::int64_t>(static_cast<std::uint64_t>(offset) + row);
      } else {
        io::store_text(index < 0 ? text : text.substr(0, text.find(delimiter)), column, row);
      }
    } catch (const InvalidArgumentError& error) {
      throw_with_context(error, fmt::format("{}, line {}", path, row + 1));
    }
  }
  return column;
}

Tensors fill_table_from_file(const OpUse& op, const Tensors& in) {
  constexpr std::size_t kLinesBetweenPolls = 4096;
  const OpenTable table(op, in);
  table.expect_changeable(false);
  if (table.entries->is_initialized()) return {};
  const std::string& path = texts(in[1])[0];
  const auto size = op.attr<std::int64_t>("vocab_size");
  std::vector<std::string> lines;
  for (io::LineReader reader(path); std::ssize(lines) != size;) {
    const std::optional<std::string_view> line = reader.next();
    if (!line) break;
    if (line->empty()) invalid("{}, line {}: it is empty", path, reader.count());
    lines.emplace_back(*line);
    if (lines.size() % kLinesBetweenPolls == 0) op.run().poll();
  }
  if (std::ssize(lines) < size) {
    invalid("{}: 'vocab_size' is {}, but there are {} lines", path, size, lines.size());
  }
  const auto column = [&](const char* index, DType dtype) {
    return table_column(op, lines, op.attr<std::int64_t>(index), dtype, path);
  };
  table.entries->initialize(table.kind, column("key_index", table.kind.key_type),
                            column("value_index", table.kind.value_type));
  return {};
}

}  // namespace

void define_lookup_ops(OpTable& table) {
  define_table(table, "HashTableV2", false, false);
  define_table(table, "MutableHashTableV2", true, false);
  define_table(table, "MutableHashTableOfTensorsV2", true, true);
  const HandleUsers define(table, "table_handle");
  const InputDef keys = own_type("keys", kTableKeys);
  const InputDef values = own_type("values", kTensors);
  define(
      "LookupTableFindV2", {keys, own_type("default_value", kTensors)},
      [](const OpUse& op) -> ValueInfos {
        // Any other default may be one value with a shape, or a value for each key.
        return {{op.dtype(2), op.shape(2) == Shape() ? op.shape(1) : Shape::unknown()}};
      },
      find_in_table);
  define("LookupTableImportV2", {keys, values}, no_outputs, import_into_table);
  define("InitializeTableV2", {keys, values}, no_outputs, import_into_table);
  define("InitializeTableFromTextFileV2", {text_input("filename")}, infer_table_from_file,
         fill_table_from_file,
         {required("key_index", kWholeLine),
          required("value_index", kLineNumber),
          {"vocab_size", std::int64_t{-1}},
          {"delimiter", "\t"},
          {"offset", std::int64_t{0}}});
  define("LookupTableInsertV2", {keys, values}, no_outputs, [](const OpUse& op, const Tensors& in) {
    const OpenTable open(op, in);
    open.expect_changeable();
    open.expect_entries(in[1], in[2]);
    open.entries->insert(open.kind, in[1], in[2], false);
    return Tensors();
  });
  define("LookupTableRemoveV2", {keys}, no_outputs, [](const OpUse& op, const Tensors& in) {
    const OpenTable open(op, in);
    open.expect_changeable();
    open.expect_type("keys", in[1].dtype(), open.kind.key_type);
    open.entries->remove(in[1]);
    return Tensors();
  });
  define(
      "LookupTableSizeV2", {}, [](const OpUse&) -> ValueInfos { return {{DType::kInt64, {}}}; },
      [](const OpUse& op, const Tensors& in) -> Tensors {
        return {Tensor::scalar(OpenTable(op, in).entries->size())};
      });
  define(
      "LookupTableExportV2", {},
      [](const OpUse& op) -> ValueInfos {
        return {{dtype_attr(op, "Tkeys", kTableKeys), {kUnknown}},
                {dtype_attr(op, "Tvalues", kTensors), Shape::unknown()}};
      },
      [](const OpUse& op, const Tensors& in) -> Tensors {
        const OpenTable open(op, in);
        open.expect_type("keys", op.attr<DType>("Tkeys"), open.kind.key_type);
        open.expect_type("values", op.attr<DType>("Tvalues"), open.kind.value_type);
        open.expect_ready();
        const auto [all_keys, all_values] = open.entries->entries(open.kind);
        return {all_keys, all_values};
      },
      {required("Tkeys", DType::kString), required("Tvalues", DType::kInt64)});
}

std::string fresh_table_name(std::string_view stem) {
  static std::atomic<std::int64_t> count{0};
  return fmt::format("{}_{}", stem, ++count);
}

Value with_hashed_ids(const Value& ids, const Value& missing, const Value& buckets,
                      const Value& size) {
  return select(equal(ids, missing), buckets + size, ids);
}

}  // namespace ops

LookupTable::LookupTable(const Graph& graph, std::string_view type, DType key_type, Value fallback,
                         const Name& name)
    : fallback_(std::move(fallback)), key_type_(key_type) {
  Attrs attrs{{"shared_name", ops::fresh_table_name(name.text.empty() ? "hash_table" : name.text)},
              {"key_dtype", key_type},
              {"value_dtype", fallback_.dtype()}};
  if (type == "MutableHashTableOfTensorsV2") attrs["value_shape"] = fallback_.shape();
  handle_ = ops::call_in(graph, type, {}, std::move(attrs), name, "hash_table").output(0);
}

LookupTable LookupTable::of(const Graph& graph, const Operand& keys, const Operand& values,
                            const Operand& fallback, const Name& name) {
  const Value all_keys = ops::to_value(graph, keys);
  const Value all_values = ops::to_value(graph, values);
  LookupTable table(graph, "HashTableV2", all_keys.dtype(),
                    ops::to_value(graph, fallback, all_values.dtype()), name);
  add_op(graph, "LookupTableImportV2", {table.handle_, all_keys, all_values});
  return table;
}

LookupTable LookupTable::vocabulary(const Graph& graph, const std::string& path,
                                    const VocabularyOptions& options, const Name& name) {
  if (options.buckets < 0) invalid("a vocabulary cannot have {} buckets", options.buckets);
  LookupTable table(graph, "HashTableV2", DType::kString, constant(graph, -1, DType::kInt64), name);
  table.buckets_ = options.buckets;
  const Value file = constant(graph, Tensor::scalar(path), "asset_filepath");
  graph.add_to_collection("asset_filepaths", file);
  add_op(graph, "InitializeTableFromTextFileV2", {table.handle_, file},
         {{"key_index", ops::kWholeLine},
          {"value_index", ops::kLineNumber},
          {"vocab_size", options.size.value_or(-1)}});
  return table;
}

LookupTable LookupTable::changeable(const Graph& graph, DType key_type, const Operand& fallback,
                                    const Name& name) {
  const Value value = ops::to_value(graph, fallback);
  return LookupTable(
      graph, value.shape() == Shape() ? "MutableHashTableV2" : "MutableHashTableOfTensorsV2",
      key_type, value, name);
}

Value LookupTable::lookup(const Operand& keys, const Name& name) const {
  const graph::CallScope scope(handle_.graph(), name, "Lookup");
  const Value given = ops::to_value(handle_.graph(), keys, key_type_);
  if (given.dtype() != key_type_) {
    graph::mistyped("{}: the table has {} keys, not {}", scope.describe(), key_type_,
                    given.dtype());
  }
  Value found = ops::call("LookupTableFindV2", {handle_, given, fallback_});
  graph::refine_shape(graph::Access::edge(found), concatenate(given.shape(), fallback_.shape()));
  if (buckets_ == 0) return found;
  return ops::with_hashed_ids(found, fallback_, hash_bucket(given, buckets_),
                              ops::call("LookupTableSizeV2", {handle_}));
}

Value LookupTable::size(const Name& name) const {
  const Value keys = ops::call("LookupTableSizeV2", {handle_}, {}, name);
  return buckets_ == 0 ? keys : keys + buckets_;
}

Operation LookupTable::insert(const Operand& keys, const Operand& values, const Name& name) const {
  const Graph graph = handle_.graph();
  return ops::call_in(graph, "LookupTableInsertV2",
                      {handle_, ops::to_value(graph, keys, key_type_),
                       ops::to_value(graph, values, fallback_.dtype())},
                      {}, name);
}

Operation LookupTable::remove(const Operand& keys, const Name& name) const {
  const Graph graph = handle_.graph();
  return ops::call_in(graph, "LookupTableRemoveV2",
                      {handle_, ops::to_value(graph, keys, key_type_)}, {}, name);
}

Operation tables_initializer(const Graph& graph, const Name& name) {
  std::vector<Operation> found;
  for (const Operation& op : graph.operations()) {
    const bool fills =
        op.type().starts_with("InitializeTable") || op.type() == "LookupTableImportV2";
    if (fills && graph::Access::node(op).region == nullptr &&
        op.inputs()[0].op().type() == "HashTableV2") {
      found.push_back(op);
    }
  }
  return group(graph, found, name.text.empty() ? Name("init_all_tables", name.where) : name);
}

}  // namespace shardloop
