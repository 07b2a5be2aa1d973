// The FileSystem that sends each path to the one that holds it.

#include <filesystem>
#include <map>
#include <mutex>
#include <utility>

#include "core/errors.h"
#include "io/paths.h"
#include "shardloop/file_system.h"

namespace shardloop {
namespace {

struct Location {
  std::shared_ptr<FileSystem> system;
  std::string path;
  bool in_bucket = false;
};

std::string without_file_scheme(const std::string& path) {
  const std::string_view root = io::url_root(path);
  return root.starts_with("file://") ? path.substr(root.size()) : path;
}

// The one spelling by which mounts are matched: no ".", "..", doubled slash or last slash.
std::string mount_key(const std::string& path) {
  std::string root(io::url_root(path));
  const std::size_t start = root.empty() ? 0 : path.find_first_not_of('/', root.size());
  if (start == std::string::npos) return root;
  std::string rest = std::filesystem::path(path.substr(start)).lexically_normal().native();
  if (rest.size() > 1 && rest.ends_with('/')) rest.pop_back();
  if (root.empty()) return rest;
  if (rest == ".." || rest.starts_with("../")) invalid("{}: this leads out of {}", path, root);
  return rest == "." ? root : io::join_path(root, rest);
}

class Mounts final : public FileSystem {
 public:
  void add(const std::string& prefix, Location target) {
    const std::scoped_lock lock(mutex_);
    table_[mount_key(without_file_scheme(prefix))] = std::move(target);
  }

  void drop(const std::string& prefix) {
    const std::scoped_lock lock(mutex_);
    table_.erase(mount_key(without_file_scheme(prefix)));
  }

  std::unique_ptr<ReadableFile> open(const std::string& path) override {
    return at(path, [](const Location& place) { return place.system->open(place.path); });
  }

  std::unique_ptr<WritableFile> create(const std::string& path, WriteMode mode) override {
    return at(path, [&](const Location& place) {
      make_way(place);
      return place.system->create(place.path, mode);
    });
  }

  std::optional<FileInfo> stat(const std::string& path) override {
    return at(path, [](const Location& place) { return place.system->stat(place.path); });
  }

  std::vector<std::string> list(const std::string& folder) override {
    return at(folder, [](const Location& place) { return place.system->list(place.path); });
  }

  void make_folders(const std::string& folder) override {
    at(folder, [](const Location& place) { place.system->make_folders(place.path); });
  }

  void remove(const std::string& path) override {
    at(path, [](const Location& place) { place.system->remove(place.path); });
  }

  void remove_tree(const std::string& folder) override {
    at(folder, [](const Location& place) { place.system->remove_tree(place.path); });
  }

  void rename(const std::string& from, const std::string& to) override {
    const Location target = locate(to);
    at(from, [&](const Location& source) {
      if (source.system != target.system) {
        fail(ErrorCode::kUnimplemented, "cannot rename it to {}, on another file system", to);
      }
      make_way(target);
      source.system->rename(source.path, target.path);
    });
  }

  void sync_folder(const std::string& folder) override {
    at(folder, [](const Location& place) { place.system->sync_folder(place.path); });
  }

 private:
  static void make_way(const Location& place) {
    if (place.in_bucket) place.system->make_folders(io::folder_of(place.path));
  }

  // Errors name the path as it was given, and then as it is stored.
  template <class Act>
  std::invoke_result_t<Act, const Location&> at(const std::string& path, const Act& act) {
    const Location place = locate(path);
    try {
      return act(place);
    } catch (const Error& error) {
      io::throw_at_path(error, path);
    }
  }

  Location locate(const std::string& given) {
    // Refused here, since a message that held the whole path would end at the zero.
    if (given.find('\0') != std::string::npos) invalid("{}: a zero byte follows", given.c_str());
    std::string path = without_file_scheme(given);
    const std::string_view root = io::url_root(path);
    const std::scoped_lock lock(mutex_);
    if (!table_.empty()) {
      const std::string key = mount_key(path);
      // Of the prefixes of one path, the longest sorts last.
      for (auto entry = table_.upper_bound(key); entry != table_.begin();) {
        const auto& [prefix, target] = *--entry;
        if (key == prefix) return target;
        if (key.starts_with(prefix) && key[prefix.size()] == '/') {
          return {target.system, io::join_path(target.path, key.substr(prefix.size() + 1)),
                  target.in_bucket};
        }
      }
    }
    if (root.empty()) return {local_file_system(), std::move(path)};
    fail(ErrorCode::kUnimplemented,
         "{0}: Shardloop does not reach remote files. Map this path to a local folder with "
         "`shardloop run --mount {1}=DIR`, or call mount(\"{1}\", DIR)",
         path, root);
  }

  std::mutex mutex_;
  std::map<std::string, Location> table_;
};

Mounts& mounts() {
  static auto* const table = new Mounts;  // Never destroyed, like the local file system.
  return *table;
}

}  // namespace

FileSystem& files() { return mounts(); }

void mount(const std::string& prefix, const std::string& folder,
           std::shared_ptr<FileSystem> system) {
  const std::string_view root = io::url_root(prefix);
  if (prefix.find_first_not_of('/') == std::string::npos || root.ends_with('/')) {
    invalid("cannot mount '{}': give a prefix such as gs://bucket", prefix);
  }
  if (system == nullptr || system.get() == &files()) {
    invalid("cannot mount {}: give the file system that holds its files", prefix);
  }
  std::string stored = folder;
  if (system == local_file_system()) {
    if (folder.empty() || !io::url_root(folder).empty()) {
      invalid("cannot mount {} on '{}': give a local folder", prefix, folder);
    }
    stored = std::filesystem::absolute(folder).native();  // The program may change its folder.
  }
  mounts().add(prefix, {std::move(system), std::move(stored), !root.empty()});
}

void unmount(const std::string& prefix) { mounts().drop(prefix); }

}  // namespace shardloop
