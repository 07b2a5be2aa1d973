#include "io/messages.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/stubs/logging.h>
#include <google/protobuf/text_format.h>

#include "core/errors.h"
#include "io/line_reader.h"
#include "shardloop/records.h"

namespace shardloop::io {

bool parse_message(std::string_view bytes, google::protobuf::MessageLite& message) {
  const google::protobuf::LogSilencer quiet;
  return bytes.size() <= kMaxRecordBytes &&
         message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
}

std::string serialize_message(const google::protobuf::MessageLite& message) {
  const std::size_t size = message.ByteSizeLong();
  if (size > kMaxRecordBytes) {
    invalid("a message of {} bytes is beyond the limit of {}", size, kMaxRecordBytes);
  }
  std::string bytes(size, '\0');
  {
    google::protobuf::io::ArrayOutputStream array(bytes.data(), static_cast<int>(size));
    google::protobuf::io::CodedOutputStream stream(&array);
    stream.SetSerializationDeterministic(true);  // A map's order otherwise differs from run to run.
    message.SerializeWithCachedSizes(&stream);
  }
  return bytes;
}

std::optional<std::string> merge_message_text(std::string_view text,
                                              google::protobuf::Message& message,
                                              bool skip_unknown) {
  constexpr int kMaxTextDepth = 100;
  struct FirstFault final : google::protobuf::io::ErrorCollector {
    void AddError(int line, int /*column*/, const std::string& cause) override {
      if (text.empty()) text = fmt::format("line {}: {}", line + 1, cause);
    }
    std::string text;
  } fault;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&fault);
  parser.AllowUnknownField(skip_unknown);
  parser.SetRecursionLimit(kMaxTextDepth);
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  if (parser.MergeFromString(std::string(text), &message)) return std::nullopt;
  return fault.text;
}

std::string message_text(const google::protobuf::Message& message) {
  std::string text;
  google::protobuf::TextFormat::PrintToString(message, &text);
  return text;
}

}  // namespace shardloop::io
