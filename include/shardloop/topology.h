#pragma once

// A session's cores, described as TensorFlow describes a TPU system.

#include <cstdint>
#include <string>
#include <string_view>

#include "shardloop/shape.h"

namespace shardloop {

/// Where each task's cores lie in a mesh, whose axes are x, y, z and the core of a chip.
struct Topology {
  Dims mesh_shape;
  std::int64_t tasks = 0;
  std::int64_t devices_per_task = 0;
  Dims coordinates;  ///< By task, then device, then axis.

  /// A task for each host, two cores a chip if they pair up, and the chips as near a square as may
  /// be. Cores that do not divide among the hosts make one task.
  static Topology of_cores(int cores);

  /// To and from TensorFlow's TopologyProto. Both throw InvalidArgumentError unless the fields
  /// agree with each other.
  std::string serialize() const;
  static Topology parse(std::string_view bytes);

  bool operator==(const Topology& other) const = default;
};

}  // namespace shardloop
