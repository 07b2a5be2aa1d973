#include "dist/peers.h"

#include <algorithm>
#include <deque>
#include <thread>
#include <utility>

#include "core/errors.h"
#include "dist/keeper.h"

namespace shardloop::dist {

using std::chrono::milliseconds;

/// One request, from its first sending to its reply.
class Peers::Exchange {
 public:
  Exchange(Peers& peers, Question question)
      : peers_(peers), position_(question.peer), peer_(peers.all_[position_]) {
    if (const std::scoped_lock lock(peers_.mutex_); !peers_.idle_[position_].empty()) {
      line_ = std::move(peers_.idle_[position_].back());
      peers_.idle_[position_].pop_back();
    }
    if (line_.sender == 0) line_.sender = random_identity();
    const std::string task = peer_.name();
    question.request.task = task;
    question.request.sender = line_.sender;
    question.request.sequence = ++line_.sequence;
    request_ = std::make_shared<const std::string>(encode(question.request));
    if (std::ssize(*request_) > kMaxMessageBytes) {
      fail(ErrorCode::kResourceExhausted,
           "a message of {} bytes for {} is over the limit of {}; partition large variables, and "
           "spread them over more tasks",
           request_->size(), task, kMaxMessageBytes);
    }
    allowed_ = peers_.timeout_ +
               milliseconds((std::ssize(*request_) + question.reply_bytes) / kBytesPerMillisecond);
  }

  ~Exchange() {
    if (waiting_) line_.connection.reset();
    const std::scoped_lock lock(peers_.mutex_);
    peers_.idle_[position_].push_back(std::move(line_));
  }
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;

  void send() {
    if (line_.connection == nullptr) {
      line_.connection = peers_.transport_.connect(peer_.address, peers_.credentials_);
    }
    line_.connection->send(request_);
    waiting_ = true;
  }

  Reply finish(FunctionRef<void()> poll) {
    const Clock::time_point deadline = Clock::now() + allowed_;
    std::string trouble = "it is silent";
    for (milliseconds pause{1};;) {
      if (std::optional<Connection::Outcome> outcome = line_.connection->wait(kPollInterval)) {
        waiting_ = false;
        if (outcome->replied) return decoded(outcome->bytes);
        trouble = std::move(outcome->bytes);
        line_.connection.reset();
        std::this_thread::sleep_for(pause);
        pause = std::min(2 * pause, kLongestPause);
      }
      poll();
      // Not UnavailableError: a monitored session would repeat a step that may have been applied.
      if (Clock::now() > deadline) {
        fail(ErrorCode::kDeadlineExceeded, "{} at {} has not answered for {:.3g} s: {}",
             peer_.name(), peer_.address, std::chrono::duration<double>(allowed_).count(), trouble);
      }
      if (!waiting_) send();
    }
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::int64_t kBytesPerMillisecond = 10'000;
  static constexpr milliseconds kPollInterval{50};
  static constexpr milliseconds kLongestPause{200};

  Reply decoded(std::string_view bytes) const {
    try {
      return decode_reply(bytes);
    } catch (const Error& error) {
      throw_with_context(error, fmt::format("{} at {}", peer_.name(), peer_.address));
    }
  }

  Peers& peers_;
  int position_;
  const Peer& peer_;
  Line line_;
  std::shared_ptr<const std::string> request_;
  milliseconds allowed_{0};
  bool waiting_ = false;
};

std::string Peer::name() const { return fmt::format("/job:{}/task:{}", job, index); }

Peers::Peers(Transport& transport, std::vector<Peer> all, Credentials credentials,
             milliseconds timeout)
    : transport_(transport),
      all_(std::move(all)),
      credentials_(std::move(credentials)),
      timeout_(timeout),
      idle_(all_.size()) {}

std::vector<Reply> Peers::ask(std::vector<Question> questions, FunctionRef<void()> poll) {
  // None is sent unless all can be.
  std::deque<Exchange> exchanges;
  for (Question& question : questions) exchanges.emplace_back(*this, std::move(question));
  for (Exchange& exchange : exchanges) exchange.send();
  std::vector<Reply> replies;
  replies.reserve(exchanges.size());
  for (Exchange& exchange : exchanges) replies.push_back(exchange.finish(poll));
  return replies;
}

}  // namespace shardloop::dist
