"""`tf.keras.backend`: mostly other names for TensorFlow's functions. See also `state.py`."""

from typing import Any

import numpy as np

from shardloop import _core, exports
from shardloop.exports import export
from shardloop.tf.framework import Tensor, TensorLike, Variable, convert_to_tensor, nest, op
from shardloop.tf.framework.control_flow import cond
from shardloop.tf.framework.tensor import is_tensor
from shardloop.tf.keras import activations, losses, state
from shardloop.tf.keras.calls import current_training
from shardloop.tf.keras.layers.merging import Dot
from shardloop.tf.keras.network import Network
from shardloop.tf.keras.serialization import keras_export
from shardloop.tf.keras.symbolic import is_symbolic
from shardloop.tf.layers.arguments import as_layout, as_training
from shardloop.tf.layers.core import Flatten
from shardloop.tf.ops.arguments import sizes_of
from shardloop.tf.ops.casts import cast

backend = keras_export("backend")
export(v2=["keras.backend.name_scope"])(
    exports.Deferred("shardloop.tf.framework.scopes", "name_scope_v2")
)


def _tf(name: str) -> Any:
    return exports.find(2, name)


def _define(name: str, function: Any) -> None:
    function.__name__ = function.__qualname__ = name
    backend(function)


def _same(name: str, own: str) -> None:
    _define(name, lambda *args, **kwargs: _tf(own)(*args, **kwargs))


# These name their arguments as TensorFlow does.
for _name in ("abs", "cos", "exp", "round", "sign", "sin", "square", "maximum", "minimum"):
    _same(_name, _name)
for _name in ("equal", "not_equal", "greater", "greater_equal", "less", "less_equal"):
    _same(_name, _name)
_same("log", "math.log")
_same("l2_normalize", "math.l2_normalize")
for _name in ("relu", "elu", "softmax", "softplus", "softsign", "sigmoid", "hard_sigmoid", "tanh"):
    backend(getattr(activations, _name))
backend(cast)


def _reduction(name: str, own: str, dtype: Any = None) -> None:
    def reduce(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
        x = convert_to_tensor(x)
        wanted = dtype or (state.floatx() if x.dtype.is_bool else x.dtype)
        return _tf(f"math.reduce_{own}")(cast(x, wanted), axis, keepdims)

    _define(name, reduce)


for _name in ("sum", "prod", "mean", "max", "min", "std", "logsumexp"):
    _reduction(_name, _name)
_reduction("var", "variance")
_reduction("any", "any", "bool")
_reduction("all", "all", "bool")

_define("backend", lambda: "tensorflow")
_define("epsilon", lambda: 1e-7)
_define("cast_to_floatx", lambda x: (cast if is_tensor(x) else np.asarray)(x, state.floatx()))
_define("int_shape", lambda x: x.shape.sizes if isinstance(x, TensorLike) else tuple(x.shape))
_define("ndim", lambda x: x.shape.rank)
_define("dtype", lambda x: x.dtype.base_dtype.name)
_define("count_params", lambda x: x.shape.num_elements())
_define("is_keras_tensor", lambda x: is_symbolic(x))
_define("is_sparse", lambda tensor: isinstance(tensor, _tf("SparseTensor")))
_define("argmax", lambda x, axis=-1: _tf("argmax")(x, axis))
_define("argmin", lambda x, axis=-1: _tf("argmin")(x, axis))
_define("cumsum", lambda x, axis=0: _tf("cumsum")(x, axis))
_define("sqrt", lambda x: op("Sqrt", op("Maximum", x, 0)))
_define("pow", lambda x, a: _tf("pow")(x, a))
_define("shape", lambda x: _tf("shape")(x))
_define("reshape", lambda x, shape: _tf("reshape")(x, shape))
_define("transpose", lambda x: _tf("transpose")(x))
_define("permute_dimensions", lambda x, pattern: _tf("transpose")(x, pattern))
_define("stack", lambda x, axis=0: _tf("stack")(x, axis))
_define("tile", lambda x, n: _tf("tile")(x, [n] if isinstance(n, int) else n))
_define("gather", lambda reference, indices: _tf("gather")(reference, indices))
_define("one_hot", lambda indices, num_classes: _tf("one_hot")(indices, num_classes))
_define("ones_like", lambda x, dtype=None, name=None: _tf("ones_like")(x, dtype, name))
_define("zeros_like", lambda x, dtype=None, name=None: _tf("zeros_like")(x, dtype, name))
_define("gradients", lambda loss, variables: _tf("gradients")(loss, variables))
_define("expand_dims", lambda x, axis=-1: op("ExpandDims", x, axis))
_define("squeeze", lambda x, axis: op("Squeeze", x, squeeze_dims=[axis]))
_define("concatenate", lambda tensors, axis=-1: _tf("concat")(list(tensors), axis))
_define("flatten", lambda x: op("Reshape", x, [-1]))
_define("batch_flatten", lambda x: Flatten("channels_last", name="flatten").call(x))
_define("reverse", lambda x, axes: op("ReverseV2", x, nest.as_list(axes)))
_define("repeat", lambda x, n: op("Tile", op("ExpandDims", x, 1), [1, n, 1]))
_define("repeat_elements", lambda x, rep, axis: _tf("repeat")(x, rep, axis))
_define("update", lambda x, new_x: x.assign(new_x))
_define("update_add", lambda x, increment: x.assign_add(increment))
_define("update_sub", lambda x, decrement: x.assign_sub(decrement))


@backend
def stop_gradient(variables: Any) -> Any:
    stop = _tf("stop_gradient")
    return list(map(stop, variables)) if isinstance(variables, (list, tuple)) else stop(variables)


@backend
def bias_add(x: Any, bias: Any, data_format: str | None = None) -> Tensor:
    layout = as_layout(data_format or state.image_data_format(), 2)
    return op("BiasAdd", x, bias, data_format=layout.data_format)


@backend
def constant(value: Any, dtype: Any = None, shape: Any = None, name: Any = None) -> Tensor:
    return _tf("constant")(value, dtype or state.floatx(), shape, name)


@backend
def variable(value: Any, dtype: Any = None, name: Any = None, constraint: Any = None) -> Variable:
    made = Variable(value, dtype=dtype or state.floatx(), name=name, constraint=constraint)
    return state.tracked(made)


def _filled(name: str) -> None:
    def fill(shape: Any, dtype: Any = None, name: Any = None, _kind: str = name) -> Any:
        value = _tf(_kind)(shape, dtype or state.floatx())
        known = all(isinstance(size, int) for size in nest.flatten(shape))
        return variable(value, value.dtype, name) if known else value

    _define(name, fill)


_filled("zeros")
_filled("ones")


@backend
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = "int32") -> Tensor:
    if stop is None and isinstance(start, (int, float)):
        start = max(start, 0)
    return cast(_tf("range")(start, stop, step), dtype)


@backend
def random_normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: int | None = None
) -> Tensor:
    return _tf("random.normal")(shape, mean, stddev, dtype or state.floatx(), seed)


@backend
def random_uniform(
    shape: Any, minval: Any = 0.0, maxval: Any = 1.0, dtype: Any = None, seed: int | None = None
) -> Tensor:
    return _tf("random.uniform")(shape, minval, maxval, dtype or state.floatx(), seed)


@backend
def dropout(x: Any, level: Any, noise_shape: Any = None, seed: int | None = None) -> Tensor:
    return _tf("nn.dropout")(x, level, noise_shape, seed)


@backend
def clip(x: Any, min_value: Any, max_value: Any) -> Tensor:
    x = x if max_value is None else op("Minimum", x, max_value)
    return x if min_value is None else op("Maximum", x, min_value)


@backend
def dot(x: Any, y: Any) -> Tensor:
    """Sums along the last axis of `x` and the one before the last of `y`."""
    x, y = convert_to_tensor(x), convert_to_tensor(y)
    if len(y.shape) == 2:
        return x @ y
    return _tf("tensordot")(x, y, [[len(x.shape) - 1], [max(len(y.shape) - 2, 0)]])


@backend
def batch_dot(x: Any, y: Any, axes: Any = None) -> Tensor:
    usual = [len(x.shape) - 1, max(len(y.shape) - 2, 1)]
    return Dot(usual if axes is None else axes, name="batch_dot").call([x, y])


@backend
def switch(condition: Any, then_expression: Any, else_expression: Any) -> Any:
    """`condition` is a scalar, or has the first axes of the values."""
    condition = cast(condition, "bool")
    branches: Any = [
        x if callable(x) else lambda x=x: x for x in (then_expression, else_expression)
    ]
    if condition.shape.rank == 0:
        return cond(condition, *branches)
    yes, no = (convert_to_tensor(branch()) for branch in branches)
    spread = [*sizes_of(condition), *[1] * (len(yes.shape) - len(condition.shape))]
    return op("SelectV2", op("Reshape", condition, spread), yes, no)


@backend
def in_train_phase(x: Any, alt: Any, training: Any = None) -> Any:
    training = as_training(current_training() if training is None else training)
    if isinstance(training, Tensor):
        return switch(training, x, alt)
    chosen = x if training else alt
    return chosen() if callable(chosen) else chosen


@backend
def binary_crossentropy(target: Any, output: Any, from_logits: bool = False) -> Tensor:
    """Of each element."""
    output, from_logits = losses.logits_or(output, from_logits)
    target = convert_to_tensor(target)
    return _core.keras_binary_crossentropies(output.graph, target, output, from_logits)


def _crossentropy(kind: str) -> None:
    def loss(target: Any, output: Any, from_logits: bool = False, axis: int = -1) -> Tensor:
        return losses.measure(kind, target, output, from_logits, axis=axis)

    _define(kind, loss)


_crossentropy("categorical_crossentropy")
_crossentropy("sparse_categorical_crossentropy")


@backend
def function(inputs: Any, outputs: Any) -> Any:
    """Gives the arrays of some symbolic tensors, for arrays of others."""
    network = Network(inputs, outputs)

    def run(values: Any) -> Any:
        flat = nest.flatten(network.run(values, None, "the function"))
        return nest.pack_sequence_as(outputs, state.batch_get_value(flat))

    return run
