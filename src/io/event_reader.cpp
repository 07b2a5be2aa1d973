#include "io/event_reader.h"

#include "core/dtypes.h"
#include "core/errors.h"
#include "core/tensors.h"
#include "io/messages.h"
#include "io/paths.h"
#include "io/tensor_proto.h"
#include "shardloop/events.h"
#include "shardloop/file_system.h"

namespace shardloop {

bool io::EventReader::next(proto::Event& event) {
  const std::uint64_t offset = records_.offset();
  std::optional<std::string_view> record;
  try {
    record = records_.next();
  } catch (const DataLossError&) {
    if (!records_.truncated()) throw;
  }
  if (!record) return false;
  if (!parse_message(*record, event)) {
    fail(ErrorCode::kDataLoss, "{}: record {} at offset {}: this is not an event", path_,
         records_.count() - 1, offset);
  }
  for (const proto::Summary::Value& value : event.summary().value()) {
    if (value.metadata().plugin_data().plugin_name() == "scalars") scalar_tags_.insert(value.tag());
  }
  return true;
}

std::optional<double> io::EventReader::scalar_of(const proto::Summary::Value& value) const {
  if (value.has_simple_value()) return value.simple_value();
  if (!value.has_tensor() || !scalar_tags_.contains(value.tag())) return std::nullopt;
  const std::optional<DType> dtype = dtype_of_number(value.tensor().dtype());
  const bool numeric = dtype && (is_floating(*dtype) || is_integer(*dtype));
  if (!numeric || value.tensor().tensor_shape().dim_size() > 0) return std::nullopt;
  try {
    return element_as_double(from_proto(value.tensor()), 0);
  } catch (const InvalidArgumentError& error) {
    fail(ErrorCode::kDataLoss, "{}: record {}: {}", path_, records_.count() - 1, error.what());
  }
}

std::vector<std::string> io::event_files_in(const std::string& folder) {
  std::vector<std::string> paths;
  for (const std::string& name : files().list(folder)) {
    const std::string path = join_path(folder, name);
    if (name.find("tfevents") != std::string::npos && !is_folder(path)) paths.push_back(path);
  }
  return paths;
}

std::vector<ScalarEvent> read_scalars(const std::string& path) {
  std::vector<ScalarEvent> scalars;
  for (const std::string& file : is_folder(path) ? io::event_files_in(path) : std::vector{path}) {
    io::EventReader reader(file);
    for (proto::Event event; reader.next(event);) {
      for (const proto::Summary::Value& value : event.summary().value()) {
        if (const std::optional<double> number = reader.scalar_of(value)) {
          scalars.push_back({value.tag(), event.step(), event.wall_time(), *number});
        }
      }
    }
  }
  return scalars;
}

}  // namespace shardloop
