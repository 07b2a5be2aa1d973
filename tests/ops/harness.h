#pragma once

#include <string>

#include "ops/cases.h"

namespace shardloop::trial {

/// Holds a case against the reference in every type that the subject accepts, and its gradients
/// against the reference's finite differences. It is run with its shapes known, partly known,
/// unknown and dependent on data, as constants, without optimisation, and on each instruction
/// set. A case that must be refused is, in each of those ways, by an error that names the op.
void try_case(const Subject& subject, const Case& entry);

/// Holds all cases against the reference on another back end, with static shapes and in one run.
/// Unless it is to try `every_type`, each case is tried in one, and each type in one case.
void try_on_device(const Subject& subject, const std::string& backend, bool every_type);
/// The primitives of that run, as text.
std::string device_program(const Subject& subject);

}  // namespace shardloop::trial
