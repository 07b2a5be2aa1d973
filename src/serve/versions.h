#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "serve/metrics.h"
#include "serve/options.h"
#include "shardloop/error.h"

namespace shardloop::serve {

class Servable;

/// The number that a folder's name or a part of a URL is, if it is all digits.
std::optional<std::int64_t> version_number(std::string_view text);

struct VersionStatus {
  /// TensorFlow Serving's: "LOADING", "AVAILABLE" or "END".
  std::string_view state;
  std::optional<ErrorCode> error;
  std::string message;
};

/// Keeps the newest version that loads in service. There always is one.
class Versions {
 public:
  /// Loads the first. Throws if there is none that loads.
  Versions(const ServerOptions& options, Metrics& metrics, const std::stop_token& stop);

  /// Looks for new versions until it is stopped. The other members may be called meanwhile.
  void watch(const std::stop_token& stop);

  std::shared_ptr<Servable> current() const;
  /// Of the one in service, and those that were tried and are still in the folder.
  std::map<std::int64_t, VersionStatus> statuses() const;

 private:
  using Clock = std::chrono::steady_clock;
  /// What the watching thread knows of a folder. A listing has its files' names, sizes and times.
  struct Candidate {
    std::string folder;
    std::string listing;
    std::optional<std::string> failed_listing;
    Clock::time_point retry_at;
  };

  void find_candidates();
  void refresh(const std::stop_token& stop);
  bool try_to_load(std::int64_t version, Candidate& candidate, const std::stop_token& stop);

  const ServerOptions& options_;
  Metrics& metrics_;
  std::map<std::int64_t, Candidate, std::greater<>> candidates_;
  std::string current_listing_;

  mutable std::mutex mutex_;
  std::shared_ptr<Servable> current_;
  std::map<std::int64_t, VersionStatus> statuses_;
};

}  // namespace shardloop::serve
