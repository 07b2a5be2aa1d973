// Any bytes must be refused, or give a tensor that both encodings keep exactly.

#include <cstddef>
#include <cstdint>

#include "core/errors.h"
#include "core/tensors.h"
#include "io/coding.h"
#include "io/tensor_proto.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer chooses the name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  namespace io = shardloop::io;
  constexpr std::int64_t kMaxBytes = 1 << 16;
  shardloop::Tensor tensor;
  try {
    tensor = io::parse_tensor(io::as_text(data, size), kMaxBytes);
  } catch (const shardloop::InvalidArgumentError&) {
    return 0;
  }
  for (const auto encoding : {io::TensorEncoding::kPacked, io::TensorEncoding::kListed}) {
    shardloop::ensure(identical(io::parse_tensor(io::serialize_tensor(tensor, encoding)), tensor),
                      "a tensor reads back the same");
  }
  return 0;
}
