// Any text must give fields, a number or bytes, or else an InvalidArgumentError. Quoting it as a
// CSV field, or encoding it as base64, must give it back.

#include <cstddef>
#include <cstdint>
#include <string>

#include "core/errors.h"
#include "core/function_ref.h"
#include "io/text_fields.h"

namespace shardloop {
namespace {

void allow_refusal(FunctionRef<void()> action) {
  try {
    action();
  } catch (const InvalidArgumentError& error) {
    ensure(*error.what() != '\0', "a refusal has a reason");
  }
}

void try_text(const std::string& text) {
  for (const bool quotes : {true, false}) {
    allow_refusal([&] {
      io::CsvFields fields(text, ',', quotes);
      while (const auto field = fields.next()) ensure(field->size() <= text.size(), "fields fit");
    });
  }
  for (const DType dtype : {DType::kInt32, DType::kInt64, DType::kFloat32, DType::kFloat64}) {
    Tensor number(dtype, {});
    allow_refusal([&] { io::store_text(text, number, 0); });
  }
  allow_refusal([&] { io::decode_base64(text); });

  std::string quoted = "\"";
  for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
  quoted += "\"\r\n";
  io::CsvFields fields(quoted, ',', true);
  ensure(fields.next() == text && !fields.next(), "a quoted field comes back");
  for (const bool pad : {true, false}) {
    ensure(io::decode_base64(io::encode_base64(text, pad)) == text, "base64 comes back");
  }
}

}  // namespace
}  // namespace shardloop

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer chooses the name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  shardloop::try_text(std::string(data, data + size));
  return 0;
}
