#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include "core/errors.h"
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
  const std::size_t size = example.ByteSizeLong();
  if (size > kMaxRecordBytes) {
    invalid("an Example of {} bytes is beyond the limit of {}", size, kMaxRecordBytes);
  }
  std::string bytes(size, '\0');
  {
    google::protobuf::io::ArrayOutputStream array(bytes.data(), static_cast<int>(size));
    google::protobuf::io::CodedOutputStream stream(&array);
    stream.SetSerializationDeterministic(true);  // A map's order otherwise differs from run to run.
    example.SerializeWithCachedSizes(&stream);
  }
  return bytes;
}

}  // namespace shardloop
