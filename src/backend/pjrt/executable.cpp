#include "backend/pjrt/executable.h"

#include <algorithm>
#include <filesystem>
#include <functional>
#include <system_error>
#include <utility>

#include "backend/pjrt/host_segment.h"
#include "compiler/op_lowerer.h"
#include "compiler/pipeline.h"
#include "core/environment.h"
#include "core/errors.h"
#include "core/log.h"
#include "ir/queue_core.h"
#include "shardloop/file_system.h"

namespace shardloop::pjrt {
namespace {

using ir::Prim;

// Such as one that draws a batch and puts it on the infeed: its data is not worth two journeys.
bool only_moves_data(const ir::Program& program) {
  bool meets_outside = false;
  bool computes = false;
  for_each_instr(program.main, [&](const ir::Instr& instr) {
    meets_outside |= instr.prim == Prim::kEnqueue || instr.prim == Prim::kDequeue ||
                     (instr.prim == Prim::kCall && instr.call->def->host);
    computes |= instr.replicas > 1 || (instr.blocks.empty() && is_heavy(instr));
  });
  return meets_outside && !computes;
}

void dump_module(const std::string& folder, const std::string& text) {
  static std::atomic<int> count{0};
  const auto digest = static_cast<std::uint32_t>(std::hash<std::string>()(text));
  write_file(fmt::format("{}/{:04}-{:08x}.mlir", folder, count++, digest), text);
}

}  // namespace

std::unique_ptr<Target> Target::of(std::string_view backend, std::string dump_folder) {
  const BackendChoice choice = parse_backend(backend);
  if (choice.is_native()) {
    if (dump_folder.empty()) return nullptr;
    invalid("the back end cpu makes no StableHLO to dump; choose a plugin, such as xla-cpu");
  }
  Client& client = Client::of(choice);
  if (dump_folder.empty()) dump_folder = environment_variable("SHARDLOOP_DUMP_STABLEHLO");
  std::error_code error;
  if (!dump_folder.empty()) std::filesystem::create_directories(dump_folder, error);
  if (error) invalid("cannot dump StableHLO in {}: {}", dump_folder, error.message());
  return std::make_unique<Target>(client, choice.fast_products, std::move(dump_folder));
}

std::shared_ptr<const Executable> Executable::make(ir::Program& program, const Target& target,
                                                   const Options& options) {
  hlo::prepare(program, cpu::evaluate, options.optimize);
  if (!options.has_variables && only_moves_data(program)) return nullptr;
  const hlo::Spread spread = hlo::spread_over(program, target.client.device_count());
  // This changes the program only where it puts a loop on the device.
  Placement placement = place(program, spread.devices);
  const std::string left_behind = heavy_work_on_host(program, placement);
  if (!left_behind.empty() && !target.has_warned.exchange(true)) {
    log_warning(
        "{} runs on the CPU, since a device needs shapes that do not depend on the data. A dataset "
        "may need batch(..., drop_remainder=True), and a loop a fixed number of steps.",
        left_behind);
  }
  const auto is_on_device = [](const auto& entry) { return entry.second == Side::kDevice; };
  if (std::ranges::none_of(placement.sides, is_on_device)) return nullptr;
  Routine main = make_plan(program, placement);
  return std::shared_ptr<const Executable>(new Executable(
      std::move(program), std::move(placement), std::move(main), spread, target, options.optimize));
}

Executable::Executable(ir::Program program, Placement placement, Routine main, hlo::Spread spread,
                       const Target& target, bool optimize)
    : program_(std::move(program)),
      placement_(std::move(placement)),
      client_(target.client),
      spread_(spread),
      main_(std::move(main)),
      registers_(program_.values.size(), -1),
      no_failure_(std::make_shared<Array>(ir::Type{DType::kInt32, {hlo::kStatusSize}},
                                          Tensor(DType::kInt32, {hlo::kStatusSize}))) {
  add_values(main_.params);
  add_values(main_.results);
  for_each_step(main_, [&](const Step& step) {
    compiled_.emplace_back();
    add_values(step.block.params);
    add_values(step.block.results);
    for (const Routine& routine : step.routines) {
      add_values(routine.params);
      add_values(routine.results);
    }
    if (step.kind != Step::Kind::kDevice) return;
    for_each_instr(step.block, [&](const ir::Instr& instr) {
      passes_status_ |= instr.prim == Prim::kCheckRange || instr.prim == Prim::kAssert;
    });
  });
  for_each_step(main_, [&](const Step& step) {
    if (step.kind == Step::Kind::kDevice) emit(step, target);
    if (step.kind == Step::Kind::kHost) compile_for_host(step, optimize);
  });
}

void Executable::add_values(const ir::ValueIds& values) {
  for (const ir::ValueId value : values) {
    if (program_.is_constant(value)) {
      constants_[value] =
          std::make_shared<Array>(program_.type(value), program_.values[value].constant);
    } else if (registers_[value] < 0) {
      registers_[value] = register_count_++;
    }
  }
}

void Executable::emit(const Step& step, const Target& target) {
  Compiled& compiled = compiled_[step.index];
  compiled.module = hlo::emit_module(program_, step.block,
                                     {.spread = spread_,
                                      .fast_products = target.fast_products,
                                      .aliases = step.aliases,
                                      .takes_status = passes_status_,
                                      .first_check = static_cast<int>(checks_.size())});
  checks_.insert(checks_.end(), compiled.module.checks.begin(), compiled.module.checks.end());
  for (const Tensor& constant : compiled.module.constants) {
    compiled.constants.push_back(
        std::make_shared<Array>(ir::Type{constant.dtype(), constant.shape()}, constant));
  }
  if (!target.dump_folder.empty()) dump_module(target.dump_folder, compiled.module.text);
}

void Executable::compile_for_host(const Step& step, bool optimize) {
  Compiled& compiled = compiled_[step.index];
  ir::Program part = host_program(program_, step);
  const compiler::Memory memory =
      compiler::run_passes(part, {.evaluator = cpu::evaluate, .optimize = optimize});
  compiled.native = std::make_unique<cpu::Executable>(part, memory);

  const ir::Instr& instr = *step.block.instrs[0];
  const auto is_numeric = [&](ir::ValueId value) {
    return !program_.type(value).is_dynamic() && program_.type(value).dtype != DType::kString;
  };
  if (instr.prim == Prim::kDequeue && static_cast<ir::Queue>(instr.ints[0]) == ir::Queue::kInfeed &&
      std::ranges::all_of(instr.results, is_numeric)) {
    for (int replica = 0; replica < instr.replicas; ++replica) {
      compiled.infeed_cores.push_back(ir::queue_core(instr.ints, replica));
    }
  }
}

}  // namespace shardloop::pjrt
