// Readers, which take the names of files from a queue and give their records.

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "io/compression.h"
#include "io/fixed_length_reader.h"
#include "io/line_reader.h"
#include "ops/handle_ops.h"
#include "ops/host_rules.h"
#include "ops/tensor_queue.h"
#include "shardloop/file_system.h"

namespace shardloop::ops {
namespace {

struct KeyedRecord {
  std::string key;
  std::string value;
  bool is_last = false;  // Where that is known without reading on.
};
using NextRecord = std::function<std::optional<KeyedRecord>()>;
using OpenRecords = std::function<NextRecord(const std::string& path)>;

class QueuedReader final : public graph::Resource {
 public:
  using Turn = std::unique_lock<std::timed_mutex>;

  // The run that has the turn may be waiting for a name.
  Turn turn(graph::RunState& run) {
    Turn lock(mutex_, std::try_to_lock);
    while (!lock && !lock.try_lock_until(std::chrono::system_clock::now() + kPause)) run.poll();
    return lock;
  }

  void configure(const OpenRecords& open) {
    std::call_once(configured_, [&] { open_ = open; });
  }

  // At least one record and at most `most`, all from one file.
  std::vector<KeyedRecord> read(TensorQueue& names, std::int64_t most, graph::RunState& run) {
    configure({});
    if (!open_) fail(ErrorCode::kNotFound, "there is no such reader");
    if (names.layout().types != std::vector{DType::kString}) {
      invalid("a reader needs a queue of single strings");
    }
    const Turn lock = turn(run);
    std::vector<KeyedRecord> records;
    while (std::ssize(records) < most && (next_ || records.empty())) {
      run.poll();
      if (!next_) next_ = open_(names.dequeue(1, 1, run)[0][0].item<std::string>());
      // A file that fails is dropped.
      NextRecord next = std::exchange(next_, nullptr);
      std::optional<KeyedRecord> record = next();
      if (record && !record->is_last) {
        next_ = std::move(next);
      } else {
        ++files_done;
      }
      if (record) records.push_back(std::move(*record));
    }
    records_done += std::ssize(records);
    return records;
  }

  void reset(graph::RunState& run) {
    const Turn lock = turn(run);
    next_ = nullptr;
    records_done = files_done = 0;
  }

  std::atomic<std::int64_t> records_done{0};
  std::atomic<std::int64_t> files_done{0};

 private:
  static constexpr std::chrono::milliseconds kPause{20};

  std::once_flag configured_;
  std::timed_mutex mutex_;
  OpenRecords open_;
  NextRecord next_;
};

std::shared_ptr<QueuedReader> reader_of(const OpUse& op, const std::string& handle) {
  return op.run().resources().get<QueuedReader>(handle);
}

// Each key is the path, and the `place` of the reader before the record.
template <class Reader, class Place>
NextRecord keyed_records(const std::string& path, std::shared_ptr<Reader> reader, Place place) {
  return [path, reader = std::move(reader), place]() -> std::optional<KeyedRecord> {
    std::string key = fmt::format("{}:{}", path, place(*reader));
    const std::optional<std::string_view> value = reader->next();
    if (!value) return std::nullopt;
    return KeyedRecord{std::move(key), std::string(*value)};
  };
}

std::int64_t size_attr(const OpUse& op, std::string_view name, std::int64_t least) {
  const auto size = op.attr<std::int64_t>(name);
  if (size < least || std::cmp_greater(size, kMaxRecordBytes)) {
    invalid("'{}' must be from {} to {}, not {}", name, least, kMaxRecordBytes, size);
  }
  return size;
}

OpenRecords open_lines(const OpUse& op) {
  return [skipped = size_attr(op, "skip_header_lines", 0)](const std::string& path) {
    auto reader = std::make_shared<io::LineReader>(path);
    while (std::cmp_less(reader->count(), skipped) && reader->next()) {
    }
    return keyed_records(path, std::move(reader), [](const auto& r) { return r.count() + 1; });
  };
}

OpenRecords open_tf_records(const OpUse& op) {
  const Compression how = io::compression_named(op.attr<std::string>("compression_type"));
  return [how](const std::string& path) {
    return keyed_records(path, std::make_shared<RecordReader>(path, how),
                         [](const auto& r) { return r.offset(); });
  };
}

OpenRecords open_fixed_records(const OpUse& op) {
  const Compression how = io::compression_named(op.attr<std::string>("encoding"));
  const io::FixedLengthReader::Sizes sizes{size_attr(op, "record_bytes", 1),
                                           size_attr(op, "header_bytes", 0),
                                           size_attr(op, "footer_bytes", 0)};
  if (const auto hop = op.attr<std::int64_t>("hop_bytes"); hop != 0 && hop != sizes.record) {
    fail(ErrorCode::kUnimplemented, "records cannot overlap or have gaps; leave out 'hop_bytes'");
  }
  return [how, sizes](const std::string& path) {
    return keyed_records(path, std::make_shared<io::FixedLengthReader>(path, how, sizes),
                         [](const auto& r) { return r.count(); });
  };
}

OpenRecords open_single_record(bool reads) {
  return [reads](const std::string& path) -> NextRecord {
    return [reads, path] { return KeyedRecord{path, reads ? read_file(path) : path, true}; };
  };
}

Tensors read_records(const OpUse& op, const Tensors& in) {
  const bool many = in.size() > 2;
  const std::int64_t most = many ? index_values(in[2])[0] : 1;
  if (most < 0) invalid("{} records cannot be read", most);
  const auto names = TensorQueue::of(op.run(), in[1]);
  std::vector<KeyedRecord> records = reader_of(op, texts(in[0])[0])->read(*names, most, op.run());
  const Shape shape = many ? Shape{std::ssize(records)} : Shape();
  Tensors out{Tensor(DType::kString, shape), Tensor(DType::kString, shape)};
  for (std::size_t i = 0; i < records.size(); ++i) {
    out[0].data<std::string>()[i] = std::move(records[i].key);
    out[1].data<std::string>()[i] = std::move(records[i].value);
  }
  return out;
}

}  // namespace

void define_reader_ops(OpTable& table) {
  const auto define_kind = [&](std::string_view name, std::vector<graph::AttrDef> attrs,
                               OpenRecords (*opener)(const OpUse&)) {
    table.push_back(handle_op(name, std::move(attrs), opener,
                              [opener](const OpUse& op, const std::string& handle) {
                                reader_of(op, handle)->configure(opener(op));
                              }));
  };
  constexpr std::int64_t kNone = 0;
  define_kind("TextLineReaderV2", {{"skip_header_lines", kNone}}, open_lines);
  define_kind("TFRecordReaderV2", {{"compression_type", ""}}, open_tf_records);
  define_kind("FixedLengthRecordReaderV2",
              {required("record_bytes", kNone),
               {"header_bytes", kNone},
               {"footer_bytes", kNone},
               {"hop_bytes", kNone},
               {"encoding", ""}},
              open_fixed_records);
  define_kind("WholeFileReaderV2", {}, [](const OpUse&) { return open_single_record(true); });
  define_kind("IdentityReaderV2", {}, [](const OpUse&) { return open_single_record(false); });

  const HandleUsers define(table, "reader_handle");
  const auto gives = [](const ValueInfos& outputs) {
    return [outputs](const OpUse& op) {
      for (int i = 1; i < op.input_count(); ++i) op.expect_rank(i, 0);
      return outputs;
    };
  };
  const InputDef names = text_input("queue_handle");
  define("ReaderReadV2", {names}, gives(ValueInfos(2, {DType::kString, {}})), read_records);
  define("ReaderReadUpToV2", {names, own_type("num_records", kIndices)},
         gives(ValueInfos(2, {DType::kString, {kUnknown}})), read_records);
  define("ReaderResetV2", {}, no_outputs, [](const OpUse& op, const Tensors& in) {
    reader_of(op, texts(in[0])[0])->reset(op.run());
    return Tensors();
  });
  const auto define_count = [&](std::string_view name, auto count) {
    define(name, {}, gives({{DType::kInt64, {}}}),
           [count](const OpUse& op, const Tensors& in) -> Tensors {
             return {Tensor::scalar((*reader_of(op, texts(in[0])[0]).*count).load())};
           });
  };
  define_count("ReaderNumRecordsProducedV2", &QueuedReader::records_done);
  define_count("ReaderNumWorkUnitsCompletedV2", &QueuedReader::files_done);
}

}  // namespace shardloop::ops
