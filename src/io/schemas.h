#pragma once

#include <string_view>

namespace shardloop::io {

/// All of `proto/` as a serialised FileDescriptorSet, with each file after those that it imports.
std::string_view schema_descriptors();

}  // namespace shardloop::io
