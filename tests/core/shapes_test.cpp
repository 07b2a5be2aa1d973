#include "core/shapes.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "shardloop/error.h"

namespace shardloop {
namespace {

// Every shape of rank up to two whose sizes are among `sizes`.
std::vector<Shape> small_shapes(const Dims& sizes) {
  std::vector<Shape> shapes = {Shape()};
  for (const std::int64_t first : sizes) {
    shapes.push_back({first});
    for (const std::int64_t second : sizes) shapes.push_back({first, second});
  }
  return shapes;
}

// The result as text, or "error".
std::string outcome(Shape (*combine)(const Shape&, const Shape&), const Shape& a, const Shape& b) {
  try {
    return to_string(combine(a, b));
  } catch (const InvalidArgumentError&) {
    return "error";
  }
}

TEST(ShapeTest, CountsElements) {
  EXPECT_EQ(Shape().elements(), 1);
  EXPECT_EQ(Shape({2, 3, 4}).elements(), 24);
  EXPECT_EQ(Shape({2, 0, 4}).elements(), 0);
  EXPECT_EQ(Shape({kUnknown, 4}).elements(), kUnknown);
  EXPECT_FALSE(Shape({kUnknown, 0}).is_static());
  EXPECT_FALSE(Shape::unknown().is_static());
}

TEST(ShapeTest, RefusesImpossibleSizes) {
  constexpr std::int64_t kHuge = std::int64_t{1} << 32;
  EXPECT_THROW(Shape({2, -2}), InvalidArgumentError);
  EXPECT_THROW(Shape({kHuge, kHuge}), InvalidArgumentError);
  EXPECT_THROW(Shape({0, kHuge, kHuge}), InvalidArgumentError);
  EXPECT_THROW(Shape({kHuge, (1 << 24) + 1}), InvalidArgumentError);
  EXPECT_EQ(Shape({kHuge, 1 << 24}).elements(), std::int64_t{1} << 56);
  EXPECT_EQ(Shape(Dims(Shape::kMaxRank, 1)).rank(), Shape::kMaxRank);
  EXPECT_THROW(Shape(Dims(Shape::kMaxRank + 1, 1)), InvalidArgumentError);
  EXPECT_THROW(shape_of_rank(std::int64_t{1} << 40), InvalidArgumentError);
}

TEST(ShapeTest, IndexesFromEitherEnd) {
  const Shape shape = {2, 3, 4};
  EXPECT_EQ(shape[0], 2);
  EXPECT_EQ(shape[-1], 4);
  EXPECT_EQ(shape[-3], 2);
  EXPECT_THROW(shape[3], InvalidArgumentError);
  EXPECT_THROW(shape[-4], InvalidArgumentError);
  EXPECT_THROW(Shape()[0], InvalidArgumentError);
  EXPECT_THROW(Shape::unknown().rank(), InvalidArgumentError);
}

TEST(ShapeTest, Prints) {
  EXPECT_EQ(to_string(Shape()), "[]");
  EXPECT_EQ(to_string(Shape({kUnknown, 784})), "[?,784]");
  EXPECT_EQ(to_string(Shape::unknown()), "<unknown>");
}

TEST(ShapeTest, EditsAxes) {
  EXPECT_EQ(with_axis({2, 3}, 2, 5), Shape({2, 3, 5}));
  EXPECT_EQ(without_axis({2, 3}, 0), Shape({3}));
  EXPECT_EQ(with_size({2, 3}, 1, kUnknown), Shape({2, kUnknown}));
  EXPECT_EQ(concatenate({2}, {3, 4}), Shape({2, 3, 4}));
  EXPECT_EQ(shape_of_rank(2), Shape({kUnknown, kUnknown}));
  for (const Shape& shape : {with_axis(Shape::unknown(), 0, 1), without_axis(Shape::unknown(), 0),
                             with_size(Shape::unknown(), 0, 1), concatenate({2}, Shape::unknown()),
                             shape_of_rank(kUnknown)}) {
    EXPECT_FALSE(shape.has_rank());
  }
}

TEST(ShapeTest, RefusesToEditAnAxisThatItLacks) {
  EXPECT_THROW(with_axis({2}, 2, 1), InvalidArgumentError);
  EXPECT_THROW(without_axis({}, -1), InvalidArgumentError);
  EXPECT_THROW(with_size({2}, 1, 1), InvalidArgumentError);
}

TEST(ShapeTest, GivesRowMajorStrides) {
  EXPECT_EQ(row_major_strides({2, 3, 4}), Dims({12, 4, 1}));
  EXPECT_EQ(row_major_strides({}), Dims());
  EXPECT_EQ(product({2, 3, 4}, 1, 3), 12);
  EXPECT_EQ(product({2, 3, 4}, 1, 1), 1);
}

TEST(ShapeTest, MergesWhatIsKnown) {
  EXPECT_EQ(outcome(merge_shapes, {kUnknown, 3}, {0, kUnknown}), "[0,3]");
  EXPECT_EQ(outcome(merge_shapes, Shape::unknown(), {2}), "[2]");
  EXPECT_EQ(outcome(merge_shapes, {2}, {3}), "error");
  EXPECT_EQ(outcome(merge_shapes, {2}, {2, 1}), "error");
  EXPECT_EQ(outcome(common_shape, {2, 3}, {2, 4}), "[2,?]");
  EXPECT_EQ(outcome(common_shape, {2, 3}, {2}), "<unknown>");
}

TEST(BroadcastTest, FollowsNumPy) {
  EXPECT_EQ(outcome(broadcast_shapes, {8, 1, 6, 1}, {7, 1, 5}), "[8,7,6,5]");
  EXPECT_EQ(outcome(broadcast_shapes, {}, {2, 3}), "[2,3]");
  EXPECT_EQ(outcome(broadcast_shapes, {0, 3}, {1, 1}), "[0,3]");
  EXPECT_EQ(outcome(broadcast_shapes, {0}, {2}), "error");
  EXPECT_EQ(outcome(broadcast_shapes, {2, 3}, {2}), "error");
}

TEST(BroadcastTest, InfersUnknownSizes) {
  EXPECT_EQ(outcome(broadcast_shapes, {kUnknown}, {1}), "[?]");
  EXPECT_EQ(outcome(broadcast_shapes, {kUnknown}, {5}), "[5]");
  EXPECT_EQ(outcome(broadcast_shapes, {kUnknown}, {0}), "[0]");
  EXPECT_EQ(outcome(broadcast_shapes, Shape::unknown(), {5}), "<unknown>");
}

TEST(BroadcastTest, IsSymmetric) {
  const std::vector<Shape> shapes = small_shapes({kUnknown, 0, 1, 2, 3});
  for (const Shape& a : shapes) {
    for (const Shape& b : shapes) {
      EXPECT_EQ(outcome(broadcast_shapes, a, b), outcome(broadcast_shapes, b, a));
    }
  }
}

TEST(BroadcastTest, NeverContradictsWhatARunFinds) {
  const std::vector<Shape> shapes = small_shapes({0, 1, 2, 3});
  for (const Shape& a : shapes) {
    for (const Shape& b : shapes) {
      if (outcome(broadcast_shapes, a, b) == "error") continue;
      for (int axis = 0; axis < a.rank(); ++axis) {
        const Shape inferred = broadcast_shapes(with_size(a, axis, kUnknown), b);
        EXPECT_TRUE(inferred.is_compatible_with(broadcast_shapes(a, b)))
            << to_string(a) << to_string(b);
      }
    }
  }
}

}  // namespace
}  // namespace shardloop
