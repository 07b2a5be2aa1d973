#include "ir/builder.h"

#include <algorithm>
#include <utility>

#include "core/errors.h"

namespace shardloop::ir {

const Type& Val::type() const { return builder_->program().type(id_); }

ValueIds ids_of(const Vals& values) {
  ValueIds ids(values.size());
  std::ranges::transform(values, ids.begin(), &Val::id);
  return ids;
}

Builder::InBlock::InBlock(Builder& builder, Block& block)
    : builder_(&builder), outer_(std::exchange(builder.block_, &block)) {}

void Builder::add_origin(std::string description) {
  origin_ = static_cast<int>(program_->origins.size());
  program_->origins.push_back(std::move(description));
}

Val Builder::new_value(Type type) {
  program_->values.push_back({.type = std::move(type)});
  return {*this, static_cast<ValueId>(program_->values.size() - 1)};
}

Val Builder::constant(const Tensor& tensor) {
  constexpr std::int64_t kSmall = 16;
  std::string key;
  if (tensor.size() <= kSmall && tensor.dtype() != DType::kString) {
    key = static_cast<char>(tensor.dtype()) + to_string(tensor.shape());
    key.append(reinterpret_cast<const char*>(tensor.bytes()),
               tensor.size() * size_of(tensor.dtype()));
    if (const auto found = small_constants_.find(key); found != small_constants_.end()) {
      return {*this, found->second};
    }
  }
  const Val value = new_value({tensor.dtype(), tensor.shape()});
  program_->values[value.id()].constant = tensor;
  program_->values[value.id()].foldable = true;
  if (!key.empty()) small_constants_.emplace(std::move(key), value.id());
  return value;
}

Vals Builder::emit(Instr instr, const std::vector<Type>& types) {
  for (const ValueId operand : instr.operands) {
    instr.replicas = std::max(instr.replicas, program_->type(operand).replicas);
  }
  std::vector<Type> replicated = types;
  for (Type& type : replicated) type.replicas = instr.replicas;
  return emit_exactly(std::move(instr), replicated);
}

Val Builder::emit(Prim prim, const Vals& operands, DType dtype, Shape shape, Dims ints) {
  return emit({.prim = prim, .operands = ids_of(operands), .ints = std::move(ints)},
              {{dtype, std::move(shape)}})[0];
}

Vals Builder::emit_exactly(Instr instr, const std::vector<Type>& types) {
  Instr& stored = program_->storage.emplace_back(std::move(instr));
  stored.origin = origin_;
  stored.results.clear();
  const bool foldable =
      is_foldable(stored.prim) && std::ranges::all_of(stored.operands, [&](ValueId operand) {
        return program_->values[operand].foldable;
      });
  Vals results;
  for (const Type& type : types) {
    const Val result = results.emplace_back(new_value(type));
    program_->values[result.id()].def = &stored;
    program_->values[result.id()].foldable = foldable;
    stored.results.push_back(result.id());
  }
  block_->instrs.push_back(&stored);
  return results;
}

}  // namespace shardloop::ir
