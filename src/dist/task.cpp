#include "dist/task.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <utility>

#include "core/cpu.h"
#include "core/errors.h"
#include "dist/link.h"
#include "shardloop/file_system.h"

namespace shardloop::dist {
namespace {

struct HostAndPort {
  std::string host;  ///< An IPv6 address keeps its brackets.
  int port = -1;
};

// Nothing but a host may reach the transport, which would take a scheme for a file or a service.
HostAndPort split_address(const Peer& peer) {
  const std::string& address = peer.address;
  const std::size_t colon = std::min(address.rfind(':'), address.size() - 1);
  HostAndPort split{address.substr(0, colon)};
  const char* end = address.data() + address.size();
  const bool whole = std::from_chars(address.data() + colon + 1, end, split.port).ptr == end;
  const bool bracketed = split.host.starts_with('[') && split.host.ends_with(']');
  const std::string_view marks = bracketed ? "[]:." : "-_.";
  const auto is_allowed = [&](unsigned char c) {
    return std::isalnum(c) != 0 || marks.find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!whole || split.port < 0 || split.port > 65535 || split.host.empty() ||
      !std::ranges::all_of(split.host, is_allowed)) {
    invalid("the address of {} must be host:port, not '{}'", peer.name(), address);
  }
  return split;
}

std::vector<Peer> peers_of(const ClusterSpec& cluster) {
  std::vector<Peer> all;
  for (const auto& [job, addresses] : cluster) {
    for (int index = 0; index < std::ssize(addresses); ++index) {
      if (!addresses[index].empty()) split_address(all.emplace_back(job, index, addresses[index]));
    }
  }
  return all;
}

Credentials read_credentials(const ServerOptions& options) {
  const auto paths = {options.tls_authority, options.tls_certificate, options.tls_key};
  if (std::ranges::all_of(paths, &std::string::empty)) return {};
  if (std::ranges::any_of(paths, &std::string::empty)) {
    invalid("TLS needs all three of an authority, a certificate and a key");
  }
  const auto read_pem = [](const std::string& path) {
    std::string text = read_file(path);
    if (text.find("-----BEGIN ") == std::string::npos) invalid("{} is not a PEM file", path);
    return text;
  };
  return {read_pem(options.tls_authority), read_pem(options.tls_certificate),
          read_pem(options.tls_key)};
}

}  // namespace

Task::Task(Transport& transport, const ClusterSpec& cluster, const std::string& job, int index,
           const ServerOptions& options)
    : keeper_(Peer{job, index}.name()) {
  if (options.timeout.count() <= 0 || options.timeout > std::chrono::years(1)) {
    invalid("a cluster's time-out cannot be {} ms", options.timeout.count());
  }
  std::vector<Peer> all = peers_of(cluster);
  const auto own = std::ranges::find_if(
      all, [&](const Peer& peer) { return peer.job == job && peer.index == index; });
  if (own == all.end()) invalid("the cluster has no task {}", Peer{job, index}.name());
  const auto self = static_cast<int>(own - all.begin());
  const HostAndPort address = split_address(*own);
  const Credentials credentials = read_credentials(options);

  std::string failure;
  listener_ = transport.listen(
      {.host = address.host,
       .port = address.port,
       .credentials = credentials,
       // Every further thread costs a wake-up for each request.
       .threads = std::clamp(available_cpus() / 2, 1, 8),
       .handler = [this](std::string_view request) { return keeper_.answer(request); }},
      failure);
  if (listener_ == nullptr) {
    fail(ErrorCode::kUnavailable, "{} cannot listen on {}: {}", own->name(), own->address, failure);
  }
  target_ = fmt::format("grpc://{}:{}", address.host, listener_->port());
  auto peers = std::make_shared<Peers>(transport, std::move(all), credentials, options.timeout);
  runtime::set_link_source(target_, [peers = std::move(peers), self, cells = keeper_.cells()] {
    return make_link(peers, self, cells);
  });
}

Task::~Task() { runtime::set_link_source(target_, {}); }

}  // namespace shardloop::dist
