#pragma once

// Protobuf messages to and from bytes and text.

#include <google/protobuf/message.h>

#include <optional>
#include <string>
#include <string_view>

namespace shardloop::io {

/// Whether `bytes` are such a message, which `message` then holds. Prints nothing.
bool parse_message(std::string_view bytes, google::protobuf::MessageLite& message);

/// Equal messages give the same bytes. Throws InvalidArgumentError beyond protobuf's limit of 2
/// GiB.
std::string serialize_message(const google::protobuf::MessageLite& message);

/// Adds the fields of `text` to `message`, and gives the first fault with its line, if there is
/// one. A byte-order mark is dropped.
std::optional<std::string> merge_message_text(std::string_view text,
                                              google::protobuf::Message& message,
                                              bool skip_unknown = false);

std::string message_text(const google::protobuf::Message& message);

}  // namespace shardloop::io
