#include "exchange/file_ops.h"

#include <algorithm>
#include <filesystem>
#include <sstream>
#include <system_error>
#include <vector>

#include "graph/resources.h"
#include "io/paths.h"
#include "ops/rules.h"
#include "shardloop/file_system.h"

namespace shardloop::exchange {
namespace {

using graph::OpUse;
using FileOpTensors = std::vector<Tensor>;

constexpr graph::TypeSet kOnlyStrings{DType::kString};

// It is checked first, so that a graph cannot ask for more memory than the checkpoint holds.
Tensor restore_part(const CheckpointReader& reader, const std::string& key, const SliceSpec& spec,
                    DType dtype) {
  reader.expect({{key, dtype, spec.part.whole}});
  Tensor tensor(dtype, spec.sizes);
  reader.read_into({{key, tensor, spec.part}});
  return tensor;
}

FileOpTensors restore_tensors(const OpUse& op, const FileOpTensors& in) {
  const auto& dtypes = op.attr<std::vector<DType>>("dtypes");
  if (in[1].size() != std::ssize(dtypes) || in[2].size() != std::ssize(dtypes)) {
    invalid("there must be a name and a slice for each of {} tensors", dtypes.size());
  }
  const auto prefix = in[0].item<std::string>();
  // A folder's state file could lead anywhere.
  if (is_folder(prefix)) invalid("{} is a folder, and not a checkpoint's prefix", prefix);
  const CheckpointReader reader(prefix);
  FileOpTensors tensors;
  for (std::size_t i = 0; i < dtypes.size(); ++i) {
    op.run().poll();
    const std::string& key = in[1].data<std::string>()[i];
    const std::optional<SliceSpec> spec = parse_slice_spec(in[2].data<std::string>()[i]);
    tensors.push_back(spec ? restore_part(reader, key, *spec, dtypes[i]) : reader.read(key));
    if (tensors.back().dtype() != dtypes[i]) {
      invalid("{}: '{}' is {}, not {}", prefix, key, tensors.back().dtype(), dtypes[i]);
    }
  }
  return tensors;
}

FileOpTensors paths_within_folder(const OpUse& op, const FileOpTensors& in) {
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

const graph::OpDef& restore_op() {
  static const graph::OpDef def{
      .name = "RestoreV2",
      .inputs = {{"prefix", kOnlyStrings},
                 {"tensor_names", kOnlyStrings},
                 {"shape_and_slices", kOnlyStrings}},
      .attrs = {ops::required("dtypes", std::vector<DType>())},
      .infer =
          [](const OpUse& op) {
            graph::ValueInfos infos;
            for (const DType dtype : op.attr<std::vector<DType>>("dtypes")) {
              infos.push_back({dtype, Shape::unknown()});
            }
            return infos;
          },
      .gradient = ops::no_gradient,
      .host = restore_tensors,
      .effect = true,
  };
  return def;
}

std::optional<SliceSpec> parse_slice_spec(const std::string& text) {
  if (text.empty()) return std::nullopt;
  const std::size_t last = text.rfind(' ') + 1;
  std::istringstream sizes(text.substr(0, last));
  std::istringstream ranges(text.substr(last));
  Dims whole;
  SliceSpec spec;
  std::string range;
  for (std::int64_t size = 0; sizes >> size;) {
    std::int64_t begin = 0;
    std::int64_t count = size;
    char comma = ',';
    const bool read = std::getline(ranges, range, ':') &&
                      (range == "-" || std::istringstream(range) >> begin >> comma >> count);
    if (!read || comma != ',' || size < 0 || begin < 0 || count < 0 || count > size - begin) {
      invalid("'{}' is not a slice of a tensor", text);
    }
    whole.push_back(size);
    spec.part.offset.push_back(begin);
    spec.sizes.push_back(count);
  }
  if (whole.empty() || std::getline(ranges, range))
    invalid("'{}' is not a slice of a tensor", text);
  spec.part.whole = whole;
  return spec;
}

std::string slice_spec_text(const TensorPart& part, const Shape& shape) {
  std::string text;
  for (const std::int64_t size : part.whole.dims()) text += fmt::format("{} ", size);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    text += fmt::format("{}{},{}", axis > 0 ? ":" : "", part.offset.at(axis), shape[axis]);
  }
  return text;
}

const graph::OpDef& within_folder_op() {
  static const graph::OpDef def{
      .name = "_WithinFolder",
      .inputs = {{"path", kOnlyStrings}},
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
