#include "fuzz/target.h"

#include <unistd.h>

#include <filesystem>

namespace shardloop::fuzz {

std::map<std::string, Target>& targets() {
  static std::map<std::string, Target> all;
  return all;
}

const std::string& scratch_folder() {
  static const struct Folder {
    Folder() { std::filesystem::create_directories(path); }
    ~Folder() {
      std::error_code ignored;
      std::filesystem::remove_all(path, ignored);
    }

    std::string path =
        std::filesystem::temp_directory_path() / ("shardloop-fuzz-" + std::to_string(getpid()));
  } folder;
  return folder.path;
}

bool succeeds(FunctionRef<void()> action) {
  try {
    action();
    return true;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kInternal) throw;
    return false;
  }
}

}  // namespace shardloop::fuzz
