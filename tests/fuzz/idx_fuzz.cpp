// Any bytes must give a tensor or a DataLossError, and the same one once gzipped.

#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

#include <cstddef>
#include <cstdint>
#include <string>

#include "core/errors.h"
#include "core/tensors.h"
#include "shardloop/idx.h"

namespace shardloop {
namespace {

// No value if the file is refused.
Tensor write_and_read(const std::uint8_t* data, std::size_t size, bool gzipped) {
  static const std::string path = fmt::format("/proc/self/fd/{}", memfd_create("idx", 0));
  gzFile file = gzopen(path.c_str(), gzipped ? "wb1" : "wbT");
  ensure(file != nullptr && gzfwrite(data, 1, size, file) == size && gzclose(file) == Z_OK,
         "the input can be written");
  try {
    return read_idx(path);
  } catch (const DataLossError& error) {
    ensure(std::string_view(error.what()).starts_with(path), "an error names the file");
    return {};
  }
}

}  // namespace
}  // namespace shardloop

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer chooses the name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const shardloop::Tensor plain = shardloop::write_and_read(data, size, false);
  // The fuzzer cannot forge a checksum, so it needs this help to get far into gzipped files.
  const shardloop::Tensor gzipped = shardloop::write_and_read(data, size, true);
  const bool was_gzip = size > 0 && data[0] == 0x1f;
  shardloop::ensure(was_gzip || identical(plain, gzipped), "gzip makes no difference");
  return 0;
}
