#pragma once

#include <memory>

#include "shardloop/session.h"

namespace shardloop::runtime {

class Workspace;

/// How the library reaches a session's state.
struct SessionAccess {
  static const std::shared_ptr<Workspace>& workspace(const Session& session);
};

}  // namespace shardloop::runtime
