"""Weights as TensorFlow checkpoints, and weights or whole models in Keras's HDF5 layout."""

import io
import json
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from shardloop.exports import export
from shardloop.hosts import on_first_host
from shardloop.settings import VERSIONS
from shardloop.tf.files import gfile
from shardloop.tf.files.file_object import GFile
from shardloop.tf.framework import nest
from shardloop.tf.keras import optimizers, state
from shardloop.tf.keras.model import Functional, Model
from shardloop.tf.keras.network import InputLayer
from shardloop.tf.keras.sequential import Sequential
from shardloop.tf.keras.serialization import (
    custom_object_scope,
    deserialize,
    get_custom_objects,
    serialize,
)
from shardloop.tf.layers.base import snake_case
from shardloop.tf.train.object_checkpoints import restore_object, save_object

_OWN_WEIGHTS = "top_level_model_weights"


def _h5py() -> Any:
    try:
        import h5py
    except ImportError:
        raise ImportError(
            "HDF5 files need h5py (pip install h5py); without it, give save_weights a path that "
            "does not end in .h5, and it writes a TensorFlow checkpoint"
        ) from None
    return h5py


def _is_hdf5(path: str, save_format: str | None = None) -> bool:
    if save_format not in (None, "h5", "hdf5", "tf", "tensorflow", "keras"):
        raise ValueError(f"save_format must be 'tf' or 'h5', not {save_format!r}")
    named = path.endswith((".h5", ".hdf5", ".keras"))
    if named and save_format in ("tf", "tensorflow"):
        raise ValueError(f"{path} is named like an HDF5 file, but save_format is {save_format!r}")
    return named or save_format in ("h5", "hdf5")


def check_can_save(model: Model, path: str, weights_only: bool, save_format: Any = None) -> None:
    hdf5 = _is_hdf5(path, save_format)
    if not weights_only and (not hdf5 or path.endswith(".keras") or save_format == "keras"):
        raise NotImplementedError(
            f"{path}: a whole model can be saved only as HDF5, to a path that ends in .h5; "
            "save_weights, or save_weights_only=True, takes any path"
        )
    if not weights_only and not isinstance(model, (Functional, Sequential)):
        raise NotImplementedError("HDF5 cannot hold a subclassed model; save its weights instead")
    if hdf5:
        _h5py()


@on_first_host
def _write_hdf5(path: str, overwrite: bool, fill: Callable[[Any], None]) -> None:
    """The old file stays until the new one is whole."""
    if not overwrite and gfile.exists(path):
        raise FileExistsError(f"{path} exists, and overwrite is false")
    content = io.BytesIO()
    with _h5py().File(content, "w") as file:
        fill(file)
    if folder := os.path.dirname(path):
        gfile.makedirs(folder)
    partial = f"{path}.{os.getpid()}.partial"
    with GFile(partial, "wb") as out:
        out.write(content.getvalue())
    gfile.rename(partial, path, overwrite=True)


def _open_hdf5(path: str) -> Any:
    if not gfile.exists(path):
        raise FileNotFoundError(f"No file found at {path}")
    with GFile(path, "rb") as source:
        return _h5py().File(io.BytesIO(source.read()), "r")


def _texts(group: Any, name: str) -> list[str]:
    """Keras cuts a long list into numbered attributes."""
    keys = [name] if name in group.attrs else []
    while name not in group.attrs and f"{name}{len(keys)}" in group.attrs:
        keys.append(f"{name}{len(keys)}")
    return [x.decode() if isinstance(x, bytes) else x for key in keys for x in group.attrs[key]]


def _stored_weights(layer: Any) -> list[Any]:
    return layer.trainable_weights + layer.non_trainable_weights


def _put(group: Any, weights: list[Any]) -> None:
    names = [w.name for w in weights]
    names = [f"{name}_{i}" if name in names[:i] else name for i, name in enumerate(names)]
    group.attrs["weight_names"] = [name.encode() for name in names]
    for name, value in zip(names, state.batch_get_value(weights), strict=True):
        group[name] = value


def _take(group: Any) -> list[Any]:
    return [np.asarray(group[name]) for name in _texts(group, "weight_names")]


def _put_layers(group: Any, model: Model) -> None:
    group.attrs["layer_names"] = [layer.name.encode() for layer in model.layers]
    group.attrs.update(backend="tensorflow", keras_version=VERSIONS[2])
    for layer in sorted(model.layers, key=lambda layer: layer.name):
        _put(group.create_group(layer.name), _stored_weights(layer))
    _put(group.create_group(_OWN_WEIGHTS), model._trainable_weights + model._non_trainable_weights)


def _take_layers(group: Any, model: Model, by_name: bool, skip_mismatch: bool) -> None:
    stored = {name: _take(group[name]) for name in _texts(group, "layer_names")}
    layers = [layer for layer in model.layers if layer.weights]
    if by_name:
        pairs = [(_stored_weights(x), stored[x.name]) for x in layers if x.name in stored]
    elif len(values := [own for own in stored.values() if own]) == len(layers):
        pairs = list(zip(map(_stored_weights, layers), values, strict=True))
    else:
        raise ValueError(
            f"Layer count mismatch: the model has {len(layers)} layers with weights, and the file "
            f"has {len(values)}"
        )
    if _OWN_WEIGHTS in group:
        pairs.append(
            (model._trainable_weights + model._non_trainable_weights, _take(group[_OWN_WEIGHTS]))
        )
    chosen: list[tuple[Any, Any]] = []
    for weights, arrays in pairs:
        if len(weights) == len(arrays):
            fitting = zip(weights, arrays, strict=True)
            chosen += [(w, x) for w, x in fitting if not skip_mismatch or w.shape == x.shape]
        elif not skip_mismatch:
            raise ValueError(f"the file has {len(arrays)} weights for {[w.name for w in weights]}")
    state.set_all(f"model {model.name}", [w for w, _ in chosen], [x for _, x in chosen])


def _places(layer: Any, path: str, found: dict[int, tuple[str, Any]]) -> dict[int, tuple[str, Any]]:
    """Where a `.weights.h5` file has each layer: under attributes, and in lists by class."""
    if id(layer) in found:
        return found
    found[id(layer)] = path, layer
    held = {
        k: x for k, x in vars(layer).items() if k not in (*layer._UNTRACKED, "_stack", "_input")
    }
    if isinstance(layer, Model):
        held.update(layers=layer.layers, metrics=layer.metrics)
    for name, value in sorted(held.items(), reverse=True):
        if hasattr(type(value), "_flatten_layers"):
            _places(value, f"{path}{name}/", found)
        elif isinstance(value, (list, tuple, dict)):
            items = value.values() if isinstance(value, dict) else value
            kinds: list[str] = []
            for item in items:
                if not hasattr(type(item), "_flatten_layers") or id(item) in found:
                    continue
                kind = snake_case(type(item).__name__)
                suffix = f"_{kinds.count(kind)}" * (kind in kinds)
                kinds.append(kind)
                _places(item, f"{path}{name}/{kind}{suffix}/", found)
    return found


def _optimizer_state(model: Model) -> dict[str, Any]:
    state_variables = getattr(model.optimizer, "variables", ())
    return {f"optimizer/vars/{i}": variable for i, variable in enumerate(state_variables)}


def _numbered_weights(model: Model, metrics: bool) -> dict[str, Any]:
    return {
        f"{path}vars/{i}": weight
        for path, layer in _places(model, "", {}).values()
        for i, weight in enumerate(layer._trainable_weights + layer._non_trainable_weights)
        if metrics or not layer._is_metric
    }


def save_weights(model: Model, filepath: Any, overwrite: bool, save_format: Any) -> None:
    path = os.fspath(filepath)
    if not model.built:
        raise ValueError(f"model {model.name} has no weights to save until it is built")

    def put_numbered(file: Any) -> None:
        for place, _ in _places(model, "", {}).values():
            file.require_group(f"{place}vars")
        weights = _numbered_weights(model, metrics=True) | _optimizer_state(model)
        file.update({key: state.get_value(weight) for key, weight in weights.items()})

    if path.endswith(".weights.h5"):
        _write_hdf5(path, overwrite, put_numbered)
    elif _is_hdf5(path, save_format):
        _write_hdf5(path, overwrite, lambda file: _put_layers(file, model))
    elif not overwrite and gfile.exists(f"{path}.index"):
        raise FileExistsError(f"{path} exists, and overwrite is false")
    else:
        with state.default_session():
            save_object(model, path)


def load_weights(model: Model, filepath: Any, skip_mismatch: bool, by_name: bool) -> Any:
    path = os.fspath(filepath)
    if skip_mismatch and not by_name:
        raise ValueError("skip_mismatch needs by_name")
    if gfile.exists(f"{path}/variables/variables.index"):
        path += "/variables/variables"
    if gfile.exists(f"{path}.index") or not (_is_hdf5(path) or gfile.exists(path)):
        if by_name:
            raise ValueError(
                "by_name is for HDF5 files: a checkpoint follows the model's structure"
            )
        with state.default_session():
            status = restore_object(model, path)
            if not state.eager_outside_functions():
                status.run_restore_ops()
        return status
    if not model.built:
        raise ValueError("HDF5 weights need a model that is built: call it, or its build, first")
    with _open_hdf5(path) as file:
        group = file.get("model_weights", file)
        if "layer_names" in group.attrs or "layer_names0" in group.attrs:
            _take_layers(group, model, by_name, skip_mismatch)
            return None
        weights, optimizer = _numbered_weights(model, metrics=False), _optimizer_state(model)
        # As in Keras, an optimiser that has yet to make its state starts afresh.
        if len(file.get("optimizer/vars", ())) == len(optimizer):
            weights |= optimizer
        if missing := [key for key in weights if key not in file]:
            raise ValueError(f"{path} has nothing for {weights[missing[0]].name}, at {missing[0]}")
        state.set_all(path, list(weights.values()), [np.asarray(file[key]) for key in weights])
    return None


def _json(config: Any, **kwargs: Any) -> str:
    def refuse(item: Any) -> Any:
        raise NotImplementedError(
            f"{item!r} cannot be written in a model's config; save the weights instead, or make "
            "it a Layer subclass with a get_config"
        )

    return json.dumps(config, default=refuse, **kwargs)


def to_json(model: Model, **kwargs: Any) -> str:
    return _json(
        {**serialize(model), "keras_version": VERSIONS[2], "backend": "tensorflow"}, **kwargs
    )


@export("keras.models.model_from_config")
def model_from_config(config: dict[str, Any], custom_objects: Any = None) -> Any:
    return deserialize("layers", config, custom_objects)


@export("keras.models.model_from_json")
def model_from_json(json_string: str, custom_objects: Any = None) -> Any:
    def untagged(item: dict[str, Any]) -> Any:
        return tuple(item["items"]) if item.get("class_name") == "__tuple__" else item

    return model_from_config(json.loads(json_string, object_hook=untagged), custom_objects)


@export("keras.models.clone_model")
def clone_model(model: Model) -> Any:
    """A model of new layers like its own, with new weights."""
    own = {type(layer).__name__: type(layer) for layer in model._flatten_layers()}
    return model_from_config(serialize(model), {**own, "InputLayer": InputLayer})


@export("keras.models.save_model", "keras.saving.save_model")
def save_model(
    model: Model,
    filepath: Any,
    overwrite: bool = True,
    save_format: str | None = None,
    include_optimizer: bool = True,
) -> None:
    path = os.fspath(filepath)
    check_can_save(model, path, False, save_format)

    def fill(file: Any) -> None:
        file.attrs.update(backend="tensorflow", keras_version=VERSIONS[2])
        file.attrs["model_config"] = _json(serialize(model))
        _put_layers(file.create_group("model_weights"), model)
        if include_optimizer and hasattr(model.optimizer, "_kind"):
            optimizer = serialize(model.optimizer)
            optimizer["config"]["is_legacy_optimizer"] = model.optimizer._legacy
            training = {**serialize(vars(model._compile_arguments)), "optimizer_config": optimizer}
            file.attrs["training_config"] = _json(training)
            _put(file.create_group("optimizer_weights"), model.optimizer.variables)

    _write_hdf5(path, overwrite, fill)


def _compile_as(model: Model, config: dict[str, Any]) -> None:
    def revived(area: str, item: Any) -> Any:
        if isinstance(item, dict) and "class_name" in item:
            own = item["config"]
            if item["class_name"] == "MeanMetricWrapper" and isinstance(own.get("fn"), dict):
                own["fn"] = revived(area, own["fn"])
            return deserialize(area, item)
        if isinstance(item, dict):
            return {key: revived(area, x) for key, x in item.items()}
        if isinstance(item, list):
            return [revived(area, x) for x in item]
        return get_custom_objects().get(item, item)

    model.compile(
        optimizers.get(config["optimizer_config"]),
        revived("losses", config["loss"]),
        revived("metrics", config.get("metrics")),
        config.get("loss_weights"),
        revived("metrics", config.get("weighted_metrics")),
    )


@export("keras.models.load_model", "keras.saving.load_model")
def load_model(filepath: Any, custom_objects: Any = None, compile: bool = True) -> Any:
    path = os.fspath(filepath)
    if gfile.isdir(path) or path.endswith(".keras"):
        raise NotImplementedError(
            f"{path}: a whole model can be loaded only from HDF5; build the model and use "
            "load_weights, which also reads a SavedModel's folder"
        )
    with _open_hdf5(path) as file, custom_object_scope(custom_objects):
        if "model_config" not in file.attrs:
            raise ValueError(f"{path} holds no model, but perhaps weights for load_weights")
        model = model_from_json(file.attrs["model_config"])
        _take_layers(file["model_weights"], model, False, False)
        if compile and "training_config" in file.attrs:
            _compile_as(model, json.loads(file.attrs["training_config"]))
            values = _take(file["optimizer_weights"]) if "optimizer_weights" in file else []
            if len(nest.flatten(values)) > 1:
                model.optimizer.build(model.trainable_variables)
                model.optimizer.set_weights(values)
    return model
