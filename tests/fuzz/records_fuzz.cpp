// Any bytes must read as records and as lines, or give a typed error that names the file. Framed as
// records, they must read back the same and be fit to inspect.

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <string>

#include "core/errors.h"
#include "io/coding.h"
#include "io/line_reader.h"
#include "io/report.h"
#include "shardloop/file_system.h"
#include "shardloop/records.h"

namespace shardloop {
namespace {

template <class Reader>
void read_to_end(const std::string& path, Compression compression) {
  try {
    for (Reader reader(path, compression); reader.next();) {
    }
  } catch (const Error& error) {
    ensure(error.code() == ErrorCode::kDataLoss || error.code() == ErrorCode::kInvalidArgument,
           "the contents are blamed");
    ensure(std::string_view(error.what()).starts_with(path), "an error names the file");
  }
}

void try_records(std::string_view bytes) {
  static const std::string path = fmt::format("/proc/self/fd/{}", memfd_create("records", 0));
  const io::Report silent([](const std::string& /*line*/) {}, {});
  // The fuzzer cannot forge a checksum, so it needs this help to reach what is inside a record.
  for (const Compression format : {Compression::kGzip, Compression::kZlib, Compression::kNone}) {
    write_file(path, bytes);
    read_to_end<RecordReader>(path, format);
    read_to_end<io::LineReader>(path, format);
    RecordWriter(path, format, {.level = 1}).write(bytes);
    ensure(RecordReader(path, format).next() == bytes, "a record reads back the same");
  }
  try {
    io::report_records(path, silent);
    io::report_events(path, silent);
  } catch (const DataLossError& error) {
    ensure(std::string_view(error.what()).starts_with(path), "an error names the file");
  }
}

}  // namespace
}  // namespace shardloop

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer chooses the name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  shardloop::try_records(shardloop::io::as_text(data, size));
  return 0;
}
