#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

#include "core/errors.h"
#include "io/byte_stream.h"
#include "io/paths.h"

namespace shardloop::io {

/// An untrusted file, read from start to end. Gzip is recognised by its contents and undone, twice
/// if need be: browsers sometimes save a .gz file compressed again.
///
/// Errors give the cause alone, and `parse_file` adds the name. Each `what` below names the part
/// being read, such as "the header", for the DataLossError of a file that ends too soon.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);

  /// The next `count` bytes, without consuming them; fewer only at the end.
  std::string_view peek(std::size_t count);

  /// Fills `into`.
  void read(std::span<std::byte> into, std::string_view what);

  /// The next `count` bytes, in memory from `allocate`. `count` may come from the file: memory
  /// grows with the bytes that are found.
  std::shared_ptr<void> read_block(std::size_t count, std::string_view what);

  /// Throws unless all has been read. Gzip's checksum comes last, so only this verifies the data.
  void expect_end();

 private:
  [[noreturn]] void fail_truncated(std::uint64_t expected, std::uint64_t found,
                                   std::string_view what) const;

  std::unique_ptr<ByteStream> stream_;
  std::uint64_t stored_size_;
  std::uint64_t position_ = 0;
  int gzip_layers_ = 0;
};

/// What a file that begins with `start` evidently is, such as "a zip archive", or else nothing.
std::string_view recognize_contents(std::string_view start);

/// Returns `parse(file)`, which must read all of the file. Puts the path in front of any error.
template <class Parse>
auto parse_file(const std::filesystem::path& path, const Parse& parse) {
  try {
    InputFile file(path);
    auto result = parse(file);
    file.expect_end();
    return result;
  } catch (const Error& error) {
    throw_at_path(error, path.native());
  }
}

}  // namespace shardloop::io
