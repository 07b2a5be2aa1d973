// Any body must give a signature's inputs, or else an InvalidArgumentError. A tensor that is
// written into a response, and sent again, must give the same response.

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "core/errors.h"
#include "core/function_ref.h"
#include "serve/requests.h"
#include "serve/responses.h"

namespace shardloop::serve {
namespace {

void allow_bad_request(FunctionRef<void()> action) {
  try {
    action();
  } catch (const InvalidArgumentError& error) {
    ensure(is_utf8(error_response(error.what())), "a refusal is UTF-8");
  }
}

void try_request(const std::string& text) {
  const RequestBody body(text);
  allow_bad_request([&] { body.signature_name(); });
  allow_bad_request([&] { body.examples(); });
  allow_bad_request([&] {
    body.tensors({{"a", DType::kFloat32, {kUnknown, 2}}, {"b", DType::kString, {kUnknown}}});
  });
  for (const DType dtype : {DType::kFloat32, DType::kFloat64, DType::kInt8, DType::kInt64,
                            DType::kUInt64, DType::kBool, DType::kString}) {
    const std::vector<InputSpec> specs{{"a", dtype, Shape::unknown()}};
    Inputs inputs;
    allow_bad_request([&] { inputs = body.tensors(specs); });
    if (inputs.tensors.empty()) continue;
    const std::string response = predict_response({{"a", inputs.tensors[0]}}, kUnknown);
    try {
      const RequestBody again(R"({"inputs")" + response.substr(response.find(':')));
      ensure(predict_response({{"a", again.tensors(specs).tensors[0]}}, kUnknown) == response,
             "a tensor comes back");
    } catch (const InvalidArgumentError&) {
      ensure(false, "a response can be read");
    }
  }
}

}  // namespace
}  // namespace shardloop::serve

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer chooses the name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using shardloop::serve::try_request;
  shardloop::serve::allow_bad_request([&] { try_request(std::string(data, data + size)); });
  return 0;
}
