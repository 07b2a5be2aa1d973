#include <algorithm>
#include <set>

#include "core/dtypes.h"
#include "core/tensors.h"
#include "io/bundle_data.h"
#include "io/checkpoint_files.h"
#include "io/coding.h"
#include "io/nearest_names.h"
#include "io/sorted_table.h"
#include "shardloop/checkpoint.h"

namespace shardloop {
namespace {

std::unique_ptr<ReadableFile> open_if_present(const std::string& path) {
  try {
    return files().open(path);
  } catch (const NotFoundError&) {
    return nullptr;
  }
}

// A prefix may have the name of a folder, or end in a slash.
std::string prefix_meant_by(const std::string& path) {
  if (checkpoint_exists(path)) return path;
  const auto state = is_folder(path) ? read_checkpoint_state(path) : std::nullopt;
  if (!state) io::fail_without_checkpoint(path);
  if (!checkpoint_exists(state->latest)) io::fail_without_checkpoint(state->latest);
  return state->latest;
}

io::BundleIndex read_index_file(const std::string& path, const ReadableFile& file) {
  const std::uint64_t size = file.size().value_or(0);
  if (size > io::kMaxTableBytes) {
    fail(ErrorCode::kDataLoss, "{}: an index has at most {} bytes, not {}", path,
         io::kMaxTableBytes, size);
  }
  std::string bytes(size, '\0');
  bytes.resize(file.read_at(0, io::writable_bytes(bytes)));
  try {
    return io::decode_index(bytes);
  } catch (const Error& error) {
    throw_with_context(error, path);
  }
}

}  // namespace

class CheckpointReader::Bundle {
 public:
  explicit Bundle(const std::string& path) : prefix_(prefix_meant_by(path)) {
    const std::string usual = io::index_path(prefix_);
    const std::unique_ptr<ReadableFile> next = open_if_present(usual + io::kNextEnding);
    is_next_ = next != nullptr;
    index_ = is_next_ ? read_index_file(usual + io::kNextEnding, *next)
                      : read_index_file(usual, *files().open(usual));
    // Once open, they outlast a trainer that deletes them. But a process may open only so many.
    constexpr int kMostKeptOpen = 32;
    for (int shard = 0; shard < std::min(index_.shards, kMostKeptOpen); ++shard) {
      kept_.push_back(open_shard(shard));
    }
  }

  const std::string& prefix() const { return prefix_; }
  const io::BundleIndex& index() const { return index_; }

  /// Adds what has to be read for `target`, once it is sure that the files hold all of that.
  void plan(const std::string& key, const io::PieceTarget& target,
            std::map<const io::BundlePiece*, io::PieceRead>& reads,
            std::map<int, io::DataFile>& opened) const {
    const io::BundleTensor& stored = index_.tensors.at(key);
    std::int64_t found = 0;
    for (const io::BundlePiece& piece : stored.pieces) {
      const std::int64_t shared = piece.extents.overlap(target.extents);
      if (shared == 0) continue;
      found += shared;
      if (!reads.contains(&piece)) {
        if (!opened.contains(piece.shard)) opened[piece.shard] = data_file(piece.shard);
        (reads[&piece] = {key, stored.dtype, &piece, opened[piece.shard]}).expect_in_file();
      }
      reads[&piece].targets.push_back(target);
    }
    if (found != Shape(target.extents.size).elements()) {
      fail(ErrorCode::kNotFound, "{}: it holds only some parts of {}, and not all of {} at {}",
           prefix_, key, to_string(target.extents.size), to_string(target.extents.start));
    }
  }

 private:
  io::DataFile open_shard(int shard) const {
    const std::string path = io::data_path(prefix_, shard, index_.shards);
    if (auto next = is_next_ ? open_if_present(path + io::kNextEnding) : nullptr) {
      return {path + io::kNextEnding, std::move(next)};
    }
    return {path, open_if_present(path)};
  }

  io::DataFile data_file(int shard) const {
    io::DataFile data = shard < std::ssize(kept_) ? kept_[shard] : open_shard(shard);
    if (data.file != nullptr) return data;
    fail(ErrorCode::kNotFound, "{}: this data file of the checkpoint is missing", data.path);
  }

  std::string prefix_;
  bool is_next_ = false;
  io::BundleIndex index_;
  std::vector<io::DataFile> kept_;
};

CheckpointReader::CheckpointReader(const std::string& path)
    : bundle_(std::make_shared<const Bundle>(path)) {}

const std::string& CheckpointReader::prefix() const { return bundle_->prefix(); }

std::vector<StoredTensor> CheckpointReader::list() const {
  std::vector<StoredTensor> all;
  for (const auto& [key, stored] : bundle_->index().tensors) {
    all.push_back({key, stored.dtype, stored.shape});
  }
  return all;
}

std::optional<StoredTensor> CheckpointReader::find(const std::string& key) const {
  const auto found = bundle_->index().tensors.find(key);
  if (found == bundle_->index().tensors.end()) return std::nullopt;
  return StoredTensor{key, found->second.dtype, found->second.shape};
}

std::map<std::string, std::int64_t> CheckpointReader::counters() const {
  return bundle_->index().counters;
}

Tensor CheckpointReader::read(const std::string& key) const {
  const StoredTensor stored = find(key).value_or(StoredTensor{key});
  expect({stored});
  if (!dtype_of_number(static_cast<int>(stored.dtype))) {
    fail(ErrorCode::kUnimplemented, "{}: {} has type number {}, which no tensor here can hold",
         prefix(), key, static_cast<int>(stored.dtype));
  }
  // Nothing is allocated for a size that the files do not bear out.
  std::map<const io::BundlePiece*, io::PieceRead> reads;
  std::map<int, io::DataFile> opened;
  bundle_->plan(key, {nullptr, io::Extents::whole(stored.shape)}, reads, opened);
  Tensor tensor = uninitialized_tensor(stored.dtype, stored.shape);
  read_into({{key, tensor}});
  return tensor;
}

void CheckpointReader::expect(const std::vector<StoredTensor>& wanted, bool reshape) const {
  std::set<std::string> missing;
  std::set<std::string> unfit;
  for (const StoredTensor& tensor : wanted) {
    const std::optional<StoredTensor> stored = find(tensor.key);
    if (!stored) {
      missing.insert(tensor.key);
    } else if (stored->dtype != tensor.dtype ||
               (reshape ? stored->shape.elements() != tensor.shape.elements()
                        : !stored->shape.is_compatible_with(tensor.shape))) {
      unfit.insert(fmt::format("\n  {} is stored as {}{}, but is wanted as {}{}", tensor.key,
                               stored->dtype, stored->shape, tensor.dtype, tensor.shape));
    }
  }
  if (missing.empty() && unfit.empty()) return;

  // A key that nothing asks for is the likelier to have been meant.
  std::map<std::string_view, bool> is_spare;
  for (const auto& entry : bundle_->index().tensors) is_spare[entry.first] = true;
  for (const StoredTensor& tensor : wanted) {
    if (!missing.contains(tensor.key)) is_spare[tensor.key] = false;
  }
  const bool any_spare = std::ranges::any_of(is_spare, [](auto& entry) { return entry.second; });
  io::NearestNames candidates;
  for (const auto& [key, spare] : is_spare) {
    if (spare || !any_spare) candidates.add(std::string(key));
  }
  std::int64_t comparisons = 2'000'000;
  std::string faults;
  for (const std::string& key : missing) {
    faults += fmt::format("\n  Key {} not found in checkpoint", key);
    comparisons -= std::ssize(is_spare);
    if (comparisons < 0) continue;
    const char* separator = "; nearest: ";
    for (const std::string& near : candidates.to(key)) {
      faults += std::exchange(separator, ", ") + near;
    }
  }
  for (const std::string& line : unfit) faults += line;
  fail(missing.empty() ? ErrorCode::kInvalidArgument : ErrorCode::kNotFound,
       "{}: the checkpoint does not have what is wanted ({} missing, {} of another shape or "
       "type):{}",
       prefix(), missing.size(), unfit.size(), faults);
}

void CheckpointReader::read_into(std::vector<KeyedTensor> tensors,
                                 const CheckpointReadOptions& options) const {
  std::vector<StoredTensor> wanted;
  std::vector<StoredTensor> partly_wanted;
  for (const KeyedTensor& keyed : tensors) {
    const Shape& shape = keyed.part ? keyed.part->whole : keyed.tensor.shape();
    wanted.push_back({keyed.key, keyed.tensor.dtype(), shape});
    if (keyed.part) partly_wanted.push_back(wanted.back());
  }
  expect(wanted, options.reshape);
  expect(partly_wanted);

  std::map<const io::BundlePiece*, io::PieceRead> by_piece;
  std::map<int, io::DataFile> opened;
  for (KeyedTensor& keyed : tensors) {
    io::Extents extents = io::Extents::of(keyed);
    if (!keyed.part) extents = io::Extents::whole(find(keyed.key)->shape);
    bundle_->plan(keyed.key, {keyed.tensor.bytes(), std::move(extents)}, by_piece, opened);
  }
  std::vector<io::PieceRead> reads;
  reads.reserve(by_piece.size());
  for (auto& entry : by_piece) reads.push_back(std::move(entry.second));
  std::ranges::sort(reads, {}, [](const io::PieceRead& read) {
    return std::pair(read.piece->shard, read.piece->offset);
  });
  if (options.verify_first) io::read_pieces(reads, false, options.stop);
  io::read_pieces(reads, true, options.stop);
}

}  // namespace shardloop
