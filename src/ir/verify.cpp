#include "ir/verify.h"

#include <algorithm>
#include <vector>

#include "core/errors.h"
#include "core/shapes.h"

namespace shardloop::ir {
namespace {

class Verifier {
 public:
  explicit Verifier(const Program& program)
      : program_(program), states_(program.values.size(), State::kUnseen) {}

  void block(const Block& block) {
    for (const ValueId param : block.params) define(param);
    for (const Instr* instr : block.instrs) {
      try {
        instruction(*instr);
      } catch (const Error& error) {
        throw_with_context(error, fmt::format("{} in {}", to_string(instr->prim),
                                              program_.origins[instr->origin]));
      }
    }
    for (const ValueId result : block.results) use(result);
    for (const ValueId param : block.params) states_[param] = State::kOutOfScope;
    for (const Instr* instr : block.instrs) {
      for (const ValueId result : instr->results) states_[result] = State::kOutOfScope;
    }
  }

 private:
  enum class State : std::uint8_t { kUnseen, kVisible, kOutOfScope };

  void define(ValueId value) {
    ensure(states_[value] == State::kUnseen, "a value is defined once");
    states_[value] = State::kVisible;
  }

  void use(ValueId value) const {
    ensure(program_.is_constant(value) || states_[value] == State::kVisible,
           "a value is in scope where it is used");
  }

  void instruction(const Instr& instr) {
    for (const ValueId operand : instr.operands) use(operand);
    for (const Block& inner : instr.blocks) block(inner);
    for (const ValueId result : instr.results) {
      ensure(program_.def(result) == &instr, "a value knows its instruction");
      define(result);
    }
    if (is_control_flow(instr.prim)) {
      for (const Block& inner : instr.blocks) {
        ensure(same_types(inner.params, instr.operands), "parameters have their operands' types");
        ensure(same_types(inner.results, instr.results), "a block returns the results' types");
      }
      for (std::size_t i = 0; i < instr.operands.size(); ++i) {
        ensure(type(instr.operands[i]) == type(instr.results[i]), "carried values keep their type");
      }
    } else if (instr.prim != Prim::kCollect && instr.prim != Prim::kAllReduce) {
      replicas(instr);
    }
    const bool regroups = instr.prim == Prim::kCollect || instr.prim == Prim::kDistribute;
    if (instr.prim < Prim::kConvert && !regroups) shapes(instr);
  }

  void replicas(const Instr& instr) const {
    for (const ValueId operand : instr.operands) {
      ensure(type(operand).replicas == 1 || type(operand).replicas == instr.replicas,
             "an instruction runs on its operands' replicas");
    }
    for (const ValueId result : instr.results) {
      ensure(type(result).replicas == instr.replicas, "results are on the instruction's replicas");
    }
  }

  void shapes(const Instr& instr) const {
    const Shape& shape = type(instr.results[0]).shape;
    ensure(shape.is_static(), "a kernel's result is static");
    for (const ValueId operand : instr.operands) {
      const Shape& given = type(operand).shape;
      ensure(given.is_static(), "a kernel's operands are static");
      ensure(!is_elementwise(instr.prim) || given == shape, "element-wise shapes are equal");
      ensure(instr.prim != Prim::kReshape || given.elements() == shape.elements(),
             "a reshape keeps the size");
      ensure(instr.prim != Prim::kBroadcast || broadcast_shapes(given, shape) == shape,
             "a broadcast only repeats");
    }
  }

  const Type& type(ValueId value) const { return program_.type(value); }

  bool same_types(const ValueIds& a, const ValueIds& b) const {
    return std::ranges::equal(a, b, [&](ValueId x, ValueId y) { return type(x) == type(y); });
  }

  const Program& program_;
  std::vector<State> states_;
};

}  // namespace

void verify(const Program& program) { Verifier(program).block(program.main); }

}  // namespace shardloop::ir
