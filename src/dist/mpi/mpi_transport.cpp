// The transport between hosts, on MPI's point-to-point messages. Its collectives would neither fix
// the order of a sum, nor say which host they are waiting for.

#include <mpi.h>

#include <array>
#include <stdexcept>
#include <string>
#include <vector>

#include "core/transport.h"

namespace shardloop {
namespace {

void check_mpi(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw std::runtime_error(std::string(text.data(), length));
}

class MpiTransport final : public Transport {
 public:
  MpiTransport() {
    int threads = 0;
    check_mpi(MPI_Initialized(&borrowed_));
    check_mpi(borrowed_ != 0 ? MPI_Query_thread(&threads)
                             : MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threads));
    // The program's own calls would overlap with the heartbeats.
    if (borrowed_ != 0 && threads < MPI_THREAD_MULTIPLE) {
      throw std::runtime_error("a program that starts MPI itself must ask for MPI_THREAD_MULTIPLE");
    }
    check_mpi(MPI_Comm_dup(MPI_COMM_WORLD, &world_));
    check_mpi(MPI_Comm_set_errhandler(world_, MPI_ERRORS_RETURN));
    check_mpi(MPI_Comm_rank(world_, &index_));
    check_mpi(MPI_Comm_size(world_, &count_));
  }

  int index() const override { return index_; }
  int count() const override { return count_; }

  Transfer send(int host, Channel channel, std::span<const std::byte> bytes) override {
    const Transfer transfer = unused();
    check_mpi(MPI_Isend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, host,
                        static_cast<int>(channel), world_, &requests_[transfer]));
    return transfer;
  }

  Transfer receive(int host, Channel channel, std::span<std::byte> bytes) override {
    const Transfer transfer = unused();
    check_mpi(MPI_Irecv(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, host,
                        static_cast<int>(channel), world_, &requests_[transfer]));
    return transfer;
  }

  bool is_done(Transfer transfer) override {
    expect_running();
    int done = 0;
    check_mpi(MPI_Test(&requests_[transfer], &done, MPI_STATUS_IGNORE));
    if (done != 0) spare_.push_back(transfer);
    return done != 0;
  }

  void finish() override {
    if (borrowed_ == 0) MPI_Finalize();
  }

 private:
  void expect_running() const {
    int ended = 0;
    if (borrowed_ != 0) MPI_Finalized(&ended);
    if (ended != 0) throw std::runtime_error("the program has finalised MPI");
  }

  Transfer unused() {
    expect_running();
    if (spare_.empty()) {
      requests_.push_back(MPI_REQUEST_NULL);
      return std::ssize(requests_) - 1;
    }
    const Transfer transfer = spare_.back();
    spare_.pop_back();
    return transfer;
  }

  int borrowed_ = 0;  // Whether the program started MPI, and so is the one to end it.
  MPI_Comm world_ = MPI_COMM_NULL;
  int index_ = 0;
  int count_ = 0;
  std::vector<MPI_Request> requests_;
  std::vector<Transfer> spare_;
};

}  // namespace
}  // namespace shardloop

extern "C" [[gnu::visibility("default")]] shardloop::Transport* shardloop_mpi_join() {
  return new shardloop::MpiTransport;
}
