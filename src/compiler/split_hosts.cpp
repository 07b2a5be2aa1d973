#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "compiler/host_passes.h"
#include "compiler/passes.h"
#include "compiler/rewrite.h"
#include "core/errors.h"
#include "core/key.h"
#include "core/shapes.h"
#include "io/coding.h"
#include "ir/emit.h"
#include "ir/queue_core.h"
#include "ir/replicas.h"

namespace shardloop::compiler {
namespace {

using ir::HostMerge;
using ir::Instr;
using ir::Prim;
using ir::Val;
using ir::Vals;

bool is_queue_end(const Instr& instr, Prim prim, ir::Queue queue) {
  return instr.prim == prim && instr.ints[0] == static_cast<std::int64_t>(queue);
}

class HostSplitter {
 public:
  HostSplitter(ir::Program& program, const HostPlace& place) : program_(program), place_(place) {}

  void run() {
    prune(program_);
    for_each_instr(program_.main, [&](Instr& instr) {
      check(instr);
      replicas_.emplace(&instr, instr.replicas);
      instr.replicas = own_share(instr.replicas);
    });
    for (ir::ValueData& value : program_.values) {
      value.type.replicas = own_share(value.type.replicas);
    }
    rewrite(program_, [&](ir::Builder& builder, Instr& instr, const Enclosures& enclosures) {
      const auto found = replicas_.find(&instr);
      if (found == replicas_.end()) return replace_by({});
      return split(builder, instr, found->second, enclosures.back().block);
    });
    std::int64_t number = 0;
    for_each_instr(program_.main, [&](Instr& instr) {
      if (instr.prim == Prim::kExchange) instr.ints[0] = number++;
    });
  }

 private:
  int own_share(int replicas) const { return std::max(replicas / place_.count, 1); }

  template <class... Args>
  [[noreturn]] void refuse(const Instr& instr, fmt::format_string<const Args&...> text,
                           const Args&... args) const {
    fail(ErrorCode::kUnimplemented, "{}: {}", program_.origins[instr.origin],
         fmt::format(text, args...));
  }

  void check(const Instr& instr) const {
    if (instr.replicas > 1 && instr.replicas % place_.count != 0) {
      refuse(instr, "{} replicas cannot be spread evenly over {} hosts", instr.replicas,
             place_.count);
    }
    if (instr.prim == Prim::kLookUpRows || instr.prim == Prim::kUpdateRows) {
      refuse(instr, "sharded embeddings do not span hosts; use an ordinary variable as the table");
    }
    if (!is_queue_end(instr, Prim::kDequeue, ir::Queue::kInfeed)) return;
    bool fits = instr.replicas > 1;
    for (int replica = 0; fits && replica < instr.replicas; ++replica) {
      fits = place_.host_of(ir::queue_core(instr.ints, replica)) ==
             replica / own_share(instr.replicas);
    }
    if (fits) return;
    refuse(
        instr,
        "replicas with an infeed need cores that are spread evenly over the hosts, in order, but "
        "these {} have others of the {} cores of {} hosts; use every core",
        instr.replicas, place_.cores, place_.count);
  }

  std::optional<Vals> split(ir::Builder& builder, Instr& instr, int replicas,
                            const ir::Block* block) {
    switch (instr.prim) {
      case Prim::kDistribute: return replace_by(distributed(builder, instr, replicas));
      case Prim::kCollect: {
        const Val x = builder[instr.operands[0]];
        const Val result = builder[instr.results[0]];
        if (result.type().is_dynamic()) return replace_by(of_replica(x, instr.ints[0], block));
        return replace_by(collected(x, static_cast<int>(result.dims()[0])));
      }
      case Prim::kAllReduce: return replace_by(summed(builder[instr.operands[0]], instr.ints[0]));
      case Prim::kConvert: {
        const Val x = builder[instr.operands[0]];
        return replace_by(x.type() == program_.type(instr.results[0]) ? x : Val());
      }
      case Prim::kDequeue:
        if (replicas > 1) keep_own_cores(instr, replicas);
        return std::nullopt;
      case Prim::kEnqueue:
        if (replicas == 1) return std::nullopt;
        send_to_all_outfeeds(builder, instr, replicas);
        return Vals();
      default: return std::nullopt;
    }
  }

  Val distributed(ir::Builder& builder, const Instr& instr, int replicas) const {
    const int own = own_share(replicas);
    const int first = place_.index * own;
    const auto own_operands = [&](const Instr& of) {
      Vals values(own);
      for (int i = 0; i < own; ++i) values[i] = builder[of.operands[first + i]];
      return values;
    };
    if (program_.type(instr.results[0]).is_dynamic())
      return ir::on_each_replica(own_operands(instr));
    // The other hosts' inputs are then never computed.
    const Instr* stack = program_.def(instr.operands[0], Prim::kConcat);
    if (stack != nullptr && stack->ints[0] == 0 && std::ssize(stack->operands) == replicas) {
      return ir::distribute(ir::concat(own_operands(*stack), 0));
    }
    return ir::distribute(ir::slice(builder[instr.operands[0]], 0, first, own));
  }

  Val collected(Val x, int replicas) const {
    return ir::exchange(HostMerge::kJoin, ir::collect(x, own_share(replicas)), place_.count)[0];
  }

  // A dynamic value, as one replica of the system has it.
  Val of_replica(Val x, std::int64_t replica, const ir::Block* block) {
    const int own = x.type().replicas;
    Vals& each = dynamic_[{block, x.id(), replica % own}];
    if (each.empty()) {
      const Val local = ir::of_each_replica(x, own)[replica % own];
      each = ir::exchange(HostMerge::kEach, local, place_.count);
    }
    return each[replica / own];
  }

  Val summed(Val x, std::int64_t replicas) const {
    if (const int own = own_share(static_cast<int>(replicas)); own > 1) {
      x = x.builder().emit_exactly({.prim = Prim::kAllReduce, .operands = {x.id()}, .ints = {own}},
                                   {{x.dtype(), x.shape()}})[0];
    }
    return ir::exchange(HostMerge::kSum, x, place_.count)[0];
  }

  void keep_own_cores(Instr& end, int replicas) const {
    const int own = own_share(replicas);
    Dims ints{end.ints[0], end.ints[1]};
    for (int i = 0; i < own; ++i) ints.push_back(ir::queue_core(end.ints, place_.index * own + i));
    end.ints = std::move(ints);
  }

  void send_to_all_outfeeds(ir::Builder& builder, const Instr& end, int replicas) {
    builder.emit({.prim = Prim::kConverge, .replicas = end.replicas}, {});
    std::vector<ir::ValueIds> items(replicas);
    for (const ir::ValueId operand : end.operands) {
      const Val x = builder[operand];
      if (x.type().is_dynamic()) refuse(end, "an outfeed across hosts needs static shapes");
      const Val all = collected(x, replicas);
      for (int i = 0; i < replicas; ++i) items[i].push_back(ir::pick(all, 0, i).id());
    }
    for (int i = 0; i < replicas; ++i) {
      builder.emit({.prim = Prim::kEnqueue,
                    .operands = items[i],
                    .ints = {end.ints[0], ir::queue_core(end.ints, i)}},
                   {});
    }
  }

  ir::Program& program_;
  HostPlace place_;
  /// Of the whole system, for each instruction that the program began with.
  std::unordered_map<const Instr*, int> replicas_;
  std::map<std::tuple<const ir::Block*, ir::ValueId, std::int64_t>, Vals> dynamic_;
};

}  // namespace

bool spans_hosts(const ir::Program& program) {
  bool spans = false;
  for_each_instr(program.main, [&](const Instr& instr) {
    const bool is_fed = is_queue_end(instr, Prim::kDequeue, ir::Queue::kInfeed);
    spans = spans || instr.replicas > 1 || instr.prim == Prim::kExchange || is_fed;
  });
  return spans;
}

std::uint64_t fingerprint(const ir::Program& program) {
  Key key;
  std::unordered_set<ir::ValueId> seen;
  const auto add = [&](ir::ValueId id) {
    key.add(id);
    if (!seen.insert(id).second) return;
    const auto& [type, def, constant, foldable] = program.values[id];
    key.add(type.dtype).add(type.shape).add(type.replicas);
    // Strings name what is a host's own, such as its files and iterators.
    if (!constant.has_value() || type.dtype == DType::kString) return;
    key.add(io::crc32c(io::as_text(constant.bytes(), type.bytes())));
  };
  std::ranges::for_each(program.main.params, add);
  for_each_instr(program.main, [&](const Instr& instr) {
    key.add(instr.prim).add(instr.replicas);
    // A stream without a seed may be keyed by each host.
    if (instr.prim != Prim::kRandom) key.add_list(instr.ints);
    std::ranges::for_each(instr.operands, add);
    std::ranges::for_each(instr.results, add);
  });
  std::ranges::for_each(program.main.results, add);
  return (std::uint64_t{key.bytes().size()} << 32U) | io::crc32c(key.bytes());
}

void split_hosts(ir::Program& program, const HostPlace& place) {
  HostSplitter(program, place).run();
}

void keep_own_infeeds(ir::Program& program, const HostPlace& place) {
  rewrite(program, [&](ir::Builder&, const Instr& instr, const Enclosures&) {
    const bool is_for_another = is_queue_end(instr, Prim::kEnqueue, ir::Queue::kInfeed) &&
                                place.host_of(instr.ints[1]) != place.index;
    return is_for_another ? std::optional(Vals()) : std::nullopt;
  });
}

}  // namespace shardloop::compiler
