// The steps that do one instruction's work.

#include <algorithm>
#include <functional>
#include <span>
#include <utility>

#include "backend/cpu/kernel.h"
#include "backend/cpu/row_steps.h"
#include "backend/cpu/step.h"
#include "core/tensors.h"
#include "ir/failures.h"
#include "ir/queue_core.h"

namespace shardloop::cpu {
namespace {

using ir::Instr;
using ir::Prim;

class KernelStep final : public Step {
 public:
  KernelStep(StepSource& source, const Instr& instr)
      : kernel_(make_kernel(source.program(), instr)), blame_(source.blame(instr)) {
    for (const ir::ValueId operand : instr.operands) slots_.push_back(source.slot(operand));
    for (const ir::ValueId result : instr.results) slots_.push_back(source.slot(result));
    source.most_buffers = std::max(source.most_buffers, std::ssize(slots_));
    source.scratch.cover(kernel_->scratch());
  }

  void run(const Lane& lane) const override {
    std::byte** buffers = lane.run.buffers + lane.worker * lane.run.buffers_stride;
    for (std::size_t i = 0; i < slots_.size(); ++i) buffers[i] = lane.address(slots_[i]);
    blame_(lane, [&] { kernel_->run(buffers, lane.workers); });
  }

  std::int64_t work() const override { return kernel_->work(); }

 private:
  std::unique_ptr<Kernel> kernel_;
  std::vector<Slot> slots_;
  Blame blame_;
};

// Between two static values.
class CopyStep final : public Step {
 public:
  CopyStep(StepSource& source, const Instr& instr)
      : from_(source.slot(instr.operands[0])), to_(source.typed(instr.results[0])) {}

  void run(const Lane& lane) const override {
    constexpr std::int64_t kGrain = 32768;
    const DType dtype = to_.type.dtype;
    std::byte* to = lane.address(to_.slot);
    const std::byte* from = lane.address(from_);
    const std::int64_t count = to_.type.shape.elements();
    if (count <= kGrain) {
      copy_elements(dtype, to, from, count);
      return;
    }
    lane.workers.split(count, kGrain, [&](std::int64_t begin, std::int64_t end, std::byte*) {
      const auto skipped = begin * static_cast<std::int64_t>(size_of(dtype));
      copy_elements(dtype, to + skipped, from + skipped, end - begin);
    });
  }

  std::int64_t work() const override { return 2 * to_.type.bytes(); }

 private:
  Slot from_;
  TypedSlot to_;
};

// An instruction that sees its values as tensors.
class TensorStep final : public Step {
 public:
  using Action = void (TensorStep::*)(const Lane&) const;

  TensorStep(StepSource& source, const Instr& instr, Action action)
      : action_(action),
        operands_(source.typed(instr.operands)),
        results_(source.typed(instr.results)),
        ints_(instr.ints),
        text_(instr.text),
        call_(instr.call),
        blame_(source.blame(instr)) {}

  void run(const Lane& lane) const override { (this->*action_)(lane); }

  void convert(const Lane& lane) const {
    const TypedSlot& from = operands_[0];
    const TypedSlot& to = results_[0];
    if (from.type.is_dynamic() && from.type.shape == to.type.shape) {
      to.box(lane) = from.box(lane);
    } else {
      blame_(lane, [&] { to.store(lane, from.load(lane), from.type.is_dynamic()); });
    }
  }

  void distribute(const Lane& lane) const {
    const TypedSlot& own = operands_[lane.replica];
    results_[0].store(lane, own.load(lane), own.type.is_dynamic());
  }

  void collect(const Lane& lane) const {
    const Lane source{lane.run, static_cast<int>(ints_[0]), lane.worker, lane.workers};
    results_[0].box(lane) = operands_[0].box(source);
  }

  void push(const Lane& lane) const {
    blame_(lane,
           [&] { results_[0].box(lane) = operands_[0].box(lane).pushed(operands_[1].load(lane)); });
  }

  void row(const Lane& lane) const {
    const auto index = *reinterpret_cast<const std::int64_t*>(lane.address(operands_[1].slot));
    blame_(lane, [&] {
      const Tensor row = operands_[0].load(lane).rows(index, index + 1);
      results_[0].store(lane, row.reshaped(results_[0].type.shape), false);
    });
  }

  void check(const Lane& lane) const {
    if (*reinterpret_cast<const bool*>(lane.address(operands_[0].slot))) return;
    const std::vector<Tensor> all = load(lane);
    blame_(lane, [&] { ir::fail_assertion(text_, ints_, std::span(all).subspan(1)); });
  }

  void call(const Lane& lane) const {
    std::vector<Tensor> inputs = load(lane);
    // An update changes its results in place. They start as its first operands.
    const std::size_t changed = ints_.size() > 1 ? ints_[1] : 0;
    for (std::size_t i = 0; i < changed; ++i) {
      if (lane.address(results_[i].slot) != inputs[i].bytes()) {
        results_[i].store(lane, inputs[i], false);
      }
      inputs[i] = results_[i].load(lane);
    }
    blame_(lane, [&] {
      // The op may be the user's own code.
      lane.run.flush.reset();
      const std::vector<Tensor> outputs = lane.run.host.call(*call_, inputs);
      lane.run.flush.emplace();
      if (outputs.size() != results_.size() - changed) {
        invalid("expected {} results, but found {}", results_.size(), outputs.size());
      }
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        results_[i].store(lane, outputs[i], !is_borrowed(outputs[i], inputs));
      }
    });
  }

  void exchange(const Lane& lane) const {
    Host::Item results(results_.size());
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (!results_[i].type.is_dynamic()) results[i] = results_[i].load(lane);
    }
    lane.run.host.exchange(ints_, load(lane), results);
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (results_[i].type.is_dynamic()) results_[i].store(lane, results[i], true);
    }
  }

  void enqueue(const Lane& lane) const { lane.run.host.enqueue(queue(), core(lane), load(lane)); }

  void dequeue(const Lane& lane) const {
    lane.run.host.dequeue(queue(), core(lane), [&](const Host::Item& item) {
      blame_(lane, [&] {
        if (item.size() != results_.size()) {
          invalid("expected {} values, but the queue gave {}", results_.size(), item.size());
        }
        for (std::size_t i = 0; i < item.size(); ++i) results_[i].store(lane, item[i], false);
      });
    });
  }

 private:
  std::vector<Tensor> load(const Lane& lane) const {
    std::vector<Tensor> tensors;
    tensors.reserve(operands_.size());
    for (const TypedSlot& operand : operands_) tensors.push_back(operand.load(lane));
    return tensors;
  }

  // Whether `output` lies in the planned memory of one of `inputs`.
  bool is_borrowed(const Tensor& output, const std::vector<Tensor>& inputs) const {
    const std::less_equal<> not_after;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (operands_[i].type.is_dynamic()) continue;
      if (not_after(inputs[i].bytes(), output.bytes()) &&
          not_after(output.bytes(), inputs[i].bytes() + operands_[i].type.bytes())) {
        return true;
      }
    }
    return false;
  }

  ir::Queue queue() const { return static_cast<ir::Queue>(ints_[0]); }
  std::int64_t core(const Lane& lane) const { return ir::queue_core(ints_, lane.replica); }

  Action action_;
  std::vector<TypedSlot> operands_;
  std::vector<TypedSlot> results_;
  Dims ints_;
  std::string text_;
  std::shared_ptr<const ir::OpCall> call_;
  Blame blame_;
};

}  // namespace

std::unique_ptr<Step> make_leaf_step(StepSource& source, const Instr& instr) {
  const auto with = [&](TensorStep::Action action) {
    return std::make_unique<TensorStep>(source, instr, action);
  };
  switch (instr.prim) {
    case Prim::kConvert:
    case Prim::kCopy:
      if (source.program().type(instr.operands[0]).is_dynamic() ||
          source.program().type(instr.results[0]).is_dynamic()) {
        return with(&TensorStep::convert);
      }
      return std::make_unique<CopyStep>(source, instr);
    case Prim::kDistribute: return with(&TensorStep::distribute);
    case Prim::kCollect: return with(&TensorStep::collect);
    case Prim::kPush: return with(&TensorStep::push);
    case Prim::kRow: return with(&TensorStep::row);
    case Prim::kLookUpRows:
    case Prim::kUpdateRows: return make_row_step(source, instr);
    case Prim::kCall: return with(&TensorStep::call);
    case Prim::kAssert: return with(&TensorStep::check);
    case Prim::kEnqueue: return with(&TensorStep::enqueue);
    case Prim::kDequeue: return with(&TensorStep::dequeue);
    case Prim::kExchange: return with(&TensorStep::exchange);
    default: return std::make_unique<KernelStep>(source, instr);
  }
}

}  // namespace shardloop::cpu
