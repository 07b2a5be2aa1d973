#pragma once

// From the name of a back end to a plugin's file and options.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace shardloop::pjrt {

inline constexpr std::string_view kNativeBackend = "cpu";

using ClientOptions = std::map<std::string, std::variant<std::string, std::int64_t, float, bool>>;

/// What "NAME" or "NAME:key=value,key=value" says.
struct BackendChoice {
  std::string name;
  ClientOptions options;
  /// Our own option, which the plugin does not see.
  bool fast_products = false;

  bool is_native() const { return name == kNativeBackend; }
};

/// An empty `backend` stands for SHARDLOOP_BACKEND, or else the native one. Throws
/// InvalidArgumentError for an unknown name or a malformed option.
BackendChoice parse_backend(std::string_view backend);

/// Those that have a name, the native one aside.
std::vector<std::string_view> plugin_names();

/// Python packages are sought in these folders, after those of SHARDLOOP_PLUGIN_PATH and before
/// those of PYTHONPATH, VIRTUAL_ENV and CONDA_PREFIX.
void set_package_folders(std::vector<std::string> folders);

bool is_installed(std::string_view name);

/// The file of a named plugin, or the path that `name` is, once the libraries that it needs have
/// been loaded. Throws NotFoundError, saying what to install, and FailedPreconditionError for a TPU
/// plugin on a machine that has no TPU.
std::string prepare_plugin(const std::string& name);

}  // namespace shardloop::pjrt
