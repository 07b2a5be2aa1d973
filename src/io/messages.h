#pragma once

#include <google/protobuf/message_lite.h>
#include <google/protobuf/stubs/logging.h>

#include <string>
#include <string_view>

#include "core/errors.h"
#include "shardloop/records.h"

namespace shardloop::io {

/// Whether `bytes` are such a message, which `message` then holds. Prints nothing.
inline bool parse_message(std::string_view bytes, google::protobuf::MessageLite& message) {
  const google::protobuf::LogSilencer quiet;
  return bytes.size() <= kMaxRecordBytes &&
         message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
}

/// Throws InvalidArgumentError for a message beyond protobuf's limit of 2 GiB.
inline std::string serialize_message(const google::protobuf::MessageLite& message) {
  if (const std::size_t size = message.ByteSizeLong(); size > kMaxRecordBytes) {
    invalid("a message of {} bytes is beyond the limit of {}", size, kMaxRecordBytes);
  }
  return message.SerializeAsString();
}

}  // namespace shardloop::io
