// Any bytes must give a table or a DataLossError, as a file and as the contents of a block.

#include <cstddef>
#include <cstdint>
#include <string>

#include "core/errors.h"
#include "io/coding.h"
#include "io/sorted_table.h"

namespace shardloop::io {
namespace {

void try_table(std::string_view bytes) {
  SortedTable table;
  try {
    table = decode_table(bytes);
  } catch (const DataLossError&) {
    return;
  }
  ensure(decode_table(encode_table(table)) == table, "a table that was read can be written");
}

// The fuzzer cannot forge a checksum. The last byte of `block` is its compression.
std::string table_around(std::string_view block) {
  std::string file;
  const auto add = [&](std::string_view typed) {
    std::string handle;
    append_varint(handle, file.size());
    append_varint(handle, typed.size() - 1);
    append_fixed(file.append(typed), mask_crc(crc32c(typed)));
    return handle;
  };
  const std::string no_restarts(5, '\0');
  const std::string data = add(block);
  std::string footer = add(no_restarts);
  footer += add(std::string{'\0', '\0', static_cast<char>(data.size())} + data + no_restarts);
  const std::string empty = encode_table({});
  footer.resize(40);
  return file + footer + empty.substr(empty.size() - 8);
}

}  // namespace
}  // namespace shardloop::io

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer chooses the name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view bytes = shardloop::io::as_text(data, size);
  shardloop::io::try_table(bytes);
  if (size > 0) shardloop::io::try_table(shardloop::io::table_around(bytes));
  return 0;
}
