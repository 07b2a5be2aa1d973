#pragma once

#include <unistd.h>

#include <filesystem>
#include <string>

namespace shardloop {

/// A folder for this process's inputs, which is removed when it ends.
inline const std::string& scratch_folder() {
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

}  // namespace shardloop
