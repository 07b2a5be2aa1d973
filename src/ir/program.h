#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/function_ref.h"
#include "ir/access.h"
#include "ir/primitives.h"
#include "shardloop/tensor.h"

namespace shardloop::ir {

using ValueId = std::int32_t;
using ValueIds = std::vector<ValueId>;
inline constexpr ValueId kNoValue = -1;

struct Type {
  DType dtype = DType::kFloat32;
  /// Where not static, it depends on the data: the value is dynamic, and has no planned memory.
  Shape shape;
  /// 1 if all replicas share the value.
  int replicas = 1;

  bool is_dynamic() const { return !shape.is_static(); }
  /// Of one replica's static value.
  std::int64_t bytes() const;
  bool operator==(const Type& other) const = default;
};

/// Element-wise steps over one row-major index space, and at most one reduction of it.
struct Fusion {
  /// Arguments number the inputs first, and then the steps.
  struct Step {
    Prim prim = Prim::kCast;
    DType dtype = DType::kFloat32;
    std::vector<int> arguments;
  };
  struct Reduction {
    Prim combine = Prim::kAdd;
    int argument = 0;
    std::array<std::int64_t, 3> dims{};  ///< The middle one is reduced.
  };

  /// An input whose rows are picked from a table, by an int64 input that no step reads. The
  /// table's access has the dims [picked rows, width].
  struct Lookup {
    int table = 0;
    int indices = 0;
  };

  std::int64_t elements = 0;
  std::vector<Access> inputs;  ///< How each operand is read; collapsed.
  std::vector<Lookup> lookups;
  std::vector<Step> steps;
  std::vector<int> outputs;            ///< The step that gives each result, numbered as arguments.
  std::optional<Reduction> reduction;  ///< Gives one more result.
};

/// What a kCall runs. The compiler defines it.
struct OpCall;

struct Instr;

/// Instructions in an order in which they can run. They may use values of enclosing blocks.
struct Block {
  ValueIds params;
  std::vector<Instr*> instrs;
  ValueIds results;
};

struct Instr {
  Prim prim = Prim::kConvert;
  ValueIds operands;
  ValueIds results;
  Dims ints;
  std::string text;
  std::vector<Block> blocks;
  std::shared_ptr<const Fusion> fusion;
  std::shared_ptr<const OpCall> call;
  /// How many replicas each run it; 1 if it runs once for all.
  int replicas = 1;
  /// The op that it came from, as an index into `Program::origins`.
  int origin = 0;

  /// Whether it runs inside each replica's task.
  bool is_per_replica() const { return replicas > 1 && !needs_caller(prim); }
};

struct ValueData {
  Type type;
  Instr* def = nullptr;  ///< Null for a parameter or constant.
  Tensor constant;
  bool foldable = false;  ///< Whether it is computed from constants alone.
};

/// A variable, as one program uses it.
struct StateSlot {
  std::string name;
  bool written = false;
};

/// A function from values to values, each assigned once.
///
/// The main block's parameters are the feeds, then one for each state slot. Its results are the
/// fetches, then the new value of each slot that is written.
struct Program {
  Program() = default;
  Program(Program&&) noexcept = default;
  Program& operator=(Program&&) noexcept = default;

  const Type& type(ValueId value) const { return values[value].type; }
  const Instr* def(ValueId value) const { return values[value].def; }
  /// The instruction that defines `value`, if it is a `prim`.
  const Instr* def(ValueId value, Prim prim) const;
  bool is_constant(ValueId value) const { return values[value].constant.has_value(); }
  int feed_count() const { return static_cast<int>(main.params.size() - state.size()); }
  int fetch_count() const;

  Block main;
  std::vector<StateSlot> state;
  std::deque<ValueData> values;
  /// Owns every instruction, including those that passes have dropped.
  std::deque<Instr> storage;
  /// Such as "dense/MatMul (train.cpp:41)".
  std::vector<std::string> origins{""};
};

/// Visits the instructions of `block` and of the blocks inside it, in order.
void for_each_instr(const Block& block, FunctionRef<void(Instr&)> visit);

/// Visits the operands of `instr` and every value used inside its blocks.
void for_each_use(const Instr& instr, FunctionRef<void(ValueId)> visit);

/// Whether `instr`, or anything inside it, is an effect.
bool has_effect(const Instr& instr);

/// How a Reshape or strided instruction reads its source, when its operand reads that as `operand`.
std::optional<Access> access_after(const Program& program, const Instr& instr,
                                   const Access& operand);

/// How a strided instruction reads its operand.
Access access_of(const Program& program, const Instr& instr);

/// Whether `instr` does no work, because its result is part of its operand's memory.
bool is_view(const Program& program, const Instr& instr);

}  // namespace shardloop::ir
