#pragma once

// LevelDB's table format, in which a checkpoint keeps its index: blocks of prefix-compressed
// entries, each followed by its compression type and checksum; a block that lists those; a footer.

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace shardloop::io {

using SortedTable = std::map<std::string, std::string, std::less<>>;

/// The most that a table may take, as a file or unpacked.
inline constexpr std::uint64_t kMaxTableBytes = std::uint64_t{1} << 30U;

struct TableOptions {
  std::size_t block_bytes = std::size_t{256} << 10U;
  bool snappy = false;
};

std::string encode_table(const SortedTable& table, const TableOptions& options = {});

/// Throws DataLossError, which gives the offset but no path.
SortedTable decode_table(std::string_view bytes);

}  // namespace shardloop::io
