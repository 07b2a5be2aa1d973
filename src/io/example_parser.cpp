#include "io/example_parser.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <numeric>
#include <utility>

#include "core/errors.h"
#include "core/shapes.h"
#include "core/tensors.h"
#include "io/coding.h"
#include "io/wire_reader.h"

namespace shardloop::io {
namespace {

// The schema's field numbers.
constexpr std::uint32_t kFeaturesField = 1;
constexpr std::uint32_t kFeatureListsField = 2;
constexpr std::uint32_t kRepeatedField = 1;  // In each map and list.
constexpr std::uint32_t kEntryKeyField = 1;
constexpr std::uint32_t kEntryValueField = 2;
constexpr std::array kFeatureKinds{DType::kString, DType::kFloat32, DType::kInt64};  // From 1.

// Calls `visit` with the bytes of each length-delimited field numbered `number`.
template <class Visit>
void each_submessage(std::string_view message, std::uint32_t number, const Visit& visit) {
  WireReader reader(message);
  while (const std::optional<WireField> field = reader.next()) {
    if (field->is(number)) visit(field->bytes);
  }
}

// Reads one Feature into room for `capacity` values. It counts those that do not fit.
class FeatureDecoder {
 public:
  explicit FeatureDecoder(DType dtype, std::byte* out = nullptr, std::int64_t capacity = 0)
      : dtype_(dtype), out_(out), capacity_(capacity) {}

  // As in protobuf, a further list of the same kind is appended, and one of another replaces it.
  FeatureDecoder& merge(std::string_view feature) {
    WireReader reader(feature);
    while (const std::optional<WireField> list = reader.next()) {
      if (list->type != WireType::kDelimited || list->number > kFeatureKinds.size()) continue;
      const DType kind = kFeatureKinds[list->number - 1];
      if (std::exchange(kind_, kind) != kind) count_ = 0;
      if (kind == dtype_) append_list(list->bytes);
    }
    return *this;
  }

  FeatureDecoder& merge_entry(std::string_view entry) {
    each_submessage(entry, kEntryValueField, [&](std::string_view feature) { merge(feature); });
    return *this;
  }

  bool has_list() const { return kind_.has_value(); }

  std::int64_t count() const {
    if (kind_ && kind_ != dtype_) {
      invalid("Data types don't match: it holds {}, but {} was asked for", *kind_, dtype_);
    }
    return count_;
  }

 private:
  void append_list(std::string_view list) {
    const WireType unpacked = dtype_ == DType::kInt64 ? WireType::kVarint : WireType::kFixed32;
    WireReader reader(list);
    while (const std::optional<WireField> field = reader.next()) {
      if (dtype_ == DType::kString) {
        if (field->is(kRepeatedField)) append_string(field->bytes);
      } else if (field->is(kRepeatedField) || field->is(kRepeatedField, unpacked)) {
        dtype_ == DType::kInt64 ? append_varints(field->bytes) : append_floats(field->bytes);
      }
    }
  }

  void append_string(std::string_view bytes) {
    if (count_ < capacity_) reinterpret_cast<std::string*>(out_)[count_] = bytes;
    ++count_;
  }

  void append_floats(std::string_view bytes) {
    if (bytes.size() % sizeof(float) != 0) WireReader::reject("a float is cut short");
    const auto count = static_cast<std::int64_t>(bytes.size() / sizeof(float));
    if (const std::int64_t kept = std::min(count, capacity_ - count_); kept > 0) {
      std::memcpy(out_ + count_ * sizeof(float), bytes.data(), kept * sizeof(float));
    }
    count_ += count;
  }

  void append_varints(std::string_view bytes) {
    constexpr std::uint64_t kContinues = 0x8080808080808080U;
    constexpr int kWord = 8;
    auto* out = reinterpret_cast<std::int64_t*>(out_);
    const std::int64_t capacity = capacity_;
    std::int64_t count = count_;
    while (count < capacity && !bytes.empty()) {
      if (bytes.size() >= kWord) {
        const auto word = load_fixed<std::uint64_t>(bytes.data());
        // Masks, labels and padding are runs of one-byte numbers.
        if ((word & kContinues) == 0 && count + kWord <= capacity) {
          for (int i = 0; i < kWord; ++i) out[count++] = static_cast<std::uint8_t>(bytes[i]);
          bytes.remove_prefix(kWord);
          continue;
        }
        // Token ids take one to three bytes at random, so this must not branch on the length.
        if (const auto ends = static_cast<std::uint32_t>(~word & kContinues); ends != 0) {
          const std::uint64_t own = word & (ends ^ (ends - 1));
          out[count++] =
              static_cast<std::int64_t>((own & 0x7fU) | (own >> 1U & 0x3f80U) |
                                        (own >> 2U & 0x1fc000U) | (own >> 3U & 0xfe00000U));
          bytes.remove_prefix(std::countr_zero(ends) / 8 + 1);
          continue;
        }
      }
      const std::optional<std::uint64_t> value = take_varint(bytes);
      if (!value) WireReader::reject("an integer is cut short, or too long");
      out[count++] = static_cast<std::int64_t>(*value);
    }
    const auto is_last = [](char byte) { return static_cast<std::uint8_t>(byte) < 0x80U; };
    if (!bytes.empty() && !is_last(bytes.back())) WireReader::reject("an integer is cut short");
    count_ = count + std::ranges::count_if(bytes, is_last);
  }

  DType dtype_;
  std::byte* out_;
  std::int64_t capacity_;
  std::optional<DType> kind_;
  std::int64_t count_ = 0;
};

// Reads the requested columns of one of the two maps that a message may have.
class ExampleColumns {
 public:
  ExampleColumns(const ExampleBatch& batch, std::span<const FeatureRequest> requests,
                 std::uint32_t map_field)
      : messages_(batch.serialized.data<std::string>()),
        names_(batch.names),
        batched_(batch.serialized.shape().rank() > 0),
        rows_(std::ssize(messages_)),
        requests_(requests),
        entries_(requests.size() * messages_.size()) {
    if (!names_.empty() && names_.size() != messages_.size()) {
      invalid("there are {} examples, but {} names", rows_, names_.size());
    }
    find_entries(map_field);
  }

  FeatureColumn feature(std::size_t column) const {
    const Shape* shape = requests_[column].shape;
    if (shape == nullptr) return sparse(column);
    return {shape->is_static() ? fixed(column) : padded(column)};
  }

  FeatureColumn feature_list(std::size_t column) const {
    return requests_[column].shape == nullptr ? sparse_list(column) : dense_list(column);
  }

 private:
  // Of entries with one key, the last counts.
  void find_entries(std::uint32_t map_field) {
    // Lengths are compared first, since that settles most comparisons.
    const auto by_length = [](std::string_view key) { return std::pair(key.size(), key); };
    const auto sort_key = [&](std::size_t column) { return by_length(requests_[column].key); };
    std::vector<std::size_t> order(requests_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, sort_key);
    std::int64_t row = 0;
    const auto note = [&](std::string_view entry) {
      std::string_view key;
      each_submessage(entry, kEntryKeyField, [&](std::string_view text) { key = text; });
      for (auto at = std::ranges::lower_bound(order, by_length(key), {}, sort_key);
           at != order.end() && requests_[*at].key == key; ++at) {
        entries_[*at * rows_ + row] = entry;
      }
    };
    try {
      for (; row < rows_; ++row) {
        each_submessage(messages_[row], map_field,
                        [&](std::string_view map) { each_submessage(map, kRepeatedField, note); });
      }
    } catch (const InvalidArgumentError& error) {
      throw_with_context(error, fmt::format("Could not parse {}, of {} bytes", describe(row),
                                            messages_[row].size()));
    }
  }

  std::string describe(std::int64_t row) const {
    std::string text = batched_ ? fmt::format("example {}", row) : "the example";
    return names_.empty() ? text : fmt::format("{} ('{}')", text, names_[row]);
  }

  // Calls `visit(row, entry)`. A missing entry has a null pointer.
  template <class Visit>
  void each_row(std::size_t column, const Visit& visit) const {
    std::int64_t row = 0;
    try {
      for (; row < rows_; ++row) visit(row, entries_[column * rows_ + row]);
    } catch (const InvalidArgumentError& error) {
      throw_with_context(error,
                         fmt::format("feature '{}' of {}", requests_[column].key, describe(row)));
    }
  }

  // Calls `visit(step, feature)` for each feature of a list, and gives their number.
  template <class Visit>
  static std::int64_t each_step(std::string_view entry, const Visit& visit) {
    std::int64_t step = 0;
    each_submessage(entry, kEntryValueField, [&](std::string_view list) {
      each_submessage(list, kRepeatedField, [&](std::string_view item) { visit(step++, item); });
    });
    return step;
  }

  Shape with_batch(const Shape& shape) const {
    return batched_ ? with_axis(shape, 0, rows_) : shape;
  }

  static std::byte* element(Tensor& tensor, std::int64_t index) {
    return tensor.bytes() + index * size_of(tensor.dtype());
  }

  Tensor fixed(std::size_t column) const {
    const FeatureRequest& request = requests_[column];
    const std::int64_t width = request.shape->elements();
    const Tensor& fallback = *request.fallback;
    ensure(fallback.size() == 0 || fallback.size() == width, "a default fills its feature");
    Tensor values = uninitialized_tensor(request.dtype, with_batch(*request.shape));
    each_row(column, [&](std::int64_t row, std::string_view entry) {
      std::byte* out = element(values, row * width);
      FeatureDecoder decoder(request.dtype, out, width);
      if (!decoder.merge_entry(entry).has_list()) {
        if (fallback.size() == 0) invalid("it is required but could not be found");
        copy_elements(request.dtype, out, fallback.bytes(), width);
      } else if (decoder.count() != width) {
        invalid("it has {} values, but its shape {} takes {}", decoder.count(), *request.shape,
                width);
      }
    });
    return values;
  }

  Tensor padded(std::size_t column) const {
    const FeatureRequest& request = requests_[column];
    const Shape item = without_axis(*request.shape, 0);
    const std::int64_t stride = item.elements();
    std::int64_t width = 0;
    each_row(column, [&](std::int64_t, std::string_view entry) {
      const std::int64_t count = FeatureDecoder(request.dtype).merge_entry(entry).count();
      if (stride == 0 ? count != 0 : count % stride != 0) {
        invalid("its {} values are no whole number of items of shape {}", count, item);
      }
      width = std::max(width, count);
    });
    const Shape shape = with_axis(item, 0, stride == 0 ? 0 : width / stride);
    Tensor values = uninitialized_tensor(request.dtype, with_batch(shape));
    each_row(column, [&](std::int64_t row, std::string_view entry) {
      FeatureDecoder decoder(request.dtype, element(values, row * width), width);
      for (std::int64_t i = decoder.merge_entry(entry).count(); i < width; ++i) {
        copy_elements(request.dtype, element(values, row * width + i), request.fallback->bytes(),
                      1);
      }
    });
    return values;
  }

  // With room for `total` values. `sizes` are those after the batch's.
  FeatureColumn sparse_column(DType dtype, std::int64_t total, const Shape& sizes) const {
    const Dims dims = with_batch(sizes).dims();
    return {uninitialized_tensor(dtype, {total}),
            uninitialized_tensor(DType::kInt64, {total, std::ssize(dims)}), Tensor::of(dims)};
  }

  // Writes the coordinates of `count` values, and gives the place for the next.
  std::int64_t* add_indices(std::int64_t* out, std::int64_t row, std::optional<std::int64_t> step,
                            std::int64_t count) const {
    for (std::int64_t i = 0; i < count; ++i) {
      if (batched_) *out++ = row;
      if (step) *out++ = *step;
      *out++ = i;
    }
    return out;
  }

  FeatureColumn sparse(std::size_t column) const {
    const DType dtype = requests_[column].dtype;
    std::int64_t total = 0;
    std::int64_t widest = 0;
    each_row(column, [&](std::int64_t, std::string_view entry) {
      const std::int64_t count = FeatureDecoder(dtype).merge_entry(entry).count();
      total += count;
      widest = std::max(widest, count);
    });
    FeatureColumn result = sparse_column(dtype, total, {widest});
    std::int64_t* indices = result.indices.data<std::int64_t>().data();
    std::int64_t done = 0;
    each_row(column, [&](std::int64_t row, std::string_view entry) {
      FeatureDecoder decoder(dtype, element(result.values, done), total - done);
      done += decoder.merge_entry(entry).count();
      indices = add_indices(indices, row, std::nullopt, decoder.count());
    });
    return result;
  }

  FeatureColumn dense_list(std::size_t column) const {
    const FeatureRequest& request = requests_[column];
    const std::int64_t width = request.shape->elements();
    Tensor lengths(DType::kInt64, with_batch({}));
    std::int64_t longest = 0;
    each_row(column, [&](std::int64_t row, std::string_view entry) {
      if (entry.data() == nullptr && !request.may_be_missing) {
        invalid("the list is required but could not be found; 'allow_missing' would make it empty");
      }
      const std::int64_t steps = each_step(entry, [&](std::int64_t step, std::string_view item) {
        const std::int64_t count = FeatureDecoder(request.dtype).merge(item).count();
        if (count == width) return;
        invalid("step {} has {} values, but its shape {} takes {}", step, count, *request.shape,
                width);
      });
      lengths.data<std::int64_t>()[row] = steps;
      longest = std::max(longest, steps);
    });
    Tensor values(request.dtype, with_batch(with_axis(*request.shape, 0, longest)));
    each_row(column, [&](std::int64_t row, std::string_view entry) {
      each_step(entry, [&](std::int64_t step, std::string_view item) {
        FeatureDecoder(request.dtype, element(values, (row * longest + step) * width), width)
            .merge(item);
      });
    });
    return {values, {}, lengths};
  }

  FeatureColumn sparse_list(std::size_t column) const {
    const DType dtype = requests_[column].dtype;
    std::int64_t total = 0;
    std::int64_t widest = 0;
    std::int64_t longest = 0;
    each_row(column, [&](std::int64_t, std::string_view entry) {
      const std::int64_t steps = each_step(entry, [&](std::int64_t, std::string_view item) {
        const std::int64_t count = FeatureDecoder(dtype).merge(item).count();
        total += count;
        widest = std::max(widest, count);
      });
      longest = std::max(longest, steps);
    });
    FeatureColumn result = sparse_column(dtype, total, {longest, widest});
    std::int64_t* indices = result.indices.data<std::int64_t>().data();
    std::int64_t done = 0;
    each_row(column, [&](std::int64_t row, std::string_view entry) {
      each_step(entry, [&](std::int64_t step, std::string_view item) {
        FeatureDecoder decoder(dtype, element(result.values, done), total - done);
        done += decoder.merge(item).count();
        indices = add_indices(indices, row, step, decoder.count());
      });
    });
    return result;
  }

  std::span<const std::string> messages_;
  std::span<const std::string> names_;
  bool batched_;
  std::int64_t rows_;
  std::span<const FeatureRequest> requests_;
  std::vector<std::string_view> entries_;  // For each request, the map entry in each message.
};

}  // namespace

std::vector<FeatureColumn> parse_features(const ExampleBatch& batch,
                                          std::span<const FeatureRequest> requests) {
  const ExampleColumns source(batch, requests, kFeaturesField);
  std::vector<FeatureColumn> columns(requests.size());
  for (std::size_t i = 0; i < columns.size(); ++i) columns[i] = source.feature(i);
  return columns;
}

std::vector<FeatureColumn> parse_feature_lists(const ExampleBatch& batch,
                                               std::span<const FeatureRequest> requests) {
  const ExampleColumns source(batch, requests, kFeatureListsField);
  std::vector<FeatureColumn> columns(requests.size());
  for (std::size_t i = 0; i < columns.size(); ++i) columns[i] = source.feature_list(i);
  return columns;
}

}  // namespace shardloop::io
