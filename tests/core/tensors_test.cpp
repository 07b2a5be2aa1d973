#include "core/tensors.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/memory.h"
#include "shardloop/error.h"

namespace shardloop {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

Tensor three_rows() { return Tensor::of<float>({3, 2}, {1, 2, 3, 4, 5, 6}); }

TEST(TensorTest, StartsAsZeros) {
  EXPECT_EQ(to_string(Tensor(DType::kBFloat16, {2})), "bfloat16[2] {0, 0}");
  EXPECT_EQ(to_string(Tensor(DType::kBool, {})), "bool[] {false}");
  EXPECT_EQ(to_string(Tensor(DType::kString, {2})), R"(string[2] {"", ""})");
  EXPECT_EQ(to_string(Tensor(DType::kInt64, {9})), "int64[9] {0, 0, 0, 0, 0, 0, 0, 0, ...}");
}

TEST(TensorTest, TellsNoValueFromNoElements) {
  const Tensor none;
  EXPECT_FALSE(none.has_value());
  EXPECT_FALSE(none.clone().has_value());
  EXPECT_EQ(none.size(), 0);
  EXPECT_THROW(none.data<float>(), InvalidArgumentError);
  EXPECT_THROW(none.reshaped({0}), InvalidArgumentError);
  const Tensor empty(DType::kFloat32, {0, 3});
  EXPECT_TRUE(empty.clone().has_value());
  EXPECT_TRUE(empty.data<float>().empty());
}

TEST(TensorTest, RefusesMisuse) {
  EXPECT_THROW(Tensor(DType::kFloat32, {kUnknown}), InvalidArgumentError);
  EXPECT_THROW(Tensor(DType::kResource, {1}), InvalidArgumentError);
  EXPECT_THROW(Tensor::of<float>({3}, {1, 2}), InvalidArgumentError);
  EXPECT_THROW(three_rows().data<double>(), InvalidArgumentError);
  EXPECT_THROW(three_rows().item<float>(), InvalidArgumentError);
  EXPECT_THROW(three_rows().reshaped({5}), InvalidArgumentError);
  EXPECT_THROW(three_rows().reshaped({kUnknown}), InvalidArgumentError);
}

TEST(TensorTest, RefusesMoreThanTheMachineHas) {
  EXPECT_THROW(Tensor(DType::kFloat64, {std::int64_t{1} << 56}), ResourceExhaustedError);
  EXPECT_THROW(Tensor(DType::kString, {std::int64_t{1} << 56}), ResourceExhaustedError);
}

TEST(TensorTest, SharesElementsUntilCloned) {
  const Tensor tensor = three_rows();
  const Tensor clone = tensor.clone();
  const std::int64_t before = allocation_count();
  Tensor(tensor).data<float>()[0] = 10;
  tensor.reshaped({6}).data<float>()[1] = 20;
  tensor.rows(2, 3).data<float>()[0] = 50;
  EXPECT_EQ(allocation_count(), before);
  EXPECT_EQ(to_string(tensor), "float32[3,2] {10, 20, 3, 4, 50, 6}");
  EXPECT_TRUE(identical(clone, three_rows()));
}

TEST(TensorTest, ChecksRows) {
  EXPECT_EQ(to_string(three_rows().rows(3, 3)), "float32[0,2] {}");
  EXPECT_THROW(three_rows().rows(-1, 1), InvalidArgumentError);
  EXPECT_THROW(three_rows().rows(2, 1), InvalidArgumentError);
  EXPECT_THROW(three_rows().rows(0, 4), InvalidArgumentError);
  EXPECT_THROW(Tensor::scalar(1.0F).rows(0, 0), InvalidArgumentError);
}

TEST(TensorTest, KeepsStringsAliveForItsViews) {
  const std::string on_the_heap(100, 'x');
  const Tensor row = Tensor::of<std::string>({2}, {"a", on_the_heap}).rows(1, 2);
  row.clone().data<std::string>()[0] += "y";
  EXPECT_EQ(row.item<std::string>(), on_the_heap);
}

TEST(TensorTest, WrapsAndSharesTheCallersMemory) {
  const auto values = std::make_shared<std::vector<double>>(2, 1.5);
  const Tensor tensor = Tensor::wrap(DType::kFloat64, {2}, {values, values->data()});
  EXPECT_EQ(tensor.data<double>().data(), values->data());
  EXPECT_EQ(values.use_count(), 2);
  std::byte* misaligned = reinterpret_cast<std::byte*>(values->data()) + 4;
  EXPECT_THROW(Tensor::wrap(DType::kFloat64, {1}, {values, misaligned}), InvalidArgumentError);
  EXPECT_THROW(Tensor::wrap(DType::kFloat64, {1}, nullptr), InvalidArgumentError);
}

TEST(TensorTest, IsAlignedForVectors) {
  for (const std::int64_t size : {0, 1, 1000, 3 << 20}) {
    const Tensor tensor = uninitialized_tensor(DType::kUInt8, {size});
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(tensor.bytes()) % kAlignment, 0U);
  }
}

TEST(TensorTest, MakesScalarsOnlyOfNumbersThatFit) {
  constexpr std::int64_t kLargest = std::numeric_limits<std::int64_t>::max();
  EXPECT_EQ(scalar_tensor(DType::kInt64, kLargest).item<std::int64_t>(), kLargest);
  EXPECT_EQ(element_as_double(scalar_tensor(DType::kUInt8, 255.0), 0), 255);
  EXPECT_EQ(element_as_double(scalar_tensor(DType::kBFloat16, 257.0), 0), 256);
  const std::vector<std::pair<DType, double>> misfits = {
      {DType::kInt32, 1.5},    {DType::kInt32, 0x1p31}, {DType::kInt32, kNan}, {DType::kUInt8, -1},
      {DType::kInt64, 0x1p63}, {DType::kBool, 2},       {DType::kString, 0}};
  for (const auto& [dtype, value] : misfits) {
    EXPECT_THROW(scalar_tensor(dtype, value), InvalidArgumentError) << value;
  }
}

TEST(TensorTest, ConvertsIndices) {
  EXPECT_EQ(index_values(index_tensor(DType::kInt32, {2}, {-1, 7})), Dims({-1, 7}));
  const Dims wide = {std::int64_t{1} << 31};
  EXPECT_EQ(index_values(index_tensor(DType::kInt64, {}, wide)), wide);
  EXPECT_THROW(index_tensor(DType::kInt32, {}, wide), InvalidArgumentError);
  EXPECT_THROW(index_tensor(DType::kFloat32, {}, {1}), InvalidArgumentError);
}

TEST(TensorTest, ComparesBits) {
  EXPECT_TRUE(identical(Tensor::scalar(kNan), Tensor::scalar(kNan)));
  EXPECT_FALSE(identical(Tensor::scalar(0.0), Tensor::scalar(-0.0)));
  EXPECT_FALSE(identical(Tensor::scalar(0.0F), Tensor::scalar(0)));
  EXPECT_FALSE(identical(three_rows(), three_rows().reshaped({2, 3})));
  EXPECT_TRUE(identical(Tensor::scalar<std::string>("a"), Tensor::scalar<std::string>("a")));
  EXPECT_TRUE(identical(Tensor(), Tensor()));
  EXPECT_FALSE(identical(Tensor(), Tensor::scalar(0.0F)));
}

}  // namespace
}  // namespace shardloop
