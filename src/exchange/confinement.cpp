#include "exchange/confinement.h"

#include <algorithm>
#include <filesystem>
#include <system_error>
#include <vector>

#include "io/paths.h"
#include "ops/rules.h"

namespace shardloop::exchange {
namespace {

std::vector<Tensor> paths_within_folder(const graph::OpUse& op, const std::vector<Tensor>& in) {
  const std::string root = io::join_path(op.attr<std::string>("folder"), "x");
  const std::size_t length = root.size() - 1;
  for (const std::string& path : in[0].data<std::string>()) {
    if (path.compare(0, length, root, 0, length) != 0 || !stays_inside(path.substr(length))) {
      fail(ErrorCode::kPermissionDenied, "the model may not read {}, which is outside its folder",
           path);
    }
  }
  return {in[0].clone()};
}

}  // namespace

const graph::OpDef& within_folder_op() {
  static const graph::OpDef def{
      .name = "_WithinFolder",
      .inputs = {{"path", {DType::kString}}},
      .attrs = {ops::required("folder", std::string())},
      .infer = ops::like_first_input,
      .gradient = ops::no_gradient,
      .host = paths_within_folder,
      .effect = true,
  };
  return def;
}

bool stays_inside(const std::string& name) {
  return !name.empty() && !io::is_absolute_path(name) && name.find('\0') == std::string::npos &&
         ("/" + name + "/").find("/../") == std::string::npos;
}

void expect_self_contained(const std::string& folder) {
  namespace fs = std::filesystem;
  constexpr std::string_view kLocal = "file://";
  const std::string local = folder.starts_with(kLocal) ? folder.substr(kLocal.size()) : folder;
  std::error_code fault;
  const fs::path root = fs::canonical(local, fault);
  if (fault) return;  // It is mounted, or missing.
  const fs::recursive_directory_iterator end;
  for (fs::recursive_directory_iterator entry(root, fault); !fault && entry != end;
       entry.increment(fault)) {
    const fs::path target = fs::canonical(entry->path(), fault);
    const bool inside = !fault && std::ranges::mismatch(root, target).in1 == root.end();
    if (!inside || !(fs::is_regular_file(target, fault) || fs::is_directory(target, fault))) {
      fail(ErrorCode::kPermissionDenied, "{} is not a file inside the model's folder",
           entry->path().string());
    }
  }
  if (fault) fail(ErrorCode::kPermissionDenied, "{}: {}", folder, fault.message());
}

std::optional<int> confined_path_input(const graph::OpDef& def) {
  const std::string_view type = def.name;
  if (type == "ReadFile" || type == "RestoreV2") return 0;
  if (type == "InitializeTableFromTextFileV2") return 1;
  // An effect that is added later is refused until it is listed here.
  const bool harmless = type.starts_with("LookupTable") || type == "InitializeTableV2" ||
                        type == "CheckNumerics" || type.ends_with("DistributedTPU");
  if ((def.effect && !harmless) || def.queue_use != 0) {
    fail(ErrorCode::kPermissionDenied, "a confined model may not run {}", type);
  }
  return std::nullopt;
}

}  // namespace shardloop::exchange
