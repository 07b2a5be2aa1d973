#include "backend/pjrt/plugin.h"

#include <dlfcn.h>

#include <cstring>
#include <map>
#include <mutex>

#include "core/errors.h"

namespace shardloop::pjrt {
namespace {

const abi::Api& open_table(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr) {
    const char* reason = dlerror();
    fail(ErrorCode::kNotFound, "could not load the PJRT plugin {}: {}", path,
         reason != nullptr ? reason : "no reason was given");
  }
  const auto get_api = reinterpret_cast<const abi::Api* (*)()>(dlsym(library, "GetPjrtApi"));
  const abi::Api* api = get_api != nullptr ? get_api() : nullptr;
  if (api == nullptr) {
    fail(ErrorCode::kNotFound, "{} is not a PJRT plugin: it offers no GetPjrtApi", path);
  }
  return *api;
}

void check_table(const abi::Api& api, const std::string& path) {
  const auto [header, major, minor] = api.version;
  if (major != abi::kMajorVersion || minor < abi::kOldestMinorVersion) {
    fail(ErrorCode::kFailedPrecondition,
         "the plugin {} has version {}.{} of PJRT, but Shardloop needs {}.{} or a later {}.x; "
         "install another release of it",
         path, major, minor, abi::kMajorVersion, abi::kOldestMinorVersion, abi::kMajorVersion);
  }
  if (api.header.size < sizeof(abi::Api) + abi::BufferToHostBuffer::kSlot * sizeof(abi::Function)) {
    fail(ErrorCode::kFailedPrecondition, "the plugin {} lacks functions of PJRT {}.{}", path, major,
         minor);
  }
}

}  // namespace

const Plugin& Plugin::at(const std::string& path) {
  // By table, since one library may have many paths and is initialised once.
  static auto* const loaded = new std::map<const abi::Api*, Plugin>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const abi::Api& api = open_table(path);
  if (const auto found = loaded->find(&api); found != loaded->end()) return found->second;
  check_table(api, path);
  const Plugin plugin(api);
  try {
    plugin.call(abi::PluginInitialize{});
  } catch (const Error& error) {
    throw_with_context(error, fmt::format("the plugin {} could not start", path));
  }
  return loaded->emplace(&api, plugin).first->second;
}

std::string Plugin::version() const {
  return fmt::format("{}.{}", api_->version.major, api_->version.minor);
}

std::exception_ptr Plugin::take_error(abi::Error* error) const {
  const auto call_void = [&](int slot, void* arguments) {
    const abi::Function entry = function(slot);
    void (*procedure)(void*) = nullptr;
    std::memcpy(static_cast<void*>(&procedure), static_cast<const void*>(&entry), sizeof(entry));
    procedure(arguments);
  };
  const auto destroy = [&](abi::Error* used) {
    Padded<abi::ErrorDestroy> arguments({.error = used});
    call_void(abi::ErrorDestroy::kSlot, &arguments);
  };
  Padded<abi::ErrorMessage> message({.error = error});
  call_void(abi::ErrorMessage::kSlot, &message);
  std::string text(message.fields.text, message.fields.text_size);
  Padded<abi::ErrorGetCode> asked({.error = error});
  if (abi::Error* another = function(abi::ErrorGetCode::kSlot)(&asked)) destroy(another);
  destroy(error);

  const int number = asked.fields.code;
  ErrorCode code = number >= 1 && number <= static_cast<int>(ErrorCode::kDataLoss)
                       ? static_cast<ErrorCode>(number)
                       : ErrorCode::kUnknown;
  // An allocation that fails while a program runs may be passed on under another code.
  if (code == ErrorCode::kResourceExhausted || text.find("Out of memory") != std::string::npos) {
    code = ErrorCode::kResourceExhausted;
    text = "the device is out of memory; try a smaller batch or model. It says: " + text;
  }
  // Loops take these to mean that the input has ended, or that a session should be made again.
  if (code == ErrorCode::kOutOfRange || code == ErrorCode::kAborted ||
      code == ErrorCode::kUnavailable) {
    code = ErrorCode::kInternal;
  }
  try {
    throw_error(code, text);
  } catch (const Error&) {
    return std::current_exception();
  }
}

}  // namespace shardloop::pjrt
