// Datasets that read files.

#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include "data/items.h"
#include "io/compression.h"
#include "io/fixed_length_reader.h"
#include "io/line_reader.h"
#include "shardloop/file_system.h"

namespace shardloop {
namespace data {
namespace {

// `open(path, compression, scope)` gives a reader.
template <class Open>
Dataset file_dataset(StageBuilder& builder, const Operand& paths,
                     const std::optional<Operand>& compression, const Open& open) {
  const Argument names = builder.strings(paths, "paths");
  const Argument kind = builder.strings(compression.value_or(text_scalar("")), "compression");
  if (kind.constant.has_value()) io::compression_named(kind.constant.item<std::string>());
  builder.stage.specs = {{DType::kString, {}}};
  return builder.finish([=](const Scope& scope) {
    const Compression how = io::compression_named(kind.get(scope).item<std::string>());
    using Reader = decltype(open(std::string(), how, scope));
    return stream_of(
        [=, all = names.get(scope), index = std::int64_t{0}, reader = std::optional<Reader>()](
            Item& item, const Patience& patience) mutable {
          for (;; reader.reset()) {
            patience.check();
            try {
              if (!reader) {
                if (index == all.size()) return false;
                reader.emplace(open(std::as_const(all).data<std::string>()[index++], how, scope));
              }
              if (const std::optional<std::string_view> text = reader->next()) {
                item.clear();
                item.push_back(text_scalar(*text));
                return true;
              }
            } catch (const Error&) {
              reader.reset();
              throw;
            }
          }
        });
  });
}

}  // namespace
}  // namespace data

using data::Scope;

Dataset Dataset::matching_files(const Operand& patterns) {
  data::StageBuilder builder;
  const data::Argument given = builder.strings(patterns, "patterns");
  builder.stage.specs = {{DType::kString, {}}};
  return builder.finish([given](const Scope& scope) {
    std::multiset<std::string> paths;
    for (const std::string& pattern : given.get(scope).data<std::string>()) {
      for (std::string& path : glob(pattern)) paths.insert(std::move(path));
    }
    if (paths.empty()) invalid("No files matched pattern: {}", to_string(given.get(scope)));
    return data::stream_of(
        [paths = std::move(paths)](data::Item& item, const data::Patience& patience) mutable {
          patience.check();
          if (paths.empty()) return false;
          item = {data::text_scalar(paths.extract(paths.begin()).value())};
          return true;
        });
  });
}

Dataset Dataset::records(const Operand& paths, const std::optional<Operand>& compression) {
  data::StageBuilder builder;
  return data::file_dataset(builder, paths, compression,
                            [](const std::string& path, Compression how, const Scope&) {
                              return RecordReader(path, how);
                            });
}

Dataset Dataset::lines(const Operand& paths, const std::optional<Operand>& compression) {
  data::StageBuilder builder;
  return data::file_dataset(builder, paths, compression,
                            [](const std::string& path, Compression how, const Scope&) {
                              return io::LineReader(path, how);
                            });
}

Dataset Dataset::fixed_length_records(const Operand& paths, const RecordLayout& layout,
                                      const std::optional<Operand>& compression) {
  data::StageBuilder builder;
  const data::Count record = builder.count(layout.record_bytes, "record_bytes", 1);
  const data::Count header = builder.count(layout.header_bytes, "header_bytes", 0);
  const data::Count footer = builder.count(layout.footer_bytes, "footer_bytes", 0);
  const auto open = [=](const std::string& path, Compression how, const Scope& scope) {
    if (std::cmp_greater(std::max(record.get(scope), footer.get(scope)), kMaxRecordBytes)) {
      invalid("a record or footer has at most {} bytes", kMaxRecordBytes);
    }
    return io::FixedLengthReader(path, how,
                                 {record.get(scope), header.get(scope), footer.get(scope)});
  };
  return data::file_dataset(builder, paths, compression, open);
}

}  // namespace shardloop
