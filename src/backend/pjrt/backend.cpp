#include "shardloop/backend.h"

#include "backend/pjrt/client.h"
#include "backend/pjrt/counts.h"
#include "core/errors.h"
#include "core/thread_pool.h"

namespace shardloop {

std::vector<std::string> installed_backends() {
  std::vector<std::string> names{std::string(pjrt::kNativeBackend)};
  for (const std::string_view name : pjrt::plugin_names()) {
    if (pjrt::is_installed(name)) names.emplace_back(name);
  }
  return names;
}

std::vector<BackendDevice> backend_devices(std::string_view backend) {
  const pjrt::BackendChoice choice = pjrt::parse_backend(backend);
  if (!choice.is_native()) return pjrt::Client::of(choice).describe_devices();
  const auto threads = ThreadPool::shared()->size();
  return {{"cpu", fmt::format("native, {} thread{}", threads, threads == 1 ? "" : "s")}};
}

BackendCounts backend_counts(std::string_view backend) {
  const pjrt::BackendChoice choice = pjrt::parse_backend(backend);
  return choice.is_native() ? BackendCounts() : pjrt::Client::of(choice).counts();
}

}  // namespace shardloop
