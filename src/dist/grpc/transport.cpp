// The transport on gRPC. A connection is one long call, in which requests and replies alternate.
// Whoever waits for a message also polls the socket, so none passes between threads.

#include "dist/transport.h"

#include <absl/synchronization/mutex.h>
#include <grpc/byte_buffer.h>
#include <grpc/byte_buffer_reader.h>
#include <grpc/grpc.h>
#include <grpc/grpc_security.h>
#include <grpc/support/log.h>
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <span>
#include <system_error>
#include <thread>
#include <utility>

namespace shardloop::dist {
namespace {

constexpr const char* kMethod = "/shardloop.Task/Exchange";

gpr_timespec never() { return gpr_inf_future(GPR_CLOCK_MONOTONIC); }

std::string_view text_of(const grpc_slice& slice) {
  return {reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(slice)), GRPC_SLICE_LENGTH(slice)};
}

/// The settings of both ends.
class Settings {
 public:
  Settings() {
    add(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, kMaxMessageBytes);
    add(GRPC_ARG_MAX_SEND_MESSAGE_LENGTH, kMaxMessageBytes);
    // Only the identity, so that the limit holds for what is allocated too.
    add(GRPC_COMPRESSION_CHANNEL_ENABLED_ALGORITHMS_BITSET, 1);
    add(GRPC_ARG_ALLOW_REUSEPORT, 0);
    add(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    add(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
    add(GRPC_ARG_ENABLE_RETRIES, 0);
    add(GRPC_ARG_ENABLE_CHANNELZ, 0);
    // A new connection must not inherit another's delay before it tries again.
    add(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  }

  const grpc_channel_args* get() {
    all_ = {list_.size(), list_.data()};
    return &all_;
  }

 private:
  void add(const char* key, std::int64_t value) {
    grpc_arg& added = list_.emplace_back();
    added.type = GRPC_ARG_INTEGER;
    added.key = const_cast<char*>(key);
    added.value.integer = static_cast<int>(value);
  }

  std::vector<grpc_arg> list_;
  grpc_channel_args all_{};
};

/// A message out and a message in, which complete as one.
class Turn {
 public:
  Turn() = default;
  ~Turn() { clear(); }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

  /// `message` may be null. It is not copied.
  void start(grpc_call* call, std::shared_ptr<const std::string> message, void* tag) {
    using Held = std::shared_ptr<const std::string>;
    clear();
    std::array<grpc_op, 3> ops{};
    std::size_t count = 0;
    if (!std::exchange(started_, true)) ops[count++].op = GRPC_OP_SEND_INITIAL_METADATA;
    if (message != nullptr) {
      auto* held = new Held(std::move(message));
      grpc_slice slice = grpc_slice_new_with_user_data(
          const_cast<char*>((*held)->data()), (*held)->size(),
          [](void* owner) { delete static_cast<Held*>(owner); }, held);
      sent_ = grpc_raw_byte_buffer_create(&slice, 1);
      grpc_slice_unref(slice);
      ops[count].op = GRPC_OP_SEND_MESSAGE;
      ops[count++].data.send_message.send_message = sent_;
    }
    ops[count].op = GRPC_OP_RECV_MESSAGE;
    ops[count++].data.recv_message.recv_message = &received_;
    start_batch(call, {ops.data(), count}, tag);
  }

  /// Nothing if the call has ended instead.
  std::optional<std::string> take() {
    grpc_byte_buffer_reader reader;
    if (received_ == nullptr || grpc_byte_buffer_reader_init(&reader, received_) == 0) return {};
    std::string bytes;
    bytes.reserve(grpc_byte_buffer_length(received_));
    for (grpc_slice* slice = nullptr; grpc_byte_buffer_reader_peek(&reader, &slice) != 0;) {
      bytes += text_of(*slice);
    }
    grpc_byte_buffer_reader_destroy(&reader);
    clear();
    return bytes;
  }

  static void start_batch(grpc_call* call, std::span<const grpc_op> ops, void* tag) {
    // It fails only if misused, and then nothing would ever complete.
    if (grpc_call_start_batch(call, ops.data(), ops.size(), tag, nullptr) != GRPC_CALL_OK) {
      std::abort();
    }
  }

 private:
  void clear() {
    for (grpc_byte_buffer** buffer : {&sent_, &received_}) {
      if (*buffer != nullptr) grpc_byte_buffer_destroy(std::exchange(*buffer, nullptr));
    }
  }

  bool started_ = false;
  grpc_byte_buffer* sent_ = nullptr;
  grpc_byte_buffer* received_ = nullptr;
};

class GrpcConnection final : public Connection {
 public:
  GrpcConnection(const std::string& address, const Credentials& tls) {
    grpc_ssl_pem_key_cert_pair own{tls.key.c_str(), tls.certificate.c_str()};
    grpc_channel_credentials* credentials =
        tls.key.empty()
            ? grpc_insecure_credentials_create()
            : grpc_ssl_credentials_create_ex(tls.authority.c_str(), &own, nullptr, nullptr);
    channel_ = grpc_channel_create(("dns:///" + address).c_str(), credentials, Settings().get());
    grpc_channel_credentials_release(credentials);
    call_ =
        grpc_channel_create_call(channel_, nullptr, GRPC_PROPAGATE_DEFAULTS, queue_,
                                 grpc_slice_from_static_string(kMethod), nullptr, never(), nullptr);
  }

  ~GrpcConnection() override {
    grpc_call_cancel(call_, nullptr);
    grpc_completion_queue_shutdown(queue_);
    while (grpc_completion_queue_next(queue_, never(), nullptr).type != GRPC_QUEUE_SHUTDOWN) {
    }
    grpc_slice_unref(details_);
    grpc_metadata_array_destroy(&leading_);
    grpc_metadata_array_destroy(&trailing_);
    grpc_call_unref(call_);
    grpc_channel_destroy(channel_);
    grpc_completion_queue_destroy(queue_);
  }

  void send(std::shared_ptr<const std::string> request) override {
    turn_.start(call_, std::move(request), &turn_);
    turning_ = true;
    if (std::exchange(watched_, true)) return;
    std::array<grpc_op, 2> ops{};
    ops[0].op = GRPC_OP_RECV_INITIAL_METADATA;
    ops[0].data.recv_initial_metadata.recv_initial_metadata = &leading_;
    ops[1].op = GRPC_OP_RECV_STATUS_ON_CLIENT;
    ops[1].data.recv_status_on_client = {&trailing_, &status_, &details_, nullptr};
    Turn::start_batch(call_, ops, &status_);
  }

  std::optional<Outcome> wait(std::chrono::milliseconds time) override {
    const gpr_timespec deadline = gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                                               gpr_time_from_millis(time.count(), GPR_TIMESPAN));
    while (turning_ || !ended_) {
      const grpc_event event = grpc_completion_queue_next(queue_, deadline, nullptr);
      if (event.type != GRPC_OP_COMPLETE) return std::nullopt;
      if (event.tag == &status_) {
        ended_ = true;
        continue;
      }
      turning_ = false;
      if (std::optional<std::string> reply = turn_.take()) return Outcome{true, std::move(*reply)};
    }
    return Outcome{false, std::string(text_of(details_))};
  }

 private:
  grpc_completion_queue* queue_ = grpc_completion_queue_create_for_next(nullptr);
  grpc_channel* channel_ = nullptr;
  grpc_call* call_ = nullptr;
  Turn turn_;
  bool turning_ = false;
  bool watched_ = false;
  bool ended_ = false;
  grpc_metadata_array leading_{};
  grpc_metadata_array trailing_{};
  grpc_status_code status_ = GRPC_STATUS_OK;
  grpc_slice details_ = grpc_empty_slice();
};

// The error number with which binding would fail, or 0. gRPC tells only its log.
int bind_failure(const addrinfo& address) {
  const int probe = socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (probe < 0) return errno;
  const int on = 1;
  setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  const int failure = bind(probe, address.ai_addr, address.ai_addrlen) == 0 ? 0 : errno;
  close(probe);
  return failure;
}

// The host's addresses on this machine, as numbers. Given a name, gRPC would be content with any
// one of them, and so could share the port with another server.
std::vector<std::string> own_addresses(std::string host, int port, std::string& failure) {
  if (host.starts_with('[')) host = host.substr(1, host.size() - 2);
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int code = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found)) {
    failure = gai_strerror(code);
    return {};
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  std::vector<std::string> addresses;
  for (; found != nullptr; found = found->ai_next) {
    if (const int code = bind_failure(*found)) {
      failure = std::generic_category().message(code);
      if (code == EADDRNOTAVAIL || code == EAFNOSUPPORT) continue;
      return {};
    }
    std::array<char, NI_MAXHOST> text{};
    getnameinfo(found->ai_addr, found->ai_addrlen, text.data(), text.size(), nullptr, 0,
                NI_NUMERICHOST);
    std::string address = text.data();
    if (found->ai_family == AF_INET6) address.insert(0, "[").push_back(']');
    if (std::ranges::count(addresses, address) == 0) addresses.push_back(std::move(address));
  }
  return addresses;
}

class GrpcListener final : public Listener {
 public:
  explicit GrpcListener(ListenOptions options) : options_(std::move(options)) {
    grpc_server_register_completion_queue(server_, queue_, nullptr);
  }

  ~GrpcListener() override {
    if (!threads_.empty()) {
      expect_event();
      grpc_server_shutdown_and_notify(server_, queue_, this);
      grpc_server_cancel_all_calls(server_);
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return pending_ == 0; });
    }
    grpc_completion_queue_shutdown(queue_);
    threads_.clear();
    serve();
    grpc_server_destroy(server_);
    grpc_completion_queue_destroy(queue_);
  }

  int port() const override { return options_.port; }

  bool start(std::string& failure) {
    const Credentials& tls = options_.credentials;
    grpc_ssl_pem_key_cert_pair own{tls.key.c_str(), tls.certificate.c_str()};
    const std::unique_ptr<grpc_server_credentials, void (*)(grpc_server_credentials*)> credentials(
        tls.key.empty() ? grpc_insecure_server_credentials_create()
                        : grpc_ssl_server_credentials_create_ex(
                              tls.authority.c_str(), &own, 1,
                              GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY, nullptr),
        grpc_server_credentials_release);
    const std::vector<std::string> addresses = own_addresses(options_.host, options_.port, failure);
    if (addresses.empty()) return false;
    const bool bound = std::ranges::all_of(addresses, [&](const std::string& host) {
      const std::string address = host + ":" + std::to_string(options_.port);
      options_.port = grpc_server_add_http2_port(server_, address.c_str(), credentials.get());
      return options_.port != 0;
    });
    // Only a server that has started lets go of its ports.
    grpc_server_start(server_);
    if (bound) accept();
    for (int i = 0; i < options_.threads; ++i) threads_.emplace_back([this] { serve(); });
    if (!bound) {
      failure = tls.key.empty() ? "the port is taken"
                                : "the key does not fit the certificate, or the port is taken";
    }
    return bound;
  }

 private:
  /// One peer's connection. It has one operation in progress, whose tag it is.
  struct Stream {
    enum class Phase : std::uint8_t { kAccepting, kServing, kEnding };

    Stream() { grpc_call_details_init(&details); }
    ~Stream() {
      grpc_call_details_destroy(&details);
      grpc_metadata_array_destroy(&metadata);
      if (call != nullptr) grpc_call_unref(call);
    }
    Stream(const Stream&) = delete;
    Stream& operator=(const Stream&) = delete;

    Phase phase = Phase::kAccepting;
    grpc_call* call = nullptr;
    grpc_call_details details{};
    grpc_metadata_array metadata{};
    Turn turn;
    int cancelled = 0;
  };

  void expect_event() {
    const std::scoped_lock lock(mutex_);
    ++pending_;
  }

  void accept() {
    expect_event();
    auto* stream = new Stream;
    grpc_server_request_call(server_, &stream->call, &stream->details, &stream->metadata, queue_,
                             queue_, stream);
  }

  // One thread polls all of a process's sockets. In a worker, which seldom has a peer to serve,
  // that must be the one that waits for a reply, or each reply would cost two more wake-ups.
  bool rest_if_unused() {
    std::unique_lock lock(mutex_);
    return !changed_.wait_for(lock, std::chrono::milliseconds(10), [&] { return pending_ != 1; });
  }

  void serve() {
    while (true) {
      const gpr_timespec deadline = rest_if_unused() ? gpr_now(GPR_CLOCK_MONOTONIC) : never();
      const grpc_event event = grpc_completion_queue_next(queue_, deadline, nullptr);
      if (event.type == GRPC_QUEUE_SHUTDOWN) return;
      if (event.type == GRPC_QUEUE_TIMEOUT) continue;
      if (event.tag != this) {
        auto* stream = static_cast<Stream*>(event.tag);
        if (advance(*stream, event.success != 0)) continue;
        delete stream;
      }
      const std::scoped_lock lock(mutex_);
      --pending_;
      changed_.notify_all();
    }
  }

  // Starts the stream's next operation, if it has one.
  bool advance(Stream& stream, bool succeeded) {
    if (stream.phase == Stream::Phase::kEnding) return false;
    if (stream.phase == Stream::Phase::kAccepting) {
      if (!succeeded) return false;
      accept();
      if (text_of(stream.details.method) != kMethod) return end(stream, GRPC_STATUS_UNIMPLEMENTED);
      stream.phase = Stream::Phase::kServing;
      stream.turn.start(stream.call, nullptr, &stream);
      return true;
    }
    const std::optional<std::string> request = stream.turn.take();
    if (!request || !succeeded) return end(stream, GRPC_STATUS_CANCELLED);
    stream.turn.start(stream.call, std::make_shared<const std::string>(options_.handler(*request)),
                      &stream);
    return true;
  }

  static bool end(Stream& stream, grpc_status_code status) {
    stream.phase = Stream::Phase::kEnding;
    grpc_call_cancel_with_status(stream.call, status, "the task ended the call", nullptr);
    grpc_op op{};
    op.op = GRPC_OP_RECV_CLOSE_ON_SERVER;
    op.data.recv_close_on_server.cancelled = &stream.cancelled;
    Turn::start_batch(stream.call, {&op, 1}, &stream);
    return true;
  }

  ListenOptions options_;
  grpc_completion_queue* queue_ = grpc_completion_queue_create_for_next(nullptr);
  grpc_server* server_ = grpc_server_create(Settings().get(), nullptr);
  std::mutex mutex_;
  std::condition_variable changed_;
  /// The streams, and the notice of shutdown, that the queue has yet to give.
  int pending_ = 0;
  std::vector<std::jthread> threads_;
};

class GrpcTransport final : public Transport {
 public:
  GrpcTransport() {
    // Its log would repeat a refused handshake at every try. The error gives the reason once.
    if (std::getenv("GRPC_VERBOSITY") == nullptr) gpr_set_log_function([](gpr_log_func_args*) {});
    // Debian builds Abseil with its lock checker on, which slows every message.
    absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
    grpc_init();
  }

  std::unique_ptr<Connection> connect(const std::string& address,
                                      const Credentials& credentials) override {
    return std::make_unique<GrpcConnection>(address, credentials);
  }

  std::unique_ptr<Listener> listen(ListenOptions options, std::string& failure) override {
    auto listener = std::make_unique<GrpcListener>(std::move(options));
    if (!listener->start(failure)) return nullptr;
    return listener;
  }
};

}  // namespace
}  // namespace shardloop::dist

extern "C" [[gnu::visibility("default")]] shardloop::dist::Transport* shardloop_grpc_transport() {
  static shardloop::dist::GrpcTransport transport;
  return &transport;
}
