#pragma once

#include <filesystem>

#include "shardloop/tensor.h"

namespace shardloop {

/// Reads an IDX file, the format of MNIST. Gzip is recognised by its contents, whatever the name.
/// Signed bytes and 16-bit integers are widened to int32.
///
/// Throws NotFoundError or PermissionDeniedError if the file cannot be opened,
/// InvalidArgumentError for a directory, and DataLossError if the file is empty, truncated, too
/// long, corrupt or not IDX. Memory grows with the data found, not the size claimed.
Tensor read_idx(const std::filesystem::path& path);

struct LabelledImages {
  Tensor images;  ///< uint8 [count, height, width]
  Tensor labels;  ///< uint8 [count]
};

struct MnistData {
  LabelledImages train;
  LabelledImages test;
};

/// Reads the four files of MNIST, or of a data set laid out like it, from `folder`. They are named
/// like `train-images-idx3-ubyte` or `t10k-labels.idx1-ubyte`, with or without `.gz`. The labels
/// may have any value, since such data sets differ in their number of classes.
///
/// Throws as `read_idx` does, and InvalidArgumentError if a file does not hold what its name says,
/// or the files disagree on the number or size of the images.
MnistData read_mnist(const std::filesystem::path& folder);

}  // namespace shardloop
