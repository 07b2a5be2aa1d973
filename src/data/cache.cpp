// Keeping a dataset's first complete pass. A pass that is given up part of the way keeps nothing.

#include <string>
#include <utility>

#include "data/items.h"
#include "io/paths.h"
#include "io/tensor_proto.h"
#include "io/whole_files.h"
#include "shardloop/file_system.h"

namespace shardloop {
namespace data {
namespace {

using Items = std::vector<Item>;

struct MemoryCache {
  std::mutex mutex;
  std::shared_ptr<const Items> items;
};

// Passes the input's elements on, and shows them to a subclass.
class CacheWriter : public Stream {
 public:
  CacheWriter(const Stage& input, const Scope& scope)
      : input_(input.open(scope)), left_(input.cardinality) {}

  bool next(Item& item, const Patience& patience) final {
    const bool more = pull(input_, item, patience);
    if (!std::exchange(writing_, false)) return more;
    // A failure to write leaves it off, so that a cache never has a gap.
    if (more) add(item);
    // Where the number is known, a reader need not ask for the end.
    const bool counted = left_ >= 0;
    if (more && counted) --left_;
    writing_ = more && (!counted || left_ > 0);
    if (!writing_) complete();
    return more;
  }

 private:
  virtual void add(const Item& item) = 0;
  virtual void complete() = 0;

  StreamPtr input_;
  std::int64_t left_;
  bool writing_ = true;
};

class MemoryWriter final : public CacheWriter {
 public:
  MemoryWriter(const Stage& input, const Scope& scope, std::shared_ptr<MemoryCache> cache)
      : CacheWriter(input, scope), cache_(std::move(cache)) {}

 private:
  void add(const Item& item) override { items_.push_back(item); }
  void complete() override {
    const std::lock_guard lock(cache_->mutex);
    if (cache_->items == nullptr) cache_->items = std::make_shared<const Items>(std::move(items_));
  }

  std::shared_ptr<MemoryCache> cache_;
  Items items_;
};

// The first record of a cache's file. Its first number is the version of the format.
std::string cache_heading(const Stage& input) {
  return fmt::format("shardloop cache 1, components: {}", input.specs.size());
}

// Then comes a TensorProto for each component of each element. The file gets its name once whole.
class CacheFileWriter final : public CacheWriter {
 public:
  CacheFileWriter(const Stage& input, const Scope& scope, std::string path)
      : CacheWriter(input, scope), path_(std::move(path)), temporary_(io::temporary_name(path_)) {
    std::unique_ptr<WritableFile> file = files().create(temporary_, WriteMode::kCreate);
    file_ = file.get();
    writer_.emplace(std::move(file)).write(cache_heading(input));
  }

  ~CacheFileWriter() override {
    writer_.reset();
    if (!published_) io::discard_file(temporary_);
  }

 private:
  void add(const Item& item) override {
    for (const Tensor& tensor : item) writer_->write(io::serialize_tensor(tensor));
  }

  void complete() override {
    writer_->flush();
    file_->sync();
    writer_->close();
    files().rename(temporary_, path_);
    published_ = true;
  }

  std::string path_;
  std::string temporary_;
  WritableFile* file_;
  std::optional<RecordWriter> writer_;
  bool published_ = false;
};

StreamPtr open_memory_cache(const Stage& input, const Scope& scope,
                            std::shared_ptr<MemoryCache> cache) {
  if (!scope.context->lasting || !input.captures.empty()) {
    const std::lock_guard lock(scope.instance->mutex);
    std::shared_ptr<void>& kept = scope.instance->kept[cache.get()];
    if (kept == nullptr) kept = std::make_shared<MemoryCache>();
    cache = std::static_pointer_cast<MemoryCache>(kept);
  }
  std::unique_lock lock(cache->mutex);
  std::shared_ptr<const Items> items = cache->items;
  lock.unlock();
  if (items == nullptr) return std::make_unique<MemoryWriter>(input, scope, std::move(cache));
  return stream_of([items, index = std::size_t{0}](Item& item, const Patience& patience) mutable {
    patience.check();
    if (index == items->size()) return false;
    item = (*items)[index++];
    return true;
  });
}

StreamPtr open_file_cache(const Stage& input, const Scope& scope, const std::string& path) {
  if (input.specs.empty()) invalid("elements without components cannot be cached in a file");
  if (!files().stat(path)) return std::make_unique<CacheFileWriter>(input, scope, path);
  RecordReader reader(path);
  if (reader.next() != cache_heading(input)) {
    invalid("{} is the cache of another dataset or a later release, or is none; delete it", path);
  }
  return stream_of([path, specs = input.specs, reader = std::move(reader), failed = false](
                       Item& item, const Patience& patience) mutable {
    patience.check();
    if (std::exchange(failed, true)) return false;
    item.clear();
    while (item.size() < specs.size()) {
      const std::optional<std::string_view> record = reader.next();
      if (!record) break;
      item.push_back(io::parse_tensor(*record));
    }
    if (item.empty()) return false;
    try {
      expect_fit(specs, item);
    } catch (const Error& error) {
      throw_with_context(error, path + " is the cache of another dataset; delete it");
    }
    failed = false;
    return true;
  });
}

}  // namespace
}  // namespace data

Dataset Dataset::cache(const std::optional<Operand>& path) const {
  data::StageBuilder builder(*this);
  const data::Argument name = builder.strings(path.value_or(data::text_scalar("")), "path");
  builder.stage.cardinality = cardinality();
  return builder.finish([input = builder.input, name,
                         cache = std::make_shared<data::MemoryCache>()](const data::Scope& scope) {
    const auto text = name.get(scope).item<std::string>();
    return text.empty() ? data::open_memory_cache(*input, scope, cache)
                        : data::open_file_cache(*input, scope, text + ".records");
  });
}

}  // namespace shardloop
