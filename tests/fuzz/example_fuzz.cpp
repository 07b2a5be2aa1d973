// Any bytes must give features or an InvalidArgumentError. Where protobuf takes them as an Example,
// both must find the same integers.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "core/errors.h"
#include "io/example_parser.h"
#include "proto/example.pb.h"

namespace shardloop {
namespace {

void read_in_every_form(const Tensor& serialized) {
  const Shape pair{2};
  const Shape pairs{kUnknown, 2};
  for (const DType dtype : {DType::kInt64, DType::kFloat32, DType::kString}) {
    const Tensor fallback(dtype, pair);
    for (const Shape* shape : std::array<const Shape*, 3>{nullptr, &pair, &pairs}) {
      const std::array requests{io::FeatureRequest{"a", dtype, shape, &fallback, true}};
      for (const auto parse : {io::parse_features, io::parse_feature_lists}) {
        if (shape == &pairs && parse == io::parse_feature_lists) continue;
        try {
          parse({serialized}, requests);
        } catch (const InvalidArgumentError& error) {
          ensure(std::string(error.what()).find("example") != std::string::npos,
                 "an error names the example");
        }
      }
    }
  }
}

void compare_with_protobuf(const Tensor& serialized) {
  proto::Example message;
  if (!message.ParseFromString(serialized.item<std::string>())) return;
  const proto::Feature& feature = (*message.mutable_features()->mutable_feature())["a"];
  if (feature.has_bytes_list() || feature.has_float_list()) return;
  const std::array requests{io::FeatureRequest{"a", DType::kInt64}};
  const Tensor found = io::parse_features({serialized}, requests)[0].values;
  ensure(std::ranges::equal(found.data<std::int64_t>(), feature.int64_list().value()),
         "protobuf finds the same values");
}

}  // namespace
}  // namespace shardloop

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer chooses the name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const auto serialized = shardloop::Tensor::scalar(std::string(data, data + size));
  shardloop::read_in_every_form(serialized);
  shardloop::compare_with_protobuf(serialized);
  return 0;
}
