// An event file is a record file of Event messages, the first of which gives the version.

#include <google/protobuf/stubs/logging.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <map>
#include <mutex>
#include <utility>

#include "core/errors.h"
#include "io/messages.h"
#include "io/paths.h"
#include "proto/event.pb.h"
#include "shardloop/events.h"
#include "shardloop/file_system.h"
#include "shardloop/hosts.h"
#include "shardloop/records.h"

namespace shardloop {
namespace {

proto::Event event_at(std::int64_t step) {
  proto::Event event;
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  event.set_wall_time(std::chrono::duration<double>(now).count());
  event.set_step(step);
  return event;
}

// TensorBoard reads a folder's files in the order of their names, so those begin with the time.
std::string event_file_name(double wall_time, std::string_view suffix) {
  static std::atomic<int> made{0};
  std::array<char, 256> host = {};
  gethostname(host.data(), host.size() - 1);
  return fmt::format("events.out.tfevents.{:010}.{}.{}.{:06}{}",
                     static_cast<std::int64_t>(wall_time), host.data(), getpid(), made++, suffix);
}

struct SharedEventWriters {
  std::mutex mutex;
  std::map<std::string, std::shared_ptr<EventWriter>> by_folder;
};

SharedEventWriters& shared_event_writers() {
  static auto* const writers = new SharedEventWriters;  // Other threads may outlast `main`.
  return *writers;
}

}  // namespace

class EventWriter::Impl {
 public:
  Impl(std::string folder, std::string suffix)
      : folder_(std::move(folder)), suffix_(std::move(suffix)) {
    if (writes_) start_file();
  }

  void add(std::string_view event) {
    if (!writes_) return;
    const std::scoped_lock lock(mutex_);
    // Programs empty their model folders between runs.
    if (!records_ || !files().stat(path_)) start_file();
    write(event);
  }

  void close() {
    const std::scoped_lock lock(mutex_);
    if (auto records = std::exchange(records_, std::nullopt)) records->close();
  }

  void sync() {
    const std::scoped_lock lock(mutex_);
    if (records_) file_->sync();
  }

  const std::string& folder() const { return folder_; }

 private:
  void start_file() {
    records_.reset();
    proto::Event first = event_at(0);
    first.set_file_version("brain.Event:2");
    first.mutable_source_metadata()->set_writer("shardloop");
    files().make_folders(folder_);
    path_ = io::join_path(folder_, event_file_name(first.wall_time(), suffix_));
    std::unique_ptr<WritableFile> file = files().create(path_, WriteMode::kCreate);
    file_ = file.get();
    records_.emplace(std::move(file));
    write(io::serialize_message(first));
  }

  void write(std::string_view event) {
    try {
      records_->write(event);
      records_->flush();
    } catch (const Error&) {
      records_.reset();  // No reader would get past half a record.
      throw;
    }
  }

  std::string folder_;
  std::string suffix_;
  bool writes_ = host_index() == 0;
  std::mutex mutex_;
  std::string path_;
  std::optional<RecordWriter> records_;
  WritableFile* file_ = nullptr;  // That of `records_`.
};

EventWriter::EventWriter(std::string folder, std::string suffix)
    : impl_(std::make_unique<Impl>(std::move(folder), std::move(suffix))) {}

EventWriter::~EventWriter() = default;

std::shared_ptr<EventWriter> EventWriter::shared(const std::string& folder) {
  constexpr std::size_t kMostKeptOpen = 64;
  auto& [mutex, writers] = shared_event_writers();
  const std::string key = io::join_path(folder, "");
  const std::scoped_lock lock(mutex);
  if (const auto found = writers.find(key); found != writers.end()) return found->second;
  if (writers.size() >= kMostKeptOpen) {
    std::erase_if(writers, [](const auto& entry) { return entry.second.use_count() == 1; });
  }
  return writers.emplace(key, std::make_shared<EventWriter>(folder)).first->second;
}

void EventWriter::close_shared() {
  auto& [mutex, writers] = shared_event_writers();
  const std::scoped_lock lock(mutex);
  for (const auto& entry : std::exchange(writers, {})) entry.second->close();
}

void EventWriter::add_summary(std::string_view summary, std::int64_t step) {
  proto::Event event = event_at(step);
  if (!io::parse_message(summary, *event.mutable_summary())) {
    invalid("these {} bytes are not a summary", summary.size());
  }
  add_event(io::serialize_message(event));
}

void EventWriter::add_scalar(std::string_view tag, double value, std::int64_t step) {
  add_summary(scalar_summary(tag, value), step);
}

void EventWriter::add_session_log(SessionStatus status, std::int64_t step,
                                  std::string_view checkpoint_path) {
  proto::Event event = event_at(step);
  event.mutable_session_log()->set_status(static_cast<proto::SessionLog::SessionStatus>(status));
  event.mutable_session_log()->set_checkpoint_path(std::string(checkpoint_path));
  // A path need not be UTF-8, but an event with one that is not could never be read.
  const google::protobuf::LogSilencer quiet;
  std::string bytes = io::serialize_message(event);
  if (proto::Event again; !io::parse_message(bytes, again)) {
    event.mutable_session_log()->clear_checkpoint_path();
    bytes = io::serialize_message(event);
  }
  add_event(bytes);
}

void EventWriter::add_event(std::string_view event) { impl_->add(event); }
void EventWriter::flush() { impl_->sync(); }
void EventWriter::close() { impl_->close(); }
const std::string& EventWriter::folder() const { return impl_->folder(); }

}  // namespace shardloop
