#pragma once

// The serving half of a task: it keeps variables, and runs its peers' programs on them.

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "dist/transport.h"
#include "runtime/lru_cache.h"
#include "runtime/variable_store.h"

namespace shardloop::dist {

struct Request;

/// Never 0, and unlike that of any other process.
std::uint64_t random_identity();

/// Thread-safe.
class Keeper {
 public:
  /// No value that a program computes, and no reply, may exceed `max_bytes`.
  explicit Keeper(std::string task, std::int64_t max_bytes = kMaxMessageBytes);

  const std::shared_ptr<runtime::NamedCells>& cells() const { return cells_; }

  /// A failure is a reply too. A request that writes, and comes again, gets its first reply again.
  std::string answer(std::string_view bytes);

 private:
  struct Prepared;
  struct Sender;

  std::string answer(const Request& request);
  std::shared_ptr<const Prepared> prepared(const Request& request);
  std::shared_ptr<const Sender> sender(std::uint64_t identity);
  std::string run(const Prepared& program, const Request& request) const;

  std::string task_;
  std::int64_t max_bytes_;
  std::uint64_t life_ = random_identity();
  std::shared_ptr<runtime::NamedCells> cells_ = std::make_shared<runtime::NamedCells>();
  /// By their bytes and their arguments' shapes.
  runtime::LruCache<Prepared> programs_{256};
  std::mutex senders_mutex_;
  runtime::LruCache<Sender> senders_{1U << 16U};
};

}  // namespace shardloop::dist
