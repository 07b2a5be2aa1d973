#pragma once

#include <cstdint>
#include <memory>

#include "shardloop/tensor.h"

namespace shardloop::cpu {

/// Holds one replica's dynamic value. Copies share their elements, which never change.
class Box {
 public:
  Box() = default;
  explicit Box(Tensor tensor) : tensor_(std::move(tensor)) {}

  const Tensor& tensor() const { return tensor_; }

  /// This with one more row, in amortised time proportional to the row. Rows of unequal shapes are
  /// padded with zeros to the largest.
  Box pushed(const Tensor& row) const;

 private:
  /// Room for further rows, which only the box that ends at `used` may fill.
  struct Room {
    Tensor rows;
    std::int64_t used = 0;
  };

  Tensor tensor_;
  std::shared_ptr<Room> room_;
};

}  // namespace shardloop::cpu
