#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>

#include "shardloop/dtype.h"
#include "shardloop/error.h"
#include "shardloop/shape.h"

namespace shardloop {

/// Throws the subclass of Error that belongs to `code`.
[[noreturn]] void throw_error(ErrorCode code, const std::string& message);

/// Throws `error` again, with `context` in front of its message.
[[noreturn]] void throw_with_context(const Error& error, std::string_view context);

template <class... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<const Args&...> text,
                       const Args&... args) {
  throw_error(code, fmt::vformat(text, fmt::make_format_args(args...)));
}

/// Reports a caller's mistake.
template <class... Args>
[[noreturn]] void invalid(fmt::format_string<const Args&...> text, const Args&... args) {
  fail(ErrorCode::kInvalidArgument, text, args...);
}

/// Guards an invariant of the library's own.
inline void ensure(bool holds, std::string_view invariant) {
  if (!holds) fail(ErrorCode::kInternal, "a bug in Shardloop: expected that {}", invariant);
}

/// Such as "[2,-1]".
std::string to_string(const Dims& dims);

template <class T>
struct ToStringFormatter {
  static constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  static auto format(const T& value, fmt::format_context& context) {
    return fmt::format_to(context.out(), "{}", to_string(value));
  }
};

}  // namespace shardloop

template <>
struct fmt::formatter<shardloop::DType> : shardloop::ToStringFormatter<shardloop::DType> {};
template <>
struct fmt::formatter<shardloop::Shape> : shardloop::ToStringFormatter<shardloop::Shape> {};
