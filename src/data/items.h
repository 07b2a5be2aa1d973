#pragma once

// Joining elements into batches, and taking them apart.

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "core/stacking.h"
#include "data/stage.h"

namespace shardloop::data {

/// Scalars that cost one allocation, for sources that make millions.
Tensor text_scalar(std::string_view text);
Tensor integer_scalar(std::int64_t value);

ComponentSpecs batched_specs(ComponentSpecs specs, std::int64_t size);
ComponentSpecs row_specs(ComponentSpecs specs);

/// All of the components, sparse ones too. `rows` is not empty.
Item stack_items(std::span<const Item> rows, const ComponentSpecs& specs);

/// The three parts of the sparse tensor that lists every element of the rows' only component.
Item stack_as_sparse(std::span<const Item> rows, const Dims& shape);

/// The rows of a batch. Dense ones share its memory.
class Rows {
 public:
  Rows() = default;
  Rows(Item batch, const ComponentSpecs& specs);

  std::int64_t size() const { return size_; }
  void get(std::int64_t row, Item& item) const;

 private:
  struct Part {
    Shape shape;  ///< Of one row of a dense tensor.
    bool sparse = false;
    /// For a sparse one: its entries in order of their rows, and the row of each of those.
    Dims order;
    Dims rows;
  };
  void add_sparse_row(std::size_t index, std::int64_t row, Item& item) const;

  std::shared_ptr<Item> batch_;
  std::vector<Part> parts_;
  std::int64_t size_ = 0;
};

/// Any number of elements, whatever their shapes, as two vectors for each component: all of its
/// values, and each element's rank and sizes. That is how a window travels.
ComponentSpecs packed_specs(const ComponentSpecs& specs);
Item pack_items(std::span<const Item> items);
std::vector<Item> unpack_items(const Item& packed);

}  // namespace shardloop::data
