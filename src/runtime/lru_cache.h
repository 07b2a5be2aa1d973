#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace shardloop::runtime {

/// Keeps the entries that were used last. Thread-safe.
template <class T>
class LruCache {
 public:
  explicit LruCache(std::size_t capacity) : capacity_(capacity) {}

  /// Null if absent.
  std::shared_ptr<const T> find(std::string_view key) {
    const std::lock_guard lock(mutex_);
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->second;
  }

  void put(std::string key, std::shared_ptr<const T> value) {
    // Freed only after the lock is: a program may own the user's callbacks.
    Entries dropped;
    const std::lock_guard lock(mutex_);
    const auto drop = [&](typename Entries::iterator entry) {
      index_.erase(entry->first);
      dropped.splice(dropped.begin(), entries_, entry);
    };
    if (const auto found = index_.find(key); found != index_.end()) drop(found->second);
    entries_.emplace_front(std::move(key), std::move(value));
    index_.emplace(entries_.front().first, entries_.begin());
    if (entries_.size() > capacity_) drop(std::prev(entries_.end()));
  }

 private:
  using Entries = std::list<std::pair<std::string, std::shared_ptr<const T>>>;

  std::size_t capacity_;
  std::mutex mutex_;
  Entries entries_;
  std::unordered_map<std::string_view, typename Entries::iterator> index_;
};

}  // namespace shardloop::runtime
