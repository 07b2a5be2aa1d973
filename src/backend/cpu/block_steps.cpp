// The steps that decide what runs, and where: sequences, phases, branches and loops.
//
// Replicas that disagree on a predicate go through the branch or loop in lockstep, and each step
// skips those that are not in it.

#include <algorithm>
#include <utility>

#include "backend/cpu/step.h"
#include "backend/cpu/timed_step.h"
#include "ir/failures.h"

namespace shardloop::cpu {
namespace {

// Less work than this is not worth waking another thread for.
constexpr std::int64_t kMinParallelWork = 400'000;
// After about a millisecond of work, a run looks whether it should end.
constexpr std::int64_t kWorkPerPoll = 50'000'000;

using Mask = std::vector<bool>;

bool is_active(const Run& run, int replica) {
  return run.active == nullptr || (*run.active)[replica];
}

std::int64_t work_of(const Steps& steps) {
  std::int64_t work = 0;
  for (const auto& step : steps) work += std::min(step->work(), kWorkPerPoll);
  return work;
}

class Sequence final : public Step {
 public:
  explicit Sequence(Steps steps) {
    std::int64_t work = 0;
    for (auto& step : steps) {
      work += step->work();
      const bool polls = work >= kWorkPerPoll;
      if (polls) work = 0;
      steps_.emplace_back(std::move(step), polls);
    }
  }

  void run(const Lane& lane) const override {
    for (const auto& [step, polls] : steps_) {
      if (polls) lane.run.host.poll();
      step->run(lane);
    }
  }

 private:
  std::vector<std::pair<std::unique_ptr<Step>, bool>> steps_;
};

class Phase final : public Step {
 public:
  Phase(Steps steps, int replicas, bool on_caller)
      : steps_(std::move(steps)),
        replicas_(replicas),
        work_(work_of(steps_) * replicas),
        as_tasks_(!on_caller && work_ >= kMinParallelWork) {}

  void run(const Lane& lane) const override {
    Run& run = lane.run;
    // With threads to spare, each kernel is shared among them instead.
    if (!as_tasks_ || run.pool == nullptr || replicas_ < run.pool->size()) {
      for (int replica = 0; replica < replicas_; ++replica) run_one({run, replica, 0, run.workers});
      return;
    }
    run.pool->run(replicas_, [&](std::int64_t replica, int worker) {
      run_one({run, static_cast<int>(replica), worker, run.workers.only(worker)});
    });
  }

  std::int64_t work() const override { return work_; }

 private:
  void run_one(const Lane& lane) const {
    if (!is_active(lane.run, lane.replica)) return;
    for (const auto& step : steps_) step->run(lane);
  }

  Steps steps_;
  int replicas_;
  std::int64_t work_;
  bool as_tasks_;
};

class Guarded : public Step {
 protected:
  Guarded(StepSource& source, const ir::Instr& instr)
      : predicate_(source.slot(instr.operands[0])), replicas_(instr.replicas) {
    for (const ir::Block& block : instr.blocks) blocks_.push_back(make_block_step(source, block));
  }

  // Runs a block on the replicas whose predicate is `wanted`, and says whether there were any.
  bool run_where(bool wanted, std::size_t block, const Lane& lane) const {
    const auto* holds = reinterpret_cast<const bool*>(lane.address(predicate_));
    if (replicas_ == 1) {
      if (*holds != wanted) return false;
      blocks_[block]->run(lane);
      return true;
    }
    Mask mask(replicas_);
    for (int i = 0; i < replicas_; ++i) mask[i] = is_active(lane.run, i) && holds[i] == wanted;
    if (std::ranges::count(mask, true) == 0) return false;
    // A failure ends the run, so nothing need be restored then.
    const Mask* outer = std::exchange(lane.run.active, &mask);
    blocks_[block]->run(lane);
    lane.run.active = outer;
    return true;
  }

 private:
  Slot predicate_;
  int replicas_;
  Steps blocks_;
};

class Branch final : public Guarded {
 public:
  Branch(StepSource& source, const ir::Instr& instr) : Guarded(source, instr) {}

  // Neither block changes the predicate.
  void run(const Lane& lane) const override {
    run_where(true, 0, lane);
    run_where(false, 1, lane);
  }
};

class Loop final : public Guarded {
 public:
  Loop(StepSource& source, const ir::Instr& instr) : Guarded(source, instr) {}

  void run(const Lane& lane) const override {
    while (run_where(true, 0, lane)) lane.run.host.poll();
  }
};

class Converge final : public Step {
 public:
  explicit Converge(std::string origin) : blame_{std::move(origin), false} {}

  void run(const Lane& lane) const override {
    const Mask* active = lane.run.active;
    if (active == nullptr) return;
    const auto absent = std::ranges::find(*active, false);
    if (absent == active->end()) return;
    blame_(lane, [&] { ir::fail_to_converge(absent - active->begin()); });
  }

 private:
  Blame blame_;
};

}  // namespace

std::unique_ptr<Step> make_block_step(StepSource& source, const ir::Block& block) {
  const std::vector<int> ends = compiler::phase_ends(block);
  Steps steps;
  Steps phase;
  for (int i = 0; i < std::ssize(block.instrs); ++i) {
    const ir::Instr& instr = *block.instrs[i];
    if (instr.prim == ir::Prim::kIf) {
      steps.push_back(std::make_unique<Branch>(source, instr));
    } else if (instr.prim == ir::Prim::kWhile) {
      steps.push_back(std::make_unique<Loop>(source, instr));
    } else if (instr.prim == ir::Prim::kConverge) {
      steps.push_back(std::make_unique<Converge>(source.blame(instr).origin));
    } else if (!is_view(source.program(), instr)) {
      (instr.replicas > 1 ? phase : steps)
          .push_back(timed(make_leaf_step(source, instr), source.program(), instr));
    }
    if (ends[i] == i && !phase.empty()) {
      steps.push_back(std::make_unique<Phase>(std::exchange(phase, {}), instr.replicas,
                                              !instr.is_per_replica()));
    }
  }
  return std::make_unique<Sequence>(std::move(steps));
}

}  // namespace shardloop::cpu
