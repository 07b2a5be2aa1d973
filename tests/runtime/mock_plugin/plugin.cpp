// A PJRT plugin that only fails, in the way that SHARDLOOP_MOCK_FAULT names.

#include <array>
#include <cstdlib>
#include <string_view>

#include "backend/pjrt/abi.h"

namespace {

namespace pjrt = shardloop::pjrt::abi;

struct MockError {
  int code;
  std::string_view text;
};

struct Table {
  pjrt::Header header;
  pjrt::ApiVersion version;
  std::array<pjrt::Function, 100> functions;
};

bool has_fault(std::string_view name) {
  const char* fault = std::getenv("SHARDLOOP_MOCK_FAULT");
  return fault != nullptr && fault == name;
}

pjrt::Error* fail_if(std::string_view fault, int code) {
  return has_fault(fault) ? reinterpret_cast<pjrt::Error*>(new MockError{code, fault}) : nullptr;
}

const MockError* own(const pjrt::Error* error) { return reinterpret_cast<const MockError*>(error); }

pjrt::Function without_result(void (*procedure)(void*)) {
  // GCC warns of a direct cast.
  return reinterpret_cast<pjrt::Function>(reinterpret_cast<void (*)()>(procedure));
}

Table make_table() {
  Table table{};
  table.functions.fill([](void*) -> pjrt::Error* { return nullptr; });
  table.functions[pjrt::ErrorDestroy::kSlot] = without_result(
      [](void* given) { delete own(static_cast<pjrt::ErrorDestroy*>(given)->error); });
  table.functions[pjrt::ErrorMessage::kSlot] = without_result([](void* given) {
    auto& asked = *static_cast<pjrt::ErrorMessage*>(given);
    asked.text = own(asked.error)->text.data();
    asked.text_size = own(asked.error)->text.size();
  });
  table.functions[pjrt::ErrorGetCode::kSlot] = [](void* given) -> pjrt::Error* {
    auto& asked = *static_cast<pjrt::ErrorGetCode*>(given);
    asked.code = own(asked.error)->code;
    return nullptr;
  };
  table.functions[pjrt::PluginInitialize::kSlot] = [](void*) { return fail_if("no driver", 9); };
  table.functions[pjrt::ClientCreate::kSlot] = [](void*) { return fail_if("no room", 8); };
  table.functions[pjrt::ClientAddressableDevices::kSlot] = [](void* given) -> pjrt::Error* {
    static const std::array<pjrt::Device*, 1> devices{};
    auto& asked = *static_cast<pjrt::ClientAddressableDevices*>(given);
    asked.devices = devices.data();
    asked.device_count = has_fault("no device") ? 0 : 1;
    return nullptr;
  };
  table.functions[pjrt::ClientCompile::kSlot] = [](void*) { return fail_if("no such op", 12); };
  return table;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): the interface's name.
extern "C" const pjrt::Api* GetPjrtApi() {
  static Table table = make_table();
  table.header.size = has_fault("short") ? sizeof(pjrt::Api) : sizeof(table);
  table.version.major = has_fault("future") ? 1 : pjrt::kMajorVersion;
  table.version.minor = has_fault("old") ? 34 : pjrt::kOldestMinorVersion;
  return reinterpret_cast<const pjrt::Api*>(&table);
}
