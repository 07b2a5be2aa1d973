#include "core/plugin.h"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>
#include <string>
#include <system_error>

#include "core/errors.h"

namespace shardloop {
namespace {

std::filesystem::path folder_of_this_code() {
  Dl_info info{};
  link_map* object = nullptr;
  dladdr1(reinterpret_cast<void*>(&folder_of_this_code), &info, reinterpret_cast<void**>(&object),
          RTLD_DL_LINKMAP);
  // The loader has no name for the program itself.
  const bool in_library = object != nullptr && object->l_name[0] != '\0';
  std::error_code ignored;
  return std::filesystem::canonical(in_library ? object->l_name : "/proc/self/exe", ignored)
      .parent_path();
}

}  // namespace

void* plugin_entry(std::string_view name, const char* symbol, std::string_view advice) {
  const std::string file = fmt::format("libshardloop_{}.so", name);
  const std::filesystem::path beside = folder_of_this_code() / file;
  std::error_code ignored;
  // A library's own plugins, such as Open MPI's, look for its symbols among the global ones.
  void* library =
      dlopen(exists(beside, ignored) ? beside.c_str() : file.c_str(), RTLD_NOW | RTLD_GLOBAL);
  void* entry = library != nullptr ? dlsym(library, symbol) : nullptr;
  if (entry == nullptr) {
    const char* reason = dlerror();
    fail(ErrorCode::kUnimplemented, "could not load {} ({}). {}", beside.string(),
         reason != nullptr ? reason : symbol, advice);
  }
  return entry;
}

}  // namespace shardloop
