#include "backend/cpu/kernel.h"

#include "backend/cpu/gemm.h"
#include "backend/cpu/kernels/families.h"
#include "core/errors.h"

namespace shardloop::cpu {
namespace {

class MatMulKernel final : public Kernel {
 public:
  explicit MatMulKernel(const Signature& op) {
    const Dims& a = op.operand_dims(0);
    const Dims& c = op.result_dims();
    const bool transpose_a = op.instr.ints[0] != 0;
    shape_ = {.dtype = op.result().dtype,
              .m = c[0],
              .n = c[1],
              .k = a[transpose_a ? 0 : 1],
              .transpose_a = transpose_a,
              .transpose_b = op.instr.ints[1] != 0,
              .a_stride = a[1],
              .b_stride = op.operand_dims(1)[1],
              .c_stride = c[1]};
  }

  void run(std::byte* const* buffers, const Workers& workers) const override {
    gemm(shape_, buffers[0], buffers[1], buffers[2], workers);
  }
  ScratchSize scratch() const override { return gemm_scratch(shape_); }
  std::int64_t work() const override { return total_work(shape_.m * shape_.n, shape_.k + 1); }

 private:
  GemmShape shape_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const ir::Program& program, const ir::Instr& instr) {
  const Signature op{program, instr};
  if (is_elementwise(instr.prim)) return make_fused(op);
  if (is_strided(instr.prim)) return make_strided_copy(op);
  switch (instr.prim) {
    case Prim::kConcat: return make_concat(op);
    case Prim::kIota: return make_iota(op);
    case Prim::kReduce:
    case Prim::kFused: return make_fused(op);
    case Prim::kArgReduce: return make_arg_reduce(op);
    case Prim::kMatMul: return std::make_unique<MatMulKernel>(op);
    case Prim::kFunction: return make_function(op);
    case Prim::kScan: return make_scan(op);
    case Prim::kTopK: return make_top_k(op);
    case Prim::kScatter: return make_scatter(op);
    case Prim::kCheckRange: return make_check_range(op);
    case Prim::kGather: return make_gather(op);
    case Prim::kScatterAdd: return make_scatter_add(op);
    case Prim::kRandom: return make_random(op);
    default: fail(ErrorCode::kInternal, "{} has no kernel", to_string(instr.prim));
  }
}

}  // namespace shardloop::cpu
