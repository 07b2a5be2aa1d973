// Any bytes must give a tensor or a DataLossError, and the same one once gzipped.

#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

#include <string>

#include "core/tensors.h"
#include "fuzz/target.h"
#include "shardloop/idx.h"

namespace shardloop::fuzz {
namespace {

// No value if the file is refused.
Tensor write_and_read(std::string_view bytes, bool gzipped) {
  static const std::string path = fmt::format("/proc/self/fd/{}", memfd_create("idx", 0));
  gzFile file = gzopen(path.c_str(), gzipped ? "wb1" : "wbT");
  ensure(file != nullptr && gzfwrite(bytes.data(), 1, bytes.size(), file) == bytes.size() &&
             gzclose(file) == Z_OK,
         "the input can be written");
  try {
    return read_idx(path);
  } catch (const DataLossError& error) {
    ensure(std::string_view(error.what()).starts_with(path), "an error names the file");
    return {};
  }
}

bool try_idx(std::string_view bytes) {
  const Tensor plain = write_and_read(bytes, false);
  // The fuzzer cannot forge a checksum, so it needs this help to get far into gzipped files.
  const Tensor gzipped = write_and_read(bytes, true);
  ensure(bytes.starts_with('\x1f') || identical(plain, gzipped), "gzip makes no difference");
  return plain.has_value();
}

Inputs idx_files() {
  using namespace std::string_literals;
  return {"\0\0\x08\2\0\0\0\2\0\0\0\3abcdef"s, "\0\0\x0b\1\0\0\0\2abcd"s, "\0\0\x0e\0abcdefgh"s};
}

const Registration kIdx("idx", {try_idx, idx_files});

}  // namespace
}  // namespace shardloop::fuzz
