#pragma once

// The ways to compute a convolution or one of its gradients. `make_windowed` chooses among them.

#include <memory>

#include "backend/cpu/kernels/families.h"

namespace shardloop::cpu {

/// Reads the images where they lie, with the result's channels along the vectors.
std::unique_ptr<Kernel> make_direct_convolution(const Signature& op);

}  // namespace shardloop::cpu
