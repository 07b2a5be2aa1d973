// Any state file must give a list of checkpoints or a DataLossError.

#include <cstddef>
#include <cstdint>
#include <string>

#include "core/errors.h"
#include "io/coding.h"
#include "scratch_folder.h"
#include "shardloop/checkpoint.h"
#include "shardloop/file_system.h"

namespace shardloop {
namespace {

void try_state_file(const std::string& text) {
  const std::string path = scratch_folder() + "/checkpoint";
  write_file(path, text);
  try {
    const CheckpointState state = read_checkpoint_state(scratch_folder()).value();
    ensure(state.times.empty() || state.times.size() == state.all.size(), "times match paths");
  } catch (const DataLossError& error) {
    ensure(std::string_view(error.what()).starts_with(path), "an error names the file");
  }
}

}  // namespace
}  // namespace shardloop

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer chooses the name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string text(shardloop::io::as_text(data, size));
  shardloop::try_state_file(text);
  // The library that parses it is not instrumented, so the fuzzer needs help to find a path.
  shardloop::try_state_file("model_checkpoint_path: \"" + text + "\"");
  return 0;
}
