#pragma once

// Python's bytes. A std::string would cross as text, which must be UTF-8.

#include <string>
#include <string_view>

#include "bindings.h"

namespace shardloop::python {

inline nb::bytes to_bytes(std::string_view bytes) { return nb::bytes(bytes.data(), bytes.size()); }

/// The view may be read without the GIL, as long as the caller holds the object.
inline std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

}  // namespace shardloop::python
