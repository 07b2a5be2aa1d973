// Readers of files.

#include <nanobind/stl/filesystem.h>

#include "arrays.h"
#include "bindings.h"
#include "interrupt.h"
#include "shardloop/idx.h"

namespace shardloop::python {
namespace {

nb::tuple read_mnist_arrays(const std::filesystem::path& folder) {
  const MnistData data = [&] {
    const WithoutGil released;
    return read_mnist(folder);
  }();
  const auto arrays = [](const LabelledImages& part) {
    return nb::make_tuple(release_to_numpy(part.images), release_to_numpy(part.labels));
  };
  return nb::make_tuple(arrays(data.train), arrays(data.test));
}

void bind_files(nb::module_& module) { module.def("read_mnist", read_mnist_arrays); }

const Area kFilesArea(bind_files);

}  // namespace
}  // namespace shardloop::python
