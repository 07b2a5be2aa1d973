#pragma once

// The ops, as free functions. Each adds to the graph of its operands, at least one of which must
// be a value or variable, and behaves like TensorFlow's function of the same name. Types are never
// converted implicitly. A fault is an InvalidArgumentError: from the call if the shapes known so
// far show it, and otherwise from the run.

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "shardloop/graph.h"
#include "shardloop/operand.h"

namespace shardloop {

/// Adds any op by TensorFlow's type name. Throws NotFoundError for an unknown type.
Operation add_op(const Graph& graph, std::string_view type, const std::vector<Value>& inputs,
                 Attrs attrs = {}, const Name& name = {});

// Sources and ordering.

Value placeholder(const Graph& graph, DType dtype, const Shape& shape = Shape::unknown(),
                  const Name& name = {});
/// `fallback`, unless fed.
Value placeholder_with_default(const Operand& fallback, const Shape& shape, const Name& name = {});
/// Copies a literal into the graph. A value or variable is passed through.
Value constant(const Graph& graph, const Operand& literal, const Name& name = {});
Value constant(const Graph& graph, const Operand& literal, DType dtype, const Name& name = {});
Value zeros(const Graph& graph, const Operand& shape, DType dtype = DType::kFloat32,
            const Name& name = {});
Value ones(const Graph& graph, const Operand& shape, DType dtype = DType::kFloat32,
           const Name& name = {});
Value zeros_like(const Operand& x, const Name& name = {});
Value ones_like(const Operand& x, const Name& name = {});
Value fill(const Operand& shape, const Operand& value, const Name& name = {});
Value range(const Operand& start, const Operand& limit, const Operand& delta = 1,
            const Name& name = {});
Value identity(const Operand& x, const Name& name = {});
Value stop_gradient(const Operand& x, const Name& name = {});
/// An op that does nothing but run `ops`.
Operation group(const Graph& graph, const std::vector<Operation>& ops, const Name& name = {});
/// An op that fails the run with InvalidArgumentError, showing `data`, unless `condition` holds.
Operation assert_true(const Operand& condition, const std::vector<Operand>& data = {},
                      const Name& name = {});

// Element-wise mathematics, with NumPy's broadcasting. Integers wrap around.

Value cast(const Operand& x, DType dtype, const Name& name = {});
Value negative(const Operand& x, const Name& name = {});
Value abs(const Operand& x, const Name& name = {});
Value sign(const Operand& x, const Name& name = {});
Value square(const Operand& x, const Name& name = {});
Value sqrt(const Operand& x, const Name& name = {});
Value rsqrt(const Operand& x, const Name& name = {});
Value reciprocal(const Operand& x, const Name& name = {});
Value exp(const Operand& x, const Name& name = {});
Value log(const Operand& x, const Name& name = {});
Value log1p(const Operand& x, const Name& name = {});
Value sin(const Operand& x, const Name& name = {});
Value cos(const Operand& x, const Name& name = {});
Value tanh(const Operand& x, const Name& name = {});
Value sigmoid(const Operand& x, const Name& name = {});
Value floor(const Operand& x, const Name& name = {});
Value ceil(const Operand& x, const Name& name = {});
/// Ties go to the even neighbour.
Value round(const Operand& x, const Name& name = {});
Value erf(const Operand& x, const Name& name = {});
Value is_nan(const Operand& x, const Name& name = {});
Value is_finite(const Operand& x, const Name& name = {});
Value logical_not(const Operand& x, const Name& name = {});

Value add(const Operand& x, const Operand& y, const Name& name = {});
Value subtract(const Operand& x, const Operand& y, const Name& name = {});
Value multiply(const Operand& x, const Operand& y, const Name& name = {});
/// For floating types; integers have `floor_div`.
Value divide(const Operand& x, const Operand& y, const Name& name = {});
Value floor_div(const Operand& x, const Operand& y, const Name& name = {});
Value floor_mod(const Operand& x, const Operand& y, const Name& name = {});
Value pow(const Operand& x, const Operand& y, const Name& name = {});
Value maximum(const Operand& x, const Operand& y, const Name& name = {});
Value minimum(const Operand& x, const Operand& y, const Name& name = {});
Value squared_difference(const Operand& x, const Operand& y, const Name& name = {});
Value equal(const Operand& x, const Operand& y, const Name& name = {});
Value not_equal(const Operand& x, const Operand& y, const Name& name = {});
Value less(const Operand& x, const Operand& y, const Name& name = {});
Value less_equal(const Operand& x, const Operand& y, const Name& name = {});
Value greater(const Operand& x, const Operand& y, const Name& name = {});
Value greater_equal(const Operand& x, const Operand& y, const Name& name = {});
Value logical_and(const Operand& x, const Operand& y, const Name& name = {});
Value logical_or(const Operand& x, const Operand& y, const Name& name = {});
/// `x` where `condition` holds, and `y` elsewhere.
Value select(const Operand& condition, const Operand& x, const Operand& y, const Name& name = {});
Value clip_by_value(const Operand& x, const Operand& low, const Operand& high,
                    const Name& name = {});
/// The sum of values of one shape.
Value add_n(const std::vector<Value>& values, const Name& name = {});

Value operator-(const Operand& x);
Value operator+(const Operand& x, const Operand& y);
Value operator-(const Operand& x, const Operand& y);
Value operator*(const Operand& x, const Operand& y);
Value operator/(const Operand& x, const Operand& y);
Value operator<(const Operand& x, const Operand& y);
Value operator<=(const Operand& x, const Operand& y);
Value operator>(const Operand& x, const Operand& y);
Value operator>=(const Operand& x, const Operand& y);

// Reductions, over all axes or the given ones.

struct ReduceOptions {
  bool keepdims = false;
};

Value reduce_sum(const Operand& x, const Name& name = {});
Value reduce_sum(const Operand& x, const Operand& axes, ReduceOptions options = {},
                 const Name& name = {});
Value reduce_mean(const Operand& x, const Name& name = {});
Value reduce_mean(const Operand& x, const Operand& axes, ReduceOptions options = {},
                  const Name& name = {});
Value reduce_prod(const Operand& x, const Name& name = {});
Value reduce_prod(const Operand& x, const Operand& axes, ReduceOptions options = {},
                  const Name& name = {});
Value reduce_max(const Operand& x, const Name& name = {});
Value reduce_max(const Operand& x, const Operand& axes, ReduceOptions options = {},
                 const Name& name = {});
Value reduce_min(const Operand& x, const Name& name = {});
Value reduce_min(const Operand& x, const Operand& axes, ReduceOptions options = {},
                 const Name& name = {});
Value reduce_all(const Operand& x, const Name& name = {});
Value reduce_all(const Operand& x, const Operand& axes, ReduceOptions options = {},
                 const Name& name = {});
Value reduce_any(const Operand& x, const Name& name = {});
Value reduce_any(const Operand& x, const Operand& axes, ReduceOptions options = {},
                 const Name& name = {});
/// The logarithm of a sum of exponentials, which does not overflow.
Value reduce_logsumexp(const Operand& x, const Operand& axes, ReduceOptions options = {},
                       const Name& name = {});
/// The first position of the extreme along `axis`. A NaN is never chosen over a number.
Value argmax(const Operand& x, const Operand& axis, DType dtype = DType::kInt64,
             const Name& name = {});
Value argmin(const Operand& x, const Operand& axis, DType dtype = DType::kInt64,
             const Name& name = {});

struct ScanOptions {
  bool exclusive = false;  ///< Whether a sum leaves out its own element.
  bool reverse = false;
};

Value cumsum(const Operand& x, const Operand& axis, ScanOptions options = {},
             const Name& name = {});

// Sorting. Equal elements keep their order, and NaN counts as the largest. Positions are int32.

struct TopK {
  Value values;
  Value indices;
};

/// The `k` largest along the last axis, from the largest down.
TopK top_k(const Operand& x, const Operand& k, const Name& name = {});

struct SortOptions {
  std::int64_t axis = -1;
  bool descending = false;
};

Value sort(const Operand& x, SortOptions options = {}, const Name& name = {});
Value argsort(const Operand& x, SortOptions options = {}, const Name& name = {});

// Matrices.

struct MatMulOptions {
  bool transpose_a = false;
  bool transpose_b = false;
};

/// Axes before the last two broadcast.
Value matmul(const Operand& a, const Operand& b, MatMulOptions options = {}, const Name& name = {});
/// Such as "ij,jk->ik" or "...i,...i". Several inputs are multiplied from left to right.
Value einsum(std::string_view equation, const std::vector<Operand>& inputs, const Name& name = {});
/// Sums products along each pair of axes. The result has the other axes of `a`, then those of `b`.
/// Both ranks must be known.
Value tensordot(const Operand& a, const Operand& b, const Dims& a_axes, const Dims& b_axes,
                const Name& name = {});

// Shapes and layout.

Value shape(const Operand& x, DType dtype = DType::kInt32, const Name& name = {});
Value size(const Operand& x, DType dtype = DType::kInt32, const Name& name = {});
Value rank(const Operand& x, const Name& name = {});
/// One size may be -1, for whatever is left.
Value reshape(const Operand& x, const Operand& shape, const Name& name = {});
Value expand_dims(const Operand& x, const Operand& axis, const Name& name = {});
/// Removes the given axes of size 1, or all of them.
Value squeeze(const Operand& x, const Dims& axes = {}, const Name& name = {});
Value transpose(const Operand& x, const Operand& permutation, const Name& name = {});
Value broadcast_to(const Operand& x, const Operand& shape, const Name& name = {});
Value tile(const Operand& x, const Operand& multiples, const Name& name = {});
Value reverse(const Operand& x, const Operand& axes, const Name& name = {});
/// A size of -1 takes the rest of its axis.
Value slice(const Operand& x, const Operand& begin, const Operand& size, const Name& name = {});
/// Surrounds `x` with zeros: `paddings` is [rank, 2].
Value pad(const Operand& x, const Operand& paddings, const Name& name = {});
Value concat(const std::vector<Operand>& values, const Operand& axis, const Name& name = {});
Value stack(const std::vector<Operand>& values, std::int64_t axis = 0, const Name& name = {});
/// The size of `axis` must be known.
std::vector<Value> unstack(const Operand& x, std::int64_t axis = 0, const Name& name = {});
/// Into `count` equal parts.
std::vector<Value> split(const Operand& x, std::int64_t count, const Operand& axis = 0,
                         const Name& name = {});

// Indexing.

/// Its gradient is sparse when `axis` is 0. An index out of range fails the run.
Value gather(const Operand& params, const Operand& indices, std::int64_t axis = 0,
             const Name& name = {});
/// The last axis of `indices` holds coordinates in the first axes of `params`.
Value gather_nd(const Operand& params, const Operand& indices, const Name& name = {});
/// The reverse: zeros of `shape`, with `updates` added.
Value scatter_nd(const Operand& indices, const Operand& updates, const Operand& shape,
                 const Name& name = {});
/// Sums the rows of `data` that share an id. Rows with a negative id are dropped.
Value unsorted_segment_sum(const Operand& data, const Operand& segment_ids,
                           const Operand& num_segments, const Name& name = {});
/// Adds a last axis of size `depth`. An index out of range gives a row of zeros.
Value one_hot(const Operand& indices, const Operand& depth, DType dtype = DType::kFloat32,
              const Name& name = {});
/// The coordinates of the true elements, as int64 [count, rank].
Value where(const Operand& condition, const Name& name = {});
/// The entries of `x` where `mask` holds. The mask's rank must be known, and its shape is that of
/// `x` from `axis` on; those axes become one.
Value boolean_mask(const Operand& x, const Operand& mask, std::int64_t axis = 0,
                   const Name& name = {});
/// Adds a last axis whose first `lengths` entries are true. By default it fits the longest.
Value sequence_mask(const Operand& lengths, const std::optional<Operand>& size = {},
                    const Name& name = {});

// Neural networks. The softmax family works along the last axis.

Value relu(const Operand& x, const Name& name = {});
Value leaky_relu(const Operand& x, double alpha = 0.2, const Name& name = {});
Value elu(const Operand& x, const Name& name = {});
struct GeluOptions {
  bool approximate = false;  ///< Whether to use the formula with tanh rather than erf.
};
Value gelu(const Operand& x, GeluOptions options = {}, const Name& name = {});
Value softplus(const Operand& x, const Name& name = {});
Value bias_add(const Operand& x, const Operand& bias, const Name& name = {});
Value softmax(const Operand& logits, const Name& name = {});
Value log_softmax(const Operand& logits, const Name& name = {});
/// Half the sum of squares.
Value l2_loss(const Operand& x, const Name& name = {});
/// The loss of each row, for labels that are distributions shaped like `logits`.
Value softmax_cross_entropy(const Operand& labels, const Operand& logits, const Name& name = {});
/// The loss of each row, for labels that are class numbers. One out of range fails the run.
Value sparse_softmax_cross_entropy(const Operand& labels, const Operand& logits,
                                   const Name& name = {});
/// The loss of each element, for labels that are probabilities shaped like `logits`.
Value sigmoid_cross_entropy(const Operand& labels, const Operand& logits, const Name& name = {});

struct Moments {
  Value mean;
  Value variance;
};

Moments moments(const Operand& x, const Operand& axes, ReduceOptions options = {},
                const Name& name = {});

struct NormalizationOptions {
  std::optional<Operand> offset;
  std::optional<Operand> scale;
  Operand epsilon = 1e-3;
};

/// (x - mean) / sqrt(variance + epsilon) * scale + offset.
Value batch_normalization(const Operand& x, const Operand& mean, const Operand& variance,
                          const NormalizationOptions& options = {}, const Name& name = {});
/// x / sqrt(max(the sum of squares along `axes`, epsilon)).
Value l2_normalize(const Operand& x, const Operand& axes, const Operand& epsilon = 1e-12,
                   const Name& name = {});

// Random numbers. An op gives new ones each time it runs, and others on each replica. With a seed,
// its own or the graph's, each session gives the same sequence.

using Seed = std::optional<std::int64_t>;

struct RandomOptions {
  DType dtype = DType::kFloat32;
  Seed seed;
};

/// In [0, 1).
Value random_uniform(const Graph& graph, const Operand& shape, RandomOptions options = {},
                     const Name& name = {});
/// With mean 0 and deviation 1.
Value random_normal(const Graph& graph, const Operand& shape, RandomOptions options = {},
                    const Name& name = {});
/// The same, restricted to [-2, 2].
Value truncated_normal(const Graph& graph, const Operand& shape, RandomOptions options = {},
                       const Name& name = {});
/// In [low, high), and of their type.
Value random_integers(const Graph& graph, const Operand& shape, const Operand& low,
                      const Operand& high, Seed seed = {}, const Name& name = {});
/// The rows of `x` in another order.
Value random_shuffle(const Operand& x, Seed seed = {}, const Name& name = {});
/// Class numbers, as [rows, samples], drawn by the softmax of each row of `logits`.
Value multinomial(const Operand& logits, const Operand& samples, DType dtype = DType::kInt64,
                  Seed seed = {}, const Name& name = {});

struct DropoutOptions {
  /// The shape of the choices, which broadcasts against `x`. By default, its own.
  std::optional<Operand> noise_shape;
  Seed seed;
};

/// Zeroes each element with probability `rate`, in [0, 1), and scales the rest to keep the mean.
Value dropout(const Operand& x, const Operand& rate, const DropoutOptions& options = {},
              const Name& name = {});

}  // namespace shardloop
