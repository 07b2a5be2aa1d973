#pragma once

#include <memory>
#include <string_view>

#include "shardloop/ops.h"

namespace shardloop::ops {

/// A batch of distributions of scalars. Each method adds ops, or gives an empty value if this kind
/// has no such formula.
class Distribution {
 public:
  /// A Normal has its mean and deviation, and a Uniform its bounds. A Bernoulli or Categorical has
  /// its logits and the same as probabilities, with the classes along the last axis.
  static std::unique_ptr<Distribution> of(std::string_view kind, const Value& first,
                                          const Value& second);
  virtual ~Distribution() = default;

  /// Any value that has the batch's shape.
  virtual Value like_batch() const = 0;
  /// `sizes` ends with the batch's shape. A discrete kind gives bools or class numbers, as for the
  /// mode.
  virtual Value sample(const Value& sizes, Seed seed) const = 0;

  virtual Value log_prob(const Value& x) const = 0;
  virtual Value prob(const Value& x) const { return exp(log_prob(x)); }
  virtual Value cdf(const Value& /*x*/) const { return {}; }

  virtual Value entropy() const = 0;
  virtual Value mean() const { return {}; }
  virtual Value mode() const { return {}; }
  virtual Value variance() const { return {}; }
  virtual Value stddev() const { return {}; }
  /// From the one of the same kind that has these parameters.
  virtual Value kl_divergence(const Value& /*first*/, const Value& /*second*/) const { return {}; }
};

}  // namespace shardloop::ops
