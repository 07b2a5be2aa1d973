#include "io/messages.h"
#include "proto/example.pb.h"
#include "shardloop/records.h"

namespace shardloop {

std::string serialize_example(const std::map<std::string, FeatureValues>& features) {
  proto::Example example;
  auto& entries = *example.mutable_features()->mutable_feature();
  for (const auto& [name, values] : features) {
    proto::Feature& feature = entries[name];
    if (const auto* integers = std::get_if<std::vector<std::int64_t>>(&values)) {
      feature.mutable_int64_list()->mutable_value()->Add(integers->begin(), integers->end());
    } else if (const auto* floats = std::get_if<std::vector<float>>(&values)) {
      feature.mutable_float_list()->mutable_value()->Add(floats->begin(), floats->end());
    } else {
      const auto& strings = std::get<std::vector<std::string>>(values);
      feature.mutable_bytes_list()->mutable_value()->Add(strings.begin(), strings.end());
    }
  }
  return io::serialize_message(example);
}

}  // namespace shardloop
