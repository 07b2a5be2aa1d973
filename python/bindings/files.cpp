// Readers of files, and the messages in them.

#include <nanobind/stl/filesystem.h>

#include "arrays.h"
#include "bindings.h"
#include "bytes.h"
#include "interrupt.h"
#include "io/schemas.h"
#include "io/tensor_proto.h"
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

void bind_files(nb::module_& module) {
  module.def("read_mnist", read_mnist_arrays);
  module.def("schema_descriptors", [] { return to_bytes(io::schema_descriptors()); });
  module.def("serialize_tensor",
             [](const Tensor& tensor) { return to_bytes(io::serialize_tensor(tensor)); });
  module.def("parse_tensor",
             [](const nb::bytes& bytes) { return io::parse_tensor(view_of(bytes)); });
}

const Area kFilesArea(bind_files);

}  // namespace
}  // namespace shardloop::python
