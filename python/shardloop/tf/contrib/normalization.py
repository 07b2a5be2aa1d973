"""contrib's normalisations. They make the variables, and C++ computes."""

from typing import Any, NamedTuple

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.contrib.arg_scopes import add_arg_scope
from shardloop.tf.contrib.framework import model_variable
from shardloop.tf.contrib.outputs import (
    channels_first,
    finished,
    get_variable_collections,
)
from shardloop.tf.framework import GraphKeys, convert_to_tensor
from shardloop.tf.framework.control_flow import with_dependencies
from shardloop.tf.framework.variable_scopes import get_variable_scope, variable_scope
from shardloop.tf.layers.arguments import as_training, as_weight, known_size
from shardloop.tf.layers.core import ZEROS
from shardloop.tf.layers.normalization import ONES, normalize_batch, normalize_layer
from shardloop.tf.ops import shapes


class _Weights(NamedTuple):
    """Makes a normalisation's variables. The last two members are dicts by name, or None."""

    shape: Any
    dtype: Any
    collections: Any
    initializers: Any = None
    regularizers: Any = None

    def add(self, name: str, trainable: bool) -> Any:
        usual = ONES if name in ("gamma", "moving_variance") else ZEROS
        return model_variable(
            name,
            shape=self.shape,
            dtype=self.dtype,
            initializer=(self.initializers or {}).get(name, usual),
            regularizer=(self.regularizers or {}).get(name),
            trainable=trainable,
            collections=get_variable_collections(self.collections, name),
        )

    def affine(self, center: bool, scale: bool, trainable: bool) -> list[Any]:
        """The scale and the offset; None for one that is not wanted."""
        beta = self.add("beta", trainable) if center else None
        return [self.add("gamma", trainable) if scale else None, beta]


@export("contrib.layers.layer_norm")
@add_arg_scope
def layer_norm(
    inputs: Any,
    center: bool = True,
    scale: bool = True,
    activation_fn: Any = None,
    reuse: Any = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    begin_norm_axis: int = 1,
    begin_params_axis: int = -1,
    scope: Any = None,
) -> Any:
    """Normalises over the axes from `begin_norm_axis` on. The weights span those from
    `begin_params_axis` on."""
    with variable_scope(scope, "LayerNorm", [inputs], reuse=reuse) as entered:
        x = convert_to_tensor(inputs)
        rank = x.shape.rank or 0
        if not all(-rank <= axis < rank for axis in (begin_norm_axis, begin_params_axis)):
            raise ValueError(
                f"begin_norm_axis {begin_norm_axis} and begin_params_axis {begin_params_axis} "
                f"must be axes of shape {x.shape}"
            )
        shape = x.shape[begin_params_axis:]
        shape.assert_is_fully_defined()
        affine = _Weights(shape, x.dtype, variables_collections).affine(center, scale, trainable)
        y = normalize_layer(x, affine, list(range(begin_norm_axis % rank, rank)), 1e-12)
        return finished(y, activation_fn, outputs_collections, entered.name)


@export("contrib.layers.instance_norm")
@add_arg_scope
def instance_norm(
    inputs: Any,
    center: bool = True,
    scale: bool = True,
    epsilon: float = 1e-6,
    activation_fn: Any = None,
    param_initializers: Any = None,
    reuse: Any = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    data_format: str = "NHWC",
    scope: Any = None,
) -> Any:
    """Normalises each channel of each example."""
    with variable_scope(scope, "InstanceNorm", [inputs], reuse=reuse) as entered:
        x = convert_to_tensor(inputs)
        rank = len(x.shape)
        axis = 1 if channels_first(data_format) else rank - 1
        shape = [known_size(x.shape, axis)]
        weights = _Weights(shape, x.dtype, variables_collections, param_initializers)
        spread = [*shape, *[1] * (rank - 1 - axis)]
        made = weights.affine(center, scale, trainable)
        affine = [None if weight is None else shapes.reshape(weight, spread) for weight in made]
        y = normalize_layer(x, affine, [i for i in range(1, rank) if i != axis], epsilon)
        return finished(y, activation_fn, outputs_collections, entered.name)


@export("contrib.layers.group_norm")
@add_arg_scope
def group_norm(
    inputs: Any,
    groups: int = 32,
    channels_axis: int = -1,
    reduction_axes: Any = (-3, -2),
    center: bool = True,
    scale: bool = True,
    epsilon: float = 1e-6,
    activation_fn: Any = None,
    param_initializers: Any = None,
    reuse: Any = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    scope: Any = None,
    mean_close_to_zero: bool = False,
) -> Any:
    """Normalises each group of channels. `mean_close_to_zero` only chose a faster formula."""
    with variable_scope(scope, "GroupNorm", [inputs], reuse=reuse) as entered:
        x = convert_to_tensor(inputs)
        rank, given = len(x.shape), [channels_axis, *reduction_axes]
        if len({i % rank for i in given if -rank <= i < rank}) != len(given):
            raise ValueError(f"{given} must be distinct axes of shape {x.shape}")
        axis, *others = (i % rank for i in given)
        channels = known_size(x.shape, axis)
        if groups < 1 or channels % groups:
            raise ValueError(f"{channels} channels do not make {groups} equal groups")
        weights = _Weights([channels], x.dtype, variables_collections, param_initializers)
        affine = map(as_weight, weights.affine(center, scale, trainable))
        options = axis, groups, others, float(epsilon), _core.name_prefix(x.graph)
        y = _core.group_norm(x.graph, x, *affine, *options)
        return finished(y, activation_fn, outputs_collections, entered.name)


@export("contrib.layers.batch_norm")
@add_arg_scope
def batch_norm(
    inputs: Any,
    decay: Any = 0.999,
    center: bool = True,
    scale: bool = False,
    epsilon: float = 0.001,
    activation_fn: Any = None,
    param_initializers: Any = None,
    param_regularizers: Any = None,
    updates_collections: Any = GraphKeys.UPDATE_OPS,
    is_training: Any = True,
    reuse: Any = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    batch_weights: Any = None,
    fused: bool | None = None,
    data_format: str = "NHWC",
    zero_debias_moving_mean: bool = False,
    scope: Any = None,
    renorm: bool = False,
    renorm_clipping: Any = None,
    renorm_decay: float = 0.99,
    adjustment: Any = None,
) -> Any:
    """Without `updates_collections`, computing the result also updates the moving averages."""
    if renorm or zero_debias_moving_mean or batch_weights is not None or adjustment is not None:
        raise NotImplementedError(
            "batch_norm does not support renorm, zero_debias_moving_mean, batch_weights "
            "or adjustment"
        )
    with variable_scope(scope, "BatchNorm", [inputs], reuse=reuse) as entered:
        x, training = convert_to_tensor(inputs), as_training(is_training)
        rank, first = len(x.shape), channels_first(data_format)
        channels = known_size(x.shape, 1 if first else -1)
        fused = fused in (None, True) and rank in (2, 4) and x.dtype != "float64"
        # Here TensorFlow calls on `tf.layers`, which makes gamma first, and freezes the averages
        # with the weights.
        as_layer = updates_collections == GraphKeys.UPDATE_OPS and not (fused and rank == 2)

        dtype = "float32" if x.dtype == "bfloat16" else x.dtype
        weights = _Weights(
            [channels], dtype, variables_collections, param_initializers, param_regularizers
        )
        wanted = [name for name, on in (("beta", center), ("gamma", scale)) if on]
        made = {name: weights.add(name, trainable) for name in wanted[:: -1 if as_layer else 1]}
        with variable_scope(get_variable_scope(), auxiliary_name_scope=False) as whole:
            whole.set_partitioner(None)
            made |= {name: weights.add(name, False) for name in ("moving_mean", "moving_variance")}

        # Only images are fused, which gives the moving variance the unbiased estimate.
        as_images = fused and rank == 2
        given = shapes.reshape(x, [-1, 1, 1, channels]) if as_images else x
        ordered = [made.get(name) for name in ("moving_mean", "moving_variance", "gamma", "beta")]
        axes = [1 if first and not as_images else -1]
        y, updates = normalize_batch(given, ordered, training, axes, decay, epsilon, fused)
        y = shapes.reshape(y, shapes.shape(x)) if as_images else y
        if updates_collections is None:
            y = with_dependencies(updates, y) if updates else y
        elif trainable or not as_layer:
            for update in updates:
                x.graph.add_to_collections(updates_collections, update)
        return finished(y, activation_fn, outputs_collections, entered.name)
