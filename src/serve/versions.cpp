#include "serve/versions.h"

#include <charconv>
#include <exception>
#include <utility>

#include "core/log.h"
#include "core/pause.h"
#include "io/paths.h"
#include "serve/servable.h"
#include "shardloop/file_system.h"

namespace shardloop::serve {
namespace {

/// For a failure whose cause lay outside the folder, such as a lack of memory.
constexpr std::chrono::seconds kUnchangedRetryPeriod{60};

/// The depth is bounded because links may form a loop.
std::string listing_of(const std::string& folder, int depth = 3) {
  std::string listing;
  try {
    for (const std::string& name : files().list(folder)) {
      const std::string path = io::join_path(folder, name);
      const std::optional<FileInfo> info = files().stat(path);
      if (!info) continue;
      listing += fmt::format("{} {} {}\n", path, info->size, info->modified_ns);
      if (info->is_folder && depth > 1) listing += listing_of(path, depth - 1);
    }
  } catch (const Error& error) {
    listing += error.what();
  }
  return listing;
}

}  // namespace

std::optional<std::int64_t> version_number(std::string_view text) {
  std::int64_t number = 0;
  const auto [end, fault] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (fault != std::errc() || end != text.data() + text.size() || text.starts_with('-')) {
    return std::nullopt;
  }
  return number;
}

Versions::Versions(const ServerOptions& options, Metrics& metrics, const std::stop_token& stop)
    : options_(options), metrics_(metrics) {
  refresh(stop);
  if (candidates_.empty()) {
    fail(ErrorCode::kNotFound, "{} holds neither a SavedModel nor numbered folders of them",
         options.model_dir);
  }
  if (!current_) fail(ErrorCode::kFailedPrecondition, "no version in {} loads", options.model_dir);
}

void Versions::watch(const std::stop_token& stop) {
  std::string last_fault;
  while (!stop.stop_requested()) {
    try {
      pause_for(options_.poll_period, stop, "watching");
      refresh(stop);
      last_fault.clear();
    } catch (const std::exception& error) {
      if (!stop.stop_requested() && std::exchange(last_fault, error.what()) != error.what()) {
        log_warning("cannot look for new versions: {}", last_fault);
      }
    }
  }
}

std::shared_ptr<Servable> Versions::current() const {
  const std::scoped_lock lock(mutex_);
  return current_;
}

std::map<std::int64_t, VersionStatus> Versions::statuses() const {
  const std::scoped_lock lock(mutex_);
  std::map<std::int64_t, VersionStatus> statuses = statuses_;
  statuses[current_->version()] = {"AVAILABLE"};
  return statuses;
}

void Versions::find_candidates() {
  const std::string& root = options_.model_dir;
  std::map<std::int64_t, std::string> folders;
  for (const std::string& name : files().list(root)) {
    const std::string folder = io::join_path(root, name);
    const std::optional<std::int64_t> version = version_number(name);
    if (version && is_folder(folder)) folders[*version] = folder;
  }
  if (folders.empty() && is_saved_model(root)) folders[1] = root;
  for (const auto& [version, folder] : folders) candidates_[version].folder = folder;
  const auto is_gone = [&](const auto& entry) { return !folders.contains(entry.first); };
  std::erase_if(candidates_, is_gone);
  const std::scoped_lock lock(mutex_);
  std::erase_if(statuses_, is_gone);
}

void Versions::refresh(const std::stop_token& stop) {
  find_candidates();
  for (auto& [version, candidate] : candidates_) {
    const std::string before = std::exchange(candidate.listing, listing_of(candidate.folder));
    const bool in_service = current_ && current_->version() == version;
    // A copy in progress may load and still be wrong, as with half a vocabulary. So a folder must
    // stand still for a period first, and is loaded again if it changes afterwards.
    const bool settled = !current_ || before == candidate.listing;
    const bool known =
        (in_service && candidate.listing == current_listing_) ||
        (candidate.listing == candidate.failed_listing && Clock::now() < candidate.retry_at);
    if ((settled && !known && try_to_load(version, candidate, stop)) || in_service) return;
  }
}

bool Versions::try_to_load(std::int64_t version, Candidate& candidate,
                           const std::stop_token& stop) {
  const auto report = [&](VersionStatus status) {
    const std::scoped_lock lock(mutex_);
    statuses_[version] = std::move(status);
  };
  report({"LOADING"});
  std::shared_ptr<Servable> servable;
  try {
    servable = std::make_shared<Servable>(version, candidate.folder, options_, metrics_, stop);
  } catch (const std::exception& error) {
    check_stop(stop, "loading");
    const auto* typed = dynamic_cast<const Error*>(&error);
    metrics_.count_load(false);
    report({"END", typed != nullptr ? typed->code() : ErrorCode::kUnknown, error.what()});
    log_warning("version {} does not load: {}", version, error.what());
    candidate.failed_listing = candidate.listing;
    candidate.retry_at = Clock::now() + kUnchangedRetryPeriod;
    return false;
  }
  metrics_.count_load(true);
  current_listing_ = candidate.listing;
  {
    const std::scoped_lock lock(mutex_);
    // What it will be once another is in service.
    statuses_[version] = {"END"};
    current_.swap(servable);
  }
  log_info("version {} is in service", version);
  return true;
}

}  // namespace shardloop::serve
