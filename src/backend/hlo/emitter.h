#pragma once

// The state of one module's lowering, and the families of rules, one to a file.
//
// Inside a module, a value of replicas has their axis only if a device holds more than one.

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "backend/hlo/module.h"
#include "backend/hlo/ops.h"
#include "ir/ranges.h"
#include "ir/window.h"

namespace shardloop::hlo {

/// Where a run stands with its checks.
struct Status {
  Hlo words;
  /// Whether devices may know of different failures.
  bool local = false;
};

struct Emitter {
  /// The sizes that come before a value's own.
  Dims lead(int replicas) const;
  TensorType type_of(ir::ValueId id) const;
  /// An int64 value is given as int32 if it is known to fit.
  Hlo compact(ir::ValueId id);
  Hlo value(ir::ValueId id) { return convert(compact(id), program.type(id).dtype); }
  /// The instruction that defines `id`, if it is a `prim` and is in this module.
  const ir::Instr* def(ir::ValueId id, ir::Prim prim) const;
  /// The instruction that uses `id`, if nothing else does.
  const ir::Instr* only_user(ir::ValueId id) const;

  void lower(const ir::Instr& instr);

  /// Makes the devices agree on the status, and says whether nothing has failed.
  Hlo all_is_well();

  const ir::Program& program;
  const ModuleOptions& options;
  Module& module;
  Writer writer;
  ir::Ranges ranges{program};
  std::unordered_map<ir::ValueId, Hlo> values;
  std::unordered_set<const ir::Instr*> lowered;
  /// Each use of a value: an instruction, or null for a block's result.
  std::unordered_map<ir::ValueId, std::vector<const ir::Instr*>> users;
  /// Values that are known by their sum over the first axis.
  std::unordered_map<ir::ValueId, Hlo> totals;

  /// Absent if nothing can fail.
  std::optional<Status> status;
  /// Which of the device's replicas are here, inside a branch or loop on which they may differ.
  std::optional<Hlo> active;
  /// What keeps variables from taking values after a failure: the scatters that then do nothing,
  /// and the places in each block's results that then stay as its parameters were.
  std::unordered_set<const ir::Instr*> guarded_scatters;
  std::unordered_map<const ir::Block*, std::vector<std::size_t>> guarded_results;
};

/// One instruction, as its rule sees it.
struct Site {
  /// Operand `i` as it is held: without the replicas' axis if they share it.
  Hlo held(int i) const { return emitter.compact(instr.operands[i]); }
  /// Operand `i` with the replicas' axis; in its own type, and perhaps in a narrower one.
  Hlo operator[](int i) const { return convert(compact(i), type(i).dtype); }
  Hlo compact(int i) const { return is_shared(i) ? repeat(held(i), lead) : held(i); }
  const ir::Type& type(int i) const { return emitter.program.type(instr.operands[i]); }
  bool is_shared(int i) const { return type(i).replicas == 1; }
  ir::Interval range(int i) const { return emitter.ranges.of(instr.operands[i]); }
  int operand_count() const { return static_cast<int>(instr.operands.size()); }

  /// Of the first result, with the replicas' axis. It is int32 where that holds an int64.
  TensorType result() const;
  /// Where a value's own axes begin.
  int first_axis() const { return static_cast<int>(lead.size()); }
  Writer& writer() const { return emitter.writer; }

  Emitter& emitter;
  const ir::Instr& instr;
  Dims lead;
};

/// The narrowest type that holds `id`.
DType compact_type(Emitter& emitter, ir::ValueId id);

// arithmetic.cpp
Hlo lower_elementwise(const Site& op);
Hlo lower_function(const Site& op);

// indexing.cpp
Hlo lower_layout(const Site& op);
Hlo lower_gather(const Site& op);
Hlo lower_scatter(const Site& op);

// reductions.cpp
Hlo lower_reduce(const Site& op);
Hlo lower_arg_reduce(const Site& op);
Hlo lower_scan(const Site& op);
Hlo lower_top_k(const Site& op);
Hlo lower_max_pool(const Site& op);
Hlo lower_max_unpool(const Site& op);
/// The margin after the input that gives an axis its number of windows. It may be negative.
std::int64_t margin_after(const ir::WindowAxis& axis);
/// The attribute for a pair of margins on each axis.
std::string padding_text(const std::vector<Dims>& margins);

// products.cpp. With `summed`, the result is the sum over the device's replicas.
Hlo lower_matmul(const Site& op, bool summed = false);
Hlo lower_convolution(const Site& op, bool summed = false);

// philox.cpp
Hlo lower_random(const Site& op);

// recurrent.cpp
Hlos lower_recur(const Site& op);
Hlos lower_recur_back(const Site& op);

// collectives.cpp
Hlo lower_distribute(const Site& op);
Hlo lower_collect(const Site& op);
Hlo lower_all_reduce(const Site& op);
Hlo lower_partition(const Site& op);
/// Deals the replicas' axis of `x` out to the groups of partitions, if there are several.
Hlo among_groups(Emitter& emitter, const Hlo& x);
/// The device's number, as int32.
Hlo device_number(Emitter& emitter);
/// Joins what each device holds along the first axis.
Hlo from_all_devices(Emitter& emitter, const Hlo& x);
/// Whether any element of `flags` holds on any device.
Hlo anywhere(Emitter& emitter, const Hlo& flags);

// checks.cpp
/// Whether lowering `instr` may add a check. `diverged` says that replicas may be absent.
bool may_fail(Emitter& emitter, const ir::Instr& instr, bool diverged);
/// Whether the status has room for what an assertion prints.
bool fits_status(const ir::Program& program, const ir::Instr& assertion);
/// Adds the check of a range, a divisor, an exponent, an assertion or a meeting of replicas.
void add_check(const Site& op);

// regions.cpp
Hlos lower_if(const Site& op);
Hlos lower_while(const Site& op);
/// Tries to arrange that, after a failure, `result` is `param` or a value that it held on the way.
/// Where this cannot be done, the end of the block has to choose between the two.
bool protect(Emitter& emitter, ir::ValueId result, ir::ValueId param);

}  // namespace shardloop::hlo
