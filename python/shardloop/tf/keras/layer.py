"""The class that Keras's layers and models derive from."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from shardloop.exports import export
from shardloop.tf.framework import (
    GraphKeys,
    Tensor,
    TensorLike,
    TensorShape,
    Variable,
    as_dtype,
    convert_to_tensor,
    get_default_graph,
    init_scope,
    nest,
    op,
)
from shardloop.tf.framework.graph import graph_of
from shardloop.tf.framework.module import Module
from shardloop.tf.framework.trackable import resume_restores
from shardloop.tf.framework.variables import VariableAggregation, VariableSynchronization
from shardloop.tf.keras import constraints, initializers, regularizers, state
from shardloop.tf.keras.calls import (
    calling,
    current_call,
    current_training,
    inside_call,
    signature_of,
)
from shardloop.tf.keras.serialization import Configurable, publish_conversions, serialize
from shardloop.tf.keras.symbolic import Node, is_symbolic, symbolic_graph
from shardloop.tf.layers import base
from shardloop.tf.layers.base import distinct
from shardloop.tf.ops.casts import cast

InputSpec = export("keras.layers.InputSpec")(base.InputSpec)
publish_conversions("layers")

# An attribute that ends so may be set to a name or a config, and then holds the object.
_SETTINGS: dict[str, Callable[[Any], Any]] = {
    "initializer": initializers.get,
    "regularizer": regularizers.get,
    "constraint": constraints.get,
}
_PLAIN = frozenset({type(None), bool, int, float, str})


def mask_of(x: Any) -> Any:
    return getattr(x, "_keras_mask", None)


def shapes_of(tensors: Any) -> Any:
    return nest.map_structure(lambda x: getattr(x, "shape", None), tensors)


def is_shape(item: Any) -> bool:
    """Whether it is one shape, rather than a structure of them."""
    nested = TensorShape, list, tuple, dict
    listed = isinstance(item, (list, tuple)) and not any(isinstance(x, nested) for x in item)
    return listed or isinstance(item, TensorShape)


def _map_shapes(function: Callable[[TensorShape], Any], shapes: Any) -> Any:
    if isinstance(shapes, dict):
        return {key: _map_shapes(function, shape) for key, shape in shapes.items()}
    if isinstance(shapes, (list, tuple)) and not is_shape(shapes):
        return [_map_shapes(function, shape) for shape in shapes]
    return function(TensorShape(shapes))


def _held(value: Any) -> Iterator[Any]:
    """The variables, and whatever has variables, in an attribute."""
    if isinstance(value, Variable) or hasattr(type(value), "trainable_variables"):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            if type(item) not in _PLAIN:
                yield from _held(item)


def _as_input(x: Any) -> Any:
    return convert_to_tensor(x) if isinstance(x, (np.ndarray, np.generic, float, int)) else x


@export("keras.layers.Layer")
class Layer(base.Layer, Configurable, Module):
    """A subclass makes its weights in `build`, with `add_weight`, and computes in `call`.

    It owns the layers and variables that its attributes hold, also in lists and dicts.
    """

    _usual_format = staticmethod(state.image_data_format)
    _autocast = True
    _is_metric = False
    # A class that lists `tf.layers.Layer` among its bases gets that one's variable scopes.
    _scoped = False
    # Attributes that refer to layers and variables without owning them.
    _UNTRACKED = frozenset(
        {"_given", "_inbound_nodes", "_weights_to_load", "_bound_functions", "_named_weights"}
        | {"_trainable_weights", "_non_trainable_weights", "_added_metrics"}
    )

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._scoped = cls._scoped or base.Layer in cls.__bases__

    def __init__(
        self,
        trainable: bool = True,
        name: str | None = None,
        dtype: Any = None,
        dynamic: bool = False,
        **kwargs: Any,
    ) -> None:
        if name is not None and not isinstance(name, str):
            raise TypeError(f"a layer's name must be a string, not {name!r}")
        self._name = name or state.unique_name(base.snake_case(type(self).__name__))
        self._trainable, self.dynamic, self.built = bool(trainable), dynamic, False
        default = state.floatx() if state.v2_behavior() else None
        self._dtype = default if dtype is None else as_dtype(dtype).name
        self._autocast = kwargs.pop("autocast", self._autocast and state.v2_behavior())
        self._weights_to_load = kwargs.pop("weights", None)
        self.activity_regularizer = kwargs.pop("activity_regularizer", None)
        self._batch_input_shape = _batch_shape(kwargs)
        if kwargs:
            raise TypeError(f"{type(self).__name__} has no argument {next(iter(kwargs))!r}")
        self.input_spec = None
        self._inbound_nodes: list[Node] = []
        self._weight_losses: list[Callable[[], Any]] = []
        self._losses, self._updates = [], []
        self._named_weights: dict[str, Variable] = {}
        self._added_metrics: dict[str, Any] = {}
        for key in ("_trainable_weights", "_non_trainable_weights"):
            vars(self).setdefault(key, [])
        if self._scoped:
            super().__init__(trainable, name, dtype, activity_regularizer=self.activity_regularizer)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, (str, dict, type)) and name.rpartition("_")[2] in _SETTINGS:
            value = _SETTINGS[name.rpartition("_")[2]](value)
        # Weights are listed in the order in which attributes got them.
        if vars(self).get(name, self) is None:
            del vars(self)[name]
        if isinstance(value, Variable):
            self._own(state.tracked(value))
        super().__setattr__(name, value)

    def _own(self, weight: Variable) -> None:
        lists = [
            vars(self).setdefault(key, [])
            for key in ("_non_trainable_weights", "_trainable_weights")
        ]
        if not any(weight is other for some in lists for other in some):
            lists[bool(weight.trainable)].append(weight)

    # What it holds.

    def _attributes(self) -> list[Any]:
        """The values that may hold layers or variables, in the order of the weights."""
        own = vars(self).items()
        return [x for key, x in own if type(x) not in _PLAIN and key not in self._UNTRACKED]

    def _held_items(self) -> list[Any]:
        return distinct(x for value in self._attributes() for x in _held(value) if x is not self)

    def _inner_variables(self) -> list[Any]:
        """Child by child. A list or dict counts as one, and gives its trainable variables first."""
        found = []
        for value in self._attributes():
            held = [x for x in _held(value) if x is not self and not isinstance(x, Variable)]
            if isinstance(value, (list, tuple, dict)):
                found += [w for x in held for w in x.trainable_variables]
            found += [w for x in held for w in x.variables]
        return distinct(found)

    def _children(self) -> list[Any]:
        """The layers, metrics and modules that it holds directly."""
        children = []
        for item in self._held_items():
            if isinstance(item, Variable):
                self._own(item)
            else:
                children.append(item)
        return children

    def _trackable_children(self) -> dict[str, Any]:
        return self._named_weights | super()._trackable_children()

    def _flatten_layers(self) -> list[Layer]:
        """Itself and all the layers and metrics within, depth first."""
        found: dict[int, Layer] = {}
        waiting = [self]
        while waiting:
            layer = waiting.pop()
            if id(layer) not in found:
                found[id(layer)] = layer
                waiting += [x for x in reversed(layer._children()) if isinstance(x, Layer)]
        return list(found.values())

    @property
    def submodules(self) -> tuple[Layer, ...]:
        return tuple(self._flatten_layers()[1:])

    @property
    def trainable(self) -> bool:
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        for layer in self._flatten_layers():
            layer._trainable = bool(value)

    @property
    def compute_dtype(self) -> str | None:
        return self._dtype

    variable_dtype = _compute_dtype = compute_dtype

    @property
    def supports_masking(self) -> bool:
        """Whether its outputs get masks: unless it says otherwise, if it computes them."""
        overrides = type(self).compute_mask is not Layer.compute_mask
        return vars(self).get("_supports_masking", overrides)

    @supports_masking.setter
    def supports_masking(self, value: bool) -> None:
        self._supports_masking = value

    # Weights.

    def add_weight(  # type: ignore[override]
        self,
        name: str | None = None,
        shape: Any = None,
        dtype: Any = None,
        initializer: Any = None,
        regularizer: Any = None,
        trainable: bool | None = None,
        constraint: Any = None,
        use_resource: bool | None = None,
        synchronization: Any = VariableSynchronization.AUTO,
        aggregation: Any = VariableAggregation.NONE,
    ) -> Any:
        if self._scoped:
            return super().add_weight(
                *(name or "Variable", shape, dtype, initializers.get(initializer)),
                *(regularizers.get(regularizer), trainable, constraints.get(constraint)),
                *(use_resource, synchronization, aggregation),
            )
        on_read = synchronization == VariableSynchronization.ON_READ
        if on_read and trainable:
            raise ValueError("a variable that is synchronised ON_READ cannot be trainable")
        sizes = TensorShape(() if shape is None else [shape] if isinstance(shape, int) else shape)
        sizes.assert_is_fully_defined()
        dtype = as_dtype(dtype or self.dtype or state.floatx()).base_dtype
        make = initializers.get(initializer or ("glorot_uniform" if dtype.is_floating else "zeros"))
        penalty = regularizers.get(regularizer)
        with init_scope():
            weight = Variable(
                lambda: make(tuple(sizes.as_list()), dtype=dtype),
                trainable=not on_read if trainable is None else bool(trainable),
                name=name,
                dtype=dtype,
                constraint=constraints.get(constraint),
                synchronization=synchronization,
                aggregation=aggregation,
            )
        if not self.trainable and not state.eager_outside_functions():
            state.uncollect(weight, GraphKeys.TRAINABLE_VARIABLES)
        self._own(state.tracked(weight))
        self._named_weights.setdefault(name or "Variable", weight)
        resume_restores(self)
        if callable(penalty):
            self._weight_losses.append(lambda: penalty(weight))
        return weight

    @property
    def trainable_weights(self) -> list[Any]:
        inner = [w for child in self._children() for w in child.trainable_variables]
        return distinct(self._in_order(self._trainable_weights, inner)) if self.trainable else []

    @property
    def non_trainable_weights(self) -> list[Any]:
        children, own = self._children(), self._non_trainable_weights
        if self.trainable:
            inner = [w for child in children for w in child.non_trainable_variables]
        else:
            inner = self._inner_variables()
            own = self._trainable_weights + own
        return distinct(self._in_order(own, inner))

    @staticmethod
    def _in_order(own: list[Any], inner: list[Any]) -> list[Any]:
        return own + inner

    @property
    def weights(self) -> list[Any]:
        return distinct(self.trainable_weights + self.non_trainable_weights)

    variables = property(lambda self: self.weights)
    trainable_variables = property(lambda self: self.trainable_weights)
    non_trainable_variables = property(lambda self: self.non_trainable_weights)

    def get_weights(self) -> list[Any]:
        return state.batch_get_value(self.weights)

    def set_weights(self, weights: Iterable[Any]) -> None:
        state.set_all(f"layer {self.name}", self.weights, weights)

    # Losses, metrics and updates.

    def add_loss(self, losses: Any, inputs: Any = None) -> None:
        """Adds tensors, which last until the next outermost call, or functions that give them."""
        for loss in nest.flatten(losses):
            if callable(loss):
                self._weight_losses.append(loss)
            elif loss is not None:
                self._losses.append(convert_to_tensor(loss, dtype_hint=state.floatx()))

    @property
    def losses(self) -> list[Any]:
        found = []
        for layer in self._flatten_layers():
            found += [*layer._losses, *(compute() for compute in layer._weight_losses)]
        return [convert_to_tensor(loss) for loss in found if loss is not None]

    def add_metric(self, value: Any, name: str | None = None, aggregation: Any = "mean") -> None:
        """Reports the mean of `value` over an epoch."""
        from shardloop.tf.keras.metrics import Mean

        if hasattr(value, "_metric_obj"):
            return
        if name is None or aggregation not in ("mean", None):
            raise ValueError("add_metric needs a name, and its only aggregation is 'mean'")
        if name not in self._added_metrics:
            self._added_metrics[name] = Mean(name)
        self._added_metrics[name].update_state(value)

    @property
    def metrics(self) -> list[Any]:
        found: list[Any] = []
        for layer in self._flatten_layers():
            found += (
                [layer] if layer._is_metric and layer is not self else layer._added_metrics.values()
            )
        return found

    def add_update(self, updates: Any, inputs: Any = None) -> None:
        """Only in graph mode is there anything to keep: elsewhere an op that is added also runs."""
        if current_call.frozen:
            return
        made = [update() if callable(update) else update for update in nest.flatten(updates)]
        if not state.eager_outside_functions():
            super().add_update([update for update in made if update is not None])

    @property
    def updates(self) -> list[Any]:
        layers = self._flatten_layers()
        return [update for layer in layers if layer.trainable for update in layer._updates]

    # Calling.

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        if not self.supports_masking and any(m is not None for m in nest.flatten(mask)):
            raise TypeError(f"layer {self.name} does not support masking, but was given a mask")
        return mask

    def compute_output_shape(self, input_shape: Any) -> Any:
        with self._rehearsal(input_shape) as inputs:
            return shapes_of(self(inputs))

    @contextlib.contextmanager
    def _rehearsal(self, input_shape: Any) -> Iterator[Any]:
        """Gives inputs for a call that only makes weights and shows shapes."""
        with symbolic_graph().as_default(), calling(depth=1):
            yield self._placeholders(input_shape)
        if not inside_call():
            self._forget_losses()

    def _placeholders(self, shapes: Any) -> Any:
        dtype = self.dtype or state.floatx()
        return _map_shapes(lambda shape: op("Placeholder", dtype=dtype, shape=shape), shapes)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if "_inbound_nodes" not in vars(self):
            raise RuntimeError(f"{type(self).__name__}.__init__ must call super().__init__()")
        if not args:
            first = signature_of(self.call).names[:1]
            if not first or first[0] not in kwargs:
                raise ValueError(f"the first argument of layer {self.name} must always be passed")
            args = (kwargs.pop(first[0]),)
        if self._scoped:
            return super().__call__(*args, **kwargs)
        if current_call.depth > 0:
            return self._invoke(args, kwargs)
        given = nest.flatten((args, kwargs))
        symbolic = next((x for x in given if is_symbolic(x)), None)
        if state.eager_outside_functions():
            self._forget_losses()
        if symbolic is None:
            with _graph_for(given):
                return self._invoke(args, kwargs)
        with symbolic.graph.as_default():
            # Every output needs a history of its own.
            outputs = nest.map_structure(lambda x: _renewed(x, given), self._invoke(args, kwargs))
        if state.eager_outside_functions():
            self._forget_losses()
        Node(self, nest.map_structure(lambda x: x, args), kwargs, outputs)
        return outputs

    def _forget_losses(self) -> None:
        for layer in self._flatten_layers():
            layer._losses.clear()

    def _invoke(self, given: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        inputs = nest.map_structure(_as_input, given[0])
        args, kwargs, signature = [inputs, *given[1:]], dict(keywords), signature_of(self.call)

        training = signature.find("training", args, kwargs)
        for fallback in (current_training(), signature.default_training):
            training = fallback if training is None else training
        if not signature.takes("training"):
            kwargs.pop("training", None)
        elif training is not None or "training" in signature.names:
            signature.put("training", training, args, kwargs)

        mask = signature.find("mask", args, kwargs)
        if mask is None and any(mask_of(x) is not None for x in nest.flatten(inputs)):
            mask = nest.map_structure(mask_of, inputs)
            if signature.takes("mask"):
                signature.put("mask", mask, args, kwargs)

        frozen = current_call.frozen or not self.trainable
        with (
            self._name_scope(),
            calling(depth=current_call.depth + 1, training=training, frozen=frozen),
        ):
            self._check(inputs)
            if not self.built:
                self._build_for(inputs)
            if self._autocast:
                args[0] = nest.map_structure(self._in_own_dtype, inputs)
            if (
                self.dynamic
                and state.eager_outside_functions()
                and is_symbolic(nest.flatten(inputs)[0])
            ):
                return self._dynamic_outputs(inputs)
            outputs = self.call(*args, **kwargs)
            if self.activity_regularizer is not None:
                self._regularize_activity(outputs)
            self._mask_outputs(inputs, outputs, mask)
        return outputs

    def _name_scope(self) -> contextlib.AbstractContextManager[Any]:
        """TensorFlow 1 gives each call a scope of its own, and 2 enters the same one again."""
        graph = get_default_graph()
        whole = f"{graph.get_name_scope()}/{self.name}/".removeprefix("/")
        return graph.name_scope(whole if state.v2_behavior() else self.name)

    def _build_for(self, inputs: Any) -> None:
        # Eager mode makes weights at once, even while a function is being traced.
        with init_scope() if state.eager_outside_functions() else contextlib.nullcontext():
            super()._build_for(inputs)
            if self._weights_to_load is not None:
                self.set_weights(self._weights_to_load)
                self._weights_to_load = None

    def _dynamic_outputs(self, inputs: Any) -> Any:
        if type(self).compute_output_shape is Layer.compute_output_shape:
            raise NotImplementedError(f"dynamic layer {self.name} needs a compute_output_shape")
        return self._placeholders(self.compute_output_shape(shapes_of(inputs)))

    def _in_own_dtype(self, x: Any) -> Any:
        if not isinstance(x, TensorLike) or not x.dtype.is_floating or x.dtype.name == self.dtype:
            return x
        return cast(x, self.dtype) if as_dtype(self.dtype).is_floating else x

    def _mask_outputs(self, inputs: Any, outputs: Any, mask: Any) -> None:
        flat = [x for x in nest.flatten(outputs) if isinstance(x, Tensor)]
        if not self.supports_masking or all(mask_of(x) is not None for x in flat):
            return
        masks = nest.flatten(self.compute_mask(inputs, mask))
        for output, own in zip(flat, masks, strict=False):
            if own is not None:
                vars(output)["_keras_mask"] = own

    # Its place in functional models.

    def _node(self, index: int = 0) -> Node:
        if not self._inbound_nodes:
            raise AttributeError(f"layer {self.name} has never been called on a symbolic tensor")
        return self._inbound_nodes[index]

    def get_input_at(self, node_index: int) -> Any:
        return self._node(node_index).input_tensors

    def get_output_at(self, node_index: int) -> Any:
        return self._node(node_index).outputs

    input = property(lambda self: self.get_input_at(0))
    output = property(lambda self: self.get_output_at(0))
    input_shape = property(lambda self: _as_tuples(self.input))
    output_shape = property(lambda self: _as_tuples(self.output))
    inbound_nodes = property(lambda self: self._inbound_nodes)

    def get_config(self) -> dict[str, Any]:
        config = {"name": self.name, "trainable": self.trainable, "dtype": self.dtype}
        if self._batch_input_shape is not None:
            config["batch_input_shape"] = self._batch_input_shape
        own = Configurable.get_config(self)
        own.pop("dynamic", None)
        if self.activity_regularizer is not None:
            own["activity_regularizer"] = serialize(self.activity_regularizer)
        # A subclass whose constructor passes nothing on could not be given the rest.
        return {**own, **config} if signature_of(self.__init__).open_ended else own  # type: ignore[misc]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {vars(self).get('_name')}>"


def _batch_shape(kwargs: dict[str, Any]) -> tuple[int | None, ...] | None:
    """Takes the arguments that describe a model's input out of `kwargs`."""
    whole, shape, size, batch = (
        kwargs.pop(key, None)
        for key in ("batch_input_shape", "input_shape", "input_dim", "batch_size")
    )
    if whole is not None:
        return tuple(whole)
    if shape is None:
        return None if size is None else (batch, size)
    return (batch, *shape)


def _graph_for(values: list[Any]) -> contextlib.AbstractContextManager[Any]:
    if state.eager_outside_functions():
        return contextlib.nullcontext()
    return graph_of(values).as_default()


def _renewed(x: Any, inputs: list[Any]) -> Any:
    passed_on = isinstance(x, Tensor) and any(x is given for given in inputs)
    if not passed_on and not hasattr(x, "_keras_history") and not isinstance(x, Variable):
        return x
    fresh = op("Identity", x)
    vars(fresh).update({key: vars(x)[key] for key in ("_keras_mask",) if key in vars(x)})
    return fresh


def _as_tuples(tensors: Any) -> Any:
    return nest.map_structure(lambda x: tuple(x.shape.as_list()), tensors)
