// Diagonals and bands. The Matrix ops work on the last two axes.

#include <algorithm>
#include <limits>
#include <utility>

#include "ops/rules.h"

namespace shardloop::ops {
namespace {

// The diagonals from `low` to `high` above the main one. They are packed as rows, from the highest
// down, and `align` says at which end the shorter ones lie: those above, then those below.
struct Band {
  std::int64_t low = 0;
  std::int64_t high = 0;
  std::string_view align = "RIGHT_LEFT";

  std::int64_t count() const { return high - low + 1; }

  std::int64_t length(std::int64_t rows, std::int64_t columns) const {
    if (rows == kUnknown || columns == kUnknown) return kUnknown;
    if ((low != 0 && low <= -rows) || (high != 0 && high >= columns)) {
      invalid("diagonals {} to {} lie outside a matrix of shape [{},{}]", low, high, rows, columns);
    }
    return std::min(rows + std::min<std::int64_t>(high, 0),
                    columns - std::max<std::int64_t>(low, 0));
  }

  // A single diagonal needs no axis to count them.
  Shape packed(const Shape& matrices) const {
    if (!matrices.has_rank()) return matrices;
    const int last = matrices.rank() - 1;
    const Shape shape = with_size(matrices, last, length(matrices[-2], matrices[-1]));
    return low == high ? without_axis(shape, last - 1) : with_size(shape, last - 1, count());
  }

  // Where in a matrix each packed element lies, or -1 for padding.
  Val positions(Val matrices) const {
    const std::int64_t rows = matrices.shape()[-2];
    const std::int64_t columns = matrices.shape()[-1];
    const std::int64_t longest = length(rows, columns);
    Tensor table(DType::kInt64, {multiply_sizes(count(), longest)});
    std::ranges::fill(table.data<std::int64_t>(), -1);
    for (std::int64_t d = low; d <= high && longest > 0; ++d) {
      const std::int64_t size = Band{d, d}.length(rows, columns);
      const bool right = d > 0 ? align.starts_with("RIGHT") : align.ends_with("RIGHT");
      const auto row = table.data<std::int64_t>().subspan((high - d) * longest, longest);
      for (std::int64_t i = 0; i < size; ++i) {
        row[i + (right ? longest - size : 0)] = (d > 0 ? d : -d * columns) + i * (columns + 1);
      }
    }
    return matrices.builder().constant(table);
  }
};

// The band that the input named "k" gives, if known. An op without one means the main diagonal.
std::optional<Band> band_of(const OpUse& op) {
  const auto input = static_cast<int>(std::ranges::find(op.def().inputs, "k", &InputDef::name) -
                                      op.def().inputs.begin());
  if (input == op.input_count()) return Band();
  const auto& align = op.attr<std::string>("align");
  if (align != "RIGHT_LEFT" && align != "LEFT_RIGHT" && align != "LEFT_LEFT" &&
      align != "RIGHT_RIGHT") {
    invalid("'align' must be LEFT or RIGHT twice, joined by '_', not '{}'", align);
  }
  op.expect_rank(input, 0, 1);
  const std::optional<Dims> k = op.ints(input);
  if (!k) return std::nullopt;
  if (k->empty() || k->size() > 2 || k->front() > k->back()) {
    invalid("'k' must be one diagonal, or the lowest and the highest, not {}", to_string(*k));
  }
  return Band{k->front(), k->back(), align};
}

Shape packed_shape(const OpUse& op) {
  op.expect_rank(0, 2, Shape::kMaxRank);
  const std::optional<Band> band = band_of(op);
  return band ? band->packed(op.shape(0)) : Shape::unknown();
}

// The matrices as rows.
Val flattened(Val x) {
  const Val cube = ir::as_three_axes(x, x.shape().rank() - 2, x.shape().rank());
  return ir::reshape(cube, without_axis(cube.shape(), 2));
}

Val take_band(Val x, const Band& band, Val padding) {
  const Val positions = band.positions(x);
  Val packed = ir::gather(flattened(x), ir::binary(Prim::kMax, positions, 0.0), 1);
  if (band.count() > 1) packed = ir::select(positions < 0.0, padding, packed);
  return ir::reshape(packed, band.packed(x.shape()));
}

Val with_band(Val x, const Band& band, Val packed) {
  const Val rows = flattened(x);
  const Val positions = band.positions(x);
  const Val starts = ir::coordinates(x.builder(), rows.shape(), 0) *
                     ir::index_constant(x.builder(), rows.dims()[1]);
  const Val places = ir::select(positions < 0.0, positions, starts + positions);
  return ir::reshape(ir::scatter(Prim::kSelect, ir::reshape(x, {x.elements()}), places, packed),
                     x.shape());
}

ValueInfos infer_matrices(const OpUse& op) {
  const bool general = op.input_count() > 1;
  if (general) op.expect_rank(4, 0);
  const std::optional<Band> band = band_of(op);
  const int packed_axes = band && band->count() > 1 ? 2 : 1;
  op.expect_rank(0, packed_axes, Shape::kMaxRank);
  const Shape& packed = op.shape(0);
  if (!band || !packed.has_rank()) return {{op.dtype(0), Shape::unknown()}};
  // A size of -1 is the least that holds the band, or makes a square if both are.
  const std::optional<std::int64_t> rows = general ? op.integer(2) : -1;
  const std::optional<std::int64_t> columns = general ? op.integer(3) : -1;
  Dims plane{rows.value_or(kUnknown), columns.value_or(kUnknown)};
  if (rows == -1) plane[0] = add_sizes(packed[-1], -std::min<std::int64_t>(band->high, 0));
  if (columns == -1) plane[1] = add_sizes(packed[-1], std::max<std::int64_t>(band->low, 0));
  if (rows == -1 && columns == -1) plane = Dims(2, std::max(plane[0], plane[1]));
  const Shape shape =
      concatenate(Dims(packed.dims().begin(), packed.dims().end() - packed_axes), plane);
  if (!band->packed(shape).is_compatible_with(packed)) {
    invalid("the diagonals of shape {} cannot have shape {}", shape, packed);
  }
  return {{op.dtype(0), shape}};
}

// The gradient's diagonals, with nothing for their padding.
Value band_of_gradient(const GradientContext& c, int k) {
  if (k >= c.input_count()) return call("MatrixDiagPart", {c.grad()});
  return repeat_op(c, {c.grad(), c.input(k), 0}, "MatrixDiagPartV3");
}

Value set_band(const GradientContext& c, const Value& x, const Value& packed, int k) {
  if (k >= c.input_count()) return call("MatrixSetDiag", {x, packed});
  return repeat_op(c, {x, packed, c.input(k)}, "MatrixSetDiagV3");
}

// Defines an op on the main diagonal, and its later form with `more` inputs. As in TensorFlow, a
// padding value gets no gradient.
void define_both(OpTable& table, graph::OpDef def, std::string_view later_name,
                 const std::vector<InputDef>& more) {
  table.push_back(def);
  def.name = later_name;
  def.inputs.push_back(static_input("k", {DType::kInt32}));
  def.inputs.insert(def.inputs.end(), more.begin(), more.end());
  def.attrs = {{"align", "RIGHT_LEFT"}};
  table.push_back(std::move(def));
}

ValueInfos infer_diag_part(const OpUse& op) {
  const Shape& shape = op.shape(0);
  if (!shape.has_rank()) return like_first_input(op);
  const auto middle = shape.dims().begin() + shape.rank() / 2;
  const Shape front = Dims(shape.dims().begin(), middle);
  const Shape back = Dims(middle, shape.dims().end());
  if (shape.rank() == 0 || !front.is_compatible_with(back)) {
    invalid("shape {} does not consist of two equal halves", shape);
  }
  return {{op.dtype(0), merge_shapes(front, back)}};
}

Vals lower_band(const Lowering& op) {
  const Shape plane{op.shape(0)[-2], op.shape(0)[-1]};
  const Val height =
      ir::coordinates(*op.builder, plane, 1) - ir::coordinates(*op.builder, plane, 0);
  const auto within = [&](Val distance, int input, std::int64_t size) {
    const Val limit = ir::check_range(op[input], std::numeric_limits<std::int64_t>::min(), size + 1,
                                      std::string(op.input_def(input).name));
    return ir::binary(Prim::kOr, limit < 0.0, ir::binary(Prim::kLe, distance, limit));
  };
  const Val kept = ir::binary(Prim::kAnd, within(-height, 1, op.shape(0)[-2]),
                              within(height, 2, op.shape(0)[-1]));
  return {ir::select(kept, op[0], ir::zero_like(op[0]))};
}

graph::GradientRule gradient_by(std::string_view type) {
  return [type](const GradientContext& c) -> Gradients { return {call(type, {c.grad()})}; };
}

}  // namespace

void define_diagonal_ops(OpTable& table) {
  table.push_back({
      .name = "Diag",
      .inputs = {{"diagonal", kNumbers}},
      .infer = [](const OpUse& op) -> ValueInfos {
        op.expect_rank(0, 1, Shape::kMaxRank / 2);
        return {{op.dtype(0), concatenate(op.shape(0), op.shape(0))}};
      },
      .gradient = gradient_by("DiagPart"),
      .lower = [](const Lowering& op) -> Vals {
        const Val square = ir::zeros(*op.builder, op.dtype(0), Dims(2, op[0].elements()));
        return {ir::reshape(with_band(square, {}, op[0]), op.output_shape())};
      },
  });
  table.push_back({
      .name = "DiagPart",
      .inputs = {{"input", kNumbers}},
      .infer = infer_diag_part,
      .gradient = gradient_by("Diag"),
      .lower = [](const Lowering& op) -> Vals {
        const std::int64_t size = op.output_shape().elements();
        return {
            ir::reshape(take_band(ir::reshape(op[0], {size, size}), {}, {}), op.output_shape())};
      },
  });
  const graph::OpDef make{
      .name = "MatrixDiag",
      .inputs = {{"diagonal"}},
      .infer = infer_matrices,
      .gradient = [](const GradientContext& c) -> Gradients { return {band_of_gradient(c, 1)}; },
      .lower = [](const Lowering& op) -> Vals {
        const Val padding = op.input_count() > 1 ? op[4] : ir::zero_like(op[0]);
        return {with_band(ir::broadcast(padding, op.output_shape()), *band_of(op), op[0])};
      },
  };
  define_both(table, make, "MatrixDiagV3",
              {static_input("num_rows"), static_input("num_cols"), {"padding_value"}});
  const graph::OpDef take{
      .name = "MatrixDiagPart",
      .inputs = {{"input"}},
      .infer = [](const OpUse& op) -> ValueInfos {
        if (op.input_count() > 1) op.expect_rank(2, 0);
        return {{op.dtype(0), packed_shape(op)}};
      },
      .gradient = [](const GradientContext& c) -> Gradients {
        return {set_band(c, zeros_like(c.input(0)), c.grad(), 1)};
      },
      .lower = [](const Lowering& op) -> Vals {
        return {take_band(op[0], *band_of(op), op.values.back())};
      },
  };
  define_both(table, take, "MatrixDiagPartV3", {{"padding_value"}});
  const graph::OpDef set{
      .name = "MatrixSetDiag",
      .inputs = {{"input"}, {"diagonal"}},
      .infer =
          [](const OpUse& op) {
            if (!packed_shape(op).is_compatible_with(op.shape(1))) {
              invalid("the diagonals of shape {} cannot have shape {}", op.shape(0), op.shape(1));
            }
            return like_first_input(op);
          },
      .gradient =
          [](const GradientContext& c) {
            return c.each({[&] { return set_band(c, c.grad(), zeros_like(c.input(1)), 2); },
                           [&] { return band_of_gradient(c, 2); }});
          },
      .lower = [](const Lowering& op) -> Vals { return {with_band(op[0], *band_of(op), op[1])}; },
  };
  define_both(table, set, "MatrixSetDiagV3", {});
  table.push_back({
      .name = "MatrixBandPart",
      .inputs = {{"input"}, own_type("num_lower", kIndices), own_type("num_upper", kIndices)},
      .infer =
          [](const OpUse& op) {
            op.expect_rank(0, 2, Shape::kMaxRank);
            op.expect_rank(1, 0);
            op.expect_rank(2, 0);
            return like_first_input(op);
          },
      .gradient = [](const GradientContext& c) -> Gradients {
        return {repeat_op(c, {c.grad(), c.input(1), c.input(2)})};
      },
      .lower = lower_band,
  });
}

}  // namespace shardloop::ops
