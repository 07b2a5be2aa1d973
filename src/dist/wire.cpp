#include "dist/wire.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "core/dtypes.h"
#include "core/errors.h"
#include "core/tensors.h"
#include "io/coding.h"
#include "ops/table.h"

namespace shardloop::dist {
namespace {

using compiler::RemoteOp;
using compiler::RemoteProgram;

constexpr std::uint64_t kWireVersion = 1;
constexpr std::size_t kMostWireOps = 100'000;

enum class AttrKind : std::uint8_t { kBool, kInteger, kReal, kDType, kTensor, kShape };

class WireWriter {
 public:
  void number(std::uint64_t value) { io::append_varint(bytes_, value); }

  void text(std::string_view value) {
    number(value.size());
    bytes_ += value;
  }

  template <class List>
  void numbers(const List& values) {
    number(values.size());
    for (const auto value : values) number(value);
  }

  void tensors(const std::vector<Tensor>& values) {
    std::size_t room = bytes_.size() + 16;
    for (const Tensor& value : values) room += 32 + value.size() * size_of(value.dtype());
    bytes_.reserve(room);
    number(values.size());
    for (const Tensor& value : values) tensor(value);
  }

  void tensor(const Tensor& value) {
    number(static_cast<std::uint64_t>(value.dtype()));
    numbers(value.shape().dims());
    if (value.dtype() == DType::kString) {
      for (const std::string& element : value.data<std::string>()) text(element);
    } else if (value.size() > 0) {
      bytes_ += io::as_text(value.bytes(), value.size() * size_of(value.dtype()));
    }
  }

  void attribute(const std::string& name, const Attr& value) {
    const auto start = [&](AttrKind kind) {
      text(name);
      number(static_cast<std::uint64_t>(kind));
    };
    if (const auto* flag = std::get_if<bool>(&value)) {
      start(AttrKind::kBool);
      number(*flag ? 1 : 0);
    } else if (const auto* integer = std::get_if<std::int64_t>(&value)) {
      start(AttrKind::kInteger);
      number(*integer);
    } else if (const auto* real = std::get_if<double>(&value)) {
      start(AttrKind::kReal);
      number(std::bit_cast<std::uint64_t>(*real));
    } else if (const auto* dtype = std::get_if<DType>(&value)) {
      start(AttrKind::kDType);
      number(static_cast<std::uint64_t>(*dtype));
    } else if (const auto* constant = std::get_if<Tensor>(&value)) {
      start(AttrKind::kTensor);
      tensor(*constant);
    } else if (const auto* shape = std::get_if<Shape>(&value)) {
      start(AttrKind::kShape);
      numbers(shape->dims());
    } else {
      fail(ErrorCode::kUnimplemented, "the attribute '{}' cannot be sent to another task", name);
    }
  }

  std::string take() { return std::move(bytes_); }

 private:
  std::string bytes_;
};

class WireReader {
 public:
  explicit WireReader(std::string_view bytes) : rest_(bytes) {}

  std::uint64_t number() {
    const std::optional<std::uint64_t> value = io::take_varint(rest_);
    expect(value.has_value(), "it is cut short");
    return *value;
  }

  std::size_t number_below(std::uint64_t limit) {
    const std::uint64_t value = number();
    expect(value < limit, "a number is out of range");
    return value;
  }

  std::string_view text() { return take(number()); }

  std::vector<int> positions_below(std::size_t limit) {
    std::vector<int> positions(number_below(std::min(rest_.size(), kMostWireOps)));
    for (int& position : positions) position = static_cast<int>(number_below(limit));
    return positions;
  }

  std::vector<Tensor> tensors() {
    std::vector<Tensor> values(number_below(std::min(rest_.size(), kMostWireOps)));
    for (Tensor& value : values) value = tensor();
    return values;
  }

  Attr attribute() {
    switch (static_cast<AttrKind>(number_below(static_cast<int>(AttrKind::kShape) + 1))) {
      case AttrKind::kBool: return number_below(2) != 0;
      case AttrKind::kInteger: return static_cast<std::int64_t>(number());
      case AttrKind::kReal: return std::bit_cast<double>(number());
      case AttrKind::kDType: return dtype();
      case AttrKind::kTensor: return tensor();
      default: return shape();
    }
  }

  void finish() const { expect(rest_.empty(), "bytes are left over"); }

  static void expect(bool holds, std::string_view otherwise) {
    if (!holds) invalid("a message between tasks is not sound: {}", otherwise);
  }

 private:
  std::string_view take(std::uint64_t size) {
    expect(size <= rest_.size(), "it is cut short");
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  DType dtype() {
    const auto found = dtype_of_number(static_cast<std::int64_t>(number_below(256)));
    expect(found.has_value() && *found != DType::kResource, "a type is unknown");
    return *found;
  }

  Shape shape() {
    Dims dims(number_below(Shape::kMaxRank + 1));
    for (std::int64_t& size : dims) size = static_cast<std::int64_t>(number_below(1ULL << 56U));
    return dims;
  }

  Tensor tensor() {
    const DType type = dtype();
    const Shape sizes = shape();
    if (type == DType::kString) {
      expect(sizes.elements() <= std::ssize(rest_), "it is cut short");
      Tensor strings(type, sizes);
      for (std::string& element : strings.data<std::string>()) element = text();
      return strings;
    }
    const std::string_view bytes = take(sizes.elements() * size_of(type));
    const auto is_bool = [](char byte) { return byte == 0 || byte == 1; };
    expect(type != DType::kBool || std::ranges::all_of(bytes, is_bool), "a bool is not 0 or 1");
    Tensor value = uninitialized_tensor(type, sizes);
    if (!bytes.empty()) std::memcpy(value.bytes(), bytes.data(), bytes.size());
    return value;
  }

  std::string_view rest_;
};

// Nothing here calls code, opens a file or keeps other state than variables.
bool peers_may_ask_for(const graph::OpDef& def) {
  for (const std::string_view name :
       {"VarHandleOp", "Placeholder", "Const", "UnsortedSegmentSum"}) {
    if (def.name == name) return true;
  }
  if (def.host || def.effect || def.random || def.queue_use != 0) return false;
  return compiler::is_update_arithmetic(def) ||
         (!def.inputs.empty() && graph::is_state(def.inputs[0].role));
}

RemoteOp read_wire_op(WireReader& reader, std::size_t position) {
  const std::string_view type = reader.text();
  RemoteOp op{.def = &ops::find_op(type.substr(0, 256)), .name = std::string(reader.text())};
  if (!peers_may_ask_for(*op.def)) {
    fail(ErrorCode::kPermissionDenied, "a task does not run {} for another", type);
  }
  for (std::size_t left = reader.number_below(op.def->attrs.size() + 1); left > 0; --left) {
    std::string name(reader.text());
    op.attrs[std::move(name)] = reader.attribute();
  }
  op.inputs = reader.positions_below(position);
  op.after = static_cast<int>(reader.number_below(position + 1)) - 1;
  return op;
}

}  // namespace

std::string encode(const Request& request) {
  WireWriter writer;
  writer.number(kWireVersion);
  writer.text(request.task);
  writer.number(request.life);
  writer.number(request.sender);
  writer.number(request.sequence);
  writer.text(request.program);
  writer.tensors(request.arguments);
  return writer.take();
}

Request decode_request(std::string_view bytes) {
  WireReader reader(bytes);
  WireReader::expect(reader.number() == kWireVersion, "it is from another version of Shardloop");
  // Braces keep the order.
  Request request{reader.text(),   reader.number(), reader.number(),
                  reader.number(), reader.text(),   reader.tensors()};
  reader.finish();
  return request;
}

std::string encode(const Reply& reply) {
  WireWriter writer;
  writer.number(0);
  writer.number(reply.life);
  writer.tensors(reply.results);
  return writer.take();
}

std::string encode(const Error& error) {
  constexpr std::size_t kMostBytes = 4096;
  WireWriter writer;
  writer.number(static_cast<std::uint64_t>(error.code()));
  writer.text(std::string_view(error.what()).substr(0, kMostBytes));
  return writer.take();
}

Reply decode_reply(std::string_view bytes) {
  WireReader reader(bytes);
  if (const auto code = reader.number_below(static_cast<int>(ErrorCode::kDataLoss) + 1)) {
    throw_error(static_cast<ErrorCode>(code), std::string(reader.text()));
  }
  Reply reply{reader.number(), reader.tensors()};
  reader.finish();
  return reply;
}

std::string encode(const RemoteProgram& program) {
  if (program.ops.size() >= kMostWireOps) {
    fail(ErrorCode::kResourceExhausted, "a task runs fewer than {} ops at once, not {}",
         kMostWireOps, program.ops.size());
  }
  WireWriter writer;
  writer.number(program.ops.size());
  for (const RemoteOp& op : program.ops) {
    writer.text(op.def->name);
    writer.text(op.name);
    writer.number(op.attrs.size());
    for (const auto& [name, value] : op.attrs) writer.attribute(name, value);
    writer.numbers(op.inputs);
    writer.number(op.after + 1);
  }
  writer.numbers(program.results);
  return writer.take();
}

RemoteProgram decode_program(std::string_view bytes) {
  WireReader reader(bytes);
  RemoteProgram program;
  for (std::size_t left = reader.number_below(kMostWireOps); left > 0; --left) {
    program.add(read_wire_op(reader, program.ops.size()));
  }
  program.results = reader.positions_below(program.ops.size());
  reader.finish();
  return program;
}

}  // namespace shardloop::dist
