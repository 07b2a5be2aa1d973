#include "shardloop/idx.h"

#include <gtest/gtest.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <unistd.h>
#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <array>
#include <bit>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "../core/temp_folder.h"
#include "core/errors.h"
#include "core/memory.h"
#include "core/tensors.h"

namespace shardloop {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

constexpr char kUnsignedByte = 0x08;
constexpr std::int64_t kMaxSize = 0xffffffff;

std::string big_endian(std::uint64_t bits, int bytes) {
  std::string text;
  for (int i = bytes - 1; i >= 0; --i) text += static_cast<char>(bits >> (8 * i));
  return text;
}

std::string header(char type, const Dims& dims) {
  std::string text = {0, 0, type, static_cast<char>(dims.size())};
  for (const std::int64_t size : dims) text += big_endian(size, 4);
  return text;
}

std::string noise(std::int64_t count) {
  std::mt19937 random(count);
  std::string text(count, 0);
  for (char& byte : text) byte = static_cast<char>(random());
  return text;
}

std::string byte_idx(const Dims& dims) {
  return header(kUnsignedByte, dims) + noise(Shape(dims).elements());
}

std::string gzip(const std::string& plain) {
  z_stream zlib = {};
  deflateInit2(&zlib, Z_BEST_SPEED, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&zlib, plain.size()), 0);
  zlib.next_in = reinterpret_cast<const Bytef*>(plain.data());
  zlib.avail_in = plain.size();
  zlib.next_out = reinterpret_cast<Bytef*>(packed.data());
  zlib.avail_out = packed.size();
  EXPECT_EQ(deflate(&zlib, Z_FINISH), Z_STREAM_END);
  packed.resize(zlib.total_out);
  deflateEnd(&zlib);
  return packed;
}

std::string bytes_of(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.bytes()), tensor.size() * size_of(tensor.dtype())};
}

// Whether `read(path)` throws an error of that code, which begins with `blamed` and gives `cause`.
template <class Read>
testing::AssertionResult fails(const Read& read, const fs::path& path, const fs::path& blamed,
                               ErrorCode code, std::string_view cause) {
  try {
    read(path);
  } catch (const Error& error) {
    const std::string_view message = error.what();
    const bool right = error.code() == code && message.starts_with(blamed.native() + ": ") &&
                       message.find(cause) != std::string_view::npos;
    return testing::AssertionResult(right) << static_cast<int>(error.code()) << ", " << message;
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

class IdxTest : public testing::Test {
 protected:
  Tensor read(const std::string& contents) const {
    return read_idx(folder.write("data", contents));
  }

  testing::AssertionResult refuses(const std::string& contents, std::string_view cause) const {
    const fs::path path = folder.write("data", contents);
    return fails(read_idx, path, path, ErrorCode::kDataLoss, cause);
  }

  // Random bits include NaNs with payloads, which must survive too.
  template <class Stored, class Held, class Bits>
  void check_round_trips(char type) const {
    std::mt19937_64 random(type);
    for (int trial = 0; trial < 30; ++trial) {
      Dims dims(random() % 5);
      for (std::int64_t& size : dims) size = static_cast<std::int64_t>(random() % 8);
      Tensor expected(kDTypeOf<Held>, dims);
      std::string contents = header(type, dims);
      for (Held& element : expected.data<Held>()) {
        const auto bits = static_cast<Bits>(random());
        element = Held{std::bit_cast<Stored>(bits)};
        contents += big_endian(bits, sizeof(Bits));
      }
      for (int layers = 0; layers <= 2; ++layers, contents = gzip(contents)) {
        EXPECT_TRUE(identical(read(contents), expected)) << to_string(expected) << layers;
      }
    }
  }

  TempFolder folder;
};

TEST_F(IdxTest, ReadsKnownBytes) {
  EXPECT_EQ(to_string(read("\0\0\x08\x02\0\0\0\x01\0\0\0\x02\x07\xff"s)), "uint8[1,2] {7, 255}");
  EXPECT_EQ(to_string(read("\0\0\x09\x01\0\0\0\x02\x7f\x80"s)), "int32[2] {127, -128}");
  EXPECT_EQ(to_string(read("\0\0\x0b\0\xff\x01"s)), "int32[] {-255}");
  EXPECT_EQ(to_string(read("\0\0\x0c\0\0\x01\0\x02"s)), "int32[] {65538}");
  EXPECT_EQ(to_string(read("\0\0\x0d\0\xc0\x20\0\0"s)), "float32[] {-2.5}");
  EXPECT_EQ(to_string(read("\0\0\x0e\0\x3f\xf8\0\0\0\0\0\0"s)), "float64[] {1.5}");
}

TEST_F(IdxTest, RoundTripsEveryTypePlainAndGzipped) {
  check_round_trips<std::uint8_t, std::uint8_t, std::uint8_t>(0x08);
  check_round_trips<std::int8_t, std::int32_t, std::uint8_t>(0x09);
  check_round_trips<std::int16_t, std::int32_t, std::uint16_t>(0x0b);
  check_round_trips<std::int32_t, std::int32_t, std::uint32_t>(0x0c);
  check_round_trips<float, float, std::uint32_t>(0x0d);
  check_round_trips<double, double, std::uint64_t>(0x0e);
}

TEST_F(IdxTest, ReadsSizesAroundTheLookahead) {
  for (std::int64_t size = 65490; size < 65540; ++size) {
    EXPECT_TRUE(bytes_of(read(byte_idx({size}))) == noise(size)) << size;
    EXPECT_TRUE(bytes_of(read(gzip(byte_idx({size})))) == noise(size)) << size;
  }
}

TEST_F(IdxTest, GrowsForDataThatCompressesWell) {
  std::string data(5'000'000, 0);
  for (std::size_t i = 0; i < data.size(); ++i) data[i] = static_cast<char>(i / 30'000);
  EXPECT_TRUE(bytes_of(read(gzip(header(kUnsignedByte, {5'000'000}) + data))) == data);
}

TEST_F(IdxTest, ReadsGzipMembersInARow) {
  const std::string contents = byte_idx({20});
  for (std::size_t cut = 0; cut <= contents.size(); ++cut) {
    EXPECT_EQ(bytes_of(read(gzip(contents.substr(0, cut)) + gzip(contents.substr(cut)))),
              noise(20));
  }
}

TEST_F(IdxTest, ReadsAPipe) {
  const fs::path pipe = folder.path() / "pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  const std::jthread writer([&] { std::ofstream(pipe) << byte_idx({1'500'000}); });
  EXPECT_TRUE(bytes_of(read_idx(pipe)) == noise(1'500'000));
}

TEST_F(IdxTest, IgnoresTheName) {
  EXPECT_EQ(read_idx(folder.write("my données/数字 {1}.gz", byte_idx({3}))).size(), 3);
  EXPECT_EQ(read_idx(folder.write("plain.idx", gzip(byte_idx({3})))).size(), 3);
}

TEST_F(IdxTest, NamesAFileThatCannotBeOpened) {
  const fs::path missing = folder.path() / "missing {}";
  EXPECT_TRUE(fails(read_idx, missing, missing, ErrorCode::kNotFound, "cannot open"));
  EXPECT_TRUE(
      fails(read_idx, folder.path(), folder.path(), ErrorCode::kInvalidArgument, "a directory"));
}

TEST_F(IdxTest, NamesAFileThatMayNotBeRead) {
  const fs::path path = folder.write("private", byte_idx({3}));
  fs::permissions(path, fs::perms::none);
  // Root may read anything, so this thread gives that up for a moment. For others it does nothing.
  constexpr uid_t kNobody = 65534;
  setfsuid(kNobody);
  const bool readable = std::ifstream(path).is_open();
  const auto refused = fails(read_idx, path, path, ErrorCode::kPermissionDenied, "cannot open");
  setfsuid(geteuid());
  if (readable) GTEST_SKIP() << "permissions do not bind this user";
  EXPECT_TRUE(refused);
}

TEST_F(IdxTest, RefusesAnEmptyFile) {
  EXPECT_TRUE(refuses("", "the file is empty"));
  EXPECT_TRUE(refuses(gzip(""), "the file is empty once unpacked"));
}

TEST_F(IdxTest, RefusesTruncationAtEveryLength) {
  const std::string plain = header(0x0b, {3, 5, 7}) + noise(110) + std::string(100, 'a');
  for (const std::string& whole : {plain, gzip(plain), gzip(gzip(plain))}) {
    ASSERT_EQ(read(whole).size(), 105);
    for (std::size_t length = 1; length < whole.size(); ++length) {
      EXPECT_TRUE(refuses(whole.substr(0, length), "is truncated")) << length;
      EXPECT_TRUE(whole != plain || refuses(gzip(whole.substr(0, length)), "file is truncated"));
    }
  }
}

TEST_F(IdxTest, GivesExpectedAndFoundSizes) {
  const std::string plain = byte_idx({10, 20});
  EXPECT_TRUE(refuses(plain.substr(0, 3), "4 bytes for the magic number in the header, found 3"));
  EXPECT_TRUE(refuses(plain.substr(0, 9), "8 bytes for the sizes in the header, found 5"));
  constexpr std::string_view kData = "expected 200 bytes for data of shape [10,20], found 88";
  EXPECT_TRUE(refuses(plain.substr(0, 100), kData));
  EXPECT_TRUE(refuses(gzip(plain.substr(0, 100)), kData));
  const std::string packed = gzip(plain);
  EXPECT_TRUE(refuses(packed.substr(0, 100), "gzip data is truncated: expected 200 bytes"));
  EXPECT_TRUE(refuses(packed.substr(0, packed.size() - 8), "not the checksum"));
}

TEST_F(IdxTest, RefusesExtraBytes) {
  EXPECT_TRUE(refuses(byte_idx({5}) + "ab", "extra bytes follow the data: expected 13 in all"));
  EXPECT_TRUE(refuses(gzip(byte_idx({5}) + "ab"), "expected 13 in all, found 15"));
  EXPECT_TRUE(refuses(gzip(byte_idx({5})) + gzip("ab"), "expected 13 in all, found 15"));
  EXPECT_TRUE(refuses(gzip(byte_idx({5})) + "a", "extra bytes follow the end of the gzip data"));
}

TEST_F(IdxTest, RefusesABadChecksum) {
  for (const std::int64_t size : {0, 10, 200'000}) {
    std::string packed = gzip(byte_idx({size}));
    packed[packed.size() - 8] ^= 1;
    EXPECT_TRUE(refuses(packed, "checksum does not match"));
  }
}

TEST_F(IdxTest, NeverReturnsWrongDataFromDamagedGzip) {
  const std::string data = noise(40) + std::string(60, 'a');
  const std::string packed = gzip(header(kUnsignedByte, {100}) + data);
  for (std::size_t bit = 0; bit < packed.size() * 8; ++bit) {
    std::string damaged = packed;
    damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ (1 << (bit % 8)));
    // Some bits, such as those of the time stamp, mean nothing.
    EXPECT_TRUE(refuses(damaged, "") || bytes_of(read(damaged)) == data) << bit;
  }
}

TEST_F(IdxTest, SaysWhatAnotherFileLooksLike) {
  EXPECT_TRUE(refuses("<!DOCTYPE html><title>Non trouvé</title>", "looks like an HTML"));
  EXPECT_TRUE(refuses(gzip("\xef\xbb\xbf\n <html>"), "looks like an HTML"));
  EXPECT_TRUE(refuses("PK\x03\x04" + noise(50), "looks like a zip archive"));
  EXPECT_TRUE(refuses("\xfd\x37zXZ" + noise(50), "looks like an xz file"));
  EXPECT_TRUE(refuses("version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"));
  EXPECT_TRUE(refuses(gzip("mnist" + std::string(252, 0) + "ustar"), "looks like a tar archive"));
  EXPECT_TRUE(refuses("label,pixel0\n5,0\n", "looks like text"));
  EXPECT_TRUE(refuses(gzip(gzip(gzip(byte_idx({3})))), "gzip more than twice"));
  EXPECT_TRUE(refuses("\x01\x08\0\0\x01\0\0\0\x05"s, "little-endian"));
  EXPECT_TRUE(refuses("\x80\x02\x03\x04", "its magic number, 0x80020304,"));
  EXPECT_TRUE(refuses(header(0x0a, {1}) + "a", "its element type, 0x0a, is unknown"));
}

TEST_F(IdxTest, RefusesImpossibleShapes) {
  EXPECT_TRUE(refuses(header(0x0e, {kMaxSize, kMaxSize, kMaxSize}), "more than 2^56 elements"));
  EXPECT_TRUE(refuses(header(0x08, {65536, 65536, 65536, 65536}), "more than 2^56 elements"));
  EXPECT_TRUE(refuses(header(0x08, Dims(33, 1)) + "a", "at most 32 axes"));
  EXPECT_EQ(read(header(0x08, {kMaxSize, 0})).shape(), Shape({kMaxSize, 0}));
}

TEST_F(IdxTest, AllocatesNothingForAHopelessClaim) {
  const std::string plain = header(0x0e, {kMaxSize, 1 << 24}) + "abc";
  const std::int64_t before = allocation_count();
  EXPECT_TRUE(refuses(plain, "found 3"));
  EXPECT_TRUE(refuses(gzip(plain), "found 3"));
  EXPECT_EQ(allocation_count(), before);
}

TEST_F(IdxTest, StopsUnpackingOnceTheFileIsKnownToBeWrong) {
  const std::string megabyte = gzip(std::string(1 << 20, 0));
  std::string zeros;
  for (int i = 0; i < 80; ++i) zeros += megabyte;
  EXPECT_TRUE(refuses(gzip(header(0x08, {kMaxSize, 1000})) + zeros, "bytes of gzip can hold"));
  EXPECT_TRUE(refuses(gzip(byte_idx({3})) + zeros, "found at least"));
}

class MnistTest : public testing::Test {
 protected:
  static constexpr std::string_view kTrainImages = "train-images-idx3-ubyte";
  static constexpr std::string_view kTrainLabels = "train-labels-idx1-ubyte";
  static constexpr std::string_view kTestImages = "t10k-images-idx3-ubyte";
  static constexpr std::string_view kTestLabels = "t10k-labels-idx1-ubyte";

  MnistTest() {
    folder.write(kTrainImages, byte_idx({5, 2, 3}));
    folder.write(kTrainLabels, byte_idx({5}));
    folder.write(kTestImages, byte_idx({4, 2, 3}));
    folder.write(kTestLabels, byte_idx({4}));
  }

  testing::AssertionResult blames(std::string_view name, std::string_view cause,
                                  ErrorCode code = ErrorCode::kInvalidArgument) const {
    return fails(read_mnist, folder.path(), folder.path() / name, code, cause);
  }

  TempFolder folder;
};

TEST_F(MnistTest, AcceptsEverySpelling) {
  fs::remove(folder.path() / kTrainLabels);
  fs::remove(folder.path() / kTestImages);
  folder.write("train-labels-idx1-ubyte.gz", gzip(byte_idx({5})));
  folder.write("t10k-images.idx3-ubyte.gz", gzip(byte_idx({4, 2, 3})));
  fs::rename(folder.path() / kTestLabels, folder.path() / "t10k-labels.idx1-ubyte");
  fs::create_directory(folder.path() / kTestLabels);
  const MnistData data = read_mnist(folder.path());
  EXPECT_EQ(data.train.images.shape(), Shape({5, 2, 3}));
  EXPECT_EQ(bytes_of(data.train.labels), noise(5));
  EXPECT_EQ(bytes_of(data.test.images), noise(24));
  EXPECT_EQ(bytes_of(data.test.labels), noise(4));
}

TEST_F(MnistTest, NamesAWrongFolder) {
  const fs::path missing = folder.path() / "missing";
  EXPECT_TRUE(fails(read_mnist, missing, missing, ErrorCode::kNotFound, "cannot open the folder"));
  const fs::path file = folder.path() / kTrainImages;
  EXPECT_TRUE(fails(read_mnist, file, file, ErrorCode::kInvalidArgument, "give the folder"));
}

TEST_F(MnistTest, NamesAMissingFile) {
  fs::remove(folder.path() / kTestLabels);
  EXPECT_TRUE(blames(kTestLabels, "no such file", ErrorCode::kNotFound));
  fs::create_directory(folder.path() / kTestLabels);
  EXPECT_TRUE(blames(kTestLabels, "a directory"));
}

TEST_F(MnistTest, NamesATruncatedFile) {
  folder.write(kTestImages, byte_idx({4, 2, 3}).substr(0, 30));
  EXPECT_TRUE(blames(kTestImages, "truncated", ErrorCode::kDataLoss));
}

TEST_F(MnistTest, NamesAMislabelledFile) {
  folder.write(kTrainLabels, byte_idx({5, 2, 3}));
  EXPECT_TRUE(blames(kTrainLabels, "expected labels (uint8[count]), but it holds images"));
  folder.write(kTrainImages, byte_idx({5}));
  EXPECT_TRUE(blames(kTrainImages, "but it holds labels (uint8[5])"));
  folder.write(kTrainImages, header(0x0d, {1, 1, 1}) + noise(4));
  EXPECT_TRUE(blames(kTrainImages, "but it holds something else (float32[1,1,1])"));
}

TEST_F(MnistTest, NamesFilesThatDisagree) {
  folder.write(kTestImages, byte_idx({4, 3, 2}));
  EXPECT_TRUE(blames(kTestImages, "images of size [3,2]"));
  folder.write(kTrainLabels, byte_idx({4}));
  EXPECT_TRUE(blames(kTrainLabels, "holds 4 labels"));
  EXPECT_TRUE(blames(kTrainLabels, "train-images-idx3-ubyte holds 5 images"));
}

TEST(RealMnistTest, HasThePublishedContents) {
  const fs::path folder = "../shared/data/mnist";
  if (!fs::is_directory(folder)) GTEST_SKIP() << "there is no copy of MNIST in " << folder;
  const MnistData data = read_mnist(folder);
  EXPECT_EQ(data.train.images.shape(), Shape({60000, 28, 28}));
  EXPECT_EQ(data.test.images.shape(), Shape({10000, 28, 28}));
  EXPECT_EQ(to_string(data.train.labels), "uint8[60000] {5, 0, 4, 1, 9, 2, 1, 3, ...}");
  EXPECT_EQ(to_string(data.test.labels), "uint8[10000] {7, 2, 1, 0, 4, 1, 4, 9, ...}");
  std::int64_t ink = 0;
  for (const std::uint8_t pixel : data.train.images.data<std::uint8_t>()) ink += pixel;
  // The mean that MNIST programs normalise by, which they give to four places.
  EXPECT_NEAR(static_cast<double>(ink) / (255.0 * 60000 * 784), 0.1307, 5e-5);
}

}  // namespace
}  // namespace shardloop
