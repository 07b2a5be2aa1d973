#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "runtime/batcher.h"

namespace shardloop::serve {

struct ServerOptions {
  std::string model_dir;
  std::string model_name;
  std::string host = "127.0.0.1";
  int port = 8501;
  std::chrono::milliseconds poll_period{1000};
  /// For receiving a request, for answering it, and for sending the answer, each.
  std::chrono::milliseconds timeout{30'000};
  std::int64_t max_body_bytes = std::int64_t{16} << 20U;
  int max_connections = 512;
  runtime::BatcherOptions batching{.threads = 2};
};

/// From the command's arguments. Throws InvalidArgumentError.
ServerOptions parse_options(std::span<const std::string_view> words);
std::string_view usage();

}  // namespace shardloop::serve
