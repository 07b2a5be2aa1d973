#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <source_location>
#include <utility>
#include <variant>

#include "shardloop/graph.h"

namespace shardloop {

class Variable;

/// An argument of an op: a value, a variable (read when the op is added), or a literal that becomes
/// a constant.
///
/// A number or list of integers takes the type of the values that it is combined with, and is
/// refused if an integer type cannot hold it exactly. On its own it is float32, int32 or bool.
class Operand {
 public:
  using Where = std::source_location;
  using Content = std::variant<Value, Tensor, double, std::int64_t, bool, Dims>;

  Operand(Value value, Where where = Where::current())
      : content_(std::move(value)), where_(where) {}
  Operand(const Variable& variable, Where where = Where::current());
  Operand(Tensor tensor, Where where = Where::current())
      : content_(std::move(tensor)), where_(where) {}
  template <std::floating_point T>
  Operand(T number, Where where = Where::current())
      : content_(static_cast<double>(number)), where_(where) {}
  template <std::integral T>
  Operand(T number, Where where = Where::current()) : where_(where) {
    content_ = static_cast<std::conditional_t<std::same_as<T, bool>, bool, std::int64_t>>(number);
  }
  Operand(Dims list, Where where = Where::current()) : content_(std::move(list)), where_(where) {}
  Operand(std::initializer_list<std::int64_t> list, Where where = Where::current())
      : content_(Dims(list)), where_(where) {}

  const Content& content() const { return content_; }
  Where where() const { return where_; }

 private:
  Content content_;
  Where where_;
};

}  // namespace shardloop
