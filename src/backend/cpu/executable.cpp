#include "backend/cpu/executable.h"

#include <algorithm>
#include <utility>

#include "backend/cpu/kernel.h"
#include "core/shapes.h"
#include "core/tensors.h"

namespace shardloop::cpu {
namespace {

template <class T>
std::byte* at_least(std::vector<T>& items, std::int64_t count) {
  // Never empty, since even a tensor without elements needs an address.
  if (std::ssize(items) <= count) items.resize(count + 1);
  return reinterpret_cast<std::byte*>(items.data());
}

}  // namespace

Executable::Executable(const ir::Program& program, const compiler::Memory& memory, bool recycles)
    : sizes_(memory.sizes), recycles_(recycles), largest_(program), recent_(program.fetch_count()) {
  StepSource source(program, memory);
  main_ = make_block_step(source, program.main);
  for (std::size_t i = 0; i < recent_.size(); ++i) {
    fetches_.push_back(source.typed(program.main.results[i]));
  }
  constants_ = std::move(source.constants);
  scratch_ = source.scratch;
  // Two cache lines apart, so that workers' lists never share one.
  buffers_stride_ = source.most_buffers + 2 * kAlignment / std::int64_t{sizeof(std::byte*)};
}

std::vector<Tensor> Executable::make_results() const {
  std::vector<Tensor> results(fetches_.size());
  const std::lock_guard lock(recent_mutex_);
  for (std::size_t i = 0; i < fetches_.size(); ++i) {
    const ir::Type& type = fetches_[i].type;
    if (type.is_dynamic()) continue;
    if (!recycles_ || type.bytes() > kMaxRecycledBytes) {
      results[i] = uninitialized_tensor(type.dtype, type.shape);
      continue;
    }
    Recent& recent = recent_[i];
    if (recent[0].use_count() != 1) std::swap(recent[0], recent[1]);
    if (recent[0].use_count() != 1)
      recent[0] = allocate_elements(type.dtype, type.shape.elements());
    results[i] = Tensor::wrap(type.dtype, type.shape, recent[0]);
  }
  return results;
}

std::vector<Tensor> Executable::run(std::span<std::byte* const> parameters, Frame& frame,
                                    ThreadPool* pool, Host& host) const {
  const std::int64_t threads = pool != nullptr ? pool->size() : 1;
  const auto [arena, local, strings, boxes] = sizes_;
  const std::int64_t bytes = arena + threads * (local + Workers::bytes_per_worker(scratch_));
  std::vector<Tensor> results;
  try {
    if (frame.memory_ == nullptr || frame.bytes_ < bytes) {
      frame.memory_ = nullptr;
      frame.memory_ = allocate(bytes);
      frame.bytes_ = bytes;
    }
    results = make_results();
  } catch (const ResourceExhaustedError& error) {
    largest_.blame(error);
  }
  auto* memory = static_cast<std::byte*>(frame.memory_.get());
  frame.bases_ = {memory, memory + arena,
                  at_least(frame.strings_, strings / std::int64_t{sizeof(std::string)}),
                  at_least(frame.boxes_, boxes)};
  frame.bases_.insert(frame.bases_.end(), parameters.begin(), parameters.end());
  for (Tensor& result : results) frame.bases_.push_back(result.bytes());
  at_least(frame.buffers_, threads * buffers_stride_);

  const Workers workers(pool, memory + arena + threads * local, scratch_);
  Run run{host, pool, workers, frame.bases_.data(), local, frame.buffers_.data(), buffers_stride_};
  run.flush.emplace();
  const Lane lane{run, 0, 0, workers};
  main_->run(lane);
  for (std::size_t i = 0; i < fetches_.size(); ++i) {
    if (fetches_[i].type.is_dynamic()) results[i] = fetches_[i].load(lane);
  }
  std::fill_n(frame.boxes_.begin(), boxes, Box());
  return results;
}

Tensor evaluate(const ir::Program& program, const ir::Instr& instr,
                const std::vector<Tensor>& operands) {
  const ir::Type& type = program.type(instr.results[0]);
  if (instr.prim == ir::Prim::kReshape) return operands[0].reshaped(type.shape);
  const std::unique_ptr<Kernel> kernel = make_kernel(program, instr);
  const std::shared_ptr<void> scratch = allocate(Workers::bytes_per_worker(kernel->scratch()));
  std::vector<Tensor> tensors = operands;
  tensors.push_back(uninitialized_tensor(type.dtype, type.shape));
  std::vector<std::byte*> buffers(tensors.size());
  std::ranges::transform(tensors, buffers.begin(), [](Tensor& tensor) { return tensor.bytes(); });
  const FlushDenormals flush;
  kernel->run(buffers.data(), {nullptr, static_cast<std::byte*>(scratch.get()), kernel->scratch()});
  return tensors.back();
}

}  // namespace shardloop::cpu
