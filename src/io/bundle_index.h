#pragma once

// A checkpoint's index: where in the data files each tensor, or each of its parts, is kept.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "shardloop/checkpoint.h"

namespace shardloop::io {

inline constexpr int kMaxShards = 99999;
inline constexpr std::size_t kMaxTensorParts = 10000;

/// A block of a tensor's elements.
struct Extents {
  Dims start;
  Dims size;

  static Extents whole(const Shape& shape) { return {Dims(shape.rank(), 0), shape.dims()}; }
  /// Throws InvalidArgumentError if its part does not lie within the whole.
  static Extents of(const KeyedTensor& keyed);
  bool operator==(const Extents& other) const = default;

  bool fits(const Shape& shape) const;
  /// The number of elements that both have.
  std::int64_t overlap(const Extents& other) const;
};

/// One stretch of a data file.
struct BundlePiece {
  Extents extents;
  int shard = 0;
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
  std::uint32_t masked_crc = 0;
};

struct BundleTensor {
  /// It may be one that no Tensor holds.
  DType dtype = DType::kFloat32;
  Shape shape;
  /// They fit the shape and do not overlap, but may leave gaps.
  std::vector<BundlePiece> pieces;

  bool pieces_overlap() const;
};

struct BundleIndex {
  int shards = 1;
  std::map<std::string, std::int64_t> counters;
  std::map<std::string, BundleTensor> tensors;
};

std::string encode_index(const BundleIndex& index);

/// Throws DataLossError without a path, or UnimplementedError for a later or big-endian format.
BundleIndex decode_index(std::string_view bytes);

/// A piece of strings is their lengths as varints, a checksum of those, and then their bytes. Its
/// own checksum takes each length as four bytes, or eight if it needs them.
std::uint32_t crc_of_length(std::uint64_t length, std::uint32_t so_far);

}  // namespace shardloop::io
