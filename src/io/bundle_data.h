#pragma once

// Streaming the pieces of a checkpoint's data files into tensors.

#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "io/bundle_index.h"
#include "shardloop/file_system.h"

namespace shardloop::io {

struct DataFile {
  std::string path;
  std::shared_ptr<const ReadableFile> file;
};

/// Memory that is to hold `extents` of a stored tensor.
struct PieceTarget {
  std::byte* elements = nullptr;
  Extents extents;
};

/// A piece, and all that wants any of it.
struct PieceRead {
  std::string key;
  DType dtype = DType::kFloat32;
  const BundlePiece* piece = nullptr;
  DataFile source;
  std::vector<PieceTarget> targets;

  /// Throws DataLossError if the file ends before the piece does.
  void expect_in_file() const;
};

/// Reads each piece once, on all threads, and checks it. Without `store` it does no more than
/// check. Throws DataLossError, by when the targets may hold some of the bad data.
void read_pieces(const std::vector<PieceRead>& reads, bool store, const std::stop_token& stop);

}  // namespace shardloop::io
