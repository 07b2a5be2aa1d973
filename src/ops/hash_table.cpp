#include "ops/hash_table.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <mutex>

#include "core/dtypes.h"
#include "io/coding.h"
#include "ops/host_rules.h"

namespace shardloop::ops {
namespace {

constexpr std::string_view kTablePrefix = "table:";

std::string_view element_bytes(const Tensor& tensor, std::int64_t index) {
  if (tensor.dtype() == DType::kString) return texts(tensor)[index];
  const std::size_t size = size_of(tensor.dtype());
  return io::as_text(tensor.bytes() + index * size, size);
}

std::string shown_element(const Tensor& tensor, std::int64_t index) {
  if (tensor.dtype() == DType::kString) return fmt::format("'{}'", texts(tensor)[index]);
  if (tensor.dtype() == DType::kInt64) return std::to_string(tensor.data<std::int64_t>()[index]);
  return fmt::format("{}", element_as_double(tensor, index));
}

}  // namespace

// Such as "table:0,7,9,/words": three numbers, any sizes, and the name.
std::string TableKind::handle() const {
  std::string text = fmt::format("{}{},{},{},", kTablePrefix, changeable ? 1 : 0,
                                 static_cast<int>(key_type), static_cast<int>(value_type));
  for (const std::int64_t size : value_shape.dims()) text += fmt::format("{},", size);
  return fmt::format("{}/{}", text, name);
}

TableKind TableKind::of(std::string_view handle) {
  const std::size_t slash = handle.find('/');
  Dims numbers;
  if (handle.starts_with(kTablePrefix) && slash != std::string_view::npos) {
    for (const char* at = handle.data() + kTablePrefix.size(); at < &handle[slash]; ++at) {
      at = std::from_chars(at, &handle[slash], numbers.emplace_back(kUnknown)).ptr;
    }
  }
  if (numbers.size() < 3 || !dtype_of_number(numbers[1]) || !dtype_of_number(numbers[2])) {
    invalid("'{}' is not a table's handle", handle);
  }
  return {numbers[0] != 0, *dtype_of_number(numbers[1]), *dtype_of_number(numbers[2]),
          Dims(numbers.begin() + 3, numbers.end()), handle.substr(slash + 1)};
}

void HashTable::initialize(const TableKind& kind, const Tensor& keys, const Tensor& values) {
  Rows rows(keys.size());
  for (std::int64_t i = 0; i < keys.size(); ++i) {
    const std::int64_t first = rows.emplace(element_bytes(keys, i), i).first->second;
    if (element_bytes(values, first) == element_bytes(values, i)) continue;
    fail(ErrorCode::kFailedPrecondition, "table '{}' is given both {} and {} for the key {}",
         kind.name, shown_element(values, first), shown_element(values, i), shown_element(keys, i));
  }
  const std::unique_lock lock(mutex_);
  if (!values_.has_value()) {
    values_ = values.clone();
    rows_ = std::move(rows);
  } else if (rows != rows_ || !identical(values, values_)) {
    fail(ErrorCode::kFailedPrecondition, "table '{}' was already initialized with other entries",
         kind.name);
  }
}

bool HashTable::is_initialized() const {
  const std::shared_lock lock(mutex_);
  return values_.has_value();
}

std::int64_t HashTable::spare_row(const TableKind& kind) {
  if (spare_rows_.empty()) {
    const std::int64_t old = values_.has_value() ? values_.shape()[0] : 0;
    Tensor larger(kind.value_type, with_axis(kind.value_shape, 0, 2 * old + 1));
    if (old > 0) copy_elements(kind.value_type, larger.bytes(), values_.bytes(), values_.size());
    values_ = std::move(larger);
    for (std::int64_t row = 2 * old; row >= old; --row) spare_rows_.push_back(row);
  }
  const std::int64_t row = spare_rows_.back();
  spare_rows_.pop_back();
  return row;
}

void HashTable::insert(const TableKind& kind, const Tensor& keys, const Tensor& values,
                       bool replace_all) {
  const std::unique_lock lock(mutex_);
  if (replace_all) {
    rows_.clear();
    spare_rows_.clear();
    values_ = {};
  }
  for (std::int64_t i = 0; i < keys.size(); ++i) {
    const std::string_view key = element_bytes(keys, i);
    auto found = rows_.find(key);
    if (found == rows_.end()) found = rows_.emplace(key, spare_row(kind)).first;
    copy_row(values_, found->second, values, i);
  }
}

void HashTable::remove(const Tensor& keys) {
  const std::unique_lock lock(mutex_);
  for (std::int64_t i = 0; i < keys.size(); ++i) {
    const auto found = rows_.find(element_bytes(keys, i));
    if (found == rows_.end()) continue;
    spare_rows_.push_back(found->second);
    rows_.erase(found);
  }
}

Tensor HashTable::find(const TableKind& kind, const Tensor& keys, const Tensor& fallback) const {
  Tensor result =
      uninitialized_tensor(kind.value_type, with_axis(kind.value_shape, 0, keys.size()));
  const bool each = fallback.size() == result.size();
  const std::shared_lock lock(mutex_);
  for (std::int64_t i = 0; i < keys.size(); ++i) {
    if (const auto found = rows_.find(element_bytes(keys, i)); found != rows_.end()) {
      copy_row(result, i, values_, found->second);
    } else {
      copy_row(result, i, fallback, each ? i : 0);
    }
  }
  return result.reshaped(concatenate(keys.shape(), kind.value_shape));
}

std::int64_t HashTable::size() const {
  const std::shared_lock lock(mutex_);
  return std::ssize(rows_);
}

std::pair<Tensor, Tensor> HashTable::entries(const TableKind& kind) const {
  const std::shared_lock lock(mutex_);
  // By row, so that the order does not hang on the hash function.
  std::vector<std::pair<std::int64_t, const std::string*>> order;
  order.reserve(rows_.size());
  for (const auto& [key, row] : rows_) order.emplace_back(row, &key);
  std::ranges::sort(order);
  Tensor keys(kind.key_type, {std::ssize(order)});
  Tensor values(kind.value_type, with_axis(kind.value_shape, 0, keys.size()));
  for (std::int64_t i = 0; i < keys.size(); ++i) {
    const auto& [row, key] = order[i];
    if (kind.key_type == DType::kString) {
      keys.data<std::string>()[i] = *key;
    } else {
      std::memcpy(keys.bytes() + i * key->size(), key->data(), key->size());
    }
    copy_row(values, i, values_, row);
  }
  return {keys, values};
}

}  // namespace shardloop::ops
