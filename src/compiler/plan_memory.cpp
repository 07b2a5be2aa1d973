#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "compiler/memory.h"
#include "core/memory.h"
#include "core/shapes.h"

namespace shardloop::compiler {
namespace {

// Hands out ranges of a space that grows as needed, best fit first.
class Layout {
 public:
  std::int64_t size() const { return size_; }

  std::int64_t take(std::int64_t size) {
    if (const auto fit = by_size_.lower_bound({size, 0}); fit != by_size_.end()) {
      const auto [room, start] = *fit;
      remove(start);
      if (room > size) add(start + size, room - size);
      return start;
    }
    std::int64_t start = size_;
    if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_) {
      start = gaps_.rbegin()->first;
      remove(start);
    }
    size_ = start + size;
    return start;
  }

  void give_back(std::int64_t start, std::int64_t size) {
    if (gaps_.contains(start + size)) size += remove(start + size);
    if (auto before = gaps_.lower_bound(start); before != gaps_.begin()) {
      if (--before; before->first + before->second == start) {
        start = before->first;
        size += remove(start);
      }
    }
    add(start, size);
  }

 private:
  void add(std::int64_t start, std::int64_t size) {
    gaps_.emplace(start, size);
    by_size_.emplace(size, start);
  }

  std::int64_t remove(std::int64_t start) {
    const std::int64_t size = gaps_.extract(start).mapped();
    by_size_.erase({size, start});
    return size;
  }

  std::map<std::int64_t, std::int64_t> gaps_;
  std::set<std::pair<std::int64_t, std::int64_t>> by_size_;
  std::int64_t size_ = 0;
};

struct Interval {
  int first = std::numeric_limits<int>::max();
  int last = -1;

  void add(Interval other) {
    first = std::min(first, other.first);
    last = std::max(last, other.last);
  }
  bool operator==(const Interval& other) const = default;
};

struct Lifetime {
  Interval exact;
  // Replicas are at different points of a phase, so what they share lives through all of it.
  Interval by_phase;
  int replicas = 0;  // If not zero, it is used within one phase of this many.
};

class Planner {
 public:
  explicit Planner(Memory& memory) : memory_(memory), lifetimes_(memory.buffers.size()) {}

  void visit(const ir::Block& block) {
    const std::vector<int> ends = phase_ends(block);
    Interval phase;
    for (int i = 0; i < std::ssize(block.instrs); ++i) {
      const ir::Instr& instr = *block.instrs[i];
      const int start = time_++;
      for (const ir::Block& inner : instr.blocks) visit(inner);
      const Interval exact{start, time_ - 1};
      if (i == 0 || ends[i - 1] != ends[i]) phase = {start, exact.last + ends[i] - i};
      const int replicas = instr.is_per_replica() ? instr.replicas : 0;
      const auto use = [&](ir::ValueId value) { touch(block, value, {exact, phase, replicas}); };
      for_each_use(instr, use);
      std::ranges::for_each(instr.results, use);
    }
    const Interval end{time_, time_};
    for (const ir::ValueId result : block.results) touch(block, result, {end, end});
    ++time_;
  }

  void lay_out() {
    // At one time, buffers are taken, the largest first, before any is given back.
    std::vector<std::tuple<int, bool, std::int64_t, int>> events;
    for (int i = 0; i < std::ssize(lifetimes_); ++i) {
      Buffer& buffer = memory_.buffers[i];
      const Lifetime& lifetime = lifetimes_[i];
      if (lifetime.exact.last < 0) continue;
      if (buffer.space == Space::kArena && lifetime.replicas > 0) {
        buffer.space = Space::kLocal;
        buffer.size /= lifetime.replicas;
      }
      const Interval life = buffer.space == Space::kLocal ? lifetime.exact : lifetime.by_phase;
      events.emplace_back(life.first, false, -buffer.size, i);
      events.emplace_back(life.last, true, 0, i);
    }
    std::ranges::sort(events);

    std::array<Layout, kPlannedSpaces> layouts;
    for (const auto& [time, ends, order, index] : events) {
      Buffer& buffer = memory_.buffers[index];
      Layout& layout = layouts[static_cast<std::size_t>(buffer.space)];
      const bool bytes = buffer.space == Space::kArena || buffer.space == Space::kLocal;
      const std::int64_t size = bytes ? round_up(buffer.size, kAlignment) : buffer.size;
      if (size == 0) continue;
      if (ends) {
        layout.give_back(buffer.position, size);
      } else {
        buffer.position = layout.take(size);
      }
    }
    std::ranges::transform(layouts, memory_.sizes.begin(), &Layout::size);
  }

 private:
  // A use inside a loop counts for the whole loop, when the buffer's own block is visited.
  void touch(const ir::Block& block, ir::ValueId value, const Lifetime& use) {
    const int buffer = memory_.places[value].buffer;
    if (memory_.buffers[buffer].block != &block) return;
    Lifetime& lifetime = lifetimes_[buffer];
    if (lifetime.exact.last < 0) lifetime = use;
    if (lifetime.by_phase != use.by_phase) lifetime.replicas = 0;
    lifetime.exact.add(use.exact);
    lifetime.by_phase.add(use.by_phase);
  }

  Memory& memory_;
  std::vector<Lifetime> lifetimes_;
  int time_ = 0;
};

}  // namespace

void plan_memory(const ir::Program& program, Memory& memory) {
  Planner planner(memory);
  planner.visit(program.main);
  planner.lay_out();
}

}  // namespace shardloop::compiler
