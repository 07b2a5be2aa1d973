#include "exchange/restore_op.h"

#include <sstream>
#include <vector>

#include "graph/resources.h"
#include "ops/rules.h"
#include "shardloop/file_system.h"

namespace shardloop::exchange {
namespace {

using graph::OpUse;

constexpr graph::TypeSet kOnlyStrings{DType::kString};

// It is checked first, so that a graph cannot ask for more memory than the checkpoint holds.
Tensor restore_part(const CheckpointReader& reader, const std::string& key, const SliceSpec& spec,
                    DType dtype) {
  reader.expect({{key, dtype, spec.part.whole}});
  Tensor tensor(dtype, spec.sizes);
  reader.read_into({{key, tensor, spec.part}});
  return tensor;
}

std::vector<Tensor> restore_tensors(const OpUse& op, const std::vector<Tensor>& in) {
  const auto& dtypes = op.attr<std::vector<DType>>("dtypes");
  if (in[1].size() != std::ssize(dtypes) || in[2].size() != std::ssize(dtypes)) {
    invalid("there must be a name and a slice for each of {} tensors", dtypes.size());
  }
  const auto prefix = in[0].item<std::string>();
  // A folder's state file could lead anywhere.
  if (is_folder(prefix)) invalid("{} is a folder, and not a checkpoint's prefix", prefix);
  const CheckpointReader reader(prefix);
  std::vector<Tensor> tensors;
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

}  // namespace shardloop::exchange
