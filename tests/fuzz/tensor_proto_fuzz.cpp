// Any bytes must be refused, or give a tensor that both encodings keep exactly.

#include <array>
#include <cstdint>

#include "core/tensors.h"
#include "fuzz/target.h"
#include "io/tensor_proto.h"

namespace shardloop::fuzz {
namespace {

constexpr std::array kEncodings{io::TensorEncoding::kPacked, io::TensorEncoding::kListed};

bool try_tensor_proto(std::string_view bytes) {
  constexpr std::int64_t kMaxBytes = 1 << 16;
  Tensor tensor;
  if (!succeeds_or<InvalidArgumentError>([&] { tensor = io::parse_tensor(bytes, kMaxBytes); })) {
    return false;
  }
  for (const auto encoding : kEncodings) {
    ensure(identical(io::parse_tensor(io::serialize_tensor(tensor, encoding)), tensor),
           "a tensor reads back the same");
  }
  return true;
}

Inputs tensor_protos() {
  Inputs seeds;
  for (const DType dtype : {DType::kFloat32, DType::kInt64, DType::kString, DType::kBool,
                            DType::kFloat16, DType::kComplex64, DType::kQInt8}) {
    for (const auto encoding : kEncodings) {
      seeds.push_back(io::serialize_tensor(Tensor(dtype, {2, 3}), encoding));
    }
  }
  return seeds;
}

const Registration kTensorProto("tensor_proto", {try_tensor_proto, tensor_protos});

}  // namespace
}  // namespace shardloop::fuzz
