// The file system, record files and event files. Paths cross as bytes.

#include <mutex>

#include "bindings.h"
#include "bytes.h"
#include "interrupt.h"
#include "io/coding.h"
#include "io/compression.h"
#include "ops/summary_ops.h"
#include "shardloop/events.h"
#include "shardloop/file_system.h"
#include "shardloop/records.h"

namespace shardloop::python {
namespace {

std::string path_of(const nb::bytes& path) { return std::string(view_of(path)); }

template <class Act>
auto blocking(const Act& act) {
  const WithoutGil released;
  return act();
}

nb::list bytes_list(const std::vector<std::string>& items) {
  nb::list list;
  for (const std::string& item : items) list.append(to_bytes(item));
  return list;
}

// Lets Python's threads share an object that is for one thread at a time.
template <class T>
class OneAtATime {
 public:
  explicit OneAtATime(T value) : value_(std::move(value)) {}

  template <class Act>
  auto use(const Act& act) {
    const WithoutGil released;
    const std::scoped_lock lock(mutex_);
    return act(value_);
  }

 private:
  std::mutex mutex_;
  T value_;
};

using OpenForReading = OneAtATime<std::unique_ptr<ReadableFile>>;
using OpenForWriting = OneAtATime<std::unique_ptr<WritableFile>>;

void bind_paths(nb::module_& module) {
  using Act = void (*)(const std::string&);
  const auto on_path = [&](const char* name, Act act) {
    module.def(name, [act](const nb::bytes& path) { blocking([&] { act(path_of(path)); }); });
  };
  on_path("make_folders", [](const std::string& path) { files().make_folders(path); });
  on_path("remove_path", [](const std::string& path) { files().remove(path); });
  on_path("remove_tree", [](const std::string& path) { files().remove_tree(path); });
  on_path("unmount", unmount);

  using ActOnTwo = void (*)(const std::string&, const std::string&);
  const auto on_two = [&](const char* name, ActOnTwo act) {
    module.def(name, [act](const nb::bytes& first, const nb::bytes& second) {
      blocking([&] { act(path_of(first), path_of(second)); });
    });
  };
  on_two("mount",
         [](const std::string& prefix, const std::string& folder) { mount(prefix, folder); });
  on_two("rename_path",
         [](const std::string& from, const std::string& to) { files().rename(from, to); });
  on_two("replace_file",
         [](const std::string& path, const std::string& text) { replace_file(path, text); });
  on_two("copy_file", copy_file);

  module.def("stat_path", [](const nb::bytes& path) -> nb::object {
    const std::optional<FileInfo> info = blocking([&] { return files().stat(path_of(path)); });
    if (!info) return nb::none();
    return nb::make_tuple(info->size, info->modified_ns, info->is_folder);
  });
  module.def("list_folder", [](const nb::bytes& path) {
    return bytes_list(blocking([&] { return files().list(path_of(path)); }));
  });
  module.def("glob", [](const nb::bytes& pattern) {
    return bytes_list(blocking([&] { return glob(path_of(pattern)); }));
  });
}

void bind_open_files(nb::module_& module) {
  nb::class_<OpenForReading>(module, "ReadableFile")
      .def("__init__",
           [](OpenForReading* self, const nb::bytes& path) {
             new (self) OpenForReading(blocking([&] { return files().open(path_of(path)); }));
           })
      // A pipe gives its next bytes, whatever the offset.
      .def("read",
           [](OpenForReading& self, std::uint64_t offset, std::size_t count) {
             std::string bytes(count, '\0');
             bytes.resize(self.use([&](const auto& file) {
               const std::span<std::byte> into = io::writable_bytes(bytes);
               return file->size() ? file->read_at(offset, into) : file->read(into);
             }));
             return to_bytes(bytes);
           })
      .def("is_pipe", [](OpenForReading& self) {
        return self.use([](const auto& file) { return !file->size(); });
      });

  nb::class_<OpenForWriting>(module, "WritableFile")
      .def("__init__",
           [](OpenForWriting* self, const nb::bytes& path, bool append) {
             const WriteMode mode = append ? WriteMode::kAppend : WriteMode::kReplace;
             new (self)
                 OpenForWriting(blocking([&] { return files().create(path_of(path), mode); }));
           })
      .def("write",
           [](OpenForWriting& self, const nb::bytes& bytes) {
             self.use([&](const auto& file) { file->write(view_of(bytes)); });
           })
      .def("flush", [](OpenForWriting& self) { self.use([](const auto& file) { file->flush(); }); })
      .def("close",
           [](OpenForWriting& self) { self.use([](const auto& file) { file->close(); }); });
}

void bind_record_files(nb::module_& module) {
  using Reader = OneAtATime<RecordReader>;
  nb::class_<Reader>(module, "RecordReader")
      .def("__init__",
           [](Reader* self, const nb::bytes& path, std::string_view compression) {
             new (self) Reader(blocking(
                 [&] { return RecordReader(path_of(path), io::compression_named(compression)); }));
           })
      .def("next",
           [](Reader& self) -> nb::object {
             const auto record = self.use(
                 [](RecordReader& reader) { return std::optional<std::string>(reader.next()); });
             if (!record) return nb::none();
             return to_bytes(*record);
           })
      .def("truncated", [](Reader& self) {
        return self.use([](RecordReader& reader) { return reader.truncated(); });
      });

  using Writer = OneAtATime<RecordWriter>;
  nb::class_<Writer>(module, "RecordWriter")
      .def("__init__",
           [](Writer* self, const nb::bytes& path, std::string_view compression, int level,
              int window_bits, int memory_level, int strategy) {
             new (self) Writer(blocking([&] {
               return RecordWriter(path_of(path), io::compression_named(compression),
                                   {level, window_bits, memory_level, strategy});
             }));
           })
      .def("write",
           [](Writer& self, const nb::bytes& record) {
             self.use([&](RecordWriter& writer) { writer.write(view_of(record)); });
           })
      .def("flush", [](Writer& self) { self.use([](RecordWriter& writer) { writer.flush(); }); })
      .def("close", [](Writer& self) { self.use([](RecordWriter& writer) { writer.close(); }); });
}

void bind_event_files(nb::module_& module) {
  nb::class_<EventWriter>(module, "EventWriter")
      .def("add_event",
           [](EventWriter& self, const nb::bytes& event) {
             blocking([&] { self.add_event(view_of(event)); });
           })
      .def("add_summary",
           [](EventWriter& self, const nb::bytes& summary, std::int64_t step) {
             blocking([&] { self.add_summary(view_of(summary), step); });
           })
      .def("close", [](EventWriter& self) { blocking([&] { self.close(); }); });
  module.def("new_event_writer", [](const nb::bytes& folder, const nb::bytes& suffix) {
    return blocking(
        [&] { return std::make_shared<EventWriter>(path_of(folder), path_of(suffix)); });
  });
  module.def("shared_event_writer", [](const nb::bytes& folder) {
    return blocking([&] { return EventWriter::shared(path_of(folder)); });
  });
  module.def("close_shared_event_writers", [] { blocking(EventWriter::close_shared); });
  module.def("summary_destination", [](const nb::bytes& folder, const nb::bytes& suffix) {
    return std::shared_ptr<graph::Attachment>(
        std::make_shared<ops::SummaryDestination>(path_of(folder), path_of(suffix)));
  });
}

void bind_file_system(nb::module_& module) {
  bind_paths(module);
  bind_open_files(module);
  bind_record_files(module);
  bind_event_files(module);
}

const Area kFileSystemArea(bind_file_system);

}  // namespace
}  // namespace shardloop::python
