#include "core/host_link.h"

#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <cstring>
#include <utility>

#include "core/errors.h"

namespace shardloop {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

constexpr std::size_t kMostBytesInMessage = std::size_t{1} << 30U;
constexpr milliseconds kNotesInterval{20};
constexpr milliseconds kHostPollDelay{500};
constexpr int kBeatsPerTimeout = 10;

template <class Byte, class Post>
void in_transfer_pieces(std::span<Byte> bytes, const Post& post) {
  for (std::size_t at = 0; at < bytes.size(); at += kMostBytesInMessage) {
    post(bytes.subspan(at, std::min(kMostBytesInMessage, bytes.size() - at)));
  }
}

// Hosts in step are microseconds apart, but one that waits for a checkpoint should leave the CPU.
void rest_after_waiting(std::chrono::steady_clock::duration waited) {
  if (waited < milliseconds(20)) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(microseconds(waited < kHostPollDelay ? 50 : 1000));
  }
}

}  // namespace

HostLink::HostLink(std::unique_ptr<Transport> transport, milliseconds timeout)
    : transport_(std::move(transport)),
      timeout_(timeout),
      index_(transport_->index()),
      peers_(transport_->count()) {
  gethostname(alive_.text.data(), alive_.text.size() - 1);
  beat();
  heart_ = std::jthread([this](const std::stop_token& stop) { keep_in_touch(stop); });
}

HostLink::~HostLink() = default;

void HostLink::run(const HostRound& round, HostPoll poll) {
  constexpr auto kData = Transport::Channel::kData;
  std::unique_lock lock(mutex_);
  if (fault_) throw_error(fault_->code, fault_->message);
  try {
    for (const auto& message : round.receives) {
      in_transfer_pieces(message.bytes, [&](std::span<std::byte> piece) {
        pending_.emplace_back(transport_->receive(message.host, kData, piece), message.host);
      });
    }
    for (const auto& message : round.sends) {
      in_transfer_pieces(message.bytes, [&](std::span<const std::byte> piece) {
        pending_.emplace_back(transport_->send(message.host, kData, piece), message.host);
      });
    }
    lock.unlock();
    wait(poll);
  } catch (const std::exception& thrown) {
    if (!lock.owns_lock()) lock.lock();
    const auto* error = dynamic_cast<const Error*>(&thrown);
    if (!fault_) {
      say_last(Note::Kind::kFailed, thrown.what());
      fault_ = {error != nullptr ? error->code() : ErrorCode::kCancelled,
                fmt::format("this host has lost touch with the others: {}", thrown.what())};
    }
    if (error != nullptr) throw;
    throw_error(fault_->code, fault_->message);
  }
}

void HostLink::wait(HostPoll poll) {
  const Clock::time_point start = Clock::now();
  // A host that is alive but never comes cannot be told from a slow one.
  for (Clock::duration next_notice = timeout_;;) {
    const Clock::duration waited = Clock::now() - start;
    {
      const std::scoped_lock lock(mutex_);
      if (fault_) throw_error(fault_->code, fault_->message);
      std::erase_if(pending_, [&](const auto& entry) { return transport_->is_done(entry.first); });
      if (pending_.empty()) {
        ++rounds_;
        return;
      }
      if (const auto fault = find_fault(rounds_ + 1)) throw_error(fault->code, fault->message);
      if (waited >= 2 * next_notice) {
        next_notice *= 2;
        fmt::print(stderr, "shardloop: host {} has waited {} s for {}, which is still running\n",
                   index_, duration_cast<std::chrono::seconds>(waited).count(),
                   describe(pending_[0].second));
      }
    }
    if (waited >= kHostPollDelay) poll();
    rest_after_waiting(waited);
  }
}

void HostLink::keep_in_touch(const std::stop_token& stop) {
  std::condition_variable_any never;
  std::unique_lock lock(mutex_);
  Clock::time_point looked = Clock::now();
  Clock::time_point beaten = looked;
  while (!never.wait_for(lock, stop, kNotesInterval, [&] { return stop.stop_requested(); }) &&
         !fault_) {
    const Clock::time_point now = Clock::now();
    // While this process was suspended, it could not have heard the others.
    const Clock::duration passed =
        std::min<Clock::duration>(now - std::exchange(looked, now), timeout_ / 4);
    for (Peer& peer : peers_) peer.silence += passed;
    try {
      listen();
      if (now - beaten < timeout_ / kBeatsPerTimeout) continue;
      beaten = now;
      beat();
    } catch (const std::exception& error) {
      fault_ = {ErrorCode::kCancelled, fmt::format("the network failed: {}", error.what())};
    }
  }
}

void HostLink::listen() {
  for (int host = 0; host < count(); ++host) {
    Peer& peer = peers_[host];
    while (host != index_ && peer.last.kind == Note::Kind::kAlive) {
      if (!peer.listening) {
        peer.listening = transport_->receive(host, Transport::Channel::kNotes,
                                             std::as_writable_bytes(std::span(&peer.incoming, 1)));
      }
      if (!transport_->is_done(*peer.listening)) break;
      peer.listening.reset();
      peer.silence = {};
      peer.last = peer.incoming;
      peer.last.text.back() = '\0';
      if (peer.last.kind == Note::Kind::kAlive) peer.machine = peer.last.text.data();
    }
  }
}

void HostLink::beat() {
  if (last_.kind != Note::Kind::kAlive) return;
  for (int host = 0; host < count(); ++host) {
    Peer& peer = peers_[host];
    if (host == index_ || peer.last.kind == Note::Kind::kFailed) continue;
    if (peer.beating && !transport_->is_done(*peer.beating)) continue;
    peer.beating =
        transport_->send(host, Transport::Channel::kNotes, std::as_bytes(std::span(&alive_, 1)));
  }
}

std::string HostLink::describe(int host) const {
  const std::string& machine = peers_[host].machine;
  return machine.empty() ? fmt::format("host {}", host)
                         : fmt::format("host {} ({})", host, machine);
}

std::optional<HostLink::Fault> HostLink::find_fault(std::int64_t rounds_needed) const {
  std::optional<Fault> found;
  for (int host = 0; host < count(); ++host) {
    if (host == index_) continue;
    const Peer& peer = peers_[host];
    const Note& note = peer.last;
    if (note.kind == Note::Kind::kAlive) {
      if (peer.silence < timeout_) continue;
      return Fault{ErrorCode::kDeadlineExceeded,
                   fmt::format("{} has been silent for {:g} s (SHARDLOOP_HOST_TIMEOUT)",
                               describe(host), std::chrono::duration<double>(timeout_).count())};
    }
    // What it sent before may yet arrive. At the end, no round is needed, and only failure counts.
    const bool fails_end = rounds_needed == 0 && note.kind == Note::Kind::kFailed;
    if (found || (note.rounds >= rounds_needed && !fails_end)) continue;
    found = {ErrorCode::kCancelled,
             note.kind == Note::Kind::kEnded
                 ? describe(host) +
                       " has ended while this one needs it; all hosts must run the "
                       "same program"
                 : fmt::format("{} has given up: {}", describe(host), note.text.data())};
  }
  return found;
}

// The note may not get through, in which case the others find this host silent.
void HostLink::say_last(Note::Kind kind, const std::string& text) {
  if (last_.kind != Note::Kind::kAlive) return;
  last_ = {kind, rounds_, {}};
  text.copy(last_.text.data(), last_.text.size() - 1);
  try {
    std::vector<Transport::Transfer> unsent;
    for (int host = 0; host < count(); ++host) {
      if (host == index_) continue;
      if (const auto beating = std::exchange(peers_[host].beating, std::nullopt)) {
        unsent.push_back(*beating);
      }
      unsent.push_back(
          transport_->send(host, Transport::Channel::kNotes, std::as_bytes(std::span(&last_, 1))));
    }
    const Clock::time_point deadline = Clock::now() + milliseconds(200);
    while (!unsent.empty() && Clock::now() < deadline) {
      std::erase_if(unsent, [&](Transport::Transfer sent) { return transport_->is_done(sent); });
      std::this_thread::yield();
    }
  } catch (const std::exception& error) {
    fault_ = {ErrorCode::kCancelled, fmt::format("the network failed: {}", error.what())};
  }
}

std::optional<std::string> HostLink::leave(bool well) {
  std::unique_lock lock(mutex_);
  if (fault_) return fault_->message;
  say_last(well ? Note::Kind::kEnded : Note::Kind::kFailed, "its program failed");
  const auto has_ended = [](const Peer& peer) { return peer.last.kind == Note::Kind::kEnded; };
  while (well && !fault_) {
    if (std::ranges::count_if(peers_, has_ended) == count() - 1) {
      transport_->finish();
      break;
    }
    fault_ = find_fault(0);
    lock.unlock();
    std::this_thread::sleep_for(kNotesInterval / 4);
    lock.lock();
  }
  if (fault_) return fault_->message;
  fault_ = {ErrorCode::kCancelled, "this host is ending"};
  return std::nullopt;
}

}  // namespace shardloop
