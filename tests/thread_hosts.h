#pragma once

// Hosts that are threads of one process, on a network that can be watched and cut.

#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "core/hosts.h"

namespace shardloop {

class ThreadHosts {
 public:
  /// By default no host is taken for silent, however busy the machine.
  explicit ThreadHosts(int count, std::chrono::milliseconds timeout = std::chrono::minutes(10))
      : count_(count), timeout_(timeout), sent_(count) {}

  /// Calls `program` on each host, and gives what each threw; "" if nothing.
  std::vector<std::string> errors_of(const std::function<void()>& program) {
    std::vector<std::string> errors(count_);
    const auto be_host = [&](int index) {
      std::optional<Hosts> hosts;
      try {
        const Hosts::Scope scope(&hosts.emplace(std::make_unique<Wire>(*this, index), timeout_));
        program();
      } catch (const std::exception& error) {
        errors[index] = error.what();
      }
      if (hosts) hosts->leave(errors[index].empty());
    };
    std::vector<std::jthread> threads;
    threads.reserve(count_);
    for (int index = 0; index < count_; ++index) threads.emplace_back(be_host, index);
    threads.clear();
    return errors;
  }

  void run(const std::function<void()>& program) {
    EXPECT_EQ(errors_of(program), std::vector<std::string>(count_));
  }

  /// Nothing more gets to or from the calling host.
  void cut_off() {
    const std::scoped_lock lock(mutex_);
    cut_ = host_index();
  }

  /// The size of each message that the calling host has sent since it last asked, but for notes.
  std::vector<std::size_t> take_sent() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(sent_[host_index()], {});
  }

 private:
  // The sender, the receiver, the channel, and how many went that way before.
  using Address = std::tuple<int, int, Transport::Channel, int>;

  class Wire final : public Transport {
   public:
    Wire(ThreadHosts& network, int index) : network_(network), index_(index) {}

    int index() const override { return index_; }
    int count() const override { return network_.count_; }
    void finish() override {}

    Transfer send(int host, Channel channel, std::span<const std::byte> bytes) override {
      const Address address = next(index_, host, channel);
      const std::scoped_lock lock(network_.mutex_);
      if (channel == Channel::kData) network_.sent_[index_].push_back(bytes.size());
      if (network_.cut_ != host && network_.cut_ != index_) {
        network_.mail_[address].assign(bytes.begin(), bytes.end());
      }
      return -1;
    }

    Transfer receive(int host, Channel channel, std::span<std::byte> bytes) override {
      awaited_.emplace_back(next(host, index_, channel), bytes);
      return std::ssize(awaited_) - 1;
    }

    bool is_done(Transfer transfer) override {
      if (transfer < 0) return true;
      const auto& [address, bytes] = awaited_[transfer];
      const std::scoped_lock lock(network_.mutex_);
      const auto letter = network_.mail_.extract(address);
      if (letter.empty()) return false;
      if (letter.mapped().size() != bytes.size()) throw std::runtime_error("an unexpected size");
      std::ranges::copy(letter.mapped(), bytes.begin());
      return true;
    }

   private:
    Address next(int from, int to, Channel channel) {
      return {from, to, channel, counts_[{from, to, channel, 0}]++};
    }

    ThreadHosts& network_;
    int index_;
    std::map<Address, int> counts_;
    std::vector<std::pair<Address, std::span<std::byte>>> awaited_;
  };

  int count_;
  std::chrono::milliseconds timeout_;
  std::mutex mutex_;
  std::map<Address, std::vector<std::byte>> mail_;
  std::vector<std::vector<std::size_t>> sent_;
  int cut_ = -1;
};

}  // namespace shardloop
