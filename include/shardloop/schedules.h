#pragma once

// Learning rates that change with `step`, a scalar value or variable such as `global_step`.
// Below, t is `step / decay_steps`. A result has the floating type of `rate`, or else float32.

#include <vector>

#include "shardloop/graph.h"
#include "shardloop/operand.h"

namespace shardloop {

struct DecayOptions {
  /// Rounds t down to a whole number.
  bool staircase = false;
};

/// rate · decay_rate^t
Value exponential_decay(const Operand& rate, const Operand& step, const Operand& decay_steps,
                        const Operand& decay_rate, DecayOptions options = {},
                        const Name& name = {});
/// rate · exp(−decay_rate · t)
Value natural_exp_decay(const Operand& rate, const Operand& step, const Operand& decay_steps,
                        const Operand& decay_rate, DecayOptions options = {},
                        const Name& name = {});
/// rate / (1 + decay_rate · t)
Value inverse_time_decay(const Operand& rate, const Operand& step, const Operand& decay_steps,
                         const Operand& decay_rate, DecayOptions options = {},
                         const Name& name = {});

struct PolynomialDecayOptions {
  Operand end_rate = 0.0001;
  Operand power = 1.0;
  /// Rather than stay at the end, aims for the next multiple of `decay_steps`.
  bool cycle = false;
};

/// (rate − end_rate) · (1 − t)^power + end_rate, until t is 1.
Value polynomial_decay(const Operand& rate, const Operand& step, const Operand& decay_steps,
                       const PolynomialDecayOptions& options = {}, const Name& name = {});

/// `rates[i]` for the first boundary that `step` does not exceed, or the last rate, of which there
/// is one more. The boundaries must increase. The rates may be of any one type.
Value piecewise_constant(const Operand& step, const std::vector<Operand>& boundaries,
                         const std::vector<Operand>& rates, const Name& name = {});

/// Half a cosine wave, from `rate` down to `alpha · rate` when t is 1.
Value cosine_decay(const Operand& rate, const Operand& step, const Operand& decay_steps,
                   const Operand& alpha = 0.0, const Name& name = {});

struct RestartOptions {
  Operand length_factor = 2.0;  ///< How much longer each wave is than the one before.
  Operand height_factor = 1.0;  ///< How much higher.
  Operand alpha = 0.0;
};

/// `cosine_decay` again and again, the first time over `decay_steps`.
Value cosine_decay_restarts(const Operand& rate, const Operand& step, const Operand& decay_steps,
                            const RestartOptions& options = {}, const Name& name = {});

}  // namespace shardloop
