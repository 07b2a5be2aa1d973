#include "backend/cpu/kernels/convolutions.h"

namespace shardloop::cpu {

std::unique_ptr<Kernel> make_convolution(const Signature& op) {
  constexpr std::int64_t kMaxUnfoldedChannels = 4;
  const Dims& filter =
      op.instr.prim == Prim::kConvolveFilter ? op.result_dims() : op.operand_dims(1);
  if (filter.size() == 3) return make_direct_convolution(op);
  if (op.result_dims()[3] <= kMaxUnfoldedChannels) return make_unfolded_convolution(op);
  return winograd_if_faster(op, make_direct_convolution(op));
}

}  // namespace shardloop::cpu
