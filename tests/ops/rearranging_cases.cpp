// Ops that move elements about: repetitions, reflections, blocks and diagonals.

#include <algorithm>
#include <cmath>
#include <map>

#include "ops/cases.h"

namespace shardloop::trial {
namespace {

// An array of `dims` whose coordinate `i` along each axis reads coordinate `from(axis, i)` of `x`.
Array remap(const Array& x, const Dims& dims,
            const std::function<std::int64_t(int, std::int64_t)>& from) {
  return generate(dims, [&](Dims index) {
    for (int axis = 0; axis < x.rank(); ++axis) index[axis] = from(axis, index[axis]);
    return x[index];
  });
}

Array tile(const Call& c) {
  Dims dims = c[1].ints();
  for (int axis = 0; axis < c[0].rank(); ++axis) dims[axis] *= c[0].dims[axis];
  return remap(c[0], dims, [&](int axis, std::int64_t i) { return i % c[0].dims[axis]; });
}

Array reverse(const Call& c) {
  return remap(c[0], c[0].dims, [&](int axis, std::int64_t i) {
    for (const std::int64_t given : c[1].ints()) {
      if (c[0].axis(given) == axis) return c[0].dims[axis] - 1 - i;
    }
    return i;
  });
}

Array reverse_sequence(const Call& c) {
  return generate(c[0].dims, [&](Dims index) {
    const std::int64_t length = c[1].ints()[index[c.integer("batch_dim")]];
    std::int64_t& step = index[c.integer("seq_dim")];
    if (step < length) step = length - 1 - step;
    return c[0][index];
  });
}

Array mirror_pad(const Call& c) {
  const Dims amounts = c[1].ints();
  const int edge = c.attr<std::string>("mode") == "SYMMETRIC" ? 1 : 0;
  Dims dims = c[0].dims;
  for (std::size_t i = 0; i < amounts.size(); ++i) dims[i / 2] += amounts[i];
  return remap(c[0], dims, [&](int axis, std::int64_t i) {
    const std::int64_t last = c[0].dims[axis] - 1;
    i -= amounts[2 * axis];
    if (i < 0) return -i - edge;
    return i > last ? 2 * last - i + edge : i;
  });
}

Array roll(const Call& c) {
  return remap(c[0], c[0].dims, [&](int axis, std::int64_t i) {
    for (int j = 0; j < c[1].size(); ++j) {
      if (c[0].axis(c[2].ints()[j]) == axis) i -= c[1].ints()[j];
    }
    return (i % c[0].dims[axis] + c[0].dims[axis]) % c[0].dims[axis];
  });
}

Array depth_and_space(const Call& c, bool to_space) {
  const std::int64_t b = c.integer("block_size");
  const bool first = c.attr<std::string>("data_format") == "NCHW";
  const int depth = first ? 1 : 3;
  const int y = first ? 2 : 1;
  Dims dims = c[0].dims;
  dims[depth] = to_space ? dims[depth] / (b * b) : dims[depth] * b * b;
  for (const int axis : {y, y + 1}) dims[axis] = to_space ? dims[axis] * b : dims[axis] / b;
  Array result(dims);
  const Dims& wide_dims = to_space ? dims : c[0].dims;
  for_each_index(wide_dims, [&](const Dims& wide) {
    Dims deep = wide;
    deep[depth] += (wide[y] % b * b + wide[y + 1] % b) * wide_dims[depth];
    for (const int axis : {y, y + 1}) deep[axis] /= b;
    result[to_space ? wide : deep] = c[0][to_space ? deep : wide];
  });
  return result;
}

Array batch_and_space(const Call& c, bool to_space) {
  const Dims blocks = c[1].ints();
  const Dims margins = c[2].ints();
  Dims dims = c[0].dims;
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    const std::int64_t margin = margins[2 * i] + margins[2 * i + 1];
    dims[0] = to_space ? dims[0] / blocks[i] : dims[0] * blocks[i];
    dims[i + 1] = to_space ? dims[i + 1] * blocks[i] - margin : (dims[i + 1] + margin) / blocks[i];
  }
  Array result(dims);
  const Dims& wide_dims = to_space ? dims : c[0].dims;
  for_each_index(wide_dims, [&](const Dims& wide) {
    Dims deep = wide;
    std::int64_t phase = 0;
    for (std::size_t i = 0; i < blocks.size(); ++i) {
      phase = phase * blocks[i] + (wide[i + 1] + margins[2 * i]) % blocks[i];
      deep[i + 1] = (wide[i + 1] + margins[2 * i]) / blocks[i];
    }
    deep[0] += phase * wide_dims[0];
    result[to_space ? wide : deep] = c[0][to_space ? deep : wide];
  });
  return result;
}

// How far an element of a matrix lies above the main diagonal.
std::int64_t height(const Dims& i) { return i.back() - i.end()[-2]; }

Array diag(const Call& c) {
  return generate(joined(c[0].dims, c[0].dims), [&](const Dims& i) {
    return part(i, 0, c[0].rank()) == part(i, c[0].rank()) ? c[0][i] : 0;
  });
}

Array diag_part(const Call& c) {
  return generate(part(c[0].dims, c[0].rank() / 2),
                  [&](const Dims& i) { return c[0][joined(i, i)]; });
}

Array with_diagonal(const Array& x, const Array& diagonal) {
  return generate(x.dims, [&](const Dims& i) {
    return height(i) == 0 ? diagonal[erased(i, x.rank() - 1)] : x[i];
  });
}

Array matrix_diag(const Call& c) {
  return with_diagonal(Array(joined(c[0].dims, {c[0].dims.back()})), c[0]);
}

Array matrix_diag_part(const Call& c) {
  const Dims& dims = c[0].dims;
  return generate(joined(part(dims, 0, c[0].rank() - 2), {std::min(dims.back(), dims.end()[-2])}),
                  [&](const Dims& i) { return c[0][joined(i, {i.back()})]; });
}

// Calls `visit` with each index of `matrices` that is in the band `k`, and its packed index.
void for_each_in_band(const Call& c, const Array& k, const Dims& matrices,
                      const std::function<void(const Dims&, const Dims&)>& visit) {
  const std::int64_t low = k.ints().front();
  const std::int64_t high = k.ints().back();
  const Dims plane = part(matrices, std::ssize(matrices) - 2);
  std::map<std::int64_t, std::int64_t> lengths;
  std::int64_t longest = 0;
  for_each_index(plane, [&](const Dims& i) {
    if (height(i) >= low && height(i) <= high) longest = std::max(longest, ++lengths[height(i)]);
  });
  const auto& align = c.attr<std::string>("align");
  for_each_index(matrices, [&](const Dims& i) {
    if (!lengths.contains(height(i))) return;
    const bool right = height(i) > 0 ? align.starts_with("RIGHT") : align.ends_with("RIGHT");
    Dims packed = part(i, 0, std::ssize(i) - 2);
    if (low < high) packed.push_back(high - height(i));
    packed.push_back(std::min(i.back(), i.end()[-2]) + (right ? longest - lengths[height(i)] : 0));
    visit(i, packed);
  });
}

Array with_band(const Call& c, Array x, const Array& packed, const Array& k) {
  for_each_in_band(c, k, x.dims, [&](const Dims& i, const Dims& j) { x[i] = packed[j]; });
  return x;
}

// TensorFlow gives padding no gradient, so these two round it to make it flat.
Array band_matrices(const Call& c) {
  const Dims k = c[1].ints();
  Dims plane{c[2].integer(), c[3].integer()};
  const Dims least{c[0].dims.back() + std::max<std::int64_t>(-k.back(), 0),
                   c[0].dims.back() + std::max<std::int64_t>(k.front(), 0)};
  if (plane == Dims{-1, -1}) plane = Dims(2, std::max(least[0], least[1]));
  for (const int axis : {0, 1}) plane[axis] = std::max(plane[axis], least[axis]);
  const Dims batch = part(c[0].dims, 0, c[0].rank() - (k.front() < k.back() ? 2 : 1));
  return with_band(c, Array(joined(batch, plane), std::round(c[4].values[0])), c[0], c[1]);
}

Array band_diagonals(const Call& c) {
  Dims dims;
  for_each_in_band(c, c[1], c[0].dims, [&](const Dims&, const Dims& j) {
    dims.resize(j.size());
    for (std::size_t axis = 0; axis < j.size(); ++axis)
      dims[axis] = std::max(dims[axis], j[axis] + 1);
  });
  Array packed(dims, std::round(c[2].values[0]));
  for_each_in_band(c, c[1], c[0].dims, [&](const Dims& i, const Dims& j) { packed[j] = c[0][i]; });
  return packed;
}

Array band_part(const Call& c) {
  return generate(c[0].dims, [&](const Dims& i) {
    const bool low = c[1].integer() >= 0 && -height(i) > c[1].integer();
    const bool high = c[2].integer() >= 0 && height(i) > c[2].integer();
    return low || high ? 0 : c[0][i];
  });
}

void add_blocks(Subjects& t) {
  t.op("DepthToSpace", [](const Call& c) { return depth_and_space(c, true); })
      .on({any({2, 1, 3, 8})}, {{"block_size", 2}})
      .on({any({1, 18, 2, 1})}, {{"block_size", 3}, {"data_format", "NCHW"}})
      .on({any({0, 1, 1, 4})}, {{"block_size", 2}})
      .refuses("does not divide", {any({1, 1, 1, 6})}, {{"block_size", 2}})
      .refuses("at least 2", {any({1, 1, 1, 6})}, {{"block_size", 0}});
  t.op("SpaceToDepth", [](const Call& c) { return depth_and_space(c, false); })
      .on({any({2, 2, 4, 3})}, {{"block_size", 2}})
      .on({any({1, 2, 6, 3})}, {{"block_size", 3}, {"data_format", "NCHW"}})
      .refuses("does not divide", {any({1, 2, 3, 1})}, {{"block_size", 2}})
      .refuses("must have rank 4", {any({2, 2, 1})}, {{"block_size", 2}});
  t.op("SpaceToBatchND", [](const Call& c) { return batch_and_space(c, false); })
      .on({any({2, 3, 4, 2}), list({2, 3}), given({2, 2}, {1, 0, 0, 2})})
      .on({any({0, 4}), list({2}), given({1, 2}, {0, 0})})
      .refuses("does not divide", {any({1, 3}), list({2}), given({1, 2}, {0, 0})})
      .refuses("must be positive", {any({1, 3}), list({0}), given({1, 2}, {0, 0})})
      .refuses("rank at least 2", {any({4}), list({2}), given({1, 2}, {0, 0})});
  t.op("BatchToSpaceND", [](const Call& c) { return batch_and_space(c, true); })
      .on({any({12, 2, 2, 2}), list({2, 3}), given({2, 2}, {1, 0, 0, 2})})
      .on({any({2, 1}), list({2}), given({1, 2}, {1, 1})})
      .refuses("does not divide", {any({3, 1}), list({2}), given({1, 2}, {0, 0})})
      .refuses("cannot crop", {any({2, 1}), list({2}), given({1, 2}, {2, 1})});
}

void add_diagonals(Subjects& t) {
  t.op("Diag", diag)
      .on({any({5})})
      .on({any({2, 3})})
      .on({any({0})})
      .at_edge({list({kNan, kInf})})
      .refuses("rank at least 1", {any({})});
  t.op("DiagPart", diag_part)
      .on({any({4, 4})})
      .on({any({2, 3, 2, 3})})
      .on({any({0, 0})})
      .refuses("equal halves", {any({2, 3})})
      .refuses("equal halves", {any({2})});
  t.op("MatrixDiag", matrix_diag)
      .on({any({2, 3})})
      .on({any({1})})
      .on({any({2, 0})})
      .refuses("rank at least 1", {any({})});
  t.op("MatrixDiagPart", matrix_diag_part)
      .on({any({2, 3, 5})})
      .on({any({4, 2})})
      .on({any({0, 2})})
      .refuses("rank at least 2", {any({3})});
  t.op("MatrixSetDiag", [](const Call& c) { return with_diagonal(c[0], c[1]); })
      .on({any({2, 3, 5}), any({2, 3})})
      .on({any({4, 2}), any({2})})
      .on({any({2, 0}), any({0})})
      .refuses("cannot have shape", {any({4, 2}), any({4})});
  t.op("MatrixDiagV3", band_matrices)
      .on({any({2, 3}), scalar(1), scalar(-1), scalar(-1), scalar(7)})
      .on({any({2}), scalar(-1), scalar(-1), scalar(4), scalar(0)})
      .on({any({2, 4, 3}), list({-1, 2}), scalar(3), scalar(4), scalar(7)})
      .on({any({3, 3}), list({-1, 1}), scalar(-1), scalar(-1), scalar(7)},
          {{"align", "LEFT_RIGHT"}})
      .refuses("cannot have shape", {any({3}), scalar(0), scalar(2), scalar(3), scalar(0)})
      .refuses("cannot have shape", {any({3, 3}), list({0, 1}), scalar(-1), scalar(-1), scalar(0)});
  t.op("MatrixDiagPartV3", band_diagonals)
      .on({any({2, 3, 4}), scalar(2), scalar(7)})
      .on({any({2, 3, 4}), list({-2, 3}), scalar(7)})
      .on({any({4, 3}), list({-3, -1}), scalar(7)}, {{"align", "RIGHT_RIGHT"}})
      .on({any({3, 3}), list({1, 2}), scalar(7)}, {{"align", "LEFT_LEFT"}})
      .refuses("lie outside", {any({3, 3}), scalar(3), scalar(0)})
      .refuses("lowest and the highest", {any({3, 3}), list({1, 0}), scalar(0)})
      .refuses("'align'", {any({3, 3}), scalar(0), scalar(0)}, {{"align", "LEFT"}});
  t.op("MatrixSetDiagV3", [](const Call& c) { return with_band(c, c[0], c[1], c[2]); })
      .on({any({2, 3, 4}), any({2, 2}), scalar(-1)})
      .on({any({3, 4}), any({4, 3}), list({-1, 2})}, {{"align", "LEFT_RIGHT"}})
      .on({any({0, 2, 2}), any({0, 1}), scalar(1)})
      .refuses("cannot have shape", {any({3, 3}), any({3}), scalar(1)});
  t.op("MatrixBandPart", band_part)
      .on({any({2, 4, 5}), scalar(1), scalar(2)})
      .on({any({9, 9}), scalar(-1), scalar(0)})
      .on({any({4, 2}), scalar(0), scalar(-1)})
      .on({any({0, 2}), scalar(0), scalar(0)})
      .refuses("num_lower", {any({2, 2}), scalar(3), scalar(0)})
      .refuses("rank at least 2", {any({2}), scalar(0), scalar(0)});
}

}  // namespace

void add_rearranging_cases(Subjects& t) {
  add_blocks(t);
  add_diagonals(t);
  t.op("Tile", tile)
      .on({any({2, 1, 3}), list({2, 3, 7})})
      .on({any({2, 3}), list({1, 0})})
      .on({any({}), list({})})
      .refuses("entries", {any({2, 3}), list({2})})
      .refuses("negative", {any({2}), list({-1})})
      .refuses("2^56", {any({2}), list({0x1p62}).as(DType::kInt64)});
  t.op("ReverseV2", reverse)
      .on({any({3, 2, 19}), list({-1, 0})})
      .on({any({2, 0}), list({0, 1})})
      .on({any({}), list({})})
      .refuses("twice", {any({2, 3}), list({1, -1})})
      .refuses("out of range", {any({2}), list({1})});
  t.op("ReverseSequence", reverse_sequence)
      .on({any({3, 4, 2}), list({4, 0, 3})}, {{"seq_dim", 1}})
      .on({any({3, 2, 2}), list({2, 3})}, {{"seq_dim", 0}, {"batch_dim", 2}})
      .on({any({0, 2}), list({})}, {{"seq_dim", 1}})
      .refuses("seq_lengths", {any({1, 2}), list({3})}, {{"seq_dim", 1}})
      .refuses("must differ", {any({1, 2}), list({1})}, {{"seq_dim", 0}})
      .refuses("do not fit", {any({1, 2}), list({1, 1})}, {{"seq_dim", 1}});
  t.op("MirrorPad", mirror_pad)
      .on({any({3, 4}), given({2, 2}, {2, 1, 0, 3})}, {{"mode", "REFLECT"}})
      .on({any({1, 3}), given({2, 2}, {1, 1, 3, 2})}, {{"mode", "SYMMETRIC"}})
      .on({any({0, 2}), given({2, 2}, {0, 0, 1, 0})}, {{"mode", "SYMMETRIC"}})
      .refuses("too short", {any({2}), given({1, 2}, {2, 0})}, {{"mode", "REFLECT"}})
      .refuses("REFLECT or SYMMETRIC", {any({2}), given({1, 2}, {1, 0})}, {{"mode", "WRAP"}});
  t.op("Roll", roll)
      .on({any({3, 5}), list({1, -7, 3}), list({0, -1, 1})})
      .on({any({kOdd}), scalar(2), scalar(0)})
      .on({any({0}), scalar(1), scalar(0)})
      .refuses("out of range", {any({2}), scalar(1), scalar(1)})
      .refuses("must be equal", {any({2}), list({1, 1}), list({0})});
}

}  // namespace shardloop::trial
