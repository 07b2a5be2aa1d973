// An update gives each thread its own rows. The thread picks their uses out of all the bags and
// sorts them, which keeps a row's in order: so no bit depends on the number of threads.

#include "backend/cpu/row_steps.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <utility>
#include <vector>

#include "backend/cpu/kernels/families.h"
#include "backend/cpu/kernels/row_loops.h"

namespace shardloop::cpu {
namespace {

// The time to fetch a row from memory and use it.
std::int64_t row_work(std::int64_t width) { return 32 * kCycleWork + 4 * width * kByteWork; }

// What steps say of their work before their ids are known.
constexpr std::int64_t kGuessedIdsPerBag = 8;

// The memory is the run's, and outlasts the tensor that is loaded.
template <class T>
std::span<const T> elements_in(const TypedSlot& slot, const Lane& lane) {
  const Tensor tensor = slot.load(lane);
  return tensor.data<T>();
}

RowBags checked_bags(const TypedSlot* slots, const Lane& lane, std::int64_t rows) {
  const RowBags bags{elements_in<std::int64_t>(slots[0], lane),
                     elements_in<std::int64_t>(slots[1], lane), elements_in<float>(slots[2], lane)};
  if (bags.offsets[0] < 0 || !std::ranges::is_sorted(bags.offsets) ||
      bags.start(bags.count()) != std::ssize(bags.ids) || bags.scales.size() != bags.ids.size()) {
    invalid("the offsets do not divide {} ids and {} scales into bags", bags.ids.size(),
            bags.scales.size());
  }
  for (const std::int64_t id : bags.ids) {
    if (id < 0 || id >= rows) invalid("id {} is not in [0, {})", id, rows);
  }
  return bags;
}

class LookUpRowsStep final : public Step {
 public:
  LookUpRowsStep(StepSource& source, const ir::Instr& instr)
      : operands_(source.typed(instr.operands)),
        sums_(source.typed(instr.results[0])),
        rows_(operands_[0].type.shape[0]),
        width_(operands_[0].type.shape[1]),
        blame_(source.blame(instr)) {}

  void run(const Lane& lane) const override {
    RowBags bags;
    blame_(lane, [&] { bags = checked_bags(&operands_[1], lane, rows_); });
    if (bags.count() == 0) return;
    const auto* table = reinterpret_cast<const float*>(lane.address(operands_[0].slot));
    auto* sums = reinterpret_cast<float*>(lane.address(sums_.slot));
    const Pieces pieces(bags.count(), (std::ssize(bags.ids) / bags.count() + 1) * row_work(width_));
    pieces.run(lane.workers, [&](std::int64_t begin, std::int64_t end, std::byte*) {
      loops_.look_up(table, width_, bags, begin, end, sums);
    });
  }

  std::int64_t work() const override {
    return total_work(sums_.type.shape[0], kGuessedIdsPerBag * row_work(width_));
  }

 private:
  std::vector<TypedSlot> operands_;
  TypedSlot sums_;
  std::int64_t rows_;
  std::int64_t width_;
  Blame blame_;
  RowLoops loops_ = row_loops();
};

// One thread's rows, in scattered blocks that share no cache line with another's.
struct RowShare {
  std::uint64_t task;
  std::uint64_t tasks;

  bool holds(std::int64_t row) const {
    const std::uint32_t hash = (static_cast<std::uint32_t>(row) >> 4U) * 0x9e3779b1U;
    return (hash * tasks) >> 32U == task;
  }
};

// A stable radix sort, between `uses` and `spare`. Gives whichever holds the result.
std::span<RowUse> sorted_by_row(std::span<RowUse> uses, std::span<RowUse> spare,
                                std::int64_t rows) {
  constexpr int kMostDigitBits = 11;
  const auto bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(rows - 1) | 1U));
  const int widest = std::clamp(static_cast<int>(std::bit_width(uses.size())), 4, kMostDigitBits);
  const auto digit_bits = static_cast<int>(ceil_div(bits, ceil_div(bits, widest)));
  const std::uint32_t digits = 1U << digit_bits;
  std::array<std::size_t, std::size_t{1} << kMostDigitBits> places;
  for (int shift = 0; shift < bits; shift += digit_bits) {
    const auto digit = [&](const RowUse& use) { return (use.row >> shift) & (digits - 1); };
    std::fill_n(places.begin(), digits, 0);
    for (const RowUse& use : uses) ++places[digit(use)];
    std::exclusive_scan(places.begin(), places.begin() + digits, places.begin(), std::size_t{0});
    for (const RowUse& use : uses) spare[places[digit(use)]++] = use;
    std::swap(uses, spare);
  }
  return uses;
}

// They last until the thread's next call.
std::span<const RowUse> uses_of_share(const std::vector<RowBags>& sources, RowShare share,
                                      std::int64_t rows) {
  thread_local std::vector<RowUse> room;
  std::size_t count = 0;
  for (const RowBags& bags : sources) {
    for (const std::int64_t id : bags.ids) count += share.holds(id) ? 1 : 0;
  }
  if (room.size() <= 2 * count) room.resize(2 * count + 1);
  // Every id is written and only some are kept, since a branch could not be predicted.
  RowUse* next = room.data();
  for (std::uint32_t source = 0; source < sources.size(); ++source) {
    const RowBags bags = sources[source];
    for (std::uint32_t bag = 0; bag < bags.count(); ++bag) {
      const std::int64_t end = bags.start(bag + 1);
      for (std::int64_t i = bags.start(bag); i < end; ++i) {
        *next = {static_cast<std::uint32_t>(bags.ids[i]), bag, source, bags.scales[i]};
        next += share.holds(bags.ids[i]) ? 1 : 0;
      }
    }
  }
  return sorted_by_row({room.data(), count}, {room.data() + count, count}, rows);
}

class UpdateRowsStep final : public Step {
 public:
  UpdateRowsStep(StepSource& source, const ir::Instr& instr)
      : operands_(source.typed(instr.operands)),
        results_(source.typed(instr.results)),
        update_(ir::RowUpdate::of(instr.ints)),
        replicas_(static_cast<std::uint32_t>(instr.ints.back())),
        rows_(results_[0].type.shape[0]),
        width_(results_[0].type.shape[1]),
        blame_(source.blame(instr)) {
    source.scratch.cover({.per_task = width_ * std::int64_t{sizeof(float)}});
  }

  void run(const Lane& lane) const override {
    std::vector<RowBags> sources;
    std::vector<const float*> gradients;
    std::int64_t count = update_.has(ir::RowUpdate::kEveryRow) ? rows_ : 0;
    for (std::size_t i = results_.size() + 1; i < operands_.size(); i += ir::kBagValues + 1) {
      blame_(lane, [&] { sources.push_back(checked_bags(&operands_[i], lane, rows_)); });
      gradients.push_back(floats_at(operands_[i + ir::kBagValues], lane));
      count += std::ssize(sources.back().ids);
    }
    RowTarget target{.update = update_,
                     .rate = *floats_at(operands_[results_.size()], lane),
                     .rows = rows_,
                     .width = width_,
                     .gradients = gradients,
                     .replicas = replicas_};
    for (std::size_t i = 0; i < results_.size(); ++i) {
      target.variables[i] = floats_at(results_[i], lane);
      // The old value is kept only if something still reads it.
      const float* old = floats_at(operands_[i], lane);
      if (old != target.variables[i]) std::copy_n(old, rows_ * width_, target.variables[i]);
    }

    constexpr std::int64_t kLeastIdsPerTask = 512;
    const auto tasks = std::clamp<std::int64_t>(count / kLeastIdsPerTask, 1, lane.workers.size());
    lane.workers.run(tasks, [&](std::int64_t task, std::byte* scratch) {
      const RowShare share{static_cast<std::uint64_t>(task), static_cast<std::uint64_t>(tasks)};
      update_share(target, uses_of_share(sources, share, rows_), share,
                   reinterpret_cast<float*>(scratch));
    });
  }

  std::int64_t work() const override {
    const std::int64_t bags = operands_.back().type.shape[0] * replicas_;
    return total_work(update_.has(ir::RowUpdate::kEveryRow) ? rows_ : bags * kGuessedIdsPerBag,
                      std::ssize(results_) * row_work(width_));
  }

 private:
  static float* floats_at(const TypedSlot& slot, const Lane& lane) {
    return reinterpret_cast<float*>(lane.address(slot.slot));
  }

  void update_share(const RowTarget& target, std::span<const RowUse> uses, RowShare share,
                    float* scratch) const {
    loops_.update(target, uses, scratch);
    if (!update_.has(ir::RowUpdate::kEveryRow)) return;
    auto next = uses.begin();
    for (std::int64_t row = 0; row < rows_; ++row) {
      while (next != uses.end() && next->row < row) ++next;
      const bool used = next != uses.end() && next->row == row;
      if (!used && share.holds(row)) loops_.update_unused(target, row, scratch);
    }
  }

  std::vector<TypedSlot> operands_;
  std::vector<TypedSlot> results_;
  ir::RowUpdate update_;
  std::uint32_t replicas_;
  std::int64_t rows_;
  std::int64_t width_;
  Blame blame_;
  RowLoops loops_ = row_loops();
};

}  // namespace

std::unique_ptr<Step> make_row_step(StepSource& source, const ir::Instr& instr) {
  if (instr.prim == Prim::kLookUpRows) return std::make_unique<LookUpRowsStep>(source, instr);
  return std::make_unique<UpdateRowsStep>(source, instr);
}

}  // namespace shardloop::cpu
