#pragma once

#include <string_view>

#include "core/errors.h"

namespace shardloop::graph {

/// An argument of the wrong element type. Python tells these from other faults, as TensorFlow does.
class TypeError : public InvalidArgumentError {
 public:
  using InvalidArgumentError::InvalidArgumentError;
};

template <class... Args>
[[noreturn]] void mistyped(fmt::format_string<const Args&...> text, const Args&... args) {
  throw TypeError(fmt::vformat(text, fmt::make_format_args(args...)));
}

/// Like `throw_with_context`, but a TypeError stays one.
[[noreturn]] inline void blame_on(const Error& error, std::string_view culprit) {
  if (dynamic_cast<const TypeError*>(&error) != nullptr) mistyped("{}: {}", culprit, error.what());
  throw_with_context(error, culprit);
}

}  // namespace shardloop::graph
