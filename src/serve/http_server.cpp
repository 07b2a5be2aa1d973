// cpp-httplib reads and writes the messages. The connections are ours, because its own loop has a
// fixed pool that idle clients can fill, bounds neither headers nor a request's time, and goes on
// reading a connection whose last body was refused.

#include "serve/http_server.h"

#include <fcntl.h>
#include <httplib.h>
#include <poll.h>
#include <strings.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <limits>
#include <list>
#include <string>
#include <system_error>
#include <thread>
#include <utility>

#include "core/log.h"

namespace shardloop::serve {
namespace {

using HttpClock = std::chrono::steady_clock;

constexpr std::int64_t kMaxHeaderBytes = std::int64_t{64} << 10U;
constexpr std::size_t kMaxPathBytes = 1024;
constexpr std::chrono::seconds kIdleTimeout{60};
constexpr std::chrono::seconds kLingerTime{2};
constexpr std::chrono::milliseconds kStopCheckPeriod{100};

bool socket_is_ready(int socket, short event, HttpClock::time_point deadline) {
  for (;;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - HttpClock::now());
    if (left.count() <= 0) return false;
    pollfd wanted{socket, event, 0};
    const int ready = poll(&wanted, 1, static_cast<int>(left.count()));
    if (ready >= 0 || errno != EINTR) return ready > 0;
  }
}

/// A client's socket, buffered both ways, with limits on each request's bytes and time.
class HttpConnection : public httplib::Stream {
 public:
  HttpConnection(int socket, std::chrono::milliseconds timeout)
      : socket_(socket), timeout_(timeout) {}
  HttpConnection(const HttpConnection&) = delete;
  HttpConnection& operator=(const HttpConnection&) = delete;
  ~HttpConnection() override { close(socket_); }

  /// Whether the client has sent more, or hung up.
  bool await_request(const std::stop_token& stop) {
    const HttpClock::time_point idle_until = HttpClock::now() + kIdleTimeout;
    while (unread_.empty() &&
           !socket_is_ready(socket_, POLLIN, HttpClock::now() + kStopCheckPeriod)) {
      if (stop.stop_requested() || HttpClock::now() > idle_until) return false;
    }
    deadline_ = HttpClock::now() + timeout_;
    allowance_ = kMaxHeaderBytes;
    reusable_ = false;
    return true;
  }

  void allow(std::int64_t bytes) { allowance_ = bytes; }
  bool is_overdrawn() const { return allowance_ < 0; }
  bool is_late() const { return HttpClock::now() >= deadline_; }
  /// It is not until a request has been read whole, since only then does the next one follow.
  void set_reusable(bool reusable) { reusable_ = reusable; }
  bool is_reusable() const { return reusable_; }

  bool flush() {
    const std::string pending = std::exchange(unsent_, {});
    const HttpClock::time_point deadline = HttpClock::now() + timeout_;
    for (std::string_view rest = pending; !rest.empty();) {
      const ssize_t sent = send(socket_, rest.data(), rest.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
      if (sent >= 0) {
        rest.remove_prefix(sent);
      } else if (errno != EAGAIN || !socket_is_ready(socket_, POLLOUT, deadline)) {
        return false;
      }
    }
    return true;
  }

  /// Closing a socket with bytes unread resets it, and a client that is still sending would never
  /// see why it was refused.
  void linger() {
    shutdown(socket_, SHUT_WR);
    deadline_ = HttpClock::now() + kLingerTime;
    while (receive() > 0) unread_ = {};
  }

  ssize_t read(char* into, std::size_t size) override {
    if (is_overdrawn()) return -1;
    if (unread_.empty()) {
      // The client may be waiting for "100 Continue".
      if (!flush()) return -1;
      if (const ssize_t got = receive(); got <= 0) return got;
    }
    const std::size_t count = unread_.copy(into, size);
    unread_.remove_prefix(count);
    allowance_ -= static_cast<std::int64_t>(count);
    return static_cast<ssize_t>(count);
  }
  ssize_t write(const char* from, std::size_t size) override {
    unsent_.append(from, size);
    return static_cast<ssize_t>(size);
  }
  bool is_readable() const override { return true; }
  bool is_writable() const override { return true; }
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  socket_t socket() const override { return socket_; }

 private:
  ssize_t receive() {
    while (!is_late()) {
      const ssize_t got = recv(socket_, buffer_.data(), buffer_.size(), MSG_DONTWAIT);
      if (got > 0) unread_ = {buffer_.data(), static_cast<std::size_t>(got)};
      if (got >= 0 || errno != EAGAIN) return got;
      if (!socket_is_ready(socket_, POLLIN, deadline_)) break;
    }
    return -1;
  }

  int socket_;
  std::chrono::milliseconds timeout_;
  HttpClock::time_point deadline_;
  std::int64_t allowance_ = 0;
  bool reusable_ = false;
  std::array<char, 16384> buffer_{};
  std::string_view unread_;
  std::string unsent_;
};

/// The library gives a handler no way to reach its stream.
thread_local HttpConnection* this_connection = nullptr;

void put_reply(Reply reply, httplib::Response& response) {
  response.status = reply.status;
  response.body = std::move(reply.body);
  response.headers.erase("Content-Type");
  response.set_header("Content-Type", std::string(reply.content_type));
  if (!reply.allow.empty()) response.set_header("Allow", std::string(reply.allow));
}

class HttpServer : public httplib::Server {
 public:
  HttpServer(const ServerOptions& options, const RestApi& api, std::stop_token stop)
      : options_(options), api_(api), stop_(std::move(stop)) {
    // The default would let a second server share the port, and take some of the requests.
    set_socket_options([](socket_t socket) {
      const int yes = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    });
    set_tcp_nodelay(true);
    set_expect_100_continue_handler([this](const auto& request, auto& response) {
      return answer_from_headers(request, response) ? response.status : 100;
    });
    set_pre_routing_handler([this](const auto& request, auto& response) {
      return answer_from_headers(request, response) ? HandlerResponse::Handled
                                                    : HandlerResponse::Unhandled;
    });
    Post(R"([\s\S]*)", [this](const httplib::Request& request, httplib::Response& response,
                              const httplib::ContentReader& reader) {
      put_reply(answer_with_body(request, reader), response);
    });
    set_post_routing_handler(
        [this](const auto& /*request*/, auto& response) { finish_response(response); });
  }

  /// Gives the port.
  int open() {
    int port = options_.port;
    errno = 0;
    if (port == 0) {
      port = bind_to_any_port(options_.host);
    } else if (!bind_to_port(options_.host, port)) {
      port = -1;
    }
    // The library's backlog is five, and a client that overflows it waits a second to try again.
    if (port < 0 || ::listen(svr_sock_, SOMAXCONN) != 0 ||
        fcntl(svr_sock_, F_SETFL, O_NONBLOCK) != 0) {
      const std::string reason =
          errno == 0 ? "there is no such host" : std::generic_category().message(errno);
      fail(ErrorCode::kUnavailable, "cannot listen on {}, port {}: {}", options_.host,
           options_.port, reason);
    }
    return port;
  }

  void accept_until_stopped() {
    for (bool last = false; !last;) {
      socket_is_ready(svr_sock_, POLLIN, HttpClock::now() + kStopCheckPeriod);
      last = stop_.stop_requested();
      for (int taken = 0; taken < SOMAXCONN; ++taken) {
        workers_.remove_if([](const Worker& worker) { return worker.done.load(); });
        const int socket = accept(svr_sock_, nullptr, nullptr);
        if (socket < 0) {
          if (errno == EMFILE || errno == ENFILE) std::this_thread::sleep_for(kStopCheckPeriod);
          break;
        }
        admit(socket);
      }
    }
    close(svr_sock_);
    log_info("stopping, once the requests in progress are answered");
    workers_.clear();
  }

 private:
  struct Worker {
    std::atomic<bool> done{false};
    std::jthread thread;
  };

  void admit(int socket) {
    if (std::cmp_greater_equal(workers_.size(), options_.max_connections)) {
      return turn_away(socket);
    }
    Worker& worker = workers_.emplace_back();
    try {
      worker.thread = std::jthread([this, socket, &worker] {
        converse(socket);
        worker.done = true;
      });
    } catch (const std::system_error&) {
      workers_.pop_back();
      turn_away(socket);
    }
  }

  void turn_away(int socket) const {
    const std::string body =
        api_.refuse(503, fmt::format("{} connections are open already", workers_.size())).body;
    const std::string message = fmt::format(
        "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\n"
        "Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{}",
        body.size(), body);
    send(socket, message.data(), message.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    close(socket);
  }

  void converse(int socket) {
    HttpConnection connection(socket, options_.timeout);
    this_connection = &connection;
    const auto prepare = [&](httplib::Request& request) {
      // Chunks and compression may make the bytes sent exceed the body that they stand for.
      connection.allow(2 * options_.max_body_bytes + kMaxHeaderBytes);
      // A body is JSON whatever it is called, and an answer is sent whole and uncompressed.
      request.headers.erase("Content-Type");
      request.headers.erase("Accept-Encoding");
      request.ranges.clear();
    };
    try {
      while (connection.await_request(stop_)) {
        bool hung_up = false;
        const bool answered = process_request(connection, false, hung_up, prepare);
        if (!connection.flush()) break;
        if (!answered || hung_up || !connection.is_reusable()) {
          connection.linger();
          break;
        }
      }
    } catch (const std::exception& error) {
      log_warning("a connection failed: {}", error.what());
    }
    this_connection = nullptr;
  }

  /// False if the answer needs the body.
  bool answer_from_headers(const httplib::Request& request, httplib::Response& response) const {
    const auto refuse = [&](int status, std::string_view reason) {
      put_reply(api_.refuse(status, reason), response);
      return true;
    };
    const std::string length = request.get_header_value("Content-Length");
    const bool chunked = request.has_header("Transfer-Encoding");
    if (request.path.size() > kMaxPathBytes) return refuse(414, path_too_long());
    if (length.find_first_not_of("0123456789") != std::string::npos ||
        request.get_header_value_count("Content-Length") + (chunked ? 1 : 0) > 1) {
      return refuse(400, "the request needs one Content-Length, or else chunks");
    }
    if (request.method == "GET" || request.method == "HEAD") {
      if (!chunked && (length.empty() || length == "0")) this_connection->set_reusable(true);
      put_reply(api_.answer(false, request.path, {}), response);
      return true;
    }
    if (request.method != "POST") {
      response.set_header("Allow", "GET, POST");
      return refuse(405, "the server takes only GET and POST");
    }
    if (chunked ? strcasecmp(request.get_header_value("Transfer-Encoding").c_str(), "chunked") != 0
                : length.empty()) {
      return refuse(411, "the request needs a Content-Length, or else plain chunks");
    }
    std::int64_t bytes = std::numeric_limits<std::int64_t>::max();
    std::from_chars(length.data(), length.data() + length.size(), bytes);
    if (!chunked && bytes > options_.max_body_bytes) return refuse(413, too_large());
    const std::string encoding = request.get_header_value("Content-Encoding");
    if (!encoding.empty() && encoding != "identity" && encoding != "gzip" &&
        encoding != "deflate") {
      return refuse(415, "the Content-Encoding must be gzip, deflate or none");
    }
    return false;
  }

  Reply answer_with_body(const httplib::Request& request,
                         const httplib::ContentReader& reader) const {
    std::string body;
    bool fits = true;
    const bool whole = reader([&](const char* bytes, std::size_t count) {
      fits = fits && std::cmp_less_equal(body.size() + count, options_.max_body_bytes);
      if (fits) body.append(bytes, count);
      return fits;
    });
    if (!fits || this_connection->is_overdrawn()) return api_.refuse(413, too_large());
    if (!whole) return unreadable("the body is cut short, or wrongly chunked or compressed");
    this_connection->set_reusable(true);
    return api_.answer(true, request.path, std::move(body));
  }

  static std::string path_too_long() {
    return fmt::format("the path exceeds {} bytes", kMaxPathBytes);
  }

  std::string too_large() const {
    return fmt::format("the body exceeds {} bytes (--max-body-bytes)", options_.max_body_bytes);
  }

  Reply unreadable(std::string_view reason) const {
    if (this_connection->is_overdrawn()) {
      return api_.refuse(431, fmt::format("the headers exceed {} bytes", kMaxHeaderBytes));
    }
    if (!this_connection->is_late()) return api_.refuse(400, reason);
    return api_.refuse(
        408, fmt::format("the request did not arrive within {} ms", options_.timeout.count()));
  }

  /// Sees every response just before it is written, the library's own refusals too.
  void finish_response(httplib::Response& response) const {
    if (response.body.empty()) {
      put_reply(response.status == 414 ? api_.refuse(414, path_too_long())
                                       : unreadable("the request is not valid HTTP"),
                response);
    }
    response.headers.erase("Content-Length");
    response.set_header("Content-Length", std::to_string(response.body.size()));
    response.headers.erase("Keep-Alive");
    if (stop_.stop_requested()) this_connection->set_reusable(false);
    if (!this_connection->is_reusable() && !response.has_header("Connection")) {
      response.set_header("Connection", "close");
    }
  }

  const ServerOptions& options_;
  const RestApi& api_;
  std::stop_token stop_;
  std::list<Worker> workers_;
};

}  // namespace

void serve_http(const ServerOptions& options, const RestApi& api, const std::stop_token& stop,
                FunctionRef<void(int port)> listening) {
  HttpServer server(options, api, stop);
  listening(server.open());
  server.accept_until_stopped();
}

}  // namespace shardloop::serve
