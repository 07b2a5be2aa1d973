#include "compiler/rewrite.h"

#include <utility>

#include "compiler/passes.h"
#include "core/errors.h"
#include "ir/emit.h"

namespace shardloop::compiler {
namespace {

class Rewriter {
 public:
  Rewriter(ir::Program& program, RewriteRule rule) : builder_(program), rule_(rule) {}

  void visit(const ir::Instr* owner, ir::Block& block) {
    enclosures_.push_back({owner, &block});
    for (ir::Instr* instr : std::exchange(block.instrs, {})) visit(*instr, block);
    update(block.results);
    enclosures_.pop_back();
  }

 private:
  void update(ir::ValueIds& values) const {
    for (ir::ValueId& value : values) {
      if (value < std::ssize(replacements_) && replacements_[value] != ir::kNoValue) {
        value = replacements_[value];
      }
    }
  }

  void visit(ir::Instr& instr, ir::Block& block) {
    update(instr.operands);
    for (ir::Block& inner : instr.blocks) visit(&instr, inner);
    ir::Block emitted;
    {
      const ir::Builder::InBlock inside(builder_, emitted);
      builder_.set_origin(instr.origin);
      const std::optional<ir::Vals> values = rule_(builder_, instr, enclosures_);
      if (!values) {
        block.instrs.push_back(&instr);
        return;
      }
      for (std::size_t i = 0; i < values->size(); ++i) {
        // The replacement may turn out to be the same on all replicas.
        const ir::Type& type = builder_.program().type(instr.results[i]);
        emitted.results.push_back(ir::convert((*values)[i], type).id());
      }
    }
    for (ir::Instr* made : emitted.instrs) visit(*made, block);
    update(emitted.results);
    replacements_.resize(builder_.program().values.size(), ir::kNoValue);
    for (std::size_t i = 0; i < instr.results.size(); ++i) {
      replacements_[instr.results[i]] = emitted.results[i];
    }
  }

  ir::Builder builder_;
  RewriteRule rule_;
  Enclosures enclosures_;
  ir::ValueIds replacements_;
};

}  // namespace

void rewrite(ir::Program& program, RewriteRule rule) {
  Rewriter(program, rule).visit(nullptr, program.main);
  prune(program);
}

std::optional<ir::Vals> replace_by(ir::Val value) {
  return value ? std::optional(ir::Vals{value}) : std::nullopt;
}

}  // namespace shardloop::compiler
