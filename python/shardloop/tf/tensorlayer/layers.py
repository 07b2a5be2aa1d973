"""`tl.layers`. Making a layer adds its ops, and it inherits the lists of the layer before it."""

import functools
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from shardloop.exports import export
from shardloop.tf.framework import Tensor, TensorLike, dtypes, op
from shardloop.tf.framework.initializers import TruncatedNormal, Zeros
from shardloop.tf.framework.state import global_variables_initializer
from shardloop.tf.framework.variable_scopes import get_variable, get_variable_scope, variable_scope
from shardloop.tf.ops.arguments import renamed
from shardloop.tf.ops.nn import dropout_v1
from shardloop.tf.ops.sources import identity, placeholder

_WEIGHTS = TruncatedNormal(stddev=0.1)
_BIASES = Zeros()


@export("tensorlayer.layers.LayersConfig")
class LayersConfig:
    """The type of new weights, and each DropoutLayer's placeholder by its name."""

    tf_dtype: ClassVar[Any] = dtypes.float32
    set_keep: ClassVar[dict[str, Tensor]] = {}


export("tensorlayer.layers.set_keep")(LayersConfig.set_keep)


def _extend(items: list[Any], more: Any) -> None:
    for item in more if isinstance(more, list) else [more]:
        if not any(item is other for other in items):
            items.append(item)


@export("tensorlayer.layers.Layer")
class Layer:
    """The end of a network. `all_layers` holds its tensors, `all_params` its variables and
    `all_drop` the feeds that turn its dropout on."""

    def __init__(
        self, prev_layer: Any = None, act: Any = None, name: str | None = None, layer: Any = None
    ) -> None:
        if name is None:
            raise ValueError("a TensorLayer layer needs a name")
        scope = get_variable_scope().name
        self.name = f"{scope}/{name}" if scope else name
        self.act = None if act is identity else act
        self.all_layers: list[Any] = []
        self.all_params: list[Any] = []
        self.all_drop: dict[Any, Any] = {}
        self.inputs: Any = None
        self.outputs: Any = None

        before = renamed("prev_layer", prev_layer, "layer", layer)
        if isinstance(before, TensorLike):
            raise RuntimeError(f"{name} needs a layer: wrap {before.name} in tl.layers.InputLayer")
        if before is None:
            return
        several = isinstance(before, list)
        self.inputs = [other.outputs for other in before] if several else before.outputs
        for other in before if several else [before]:
            self._add_layers(other.all_layers)
            self._add_params(other.all_params)
            self.all_drop.update(other.all_drop)

    def _add_layers(self, layers: Any) -> None:
        _extend(self.all_layers, layers)

    def _add_params(self, params: Any) -> None:
        _extend(self.all_params, params)

    def _apply_activation(self, logits: Any) -> Any:
        return logits if self.act is None else self.act(logits)

    def _finish(self, outputs: Any) -> None:
        self.outputs = outputs
        self._add_layers(outputs)

    def count_params(self) -> int:
        return sum(param.shape.num_elements() for param in self.all_params)

    def get_all_params(self, session: Any = None) -> list[Any]:
        return [param.eval(session=session) for param in self.all_params]

    def print_params(self, details: bool = True, session: Any = None) -> None:
        """The details are of the values in `session`, or else in the default one."""
        values = self.get_all_params(session) if details else [None] * len(self.all_params)
        for index, (param, value) in enumerate(zip(self.all_params, values, strict=True)):
            line = _describe("param", index, param)
            if value is not None:
                line += f"  mean {value.mean():g}, median {np.median(value):g}, std {value.std():g}"
            print(line)
        print(f"[TL] {self.count_params()} parameters in all")

    def print_layers(self) -> None:
        for index, tensor in enumerate(self.all_layers):
            print(_describe("layer", index, tensor))

    def __iter__(self) -> Iterator[Any]:
        return iter(self.all_layers)

    def __len__(self) -> int:
        return len(self.all_layers)

    def __str__(self) -> str:
        return f"{type(self).__name__} {self.name}: {self.outputs.shape}"


def _describe(kind: str, index: int, item: Any) -> str:
    return f"[TL] {kind} {index}: {item.name:24} {item.shape!s:14} {item.dtype.base_dtype.name}"


@export("tensorlayer.layers.InputLayer")
class InputLayer(Layer):
    def __init__(self, inputs: Any, name: str = "input") -> None:
        super().__init__(name=name)
        self.inputs = inputs
        self._finish(inputs)


@export("tensorlayer.layers.flatten_reshape")
def flatten_reshape(variable: Any, name: str = "flatten") -> Tensor:
    size = variable.shape[1:].num_elements()
    if size is None:
        raise ValueError(
            f"{name}: all sizes but the first must be known, in shape {variable.shape}"
        )
    return op("Reshape", variable, [-1, size], name=name)


@export("tensorlayer.layers.FlattenLayer")
class FlattenLayer(Layer):
    def __init__(self, prev_layer: Any = None, name: str = "flatten", *, layer: Any = None) -> None:
        super().__init__(prev_layer, name=name, layer=layer)
        self._finish(flatten_reshape(self.inputs, name))
        self.n_units = self.outputs.shape.as_list()[1]


@export("tensorlayer.layers.DenseLayer")
class DenseLayer(Layer):
    """Its variables are `<name>/W` and, unless `b_init` is None, `<name>/b`."""

    def __init__(
        self,
        prev_layer: Any = None,
        n_units: int = 100,
        act: Any = None,
        W_init: Any = _WEIGHTS,
        b_init: Any = _BIASES,
        W_init_args: dict[str, Any] | None = None,
        b_init_args: dict[str, Any] | None = None,
        name: str = "dense",
        *,
        layer: Any = None,
    ) -> None:
        super().__init__(prev_layer, act, name, layer)
        x, self.n_units = self.inputs, n_units
        if x.shape.rank != 2:
            raise AssertionError(
                f"{name} needs an input of rank 2, not {x.shape}: flatten it first"
            )
        variable = functools.partial(get_variable, dtype=LayersConfig.tf_dtype)
        with variable_scope(name):
            shape = [x.shape[1], n_units]
            params = [variable("W", shape, initializer=W_init, **W_init_args or {})]
            y = op("MatMul", x, params[0])
            if b_init is not None:
                # A value has a shape of its own.
                bias_shape = [n_units] if callable(b_init) else None
                params.append(variable("b", bias_shape, initializer=b_init, **b_init_args or {}))
                y = op("BiasAdd", y, params[1], name="bias_add")
            self._finish(self._apply_activation(y))
        self._add_params(params)


@export("tensorlayer.layers.DropoutLayer")
class DropoutLayer(Layer):
    """Unless `is_fix`, the share to keep is fed: `all_drop` maps its placeholder to `keep`."""

    def __init__(
        self,
        prev_layer: Any = None,
        keep: Any = 0.5,
        is_fix: bool = False,
        is_train: bool = True,
        seed: int | None = None,
        name: str = "dropout_layer",
        *,
        layer: Any = None,
    ) -> None:
        super().__init__(prev_layer, name=name, layer=layer)
        if is_train is False:
            self.outputs = self.inputs
            return
        if not is_fix:
            fed = LayersConfig.set_keep[name] = placeholder(LayersConfig.tf_dtype)
            self.all_drop[fed], keep = keep, fed
        self._finish(dropout_v1(self.inputs, keep, seed=seed, name=name))


@export("tensorlayer.layers.initialize_global_variables")
def initialize_global_variables(sess: Any) -> None:
    sess.run(global_variables_initializer())


@export("tensorlayer.layers.set_name_reuse", "tensorlayer.layers.clear_layers_name")
def leave_names_alone(enable: bool = True) -> None:
    """Variable scopes alone decide on reuse, as in TensorLayer since 1.8."""


@export("tensorlayer.utils.dict_to_one")
def dict_to_one(dp_dict: dict[Any, Any]) -> dict[Any, int]:
    """The feeds that turn off the dropout of `all_drop`."""
    return dict.fromkeys(dp_dict, 1)
