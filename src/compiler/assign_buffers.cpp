// Each result of a block has a home: a fetch's tensor, a variable, or the buffer that a loop or
// branch carries it in. A value is computed straight into its home if what lived there is no longer
// needed, and otherwise copied there when the block ends.

#include <algorithm>
#include <limits>
#include <memory>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "compiler/memory.h"
#include "compiler/op_lowerer.h"
#include "ir/builder.h"

namespace shardloop::compiler {
namespace {

using ir::Instr;
using ir::Prim;
using ir::ValueId;

std::int64_t whole_size(const ir::Type& type) {
  return (type.is_dynamic() ? 1 : type.bytes()) * type.replicas;
}

// Whether result `index` starts as a copy of the operand at that index, and is then changed.
bool is_tied(const Instr& instr, std::size_t index) {
  if (is_control_flow(instr.prim)) return index < instr.operands.size();
  if (instr.prim == Prim::kCall) return instr.call->changed > 0;
  return instr.prim == Prim::kScatter || instr.prim == Prim::kScatterAdd ||
         instr.prim == Prim::kCheckRange || instr.prim == Prim::kUpdateRows;
}

// An update whose number of rows depends on the data is compiled when it runs. Unless it changes
// its variables in place, every step copies them whole. A second integer tells the back end.
void tie_deferred_update(const ir::Program& program, Instr& instr) {
  if (instr.prim != Prim::kCall || instr.call->def->host) return;
  const int count = static_cast<int>(instr.operands.size());
  int written = 0;
  while (written < count && is_write(instr.call->def->input(written, count).role)) {
    if (program.type(instr.operands[written++]).is_dynamic()) return;
  }
  if (written == 0 || written != std::ssize(instr.results)) return;
  auto call = std::make_shared<ir::OpCall>(*instr.call);
  call->changed = written;
  instr.call = std::move(call);
  instr.ints = {instr.ints[0], written};
}

// What all blocks share.
struct Assignment {
  ir::Program& program;
  bool in_place;
  Memory memory;
  /// For a view, the value whose memory it is part of.
  std::unordered_map<ValueId, ValueId> roots;

  int add(Buffer buffer) {
    memory.buffers.push_back(buffer);
    return static_cast<int>(memory.buffers.size()) - 1;
  }

  int add_planned(const ir::Type& type, const ir::Block& block) {
    Space space = type.dtype == DType::kString ? Space::kStrings : Space::kArena;
    if (type.is_dynamic()) space = Space::kBoxes;
    return add({.space = space, .size = whole_size(type), .block = &block});
  }

  void set_place(ValueId value, Place place) {
    memory.places.resize(program.values.size());
    memory.places[value] = place;
  }

  Place place(ValueId value) {
    if (program.is_constant(value) &&
        (value >= std::ssize(memory.places) || memory.places[value].buffer < 0)) {
      set_place(value, {add({.space = Space::kConstant, .position = value})});
    }
    return memory.places[value];
  }

  ValueId root(ValueId value) const {
    const auto found = roots.find(value);
    return found == roots.end() ? value : found->second;
  }

  bool is_whole(ValueId value) const {
    return whole_size(program.type(value)) == whole_size(program.type(root(value)));
  }
};

// Instruction i reads and writes at time 2i. Time 2i + 1 is just after it.
class BlockAssigner {
 public:
  // The block's parameters have their places.
  BlockAssigner(Assignment& all, ir::Block& block, std::vector<int> homes)
      : all_(all), program_(all.program), block_(block), homes_(std::move(homes)) {}

  void run() {
    for (Instr* instr : block_.instrs) {
      if (all_.in_place) tie_deferred_update(program_, *instr);
    }
    find_last_uses();
    for (const ValueId param : block_.params) occupants_[all_.place(param).buffer] = param;
    if (all_.in_place) find_wishes();
    const std::vector<Instr*> instrs = std::exchange(block_.instrs, {});
    for (int i = 0; i < std::ssize(instrs); ++i) assign(*instrs[i], 2 * i);
    go_home();
  }

 private:
  static constexpr int kEnd = std::numeric_limits<int>::max();

  void find_last_uses() {
    const std::vector<int> ends = phase_ends(block_);
    const auto use = [&](ValueId value, int time) {
      int& last = last_uses_[all_.root(value)];
      last = std::max(last, time);
    };
    for (int i = 0; i < std::ssize(block_.instrs); ++i) {
      const Instr& instr = *block_.instrs[i];
      if (is_view(program_, instr)) {
        all_.roots[instr.results[0]] = all_.root(instr.operands[0]);
        continue;
      }
      for_each_use(instr, [&](ValueId value) {
        // Unless a replica reads only its own part, another may be reading until the phase ends.
        const bool own = program_.type(value).replicas > 1 && all_.is_whole(value);
        use(value, instr.is_per_replica() && !own ? 2 * ends[i] + 1 : 2 * i);
      });
      for (const ValueId result : instr.results) {
        use(result, 2 * i + 1);
        defined_here_.insert(result);
      }
    }
    for (const ValueId result : block_.results) use(result, kEnd);
  }

  void find_wishes() {
    // Backwards, so that a variable goes before a fetch of the same value.
    for (std::size_t i = homes_.size(); i-- > 0;) {
      for (ValueId value = block_.results[i]; all_.is_whole(value);) {
        const ValueId root = all_.root(value);
        // A shared value would also overwrite the replicas that are sitting a block out.
        if (program_.type(root).replicas < program_.type(value).replicas) break;
        if (!defined_here_.contains(root) || !wishes_.emplace(root, homes_[i]).second) break;
        const Instr& def = *program_.def(root);
        const std::size_t index = std::ranges::find(def.results, root) - def.results.begin();
        if (!is_tied(def, index)) {
          wish_for_draw(def, index, homes_[i]);
          break;
        }
        value = def.operands[index];
      }
    }
  }

  int time_of(const Instr& instr) const {
    return 2 * static_cast<int>(std::ranges::find(block_.instrs, &instr) - block_.instrs.begin());
  }

  // Random numbers that only turn into a result are drawn in its home. A large table is then
  // initialised without a second buffer of its size.
  void wish_for_draw(const Instr& instr, std::size_t index, int home) {
    for (const ValueId operand : instr.operands) {
      const ValueId root = all_.root(operand);
      if (program_.def(root, Prim::kRandom) == nullptr || !defined_here_.contains(root)) continue;
      if (last_uses_.at(root) == time_of(instr) && may_overwrite(instr, index, root) &&
          wishes_.emplace(root, home).second) {
        return;
      }
    }
  }

  // Whether result `index` can take the memory of `root`, which the instruction reads.
  bool may_overwrite(const Instr& instr, std::size_t index, ValueId root) {
    const ir::Type& result = program_.type(instr.results[index]);
    const auto matches = [&](ValueId operand) {
      const ir::Type& type = program_.type(operand);
      return all_.is_whole(operand) && type.replicas == result.replicas &&
             size_of(type.dtype) == size_of(result.dtype) && whole_size(type) == whole_size(result);
    };
    if (is_tied(instr, index)) {
      if (counted_ != &instr) {
        counted_ = &instr;
        use_counts_.clear();
        for_each_use(instr, [&](ValueId value) { ++use_counts_[all_.root(value)]; });
      }
      const ValueId operand = instr.operands[index];
      return all_.root(operand) == root && use_counts_[root] == 1 && matches(operand);
    }
    const ir::Fusion* fusion = instr.fusion.get();
    if (fusion != nullptr ? index >= fusion->outputs.size() : !is_elementwise(instr.prim)) {
      return false;
    }
    for (std::size_t i = 0; i < instr.operands.size(); ++i) {
      if (all_.root(instr.operands[i]) != root) continue;
      if (!matches(instr.operands[i])) return false;
      if (fusion != nullptr && !fusion->inputs[i].is_contiguous()) return false;
    }
    return true;
  }

  bool is_free_for(int buffer, const Instr& instr, std::size_t index, int time) {
    const auto occupant = occupants_.find(buffer);
    if (occupant == occupants_.end()) return true;
    const auto last = last_uses_.find(occupant->second);
    if (last == last_uses_.end() || last->second < time) return true;
    return last->second == time && may_overwrite(instr, index, occupant->second);
  }

  int choose_buffer(const Instr& instr, std::size_t index, int time) {
    const ValueId result = instr.results[index];
    if (const auto wish = wishes_.find(result); wish != wishes_.end()) {
      if (is_free_for(wish->second, instr, index, time)) return wish->second;
    }
    if (all_.in_place) {
      const bool tied = is_tied(instr, index);
      for (std::size_t i = tied ? index : 0; i < (tied ? index + 1 : instr.operands.size()); ++i) {
        const int buffer = all_.place(instr.operands[i]).buffer;
        if (temporaries_.contains(buffer) && is_free_for(buffer, instr, index, time)) return buffer;
      }
    }
    const int buffer = all_.add_planned(program_.type(result), block_);
    temporaries_.insert(buffer);
    return buffer;
  }

  ValueId copy(ValueId value, int buffer, int origin) {
    ir::Builder builder(program_);
    const ir::Builder::InBlock inside(builder, block_);
    builder.set_origin(origin);
    const ValueId result =
        builder.emit({.prim = Prim::kCopy, .operands = {value}}, {program_.type(value)})[0].id();
    all_.set_place(result, {buffer});
    return result;
  }

  void assign(Instr& instr, int time) {
    for (const ValueId operand : instr.operands) all_.place(operand);
    if (is_view(program_, instr)) {
      Place place = all_.place(instr.operands[0]);
      if (is_strided(instr.prim)) {
        const auto element = size_of(program_.type(instr.results[0]).dtype);
        place.offset += access_of(program_, instr).offset * static_cast<std::int64_t>(element);
      }
      all_.set_place(instr.results[0], place);
      block_.instrs.push_back(&instr);
      return;
    }
    std::vector<int> buffers;
    for (std::size_t i = 0; i < instr.results.size(); ++i) {
      occupants_[buffers.emplace_back(choose_buffer(instr, i, time))] = instr.results[i];
      all_.set_place(instr.results[i], {buffers[i]});
    }
    for (std::size_t i = 0; is_control_flow(instr.prim) && i < instr.operands.size(); ++i) {
      ValueId& operand = instr.operands[i];
      if (all_.place(operand) != Place{buffers[i]})
        operand = copy(operand, buffers[i], instr.origin);
      for (const ir::Block& inner : instr.blocks) all_.set_place(inner.params[i], {buffers[i]});
    }
    block_.instrs.push_back(&instr);
    for (ir::Block& inner : instr.blocks) BlockAssigner(all_, inner, buffers).run();
  }

  void go_home() {
    ir::ValueIds& results = block_.results;
    std::vector<std::size_t> away;
    std::unordered_set<int> read;
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (all_.place(results[i]) == Place{homes_[i]}) continue;
      away.push_back(i);
      read.insert(all_.place(results[i]).buffer);
    }
    const auto origin_of = [&](ValueId value) {
      return program_.def(value) != nullptr ? program_.def(value)->origin : 0;
    };
    const auto send = [&](std::size_t i, int buffer) {
      results[i] = copy(results[i], buffer, origin_of(results[i]));
    };
    // Homes that other results are still in, as after a swap, are written last.
    std::vector<std::size_t> late;
    std::unordered_set<int> overwritten;
    for (const std::size_t i : away) {
      if (read.contains(homes_[i])) {
        late.push_back(i);
        overwritten.insert(homes_[i]);
      } else {
        send(i, homes_[i]);
      }
    }
    for (const std::size_t i : late) {
      if (!overwritten.contains(all_.place(results[i]).buffer)) continue;
      send(i, all_.add_planned(program_.type(results[i]), block_));
    }
    for (const std::size_t i : late) send(i, homes_[i]);
  }

  Assignment& all_;
  ir::Program& program_;
  ir::Block& block_;
  std::vector<int> homes_;
  std::unordered_map<ValueId, int> last_uses_;
  std::unordered_set<ValueId> defined_here_;
  std::unordered_map<ValueId, int> wishes_;
  std::unordered_map<int, ValueId> occupants_;
  std::unordered_set<int> temporaries_;
  const Instr* counted_ = nullptr;
  std::unordered_map<ValueId, int> use_counts_;  // Of `counted_`, by root.
};

}  // namespace

Memory assign_buffers(ir::Program& program, bool in_place) {
  Assignment all{program, in_place};
  ir::Block& main = program.main;
  std::vector<int> homes;
  for (int i = 0; i < program.fetch_count(); ++i) {
    const ir::Type& type = program.type(main.results[i]);
    homes.push_back(type.is_dynamic() ? all.add_planned(type, main)
                                      : all.add({.space = Space::kFetch, .position = i}));
  }
  for (int i = 0; i < std::ssize(main.params); ++i) {
    const int buffer = all.add({.space = Space::kParameter, .position = i});
    all.set_place(main.params[i], {buffer});
    const int slot = i - program.feed_count();
    if (slot >= 0 && program.state[slot].written) homes.push_back(buffer);
  }
  BlockAssigner(all, main, std::move(homes)).run();
  return std::move(all.memory);
}

}  // namespace shardloop::compiler
