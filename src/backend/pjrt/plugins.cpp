#include "backend/pjrt/plugins.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>
#include <mutex>
#include <optional>
#include <system_error>
#include <utility>

#include "core/environment.h"
#include "core/errors.h"

namespace shardloop::pjrt {
namespace {

namespace fs = std::filesystem;

struct Packaged {
  std::string_view name;
  std::string_view requirement;
  std::array<std::string_view, 4> files;
};

constexpr std::array kPackaged{
    Packaged{
        "cuda",
        "'shardloop[cuda]'",
        {"jax_plugins/xla_cuda13/xla_cuda_plugin.so", "jax_plugins/xla_cuda12/xla_cuda_plugin.so",
         "xla_plugins/xla_cuda13_pjrt/xla_gpu_pjrt.so",
         "xla_plugins/xla_cuda12_pjrt/xla_gpu_pjrt.so"}},
    Packaged{"tpu", "'shardloop[tpu]'", {"libtpu/libtpu.so"}},
    Packaged{"xla-cpu", "xla-cpu-pjrt", {"xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so"}},
};

// Each after those that it needs. Where CUDA 12 has a folder for each, CUDA 13 has most in cu13.
constexpr std::array<std::pair<std::string_view, std::string_view>, 12> kNvidiaLibraries{{
    {"cuda_runtime", "libcudart"},
    {"nvjitlink", "libnvJitLink"},
    {"cuda_nvrtc", "libnvrtc"},
    {"cublas", "libcublasLt"},
    {"cublas", "libcublas"},
    {"nccl", "libnccl"},
    {"cuda_cupti", "libcupti"},
    {"cusparse", "libcusparse"},
    {"cusolver", "libcusolver"},
    {"cufft", "libcufft"},
    {"nvshmem", "libnvshmem_host"},
    {"cudnn", "libcudnn"},
}};

struct GivenFolders {
  std::mutex mutex;
  std::vector<std::string> list;
};

GivenFolders& given_folders() {
  static auto* const folders = new GivenFolders;
  return *folders;
}

std::vector<std::string_view> split_at(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    const std::string_view part = text.substr(0, text.find(separator));
    if (!part.empty()) parts.push_back(part);
    text.remove_prefix(std::min(part.size() + 1, text.size()));
  }
  return parts;
}

// Sorted, and none if the folder cannot be read.
std::vector<fs::path> entries_starting(const fs::path& folder, std::string_view prefix) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator next(folder, error), end; !error && next != end;
       next.increment(error)) {
    if (next->path().filename().string().starts_with(prefix)) entries.push_back(next->path());
  }
  std::ranges::sort(entries);
  return entries;
}

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return exists(path, ignored);
}

std::vector<fs::path> package_folders() {
  std::vector<fs::path> folders;
  const auto add = [&](const auto& more) {
    folders.insert(folders.end(), more.begin(), more.end());
  };
  add(split_at(environment_variable("SHARDLOOP_PLUGIN_PATH"), ':'));
  {
    const std::lock_guard lock(given_folders().mutex);
    add(given_folders().list);
  }
  add(split_at(environment_variable("PYTHONPATH"), ':'));
  for (const char* name : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    const fs::path prefix = environment_variable(name);
    if (prefix.empty()) continue;
    for (const fs::path& python : entries_starting(prefix / "lib", "python3")) {
      folders.push_back(python / "site-packages");
    }
  }
  return folders;
}

const Packaged* packaged(std::string_view name) {
  const auto* found = std::ranges::find(kPackaged, name, &Packaged::name);
  return found != kPackaged.end() ? found : nullptr;
}

std::optional<fs::path> find_installed(const Packaged& plugin) {
  if (const std::string_view given = environment_variable("TPU_LIBRARY_PATH");
      plugin.name == "tpu" && !given.empty()) {
    return given;
  }
  for (const fs::path& folder : package_folders()) {
    for (const std::string_view file : plugin.files) {
      if (!file.empty() && is_there(folder / file)) return folder / file;
    }
  }
  return std::nullopt;
}

// The plugin asks for these by name alone, and its own search path misses some of NVIDIA's wheels.
// One that is not among them may be the system's, so the plugin is left to complain.
void preload_nvidia_libraries(const fs::path& plugin) {
  const bool is_13 = plugin.parent_path().filename().string().find("cuda13") != std::string::npos;
  std::vector<fs::path> roots = package_folders();
  roots.insert(roots.begin(), plugin.parent_path().parent_path().parent_path());
  const auto load_from = [](const fs::path& folder, std::string_view library) {
    const std::vector<fs::path> found = entries_starting(folder, fmt::format("{}.so.", library));
    return !found.empty() && dlopen(found[0].c_str(), RTLD_LAZY | RTLD_LOCAL) != nullptr;
  };
  for (const auto& [package, library] : kNvidiaLibraries) {
    for (const fs::path& root : roots) {
      if (is_13 && load_from(root / "nvidia/cu13/lib", library)) break;
      if (load_from(root / "nvidia" / package / "lib", library)) break;
    }
  }
}

// Without a chip, libtpu goes on to ask the network where one is, for minutes.
bool has_tpu_device_file() {
  const auto is_group = [](const fs::path& path) {
    return path.filename().string().find_first_not_of("0123456789") == std::string::npos;
  };
  return is_there("/dev/accel0") ||
         std::ranges::any_of(entries_starting("/dev/vfio", ""), is_group);
}

ClientOptions::mapped_type option_value(std::string_view text) {
  if (text == "true" || text == "false") return text == "true";
  const char* begin = text.data();
  const char* end = begin + text.size();
  const auto is_whole = [&](std::from_chars_result result) {
    return result.ec == std::errc() && result.ptr == end;
  };
  if (std::int64_t whole = 0; is_whole(std::from_chars(begin, end, whole))) return whole;
  if (float real = 0; is_whole(std::from_chars(begin, end, real))) return real;
  return std::string(text);
}

void add_option(BackendChoice& choice, std::string_view option) {
  const std::size_t equals = option.find('=');
  if (equals == 0 || equals == std::string_view::npos) {
    invalid("a back end's option is written key=value, not '{}'", option);
  }
  const std::string key(option.substr(0, equals));
  const ClientOptions::mapped_type value = option_value(option.substr(equals + 1));
  if (choice.is_native()) invalid("the back end cpu has no options, but was given '{}'", option);
  if (key != "fast_products") {
    choice.options[key] = value;
  } else if (const bool* flag = std::get_if<bool>(&value)) {
    choice.fast_products = *flag;
  } else {
    invalid("fast_products is true or false, not '{}'", option.substr(equals + 1));
  }
}

}  // namespace

BackendChoice parse_backend(std::string_view backend) {
  if (backend.empty()) backend = environment_variable("SHARDLOOP_BACKEND");
  if (backend.empty()) backend = kNativeBackend;
  // A path may have colons of its own.
  const std::size_t suffix = backend.find(".so:");
  std::size_t colon = suffix != std::string_view::npos ? suffix + 3 : backend.find(':');
  if (suffix == std::string_view::npos && backend.ends_with(".so")) colon = std::string_view::npos;
  BackendChoice choice{.name = std::string(backend.substr(0, colon))};
  if (!choice.is_native() && packaged(choice.name) == nullptr && !choice.name.ends_with(".so") &&
      choice.name.find('/') == std::string::npos) {
    invalid("there is no back end '{}'; choose cpu, cuda, tpu, xla-cpu or the path of a plugin",
            choice.name);
  }
  // The plugin would take three quarters of the GPU at once, whatever else runs there.
  if (choice.name == "cuda") choice.options["preallocate"] = false;
  if (choice.name == "xla-cpu") choice.options["cpu_device_count"] = std::int64_t{1};
  if (colon == std::string_view::npos) return choice;
  for (const std::string_view option : split_at(backend.substr(colon + 1), ',')) {
    add_option(choice, option);
  }
  return choice;
}

std::vector<std::string_view> plugin_names() {
  std::vector<std::string_view> names(kPackaged.size());
  std::ranges::transform(kPackaged, names.begin(), &Packaged::name);
  return names;
}

void set_package_folders(std::vector<std::string> folders) {
  const std::lock_guard lock(given_folders().mutex);
  given_folders().list = std::move(folders);
}

bool is_installed(std::string_view name) {
  const Packaged* plugin = packaged(name);
  return plugin != nullptr && find_installed(*plugin).has_value();
}

std::string prepare_plugin(const std::string& name) {
  fs::path file = name;
  if (const Packaged* plugin = packaged(name)) {
    const std::optional<fs::path> found = find_installed(*plugin);
    if (!found) {
      fail(ErrorCode::kNotFound,
           "the back end {} needs a plugin that is not installed: run pip install {}, or list the "
           "folder that holds its package in SHARDLOOP_PLUGIN_PATH",
           name, plugin->requirement);
    }
    file = *found;
  }
  if (!is_there(file)) fail(ErrorCode::kNotFound, "there is no plugin {}", file.string());
  file = absolute(file);
  const std::string base = file.filename();
  if ((name == "tpu" || base == "libtpu.so") && !has_tpu_device_file()) {
    fail(ErrorCode::kFailedPrecondition,
         "this machine has no TPU (no /dev/accel0 and no group in /dev/vfio), so {} was not loaded",
         file.string());
  }
  if (base == "xla_cuda_plugin.so" || base == "xla_gpu_pjrt.so") preload_nvidia_libraries(file);
  return file;
}

}  // namespace shardloop::pjrt
