#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "backend/cpu/box.h"
#include "backend/pjrt/client.h"
#include "ir/program.h"

namespace shardloop::pjrt {

class Array;
using ArrayPtr = std::shared_ptr<Array>;
using Arrays = std::vector<ArrayPtr>;

/// The shape in which the host holds a static value: with a first axis for the replicas, if any.
Shape stored_shape(const ir::Type& type);

/// A value of a program, which never changes. It is on the host, on devices or on both, and is
/// copied to wherever it is asked for. Thread-safe.
class Array {
 public:
  /// A `borrowed` tensor is a feed's or a cell's, and may change after `own` has been called.
  Array(ir::Type type, Tensor tensor, bool borrowed = false);
  /// A dynamic value, which stays on the host: one box for each replica.
  Array(ir::Type type, std::vector<cpu::Box> boxes);
  Array(ir::Type type, Client& client, hlo::Spread spread, Buffers buffers);

  /// A kPush and a kRow, which leave the rows where they are. One thread uses a stack.
  static ArrayPtr pushed(const ArrayPtr& stack, ArrayPtr row);
  ArrayPtr row(std::int64_t index, const ir::Type& type, Poll poll);

  const ir::Type& type() const { return type_; }

  /// Starts the copy to the host, and says whether there is one to wait for.
  bool start_download();
  /// Whether `on_host` would give an answer at once.
  bool has_arrived() const;
  Tensor on_host(Poll poll);
  std::vector<cpu::Box> boxes(Poll poll);
  /// At least one for each device of `spread`.
  Buffers on_devices(Client& client, hlo::Spread spread, Poll poll);

  bool is_borrowed() const;
  /// Stops depending on borrowed memory.
  void own();
  /// Lets go of its own copy on the host for this equal one.
  void borrow(const Tensor& equal);

 private:
  Buffer upload_to(Client& client, hlo::Spread spread, int device) const;

  ir::Type type_;
  mutable std::mutex mutex_;
  Tensor host_;
  bool borrowed_ = false;
  /// If set, `host_` is being filled.
  std::shared_ptr<Completion> download_;

  Client* client_ = nullptr;
  hlo::Spread spread_;
  Buffers buffers_;

  std::vector<cpu::Box> boxes_;
  /// A stack is `boxes_` and then the first `row_count_` of these.
  std::shared_ptr<Arrays> rows_;
  std::int64_t row_count_ = 0;
};

}  // namespace shardloop::pjrt
