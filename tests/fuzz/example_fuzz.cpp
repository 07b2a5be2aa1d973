// Any bytes must give features or an InvalidArgumentError. Where protobuf takes them as an Example,
// both must find the same integers.

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>

#include "fuzz/target.h"
#include "io/example_parser.h"
#include "proto/example.pb.h"
#include "shardloop/records.h"

namespace shardloop::fuzz {
namespace {

bool read_in_every_form(const Tensor& serialized) {
  bool taken = false;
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
          taken = true;
        } catch (const InvalidArgumentError& error) {
          ensure(std::string(error.what()).find("example") != std::string::npos,
                 "an error names the example");
        }
      }
    }
  }
  return taken;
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

bool try_example(std::string_view bytes) {
  const Tensor serialized = Tensor::scalar(std::string(bytes));
  compare_with_protobuf(serialized);
  return read_in_every_form(serialized);
}

Inputs sound_examples() {
  proto::SequenceExample sequence;
  auto& steps = (*sequence.mutable_feature_lists()->mutable_feature_list())["a"];
  for (const int id : {1, 300}) steps.add_feature()->mutable_int64_list()->add_value(id);
  return {serialize_example({{"a", Dims{1, -1}}, {"b", Inputs{"x"}}}),
          serialize_example({{"a", std::vector{0.5F, 2.0F}}}),
          serialize_example({{"a", Inputs{"x", ""}}}), sequence.SerializeAsString()};
}

const Registration kExample("example", {try_example, sound_examples});

}  // namespace
}  // namespace shardloop::fuzz
