// Kernels that move elements, by strides or by indices.

#include <limits>
#include <numeric>
#include <utility>

#include "backend/kernel_harness.h"

namespace shardloop::cpu {
namespace {

using ir::Access;
using enum Prim;

class LayoutTest : public KernelTest {
 protected:
  static void check(Prim prim, const Tensor& x, const Access& access, const Dims& ints) {
    SCOPED_TRACE(fmt::format("{} of {}{} to {}", to_string(prim), x.dtype(), x.shape(),
                             to_string(access.dims)));
    const Tensor expected = read_through(x, access).reshaped(access.dims);
    for_each_target([&] {
      EXPECT_TRUE(same(run_kernel(prim, {x}, {x.dtype(), access.dims}, ints, {true}), expected));
    });
  }

  Tensor indices(std::int64_t count, std::int64_t low, std::int64_t high) {
    Dims values(count);
    for (std::int64_t& value : values) value = pick(low, high - 1);
    return Tensor::of(values);
  }
};

TEST_F(LayoutTest, StridedCopiesOfEveryType) {
  for (int trial = 0; trial < 160; ++trial) {
    const DType dtype = kAllTypes[trial % kAllTypes.size()];
    const std::int64_t rank = pick(0, 4);
    Dims dims(rank);
    Dims order(rank);
    Dims starts(rank);
    Dims sizes(rank);
    Dims narrow(rank);
    for (std::int64_t i = 0; i < rank; ++i) {
      dims[i] = pick(trial % 9 == 0 ? 0 : 1, std::array{0, 700, 80, 20, 8}[rank]);
      order[i] = i;
      std::swap(order[i], order[pick(0, i)]);
      starts[i] = pick(0, dims[i] / 3);
      sizes[i] = dims[i] - starts[i] - pick(0, dims[i] / 3);
      narrow[i] = pick(0, 1) == 0 ? 1 : dims[i];
    }
    const Tensor x = draw(dtype, dims);
    check(kTranspose, x, Access::whole(dims).transposed(order), order);
    check(kSlice, x, Access::whole(dims).sliced(starts, sizes), starts);
    check(kBroadcast, draw(dtype, narrow), Access::whole(narrow).broadcast(dims), {});
  }
}

TEST_F(LayoutTest, LargeCopiesAreSharedAmongThreads) {
  for (const Dims& dims : {Dims{2, 270, 150}, Dims{2, 13000, 3}, Dims{2, 3, 13000}}) {
    const Tensor x = draw(DType::kFloat32, dims);
    check(kTranspose, x, Access::whole(dims).transposed({0, 2, 1}), {0, 2, 1});
    check(kTranspose, x, Access::whole(dims).transposed({1, 0, 2}), {1, 0, 2});
  }
}

TEST_F(LayoutTest, ConcatJoinsAlongAnyAxis) {
  for (const DType dtype : kAllTypes) {
    for (int axis = 0; axis < 3; ++axis) {
      const Shape base{3, 4, 5};
      const Dims sizes{1, 0, dtype == DType::kInt64 ? 3000 : 9, 2};
      const Shape shape = with_size(base, axis, std::reduce(sizes.begin(), sizes.end()));
      const Tensor whole = draw(dtype, shape);
      Tensors parts;
      Dims starts(3);
      for (const std::int64_t size : sizes) {
        const Dims dims = with_size(base, axis, size).dims();
        parts.push_back(
            read_through(whole, Access::whole(shape.dims()).sliced(starts, dims)).reshaped(dims));
        starts[axis] += size;
      }
      for_each_target([&] {
        EXPECT_TRUE(same(run_kernel(kConcat, parts, {dtype, shape}, {axis}, {true}), whole));
      });
    }
  }
}

TEST_F(LayoutTest, IotaCounts) {
  for (const std::int64_t count : {0, 5, 40000}) {
    Dims expected(count);
    std::iota(expected.begin(), expected.end(), 0);
    EXPECT_EQ(index_values(run_kernel(kIota, {}, {DType::kInt64, {count}}, {}, {true})), expected);
  }
}

TEST_F(LayoutTest, GatherTakesRows) {
  for (const DType dtype : kAllTypes) {
    for (const auto& [count, width] : {std::pair{0, 3}, {4, 0}, {1500, 1}, {50, 19}}) {
      const Tensor table = draw(dtype, {3, 11, width});
      const Tensor chosen = indices(count, 0, 11);
      Tensor expected(dtype, {3, count, width});
      for (std::int64_t i = 0; i < expected.size(); ++i) {
        const std::int64_t row = chosen.data<std::int64_t>()[i / width % count];
        copy_element(expected, i, table, (i / width / count * 11 + row) * width + i % width);
      }
      EXPECT_TRUE(same(run_kernel(kGather, {table, chosen}, {dtype, expected.shape()}, {}, {true}),
                       expected));
    }
  }
}

TEST_F(LayoutTest, ScatterAddsInTheOrderOfTheIndices) {
  for (const DType dtype : kNumberTypes) {
    for (const auto& [count, width] : {std::pair{0, 3}, {4, 0}, {40, 1}, {400, 70}}) {
      const Tensors operands{draw(dtype, {9, width}), indices(count, -2, 9),
                             draw(dtype, {count, width})};
      Tensor expected = operands[0].clone();
      visit_dtype(dtype, [&]<class T>(std::type_identity<T>) {
        if constexpr (std::is_arithmetic_v<T>) {
          const std::span updates = operands[2].data<T>();
          const std::int64_t columns = expected.shape()[1];
          for (std::int64_t i = 0; i < std::ssize(updates); ++i) {
            const std::int64_t row = operands[1].data<std::int64_t>()[i / columns];
            if (row >= 0) expected.data<T>()[row * columns + i % columns] += updates[i];
          }
        }
      });
      for_each_target([&] {
        for (const RunOptions& options : {RunOptions(), RunOptions{true, {{0, 0}}}}) {
          EXPECT_TRUE(same(
              run_kernel(kScatterAdd, operands, {dtype, expected.shape()}, {}, options), expected));
        }
      });
    }
  }
}

TEST_F(LayoutTest, RangeCheckNamesTheFirstBadIndex) {
  const auto checked = [](const Tensor& x, std::int64_t low, std::int64_t high) {
    return run_kernel({.prim = kCheckRange, .ints = {low, high}, .text = "labels"}, {x},
                      {{x.dtype(), x.shape()}})[0];
  };
  const Tensor x = Tensor::of<std::int64_t>({2, 3}, {0, 1, 2, 7, -1, 3});
  EXPECT_TRUE(same(checked(x, -1, 8), x));
  EXPECT_EQ(refusal([&] { checked(x, 0, 7); }), "labels[1,0] = 7 is not in [0, 7)");
  EXPECT_EQ(refusal([&] { checked(x, 0, 8); }), "labels[1,1] = -1 is not in [0, 8)");
  EXPECT_EQ(refusal([&] { checked(x, std::numeric_limits<std::int64_t>::min(), 2); }),
            "labels[0,2] = 2 is not below 2");
  EXPECT_EQ(refusal([&] { checked(Tensor::scalar<std::int64_t>(4), 0, 4); }),
            "labels = 4 is not in [0, 4)");
}

TEST_F(LayoutTest, MatMulReadsTransposedOperands) {
  const Tensor a = Tensor::of<float>({2, 3}, {1, 2, 3, 4, 5, 6});
  const Tensor b = Tensor::of<float>({3, 1}, {1, 10, 100});
  const Tensors lefts{a, Tensor::of<float>({3, 2}, {1, 4, 2, 5, 3, 6})};
  const Tensors rights{b, b.reshaped({1, 3})};
  for (const int i : {0, 1}) {
    for (const int j : {0, 1}) {
      EXPECT_TRUE(same(run_kernel(kMatMul, {lefts[i], rights[j]}, {a.dtype(), {2, 1}}, {i, j}),
                       Tensor::of<float>({2, 1}, {321, 654})));
    }
  }
}

}  // namespace
}  // namespace shardloop::cpu
