#include "runtime/engine.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "compiler/op_lowerer.h"
#include "compiler/pipeline.h"
#include "core/key.h"
#include "core/recorder.h"

namespace shardloop::runtime {
namespace {

constexpr std::size_t kCachedOpPrograms = 1024;

}  // namespace

Engine::Engine(std::shared_ptr<ThreadPool> pool, bool optimize)
    : pool_(std::move(pool)), optimize_(optimize), op_programs_(kCachedOpPrograms) {}

std::unique_ptr<const cpu::Executable> Engine::compile(ir::Program program, bool recycles) const {
  const compiler::Memory memory =
      compiler::run_passes(program, {.evaluator = cpu::evaluate, .optimize = optimize_});
  return std::make_unique<cpu::Executable>(program, memory, recycles);
}

std::vector<Tensor> Engine::run(const cpu::Executable& executable,
                                std::span<std::byte* const> parameters, cpu::Host& host) {
  std::unique_ptr<cpu::Frame> frame;
  if (const std::lock_guard lock(frames_mutex_); !frames_.empty()) {
    frame = std::move(frames_.back());
    frames_.pop_back();
  }
  if (frame == nullptr) frame = std::make_unique<cpu::Frame>();
  // A failure frees the frame, and with it whatever its boxes hold.
  std::vector<Tensor> results = executable.run(parameters, *frame, pool_.get(), host);
  const std::lock_guard lock(frames_mutex_);
  frames_.push_back(std::move(frame));
  return results;
}

std::vector<Tensor> Engine::run(const ir::OpCall& call, const std::vector<Tensor>& inputs,
                                cpu::Host& host) {
  const int count = static_cast<int>(inputs.size());
  Key key;
  key.add(recorder::current()).add(reinterpret_cast<std::uintptr_t>(&call));
  std::vector<std::byte*> parameters(count);
  for (int i = 0; i < count; ++i) {
    const Tensor& input = inputs[i];
    parameters[i] = const_cast<std::byte*>(input.bytes());
    key.add(input.shape());
    if (call.is_static(i, count)) key.add_elements(input);
  }
  std::ranges::rotate(parameters, parameters.begin() + call.changed);
  std::shared_ptr<const OpProgram> program = op_programs_.find(key.bytes());
  if (program == nullptr) {
    const auto span = recorder::Span::of_compilation();
    // If each of so many programs kept its last results, pictures of many sizes would hold
    // gigabytes.
    program = std::make_shared<OpProgram>(
        OpProgram{call.shared_from_this(),
                  compile(compiler::lower_call(call, inputs, cpu::evaluate), false)});
    op_programs_.put(key.bytes(), program);
  }
  return run(*program->executable, parameters, host);
}

}  // namespace shardloop::runtime
