#include "io/bundle_index.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "core/dtypes.h"
#include "io/coding.h"
#include "io/messages.h"
#include "io/sorted_table.h"
#include "io/tensor_proto.h"
#include "proto/checkpoint.pb.h"

namespace shardloop::io {
namespace {

constexpr int kBundleVersion = 1;

// As many one bits as there are bytes, a zero, and then the number, all inverted if it is negative.
void append_ordered_number(std::string& key, std::int64_t number) {
  const auto magnitude = static_cast<std::uint64_t>(number < 0 ? ~number : number);
  const int length = static_cast<int>(std::bit_width(magnitude)) / 7 + 1;
  for (int i = 0; i < length; ++i) {
    const int shift = 8 * (length - 1 - i);
    const auto ones = 0xff00U >> std::clamp(length - 8 * i, 0, 8);
    const std::uint64_t byte = (shift < 64 ? magnitude >> shift : 0) | ones;
    key.push_back(static_cast<char>(number < 0 ? ~byte : byte));
  }
}

// The key of a slice's own entry. Its zero byte sorts it ahead of all names.
std::string key_of_slice(std::string_view name, const proto::TensorSliceProto& slice) {
  std::string key(1, '\0');
  for (const char letter : name) {
    key.push_back(letter);
    if (letter == '\0' || letter == '\xff') key.push_back(static_cast<char>(~letter));
  }
  key += {'\0', '\1', static_cast<char>(slice.extent_size() > 0)};
  if (slice.extent_size() > 0) key.push_back(static_cast<char>(slice.extent_size()));
  for (const auto& extent : slice.extent()) {
    append_ordered_number(key, extent.start());
    append_ordered_number(key, extent.has_length() ? extent.length() : -1);
  }
  return key;
}

proto::BundleEntryProto bundle_entry(DType dtype, const Shape& shape) {
  proto::BundleEntryProto entry;
  entry.set_dtype(static_cast<proto::DataType>(dtype));
  to_proto(shape, *entry.mutable_shape());
  return entry;
}

std::string encode_piece(DType dtype, const BundlePiece& piece) {
  proto::BundleEntryProto entry = bundle_entry(dtype, piece.extents.size);
  entry.set_shard_id(piece.shard);
  entry.set_offset(piece.offset);
  entry.set_size(piece.bytes);
  entry.set_crc32c(piece.masked_crc);
  return serialize_message(entry);
}

// From here on a fault is an InvalidArgumentError, until `decode_index` says whose it is.

proto::BundleEntryProto parse_bundle_entry(std::string_view bytes) {
  proto::BundleEntryProto entry;
  if (!parse_message(bytes, entry)) invalid("it cannot be parsed");
  if (entry.dtype() <= 0 || entry.dtype() > std::numeric_limits<std::uint8_t>::max()) {
    invalid("it has no type");
  }
  return entry;
}

BundlePiece decode_piece(const proto::BundleEntryProto& entry, Extents extents, int shards) {
  const Shape shape = from_proto(entry.shape());
  if (shape != Shape(extents.size)) invalid("a part has the wrong shape, {}", shape);
  if (entry.shard_id() < 0 || entry.shard_id() >= shards) {
    invalid("it is in file {} of {}", entry.shard_id(), shards);
  }
  bool sound = entry.offset() >= 0 && entry.size() >= 0;
  if (const std::optional<DType> dtype = dtype_of_number(entry.dtype())) {
    const bool strings = dtype == DType::kString;
    const std::int64_t least = shape.elements() * (strings ? 1 : size_of(*dtype));
    sound = sound && (strings ? entry.size() >= least : entry.size() == least);
  }
  if (!sound) {
    invalid("{} bytes at offset {} cannot hold shape {}", entry.size(), entry.offset(), shape);
  }
  return {std::move(extents), entry.shard_id(), entry.offset(), entry.size(), entry.crc32c()};
}

BundleTensor decode_tensor(const SortedTable& table, const std::string& key, int shards) {
  const proto::BundleEntryProto entry = parse_bundle_entry(table.at(key));
  BundleTensor tensor{static_cast<DType>(entry.dtype()), from_proto(entry.shape())};
  if (!tensor.shape.is_static()) invalid("its shape is {}", tensor.shape);
  if (entry.slices().empty()) {
    tensor.pieces = {decode_piece(entry, Extents::whole(tensor.shape), shards)};
  }
  if (std::cmp_greater(entry.slices_size(), kMaxTensorParts)) {
    invalid("it has {} parts, and the limit is {}", entry.slices_size(), kMaxTensorParts);
  }
  for (const proto::TensorSliceProto& slice : entry.slices()) {
    if (slice.extent_size() != tensor.shape.rank()) invalid("a part has the wrong rank");
    Extents extents = Extents::whole(tensor.shape);
    for (int axis = 0; axis < slice.extent_size(); ++axis) {
      extents.start[axis] = slice.extent(axis).start();
      if (slice.extent(axis).has_length()) extents.size[axis] = slice.extent(axis).length();
    }
    if (!extents.fits(tensor.shape)) invalid("a part lies outside it");
    const auto found = table.find(key_of_slice(key, slice));
    if (found == table.end()) invalid("its part at {} has no entry", to_string(extents.start));
    const proto::BundleEntryProto part = parse_bundle_entry(found->second);
    if (part.dtype() != entry.dtype()) invalid("a part has the wrong type");
    tensor.pieces.push_back(decode_piece(part, std::move(extents), shards));
  }
  if (tensor.pieces_overlap()) invalid("its parts overlap");
  return tensor;
}

}  // namespace

Extents Extents::of(const KeyedTensor& keyed) {
  if (!keyed.tensor.has_value()) invalid("the tensor for {} has no value", keyed.key);
  if (!keyed.part) return whole(keyed.tensor.shape());
  Extents extents{keyed.part->offset, keyed.tensor.shape().dims()};
  if (!keyed.part->whole.is_static() || !extents.fits(keyed.part->whole)) {
    invalid("{}: a part of shape {} at {} does not lie within {}", keyed.key, keyed.tensor.shape(),
            to_string(extents.start), keyed.part->whole);
  }
  return extents;
}

bool Extents::fits(const Shape& shape) const {
  if (std::ssize(start) != shape.rank() || start.size() != size.size()) return false;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (start[axis] < 0 || size[axis] < 0 || size[axis] > shape[axis] - start[axis]) return false;
  }
  return true;
}

std::int64_t Extents::overlap(const Extents& other) const {
  // Unsigned, since the product may overflow on its way to a zero.
  std::uint64_t count = 1;
  for (std::size_t axis = 0; axis < start.size() && count > 0; ++axis) {
    const std::int64_t end =
        std::min(start[axis] + size[axis], other.start[axis] + other.size[axis]);
    count *= std::max<std::int64_t>(end - std::max(start[axis], other.start[axis]), 0);
  }
  return static_cast<std::int64_t>(count);
}

bool BundleTensor::pieces_overlap() const {
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    for (std::size_t j = 0; j < i; ++j) {
      if (pieces[i].extents.overlap(pieces[j].extents) > 0) return true;
    }
  }
  return false;
}

std::string encode_index(const BundleIndex& index) {
  proto::BundleHeaderProto header;
  header.set_num_shards(index.shards);
  header.mutable_version()->set_producer(kBundleVersion);
  for (const auto& [name, value] : index.counters) {
    proto::BundleHeaderProto::Counter& counter = *header.add_counters();
    counter.set_name(name);
    counter.set_value(value);
  }
  SortedTable table{{"", serialize_message(header)}};
  for (const auto& [key, tensor] : index.tensors) {
    if (tensor.pieces.size() == 1 && tensor.pieces[0].extents == Extents::whole(tensor.shape)) {
      table[key] = encode_piece(tensor.dtype, tensor.pieces[0]);
      continue;
    }
    proto::BundleEntryProto entry = bundle_entry(tensor.dtype, tensor.shape);
    for (const BundlePiece& piece : tensor.pieces) {
      proto::TensorSliceProto& slice = *entry.add_slices();
      for (int axis = 0; axis < tensor.shape.rank(); ++axis) {
        proto::TensorSliceProto::Extent& extent = *slice.add_extent();
        extent.set_start(piece.extents.start[axis]);
        extent.set_length(piece.extents.size[axis]);
      }
      table[key_of_slice(key, slice)] = encode_piece(tensor.dtype, piece);
    }
    table[key] = serialize_message(entry);
  }
  return encode_table(table);
}

BundleIndex decode_index(std::string_view bytes) {
  const SortedTable table = decode_table(bytes);
  proto::BundleHeaderProto header;
  if (!table.contains("") || !parse_message(table.at(""), header) || header.num_shards() < 0 ||
      header.num_shards() > kMaxShards) {
    fail(ErrorCode::kDataLoss, "it has no sound header");
  }
  if (header.big_endian() || header.version().min_consumer() > kBundleVersion) {
    fail(ErrorCode::kUnimplemented, "it is {}, and cannot be read",
         header.big_endian() ? "big-endian" : "of a later format");
  }
  BundleIndex index{.shards = header.num_shards()};
  for (const auto& counter : header.counters()) index.counters[counter.name()] = counter.value();
  for (const auto& entry : table) {
    const std::string& key = entry.first;
    if (key.empty() || key[0] == '\0') continue;
    try {
      index.tensors.emplace_hint(index.tensors.end(), key, decode_tensor(table, key, index.shards));
    } catch (const InvalidArgumentError& error) {
      fail(ErrorCode::kDataLoss, "the entry for {} is damaged: {}", key, error.what());
    }
  }
  return index;
}

std::uint32_t crc_of_length(std::uint64_t length, std::uint32_t so_far) {
  const bool narrow = length <= std::numeric_limits<std::uint32_t>::max();
  return crc32c(as_text(&length, narrow ? sizeof(std::uint32_t) : sizeof(length)), so_far);
}

}  // namespace shardloop::io
