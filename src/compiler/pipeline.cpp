#include "compiler/pipeline.h"

#include <algorithm>
#include <array>
#include <string>

#include "compiler/passes.h"
#include "core/errors.h"
#include "ir/largest_value.h"
#include "ir/verify.h"

namespace shardloop::compiler {
namespace {

struct Unit {
  ir::Program& program;
  const PipelineOptions& options;
  Memory memory;
};

struct Pass {
  std::string_view name;
  bool required;
  void (*run)(Unit&);
};

constexpr std::array kPasses{
    Pass{"lower", true, [](Unit&) {}},
    Pass{"prune", true, [](Unit& u) { prune(u.program); }},
    Pass{"partition", true, [](Unit& u) { partition(u.program); }},
    Pass{"fold", false, [](Unit& u) { fold(u.program, u.options.evaluator); }},
    Pass{"simplify", false, [](Unit& u) { simplify(u.program, u.options.evaluator); }},
    Pass{"merge", false, [](Unit& u) { merge(u.program); }},
    Pass{"trim_recurrences", false, [](Unit& u) { trim_recurrences(u.program); }},
    Pass{"fuse_windows", false, [](Unit& u) { fuse_windows(u.program); }},
    Pass{"look_up_one_hots", false, [](Unit& u) { look_up_one_hots(u.program); }},
    Pass{"compact_rows", false, [](Unit& u) { compact_rows(u.program); }},
    Pass{"sum_products", false, [](Unit& u) { sum_products(u.program); }},
    Pass{"defer_to_sums", false, [](Unit& u) { defer_to_sums(u.program); }},
    Pass{"expand_collectives", true, [](Unit& u) { expand_collectives(u.program); }},
    Pass{"recompute", false, [](Unit& u) { recompute(u.program); }},
    Pass{"fuse", false, [](Unit& u) { fuse(u.program); }},
    Pass{"fuse_products", false, [](Unit& u) { fuse_products(u.program); }},
    Pass{"schedule", false, [](Unit& u) { schedule(u.program); }},
    Pass{"assign_buffers", true,
         [](Unit& u) {
           // First, since sums of hopeless sizes could overflow.
           ir::LargestValue(u.program).expect_room();
           u.memory = assign_buffers(u.program, u.options.optimize);
         }},
    Pass{"plan_memory", true, [](Unit& u) { plan_memory(u.program, u.memory); }},
};

#ifdef NDEBUG
constexpr bool kVerifyEachPass = false;
#else
constexpr bool kVerifyEachPass = true;
#endif

}  // namespace

std::vector<std::string_view> pass_names() {
  std::vector<std::string_view> names(kPasses.size());
  std::ranges::transform(kPasses, names.begin(), &Pass::name);
  return names;
}

Memory run_passes(ir::Program& program, const PipelineOptions& options) {
  const bool stops = !options.stop_after.empty();
  if (stops && std::ranges::count(kPasses, options.stop_after, &Pass::name) == 0) {
    std::string names;
    for (const Pass& pass : kPasses) names += (names.empty() ? "" : ", ") + std::string(pass.name);
    fail(ErrorCode::kNotFound, "there is no pass named '{}'; the passes are {}", options.stop_after,
         names);
  }
  Unit unit{program, options};
  for (const Pass& pass : kPasses) {
    if (pass.required || options.optimize) pass.run(unit);
    try {
      if (kVerifyEachPass || stops || &pass == &kPasses.back()) ir::verify(program);
    } catch (const Error& error) {
      throw_with_context(error, fmt::format("after the pass {}", pass.name));
    }
    if (pass.name == options.stop_after) break;
  }
  return std::move(unit.memory);
}

}  // namespace shardloop::compiler
