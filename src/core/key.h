#pragma once

#include <span>
#include <string>
#include <type_traits>

#include "shardloop/tensor.h"

namespace shardloop {

/// Packs values into bytes, to look something up by.
class Key {
 public:
  template <class T>
    requires std::is_scalar_v<T>
  Key& add(T value) {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): a pointer is keyed by its address.
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof(T));
    return *this;
  }

  /// Any contiguous range of scalars.
  template <class List>
  Key& add_list(const List& list) {
    add(list.size());
    if (!list.empty()) {
      bytes_.append(reinterpret_cast<const char*>(list.data()), list.size() * sizeof(list[0]));
    }
    return *this;
  }

  Key& add(const Shape& shape) {
    add(shape.has_rank());
    return shape.has_rank() ? add_list(shape.dims()) : *this;
  }

  /// Without its type and shape.
  Key& add_elements(const Tensor& tensor) {
    if (tensor.dtype() != DType::kString) {
      return add_list(std::span(tensor.bytes(), tensor.size() * size_of(tensor.dtype())));
    }
    for (const std::string& text : tensor.data<std::string>()) add_list(text);
    return *this;
  }

  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

}  // namespace shardloop
