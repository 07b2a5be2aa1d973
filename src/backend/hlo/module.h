#pragma once

// From primitives to StableHLO text.
//
// One module runs on `devices * partitions` devices at once. A value that all replicas share is
// whole on each of them. A value of R replicas has a leading axis of R / devices, even where that
// is 1, and device d holds the replicas from d * R / devices on. All partitions of a device hold
// the same arguments and results.

#include <cstdint>
#include <string>
#include <vector>

#include "compiler/evaluator.h"
#include "ir/program.h"

namespace shardloop::hlo {

/// Applies the passes that suit a device, to a program fresh from `compiler::lower`. Sums across
/// replicas and kPartition stay, and nothing is fused. The native back end can still compile any
/// part of the result.
void prepare(ir::Program& program, compiler::Evaluator evaluator, bool optimize = true);

/// Whether a module can hold `instr` and all inside it. The rest is the host's: calls, queues,
/// strings and dynamic values. An assertion may print strings that are constants.
bool runs_on_device(const ir::Program& program, const ir::Instr& instr);

/// How a program is spread. StableHLO calls `devices` the number of replicas.
struct Spread {
  int devices = 1;
  int partitions = 1;
  /// Into how many groups the partitions fall, each with its share of the replicas' axis.
  int groups = 1;
};

/// The widest spread over `available` devices. Replicas come first: `devices` divides each number
/// of them in the program. Values are cut among partitions only if there are devices left for all.
/// Then `groups` takes the place of `devices`, since XLA's partitioner fails among replicas.
Spread spread_over(const ir::Program& program, int available);

struct ModuleOptions {
  Spread spread;
  /// Lets float32 products and convolutions round their operands, as a device does by default.
  bool fast_products = false;
  /// For each result, the parameter of the same type whose buffer it takes over, or -1. May be
  /// empty. Such a result holds nothing that was computed after a check had failed.
  std::vector<int> aliases;
  /// Whether the module takes the status of an earlier one as its last argument, and so always
  /// gives one. It hands a failure on, and then leaves the results with an alias as they were.
  bool takes_status = false;
  /// How many checks come before this module's in the list that `throw_if_failed` is given.
  int first_check = 0;
};

/// A status is an int32 vector of this length, the same on all devices. Zeros mean no failure.
inline constexpr std::int64_t kStatusSize = 64;

/// A range check or an assertion, as a module reports it.
struct Check {
  /// A constant, or the first elements of a value, which are in the status.
  struct Datum {
    Tensor constant;
    DType dtype = DType::kFloat32;
    Shape shape;
  };

  ir::Prim prim = ir::Prim::kAssert;
  Dims ints;
  std::string text;
  std::string origin;
  int replicas = 1;
  std::vector<Datum> data;
};

struct Module {
  /// Its function `main` takes the block's parameters and then `constants`. It gives the block's
  /// results and then, if it `gives_status`, a status.
  std::string text;
  /// Those too large for the text. They are shared values, and are never taken over.
  std::vector<Tensor> constants;
  std::vector<Check> checks;
  bool gives_status = false;
};

/// `block` is `program.main`, or any instructions that run on a device and use only constants and
/// the block's parameters. Throws UnimplementedError, naming the op, for any other.
Module emit_module(const ir::Program& program, const ir::Block& block,
                   const ModuleOptions& options);

/// If `status` tells of a failed check, throws what the native back end would. The other results
/// of that run then mean nothing, apart from those with an alias.
void throw_if_failed(const std::vector<Check>& checks, const Tensor& status);

}  // namespace shardloop::hlo
