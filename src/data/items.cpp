#include "data/items.h"

#include <algorithm>
#include <numeric>
#include <string>
#include <utility>

#include "core/shapes.h"
#include "core/tensors.h"

namespace shardloop::data {
namespace {

std::int64_t size_or_unknown(const Shape& shape, int axis) {
  return shape.has_rank() && axis < shape.rank() ? shape[axis] : kUnknown;
}

// The specs of the sparse tensor at `index`, with `change` more axes.
void change_sparse_rank(ComponentSpecs& specs, std::size_t index, int change) {
  std::int64_t rank = size_or_unknown(specs[index + 2].shape, 0);
  if (rank != kUnknown) rank += change;
  if (rank == -1 && size_or_unknown(specs[index + 2].shape, 0) == 0) {
    invalid("component {} is a sparse scalar, which has no rows", index);
  }
  specs[index].shape = {kUnknown, rank};
  specs[index + 1].shape = {kUnknown};
  specs[index + 2].shape = {rank};
}

// Gives the rank of the sparse tensor at `index`.
std::int64_t sparse_rank(const Item& item, std::size_t index) {
  const Shape& indices = item[index].shape();
  if (indices.rank() != 2 || item[index + 1].shape() != Shape{indices[0]} ||
      item[index + 2].shape() != Shape{indices[1]}) {
    invalid("indices {}, values {} and a dense shape {} do not make a sparse tensor", indices,
            item[index + 1].shape(), item[index + 2].shape());
  }
  return indices[1];
}

Tensor flat_values(std::span<const Item> rows, std::size_t index) {
  std::int64_t count = 0;
  for (const Item& row : rows) count += row[index].size();
  return joined_values(rows, index, {count});
}

void stack_sparse(std::span<const Item> rows, std::size_t index, Item& batch) {
  const std::int64_t rank = sparse_rank(rows[0], index);
  Dims shape(rank + 1);
  shape[0] = std::ssize(rows);
  Dims indices;
  for (std::int64_t row = 0; row < shape[0]; ++row) {
    const Item& item = rows[row];
    if (sparse_rank(item, index) != rank) {
      invalid("cannot batch sparse tensors of ranks {} and {}", rank, sparse_rank(item, index));
    }
    const auto sizes = item[index + 2].data<std::int64_t>();
    for (int axis = 0; axis < rank; ++axis)
      shape[axis + 1] = std::max(shape[axis + 1], sizes[axis]);
    const std::int64_t* from = item[index].data<std::int64_t>().data();
    for (std::int64_t entry = 0; entry < item[index + 1].size(); ++entry, from += rank) {
      indices.push_back(row);
      indices.insert(indices.end(), from, from + rank);
    }
  }
  batch.push_back(Tensor::of({std::ssize(indices) / (rank + 1), rank + 1}, indices));
  batch.push_back(flat_values(rows, index + 1));
  batch.push_back(Tensor::of(shape));
}

}  // namespace

Tensor text_scalar(std::string_view text) {
  return Tensor::wrap(DType::kString, {}, std::make_shared<std::string>(text));
}

Tensor integer_scalar(std::int64_t value) {
  return Tensor::wrap(DType::kInt64, {}, std::make_shared<std::int64_t>(value));
}

ComponentSpecs batched_specs(ComponentSpecs specs, std::int64_t size) {
  for (std::size_t i = 0; i < specs.size(); i += specs[i].sparse ? 3 : 1) {
    if (specs[i].sparse) {
      change_sparse_rank(specs, i, 1);
    } else {
      specs[i].shape = with_axis(specs[i].shape, 0, size);
    }
  }
  return specs;
}

ComponentSpecs row_specs(ComponentSpecs specs) {
  if (specs.empty()) invalid("an element without components has no rows");
  std::int64_t rows = kUnknown;
  for (std::size_t i = 0; i < specs.size(); i += specs[i].sparse ? 3 : 1) {
    if (specs[i].sparse) {
      change_sparse_rank(specs, i, -1);
      continue;
    }
    if (specs[i].shape == Shape()) invalid("component {} is a scalar, which has no rows", i);
    const std::int64_t own = size_or_unknown(specs[i].shape, 0);
    if (own != kUnknown && rows != kUnknown && own != rows) {
      invalid("component {} has {} rows, but an earlier one has {}", i, own, rows);
    }
    rows = std::max(rows, own);
    specs[i].shape = without_axis(specs[i].shape, 0);
  }
  return specs;
}

Item stack_items(std::span<const Item> rows, const ComponentSpecs& specs) {
  Item batch;
  batch.reserve(specs.size());
  while (batch.size() < specs.size()) {
    if (specs[batch.size()].sparse) {
      stack_sparse(rows, batch.size(), batch);
    } else {
      batch.push_back(stack_component(rows, batch.size()));
    }
  }
  return batch;
}

Item stack_as_sparse(std::span<const Item> rows, const Dims& shape) {
  Dims dense = enclosing_shape(rows, 0, shape);
  const int rank = static_cast<int>(dense.size());
  dense.insert(dense.begin(), std::ssize(rows));
  Dims indices;
  Dims position(rank);
  for (std::int64_t row = 0; row < dense[0]; ++row) {
    const Tensor& tensor = rows[row][0];
    for (bool more = tensor.size() > 0; more;) {
      indices.push_back(row);
      indices.insert(indices.end(), position.begin(), position.end());
      more = advance_position(position, tensor.shape().dims(), rank);
    }
  }
  return {Tensor::of({std::ssize(indices) / (rank + 1), rank + 1}, indices), flat_values(rows, 0),
          Tensor::of(dense)};
}

Rows::Rows(Item batch, const ComponentSpecs& specs)
    : batch_(std::make_shared<Item>(std::move(batch))), parts_(specs.size()) {
  for (std::size_t i = 0; i < specs.size(); i += specs[i].sparse ? 3 : 1) {
    const Tensor& tensor = (*batch_)[i];
    const std::int64_t rank = specs[i].sparse ? sparse_rank(*batch_, i) : tensor.shape().rank();
    if (rank == 0) invalid("component {} is a scalar, which has no rows", i);
    const std::int64_t rows =
        specs[i].sparse ? (*batch_)[i + 2].data<std::int64_t>()[0] : tensor.shape()[0];
    if (rows < 0 || (i > 0 && rows != size_)) {
      invalid("component {} has {} rows, but component 0 has {}", i, rows, size_);
    }
    size_ = rows;
    Part& part = parts_[i];
    if (!specs[i].sparse) {
      part.shape = without_axis(tensor.shape(), 0);
      continue;
    }
    const auto indices = tensor.data<std::int64_t>();
    const auto row_of = [&](std::int64_t entry) { return indices[entry * rank]; };
    part.order.resize(tensor.shape()[0]);
    std::iota(part.order.begin(), part.order.end(), 0);
    std::ranges::stable_sort(part.order, {}, row_of);
    for (const std::int64_t entry : part.order) {
      if (row_of(entry) < 0 || row_of(entry) >= rows) {
        invalid("a sparse tensor of {} rows has an entry in row {}", rows, row_of(entry));
      }
      part.rows.push_back(row_of(entry));
    }
    part.sparse = true;
  }
}

void Rows::get(std::int64_t row, Item& item) const {
  item.clear();
  item.reserve(parts_.size());
  while (item.size() < parts_.size()) {
    const Part& part = parts_[item.size()];
    if (part.sparse) {
      add_sparse_row(item.size(), row, item);
      continue;
    }
    Tensor& whole = (*batch_)[item.size()];
    std::byte* first = whole.bytes() + row * part.shape.elements() * size_of(whole.dtype());
    item.push_back(Tensor::wrap(whole.dtype(), part.shape, {batch_, first}));
  }
}

void Rows::add_sparse_row(std::size_t index, std::int64_t row, Item& item) const {
  const Part& part = parts_[index];
  const auto found = std::ranges::equal_range(part.rows, row);
  const std::int64_t first = found.begin() - part.rows.begin();
  const std::int64_t count = std::ssize(found);
  const Tensor& all = (*batch_)[index + 1];
  const Tensor& dense = (*batch_)[index + 2];
  const std::int64_t rank = dense.size();
  const std::size_t width = size_of(all.dtype());
  Tensor indices = uninitialized_tensor(DType::kInt64, {count, rank - 1});
  Tensor values = uninitialized_tensor(all.dtype(), {count});
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t entry = part.order[first + i];
    std::copy_n((*batch_)[index].data<std::int64_t>().data() + entry * rank + 1, rank - 1,
                indices.data<std::int64_t>().data() + i * (rank - 1));
    copy_elements(all.dtype(), values.bytes() + i * width, all.bytes() + entry * width, 1);
  }
  item.insert(item.end(), {std::move(indices), std::move(values), dense.rows(1, rank)});
}

ComponentSpecs packed_specs(const ComponentSpecs& specs) {
  if (specs.empty()) invalid("elements without components cannot be put in windows");
  ComponentSpecs packed;
  for (const ComponentSpec& spec : specs) {
    packed.insert(packed.end(), {{spec.dtype, {kUnknown}}, {DType::kInt64, {kUnknown}}});
  }
  return packed;
}

Item pack_items(std::span<const Item> items) {
  Item packed;
  for (std::size_t i = 0; i < items[0].size(); ++i) {
    Dims layout;
    for (const Item& item : items) {
      const Dims& dims = item[i].shape().dims();
      layout.push_back(std::ssize(dims));
      layout.insert(layout.end(), dims.begin(), dims.end());
    }
    packed.insert(packed.end(), {flat_values(items, i), Tensor::of(layout)});
  }
  return packed;
}

std::vector<Item> unpack_items(const Item& packed) {
  std::vector<Item> items;
  for (std::size_t i = 0; i < packed.size(); i += 2) {
    std::span<const std::int64_t> layout = packed[i + 1].data<std::int64_t>();
    std::int64_t used = 0;
    for (std::size_t number = 0; !layout.empty(); ++number) {
      if (layout[0] < 0 || layout[0] >= std::ssize(layout)) invalid("this is not a window");
      const auto dims = layout.subspan(1, layout[0]);
      const Shape shape = Dims(dims.begin(), dims.end());
      layout = layout.subspan(dims.size() + 1);
      if (number == items.size()) items.emplace_back();
      items[number].push_back(packed[i].rows(used, used + shape.elements()).reshaped(shape));
      used += shape.elements();
    }
  }
  if (!items.empty() && 2 * items.back().size() != packed.size()) invalid("this is not a window");
  return items;
}

}  // namespace shardloop::data
