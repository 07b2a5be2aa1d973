#pragma once

#include "ops/cases.h"

namespace shardloop::trial {

/// Holds a case against the reference in every type that the subject accepts, and its gradients
/// against the reference's finite differences. It is run with its shapes known, partly known,
/// unknown and dependent on data, as constants, without optimisation, and on each instruction
/// set. A case that must be refused is, in each of those ways, by an error that names the op.
void try_case(const Subject& subject, const Case& entry);

}  // namespace shardloop::trial
