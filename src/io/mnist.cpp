#include <optional>
#include <string_view>

#include "core/errors.h"
#include "core/shapes.h"
#include "shardloop/file_system.h"
#include "shardloop/idx.h"

namespace shardloop {
namespace {

namespace fs = std::filesystem;

struct Contents {
  std::string_view name;
  int rank;
  std::string_view axes;
};

constexpr Contents kImages = {"images", 3, "[count,height,width]"};
constexpr Contents kLabels = {"labels", 1, "[count]"};

struct SplitFiles {
  fs::path images;
  fs::path labels;
};

void expect_folder(const fs::path& folder) {
  const std::optional<FileInfo> info = files().stat(folder.native());
  if (!info)
    fail(ErrorCode::kNotFound, "{}: cannot open the folder: there is none", folder.native());
  if (!info->is_folder) {
    invalid("{}: this is a file; give the folder that holds all four files", folder.native());
  }
}

fs::path find_file(const fs::path& folder, std::string_view split, const Contents& contents) {
  const auto spelled = [&](char separator, std::string_view suffix) {
    return folder / fmt::format("{}-{}{}idx{}-ubyte{}", split, contents.name, separator,
                                contents.rank, suffix);
  };
  // Some unpackers leave a directory of this name beside the file, so one is the last resort.
  fs::path directory;
  for (const fs::path& path :
       {spelled('-', ""), spelled('.', ""), spelled('-', ".gz"), spelled('.', ".gz")}) {
    const std::optional<FileInfo> info = files().stat(path.native());
    if (!info) continue;
    if (!info->is_folder) return path;
    directory = path;
  }
  if (directory.empty()) {
    fail(ErrorCode::kNotFound, "{}: no such file, with or without .gz", spelled('-', "").native());
  }
  return directory;
}

SplitFiles find_split(const fs::path& folder, std::string_view split) {
  return {find_file(folder, split, kImages), find_file(folder, split, kLabels)};
}

bool holds(const Tensor& tensor, const Contents& contents) {
  return tensor.dtype() == DType::kUInt8 && tensor.shape().rank() == contents.rank;
}

Tensor read_as(const fs::path& path, const Contents& expected, const Contents& other) {
  Tensor tensor = read_idx(path);
  if (holds(tensor, expected)) return tensor;
  invalid("{}: expected {} (uint8{}), but it holds {} ({}{})", path.native(), expected.name,
          expected.axes, holds(tensor, other) ? other.name : "something else", tensor.dtype(),
          tensor.shape());
}

LabelledImages read_split(const SplitFiles& files) {
  LabelledImages split = {read_as(files.images, kImages, kLabels),
                          read_as(files.labels, kLabels, kImages)};
  if (split.images.shape()[0] != split.labels.size()) {
    invalid("{}: holds {} labels, but {} holds {} images", files.labels.native(),
            split.labels.size(), files.images.native(), split.images.shape()[0]);
  }
  return split;
}

}  // namespace

MnistData read_mnist(const fs::path& folder) {
  expect_folder(folder);
  const SplitFiles train = find_split(folder, "train");
  const SplitFiles test = find_split(folder, "t10k");
  MnistData data = {read_split(train), read_split(test)};
  const Shape train_image = without_axis(data.train.images.shape(), 0);
  const Shape test_image = without_axis(data.test.images.shape(), 0);
  if (train_image != test_image) {
    invalid("{}: holds images of size {}, but {} holds images of size {}", test.images.native(),
            test_image, train.images.native(), train_image);
  }
  return data;
}

}  // namespace shardloop
