#pragma once

#include <memory>
#include <string>

#include "dist/keeper.h"
#include "dist/transport.h"
#include "shardloop/cluster.h"

namespace shardloop::dist {

/// A Server, on any transport, which must outlive it and its sessions.
class Task {
 public:
  Task(Transport& transport, const ClusterSpec& cluster, const std::string& job, int index,
       const ServerOptions& options);
  ~Task();
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;

  const std::string& target() const { return target_; }

 private:
  Keeper keeper_;
  std::unique_ptr<Listener> listener_;
  std::string target_;
};

}  // namespace shardloop::dist
