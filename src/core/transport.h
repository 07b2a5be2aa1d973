#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace shardloop {

/// Carries bytes between hosts. src/dist/mpi implements it, without linking any of our rooms.
///
/// One thread at a time calls it, and no call blocks. Messages from one host to another on one
/// channel arrive in order, and a receiver knows their sizes, which fit an int. A buffer is in use
/// until its transfer is done, or the transport is never called again.
class Transport {
 public:
  using Transfer = std::int64_t;
  enum class Channel : std::uint8_t { kData, kNotes };

  Transport() = default;
  virtual ~Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;

  virtual int index() const = 0;
  virtual int count() const = 0;

  // These three throw std::runtime_error if the network reports a fault.
  virtual Transfer send(int host, Channel channel, std::span<const std::byte> bytes) = 0;
  virtual Transfer receive(int host, Channel channel, std::span<std::byte> bytes) = 0;
  /// Also makes progress. Once it has said yes, the transfer is forgotten.
  virtual bool is_done(Transfer transfer) = 0;

  /// Waits for every host to call it. Nothing may follow.
  virtual void finish() = 0;
};

/// The type of the plugin's `shardloop_mpi_join`. It waits for the other hosts, and the caller owns
/// what it gives.
using JoinHosts = Transport*();

}  // namespace shardloop
