#pragma once

#include <stop_token>

#include "core/function_ref.h"
#include "serve/options.h"
#include "serve/rest_api.h"

namespace shardloop::serve {

/// Answers HTTP requests, with a thread for each connection. `listening` is told the port. Once it
/// is stopped, it takes no new connection, and returns when those that it has are answered.
/// Throws UnavailableError if it cannot listen.
void serve_http(const ServerOptions& options, const RestApi& api, const std::stop_token& stop,
                FunctionRef<void(int port)> listening);

}  // namespace shardloop::serve
