#include "io/tensor_proto.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <type_traits>

#include "core/dtypes.h"
#include "core/errors.h"
#include "core/tensors.h"
#include "io/coding.h"
#include "io/messages.h"
#include "proto/tensor.pb.h"
#include "shardloop/records.h"

namespace shardloop::io {
namespace {

using proto::TensorProto;

// One of the message's lists of numbers, and the type in which a tensor stores each of them.
template <class Stored, class Listed>
struct NumberList {
  using Field = google::protobuf::RepeatedField<Listed>;

  void write(const Tensor& tensor, TensorProto& message) const {
    const auto* first = reinterpret_cast<const Stored*>(tensor.bytes());
    const std::size_t count = tensor.size() * size_of(tensor.dtype()) / sizeof(Stored);
    (message.*mutable_field)()->Add(first, first + count);
  }

  // Returns how many whole elements it filled.
  std::int64_t read(const TensorProto& message, Tensor& tensor) const {
    const Field& values = (message.*field)();
    const auto parts = static_cast<std::int64_t>(size_of(tensor.dtype()) / sizeof(Stored));
    if (values.size() % parts != 0) invalid("the TensorProto has half of a complex number");
    const std::int64_t count = std::min(values.size() / parts, tensor.size());
    std::transform(values.begin(), values.begin() + count * parts,
                   reinterpret_cast<Stored*>(tensor.bytes()),
                   [](Listed value) { return static_cast<Stored>(value); });
    return count;
  }

  const Field& (TensorProto::*field)() const;
  Field* (TensorProto::*mutable_field)();
};

template <class Visit>
auto visit_number_list(DType dtype, const Visit& visit) {
  using P = TensorProto;
  using std::int32_t, std::int64_t, std::uint16_t, std::uint32_t, std::uint64_t;
  switch (dtype) {
    case DType::kFloat32:
      return visit(NumberList<float, float>{&P::float_val, &P::mutable_float_val});
    case DType::kFloat64:
      return visit(NumberList<double, double>{&P::double_val, &P::mutable_double_val});
    case DType::kComplex64:
      return visit(NumberList<float, float>{&P::scomplex_val, &P::mutable_scomplex_val});
    case DType::kComplex128:
      return visit(NumberList<double, double>{&P::dcomplex_val, &P::mutable_dcomplex_val});
    case DType::kFloat16:
    case DType::kBFloat16:
      return visit(NumberList<uint16_t, int32_t>{&P::half_val, &P::mutable_half_val});
    case DType::kBool: return visit(NumberList<bool, bool>{&P::bool_val, &P::mutable_bool_val});
    case DType::kInt8:
    case DType::kQInt8:
      return visit(NumberList<std::int8_t, int32_t>{&P::int_val, &P::mutable_int_val});
    case DType::kUInt8:
    case DType::kQUInt8:
      return visit(NumberList<std::uint8_t, int32_t>{&P::int_val, &P::mutable_int_val});
    case DType::kInt16:
    case DType::kQInt16:
      return visit(NumberList<std::int16_t, int32_t>{&P::int_val, &P::mutable_int_val});
    case DType::kUInt16:
    case DType::kQUInt16:
      return visit(NumberList<uint16_t, int32_t>{&P::int_val, &P::mutable_int_val});
    case DType::kInt32:
    case DType::kQInt32:
      return visit(NumberList<int32_t, int32_t>{&P::int_val, &P::mutable_int_val});
    case DType::kInt64:
      return visit(NumberList<int64_t, int64_t>{&P::int64_val, &P::mutable_int64_val});
    case DType::kUInt32:
      return visit(NumberList<uint32_t, uint32_t>{&P::uint32_val, &P::mutable_uint32_val});
    case DType::kUInt64:
      return visit(NumberList<uint64_t, uint64_t>{&P::uint64_val, &P::mutable_uint64_val});
    default: invalid("a TensorProto has no list of numbers for {}", dtype);
  }
}

std::string packed_elements(const Tensor& tensor) {
  if (tensor.dtype() != DType::kString) {
    return std::string(as_text(tensor.bytes(), tensor.size() * size_of(tensor.dtype())));
  }
  std::string content;
  for (const std::string& text : tensor.data<std::string>()) append_varint(content, text.size());
  for (const std::string& text : tensor.data<std::string>()) content += text;
  return content;
}

Tensor unpack_strings(std::string_view content, const Shape& shape) {
  std::string_view lengths = content;
  std::uint64_t total = 0;
  for (std::int64_t i = 0; i < shape.elements(); ++i) {
    const std::optional<std::uint64_t> length = take_varint(content);
    if (!length || *length > lengths.size()) invalid("the TensorProto has a corrupt string length");
    total += *length;
  }
  if (total != content.size()) {
    invalid("the TensorProto's strings need {} bytes, but it has {}", total, content.size());
  }
  Tensor tensor(DType::kString, shape);
  for (std::string& text : tensor.data<std::string>()) {
    text = content.substr(0, *take_varint(lengths));
    content.remove_prefix(text.size());
  }
  return tensor;
}

Tensor unpack_elements(std::string_view content, DType dtype, const Shape& shape) {
  if (dtype == DType::kString) return unpack_strings(content, shape);
  if (const std::size_t needed = shape.elements() * size_of(dtype); content.size() != needed) {
    invalid("a TensorProto of {}{} needs {} bytes, not {}", dtype, shape, needed, content.size());
  }
  if (dtype == DType::kBool &&
      std::ranges::any_of(content, [](char c) { return c != 0 && c != 1; })) {
    invalid("the TensorProto has a bool that is neither 0 nor 1");
  }
  Tensor tensor = uninitialized_tensor(dtype, shape);
  std::memcpy(tensor.bytes(), content.data(), content.size());
  return tensor;
}

Tensor expand_listed(const TensorProto& message, DType dtype, const Shape& shape,
                     std::int64_t max_bytes) {
  const auto size = static_cast<std::int64_t>(size_of(dtype));
  const auto& strings = message.string_val();
  std::int64_t room = max_bytes - shape.elements() * size;
  if (dtype == DType::kString && !strings.empty() && room >= 0) {
    room -= std::max<std::int64_t>(shape.elements() - strings.size(), 0) *
            static_cast<std::int64_t>(strings.rbegin()->size());
  }
  if (room < 0) {
    invalid("a TensorProto of {}{} is beyond the limit of {} bytes", dtype, shape, max_bytes);
  }
  Tensor tensor(dtype, shape);
  std::int64_t filled = std::min<std::int64_t>(strings.size(), tensor.size());
  if (dtype == DType::kString) {
    std::copy_n(strings.begin(), filled, tensor.data<std::string>().begin());
  } else {
    filled = visit_number_list(dtype, [&](const auto& list) { return list.read(message, tensor); });
  }
  if (filled == 0) return tensor;
  // Repeats the last value, in runs that double.
  const std::int64_t last = filled - 1;
  while (filled < tensor.size()) {
    const std::int64_t count = std::min(filled - last, tensor.size() - filled);
    copy_elements(dtype, tensor.bytes() + filled * size, tensor.bytes() + last * size, count);
    filled += count;
  }
  return tensor;
}

}  // namespace

void to_proto(const Shape& shape, proto::TensorShapeProto& message) {
  message.Clear();
  message.set_unknown_rank(!shape.has_rank());
  if (!shape.has_rank()) return;
  for (const std::int64_t size : shape.dims()) message.add_dim()->set_size(size);
}

void to_proto(const Tensor& tensor, TensorProto& message, TensorEncoding encoding) {
  const DType dtype = tensor.dtype();
  if (!tensor.has_value()) invalid("a TensorProto cannot be made of a tensor with no value");
  if (tensor.size() * size_of(dtype) > kMaxRecordBytes) {
    invalid("{}{} is beyond a TensorProto's limit of 2 GiB", dtype, tensor.shape());
  }
  message.Clear();
  message.set_dtype(static_cast<proto::DataType>(dtype));
  to_proto(tensor.shape(), *message.mutable_tensor_shape());
  const bool usually_packed = dtype != DType::kString && tensor.size() > 1;
  if (encoding == TensorEncoding::kUsual ? usually_packed : encoding == TensorEncoding::kPacked) {
    message.set_tensor_content(packed_elements(tensor));
  } else if (dtype == DType::kString) {
    for (const std::string& text : tensor.data<std::string>()) message.add_string_val(text);
  } else {
    visit_number_list(dtype, [&](const auto& list) { list.write(tensor, message); });
  }
}

Shape from_proto(const proto::TensorShapeProto& message) {
  if (message.unknown_rank()) return Shape::unknown();
  Dims dims;
  for (const auto& dim : message.dim()) dims.push_back(dim.size());
  return dims;
}

Tensor from_proto(const TensorProto& message, std::int64_t max_bytes) {
  const std::optional<DType> dtype = dtype_of_number(message.dtype());
  if (!dtype) {
    invalid("a tensor cannot hold the TensorProto's type, {}", static_cast<int>(message.dtype()));
  }
  const Shape shape = from_proto(message.tensor_shape());
  if (!shape.is_static()) invalid("the TensorProto's shape, {}, is not fully known", shape);
  return message.tensor_content().empty()
             ? expand_listed(message, *dtype, shape, max_bytes)
             : unpack_elements(message.tensor_content(), *dtype, shape);
}

std::string serialize_tensor(const Tensor& tensor, TensorEncoding encoding) {
  TensorProto message;
  to_proto(tensor, message, encoding);
  return serialize_message(message);
}

Tensor parse_tensor(std::string_view bytes, std::int64_t max_bytes) {
  TensorProto message;
  if (!parse_message(bytes, message)) invalid("these {} bytes are not a TensorProto", bytes.size());
  return from_proto(message, max_bytes);
}

}  // namespace shardloop::io
