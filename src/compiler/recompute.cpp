// A gradient reads many of the values that its forward pass went through. Storing a large one and
// fetching it again takes longer than a few steps of arithmetic on another that is kept anyway.
//
// Time is counted in epochs, each of which ends with an instruction that cannot be fused, such as a
// matrix product. What is left of a large value in the cache does not survive one.

#include <algorithm>
#include <cstdint>
#include <limits>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "compiler/passes.h"
#include "compiler/patterns.h"
#include "ir/emit.h"

namespace shardloop::compiler {
namespace {

using ir::Instr;
using ir::Prim;
using ir::ValueId;

constexpr std::int64_t kMinRecomputedBytes = 128 << 10;
// In steps of plain arithmetic, which allows one mathematical function.
constexpr int kMaxRecipeCost = 20;
// Fetching more would cost more than storing and fetching the value itself.
constexpr std::size_t kMaxIngredients = 2;

int recipe_cost(ir::Builder& builder, const Instr& instr) {
  const Prim prim = instr.prim;
  if (prim == Prim::kPow) {
    const ir::Val exponent = builder[instr.operands[1]];
    if (exponent.dtype() == DType::kFloat32 && is_all(exponent, 3)) return 2;
  }
  if (prim == Prim::kPow || prim == Prim::kFloorDiv || prim == Prim::kFloorMod) {
    return kMaxRecipeCost + 1;
  }
  if (prim >= Prim::kExp && prim <= Prim::kSigmoid) return 11;
  return prim == Prim::kSqrt || prim == Prim::kDiv ? 3 : 1;
}

bool is_fusible(Prim prim) { return is_elementwise(prim) || prim == Prim::kReduce; }

class Recomputer {
 public:
  Recomputer(ir::Program& program, ir::Block& block)
      : program_(program), block_(block), builder_(program) {}

  void run() {
    find_lives();
    find_recipes(false);
    keep_shared_ingredients();
    find_recipes(true);
    if (recipes_.empty()) return;
    const ir::Builder::InBlock inside(builder_, block_);
    int epoch = 0;
    for (Instr* instr : std::exchange(block_.instrs, {})) {
      builder_.set_origin(instr->origin);
      if (is_fusible(instr->prim)) {
        for (ValueId& operand : instr->operands) operand = in_epoch(operand, epoch);
      }
      block_.instrs.push_back(instr);
      if (ends_epoch(*instr)) ++epoch;
    }
  }

 private:
  struct Life {
    int born = -1;
    int last_use = -1;
    int last_stored_use = -1;  // By an instruction that needs it in memory.
  };
  // How to have a value again, from others that are kept anyway.
  struct Recipe {
    std::set<ValueId> steps;
    std::set<ValueId> ingredients;
  };

  static bool ends_epoch(const Instr& instr) {
    return instr.prim == Prim::kMatMul || is_control_flow(instr.prim) ||
           (instr.prim >= Prim::kConvolve && instr.prim <= Prim::kMaxUnpool) ||
           instr.prim == Prim::kRecur || instr.prim == Prim::kRecurBack;
  }

  void find_lives() {
    int epoch = 0;
    const auto use = [&](ValueId value, bool stored) {
      Life& life = lives_[unshaped(program_, value)];
      life.last_use = epoch;
      if (stored) life.last_stored_use = epoch;
    };
    for (const Instr* instr : block_.instrs) {
      if (instr->prim == Prim::kReshape) continue;
      for_each_use(*instr, [&](ValueId value) { use(value, !is_fusible(instr->prim)); });
      if (ends_epoch(*instr)) ++epoch;
      for (const ValueId result : instr->results) lives_[result].born = epoch;
    }
    epoch = std::numeric_limits<int>::max();
    for (const ValueId result : block_.results) use(result, true);
  }

  // Whether it is a few numbers, repeated.
  bool is_slight(ValueId value) const {
    constexpr std::int64_t kRepeats = 8;
    const Instr* broadcast = program_.def(value, Prim::kBroadcast);
    return broadcast != nullptr &&
           program_.type(broadcast->operands[0]).bytes() * kRepeats <= program_.type(value).bytes();
  }

  // A value that dies in its own epoch is never stored at all.
  bool outlives(ValueId ingredient, const Life& life) {
    const int last_use = lives_[ingredient].last_use;
    return last_use >= life.last_use && last_use > life.born;
  }

  void find_recipes(bool from_kept_values) {
    recipes_.clear();
    for (const Instr* instr : block_.instrs) {
      if (is_elementwise(instr->prim)) find_recipe(*instr, from_kept_values);
    }
  }

  // Keeps a value for longer if that spares storing more, as with the input of a long activation.
  void keep_shared_ingredients() {
    struct Claim {
      std::int64_t bytes = 0;
      int last_use = 0;
    };
    std::unordered_map<ValueId, Claim> claims;
    for (const auto& [value, recipe] : recipes_) {
      const Life& life = lives_[value];
      if (life.last_use == life.born || recipe.ingredients.size() != 1) continue;
      Claim& claim = claims[*recipe.ingredients.begin()];
      claim = {claim.bytes + program_.type(value).bytes(), std::max(claim.last_use, life.last_use)};
    }
    for (const auto& [ingredient, claim] : claims) {
      // One from outside the block may be a variable, which is to be updated in place.
      Life& life = lives_[ingredient];
      if (life.born >= 0 && claim.bytes > program_.type(ingredient).bytes()) {
        life.last_use = std::max(life.last_use, claim.last_use);
      }
    }
  }

  void find_recipe(const Instr& instr, bool from_kept_values) {
    const ValueId result = instr.results[0];
    const ir::Type& type = program_.type(result);
    if (type.dtype == DType::kString || type.bytes() < kMinRecomputedBytes) return;
    const Life life = lives_[result];
    if (life.last_stored_use > life.born) return;
    Recipe recipe{.steps = {result}};
    for (const ValueId given : instr.operands) {
      const ValueId operand = unshaped(program_, given);
      if (const auto inner = recipes_.find(operand); inner != recipes_.end()) {
        const auto& [steps, ingredients] = inner->second;
        recipe.steps.insert(steps.begin(), steps.end());
        recipe.ingredients.insert(ingredients.begin(), ingredients.end());
      } else if (!is_slight(operand)) {
        recipe.ingredients.insert(operand);
      }
    }
    int cost = 0;
    for (const ValueId step : recipe.steps) cost += recipe_cost(builder_, *program_.def(step));
    const auto is_at_hand = [&](ValueId value) {
      return !from_kept_values || outlives(value, life);
    };
    if (cost <= kMaxRecipeCost && recipe.ingredients.size() <= kMaxIngredients &&
        std::ranges::all_of(recipe.ingredients, is_at_hand)) {
      recipes_.emplace(result, std::move(recipe));
    }
  }

  // `value`, computed again if it has a recipe and comes from an earlier epoch.
  ValueId in_epoch(ValueId value, int epoch) {
    const ValueId root = unshaped(program_, value);
    if (!recipes_.contains(root) || lives_.at(root).born == epoch) return value;
    auto copy = copies_.find({root, epoch});
    if (copy == copies_.end()) {
      const Instr& original = *program_.def(root);
      ir::Vals operands;
      for (const ValueId id : original.operands) operands.push_back(builder_[in_epoch(id, epoch)]);
      const ir::Type type = program_.type(root);
      const ir::Val again = builder_.emit_exactly(
          {.prim = original.prim, .operands = ids_of(operands), .replicas = original.replicas},
          {type})[0];
      copy = copies_.emplace(std::pair(root, epoch), again.id()).first;
    }
    return ir::reshape(builder_[copy->second], program_.type(value).shape).id();
  }

  ir::Program& program_;
  ir::Block& block_;
  ir::Builder builder_;
  std::unordered_map<ValueId, Life> lives_;
  std::unordered_map<ValueId, Recipe> recipes_;
  std::map<std::pair<ValueId, int>, ValueId> copies_;
};

void recompute_in(ir::Program& program, ir::Block& block) {
  for (Instr* instr : block.instrs) {
    for (ir::Block& inner : instr->blocks) recompute_in(program, inner);
  }
  Recomputer(program, block).run();
}

}  // namespace

void recompute(ir::Program& program) {
  recompute_in(program, program.main);
  prune(program);
}

}  // namespace shardloop::compiler
