#pragma once

#include <string>
#include <vector>

#include "shardloop/tensor.h"

namespace shardloop::ops {

/// Runs the front end's function that a PyFunc op names, on the thread that called the run. The
/// inputs are its own to keep. Exceptions of any type reach that caller.
using CallbackRunner = std::vector<Tensor> (*)(const std::string& token,
                                               const std::vector<DType>& result_types,
                                               const std::vector<Tensor>& inputs);

void set_callback_runner(CallbackRunner runner);

}  // namespace shardloop::ops
