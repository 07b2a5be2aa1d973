#pragma once

#include "core/errors.h"

namespace shardloop::train {

/// A misuse of a monitored session, as opposed to a failed run. Python raises it as RuntimeError.
class ProtocolError : public FailedPreconditionError {
 public:
  using FailedPreconditionError::FailedPreconditionError;
};

}  // namespace shardloop::train
