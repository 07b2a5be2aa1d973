#pragma once

// Where a model's loops get their batches.

#include <cstdint>
#include <optional>
#include <random>
#include <vector>

#include "shardloop/tensor.h"

namespace shardloop::keras {

/// Inputs, labels and weights, flat.
using Batch = std::vector<Tensor>;

class Batches {
 public:
  Batches() = default;
  virtual ~Batches() = default;
  Batches(const Batches&) = delete;
  Batches& operator=(const Batches&) = delete;

  /// How many a pass has, if that is known.
  virtual std::optional<std::int64_t> count() const = 0;
  /// Starts a pass, as far as the source can start again.
  virtual void rewind() = 0;
  /// None at the end of a pass.
  virtual std::optional<Batch> next() = 0;
  /// Whether an epoch of a given number of steps may go on into another pass.
  virtual bool repeats() const { return false; }
  virtual void end_epoch() {}
};

/// The number of rows that all the arrays have. Throws if they differ, or there are none.
std::int64_t common_rows(const Batch& arrays);

/// How many of `rows` are left for training when the share `split` is kept for validation.
std::int64_t training_rows(std::int64_t rows, double split);

/// `parts` one after another. They must agree in all but their number of rows.
Tensor joined_rows(const std::vector<Tensor>& parts);

/// Rows of arrays, which are not copied unless they are shuffled. The last batch may be short.
class ArrayBatches final : public Batches {
 public:
  /// With a seed, each pass has a new order.
  ArrayBatches(Batch arrays, std::int64_t batch_size, std::optional<std::uint64_t> shuffle_seed);

  std::optional<std::int64_t> count() const override { return (rows_ - 1) / batch_size_ + 1; }
  void rewind() override;
  std::optional<Batch> next() override;
  bool repeats() const override { return true; }

 private:
  Batch arrays_;
  std::int64_t rows_;
  std::int64_t batch_size_;
  std::int64_t position_ = 0;
  std::vector<std::int64_t> order_;  ///< Empty unless shuffled.
  std::mt19937_64 random_;
};

}  // namespace shardloop::keras
