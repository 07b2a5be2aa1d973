"""The class that layers derive from: their names, scopes, weights, losses and updates."""

from __future__ import annotations

import collections
import contextvars
import inspect
import re
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from shardloop.exports import export
from shardloop.tf.framework import (
    Graph,
    GraphKeys,
    Operation,
    Tensor,
    TensorShape,
    as_dtype,
    convert_to_tensor,
    get_default_graph,
    name_scope,
    nest,
    op,
)
from shardloop.tf.framework.graph import graph_of
from shardloop.tf.framework.nest import as_list
from shardloop.tf.framework.partitions import PartitionedVariable
from shardloop.tf.framework.variable_scopes import (
    VariableScope,
    get_variable,
    regularize,
    variable_scope,
)
from shardloop.tf.framework.variables import VariableAggregation, VariableSynchronization
from shardloop.tf.keras import initializers
from shardloop.tf.layers.arguments import as_layout, known_size
from shardloop.tf.ops.windows import Layout

# They describe a Keras model's input, and change nothing in a layer that is called.
_INPUT_HINTS = ("input_shape", "input_dim", "batch_input_shape", "batch_size")

_name_counts: weakref.WeakKeyDictionary[Graph, collections.Counter[str]] = (
    weakref.WeakKeyDictionary()
)
# The `training` of the layer that is being called, for the layers that it calls.
_training: contextvars.ContextVar[Any] = contextvars.ContextVar("training", default=None)


@export(v1=["layers.InputSpec"])
class InputSpec:
    """What a layer demands of an input. `axes` maps some axes to their sizes."""

    def __init__(
        self,
        dtype: Any = None,
        shape: Any = None,
        ndim: int | None = None,
        max_ndim: int | None = None,
        min_ndim: int | None = None,
        axes: dict[int, Any] | None = None,
    ) -> None:
        self.dtype = None if dtype is None else as_dtype(dtype).name
        self.shape = TensorShape(shape).sizes
        self.ndim = ndim if self.shape is None else len(self.shape)
        self.max_ndim, self.min_ndim, self.axes = max_ndim, min_ndim, axes or {}

    def _admits(self, x: Tensor) -> bool:
        if self.dtype not in (None, x.dtype.base_dtype.name):
            return False
        rank = x.shape.rank
        return rank is None or (
            self.ndim in (None, rank)
            and (self.min_ndim or 0) <= rank <= (rank if self.max_ndim is None else self.max_ndim)
            and x.shape.is_compatible_with(self.shape)
            and all(
                -rank <= axis < rank and TensorShape([x.shape[axis]]).is_compatible_with([size])
                for axis, size in self.axes.items()
            )
        )

    def __repr__(self) -> str:
        given = (f"{key}={value}" for key, value in vars(self).items() if value not in (None, {}))
        return f"InputSpec({', '.join(given)})"


def distinct(items: Iterable[Any]) -> list[Any]:
    return list({id(item): item for item in items}.values())


def snake_case(name: str) -> str:
    words = re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", name).lower()
    # No scope may start with an underscore.
    return f"private{words}" if words.startswith("_") else words


@export(v1=["layers.Layer"])
class Layer:
    """A subclass makes its weights in `build`, with `add_weight`, and computes in `call`.

    The first call opens a variable scope named after the layer, with a suffix if that is taken.
    Later calls enter the same scope again, and share its variables.
    """

    _usual_format = staticmethod(lambda: "channels_last")

    def __init__(
        self, trainable: bool = True, name: Any = None, dtype: Any = None, **kwargs: Any
    ) -> None:
        scope, self._reuse = kwargs.pop("_scope", None), kwargs.pop("_reuse", None)
        self.activity_regularizer = kwargs.pop("activity_regularizer", None)
        if unknown := [key for key in kwargs if key not in _INPUT_HINTS]:
            raise TypeError(f"{type(self).__name__} has no argument {unknown[0]!r}")
        self.trainable, self.built = trainable, False
        self.input_spec: Any = None
        self._dtype = None if dtype is None else as_dtype(dtype).name
        self._trainable_weights: list[Any] = []
        self._non_trainable_weights: list[Any] = []
        self._losses: list[Any] = []
        self._updates: list[Any] = []

        kind = snake_case(type(self).__name__)
        self._base_name = name.name if isinstance(name, VariableScope) else name or kind
        if not (name and isinstance(name, str)):
            counts = _name_counts.setdefault(get_default_graph(), collections.Counter())
            counts[kind] += 1
            name = f"{kind}_{counts[kind]}"
        self._name: str = name
        self._scope: VariableScope | None = None
        if scope:
            self._own_scope(scope)

    def _own_scope(self, wanted: Any = None) -> VariableScope:
        if self._scope is None:
            # A layer that reuses must find the name that is taken, rather than avoid it.
            wanted = self._base_name if wanted is None and self._reuse else wanted
            with variable_scope(wanted, default_name=self._base_name) as scope:
                self._scope = scope
        return self._scope

    def _entered(self, wanted: Any = None) -> variable_scope:
        reuse = True if self.built else self._reuse
        return variable_scope(self._own_scope(wanted), reuse=reuse, auxiliary_name_scope=False)

    @property
    def name(self) -> str:
        return self._name

    @property
    def dtype(self) -> str | None:
        """The type of its weights: unless one was given, that of its first input."""
        return self._dtype

    @property
    def scope_name(self) -> str:
        if self._scope is None:
            raise ValueError(f"layer {self.name} has no scope until it is called")
        return self._scope.name

    # Weights, losses and updates.

    def add_weight(
        self,
        name: str,
        shape: Any,
        dtype: Any = None,
        initializer: Any = None,
        regularizer: Any = None,
        trainable: bool | None = None,
        constraint: Any = None,
        use_resource: bool | None = None,
        synchronization: Any = VariableSynchronization.AUTO,
        aggregation: Any = VariableAggregation.NONE,
        partitioner: Any = None,
    ) -> Any:
        """Creates or finds a variable in the layer's scope. Only a new one is regularised."""
        on_read = synchronization == VariableSynchronization.ON_READ
        if on_read and trainable:
            raise ValueError("a variable that is synchronised ON_READ cannot be trainable")
        if regularizer is not None and not callable(regularizer):
            raise ValueError(f"a regulariser must be a function, not {regularizer!r}")
        trainable = bool(self.trainable and (not on_read if trainable is None else trainable))
        first_new_op = get_default_graph().version
        with self._entered():
            weight = get_variable(
                name,
                () if shape is None else shape,
                dtype or self.dtype or "float32",
                initializers.get(initializer) if isinstance(initializer, str) else initializer,
                trainable=trainable,
                partitioner=partitioner,
                use_resource=use_resource or None,
                constraint=constraint,
                synchronization=synchronization,
                aggregation=aggregation,
            )
            parts = list(weight) if isinstance(weight, PartitionedVariable) else [weight]
            for part in parts:
                if regularizer is not None and part.op._id >= first_new_op:
                    self._losses += regularize(part, regularizer)
        # A custom getter may have frozen it, or given a tensor.
        trains = trainable and getattr(parts[0], "trainable", False)
        weights = self._trainable_weights if trains else self._non_trainable_weights
        weights += [part for part in parts if not any(part is other for other in weights)]
        return weight

    def add_variable(self, *args: Any, **kwargs: Any) -> Any:
        return self.add_weight(*args, **kwargs)

    def _add_configured(self, name: str, shape: Any, dtype: Any = None, **changes: Any) -> Any:
        """A weight whose settings are attributes named by its first word: `bias_initializer`."""
        word = name.partition("_")[0]
        kinds = ("initializer", "regularizer", "constraint")
        settings = {kind: getattr(self, f"{word}_{kind}") for kind in kinds}
        return self.add_weight(name, shape, dtype, **settings | changes)

    def add_loss(self, losses: Any, inputs: Any = None) -> None:
        """Adds tensors, or what functions give, to the REGULARIZATION_LOSSES."""
        for given in as_list(losses):
            loss = given() if callable(given) else given
            if loss is not None:
                self._losses.append(convert_to_tensor(loss))
                self._losses[-1].graph.add_to_collection(
                    GraphKeys.REGULARIZATION_LOSSES, self._losses[-1]
                )

    def add_update(self, updates: Any, inputs: Any = None) -> None:
        """Notes ops, which join the UPDATE_OPS at the end of a call."""
        for given in as_list(updates):
            update = given() if callable(given) else given
            self._updates.append(update if isinstance(update, Operation) else update.op)

    @property
    def trainable_weights(self) -> list[Any]:
        return list(self._trainable_weights) if self.trainable else []

    @property
    def non_trainable_weights(self) -> list[Any]:
        return ([] if self.trainable else self._trainable_weights) + self._non_trainable_weights

    @property
    def weights(self) -> list[Any]:
        return self._trainable_weights + self._non_trainable_weights

    variables = weights
    trainable_variables = trainable_weights
    non_trainable_variables = non_trainable_weights

    @property
    def losses(self) -> list[Any]:
        return list(self._losses)

    @property
    def updates(self) -> list[Any]:
        """A layer that is not trainable leaves its state alone."""
        return list(self._updates) if self.trainable else []

    def count_params(self) -> int:
        if not self.built:
            raise ValueError(f"layer {self.name} has no weights to count until it is built")
        return sum(weight.shape.num_elements() for weight in self.weights)

    # Calling.

    def build(self, input_shape: Any) -> None:
        self.built = True

    def call(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        return inputs

    def compute_output_shape(self, input_shape: Any) -> TensorShape:
        raise NotImplementedError(f"{type(self).__name__} does not define compute_output_shape")

    def apply(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        return self(inputs, *args, **kwargs)

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        graph = graph_of(nest.flatten(inputs))
        with (
            graph.as_default(),
            self._entered(kwargs.pop("scope", None)) as scope,
            name_scope(scope.original_name_scope),
        ):
            inputs = nest.map_structure(
                lambda x: convert_to_tensor(x) if isinstance(x, (np.ndarray, float, int)) else x,
                inputs,
            )
            self._check(inputs)
            if not self.built:
                self._build_for(inputs)
            outputs = self._call(inputs, args, kwargs, scope)
            if outputs is None:
                raise ValueError(f"the `call` of layer {self.name} returned None")
            if self.activity_regularizer is not None:
                self._regularize_activity(outputs)
        collected = graph.get_collection_ref(GraphKeys.UPDATE_OPS)
        collected += [update for update in self.updates if update not in collected]
        return outputs

    def _check(self, inputs: Any) -> None:
        if self.input_spec is None:
            return
        specs, given = nest.flatten(self.input_spec), nest.flatten(inputs)
        if not all(hasattr(x, "shape") for x in given):
            raise TypeError(f"layer {self.name} takes tensors, not {inputs!r}")
        if len(specs) != len(given):
            raise ValueError(f"layer {self.name} takes {len(specs)} inputs, not {len(given)}")
        for spec, x in zip(specs, given, strict=True):
            if spec is not None and not spec._admits(x):
                raise ValueError(
                    f"{x!r} is incompatible with the layer {self.name}: it needs {spec}"
                )

    def _build_for(self, inputs: Any) -> None:
        given = nest.flatten(inputs)
        if self._dtype is None and given and hasattr(given[0], "dtype"):
            self._dtype = given[0].dtype.base_dtype.name
        shaped = all(hasattr(x, "shape") for x in given)
        self.build(nest.map_structure(lambda x: x.shape, inputs) if shaped else None)
        self.built = True

    def _call(self, inputs: Any, args: Any, kwargs: dict[str, Any], scope: VariableScope) -> Any:
        """Gives `call` the scope and the `training` in force, if it has parameters for them."""
        signature = inspect.signature(self.call)
        if "scope" in signature.parameters:
            kwargs["scope"] = scope
        training = kwargs.pop("training", None)
        positional = signature.bind_partial(inputs, *args).arguments
        if "training" in positional and training is None:
            training = positional["training"]
        else:
            training = _training.get() if training is None else training
            open_ended = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
            if training is not None and (open_ended or "training" in signature.parameters):
                kwargs["training"] = training
        token = _training.set(training)
        try:
            return self.call(inputs, *args, **kwargs)
        finally:
            _training.reset(token)

    def _regularize_activity(self, outputs: Any) -> None:
        with name_scope("ActivityRegularizer"):
            for output in nest.flatten(outputs):
                loss = convert_to_tensor(self.activity_regularizer(output))
                self.add_loss(loss / op("Cast", op("Shape", output)[0], DstT=loss.dtype))

    def _axes_in(self, shape: TensorShape, given: Any) -> list[int]:
        """One axis or several, counted from the front."""
        rank, listed = shape.rank or 0, as_list(given)
        axes = [axis % rank for axis in listed if -rank <= axis < rank]
        if not axes or len(set(axes)) != len(listed):
            raise ValueError(f"layer {self.name} needs distinct axes of shape {shape}, not {given}")
        return axes

    def _known_size(self, shape: Any, axis: int) -> int:
        return known_size(shape, axis, f"layer {self.name}")

    def _set_format(self, data_format: Any, rank: int) -> Layout:
        layout = as_layout(self._usual_format() if data_format is None else data_format, rank)
        self.data_format = "channels_first" if layout.channels_first else "channels_last"
        return layout


def function_form(
    layer_class: type[Layer], name: str, *, reuses: bool = True
) -> Callable[..., Any]:
    """Exports the function that makes a layer and calls it once.

    It takes the inputs, the class's arguments and then `reuse`. Unlike the class, it takes a given
    name as it stands: that is how a second call finds the first one's variables.
    """
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    own = [p for p in inspect.signature(layer_class).parameters.values() if p.kind is kind]
    reuse = [inspect.Parameter("reuse", kind, default=None)] * reuses
    signature = inspect.Signature([inspect.Parameter("inputs", kind), *own, *reuse])

    def function(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        inputs = given.pop("inputs")
        if reuses:
            given.update(_scope=given.get("name"), _reuse=given.pop("reuse", None))
        with graph_of([inputs]).as_default():
            return layer_class(**given)(inputs)

    function.__name__ = function.__qualname__ = name
    function.__dict__["__signature__"] = signature
    return export(v1=[f"layers.{name}"])(function)
