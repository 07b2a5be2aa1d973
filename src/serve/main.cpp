// shardloop-serve: the model server, which `shardloop serve` also starts.

#include <fmt/core.h>
#include <pthread.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <stop_token>
#include <string_view>
#include <thread>
#include <vector>

#include "serve/http_server.h"
#include "serve/metrics.h"
#include "serve/options.h"
#include "serve/rest_api.h"
#include "serve/versions.h"

namespace shardloop::serve {
namespace {

/// The first SIGTERM or SIGINT stops the token, and a second ends the process. No other thread may
/// have started, since each must inherit the mask.
std::stop_token stop_on_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  const std::stop_source source;
  std::thread([signals, source] {
    int number = 0;
    sigwait(&signals, &number);
    source.request_stop();
    sigwait(&signals, &number);
    std::_Exit(128 + number);
  }).detach();
  return source.get_token();
}

void run_server(const ServerOptions& options, const std::stop_token& stop) {
  Metrics metrics(options.model_name);
  Versions versions(options, metrics, stop);
  const std::jthread watcher([&](const std::stop_token& done) { versions.watch(done); });
  serve_http(options, RestApi(options.model_name, versions, metrics), stop, [&](int port) {
    const bool is_ipv6 = options.host.find(':') != std::string::npos;
    fmt::print("serving http://{}:{}/v1/models/{}\n",
               is_ipv6 ? "[" + options.host + "]" : options.host, port, options.model_name);
    std::fflush(stdout);
  });
}

int serve_command(const std::vector<std::string_view>& words) {
  if (std::ranges::any_of(words, [](auto word) { return word == "-h" || word == "--help"; })) {
    fmt::print("{}", usage());
    return 0;
  }
  const std::stop_token stop = stop_on_signals();
  bool understood = false;
  try {
    const ServerOptions options = parse_options(words);
    understood = true;
    run_server(options, stop);
  } catch (const std::exception& error) {
    if (stop.stop_requested()) return 0;
    fmt::print(stderr, "shardloop serve: {}{}\n", error.what(), understood ? "" : "; see --help");
    return understood ? 1 : 2;
  }
  return 0;
}

}  // namespace
}  // namespace shardloop::serve

// NOLINTNEXTLINE(bugprone-exception-escape): only printing can throw, and then nothing can be said.
int main(int argc, char** argv) { return shardloop::serve::serve_command({argv + 1, argv + argc}); }
