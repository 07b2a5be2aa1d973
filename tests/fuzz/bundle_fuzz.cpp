// However a checkpoint's entries and data are edited, reading gives tensors or a typed error.

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string>
#include <vector>

#include "core/errors.h"
#include "io/sorted_table.h"
#include "scratch_folder.h"
#include "shardloop/checkpoint.h"
#include "shardloop/file_system.h"

namespace shardloop {
namespace {

// The index's entries, and under a key of its own the data file.
io::SortedTable sound_bundle(const std::string& prefix) {
  const Tensor block(DType::kFloat32, {2, 3});
  write_checkpoint(prefix, {{"plain", block},
                            {"text", Tensor::of(std::vector<std::string>{"a", "", "bcd"})},
                            {"parts", block, TensorPart{{2, 6}, {0, 0}}},
                            {"parts", block, TensorPart{{2, 6}, {0, 3}}}});
  io::SortedTable table = io::decode_table(read_file(prefix + ".index"));
  table["data"] = read_file(prefix + ".data-00000-of-00001");
  return table;
}

// Each four bytes are an edit, since the fuzzer cannot forge the index's checksums.
void try_bundle_edits(const std::uint8_t* edits, std::size_t size) {
  const std::string prefix = scratch_folder() + "/model";
  static const io::SortedTable sound = sound_bundle(prefix);
  io::SortedTable table = sound;
  for (; size >= 4; size -= 4, edits += 4) {
    std::string& bytes = std::next(table.begin(), edits[0] % std::ssize(table))->second;
    bytes.replace(edits[1] % (bytes.size() + 1), edits[2] % 2, edits[2] / 2 % 2,
                  static_cast<char>(edits[3]));
  }
  write_file(prefix + ".data-00000-of-00001", table.extract("data").mapped());
  write_file(prefix + ".index", io::encode_table(table));
  try {
    const CheckpointReader reader(prefix);
    for (const StoredTensor& stored : reader.list()) {
      ensure(reader.read(stored.key).shape() == stored.shape, "a tensor has its listed shape");
    }
  } catch (const Error& error) {
    const ErrorCode code = error.code();
    ensure(code == ErrorCode::kDataLoss || code == ErrorCode::kNotFound ||
               code == ErrorCode::kUnimplemented,
           "damage is reported as such");
    ensure(std::string_view(error.what()).starts_with(prefix), "an error names the file");
  }
}

}  // namespace
}  // namespace shardloop

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer chooses the name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  shardloop::try_bundle_edits(data, size);
  return 0;
}
