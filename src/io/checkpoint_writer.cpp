#include <algorithm>
#include <memory>

#include "core/errors.h"
#include "core/pause.h"
#include "io/bundle_index.h"
#include "io/checkpoint_files.h"
#include "io/coding.h"
#include "io/paths.h"
#include "io/whole_files.h"
#include "shardloop/checkpoint.h"
#include "shardloop/file_system.h"

namespace shardloop {
namespace {

// Writes pieces one after another into a data file.
class ShardWriter {
 public:
  ShardWriter(const std::string& path, const std::stop_token& stop)
      : file_(files().create(path, WriteMode::kCreate)), stop_(stop) {}

  void add(const Tensor& tensor, io::BundlePiece& piece) {
    piece.offset = size_;
    crc_ = 0;
    if (tensor.dtype() == DType::kString) {
      add_strings(tensor.data<std::string>());
    } else {
      add_bytes(io::as_text(tensor.bytes(), tensor.size() * size_of(tensor.dtype())));
    }
    piece.bytes = size_ - piece.offset;
    piece.masked_crc = io::mask_crc(crc_);
  }

  void finish() {
    file_->sync();
    file_->close();
  }

 private:
  void add_bytes(std::string_view bytes) {
    // Small enough that the checksum leaves it in the cache for the write.
    constexpr std::size_t kChunk = std::size_t{512} << 10U;
    for (std::size_t done = 0; done < bytes.size(); done += kChunk) {
      check_stop(stop_, "saving");
      const std::string_view chunk = bytes.substr(done, kChunk);
      crc_ = io::crc32c(chunk, crc_);
      file_->write(chunk);
    }
    size_ += std::ssize(bytes);
  }

  void add_strings(std::span<const std::string> strings) {
    std::string lengths;
    for (const std::string& text : strings) {
      io::append_varint(lengths, text.size());
      crc_ = io::crc_of_length(text.size(), crc_);
    }
    file_->write(lengths);
    size_ += std::ssize(lengths);
    const std::uint32_t check = io::mask_crc(crc_);
    add_bytes(io::as_text(&check, sizeof(check)));
    for (const std::string& text : strings) add_bytes(text);
  }

  std::unique_ptr<WritableFile> file_;
  const std::stop_token& stop_;
  std::int64_t size_ = 0;
  std::uint32_t crc_ = 0;
};

// An index with a piece for each tensor, in their order, but without places.
io::BundleIndex plan_index(const std::vector<KeyedTensor>& tensors) {
  io::BundleIndex index;
  for (const KeyedTensor& keyed : tensors) {
    if (keyed.key.empty() || keyed.key[0] == '\0') {
      invalid("a checkpoint's key cannot be empty, or begin with a zero byte");
    }
    io::Extents extents = io::Extents::of(keyed);
    const Shape& shape = keyed.part ? keyed.part->whole : keyed.tensor.shape();
    io::BundleTensor& stored = index.tensors[keyed.key];
    if (!stored.pieces.empty() &&
        (!keyed.part || stored.dtype != keyed.tensor.dtype() || stored.shape != shape)) {
      invalid("two tensors have the key {}, and are not parts of one", keyed.key);
    }
    stored.dtype = keyed.tensor.dtype();
    stored.shape = shape;
    stored.pieces.push_back({std::move(extents)});
  }
  for (const auto& [key, stored] : index.tensors) {
    if (stored.pieces.size() > io::kMaxTensorParts) {
      invalid("{} has {} parts, and the limit is {}", key, stored.pieces.size(),
              io::kMaxTensorParts);
    }
    if (stored.pieces_overlap()) invalid("the parts of {} overlap", key);
  }
  return index;
}

struct PendingPiece {
  const Tensor* tensor;
  io::BundlePiece* piece;
};

// Gives each piece, in turn, to the shard that has least.
std::vector<std::vector<PendingPiece>> deal_pieces(const std::vector<KeyedTensor>& tensors,
                                                   io::BundleIndex& index) {
  std::vector<std::vector<PendingPiece>> shards(index.shards);
  std::vector<std::size_t> loads(index.shards);
  std::map<std::string_view, int> taken;
  for (const KeyedTensor& keyed : tensors) {
    io::BundlePiece& piece = index.tensors[keyed.key].pieces[taken[keyed.key]++];
    piece.shard = static_cast<int>(std::ranges::min_element(loads) - loads.begin());
    loads[piece.shard] += keyed.tensor.size() * size_of(keyed.tensor.dtype());
    shards[piece.shard].push_back({&keyed.tensor, &piece});
  }
  return shards;
}

}  // namespace

void write_checkpoint(const std::string& prefix, const std::vector<KeyedTensor>& tensors,
                      const CheckpointWriteOptions& options) {
  if (options.shards < 1 || options.shards > io::kMaxShards) {
    invalid("a checkpoint has 1 to {} data files, not {}", io::kMaxShards, options.shards);
  }
  io::BundleIndex index = plan_index(tensors);
  index.shards = options.shards;
  index.counters = options.counters;
  files().make_folders(io::folder_of(prefix));
  io::remove_abandoned_files(io::folder_of(prefix));

  std::vector<std::string> data;
  const std::string temporary_index = io::temporary_name(io::index_path(prefix));
  try {
    for (const std::vector<PendingPiece>& shard : deal_pieces(tensors, index)) {
      const std::string path = io::data_path(prefix, static_cast<int>(data.size()), index.shards);
      ShardWriter writer(data.emplace_back(io::temporary_name(path)), options.stop);
      for (const PendingPiece& pending : shard) writer.add(*pending.tensor, *pending.piece);
      writer.finish();
    }
    const auto file = files().create(temporary_index, WriteMode::kCreate);
    file->write(io::encode_index(index));
    file->sync();
    file->close();
    io::publish_checkpoint(prefix, data, temporary_index);
  } catch (...) {
    std::ranges::for_each(data, io::discard_file);
    io::discard_file(temporary_index);
    throw;
  }
}

}  // namespace shardloop
