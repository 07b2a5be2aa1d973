#include "shardloop/records.h"

#include <gtest/gtest.h>

#include <random>
#include <string>

#include "checks.h"
#include "core/temp_folder.h"
#include "io/byte_stream.h"
#include "io/coding.h"
#include "shardloop/file_system.h"

namespace shardloop {
namespace {

constexpr Compression kEveryCompression[] = {Compression::kNone, Compression::kZlib,
                                             Compression::kGzip};

class Records : public testing::Test {
 protected:
  std::string stored(const Texts& records, Compression compression = Compression::kNone) const {
    files().create(path, WriteMode::kAppend);
    files().remove(path);  // Some file systems flush a file that is overwritten.
    RecordWriter writer(path, compression);
    for (const std::string& record : records) writer.write(record);
    writer.close();
    return read_file(path);
  }

  Texts records_in(std::string_view bytes, Compression compression = Compression::kNone) const {
    RecordReader reader(folder.write(kName, bytes), compression);
    Texts records;
    while (const auto record = reader.next()) records.emplace_back(*record);
    return records;
  }

  testing::AssertionResult lost(std::string_view bytes, Texts fragments,
                                Compression compression = Compression::kNone) const {
    fragments.push_back(path);
    return fails(ErrorCode::kDataLoss, fragments, [&] { records_in(bytes, compression); });
  }

  static constexpr const char* kName = "récords 1";
  TempFolder folder;
  std::string path = folder.path() / kName;
};

TEST_F(Records, RoundTripAtEverySize) {
  std::mt19937 bits(1);
  Texts records = {""};
  constexpr std::size_t kFits = io::ByteStream::kLookahead - 16;
  for (const std::size_t size : {kFits - 1, kFits, kFits + 1, 3 * kFits}) {
    for (const std::size_t length : {size, bits() % 300, size}) {
      std::string& record = records.emplace_back(length, '\0');
      for (std::size_t i = 0; i < length; i += 7) record[i] = static_cast<char>(bits());
    }
  }
  for (const Compression compression : kEveryCompression) {
    EXPECT_TRUE(records_in(stored(records, compression), compression) == records);
    EXPECT_EQ(records_in(stored({}, compression), compression), Texts{});
    EXPECT_EQ(records_in("", compression), Texts{});
  }
}

TEST_F(Records, EveryCutAndEveryFlippedByteIsPlaced) {
  const std::string bytes = stored({"first", "second"});
  constexpr std::size_t kSecond = 21;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    const std::string where = i < kSecond ? "record 0 at offset 0" : "record 1 at offset 21";
    std::string flipped = bytes;
    flipped[i] ^= 0x10;
    const bool in_header = (i < kSecond ? i : i - kSecond) < 12;
    EXPECT_TRUE(lost(flipped, {where, in_header ? "its length does not" : "data does not"})) << i;
    if (i == 0 || i == kSecond) continue;
    EXPECT_TRUE(lost(bytes.substr(0, i), {where, "truncated"})) << i;
  }
}

TEST_F(Records, CompressedDataMustBeWhole) {
  for (const Compression compression : {Compression::kZlib, Compression::kGzip}) {
    std::string bytes = stored({"first", "second"}, compression);
    for (std::size_t i = 2; i < bytes.size(); ++i) {
      EXPECT_TRUE(lost(bytes.substr(0, i), {"compressed data is truncated"}, compression)) << i;
    }
    EXPECT_TRUE(lost(bytes + "junk", {"record 2", "extra bytes"}, compression));
    bytes[bytes.size() - (compression == Compression::kGzip ? 5 : 1)] ^= 1;
    EXPECT_TRUE(lost(bytes, {"record 2", "corrupt", "checksum"}, compression));
  }
}

TEST_F(Records, TheWrongCompressionIsNamed) {
  const Texts names = {R"("")", "ZLIB", "GZIP"};
  for (const Compression written : kEveryCompression) {
    for (const Compression read : kEveryCompression) {
      if (read == written) continue;
      EXPECT_TRUE(lost(stored({"x"}, written), {names[static_cast<int>(written)]}, read));
    }
  }
  EXPECT_TRUE(lost("<!DOCTYPE html><html>", {"failed download"}));
}

TEST_F(Records, AClaimedLengthAllocatesNothing) {
  const auto claiming = [](std::uint64_t length) {
    std::string header;
    io::append_fixed(header, length);
    io::append_fixed(header, io::mask_crc(io::crc32c(header)));
    return header + "abc";
  };
  EXPECT_TRUE(lost(claiming(kMaxRecordBytes), {"truncated", "found 3"}));
  EXPECT_TRUE(lost(claiming(UINT64_MAX), {"beyond the limit"}));
}

TEST_F(Records, AGrowingFileReadsOn) {
  for (const std::string& record : Texts{"small", std::string(100'000, 'x')}) {
    const std::string bytes = stored({record});
    write_file(path, bytes.substr(0, bytes.size() - 2));
    RecordReader reader(path);
    for (int attempt = 0; attempt < 2; ++attempt) EXPECT_THROW(reader.next(), DataLossError);
    EXPECT_TRUE(reader.truncated());
    files().create(path, WriteMode::kAppend)->write(bytes.substr(bytes.size() - 2));
    EXPECT_TRUE(reader.next() == record);
    EXPECT_FALSE(reader.next());
    files().create(path, WriteMode::kAppend)->write(bytes);
    EXPECT_TRUE(reader.next() == record);
  }
}

TEST_F(Records, BadSettingsKeepTheOldFile) {
  const std::string bytes = stored({"kept"});
  EXPECT_TRUE(refuses({"level"}, [&] { RecordWriter(path, Compression::kGzip, {.level = 10}); }));
  EXPECT_EQ(read_file(path), bytes);
}

TEST(SerializeExample, GivesTensorFlowsBytesInOrderOfName) {
  using namespace std::string_literals;
  EXPECT_EQ(
      serialize_example(
          {{"c", Texts{"x"}}, {"b", std::vector{1.0F}}, {"a", std::vector<std::int64_t>{1, 300}}}),
      "\n\x29"
      "\n\x0c\n\x01"
      "a\x12\x07\x1a\x05\n\x03\x01\xac\x02"
      "\n\x0d\n\x01"
      "b\x12\x08\x12\x06\n\x04\0\0\x80\x3f"
      "\n\x0a\n\x01"
      "c\x12\x05\n\x03\n\x01x"s);
}

}  // namespace
}  // namespace shardloop
