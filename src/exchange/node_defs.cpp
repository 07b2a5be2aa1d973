#include "exchange/node_defs.h"

#include <algorithm>
#include <charconv>
#include <limits>
#include <optional>
#include <vector>

#include "core/dtypes.h"
#include "core/tensors.h"
#include "io/tensor_proto.h"

namespace shardloop::exchange {
namespace {

using proto::AttrValue;

struct AttrWriter {
  void operator()(bool flag) const { out.set_b(flag); }
  void operator()(std::int64_t number) const { out.set_i(number); }
  void operator()(double number) const { out.set_f(static_cast<float>(number)); }
  void operator()(const std::string& text) const { out.set_s(text); }
  void operator()(DType dtype) const { out.set_type(static_cast<proto::DataType>(dtype)); }
  void operator()(const Shape& shape) const { io::to_proto(shape, *out.mutable_shape()); }
  void operator()(const Tensor& tensor) const { io::to_proto(tensor, *out.mutable_tensor()); }
  void operator()(const std::shared_ptr<const graph::Attachment>& /*object*/) const {
    ensure(false, "no attachment is written");
  }
  template <class T>
  void operator()(const std::vector<T>& items) const {
    AttrValue::ListValue& list = *out.mutable_list();
    for (const T& item : items) add(list, item);
  }

  static void add(AttrValue::ListValue& list, std::int64_t number) { list.add_i(number); }
  static void add(AttrValue::ListValue& list, double x) { list.add_f(static_cast<float>(x)); }
  static void add(AttrValue::ListValue& list, const std::string& text) { list.add_s(text); }
  static void add(AttrValue::ListValue& list, DType dtype) {
    list.add_type(static_cast<proto::DataType>(dtype));
  }
  static void add(AttrValue::ListValue& list, const Shape& shape) {
    io::to_proto(shape, *list.add_shape());
  }

  AttrValue& out;
};

DType dtype_in_file(int number) {
  if (const std::optional<DType> dtype = dtype_of_number(number)) return *dtype;
  fail(ErrorCode::kUnimplemented, "tensors cannot hold type {} ({})", number,
       proto::DataType_Name(number));
}

struct AttrReader {
  Attr operator()(bool /*like*/) const { return as(AttrValue::kB).b(); }
  Attr operator()(std::int64_t /*like*/) const { return std::int64_t{as(AttrValue::kI).i()}; }
  Attr operator()(double /*like*/) const { return double{as(AttrValue::kF).f()}; }
  Attr operator()(const std::string& /*like*/) const { return as(AttrValue::kS).s(); }
  Attr operator()(DType /*like*/) const { return dtype_in_file(as(AttrValue::kType).type()); }
  Attr operator()(const Shape& /*like*/) const {
    return io::from_proto(as(AttrValue::kShape).shape());
  }
  Attr operator()(const Tensor& /*like*/) const {
    return io::from_proto(as(AttrValue::kTensor).tensor());
  }
  Attr operator()(const Dims& /*like*/) const {
    if (!in.has_tensor()) return Dims(list().i().begin(), list().i().end());
    // A colour is a small tensor there.
    const Tensor tensor = io::from_proto(in.tensor(), Shape::kMaxRank);
    Dims numbers(tensor.size());
    for (std::int64_t i = 0; i < tensor.size(); ++i) {
      numbers[i] = tensor.data<std::uint8_t>()[i];
    }
    return numbers;
  }
  Attr operator()(const std::vector<DType>& /*like*/) const {
    std::vector<DType> dtypes;
    for (const int number : list().type()) dtypes.push_back(dtype_in_file(number));
    return dtypes;
  }
  Attr operator()(const std::vector<Shape>& /*like*/) const {
    std::vector<Shape> shapes;
    for (const auto& shape : list().shape()) shapes.push_back(io::from_proto(shape));
    return shapes;
  }
  Attr operator()(const std::vector<std::string>& /*like*/) const {
    return std::vector<std::string>(list().s().begin(), list().s().end());
  }
  Attr operator()(const std::vector<double>& /*like*/) const {
    return std::vector<double>(list().f().begin(), list().f().end());
  }
  Attr operator()(const std::shared_ptr<const graph::Attachment>& /*like*/) const {
    invalid("no file can set it");
  }

  const AttrValue& as(AttrValue::ValueCase kind) const {
    if (in.value_case() != kind) invalid("it has the wrong type");
    return in;
  }
  // An empty list may be left unset.
  const AttrValue::ListValue& list() const {
    return (in.value_case() == AttrValue::VALUE_NOT_SET ? in : as(AttrValue::kList)).list();
  }

  const AttrValue& in;
};

}  // namespace

std::string listed(const TypeNames& types) {
  std::string text;
  for (const std::string& type : types) text += (text.empty() ? "" : ", ") + type;
  return text;
}

void set_attr(proto::NodeDef& node, const std::string& name, const Attr& value) {
  AttrValue& out = (*node.mutable_attr())[name];
  out.Clear();
  std::visit(AttrWriter{out}, value);
}

const AttrValue& attr_of(const proto::NodeDef& node, const std::string& name) {
  const auto found = node.attr().find(name);
  return found == node.attr().end() ? AttrValue::default_instance() : found->second;
}

Attr attr_from_proto(const AttrValue& value, const Attr& like) {
  return std::visit(AttrReader{value}, like);
}

std::int64_t length_of(const Argument& argument, const proto::NodeDef& node) {
  if (argument.mixed) return attr_of(node, argument.type).list().type_size();
  if (argument.count.empty()) return 1;
  return std::clamp<std::int64_t>(attr_of(node, argument.count).i(), 0,
                                  std::numeric_limits<int>::max());
}

std::string_view node_name_of(std::string_view input) {
  if (input.starts_with('^')) input.remove_prefix(1);
  return input.substr(0, input.find(':'));
}

std::int64_t output_number_of(std::string_view input) {
  const std::size_t colon = input.rfind(':');
  if (colon == std::string_view::npos) return 0;
  const std::string_view digits = input.substr(colon + 1);
  int number = -1;
  const auto parsed = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (parsed.ptr != digits.data() + digits.size() || number < 0) {
    invalid("'{}' is not the name of a tensor", input);
  }
  return number;
}

}  // namespace shardloop::exchange
