#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "shardloop/tensor.h"

namespace shardloop::proto {
class TensorProto;
class TensorShapeProto;
}  // namespace shardloop::proto

namespace shardloop::io {

/// The most memory that a TensorProto may ask for. A few bytes can stand for any number of
/// elements.
inline constexpr std::int64_t kMaxProtoTensorBytes = std::int64_t{1} << 31U;

enum class TensorEncoding : std::uint8_t {
  kUsual,   ///< As `tf.make_tensor_proto` does: packed, except for strings and single elements.
  kPacked,  ///< In `tensor_content`.
  kListed,  ///< In the type's own list.
};

void to_proto(const Shape& shape, proto::TensorShapeProto& message);
void to_proto(const Tensor& tensor, proto::TensorProto& message,
              TensorEncoding encoding = TensorEncoding::kUsual);

/// These throw InvalidArgumentError for a message that is not sound.
Shape from_proto(const proto::TensorShapeProto& message);
Tensor from_proto(const proto::TensorProto& message, std::int64_t max_bytes = kMaxProtoTensorBytes);

/// The same, to and from the message's bytes.
std::string serialize_tensor(const Tensor& tensor,
                             TensorEncoding encoding = TensorEncoding::kUsual);
Tensor parse_tensor(std::string_view bytes, std::int64_t max_bytes = kMaxProtoTensorBytes);

}  // namespace shardloop::io
