#pragma once

// A program that all hosts run together.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "compiler/lower.h"
#include "core/function_ref.h"
#include "runtime/variable_store.h"

namespace shardloop::runtime {

class JointRun {
 public:
  using Run = FunctionRef<std::vector<Tensor>(std::vector<std::byte*>)>;

  /// Reduces what `request` was lowered to, to this host's part. Null if that needs no other host.
  static std::shared_ptr<const JointRun> plan(compiler::Lowered& lowered,
                                              const compiler::Request& request,
                                              VariableStore& store);

  /// Checks that the others are running the same program, makes the variables and feeds agree with
  /// the first host's, and calls `run` with the feeds. If that fails on one host, it does on all.
  std::vector<Tensor> execute(std::vector<std::byte*> feeds, const Patience& patience,
                              Run run) const;

 private:
  /// Gives the tensors that it has put in place of feeds.
  std::vector<Tensor> agree(std::vector<std::byte*>& feeds, const Patience& patience) const;

  std::uint64_t fingerprint_ = 0;
  /// Empty if each host keeps its own.
  std::vector<ir::Type> feeds_;
  std::vector<Cell*> cells_;
  /// Those that are not written outside replicas, where a host may use values of its own.
  std::vector<Cell*> kept_alike_;
};

}  // namespace shardloop::runtime
