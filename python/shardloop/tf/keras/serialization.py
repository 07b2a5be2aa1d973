"""Objects by name, and as the dicts of `get_config`."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from shardloop import exports
from shardloop.exports import export
from shardloop.tf.framework import DType, TensorShape

T = TypeVar("T")

# Names that Keras takes as strings, though no attribute has them.
_ONLY_AS_TEXT = {"uniform": "random_uniform", "normal": "random_normal", "huber_loss": "huber"}
# The packages of Keras that TensorFlow 2 also has at its top.
_ALSO_ON_TOP = ("initializers", "losses", "metrics", "optimizers")
_custom: dict[str, Any] = {}
_registered_names: dict[Any, str] = {}


def keras_export(area: str, *aliases: str) -> Callable[[T], T]:
    """Exports an object in `tf.keras.AREA`, under its own name and `aliases`."""

    def declare(item: Any) -> Any:
        names = [f"{area}.{name}" for name in (item.__name__, *aliases)]
        on_top = area.partition(".")[0] in _ALSO_ON_TOP
        return export(*(f"keras.{name}" for name in names), v2=names * on_top)(item)

    return declare


@export("keras.utils.get_custom_objects", "keras.saving.get_custom_objects")
def get_custom_objects() -> dict[str, Any]:
    return _custom


@export(
    "keras.utils.custom_object_scope",
    "keras.utils.CustomObjectScope",
    "keras.saving.custom_object_scope",
)
@contextlib.contextmanager
def custom_object_scope(*objects: Mapping[str, Any] | None) -> Iterator[None]:
    before = dict(_custom)
    for some in objects:
        _custom.update(some or {})
    try:
        yield
    finally:
        _custom.clear()
        _custom.update(before)


@export("keras.utils.register_keras_serializable", "keras.saving.register_keras_serializable")
def register_keras_serializable(
    package: str = "Custom", name: str | None = None
) -> Callable[[T], T]:
    def register(item: Any) -> Any:
        _registered_names[item] = f"{package}>{name or item.__name__}"
        _custom[_registered_names[item]] = item
        return item

    return register


@export("keras.utils.serialize_keras_object", "keras.saving.serialize_keras_object")
def serialize(item: Any) -> Any:
    if isinstance(item, (list, tuple)):
        return (list if isinstance(item, list) else tuple)(map(serialize, item))
    if isinstance(item, dict):
        return {key: serialize(value) for key, value in item.items()}
    if isinstance(item, (np.ndarray, np.generic)):
        return item.tolist()
    if isinstance(item, DType):
        return item.name
    if isinstance(item, TensorShape):
        return item.sizes
    if hasattr(item, "get_config") and not isinstance(item, type):
        name = _registered_names.get(type(item), type(item).__name__)
        return {"class_name": name, "config": item.get_config()}
    if inspect.isfunction(item) and item.__name__ != "<lambda>":
        return _registered_names.get(item, item.__name__)
    return item


def named(area: str, name: str) -> Any:
    if name in _custom:
        return _custom[name]
    with contextlib.suppress(KeyError):
        return exports.find(2, f"keras.{area}.{_ONLY_AS_TEXT.get(name, name)}")
    raise ValueError(
        f"Unknown name {name!r} among tf.keras.{area}; if it is your own, pass the object itself, "
        "or list it in custom_objects"
    )


def deserialize(area: str, given: Any, custom_objects: Any = None) -> Any:
    """The function or object that a name or a dict describes. Anything else is passed through."""
    with custom_object_scope(custom_objects) if custom_objects else contextlib.nullcontext():
        if isinstance(given, Mapping):
            if given.get("class_name") == "function":
                return named(area, given["config"])
            if "class_name" not in given or "config" not in given:
                raise ValueError(f"a config needs a 'class_name' and a 'config': {given!r}")
            return named(area, given["class_name"]).from_config(dict(given["config"]))
        found = named(area, given) if isinstance(given, str) else given
        return found() if isinstance(found, type) else found


def getter(area: str) -> Callable[[Any], Any]:
    """Exports an area's `get`, `serialize` and `deserialize`, and gives the first."""

    def get(identifier: Any) -> Any:
        found = deserialize(area, identifier)
        if found is not None and not callable(found):
            raise TypeError(f"Could not interpret {identifier!r} as one of tf.keras.{area}")
        return found

    publish_conversions(area)
    return keras_export(area)(get)


def publish_conversions(area: str) -> None:
    def from_config(config: Any, custom_objects: Any = None) -> Any:
        return deserialize(area, config, custom_objects)

    from_config.__name__ = "deserialize"
    keras_export(area)(from_config)
    keras_export(area)(serialize)


def with_defaults(**defaults: Any) -> Callable[[type[T]], type[T]]:
    """Gives a class the constructor of its base, but with other defaults."""

    def change(kind: type[T]) -> type[T]:
        inherited = kind.__init__
        signature = inspect.signature(inherited)

        def construct(self: Any, *args: Any, **kwargs: Any) -> None:
            given = {*signature.bind(self, *args, **kwargs).arguments, *kwargs}
            missing = {name: value for name, value in defaults.items() if name not in given}
            inherited(self, *args, **kwargs, **missing)

        listed = signature.parameters.values()
        changed = [p.replace(default=defaults.get(p.name, p.default)) for p in listed]
        vars(construct)["__signature__"] = signature.replace(parameters=changed)
        kind.__init__ = construct  # type: ignore[method-assign]
        return kind

    return change


def export_v1_layer(base: type, **defaults: Any) -> None:
    """TensorFlow 1's layer of the same name, which has other defaults."""
    members = {"__module__": base.__module__, "__qualname__": f"{base.__name__}V1"}
    kind: type = with_defaults(**defaults)(type(base.__name__, (base,), members))
    export(v1=[f"keras.layers.{base.__name__}"])(kind)


@functools.cache
def _parameters(kind: type) -> list[inspect.Parameter]:
    return list(inspect.signature(vars(kind)["__init__"]).parameters.values())[1:]


def is_ours(kind: type) -> bool:
    return kind.__module__.startswith("shardloop.")


class Configurable:
    """Has a config made of its constructor's arguments, as its attributes now hold them."""

    _given: tuple[tuple[Any, ...], dict[str, Any]] = ((), {})

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        self = super().__new__(cls)
        vars(self)["_given"] = args, kwargs
        return self

    def get_config(self) -> dict[str, Any]:
        kinds = [kind for kind in type(self).__mro__ if "__init__" in vars(kind)][:-1]
        if not kinds:
            return {}
        args, kwargs = self._given
        given = {**dict(zip((p.name for p in _parameters(kinds[0])), args, strict=False)), **kwargs}
        adds_own = any("get_config" in vars(k) for k in type(self).__mro__ if not is_ours(k))
        if not is_ours(kinds[0]) and not adds_own:
            return serialize(given)
        config = {}
        for p in _parameters(next((kind for kind in kinds if is_ours(kind)), kinds[0])):
            if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL):
                config[p.name] = getattr(self, p.name, given.get(p.name, p.default))
        return serialize(config)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        return cls(**config)
