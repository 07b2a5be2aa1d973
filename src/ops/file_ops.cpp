// Ops that read and write whole files, and the one that makes a PNG's bytes.

#include "ops/file_ops.h"

#include <algorithm>

#include "io/paths.h"
#include "io/png.h"
#include "ops/rules.h"
#include "shardloop/file_system.h"

namespace shardloop::ops {
namespace {

using FileOpTensors = std::vector<Tensor>;

ValueInfos infer_file_contents(const OpUse& op) {
  op.expect_rank(0, 0);
  return {{DType::kString, {}}};
}

FileOpTensors write_whole_file(const OpUse& /*op*/, const FileOpTensors& in) {
  const auto path = in[0].item<std::string>();
  files().make_folders(io::folder_of(path));
  write_file(path, in[1].data<std::string>()[0]);
  return {};
}

FileOpTensors match_files(const OpUse& /*op*/, const FileOpTensors& in) {
  std::vector<std::string> paths;
  for (const std::string& pattern : in[0].data<std::string>()) {
    for (std::string& path : glob(pattern)) paths.push_back(std::move(path));
  }
  std::ranges::sort(paths);
  return {Tensor::of(paths)};
}

ValueInfos infer_pngs(const OpUse& op) {
  op.expect_rank(0, 3, Shape::kMaxRank);
  if (!op.shape(0).has_rank()) return {{DType::kString, Shape::unknown()}};
  const Dims& dims = op.shape(0).dims();
  return {{DType::kString, Dims(dims.begin(), dims.end() - 3)}};
}

FileOpTensors encode_pngs(const OpUse& op, const FileOpTensors& in) {
  const Shape& shape = in[0].shape();
  const std::int64_t each = shape[-3] * shape[-2] * shape[-1];
  const auto level =
      static_cast<int>(std::clamp<std::int64_t>(op.attr<std::int64_t>("compression"), -2, 10));
  Tensor result(DType::kString, infer_pngs(op)[0].shape);
  for (std::int64_t i = 0; i < result.size(); ++i) {
    result.data<std::string>()[i] = io::encode_png(
        in[0].data<std::uint8_t>().subspan(i * each, each), shape[-3], shape[-2], shape[-1], level);
  }
  return {result};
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
      .host = [](const OpUse& /*op*/, const FileOpTensors& in) -> FileOpTensors {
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
  table.push_back({
      .name = "EncodePng",
      .inputs = {{"image", {DType::kUInt8}}},
      .attrs = {{"compression", std::int64_t{-1}}},
      .infer = infer_pngs,
      .gradient = no_gradient,
      .host = encode_pngs,
  });
}

}  // namespace shardloop::ops
