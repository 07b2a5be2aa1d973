// Ops that read and write whole files.

#include <algorithm>

#include "io/paths.h"
#include "ops/host_rules.h"
#include "shardloop/file_system.h"

namespace shardloop::ops {
namespace {

ValueInfos infer_file_contents(const OpUse& op) {
  op.expect_rank(0, 0);
  return {{DType::kString, {}}};
}

Tensors write_whole_file(const OpUse& /*op*/, const Tensors& in) {
  const auto path = in[0].item<std::string>();
  files().make_folders(io::folder_of(path));
  write_file(path, in[1].data<std::string>()[0]);
  return {};
}

Tensors match_files(const OpUse& /*op*/, const Tensors& in) {
  std::vector<std::string> paths;
  for (const std::string& pattern : in[0].data<std::string>()) {
    for (std::string& path : glob(pattern)) paths.push_back(std::move(path));
  }
  std::ranges::sort(paths);
  return {Tensor::of(paths)};
}

}  // namespace

void define_file_ops(OpTable& table) {
  constexpr TypeSet kText{DType::kString};
  // Those that only read are effects too, since files change between runs.
  table.push_back({
      .name = "ReadFile",
      .inputs = {{"filename", kText}},
      .infer = infer_file_contents,
      .gradient = no_gradient,
      .host = [](const OpUse& /*op*/, const Tensors& in) -> Tensors {
        return {Tensor::scalar(read_file(in[0].item<std::string>()))};
      },
      .effect = true,
  });
  table.push_back({
      .name = "WriteFile",
      .inputs = {{"filename", kText}, {"contents", kText}},
      .infer = [](const OpUse& op) -> ValueInfos {
        op.expect_rank(0, 0);
        op.expect_rank(1, 0);
        return {};
      },
      .gradient = no_gradient,
      .host = write_whole_file,
      .effect = true,
  });
  table.push_back({
      .name = "MatchingFiles",
      .inputs = {{"pattern", kText}},
      .infer = [](const OpUse& op) -> ValueInfos {
        op.expect_rank(0, 0, 1);
        return {{DType::kString, {kUnknown}}};
      },
      .gradient = no_gradient,
      .host = match_files,
      .effect = true,
  });
}

}  // namespace shardloop::ops
