#pragma once

#include <cstdint>
#include <vector>

#include "core/function_ref.h"
#include "ir/program.h"

namespace shardloop::cpu {

/// What a running program needs from outside. It is called only by the thread that started the run.
/// Tensors given to it may lie in the run's memory, and must be copied to be kept.
class Host {
 public:
  using Item = std::vector<Tensor>;

  /// Throws if the run should end.
  virtual void poll() = 0;
  virtual std::vector<Tensor> call(const ir::OpCall& call, const std::vector<Tensor>& inputs) = 0;
  /// Both may block. The item that `take` is shown is valid only during the call.
  virtual void enqueue(ir::Queue queue, std::int64_t core, const Item& item) = 0;
  virtual void dequeue(ir::Queue queue, std::int64_t core, FunctionRef<void(const Item&)> take) = 0;
  /// Does a kExchange with these `ints`, and so waits for the other hosts. Static results are given
  /// as tensors to fill; the others have no value yet.
  virtual void exchange(const Dims& ints, const Item& own, Item& results) = 0;

 protected:
  ~Host() = default;
};

}  // namespace shardloop::cpu
