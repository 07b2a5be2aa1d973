#include "train/keras/batches.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/errors.h"
#include "core/shapes.h"
#include "core/tensors.h"

namespace shardloop::keras {
namespace {

Tensor chosen_rows(const Tensor& array, std::span<const std::int64_t> rows) {
  Tensor chosen =
      uninitialized_tensor(array.dtype(), with_size(array.shape(), 0, std::ssize(rows)));
  const std::int64_t each = array.size() / array.shape()[0];
  const std::int64_t stride = each * size_of(array.dtype());
  std::byte* to = chosen.bytes();
  for (const std::int64_t row : rows) {
    copy_elements(array.dtype(), to, array.bytes() + row * stride, each);
    to += stride;
  }
  return chosen;
}

}  // namespace

std::int64_t common_rows(const Batch& arrays) {
  Dims lengths;
  for (const Tensor& array : arrays) {
    if (!array.has_value() || array.shape().rank() == 0) {
      invalid("the data must be arrays that have a row for each example, but one is no array");
    }
    lengths.push_back(array.shape()[0]);
  }
  if (lengths.empty()) invalid("there is no data");
  if (std::ranges::count(lengths, lengths[0]) != std::ssize(lengths)) {
    invalid(
        "Data cardinality is ambiguous: the arrays have unequal lengths, {}, but each needs one "
        "row for every example",
        to_string(lengths));
  }
  if (lengths[0] == 0) invalid("the data is empty: its arrays have no rows");
  return lengths[0];
}

std::int64_t training_rows(std::int64_t rows, double split) {
  const bool is_fraction = split > 0 && split < 1;
  if (!is_fraction) invalid("validation_split must be between 0 and 1, not {}", split);
  const auto kept = static_cast<std::int64_t>(std::floor(static_cast<double>(rows) * (1 - split)));
  if (kept == 0 || kept == rows) {
    invalid("{} rows are too few for a validation_split of {}", rows, split);
  }
  return kept;
}

Tensor joined_rows(const std::vector<Tensor>& parts) {
  const Tensor& first = parts.at(0);
  if (parts.size() == 1) return first;
  const auto rows_of = [](const Tensor& part) {
    return part.shape().rank() == 0 ? Shape{1} : part.shape();
  };
  const Shape any_rows = with_size(rows_of(first), 0, kUnknown);
  std::int64_t rows = 0;
  for (const Tensor& part : parts) {
    if (part.dtype() != first.dtype() || !rows_of(part).is_compatible_with(any_rows)) {
      invalid("the results of two batches cannot be joined: {}{} and {}{}", first.dtype(),
              first.shape(), part.dtype(), part.shape());
    }
    rows += rows_of(part)[0];
  }
  Tensor all = uninitialized_tensor(first.dtype(), with_size(any_rows, 0, rows));
  std::byte* to = all.bytes();
  for (const Tensor& part : parts) {
    copy_elements(part.dtype(), to, part.bytes(), part.size());
    to += part.size() * size_of(part.dtype());
  }
  return all;
}

ArrayBatches::ArrayBatches(Batch arrays, std::int64_t batch_size,
                           std::optional<std::uint64_t> shuffle_seed)
    : arrays_(std::move(arrays)),
      rows_(common_rows(arrays_)),
      batch_size_(std::min(batch_size, rows_)),
      order_(shuffle_seed ? rows_ : 0),
      random_(shuffle_seed.value_or(0)) {
  if (batch_size < 1) invalid("the batch size must be positive, not {}", batch_size);
  std::iota(order_.begin(), order_.end(), 0);
}

void ArrayBatches::rewind() {
  position_ = 0;
  // Unlike std::shuffle, this gives the same order with every standard library.
  for (std::size_t i = order_.size(); i > 1; --i) std::swap(order_[i - 1], order_[random_() % i]);
}

std::optional<Batch> ArrayBatches::next() {
  if (position_ == rows_) return std::nullopt;
  const std::int64_t begin = std::exchange(position_, std::min(position_ + batch_size_, rows_));
  Batch batch;
  batch.reserve(arrays_.size());
  for (const Tensor& array : arrays_) {
    batch.push_back(order_.empty()
                        ? array.rows(begin, position_)
                        : chosen_rows(array, std::span(order_).subspan(begin, position_ - begin)));
  }
  return batch;
}

}  // namespace shardloop::keras
