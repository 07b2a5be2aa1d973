#include "ops/distributions.h"

#include <cmath>
#include <numbers>
#include <utility>

#include "ops/array_formulas.h"
#include "ops/rules.h"

namespace shardloop::ops {
namespace {

class NormalDistribution final : public Distribution {
 public:
  NormalDistribution(Value loc, Value scale) : loc_(std::move(loc)), scale_(std::move(scale)) {}

  Value like_batch() const override { return loc_ + scale_; }
  Value sample(const Value& sizes, Seed seed) const override {
    return random_normal(sizes.graph(), sizes, {loc_.dtype(), seed}) * scale_ + loc_;
  }

  Value log_prob(const Value& x) const override {
    return -0.5 * square(standardized(x)) - log_normalizer();
  }
  Value cdf(const Value& x) const override {
    return 0.5 * call("Erfc", {standardized(x) * -std::sqrt(0.5)});
  }

  Value entropy() const override { return for_each(0.5 + log_normalizer()); }
  Value mean() const override { return for_each(loc_); }
  Value mode() const override { return mean(); }
  Value variance() const override { return square(stddev()); }
  Value stddev() const override { return for_each(scale_); }
  Value kl_divergence(const Value& loc, const Value& scale) const override {
    const Value ratio = square(scale_ / scale);
    return 0.5 * (square((loc_ - loc) / scale) + ratio - 1 - log(ratio));
  }

 private:
  Value standardized(const Value& x) const { return (x - loc_) / scale_; }
  Value log_normalizer() const { return 0.5 * std::log(2 * std::numbers::pi) + log(scale_); }
  Value for_each(const Value& x) const { return x + zeros_like(like_batch()); }

  Value loc_;
  Value scale_;
};

class UniformDistribution final : public Distribution {
 public:
  UniformDistribution(Value low, Value high) : low_(std::move(low)), high_(std::move(high)) {}

  Value like_batch() const override { return width(); }
  Value sample(const Value& sizes, Seed seed) const override {
    return low_ + width() * random_uniform(sizes.graph(), sizes, {low_.dtype(), seed});
  }

  Value log_prob(const Value& x) const override { return log(prob(x)); }
  Value prob(const Value& x) const override {
    return select(is_nan(x), x, cast(logical_and(low_ <= x, x < high_), x.dtype()) / width());
  }
  Value cdf(const Value& x) const override { return clip_by_value((x - low_) / width(), 0, 1); }

  Value entropy() const override { return log(width()); }
  Value mean() const override { return (low_ + high_) / 2; }
  Value variance() const override { return square(width()) / 12; }
  Value stddev() const override { return width() / std::sqrt(12.0); }

 private:
  Value width() const { return high_ - low_; }

  Value low_;
  Value high_;
};

class Bernoulli final : public Distribution {
 public:
  Bernoulli(Value logits, Value probs) : logits_(std::move(logits)), probs_(std::move(probs)) {}

  Value like_batch() const override { return logits_; }
  Value sample(const Value& sizes, Seed seed) const override {
    return random_uniform(sizes.graph(), sizes, {probs_.dtype(), seed}) < probs_;
  }

  Value log_prob(const Value& x) const override {
    const Value labels = as_type(x, logits_.dtype()) + zeros_like(logits_);
    return -sigmoid_cross_entropy(labels, logits_ + zeros_like(labels));
  }

  Value entropy() const override { return -log_prob(probs_); }
  Value mean() const override { return probs_; }
  Value mode() const override { return probs_ > 0.5; }
  Value variance() const override { return probs_ * (1 - probs_); }
  Value stddev() const override { return sqrt(variance()); }
  // Each outcome has its own sigmoid, since 1 - p loses a small chance.
  Value kl_divergence(const Value& logits, const Value& /*probs*/) const override {
    const auto term = [](const Value& own, const Value& other) {
      return sigmoid(own) * (softplus(-other) - softplus(-own));
    };
    return term(logits_, logits) + term(-logits_, -logits);
  }

 private:
  Value logits_;
  Value probs_;
};

class Categorical final : public Distribution {
 public:
  explicit Categorical(Value logits) : logits_(std::move(logits)) {}

  Value like_batch() const override { return gather(logits_, 0, -1); }
  Value sample(const Value& sizes, Seed seed) const override {
    const Value classes = gather(shape(logits_), rank(logits_) - 1);
    const Value all = broadcast_to(logits_, concat({sizes, stack({classes})}, 0));
    return reshape(multinomial(reshape(all, stack({-1, classes})), 1, DType::kInt64, seed), sizes);
  }

  Value log_prob(const Value& x) const override {
    const Value labels = as_type(x, DType::kInt32) + cast(zeros_like(like_batch()), DType::kInt32);
    const Value rows = expand_dims(cast(zeros_like(labels), logits_.dtype()), -1);
    return -sparse_softmax_cross_entropy(labels, logits_ + rows);
  }

  Value entropy() const override { return -expectation(log_softmax(logits_)); }
  Value mode() const override { return argmax(logits_, -1); }
  Value kl_divergence(const Value& logits, const Value& /*probs*/) const override {
    return expectation(log_softmax(logits_) - log_softmax(logits));
  }

 private:
  Value expectation(const Value& x) const { return reduce_sum(softmax(logits_) * x, -1); }

  Value logits_;
};

}  // namespace

std::unique_ptr<Distribution> Distribution::of(std::string_view kind, const Value& first,
                                               const Value& second) {
  if (kind == "Normal") return std::make_unique<NormalDistribution>(first, second);
  if (kind == "Uniform") return std::make_unique<UniformDistribution>(first, second);
  if (kind == "Bernoulli") return std::make_unique<Bernoulli>(first, second);
  if (kind == "Categorical") return std::make_unique<Categorical>(first);
  invalid("there is no distribution '{}'", kind);
}

}  // namespace shardloop::ops
