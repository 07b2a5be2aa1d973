"""contrib's layers: those of `tf.layers`, with other defaults and other names for weights."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from shardloop.exports import export
from shardloop.tf.contrib.arg_scopes import add_arg_scope
from shardloop.tf.contrib.framework import model_variable
from shardloop.tf.contrib.outputs import (
    channels_first,
    collect_named_outputs,
    finished,
    get_variable_collections,
)
from shardloop.tf.framework import Tensor, convert_to_tensor, name_scope, nest, op
from shardloop.tf.framework.initializers import xavier_initializer
from shardloop.tf.framework.variable_scopes import variable_scope
from shardloop.tf.layers import convolutional, core, spatial
from shardloop.tf.layers.arguments import known_size
from shardloop.tf.layers.core import ZEROS
from shardloop.tf.ops import nn, shapes
from shardloop.tf.ops.embeddings import embedding_lookup
from shardloop.tf.ops.indexing import one_hot
from shardloop.tf.ops.windows import refuse_volumes

_XAVIER = xavier_initializer()
_RENAMED = {
    "kernel": "weights",
    "bias": "biases",
    "depthwise_kernel": "depthwise_weights",
    "pointwise_kernel": "pointwise_weights",
}
# What a custom getter is given, and `model_variable` does not take.
_NOT_FOR_MODELS = ("reuse", "validate_shape", "constraint")


def _layer(*names: str) -> Callable[[Callable[..., Any]], Any]:
    return lambda function: export(*(f"contrib.layers.{n}" for n in names))(add_arg_scope(function))


def _format(data_format: str | None) -> str:
    return "channels_first" if channels_first(data_format) else "channels_last"


def _apply(kind: Any, default_scope: str, given: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
    """Calls a layer of class `kind`, as the arguments that these functions share would have it."""

    def getter(getter: Any, name: str, **settings: Any) -> Any:
        folder, slash, leaf = name.rpartition("/")
        settings = {key: value for key, value in settings.items() if key not in _NOT_FOR_MODELS}
        if leaf in _RENAMED:
            leaf = _RENAMED[leaf]
            role = leaf.rpartition("_")[2]
            settings["collections"] = get_variable_collections(given["variables_collections"], role)
        return model_variable(folder + slash + leaf, custom_getter=getter, **settings)

    inputs, reuse, normalize = given["inputs"], given["reuse"], given["normalizer_fn"]
    with variable_scope(
        given["scope"], default_scope, [inputs], reuse=reuse, custom_getter=getter
    ) as scope:
        roles = ["depthwise", "pointwise"] if "depth_multiplier" in kwargs else ["kernel"]
        for role in roles:
            own = given.get(f"{role}_initializer")
            kwargs[f"{role}_initializer"] = given["weights_initializer"] if own is None else own
            kwargs[f"{role}_regularizer"] = given["weights_regularizer"]
        y = kind(
            *args,
            use_bias=not normalize and given["biases_initializer"] is not None,
            bias_initializer=given["biases_initializer"],
            bias_regularizer=given["biases_regularizer"],
            trainable=given["trainable"],
            name=scope.name,
            _scope=scope,
            **kwargs,
        )(convert_to_tensor(inputs))
        if normalize is not None:
            y = normalize(y, **(given["normalizer_params"] or {}))
        return finished(y, given["activation_fn"], given["outputs_collections"], scope.name)


@_layer("fully_connected")
def fully_connected(
    inputs: Any,
    num_outputs: int,
    activation_fn: Any = nn.relu,
    normalizer_fn: Any = None,
    normalizer_params: Any = None,
    weights_initializer: Any = _XAVIER,
    weights_regularizer: Any = None,
    biases_initializer: Any = ZEROS,
    biases_regularizer: Any = None,
    reuse: Any = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    scope: Any = None,
) -> Any:
    """A `normalizer_fn` takes the place of the biases."""
    if not hasattr(num_outputs, "__index__"):
        raise ValueError(f"num_outputs must be an integer, not {num_outputs!r}")
    return _apply(core.Dense, "fully_connected", locals(), operator.index(num_outputs))


for _name, _function in {"relu": nn.relu, "relu6": nn.relu6, "elu": nn.elu, "linear": None}.items():
    export(f"contrib.layers.{_name}")(functools.partial(fully_connected, activation_fn=_function))


def _define_convolution(rank: int | None, *names: str) -> None:
    def convolution(
        inputs: Any,
        num_outputs: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: str = "SAME",
        data_format: str | None = None,
        rate: Any = 1,
        activation_fn: Any = nn.relu,
        normalizer_fn: Any = None,
        normalizer_params: Any = None,
        weights_initializer: Any = _XAVIER,
        weights_regularizer: Any = None,
        biases_initializer: Any = ZEROS,
        biases_regularizer: Any = None,
        reuse: Any = None,
        variables_collections: Any = None,
        outputs_collections: Any = None,
        trainable: bool = True,
        scope: Any = None,
    ) -> Any:
        given = dict(locals())
        axes = rank or (convert_to_tensor(inputs).shape.rank or 0) - 2
        if axes == 3:
            refuse_volumes("tf.contrib.layers.convolution")
        kind = convolutional.Conv1D if axes == 1 else convolutional.Conv2D
        window = kernel_size, stride, padding, _format(data_format), rate
        return _apply(kind, "Conv", given, num_outputs, *window)

    convolution.__name__ = convolution.__qualname__ = names[0]
    _layer(*names)(convolution)


_define_convolution(None, "convolution")
_define_convolution(1, "convolution1d", "conv1d")
_define_convolution(2, "convolution2d", "conv2d")


@_layer("convolution2d_transpose", "conv2d_transpose")
def convolution2d_transpose(
    inputs: Any,
    num_outputs: int,
    kernel_size: Any,
    stride: Any = 1,
    padding: str = "SAME",
    data_format: str = "NHWC",
    activation_fn: Any = nn.relu,
    normalizer_fn: Any = None,
    normalizer_params: Any = None,
    weights_initializer: Any = _XAVIER,
    weights_regularizer: Any = None,
    biases_initializer: Any = ZEROS,
    biases_regularizer: Any = None,
    reuse: Any = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    scope: Any = None,
) -> Any:
    window = kernel_size, stride, padding, _format(data_format)
    return _apply(convolutional.Conv2DTranspose, "Conv2d_transpose", locals(), num_outputs, *window)


class _Depthwise(convolutional.Depthwise, convolutional.SeparableConv2D):
    """Takes a separable convolution's arguments, but stops before the channels are mixed."""


@_layer("separable_convolution2d", "separable_conv2d")
def separable_convolution2d(
    inputs: Any,
    num_outputs: int | None,
    kernel_size: Any,
    depth_multiplier: int = 1,
    stride: Any = 1,
    padding: str = "SAME",
    data_format: str = "NHWC",
    rate: Any = 1,
    activation_fn: Any = nn.relu,
    normalizer_fn: Any = None,
    normalizer_params: Any = None,
    weights_initializer: Any = _XAVIER,
    pointwise_initializer: Any = None,
    weights_regularizer: Any = None,
    biases_initializer: Any = ZEROS,
    biases_regularizer: Any = None,
    reuse: Any = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    scope: Any = None,
) -> Any:
    """Without `num_outputs`, it only filters each channel."""
    kind = _Depthwise if num_outputs is None else convolutional.SeparableConv2D
    filters = 1 if num_outputs is None else num_outputs
    window = kernel_size, stride, padding, _format(data_format), rate
    multiplier = int(depth_multiplier)
    return _apply(kind, "SeparableConv2d", locals(), filters, *window, depth_multiplier=multiplier)


def _define_pool(title: str, default_scope: str, kind: type[spatial.Pooling]) -> None:
    def pool(
        inputs: Any,
        kernel_size: Any,
        stride: Any = 2,
        padding: str = "VALID",
        data_format: str = "NHWC",
        outputs_collections: Any = None,
        scope: str | None = None,
    ) -> Any:
        with name_scope(scope, default_scope, [inputs]) as name:
            y = kind(kernel_size, stride, padding, _format(data_format)).call(inputs)
            return collect_named_outputs(outputs_collections, name, y)

    pool.__name__ = pool.__qualname__ = title
    _layer(title)(pool)


_define_pool("max_pool2d", "MaxPool2D", spatial.MaxPooling2D)
_define_pool("avg_pool2d", "AvgPool2D", spatial.AveragePooling2D)


@_layer("bias_add")
def bias_add(
    inputs: Any,
    activation_fn: Any = None,
    initializer: Any = ZEROS,
    regularizer: Any = None,
    reuse: Any = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    data_format: str = "NHWC",
    scope: Any = None,
) -> Any:
    with variable_scope(scope, "BiasAdd", [inputs], reuse=reuse) as entered:
        x = convert_to_tensor(inputs)
        size = known_size(x.shape, 1 if channels_first(data_format) else -1)
        keys = get_variable_collections(variables_collections, "biases")
        biases = model_variable(
            "biases", [size], x.dtype, initializer, regularizer, trainable, keys
        )
        y = nn.bias_add(x, biases, data_format)
        return finished(y, activation_fn, outputs_collections, entered.name)


@_layer("dropout")
def dropout(
    inputs: Any,
    keep_prob: Any = 0.5,
    noise_shape: Any = None,
    is_training: Any = True,
    outputs_collections: Any = None,
    scope: Any = None,
    seed: int | None = None,
) -> Any:
    with variable_scope(scope, "Dropout", [inputs]) as entered:
        y = core.Dropout(1 - keep_prob, noise_shape, seed).call(inputs, is_training)
        return collect_named_outputs(outputs_collections, entered.name, y)


@_layer("flatten")
def flatten(inputs: Any, outputs_collections: Any = None, scope: str | None = None) -> Any:
    with name_scope(scope, "Flatten", [inputs]) as name:
        y = core.flatten(convert_to_tensor(inputs))
        return collect_named_outputs(outputs_collections, name, y)


@_layer("softmax")
def softmax(logits: Any, scope: Any = None) -> Tensor:
    with variable_scope(scope, "softmax", [logits]):
        # Programs fetch the result by its name in TensorFlow, which is `Reshape_1`.
        x = convert_to_tensor(logits)
        rows = shapes.reshape(x, [-1, known_size(x.shape.with_rank_at_least(2), -1)])
        return shapes.reshape(op("Softmax", rows), shapes.shape(x))


@_layer("one_hot_encoding")
def one_hot_encoding(
    labels: Any,
    num_classes: Any,
    on_value: Any = 1.0,
    off_value: Any = 0.0,
    outputs_collections: Any = None,
    scope: str | None = None,
) -> Any:
    with name_scope(scope, "OneHotEncoding", [labels]) as name:
        y = one_hot(labels, num_classes, on_value, off_value)
        return collect_named_outputs(outputs_collections, name, y)


@export("contrib.layers.embed_sequence")
def embed_sequence(
    ids: Any,
    vocab_size: int | None = None,
    embed_dim: int | None = None,
    unique: bool = False,
    initializer: Any = None,
    regularizer: Any = None,
    trainable: bool = True,
    scope: Any = None,
    reuse: Any = None,
) -> Any:
    """`unique` changes no result."""
    shape = [vocab_size, embed_dim] if vocab_size and embed_dim else None
    if shape is None and not reuse:
        raise ValueError("a new embedding needs vocab_size and embed_dim")
    with variable_scope(scope, "EmbedSequence", [ids], reuse=reuse):
        table = model_variable("embeddings", shape, "float32", initializer, regularizer, trainable)
        return embedding_lookup(table, ids)


def _chain(title: str, x: Any, layer: Any, calls: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Calls `layer` with each list of arguments, in scopes numbered from 1."""
    scope = kwargs.pop("scope", None)
    stem = scope or getattr(getattr(layer, "func", layer), "__name__", title.lower())
    with variable_scope(scope, title, [x]):
        for number, args in enumerate(calls, 1):
            x = layer(x, *args, **kwargs, scope=f"{stem}_{number}")
    return x


@export("contrib.layers.repeat")
def repeat(inputs: Any, repetitions: int, layer: Any, *args: Any, **kwargs: Any) -> Any:
    return _chain("Repeat", convert_to_tensor(inputs), layer, [args] * repetitions, kwargs)


@export("contrib.layers.stack")
def stack(inputs: Any, layer: Any, stack_args: Any, **kwargs: Any) -> Any:
    if not isinstance(stack_args, (list, tuple)):
        raise ValueError(f"stack_args must be a list or tuple, not {stack_args!r}")
    calls = [nest.as_list(args) for args in stack_args]
    return _chain("Stack", convert_to_tensor(inputs), layer, calls, kwargs)
