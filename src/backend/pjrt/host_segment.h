#pragma once

#include "backend/pjrt/plan.h"

namespace shardloop::pjrt {

/// A step of the host's as a program for the native back end.
///
/// It is fed the step's parameters, each as an Array holds it; a dynamic one as its boxes. It
/// fetches the results likewise, a dynamic one for each replica in turn. A result that has an alias
/// is instead a state slot with its parameter, and so is updated in place.
ir::Program host_program(const ir::Program& program, const Step& step);

}  // namespace shardloop::pjrt
