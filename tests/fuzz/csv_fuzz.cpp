// Any text must give fields, a number or bytes, or else an InvalidArgumentError. Quoting it as a
// CSV field, or encoding it as base64, must give it back.

#include <string>

#include "fuzz/target.h"
#include "io/text_fields.h"

namespace shardloop::fuzz {
namespace {

bool splits_into_fields(std::string_view text, bool quotes) {
  return succeeds_or<InvalidArgumentError>([&] {
    io::CsvFields fields(text, ',', quotes);
    while (const auto field = fields.next()) ensure(field->size() <= text.size(), "fields fit");
  });
}

bool try_csv(std::string_view text) {
  splits_into_fields(text, false);
  for (const DType dtype : {DType::kInt32, DType::kInt64, DType::kFloat32, DType::kFloat64}) {
    Tensor number(dtype, {});
    succeeds_or<InvalidArgumentError>([&] { io::store_text(text, number, 0); });
  }
  succeeds_or<InvalidArgumentError>([&] { io::decode_base64(text); });

  std::string quoted = "\"";
  for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
  quoted += "\"\r\n";
  io::CsvFields fields(quoted, ',', true);
  ensure(fields.next() == text && !fields.next(), "a quoted field comes back");
  for (const bool pad : {true, false}) {
    ensure(io::decode_base64(io::encode_base64(text, pad)) == text, "base64 comes back");
  }
  return splits_into_fields(text, true);
}

Inputs csv_texts() {
  return {
      "1,\"a \"\"b\"\"\",,2.5\r\n", "\xef\xbb\xbf-0x1p-3", " +12 ", "1e-400", "nan", "QUJD_-8="};
}

const Registration kCsv("csv", {try_csv, csv_texts});

}  // namespace
}  // namespace shardloop::fuzz
