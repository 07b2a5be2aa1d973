// Ops that move elements about: repetitions, reflections, blocks and diagonals.

#include <algorithm>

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
