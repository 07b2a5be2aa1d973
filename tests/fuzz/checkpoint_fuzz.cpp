// However a checkpoint's entries and data are edited, reading gives tensors or a typed error. Any
// state file gives a list of checkpoints or a DataLossError.

#include <cstdint>
#include <iterator>

#include "fuzz/target.h"
#include "io/sorted_table.h"
#include "shardloop/checkpoint.h"
#include "shardloop/file_system.h"

namespace shardloop::fuzz {
namespace {

// The index's entries, and under a key of its own the data file.
io::SortedTable sound_bundle(const std::string& prefix) {
  const Tensor block(DType::kFloat32, {2, 3});
  write_checkpoint(prefix,
                   {{"plain", block},
                    {"text", Tensor::of(std::vector<std::string>{"a", "", "bcd"})},
                    {"parts", block, TensorPart{{2, 6}, {0, 0}}},
                    {"parts", block, TensorPart{{2, 6}, {0, 3}}}},
                   {.counters = {{"draws", 3}}});
  io::SortedTable table = io::decode_table(read_file(prefix + ".index"));
  table["data"] = read_file(prefix + ".data-00000-of-00001");
  return table;
}

// Each four bytes are an edit, since the fuzzer cannot forge the index's checksums.
bool try_bundle_edits(std::string_view edits) {
  const std::string prefix = scratch_folder() + "/model";
  static const io::SortedTable sound = sound_bundle(prefix);
  io::SortedTable table = sound;
  for (; edits.size() >= 4; edits.remove_prefix(4)) {
    const auto number = [&](int at) { return static_cast<std::uint8_t>(edits[at]); };
    std::string& bytes = std::next(table.begin(), number(0) % std::ssize(table))->second;
    bytes.replace(number(1) % (bytes.size() + 1), number(2) % 2, number(2) / 2 % 2, edits[3]);
  }
  write_file(prefix + ".data-00000-of-00001", table.extract("data").mapped());
  write_file(prefix + ".index", io::encode_table(table));
  try {
    const CheckpointReader reader(prefix);
    reader.counters();
    for (const StoredTensor& stored : reader.list()) {
      ensure(reader.read(stored.key).shape() == stored.shape, "a tensor has its listed shape");
    }
    return true;
  } catch (const Error& error) {
    const ErrorCode code = error.code();
    ensure(code == ErrorCode::kDataLoss || code == ErrorCode::kNotFound ||
               code == ErrorCode::kUnimplemented,
           "damage is reported as such");
    ensure(std::string_view(error.what()).starts_with(prefix), "an error names the file");
    return false;
  }
}

bool try_state_file(std::string_view text) {
  const std::string path = scratch_folder() + "/checkpoint";
  write_file(path, text);
  return succeeds_or<DataLossError>(
      [] {
        const CheckpointState state = read_checkpoint_state(scratch_folder()).value();
        ensure(state.times.empty() || state.times.size() == state.all.size(), "times match paths");
      },
      path);
}

Inputs state_files() {
  return {R"(model_checkpoint_path: "model")", R"(model_checkpoint_path: "/old/run/model-2"
all_model_checkpoint_paths: "../model-1" all_model_checkpoint_paths: "/old/run/model-2"
all_model_checkpoint_timestamps: [1.5, 2e9] last_preserved_timestamp: 1)"};
}

const Registration kBundle("bundle",
                           {try_bundle_edits, [] { return Inputs{std::string(8, '\0')}; }});
const Registration kState("checkpoint_state", {try_state_file, state_files});

}  // namespace
}  // namespace shardloop::fuzz
