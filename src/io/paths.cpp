#include "io/paths.h"

#include <algorithm>
#include <cstdint>
#include <random>

#include "core/errors.h"

namespace shardloop::io {

std::string_view url_root(std::string_view path) {
  constexpr std::string_view kMark = "://";
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  const auto in_scheme = [&](char c) {
    return is_letter(c) || (c >= '0' && c <= '9') || c == '+' || c == '-' || c == '.';
  };
  const std::size_t mark = path.find(kMark);
  if (mark == std::string_view::npos || !is_letter(path[0]) ||
      !std::ranges::all_of(path.substr(0, mark), in_scheme)) {
    return {};
  }
  return path.substr(0, path.find('/', mark + kMark.size()));
}

std::string join_path(std::string_view folder, std::string_view name) {
  if (folder.empty() || is_absolute_path(name)) return std::string(name);
  return fmt::format("{}{}{}", folder, folder.ends_with('/') ? "" : "/", name);
}

std::string folder_of(std::string_view path) {
  const std::string_view root = url_root(path);
  const std::size_t slash = path.rfind('/');
  if (slash == std::string_view::npos || slash < root.size()) return std::string(root);
  const bool at_top = slash == 0 || (slash == root.size() && root.ends_with('/'));
  return std::string(path.substr(0, at_top ? slash + 1 : slash));
}

std::string name_of(std::string_view path) { return std::string(path.substr(path.rfind('/') + 1)); }

bool is_absolute_path(std::string_view path) {
  return path.starts_with('/') || !url_root(path).empty();
}

std::string temporary_name(std::string_view path) {
  // A generator with state would repeat itself in a forked child.
  std::random_device source;
  const std::uint32_t high = source();
  const std::uint32_t low = source();
  return fmt::format("{}.tmp{:08x}{:08x}", path, high, low);
}

void throw_at_path(const Error& error, std::string_view path) {
  if (std::string_view(error.what()).starts_with(fmt::format("{}: ", path))) {
    throw_error(error.code(), error.what());
  }
  throw_with_context(error, path);
}

}  // namespace shardloop::io
