#include "backend/cpu/step.h"

#include "core/tensors.h"

namespace shardloop::cpu {

using compiler::Space;

Tensor TypedSlot::load(const Lane& lane) const {
  if (type.is_dynamic()) return box(lane).tensor();
  return Tensor::wrap(type.dtype, type.shape, {std::shared_ptr<void>(), lane.address(slot)});
}

void TypedSlot::store(const Lane& lane, const Tensor& tensor, bool share) const {
  if (tensor.dtype() != type.dtype || !tensor.shape().is_compatible_with(type.shape)) {
    invalid("expected {}{}, but found {}{}", type.dtype, type.shape, tensor.dtype(),
            tensor.shape());
  }
  if (type.is_dynamic()) {
    box(lane) = Box(share ? tensor : tensor.clone());
  } else {
    copy_elements(type.dtype, lane.address(slot), tensor.bytes(), tensor.size());
  }
}

void Blame::rethrow(const Error& error, int replica) const {
  if (origin.empty()) throw_error(error.code(), error.what());
  throw_with_context(error, replicated ? fmt::format("{} on replica {}", origin, replica) : origin);
}

Slot StepSource::slot(ir::ValueId value) {
  const compiler::Place place = memory_->places[value];
  const compiler::Buffer& buffer = memory_->buffers[place.buffer];
  const ir::Type& type = program_->type(value);
  const std::int64_t unit = type.is_dynamic() ? sizeof(Box) : 1;
  const std::int64_t size = type.is_dynamic() ? unit : type.bytes();
  Slot slot{.offset = place.offset,
            .replica_stride = type.replicas > 1 ? size : 0,
            .local = buffer.space == Space::kLocal};
  const int supplied = static_cast<int>(compiler::kPlannedSpaces + buffer.position);
  switch (buffer.space) {
    case Space::kConstant:
      slot.constant = constants.emplace_back(program_->values[buffer.position].constant).bytes();
      break;
    case Space::kParameter: slot.base = supplied; break;
    case Space::kFetch:
      slot.base = supplied + static_cast<int>(program_->main.params.size());
      break;
    default: slot.base = static_cast<int>(buffer.space); slot.offset += buffer.position * unit;
  }
  return slot;
}

std::vector<TypedSlot> StepSource::typed(const ir::ValueIds& values) {
  std::vector<TypedSlot> slots;
  for (const ir::ValueId value : values) slots.push_back(typed(value));
  return slots;
}

Blame StepSource::blame(const ir::Instr& instr) const {
  return {program_->origins[instr.origin], instr.replicas > 1};
}

}  // namespace shardloop::cpu
