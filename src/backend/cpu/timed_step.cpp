// What a profile says of an instruction: its name, its shapes, its arithmetic and its bytes.

#include "backend/cpu/timed_step.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "compiler/op_lowerer.h"
#include "core/recorder.h"
#include "ir/fused_product.h"
#include "ir/print.h"
#include "ir/recurrence.h"

namespace shardloop::cpu {
namespace {

class TimedStep final : public Step {
 public:
  TimedStep(std::unique_ptr<Step> step, recorder::Site site, bool replicated)
      : step_(std::move(step)), site_(site), replicated_(replicated) {}

  void run(const Lane& lane) const override {
    // A replica that is one task of the pool has one of the run's threads.
    const recorder::Span span(site_, replicated_ ? lane.replica : -1,
                              lane.run.workers.size() / lane.workers.size());
    step_->run(lane);
  }

  std::int64_t work() const override { return step_->work(); }

 private:
  std::unique_ptr<Step> step_;
  recorder::Site site_;
  bool replicated_;
};

class InstrSummary {
 public:
  InstrSummary(const ir::Program& program, const ir::Instr& instr)
      : program_(program), instr_(instr) {}

  ProfileRow row() const {
    // The program of a single op has no origins. It is compiled inside that op's span.
    const bool is_one_op = program_.origins.size() == 1;
    return {.kind = kind(),
            .kernel = kernel(),
            .op = is_one_op ? recorder::Span::enclosing_op() : program_.origins[instr_.origin],
            .shapes = types(instr_.operands) + " -> " + types(instr_.results),
            .flops = flops(),
            .bytes = bytes()};
  }

 private:
  using Prim = ir::Prim;

  const ir::Type& operand(std::size_t i) const { return program_.type(instr_.operands[i]); }
  const ir::Type& result() const { return program_.type(instr_.results[0]); }
  static double elements(const ir::Type& type) {
    return type.is_dynamic() ? 0 : static_cast<double>(type.shape.elements());
  }
  static double size(const ir::Type& type) {
    return type.is_dynamic() || type.dtype == DType::kString ? 0
                                                             : static_cast<double>(type.bytes());
  }

  ProfileKind kind() const {
    switch (instr_.prim) {
      case Prim::kCall:
        return instr_.call->def->host ? ProfileKind::kHostOp : ProfileKind::kDispatch;
      case Prim::kEnqueue:
      case Prim::kDequeue:
      case Prim::kExchange: return ProfileKind::kTransfer;
      default: return ProfileKind::kKernel;
    }
  }

  std::string kernel() const {
    if (instr_.prim == Prim::kCall) return instr_.text;
    std::string name(ir::to_string(instr_.prim));
    if (instr_.prim == Prim::kMatMul) {
      return fmt::format("{}{{{}{}}}", name, "nt"[instr_.ints[0]], "nt"[instr_.ints[1]]);
    }
    if (instr_.fusion == nullptr) return name;
    std::vector<std::string> steps;
    if (ir::FusedProduct::of(instr_)) steps.emplace_back("matmul");
    for (const ir::Fusion::Step& step : instr_.fusion->steps) {
      steps.emplace_back(ir::to_string(step.prim));
    }
    if (const auto& reduction = instr_.fusion->reduction) {
      steps.push_back(fmt::format("reduce_{}", ir::to_string(reduction->combine)));
    }
    return name + "{" + without_repeats(steps) + "}";
  }

  // Scalars are left out, unless there is nothing else.
  std::string types(const ir::ValueIds& values) const {
    const auto is_scalar = [&](ir::ValueId value) { return program_.type(value).shape == Shape{}; };
    const bool only_scalars = std::ranges::all_of(values, is_scalar);
    std::vector<std::string> texts;
    for (const ir::ValueId value : values) {
      if (!only_scalars && is_scalar(value)) continue;
      const ir::Type& type = program_.type(value);
      texts.push_back(type.dtype == DType::kFloat32 ? to_string(type.shape)
                                                    : ir::to_string({type.dtype, type.shape}));
    }
    return texts.empty() ? "()" : without_repeats(texts);
  }

  // Such as "a 3*b c".
  static std::string without_repeats(const std::vector<std::string>& items) {
    std::string text;
    for (auto first = items.begin(); first != items.end();) {
      const auto last = std::find_if(first, items.end(), [&](auto& it) { return it != *first; });
      if (!text.empty()) text += ' ';
      text += last - first > 1 ? fmt::format("{}*{}", last - first, *first) : *first;
      first = last;
    }
    return text;
  }

  double flops() const {
    const auto convolution = [](const ir::Type& output, const ir::Type& filter) {
      const auto channels = static_cast<double>(std::max<std::int64_t>(output.shape[-1], 1));
      return 2 * elements(output) / channels * elements(filter);
    };
    switch (instr_.prim) {
      case Prim::kMatMul: {
        const std::int64_t depth = operand(0).shape[instr_.ints[0] != 0 ? -2 : -1];
        return 2 * elements(result()) * static_cast<double>(depth);
      }
      case Prim::kConvolve: return convolution(result(), operand(1));
      case Prim::kConvolveInput: return convolution(operand(0), operand(1));
      case Prim::kConvolveFilter: return convolution(operand(1), result());
      case Prim::kRecur:
      case Prim::kRecurBack: return recurrent_flops();
      case Prim::kReduce: return elements(operand(0));
      default: break;
    }
    if (const ir::Fusion* fusion = instr_.fusion.get()) {
      const std::int64_t depth = ir::FusedProduct::of(instr_).value_or(ir::FusedProduct()).k;
      const std::int64_t each = 2 * depth + std::ssize(fusion->steps) + (fusion->reduction ? 1 : 0);
      return static_cast<double>(fusion->elements) * static_cast<double>(each);
    }
    return is_elementwise(instr_.prim) ? elements(result()) : 0;
  }

  double recurrent_flops() const {
    constexpr std::size_t kAllGradients = 5;
    const ir::Recurrence layer = ir::Recurrence::of(instr_.ints);
    std::int64_t depth = layer.features + layer.units;
    if (instr_.prim == Prim::kRecurBack) {
      depth += layer.units + (instr_.results.size() == kAllGradients ? layer.features : 0);
    }
    return 2 * static_cast<double>(layer.directions * layer.batch * layer.steps) *
           static_cast<double>(layer.width() * depth);
  }

  // Each operand read once and each result written once, as far as the kernel touches them.
  double bytes() const {
    switch (instr_.prim) {
      case Prim::kGather: return size(operand(1)) + 2 * size(result());
      case Prim::kScatter:
      case Prim::kScatterAdd: return size(operand(1)) + 3 * size(operand(2));
      case Prim::kSlice: return 2 * size(result());
      case Prim::kLookUpRows:
      case Prim::kUpdateRows:
      case Prim::kCall: return 0;
      default: break;
    }
    double sum = 0;
    for (const ir::ValueId value : instr_.results) sum += size(program_.type(value));
    for (const ir::ValueId value : instr_.operands) {
      const ir::Type& type = program_.type(value);
      const double read = instr_.prim == Prim::kFused && elements(type) > 0
                              ? static_cast<double>(instr_.fusion->elements) / elements(type)
                              : 1;
      sum += size(type) * std::min(read, 1.0);
    }
    return sum;
  }

  const ir::Program& program_;
  const ir::Instr& instr_;
};

}  // namespace

std::unique_ptr<Step> timed(std::unique_ptr<Step> step, const ir::Program& program,
                            const ir::Instr& instr) {
  if (recorder::current() == 0) return step;
  return std::make_unique<TimedStep>(
      std::move(step), recorder::site(InstrSummary(program, instr).row()), instr.replicas > 1);
}

}  // namespace shardloop::cpu
