// Any bytes must read as records and as lines, or give a typed error that names the file. Framed as
// records, they must read back the same and be fit to inspect, as Examples or as events.

#include <sys/mman.h>

#include <string>

#include "fuzz/target.h"
#include "io/fixed_length_reader.h"
#include "io/line_reader.h"
#include "io/report.h"
#include "proto/event.pb.h"
#include "shardloop/events.h"
#include "shardloop/file_system.h"
#include "shardloop/records.h"

namespace shardloop::fuzz {
namespace {

template <class Reader, class... Layout>
bool read_to_end(const std::string& path, Compression compression, Layout... layout) {
  try {
    for (Reader reader(path, compression, layout...); reader.next();) {
    }
    return true;
  } catch (const Error& error) {
    ensure(error.code() == ErrorCode::kDataLoss || error.code() == ErrorCode::kInvalidArgument,
           "the contents are blamed");
    ensure(std::string_view(error.what()).starts_with(path), "an error names the file");
    return false;
  }
}

bool try_records(std::string_view bytes) {
  static const std::string path = fmt::format("/proc/self/fd/{}", memfd_create("records", 0));
  const io::Report silent([](const std::string& /*line*/) {}, {});
  bool taken = false;
  // The fuzzer cannot forge a checksum, so it needs this help to reach what is inside a record.
  for (const Compression format : {Compression::kGzip, Compression::kZlib, Compression::kNone}) {
    write_file(path, bytes);
    read_to_end<RecordReader>(path, format);
    const auto size = std::ssize(bytes);
    read_to_end<io::FixedLengthReader>(
        path, format, io::FixedLengthReader::Sizes{1 + size % 7, size % 5, size % 3});
    taken = read_to_end<io::LineReader>(path, format) || taken;
    RecordWriter(path, format, {.level = 1}).write(bytes);
    ensure(RecordReader(path, format).next() == bytes, "a record reads back the same");
  }
  succeeds_or<DataLossError>([&] { io::report_records(path, silent); }, path);
  succeeds_or<DataLossError>([&] { io::report_events(path, silent); }, path);
  succeeds_or<DataLossError>([&] { read_scalars(path); }, path);
  succeeds_or<InvalidArgumentError>([&] { merge_summaries({std::string(bytes)}); });
  return taken;
}

// Each as a record's contents, and all of them as a file in each format.
Inputs record_seeds() {
  Inputs seeds{serialize_example({{"ids", Dims{1, 2}}, {"text", Inputs{"a"}}}), "one\r\ntwo\n"};
  const Tensor number = Tensor::scalar(1.0F);
  for (const std::string& summary : {scalar_summary("a", 1), histogram_summary("b", number),
                                     tensor_summary("c", number, "scalars"),
                                     image_summary("d", Tensor(DType::kUInt8, {1, 2, 2, 3}))}) {
    proto::Event event;
    event.mutable_summary()->ParseFromString(summary);
    seeds.insert(seeds.end(), {summary, event.SerializeAsString()});
  }
  const Inputs contents = seeds;
  const std::string path = scratch_folder() + "/records";
  for (const Compression format : {Compression::kGzip, Compression::kZlib, Compression::kNone}) {
    RecordWriter writer(path, format);
    for (const std::string& record : contents) writer.write(record);
    writer.close();
    seeds.push_back(read_file(path));
  }
  return seeds;
}

const Registration kRecords("records", {try_records, record_seeds});

}  // namespace
}  // namespace shardloop::fuzz
