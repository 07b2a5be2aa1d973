"""The modules in which TensorFlow defines the estimator's names."""

from shardloop.exports import Package, export, mirror

ROOT = "tensorflow_estimator.python.estimator"

_TARGETS = {
    "estimator": "estimator",
    "estimator_lib": "estimator",
    "exporter": "estimator",
    "mode_keys": "estimator",
    "model_fn": "estimator",
    "run_config": "estimator",
    "training": "estimator",
    "export.export": "estimator.export",
    "export.export_lib": "estimator.export",
    "export.export_output": "estimator.export",
    "inputs.inputs": "estimator.inputs",
    "inputs.numpy_io": "estimator.inputs",
    "tpu.tpu_config": "contrib.tpu",
    "tpu.tpu_context": "contrib.tpu",
    "tpu.tpu_estimator": "contrib.tpu",
    "tpu.util": "contrib.tpu",
}
for _module, _target in _TARGETS.items():
    mirror(f"{ROOT}.{_module}", _target)
    # Where TensorFlow 1 had them.
    _old = "contrib.tpu.python" if _module.startswith("tpu.") else "python.estimator"
    mirror(f"{_old}.{_module}", f"{ROOT}.{_module}")
mirror("contrib.tpu.python.tpu.async_checkpoint", "contrib.tpu")
mirror("python.tpu.async_checkpoint", "contrib.tpu")

export(f"{ROOT}.util.tf_keras")(Package(2, "keras"))
mirror(f"{ROOT}.util.tf_keras_v1", "keras")
mirror(f"{ROOT}.util.tf_keras_v1.__internal__.legacy.layers", "layers")
