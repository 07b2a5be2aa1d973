#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/program.h"

namespace shardloop::ir {

class Builder;

/// A value of the program that a Builder is adding to.
class Val {
 public:
  Val() = default;
  Val(Builder& builder, ValueId id) : builder_(&builder), id_(id) {}

  explicit operator bool() const { return id_ != kNoValue; }
  bool operator==(const Val& other) const = default;
  Builder& builder() const { return *builder_; }
  ValueId id() const { return id_; }
  const Type& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  const Dims& dims() const { return shape().dims(); }
  std::int64_t elements() const { return shape().elements(); }

 private:
  Builder* builder_ = nullptr;
  ValueId id_ = kNoValue;
};

using Vals = std::vector<Val>;

ValueIds ids_of(const Vals& values);

/// Appends instructions to one block at a time.
class Builder {
 public:
  explicit Builder(Program& program) : program_(&program), block_(&program.main) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  Program& program() const { return *program_; }
  Val operator[](ValueId id) { return {*this, id}; }

  /// Redirects a builder to another block while it lives.
  class InBlock {
   public:
    InBlock(Builder& builder, Block& block);
    ~InBlock() { builder_->block_ = outer_; }
    InBlock(const InBlock&) = delete;
    InBlock& operator=(const InBlock&) = delete;

   private:
    Builder* builder_;
    Block* outer_;
  };

  /// What new instructions are attributed to.
  int origin() const { return origin_; }
  void set_origin(int origin) { origin_ = origin; }
  void add_origin(std::string description);

  /// A value that no instruction defines, for a block's parameters.
  Val new_value(Type type);
  /// Small constants that are equal share one value.
  Val constant(const Tensor& tensor);

  /// Appends `instr` and gives it results of `types`. It runs on each replica if `instr.replicas`
  /// says so or an operand differs among them, and then so do its results.
  Vals emit(Instr instr, const std::vector<Type>& types);
  Val emit(Prim prim, const Vals& operands, DType dtype, Shape shape, Dims ints = {});
  /// Appends `instr` with exactly these replicas and result types.
  Vals emit_exactly(Instr instr, const std::vector<Type>& types);

 private:
  Program* program_;
  Block* block_;
  int origin_ = 0;
  std::unordered_map<std::string, ValueId> small_constants_;
};

}  // namespace shardloop::ir
