#include "backend/cpu/kernel.h"

#include "backend/cpu/kernels/families.h"
#include "core/errors.h"

namespace shardloop::cpu {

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
    case Prim::kMatMul: return make_matmul(op);
    case Prim::kConvolve:
    case Prim::kConvolveInput:
    case Prim::kConvolveFilter: return make_convolution(op);
    case Prim::kMaxPool:
    case Prim::kMaxUnpool: return make_pool(op);
    case Prim::kFunction: return make_function(op);
    case Prim::kScan: return make_scan(op);
    case Prim::kTopK: return make_top_k(op);
    case Prim::kScatter: return make_scatter(op);
    case Prim::kCheckRange: return make_check_range(op);
    case Prim::kGather: return make_gather(op);
    case Prim::kScatterAdd: return make_scatter_add(op);
    case Prim::kRandom: return make_random(op);
    case Prim::kRecur:
    case Prim::kRecurBack: return make_recurrent(op);
    default: fail(ErrorCode::kInternal, "{} has no kernel", to_string(instr.prim));
  }
}

}  // namespace shardloop::cpu
