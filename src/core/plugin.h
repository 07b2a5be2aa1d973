#pragma once

// Optional parts whose libraries most users lack are shared objects, loaded when first needed.

#include <string_view>

namespace shardloop {

/// The address of `symbol` in libshardloop_NAME.so, which is never unloaded. It is looked for
/// beside the program or extension that holds this code, and then where the system looks for
/// libraries. Throws UnimplementedError, ending with `advice`, if it cannot be loaded.
void* plugin_entry(std::string_view name, const char* symbol, std::string_view advice);

}  // namespace shardloop
