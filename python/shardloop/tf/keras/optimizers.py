"""`tf.keras.optimizers`. They keep the variables, and `nn/keras_updates.cpp` has the rules."""

import inspect
import re
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import (
    IndexedSlices,
    Tensor,
    Variable,
    convert_to_tensor,
    dtypes,
    get_default_graph,
    init_scope,
    name_scope,
    nest,
    op,
)
from shardloop.tf.framework.gradients import gradients
from shardloop.tf.framework.trackable import Trackable, resume_restores
from shardloop.tf.keras import state
from shardloop.tf.keras.schedules import LearningRateSchedule
from shardloop.tf.keras.serialization import deserialize, keras_export, named, serialize
from shardloop.tf.ops.casts import cast
from shardloop.tf.train.schedules import schedule

_SHARED: dict[str, Any] = {
    "weight_decay": None,
    "clipnorm": None,
    "clipvalue": None,
    "global_clipnorm": None,
    "use_ema": False,
    "ema_momentum": 0.99,
    "ema_overwrite_frequency": None,
    "jit_compile": True,
}
_RULES = ("SGD", "Adam", "RMSprop", "Adagrad", "Adadelta", "Adamax", "Nadam")  # C++'s Rule.


@keras_export("optimizers", "experimental.Optimizer", "legacy.Optimizer")
class Optimizer(Trackable):
    """A subclass makes its state in `build`, and updates one variable in `update_step`.

    Among replicas it applies the sum of their gradients, which it clips afterwards.
    """

    _settings: ClassVar[dict[str, Any]] = {}
    _legacy = False
    _UNTRACKED = frozenset({"_slots"})

    def __init__(self, name: str, **kwargs: Any) -> None:
        self.name, self.decay = name, kwargs.pop("decay", 0.0)
        if self.decay < 0:
            raise ValueError(f"decay cannot be negative, but is {self.decay}")
        kwargs.pop("is_legacy_optimizer", None)
        if unknown := kwargs.keys() - _SHARED.keys():
            raise TypeError(f"{type(self).__name__} has no argument {min(unknown)!r}")
        shared = {**_SHARED, **kwargs}
        if shared["use_ema"]:
            raise NotImplementedError("use_ema is not supported; see ExponentialMovingAverage")
        vars(self).update(shared)
        self._variables: list[Variable] = []
        self._iterations = self._new_variable(0, "iteration", dtypes.int64)
        self._variables.append(self._iterations)
        self._undecayed: tuple[list[Any], list[str]] = ([], [])
        self._built = False

    def _new_variable(self, initial: Any, name: str, dtype: Any) -> Variable:
        with init_scope():
            return state.tracked(Variable(initial, trainable=False, name=name, dtype=dtype))

    def _rule(self, variable: Any = None) -> _core.UpdateRule:
        """For the settings as they are now. Only the rule for a `variable` decays weights."""
        settings = {key: vars(self).get(key) for key in (*self._settings, *_SHARED)}
        if variable is None or not self._decays(variable):
            del settings["weight_decay"]
        limits = [settings[key] for key in ("clipvalue", "clipnorm", "global_clipnorm")]
        if self._legacy and 0 in limits:
            raise ValueError("a clipping limit of 0 would leave no gradient; use None for no limit")
        # Only Keras's legacy optimisers clip both elements and norms.
        if not self._legacy and (settings["clipnorm"] or settings["global_clipnorm"]):
            del settings["clipvalue"]
        for key, x in settings.items():
            if callable(x) or isinstance(x, Variable):
                raise NotImplementedError(f"only the learning rate can vary in a step, not {key}")
        numbers = {key: float(x) for key, x in settings.items() if x is not None}
        return _core.UpdateRule(getattr(self, "_kind", 0), self._legacy, numbers)

    # The learning rate and the count of steps.

    def _build_learning_rate(self, learning_rate: Any) -> Any:
        if isinstance(learning_rate, Mapping):
            return deserialize("optimizers.schedules", learning_rate)
        if callable(learning_rate) or isinstance(learning_rate, Variable):
            return learning_rate
        if isinstance(learning_rate, Tensor) and not state.eager_outside_functions():
            return learning_rate
        return self._new_variable(learning_rate, "learning_rate", state.floatx())

    @property
    def learning_rate(self) -> Any:
        """A variable, or what a schedule gives now. A legacy optimiser gives the schedule."""
        rate = self._learning_rate
        if isinstance(rate, LearningRateSchedule):
            return rate if self._legacy else convert_to_tensor(rate(self._iterations))
        return rate() if callable(rate) else rate

    @learning_rate.setter
    def learning_rate(self, value: Any) -> None:
        if callable(value):
            self._learning_rate: Any = value
        elif isinstance(self._learning_rate, Variable):
            state.set_value(self._learning_rate, state.get_value(value))
        else:
            raise TypeError("this optimiser's learning rate follows a schedule, and cannot be set")

    lr = learning_rate

    def _decayed_lr(self, dtype: Any = dtypes.float32) -> Tensor:
        rate = self.learning_rate
        rate = cast(rate(self._iterations) if callable(rate) else rate, dtype)
        if not self.decay:
            return rate
        return schedule("inverse_time", [rate, self._iterations, 1, self.decay], False, None)

    @property
    def iterations(self) -> Variable:
        return self._iterations

    @iterations.setter
    def iterations(self, variable: Variable) -> None:
        if self._built:
            raise RuntimeError("`iterations` cannot be replaced once the optimiser has been used")
        self._iterations = self._variables[0] = variable

    # State.

    def build(self, var_list: Iterable[Any]) -> None:
        if not hasattr(self, "_index_dict"):
            self._index_dict = {self._var_key(v): i for i, v in enumerate(var_list)}

    @staticmethod
    def _var_key(variable: Any) -> Any:
        return variable.ref()

    def add_variable(
        self, shape: Any, dtype: Any = None, initializer: Any = "zeros", name: str = "Variable"
    ) -> Variable:
        dtype, make = dtype or state.floatx(), deserialize("initializers", initializer)
        self._variables.append(self._new_variable(lambda: make(shape or (), dtype), name, dtype))
        return self._variables[-1]

    def add_variable_from_reference(
        self, model_variable: Any, variable_name: str, shape: Any = None, initial_value: Any = None
    ) -> Variable:
        own = model_variable.name.partition(":")[0]
        name = f"{own}/{variable_name}" if self._legacy else f"{variable_name}/{own}"
        shape = model_variable.shape if shape is None else shape

        def first(shape: Any, dtype: Any) -> Tensor:
            return op("BroadcastTo", cast(initial_value, dtype), shape)

        initializer = "zeros" if initial_value is None else first
        return self.add_variable(shape, model_variable.dtype.base_dtype, initializer, name)

    class _Variables(list[Variable]):
        """A property that older programs call."""

        def __call__(self) -> list[Variable]:
            return self

    @property
    def variables(self) -> list[Variable]:
        return self._Variables(self._variables)

    weights = variables

    def get_weights(self) -> list[Any]:
        return state.batch_get_value(self._variables)

    def set_weights(self, weights: Iterable[Any]) -> None:
        state.set_all(f"optimiser {self.name}", self._variables, weights)

    def exclude_from_weight_decay(self, var_list: Any = None, var_names: Any = None) -> None:
        if self._built:
            raise ValueError("exclude_from_weight_decay must come before the optimiser is used")
        self._undecayed = [self._var_key(v) for v in var_list or ()], list(var_names or ())

    def _decays(self, variable: Any) -> bool:
        keys, patterns = self._undecayed
        spared = self._var_key(variable) in keys or any(
            re.search(p, variable.name) for p in patterns
        )
        return bool(vars(self)["weight_decay"]) and not spared

    # Steps.

    def compute_gradients(
        self, loss: Any, var_list: Any, tape: Any = None
    ) -> list[tuple[Any, Any]]:
        from shardloop.tf.framework.tape import GradientTape

        if callable(loss):
            with tape or GradientTape() as tape:
                loss = loss()
        elif tape is None and state.eager_outside_functions():
            raise ValueError("a loss that is a tensor needs the `tape` that recorded it")
        variables = nest.flatten(var_list() if callable(var_list) else var_list)
        found = gradients(loss, variables) if tape is None else tape.gradient(loss, variables)
        return list(zip(found, variables, strict=True))

    def minimize(self, loss: Any, var_list: Any, tape: Any = None, name: str | None = None) -> Any:
        return self.apply_gradients(self.compute_gradients(loss, var_list, tape), name)

    def get_gradients(self, loss: Any, params: Any) -> list[Any]:
        return gradients(loss, nest.flatten(params))

    def get_updates(self, loss: Any, params: Any) -> list[Any]:
        return [self.apply_gradients(zip(self.get_gradients(loss, params), params, strict=True))]

    def aggregate_gradients(self, grads_and_vars: Iterable[Any]) -> list[tuple[Any, Any]]:
        if state.replicas() == 1:
            return list(grads_and_vars)
        graph = get_default_graph()
        return [(_core.keras_summed(graph, grad), variable) for grad, variable in grads_and_vars]

    def apply_gradients(
        self,
        grads_and_vars: Iterable[Any],
        name: str | None = None,
        skip_gradients_aggregation: bool = False,
        experimental_aggregate_gradients: bool = True,
    ) -> Any:
        given = list(grads_and_vars)
        pairs = [
            (g if isinstance(g, IndexedSlices) else convert_to_tensor(g, dtype_hint=v.dtype), v)
            for g, v in given
            if g is not None
        ]
        if given and not pairs:
            raise ValueError(
                f"No gradients provided for any variable: {[v.name for _, v in given]}"
            )
        with name_scope(name or self.name):
            with init_scope(), state.exact_name_scope(f"{self.name}/"):
                known = len(self._variables)
                self.build([variable for _, variable in given])
                self._built = True
                if len(self._variables) > known:
                    resume_restores()
            if experimental_aggregate_gradients and not skip_gradients_aggregation:
                pairs = self.aggregate_gradients(pairs)
            update = state.in_order(lambda: self._apply(pairs))
        return self._iterations if update is None else update

    def _apply(self, pairs: list[tuple[Any, Any]]) -> None:
        found = _core.keras_clipped(get_default_graph(), self._rule(), [g for g, _ in pairs])
        self._start_step()
        for gradient, (_, variable) in zip(found, pairs, strict=True):
            self._update(gradient, variable)
            if variable.constraint is not None:
                variable.assign(variable.constraint(variable))
        self._iterations.assign_add(1)

    def _start_step(self) -> None:
        pass

    def _update(self, gradient: Any, variable: Any) -> None:
        if self._decays(variable):
            variable.assign_sub(
                variable * vars(self)["weight_decay"] * self._decayed_lr(variable.dtype)
            )
        sparse = isinstance(gradient, IndexedSlices)
        self.update_step(convert_to_tensor(gradient) if sparse else gradient, variable)

    def update_step(self, gradient: Any, variable: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define update_step")

    def _serialize_hyperparameter(self, value: Any) -> Any:
        return serialize(state.get_value(value))

    def get_config(self) -> dict[str, Any]:
        keys = [*self._settings, *(["decay"] if self._legacy or self.decay else [])]
        keys += [key for key in _SHARED if not self._legacy or vars(self)[key] != _SHARED[key]]
        values = {key: getattr(self, f"_{key}" if key == "learning_rate" else key) for key in keys}
        return {
            "name": self.name,
            **{k: self._serialize_hyperparameter(x) for k, x in values.items()},
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Any:
        return cls(**config)


class _Builtin(Optimizer):
    """One of the library's rules. Its arguments are its `_settings`, then the shared ones."""

    _kind: int
    _default_name: str

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if "lr" in kwargs:
            kwargs["learning_rate"] = kwargs.pop("lr")
        if len(args) > len(self._settings):
            raise TypeError(f"after {list(self._settings)}, give an optimiser's arguments by name")
        given = dict(zip(self._settings, args, strict=False))
        if twice := given.keys() & kwargs.keys():
            raise TypeError(f"{type(self).__name__} got two values for {min(twice)!r}")
        settings = {key: given.get(key, kwargs.pop(key, x)) for key, x in self._settings.items()}
        super().__init__(kwargs.pop("name", self._default_name), **kwargs)
        self._learning_rate = self._build_learning_rate(settings.pop("learning_rate"))
        if "epsilon" in settings and settings["epsilon"] is None:
            settings["epsilon"] = 1e-7
        vars(self).update(settings)
        self._slots: dict[Any, dict[str, Variable]] = {}
        self._kinds = self._rule().slot_kinds()

    def build(self, var_list: Iterable[Any]) -> None:
        new = list({v.ref(): v for v in var_list if v.ref() not in self._slots}.values())
        super().build(new)
        if _RULES[self._kind] == "Nadam" and new and not self._slots:
            self._u_product = self._new_variable(1.0, "u_product", new[0].dtype)
        # Checkpoints name the state by its place, which is Keras's: the first two kinds alternate.
        paired = 0 if _RULES[self._kind] == "RMSprop" or self._legacy else 2
        for kinds in [self._kinds[:paired], *([kind] for kind in self._kinds[paired:])]:
            for variable in new:
                slots = self._slots.setdefault(variable.ref(), {})
                for name, initial in kinds:
                    slots[name] = self.add_variable_from_reference(
                        variable, name, initial_value=initial or None
                    )

    def _start_step(self) -> None:
        if hasattr(self, "_u_product"):
            inputs = map(convert_to_tensor, (self._u_product, self._iterations))
            self._u_product.assign(
                _core.keras_next_product(get_default_graph(), self._rule(), *inputs)
            )

    def _update(self, gradient: Any, variable: Any) -> None:
        # The rule decays the weight in the same pass.
        self.update_step(gradient, variable)

    def update_step(self, gradient: Any, variable: Any) -> None:
        product = getattr(self, "_u_product", None)
        _core.keras_update(
            get_default_graph(),
            self._rule(variable),
            self._decayed_lr(variable.dtype),
            convert_to_tensor(self._iterations),
            None if product is None else convert_to_tensor(product),
            gradient,
            variable.handle,
            [slot.handle for slot in self._slots[variable.ref()].values()],
        )


class _Legacy(_Builtin):
    """The form before TensorFlow 2.11, whose checkpoints keep each slot with its variable."""

    _legacy = True

    def get_slot(self, var: Any, slot_name: str) -> Variable:
        return self._slots[var.ref()][slot_name]

    def get_slot_names(self) -> list[str]:
        return [name for name, _ in self._kinds]

    def _trackable_children(self) -> dict[str, Any]:
        own = super()._trackable_children()
        names = {
            "_iterations": "iter",
            "_learning_rate": "learning_rate",
            "_u_product": "momentum_cache",
        }
        return {name: own[key] for key, name in names.items() if key in own}


def _define(name: str, rule: str = "", /, **settings: Any) -> None:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    members = {
        "_kind": _RULES.index(rule or name),
        "_default_name": name,
        "_settings": settings,
        "__module__": __name__,
        "__signature__": inspect.Signature(
            [inspect.Parameter(key, kind, default=x) for key, x in settings.items()]
        ),
    }
    new = type(name, (_Builtin,), members)
    paths = [f"optimizers.{name}", f"optimizers.experimental.{name}"]
    export(v2=[*paths, *(f"keras.{path}" for path in paths)])(new)
    if rule:
        export(v1=[f"keras.{path}" for path in paths])(new)
        return
    legacy = type(name, (_Legacy,), members)
    path = f"optimizers.legacy.{name}"
    export(f"keras.{path}", v1=[f"keras.optimizers.{name}"], v2=[path])(legacy)


_MOMENTS = {"beta_1": 0.9, "beta_2": 0.999, "epsilon": 1e-7}
_define("SGD", learning_rate=0.01, momentum=0.0, nesterov=False)
_define("Adam", learning_rate=0.001, **_MOMENTS, amsgrad=False)
_define("AdamW", "Adam", learning_rate=0.001, weight_decay=0.004, **_MOMENTS, amsgrad=False)
_define("RMSprop", learning_rate=0.001, rho=0.9, momentum=0.0, epsilon=1e-7, centered=False)
_define("Adagrad", learning_rate=0.001, initial_accumulator_value=0.1, epsilon=1e-7)
_define("Adadelta", learning_rate=0.001, rho=0.95, epsilon=1e-7)
_define("Adamax", learning_rate=0.001, **_MOMENTS)
_define("Nadam", learning_rate=0.001, **_MOMENTS)


class _FromV1(Optimizer):
    """Lets `compile` take one of `tf.compat.v1.train`'s optimisers."""

    def __init__(self, optimizer: Any) -> None:
        super().__init__(optimizer.get_name())
        self.optimizer = optimizer

    def _apply(self, pairs: list[tuple[Any, Any]]) -> None:
        self.optimizer.apply_gradients(pairs, self._iterations)


@keras_export("optimizers", "deserialize")
def get(identifier: Any, custom_objects: Any = None) -> Optimizer:
    if isinstance(identifier, Optimizer):
        return identifier
    if hasattr(identifier, "get_slot_names"):
        return _FromV1(identifier)
    if isinstance(identifier, str):
        identifier = {"class_name": identifier, "config": {}}
    if not isinstance(identifier, Mapping):
        raise ValueError(f"Could not interpret optimizer identifier: {identifier!r}")
    given = identifier["class_name"].removeprefix("Custom>")
    name = {name.lower(): name for name in (*_RULES, "AdamW")}.get(given.lower(), given)
    config = dict(identifier["config"])
    legacy = config.get("is_legacy_optimizer", "decay" in config) or not state.v2_behavior()
    area = "optimizers.legacy" if legacy and name in _RULES else "optimizers"
    return ((custom_objects or {}).get(name) or named(area, name)).from_config(config)


keras_export("optimizers")(serialize)
