// The library's functions that add several ops, or that work out a random op's seeds.

#include "bindings.h"
#include "shardloop/clipping.h"
#include "shardloop/ops.h"

namespace shardloop::python {
namespace {

using V = const Value&;
using Maybe = const std::optional<Value>&;

void define_arrays(nb::module_& module) {
  def_builder(module, "reduce_logsumexp",
              [](const Graph&, V x, V axes, bool keepdims, const Name& name) {
                return reduce_logsumexp(x, axes, {keepdims}, name);
              });
  def_builder(module, "tensordot",
              [](const Graph&, V a, V b, const Dims& a_axes, const Dims& b_axes, const Name& name) {
                return tensordot(a, b, a_axes, b_axes, name);
              });
  def_builder(module, "boolean_mask",
              [](const Graph&, V x, V mask, std::int64_t axis, const Name& name) {
                return boolean_mask(x, mask, axis, name);
              });
  def_builder(module, "sequence_mask", [](const Graph&, V lengths, Maybe size, const Name& name) {
    return sequence_mask(lengths, operand(size), name);
  });
  def_builder(
      module, "sort",
      [](const Graph&, V x, std::int64_t axis, bool descending, bool positions, const Name& name) {
        return (positions ? argsort : sort)(x, {axis, descending}, name);
      });
}

void define_nn(nb::module_& module) {
  def_builder(module, "gelu", [](const Graph&, V x, bool approximate, const Name& name) {
    return gelu(x, {approximate}, name);
  });
  def_builder(module, "sigmoid_cross_entropy",
              [](const Graph&, V labels, V logits, const Name& name) {
                return sigmoid_cross_entropy(labels, logits, name);
              });
  def_builder(module, "moments", [](const Graph&, V x, V axes, bool keepdims, const Name& name) {
    const Moments found = moments(x, axes, {keepdims}, name);
    return std::pair(found.mean, found.variance);
  });
  def_builder(module, "batch_normalization",
              [](const Graph&, V x, V mean, V variance, Maybe offset, Maybe scale, V epsilon,
                 const Name& name) {
                return batch_normalization(x, mean, variance,
                                           {operand(offset), operand(scale), epsilon}, name);
              });
  def_builder(module, "l2_normalize", [](const Graph&, V x, V axes, V epsilon, const Name& name) {
    return l2_normalize(x, axes, epsilon, name);
  });
  // A rate that is a number is checked at once, and adds no op if it is zero.
  def_builder(module, "dropout",
              [](const Graph&, V x, const nb::object& rate, Maybe noise_shape, Seed seed,
                 const Name& name) {
                const Operand chance = nb::isinstance<nb::float_>(rate)
                                           ? Operand(nb::cast<double>(rate))
                                           : Operand(from_python<Value>(rate));
                return dropout(x, chance, {operand(noise_shape), seed}, name);
              });
}

template <auto Draw>
Value draw(const Graph& graph, V shape, DType dtype, Seed seed, const Name& name) {
  return Draw(graph, shape, {dtype, seed}, name);
}

void define_random(nb::module_& module) {
  def_builder(module, "random_uniform", draw<random_uniform>);
  def_builder(module, "random_normal", draw<random_normal>);
  def_builder(module, "truncated_normal", draw<truncated_normal>);
  def_builder(module, "random_integers",
              [](const Graph& graph, V shape, V low, V high, Seed seed, const Name& name) {
                return random_integers(graph, shape, low, high, seed, name);
              });
  def_builder(module, "random_shuffle", [](const Graph&, V x, Seed seed, const Name& name) {
    return random_shuffle(x, seed, name);
  });
  def_builder(module, "multinomial",
              [](const Graph&, V logits, V samples, DType dtype, Seed seed, const Name& name) {
                return multinomial(logits, samples, dtype, seed, name);
              });
}

void define_clipping(nb::module_& module) {
  using Gradients = const std::vector<Gradient>&;
  def_builder(module, "clip_by_norm", [](const Graph&, V x, V limit, Maybe axes, const Name& name) {
    return clip_by_norm(x, limit, operand(axes), name);
  });
  def_builder(module, "global_norm", [](const Graph&, Gradients gradients, const Name& name) {
    return global_norm(gradients, name);
  });
  def_builder(module, "clip_by_global_norm",
              [](const Graph&, Gradients gradients, V limit, Maybe norm, const Name& name) {
                const ClippedGradients clipped =
                    clip_by_global_norm(gradients, limit, operand(norm), name);
                return std::pair(clipped.gradients, clipped.norm);
              });
}

void bind_compositions(nb::module_& module) {
  define_arrays(module);
  define_nn(module);
  define_random(module);
  define_clipping(module);
}

const Area kCompositionsArea(bind_compositions);

}  // namespace
}  // namespace shardloop::python
