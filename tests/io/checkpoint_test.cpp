#include "shardloop/checkpoint.h"

#include <algorithm>
#include <filesystem>
#include <numeric>

#include "checks.h"
#include "core/dtypes.h"
#include "core/temp_folder.h"
#include "io/bundle_index.h"
#include "io/sorted_table.h"
#include "shardloop/file_system.h"

namespace shardloop {
namespace {

Tensor any_stored_bits(DType dtype, const Shape& shape, std::mt19937& bits) {
  Tensor tensor(dtype, shape);
  if (dtype == DType::kString) {
    for (std::string& text : tensor.data<std::string>()) text.assign(bits() % 200, bits() % 3);
    return tensor;
  }
  for (std::size_t i = 0; i < tensor.size() * size_of(dtype); ++i) {
    tensor.bytes()[i] = static_cast<std::byte>(bits() % (dtype == DType::kBool ? 2 : 256));
  }
  return tensor;
}

// A copy of a block of a tensor of rank 3.
KeyedTensor block_of_cube(const Tensor& whole, const Dims& start, const Dims& size) {
  Tensor part(whole.dtype(), size);
  const std::size_t bytes = size_of(whole.dtype());
  for (std::int64_t i = 0; i < part.size(); ++i) {
    const std::int64_t row = (start[0] + i / size[2] / size[1]) * whole.shape()[1];
    const std::int64_t from =
        (row + start[1] + i / size[2] % size[1]) * whole.shape()[2] + start[2] + i % size[2];
    copy_elements(whole.dtype(), part.bytes() + i * bytes, whole.bytes() + from * bytes, 1);
  }
  return {"w", part, TensorPart{whole.shape(), start}};
}

class CheckpointTest : public testing::Test {
 protected:
  TempFolder temp;
  std::string folder = temp.path();
  std::string prefix = folder + "/model é.ckpt";
  std::string data = prefix + ".data-00000-of-00001";
  std::mt19937 bits{7};
};

TEST_F(CheckpointTest, TablesRoundTripInAnyBlocks) {
  for (int trial = 0; trial < 40; ++trial) {
    io::SortedTable table;
    for (int i = 0; i < trial * 5; ++i) {
      table[std::string(bits() % 9, 'k') + std::to_string(bits() % 99)].assign(bits() % 300, 'v');
    }
    const io::TableOptions options{1 + bits() % 4000, trial % 2 == 1};
    EXPECT_EQ(io::decode_table(io::encode_table(table, options)), table);
  }
}

TEST_F(CheckpointTest, ATableMayNotUnpackWithoutBound) {
  io::SortedTable table;
  for (int i = 0; i < 320; ++i) table[std::string(1 << 16, 'k') + std::to_string(i)];
  const std::string bytes = io::encode_table(table, {1 << 30, true});
  EXPECT_TRUE(fails(ErrorCode::kDataLoss, {"unpacks to more"}, [&] { io::decode_table(bytes); }));
}

TEST_F(CheckpointTest, EveryTypeKeepsItsBitsInAnyNumberOfFiles) {
  std::vector<KeyedTensor> tensors;
  for (int number = 1; number < 30; ++number) {
    const std::optional<DType> dtype = dtype_of_number(number);
    if (!dtype) continue;
    for (const Shape& shape : {Shape(), Shape{0, 2}, Shape{3, 5}}) {
      tensors.push_back({std::to_string(tensors.size()), any_stored_bits(*dtype, shape, bits)});
    }
  }
  // Several threads read this one, and their checksums are joined.
  tensors.push_back({"large", Tensor(DType::kUInt8, {(17 << 20) + 3})});
  tensors.back().tensor.bytes()[9 << 20] = std::byte{1};
  for (const int shards : {3, 1}) {
    write_checkpoint(prefix, tensors, {.shards = shards, .counters = {{"op", 5}}});
    EXPECT_EQ(files().list(folder).size(), shards + 1);
    const CheckpointReader reader(prefix);
    EXPECT_EQ(reader.list().size(), tensors.size());
    EXPECT_EQ(reader.counters().at("op"), 5);
    for (const KeyedTensor& keyed : tensors) {
      EXPECT_TRUE(identical(reader.read(keyed.key), keyed.tensor)) << keyed.key;
    }
  }
}

TEST_F(CheckpointTest, AnyBlockCanBeReadFromAnyParts) {
  for (int trial = 0; trial < 9; ++trial) {
    // The largest spans several of the reader's chunks.
    const Dims dims{4, 5, trial == 0 ? 9001 : 6};
    const Tensor whole =
        any_stored_bits(trial % 2 == 0 ? DType::kInt64 : DType::kString, dims, bits);
    const int axis = trial % 3;
    Dims first = dims;
    Dims second = dims;
    Dims middle(3);
    first[axis] = middle[axis] = 1;
    second[axis] -= 1;
    write_checkpoint(
        prefix, {block_of_cube(whole, {0, 0, 0}, first), block_of_cube(whole, middle, second)});
    const CheckpointReader reader(prefix);
    EXPECT_TRUE(identical(reader.read("w"), whole));
    for (int i = 0; i < 10; ++i) {
      Dims start(3);
      Dims size = dims;
      for (int a = 0; a < 3; ++a) {
        if (bits() % 3 == 0) continue;
        start[a] = bits() % dims[a];
        size[a] = 1 + bits() % (dims[a] - start[a]);
      }
      const KeyedTensor wanted = block_of_cube(whole, start, size);
      const Tensor found(whole.dtype(), size);
      reader.read_into({{"w", found, wanted.part}});
      EXPECT_TRUE(identical(found, wanted.tensor)) << to_string(start) << to_string(size);
    }
  }
}

TEST_F(CheckpointTest, PartsMustNotOverlapAndMustAllBeThere) {
  const KeyedTensor part{"w", floats({1, 2}), TensorPart{{4}, {1}}};
  EXPECT_TRUE(refuses({"overlap"}, [&] { write_checkpoint(prefix, {part, part}); }));
  EXPECT_TRUE(
      refuses({"not parts of one"}, [&] { write_checkpoint(prefix, {part, {"w", floats({1})}}); }));
  write_checkpoint(prefix, {part});
  EXPECT_TRUE(fails(ErrorCode::kNotFound, {"only some parts"},
                    [&] { CheckpointReader(prefix).read("w"); }));
}

TEST_F(CheckpointTest, NoDamagedByteGoesUnnoticed) {
  const std::vector<KeyedTensor> tensors{{"a", floats({1, 2})},
                                         {"s", Tensor::of(Texts{"x", "yz"})}};
  write_checkpoint(prefix, tensors);
  const auto reads_alike = [&] {
    const CheckpointReader reader(prefix);
    return std::ranges::all_of(tensors, [&](const KeyedTensor& keyed) {
      return identical(reader.read(keyed.key), keyed.tensor);
    });
  };
  for (const std::string& path : {data, prefix + ".index"}) {
    const std::string good = read_file(path);
    for (std::size_t i = 0; i < good.size(); ++i) {
      temp.write(path, good.substr(0, i));
      EXPECT_TRUE(fails(ErrorCode::kDataLoss, {path, "truncated", "offset"}, reads_alike)) << i;
      std::string bad = good;
      bad[i] ^= 0x10;
      temp.write(path, bad);
      // Only the padding in the index's footer means nothing.
      const bool padding = path != data && i + 44 >= good.size() && i + 8 < good.size();
      if (padding && !fails(ErrorCode::kDataLoss, {}, reads_alike)) {
        EXPECT_TRUE(reads_alike());
      } else {
        EXPECT_TRUE(fails(ErrorCode::kDataLoss, {path, "offset"}, reads_alike)) << i;
      }
    }
    temp.write(path, good);
  }
  temp.write(data, std::string(read_file(data).size(), '\0'));
  EXPECT_TRUE(
      fails(ErrorCode::kDataLoss, {"a (8 bytes at offset 0) has a bad checksum"}, reads_alike));
}

TEST_F(CheckpointTest, ASizeIsCheckedAgainstTheFileBeforeAllocating) {
  const Shape huge{std::int64_t{1} << 45};
  io::BundleIndex index;
  index.tensors["w"] = {DType::kUInt8, huge, {{io::Extents::whole(huge), 0, 0, huge.elements()}}};
  temp.write(prefix + ".index", io::encode_index(index));
  const auto read = [&] { CheckpointReader(prefix).read("w"); };
  EXPECT_TRUE(fails(ErrorCode::kNotFound, {data, "missing"}, read));
  temp.write(data, "abc");
  EXPECT_TRUE(fails(ErrorCode::kDataLoss, {"ends at offset 3"}, read));
}

TEST_F(CheckpointTest, ErrorsSayWhatWasMeant) {
  write_checkpoint(prefix, {{"net/dense/kernel", floats({1})},
                            {"net/dense/bias", floats({1})},
                            {"step", ints({1})},
                            {"other", floats({1, 2})}});
  for (const std::string& path : {data, prefix + ".index", prefix + ".meta", prefix + ".data"}) {
    EXPECT_TRUE(fails(ErrorCode::kNotFound, {"give its prefix, " + prefix},
                      [&] { const CheckpointReader reader(path); }));
  }
  for (const std::string& path : {folder, folder + "/model"}) {
    EXPECT_TRUE(fails(ErrorCode::kNotFound, {"these are there: " + prefix},
                      [&] { const CheckpointReader reader(path); }));
  }
  EXPECT_TRUE(fails(ErrorCode::kNotFound,
                    {"Key dense/kernel not found in checkpoint; nearest: net/dense/kernel",
                     "Key dense/bias not found in checkpoint; nearest: net/dense/bias",
                     "other is stored as float32[2], but is wanted as float32[3]",
                     "step is stored as int32[1], but is wanted as int64[1]"},
                    [&] {
                      CheckpointReader(prefix).expect({{"dense/kernel"},
                                                       {"dense/bias"},
                                                       {"other", DType::kFloat32, {3}},
                                                       {"step", DType::kInt64, {1}}});
                    }));
}

TEST_F(CheckpointTest, AFolderOpensWhereverItIsAndHoweverItsStateWasEdited) {
  const std::string old = folder + "/old";
  write_checkpoint(old + "/m-1", {{"a", floats({1})}});
  write_checkpoint_state(old, {.latest = old + "/m-1"});
  std::filesystem::copy(old, folder + "/copy");
  EXPECT_EQ(latest_checkpoint(folder + "/copy"), folder + "/copy/m-1");
  std::filesystem::rename(old, folder + "/moved");
  EXPECT_EQ(latest_checkpoint(folder + "/moved"), folder + "/moved/m-1");
  for (const char* text :
       {"\xef\xbb\xbfmodel_checkpoint_path: \"m-1\"\r\n",
        R"(model_checkpoint_path: "C:\\runs\\m-1")", "model_checkpoint_path: \"gs://gone/m-1\""}) {
    temp.write("moved/checkpoint", text);
    EXPECT_EQ(CheckpointReader(folder + "/moved").prefix(), folder + "/moved/m-1");
  }
  for (const char* text : {"", "model_checkpoint_path: \"m-"}) {
    const std::string path = temp.write("moved/checkpoint", text);
    EXPECT_TRUE(fails(ErrorCode::kDataLoss, {path}, [&] { latest_checkpoint(folder + "/moved"); }));
  }
}

TEST_F(CheckpointTest, StatesRoundTrip) {
  for (const bool relative : {false, true}) {
    CheckpointState state{.last_preserved = 0.25};
    for (int i = 0; i < 20; ++i) {
      state.all.push_back(folder + "/\"é\\ " + static_cast<char>('0' + bits() % 200));
      state.times.push_back(std::ldexp(bits(), -1));
    }
    state.latest = state.all.back();
    write_checkpoint_state(folder, state, "list", relative);
    EXPECT_EQ(read_file(folder + "/list").find(folder) == std::string::npos, relative);
    const CheckpointState found = read_checkpoint_state(folder, "list").value();
    EXPECT_EQ(std::tie(found.latest, found.all, found.times, found.last_preserved),
              std::tie(state.latest, state.all, state.times, state.last_preserved));
  }
}

TEST_F(CheckpointTest, OnlyLongAbandonedFilesAreCleared) {
  const auto fresh = temp.write(data + ".tmp0123456789abcdef", "x");
  const auto stale = temp.write(data + ".tmp1123456789abcdef", "x");
  const auto foreign = temp.write("notes.tmp1123456789abcdef", "x");
  const auto state = temp.write("checkpoint.tmp1123456789abcdef", "x");
  const auto meta = temp.write(prefix + ".meta.tmp1123456789abcdef", "x");
  for (const auto& path : {stale, foreign, state, meta}) {
    std::filesystem::last_write_time(path, last_write_time(path) - std::chrono::hours(2));
  }
  write_checkpoint(prefix, {});
  EXPECT_TRUE(exists(fresh) && exists(foreign));
  EXPECT_FALSE(exists(stale) || exists(state) || exists(meta));
}

}  // namespace
}  // namespace shardloop
