// Ops that read numbers out of strings, and their inverses.

#include <algorithm>
#include <cstring>

#include "graph/type_error.h"
#include "io/tensor_proto.h"
#include "io/text_fields.h"
#include "ops/host_rules.h"
#include "shardloop/parsing.h"

namespace shardloop {
namespace ops {
namespace {

constexpr TypeSet kWrittenNumbers = kIndices | TypeSet{DType::kFloat32, DType::kFloat64};

DType raw_type(const OpUse& op) {
  const DType dtype = dtype_attr(op, "out_type", graph::kHeld);
  if (dtype == DType::kString) graph::mistyped("'out_type' cannot be string");
  return dtype;
}

// How many numbers `length` bytes hold.
std::int64_t raw_count(DType dtype, std::int64_t length) {
  const auto size = static_cast<std::int64_t>(size_of(dtype));
  if (length % size != 0) {
    invalid("{} bytes are not a multiple of {}, the size of {}", length, size, dtype);
  }
  return length / size;
}

// Each string is cut, or filled with zeros, to `length` bytes.
Tensors decode_raw_rows(const OpUse& op, const Tensor& input, std::int64_t length) {
  const DType dtype = raw_type(op);
  Tensor result =
      uninitialized_tensor(dtype, concatenate(input.shape(), {raw_count(dtype, length)}));
  std::byte* out = result.bytes();
  for (const std::string& text : texts(input)) {
    const std::int64_t kept = std::min(length, std::ssize(text));
    std::memcpy(out, text.data(), kept);
    std::memset(out + kept, 0, length - kept);
    out += length;
  }
  const bool complex = dtype == DType::kComplex64 || dtype == DType::kComplex128;
  const std::size_t unit = size_of(dtype) / (complex ? 2 : 1);
  if (!op.attr<bool>("little_endian")) {
    for (std::byte* at = result.bytes(); at < out; at += unit) std::reverse(at, at + unit);
  }
  if (dtype == DType::kBool) {
    // A bool's byte may be nothing but 0 or 1.
    for (std::byte* at = result.bytes(); at < out; ++at) {
      *at = *at == std::byte{0} ? std::byte{0} : std::byte{1};
    }
  }
  return {result};
}

Tensors decode_equal_strings(const OpUse& op, const Tensors& in) {
  const std::span<const std::string> strings = texts(in[0]);
  for (std::size_t i = 1; i < strings.size(); ++i) {
    if (strings[i].size() == strings[0].size()) continue;
    invalid("string {} has {} bytes, but the first has {}; 'fixed_length' would make them equal", i,
            strings[i].size(), strings[0].size());
  }
  return decode_raw_rows(op, in[0], strings.empty() ? 0 : std::ssize(strings[0]));
}

ValueInfos infer_csv(const OpUse& op) {
  const Dims& selected = op.attr<Dims>("select_cols");
  if (op.attr<std::string>("field_delim").size() != 1) invalid("'field_delim' must be one byte");
  if (op.input_count() == 1) invalid("'record_defaults' needs an entry for each column");
  if (!selected.empty() && std::ssize(selected) != op.input_count() - 1) {
    invalid("'select_cols' names {} columns, but there are {} defaults", selected.size(),
            op.input_count() - 1);
  }
  if (std::ranges::adjacent_find(selected, std::greater_equal()) != selected.end() ||
      (!selected.empty() && selected[0] < 0)) {
    invalid("'select_cols' must rise strictly from 0 or more, but is {}", to_string(selected));
  }
  ValueInfos outputs;
  for (int i = 1; i < op.input_count(); ++i) {
    op.expect_rank(i, 0, 1);
    if (op.shape(i).elements() > 1) invalid("default {} has shape {}", i - 1, op.shape(i));
    outputs.push_back({op.dtype(i), op.shape(0)});
  }
  return outputs;
}

Tensors decode_csv_records(const OpUse& op, const Tensors& in) {
  const Dims& selected = op.attr<Dims>("select_cols");
  const auto& missing = op.attr<std::string>("na_value");
  const char delimiter = op.attr<std::string>("field_delim")[0];
  const bool quotes = op.attr<bool>("use_quote_delim");
  Tensors columns(in.size() - 1);
  for (std::size_t i = 0; i < columns.size(); ++i) {
    columns[i] = uninitialized_tensor(in[i + 1].dtype(), in[0].shape());
  }
  const auto store = [&](std::string_view field, std::size_t column, std::int64_t row) {
    Tensor& out = columns[column];
    const Tensor& fallback = in[column + 1];
    if (!field.empty() && field != missing) {
      io::store_text(field, out, row);
    } else if (fallback.size() == 0) {
      invalid("it is required, but is empty");
    } else {
      copy_elements(out.dtype(), out.bytes() + row * size_of(out.dtype()), fallback.bytes(), 1);
    }
  };
  for (std::int64_t row = 0; row < in[0].size(); ++row) {
    io::CsvFields fields(texts(in[0])[row], delimiter, quotes);
    std::int64_t seen = 0;
    std::size_t kept = 0;
    try {
      for (; selected.empty() || kept < selected.size(); ++seen) {
        const std::optional<std::string_view> field = fields.next();
        if (!field) break;
        if (kept == columns.size() || (!selected.empty() && selected[kept] != seen)) continue;
        store(*field, kept++, row);
      }
    } catch (const InvalidArgumentError& error) {
      throw_with_context(error, fmt::format("field {} of record {}", seen, row));
    }
    const std::int64_t wanted = selected.empty() ? std::ssize(columns) : selected.back() + 1;
    if (seen != wanted) invalid("record {} has {} fields, but {} are expected", row, seen, wanted);
  }
  return columns;
}

void define_raw_ops(OpTable& table) {
  const std::vector<graph::AttrDef> attrs{required("out_type", DType::kUInt8),
                                          {"little_endian", true}};
  table.push_back({
      .name = "DecodeRaw",
      .inputs = {text_input("bytes")},
      .attrs = attrs,
      .infer = [](const OpUse& op) -> ValueInfos {
        return {{raw_type(op), concatenate(op.shape(0), {kUnknown})}};
      },
      .gradient = no_gradient,
      .host = decode_equal_strings,
  });
  table.push_back({
      .name = "DecodePaddedRaw",
      .inputs = {text_input("input_bytes"), own_type("fixed_length", kIndices)},
      .attrs = attrs,
      .infer = [](const OpUse& op) -> ValueInfos {
        const std::optional<std::int64_t> length = op.integer(1);
        if (length && *length <= 0) invalid("'fixed_length' cannot be {}", *length);
        const std::int64_t count = length ? raw_count(raw_type(op), *length) : kUnknown;
        return {{raw_type(op), concatenate(op.shape(0), {count})}};
      },
      .gradient = no_gradient,
      .host = [](const OpUse& op,
                 const Tensors& in) { return decode_raw_rows(op, in[0], *op.integer(1)); },
  });
}

void define_tensor_proto_ops(OpTable& table) {
  table.push_back({
      .name = "SerializeTensor",
      .inputs = {{"tensor", graph::kHeld}},
      .infer = [](const OpUse&) -> ValueInfos { return {{DType::kString, {}}}; },
      .gradient = no_gradient,
      .host = [](const OpUse&, const Tensors& in) -> Tensors {
        using enum io::TensorEncoding;
        const bool strings = in[0].dtype() == DType::kString;
        return {Tensor::scalar(io::serialize_tensor(in[0], strings ? kListed : kPacked))};
      },
  });
  table.push_back({
      .name = "ParseTensor",
      .inputs = {text_input("serialized")},
      .attrs = {required("out_type", DType::kFloat32)},
      .infer = [](const OpUse& op) -> ValueInfos {
        op.expect_rank(0, 0);
        return {{dtype_attr(op, "out_type", graph::kHeld), Shape::unknown()}};
      },
      .gradient = no_gradient,
      .host = [](const OpUse& op, const Tensors& in) -> Tensors {
        const Tensor parsed = io::parse_tensor(texts(in[0])[0]);
        const DType wanted = op.attr<DType>("out_type");
        if (parsed.dtype() != wanted) invalid("the tensor is {}, not {}", parsed.dtype(), wanted);
        return {parsed};
      },
  });
}

}  // namespace

void define_decoding_ops(OpTable& table) {
  define_raw_ops(table);
  define_tensor_proto_ops(table);
  table.push_back({
      .name = "DecodeCSV",
      .inputs = {text_input("records"),
                 list_of("record_defaults", kWrittenNumbers | TypeSet{DType::kString}, false)},
      .attrs = {{"field_delim", ","},
                {"use_quote_delim", true},
                {"na_value", ""},
                {"select_cols", Dims()}},
      .infer = infer_csv,
      .gradient = no_gradient,
      .host = decode_csv_records,
  });
  table.push_back({
      .name = "StringToNumber",
      .inputs = {text_input("string_tensor")},
      .attrs = {{"out_type", DType::kFloat32}},
      .infer = [](const OpUse& op) -> ValueInfos {
        return {{dtype_attr(op, "out_type", kWrittenNumbers), op.shape(0)}};
      },
      .gradient = no_gradient,
      .host = [](const OpUse& op, const Tensors& in) -> Tensors {
        Tensor result(op.attr<DType>("out_type"), in[0].shape());
        for (std::int64_t i = 0; i < result.size(); ++i) io::store_text(texts(in[0])[i], result, i);
        return {result};
      },
  });
  table.push_back({
      .name = "EncodeBase64",
      .inputs = {text_input("input")},
      .attrs = {{"pad", false}},
      .infer = like_first_input,
      .gradient = no_gradient,
      .host =
          [](const OpUse& op, const Tensors& in) {
            const bool pad = op.attr<bool>("pad");
            return map_texts(in[0],
                             [&](const std::string& x) { return io::encode_base64(x, pad); });
          },
  });
  table.push_back({
      .name = "DecodeBase64",
      .inputs = {text_input("input")},
      .infer = like_first_input,
      .gradient = no_gradient,
      .host =
          [](const OpUse&, const Tensors& in) {
            return map_texts(in[0], [](const std::string& x) { return io::decode_base64(x); });
          },
  });
}

}  // namespace ops

Value decode_raw(const Operand& bytes, DType dtype, const Name& name) {
  return ops::call("DecodeRaw", {bytes}, {{"out_type", dtype}}, name);
}

std::vector<Value> decode_csv(const Operand& records, const std::vector<Operand>& defaults,
                              const CsvOptions& options, const Name& name) {
  ops::Operands inputs{records};
  inputs.insert(inputs.end(), defaults.begin(), defaults.end());
  const Attrs attrs{{"field_delim", std::string(1, options.delimiter)},
                    {"use_quote_delim", options.quotes},
                    {"na_value", options.missing},
                    {"select_cols", options.columns}};
  return ops::call_in(ops::graph_of(inputs), "DecodeCSV", inputs, attrs, name).outputs();
}

}  // namespace shardloop
