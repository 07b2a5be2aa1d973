#include "io/sorted_table.h"

#include <snappy.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "core/errors.h"
#include "io/coding.h"

namespace shardloop::io {
namespace {

constexpr std::uint64_t kTableMagic = 0xdb4775248b80fb57U;
constexpr std::size_t kFooterHandleBytes = 40;
constexpr std::size_t kTableFooterBytes = kFooterHandleBytes + sizeof(kTableMagic);
constexpr std::size_t kBlockTrailerBytes = 5;
constexpr char kPlainBlock = 0;
constexpr char kSnappyBlock = 1;

class TableBlockBuilder {
 public:
  /// Every `interval`th key is written whole, so that a reader can search among those.
  explicit TableBlockBuilder(int interval) : interval_(interval) {}

  void add(std::string_view key, std::string_view value) {
    std::size_t shared = 0;
    if (count_ % interval_ != 0) {
      shared = std::ranges::mismatch(key, last_key_).in1 - key.begin();
    } else if (count_ > 0) {
      restarts_.push_back(static_cast<std::uint32_t>(bytes_.size()));
    }
    for (const std::size_t length : {shared, key.size() - shared, value.size()}) {
      append_varint(bytes_, length);
    }
    bytes_.append(key.substr(shared)).append(value);
    last_key_ = key;
    ++count_;
  }

  std::size_t size() const { return bytes_.size(); }

  /// Appends the block to `file`, starts afresh, and gives the block's handle.
  std::string finish(std::string& file, bool compress) {
    for (const std::uint32_t restart : restarts_) append_fixed(bytes_, restart);
    append_fixed(bytes_, static_cast<std::uint32_t>(restarts_.size()));
    std::string stored = bytes_;
    if (compress) snappy::Compress(bytes_.data(), bytes_.size(), &stored);
    std::string handle;
    append_varint(handle, file.size());
    append_varint(handle, stored.size());
    stored.push_back(compress ? kSnappyBlock : kPlainBlock);
    append_fixed(file.append(stored), mask_crc(crc32c(stored)));
    *this = TableBlockBuilder(interval_);
    return handle;
  }

 private:
  int interval_;
  int count_ = 0;
  std::string bytes_;
  std::string last_key_;
  std::vector<std::uint32_t> restarts_{0};
};

using TableEntries = std::vector<std::pair<std::string, std::string>>;

class TableDecoder {
 public:
  // Shared prefixes and compression let a few bytes stand for many, so the total is rationed.
  explicit TableDecoder(std::string_view blocks)
      : blocks_(blocks),
        allowance_(std::min<std::uint64_t>(kMaxTableBytes, 256 * blocks.size() + (1U << 20U))) {}

  /// Takes a handle off the front of `handle`, and gives the entries of its block.
  TableEntries read(std::string_view& handle) {
    const std::string block = contents(handle);
    constexpr std::size_t kWord = sizeof(std::uint32_t);
    if (block.size() < kWord) damaged("is too short");
    const std::uint64_t restarts = load_fixed<std::uint32_t>(&block[block.size() - kWord]);
    if ((restarts + 1) * kWord > block.size()) damaged("is too short for its restart points");
    std::string_view rest(block.data(), block.size() - (restarts + 1) * kWord);
    TableEntries entries;
    std::string key;
    while (!rest.empty()) {
      const auto shared = take_varint(rest);
      const auto own = take_varint(rest);
      const auto value = take_varint(rest);
      if (!shared || !own || !value || *shared > key.size() || *own > rest.size() ||
          *value > rest.size() - *own) {
        damaged("has an entry that does not fit");
      }
      spend(*shared + sizeof(TableEntries::value_type));
      key.resize(*shared);
      entries.emplace_back(key.append(rest.substr(0, *own)), rest.substr(*own, *value));
      rest.remove_prefix(*own + *value);
    }
    return entries;
  }

  [[noreturn]] void damaged(std::string_view fault) const {
    fail(ErrorCode::kDataLoss, "the block at offset {} {}", offset_, fault);
  }

 private:
  std::string contents(std::string_view& handle) {
    const auto offset = take_varint(handle);
    const auto size = take_varint(handle);
    if (!offset || !size) fail(ErrorCode::kDataLoss, "the place of a block cannot be read");
    offset_ = *offset;
    if (offset_ > blocks_.size() || *size > blocks_.size() - offset_ ||
        blocks_.size() - offset_ - *size < kBlockTrailerBytes) {
      damaged("runs past the end of the file");
    }
    const std::string_view typed = blocks_.substr(offset_, *size + 1);
    if (mask_crc(crc32c(typed)) != load_fixed<std::uint32_t>(&blocks_[offset_ + typed.size()])) {
      damaged("has a bad checksum");
    }
    spend(*size);
    if (typed.back() == kPlainBlock) return std::string(typed.substr(0, *size));
    if (typed.back() != kSnappyBlock) damaged("has an unknown compression");
    std::size_t length = 0;
    const char* const packed = typed.data();
    if (!snappy::GetUncompressedLength(packed, *size, &length)) damaged("does not unpack");
    spend(length);
    std::string block;
    if (!snappy::Uncompress(packed, *size, &block)) damaged("does not unpack");
    return block;
  }

  void spend(std::uint64_t bytes) {
    if (bytes > allowance_) damaged("unpacks to more than a file of this size may");
    allowance_ -= bytes;
  }

  std::string_view blocks_;
  std::uint64_t allowance_;
  std::uint64_t offset_ = 0;
};

}  // namespace

std::string encode_table(const SortedTable& table, const TableOptions& options) {
  constexpr int kRestartInterval = 16;
  std::string file;
  TableBlockBuilder data(kRestartInterval);
  TableBlockBuilder index(1);
  for (const auto& [key, value] : table) {
    data.add(key, value);
    if (data.size() >= options.block_bytes || &key == &table.rbegin()->first) {
      index.add(key, data.finish(file, options.snappy));
    }
  }
  // The first handle is that of the filters, of which there are none.
  std::string footer = TableBlockBuilder(1).finish(file, false);
  footer += index.finish(file, options.snappy);
  footer.resize(kFooterHandleBytes);
  append_fixed(footer, kTableMagic);
  file += footer;
  if (file.size() > kMaxTableBytes) {
    invalid("an index of {} bytes is beyond the limit of {}", file.size(), kMaxTableBytes);
  }
  return file;
}

SortedTable decode_table(std::string_view bytes) {
  if (bytes.size() < kTableFooterBytes ||
      load_fixed<std::uint64_t>(&bytes[bytes.size() - sizeof(kTableMagic)]) != kTableMagic) {
    fail(ErrorCode::kDataLoss, "it is truncated at offset {}, or is no index: it lacks the footer",
         bytes.size());
  }
  std::string_view footer = bytes.substr(bytes.size() - kTableFooterBytes, kFooterHandleBytes);
  TableDecoder decoder(bytes.substr(0, bytes.size() - kTableFooterBytes));
  decoder.read(footer);
  SortedTable table;
  for (const auto& block : decoder.read(footer)) {
    std::string_view handle = block.second;
    for (auto& [key, value] : decoder.read(handle)) {
      if (!table.empty() && key <= table.rbegin()->first) decoder.damaged("is out of order");
      table.emplace_hint(table.end(), std::move(key), std::move(value));
    }
  }
  return table;
}

}  // namespace shardloop::io
