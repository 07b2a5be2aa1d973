#include "ir/print.h"

#include <unordered_map>

#include "core/errors.h"
#include "ir/fused_product.h"

namespace shardloop::ir {
namespace {

using shardloop::to_string;

template <class Items, class Text>
std::string joined(const Items& items, const Text& text) {
  std::string result;
  for (const auto& item : items) result += (result.empty() ? "" : ", ") + text(item);
  return result;
}

class Printer {
 public:
  Printer(const Program& program, const std::function<std::string(ValueId)>& annotate)
      : program_(program), annotate_(annotate) {}

  std::string run() {
    for (const StateSlot& slot : program_.state) {
      text_ += fmt::format("state {}{}\n", slot.name, slot.written ? " (written)" : "");
    }
    block(program_.main, "");
    return text_;
  }

 private:
  std::string name(ValueId value) {
    if (program_.is_constant(value)) return to_string(program_.values[value].constant);
    return fmt::format("%{}", numbers_.emplace(value, numbers_.size()).first->second);
  }

  std::string uses(const ValueIds& values) {
    return joined(values, [&](ValueId value) { return name(value); });
  }

  std::string definitions(const ValueIds& values) {
    return joined(values, [&](ValueId value) {
      return fmt::format("{}: {}{}", name(value), ir::to_string(program_.type(value)),
                         annotate_ ? annotate_(value) : "");
    });
  }

  static std::string details(const Instr& instr) {
    if (instr.prim == Prim::kReduce || instr.prim == Prim::kArgReduce) {
      return fmt::format("[{}]", ir::to_string(static_cast<Prim>(instr.ints[0])));
    }
    if (instr.prim == Prim::kCall) return fmt::format("[{}]", instr.text);
    if (instr.fusion == nullptr) return instr.ints.empty() ? "" : to_string(instr.ints);
    std::string steps = joined(instr.fusion->steps, [](const Fusion::Step& step) {
      return fmt::format("{}{}", ir::to_string(step.prim),
                         to_string(Dims(step.arguments.begin(), step.arguments.end())));
    });
    for (const auto& [table, indices] : instr.fusion->lookups) {
      steps.insert(0, fmt::format("rows[{},{}]{}", table, indices, steps.empty() ? "" : ", "));
    }
    if (const auto& reduction = instr.fusion->reduction) {
      steps += fmt::format("{}reduce_{}[{}]", steps.empty() ? "" : ", ",
                           ir::to_string(reduction->combine), reduction->argument);
    }
    if (const auto product = FusedProduct::of(instr)) {
      steps.insert(0, fmt::format("matmul[{},{}], ", instr.operands.size() - 1, product->input));
    }
    return "{" + steps + "}";
  }

  void block(const Block& block, const std::string& indent) {
    text_ += fmt::format("{}block({}) {{\n", indent, definitions(block.params));
    for (const Instr* instr : block.instrs) {
      const std::string operands = uses(instr->operands);
      const std::string& origin = program_.origins[instr->origin];
      text_ += fmt::format("{}  {}{}{}{}({}){}{}\n", indent, definitions(instr->results),
                           instr->results.empty() ? "" : " = ", ir::to_string(instr->prim),
                           details(*instr), operands, origin.empty() ? "" : "  # ", origin);
      for (const Block& inner : instr->blocks) this->block(inner, indent + "    ");
    }
    text_ += fmt::format("{0}  return({1})\n{0}}}\n", indent, uses(block.results));
  }

  const Program& program_;
  const std::function<std::string(ValueId)>& annotate_;
  std::unordered_map<ValueId, std::size_t> numbers_;
  std::string text_;
};

}  // namespace

std::string to_string(const Type& type) {
  return fmt::format("{}{}{}", type.dtype, type.shape,
                     type.replicas > 1 ? fmt::format("x{}", type.replicas) : "");
}

std::string print(const Program& program, const std::function<std::string(ValueId)>& annotate) {
  return Printer(program, annotate).run();
}

}  // namespace shardloop::ir
