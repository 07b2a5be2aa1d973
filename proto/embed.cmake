# Turns ${stem}.bin into ${stem}.cc, which defines the function of src/io/schemas.h.

file(READ ${stem}.bin digits HEX)
string(REGEX REPLACE "(..)" "\\\\x\\1" bytes ${digits})
file(WRITE ${stem}.cc "#include <string_view>
namespace shardloop::io {
std::string_view schema_descriptors() {
  static constexpr char kBytes[] = \"${bytes}\";
  return {kBytes, sizeof(kBytes) - 1};
}
}
")
