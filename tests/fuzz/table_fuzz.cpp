// Any bytes must give a table or a DataLossError, as a file and as the contents of a block.

#include <string>

#include "fuzz/target.h"
#include "io/coding.h"
#include "io/sorted_table.h"

namespace shardloop::fuzz {
namespace {

bool try_table(std::string_view bytes) {
  io::SortedTable table;
  try {
    table = io::decode_table(bytes);
  } catch (const DataLossError&) {
    return false;
  }
  ensure(io::decode_table(io::encode_table(table)) == table,
         "a table that was read can be written");
  return true;
}

// The fuzzer cannot forge a checksum. The last byte of `block` is its compression.
std::string table_around(std::string_view block) {
  std::string file;
  const auto add = [&](std::string_view typed) {
    std::string handle;
    io::append_varint(handle, file.size());
    io::append_varint(handle, typed.size() - 1);
    io::append_fixed(file.append(typed), io::mask_crc(io::crc32c(typed)));
    return handle;
  };
  const std::string no_restarts(5, '\0');
  const std::string data = add(block);
  std::string footer = add(no_restarts);
  footer += add(std::string{'\0', '\0', static_cast<char>(data.size())} + data + no_restarts);
  const std::string empty = io::encode_table({});
  footer.resize(40);
  return file + footer + empty.substr(empty.size() - 8);
}

bool try_table_or_block(std::string_view bytes) {
  const bool is_table = try_table(bytes);
  return (!bytes.empty() && try_table(table_around(bytes))) || is_table;
}

Inputs sorted_tables() {
  using namespace std::string_literals;
  const io::SortedTable table{{"", "head"}, {"ab", std::string(40, 'x')}, {"abc", "y"}};
  const std::string block = "\0\2\1abx\2\1\1cy\0\0\0\0\1\0\0\0"s;
  // The last has the block as one literal of Snappy's.
  return {io::encode_table(table), io::encode_table(table, {.block_bytes = 8, .snappy = true}),
          block + '\0', "\x13\x48" + block + '\1'};
}

const Registration kTable("table", {try_table_or_block, sorted_tables});

}  // namespace
}  // namespace shardloop::fuzz
