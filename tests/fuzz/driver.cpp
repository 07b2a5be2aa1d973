// Gives libFuzzer the target that FUZZ_TARGET names, after writing its seeds to the folder
// FUZZ_SEEDS, if that is set. Without a target, it lists them.

#include <cstddef>
#include <cstdint>
#include <cstdlib>

#include "fuzz/target.h"
#include "io/coding.h"
#include "shardloop/file_system.h"
#include "shardloop/logging.h"

namespace {

const shardloop::fuzz::Target* chosen_target = nullptr;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): libFuzzer chooses the names.

extern "C" int LLVMFuzzerInitialize(int* /*count*/, char*** /*arguments*/) {
  const auto& targets = shardloop::fuzz::targets();
  const char* name = std::getenv("FUZZ_TARGET");
  if (name == nullptr || !targets.contains(name)) {
    for (const auto& entry : targets) fmt::print("{}\n", entry.first);
    std::exit(name == nullptr ? 0 : 2);
  }
  shardloop::set_log_sink([](shardloop::LogLevel /*level*/, std::string_view /*message*/) {});
  chosen_target = &targets.at(name);
  if (const char* folder = std::getenv("FUZZ_SEEDS")) {
    int number = 0;
    for (const std::string& seed : chosen_target->seeds()) {
      shardloop::write_file(fmt::format("{}/seed-{}", folder, number++), seed);
    }
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  chosen_target->attempt(shardloop::io::as_text(data, size));
  return 0;
}

// NOLINTEND(readability-identifier-naming)
