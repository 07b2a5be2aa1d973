"""The constants of SavedModels, and the functions that make and check signatures."""

from collections.abc import Callable, Mapping
from typing import Any

from shardloop.exports import export, mirror
from shardloop.tf import protos
from shardloop.tf.framework import (
    Graph,
    Operation,
    SparseTensor,
    Tensor,
    Variable,
    dtypes,
    get_default_graph,
)

SERVING, TRAINING, EVAL, TPU = "serve", "train", "eval", "tpu"
DEFAULT_KEY = "serving_default"
PREDICT, CLASSIFY, REGRESS = (f"tensorflow/serving/{m}" for m in ["predict", "classify", "regress"])
SUPERVISED_TRAIN, SUPERVISED_EVAL = "tensorflow/supervised/training", "tensorflow/supervised/eval"
MAIN_OP_KEY, TRAIN_OP_KEY = "saved_model_main_op", "saved_model_train_op"

_CONSTANTS: dict[str, dict[str, Any]] = {
    "tag_constants": {
        "SERVING": SERVING,
        "TRAINING": TRAINING,
        "EVAL": EVAL,
        "GPU": "gpu",
        "TPU": TPU,
    },
    "signature_constants": {
        "DEFAULT_SERVING_SIGNATURE_DEF_KEY": DEFAULT_KEY,
        "DEFAULT_TRAIN_SIGNATURE_DEF_KEY": "train",
        "DEFAULT_EVAL_SIGNATURE_DEF_KEY": "eval",
        "CLASSIFY_INPUTS": "inputs",
        "CLASSIFY_METHOD_NAME": CLASSIFY,
        "CLASSIFY_OUTPUT_CLASSES": "classes",
        "CLASSIFY_OUTPUT_SCORES": "scores",
        "PREDICT_INPUTS": "inputs",
        "PREDICT_METHOD_NAME": PREDICT,
        "PREDICT_OUTPUTS": "outputs",
        "REGRESS_INPUTS": "inputs",
        "REGRESS_METHOD_NAME": REGRESS,
        "REGRESS_OUTPUTS": "outputs",
        "SUPERVISED_TRAIN_METHOD_NAME": SUPERVISED_TRAIN,
        "SUPERVISED_EVAL_METHOD_NAME": SUPERVISED_EVAL,
    },
    "constants": {
        "ASSETS_DIRECTORY": "assets",
        "ASSETS_KEY": "saved_model_assets",
        "EXTRA_ASSETS_DIRECTORY": "assets.extra",
        "LEGACY_INIT_OP_KEY": "legacy_init_op",
        "MAIN_OP_KEY": MAIN_OP_KEY,
        "SAVED_MODEL_FILENAME_PB": "saved_model.pb",
        "SAVED_MODEL_FILENAME_PBTXT": "saved_model.pbtxt",
        "SAVED_MODEL_SCHEMA_VERSION": 1,
        "TRAIN_OP_KEY": TRAIN_OP_KEY,
        "VARIABLES_DIRECTORY": "variables",
        "VARIABLES_FILENAME": "variables",
    },
}
for _module, _values in _CONSTANTS.items():
    for _name, _value in _values.items():
        export(v1=[f"saved_model.{_name}", f"saved_model.{_module}.{_name}"])(_value)
        if _name not in ("LEGACY_INIT_OP_KEY", "MAIN_OP_KEY"):
            export(v2=[f"saved_model.{_name}"])(_value)

for _module in [
    *_CONSTANTS,
    *["builder", "builder_impl", "loader", "loader_impl", "main_op", "utils", "utils_impl"],
    *["signature_def_utils", "signature_def_utils_impl", "simple_save"],
]:
    _public = f"saved_model.{_module.removesuffix('_impl')}"
    mirror(f"python.saved_model.{_module}", *[_public] * (_module != "simple_save"), "saved_model")


def spelled(module: str, name: str) -> Callable[[Any], Any]:
    """TensorFlow 1 has each of these in `saved_model`, and in a module below it."""
    return export(v1=[f"saved_model.{name}", f"saved_model.{module}.{name}"])


@spelled("utils", "build_tensor_info")
def build_tensor_info(tensor: Any) -> Any:
    if get_default_graph().is_eager and getattr(tensor, "is_eager", False):
        raise RuntimeError("`build_tensor_info` is not supported in eager execution.")
    if isinstance(tensor, Variable) or getattr(tensor, "_is_reference", False):
        tensor = tensor._as_graph_element()
    if not isinstance(tensor, (Tensor, SparseTensor)):
        raise TypeError(f"a signature holds tensors, not {tensor!r}")
    info = protos.message("TensorInfo")(
        dtype=tensor.dtype.as_datatype_enum, tensor_shape=tensor.shape.as_proto()
    )
    if isinstance(tensor, SparseTensor):
        info.coo_sparse.indices_tensor_name = tensor.indices.name
        info.coo_sparse.values_tensor_name = tensor.values.name
        info.coo_sparse.dense_shape_tensor_name = tensor.dense_shape.name
    else:
        info.name = tensor.name
    return info


@spelled("utils", "get_tensor_from_tensor_info")
def get_tensor_from_tensor_info(
    tensor_info: Any, graph: Graph | None = None, import_scope: str | None = None
) -> Tensor | SparseTensor:
    def find(name: str) -> Tensor:
        whole = f"{import_scope.removesuffix('/')}/{name}" if import_scope else name
        return (graph or get_default_graph()).get_tensor_by_name(whole)

    if tensor_info.HasField("coo_sparse"):
        parts = tensor_info.coo_sparse
        names = parts.indices_tensor_name, parts.values_tensor_name, parts.dense_shape_tensor_name
        return SparseTensor(*map(find, names))
    if not tensor_info.name:
        raise ValueError("the TensorInfo names neither a dense tensor nor a sparse one")
    return find(tensor_info.name)


@spelled("signature_def_utils", "build_signature_def")
def build_signature_def(inputs: Any = None, outputs: Any = None, method_name: Any = None) -> Any:
    return protos.message("SignatureDef")(inputs=inputs, outputs=outputs, method_name=method_name)


def signature_of(inputs: Mapping[str, Any], outputs: Mapping[str, Any], method: str) -> Any:
    """Leaves out the tensors that are None. An op is named, and has no type."""

    def info_of(item: Any) -> Any:
        if isinstance(item, Operation):
            return protos.message("TensorInfo")(name=item.name)
        return build_tensor_info(item)

    sides = [{k: info_of(x) for k, x in s.items() if x is not None} for s in (inputs, outputs)]
    return build_signature_def(*sides, method)


def _expect_examples(examples: Any, kind: str) -> None:
    if not isinstance(examples, Tensor) or examples.dtype != dtypes.string:
        raise ValueError(f"{kind} input examples must be a string Tensor, not {examples!r}")


@spelled("signature_def_utils", "predict_signature_def")
def predict_signature_def(inputs: Any, outputs: Any) -> Any:
    for name, tensors in [("inputs", inputs), ("outputs", outputs)]:
        if not tensors:
            raise ValueError(f"Prediction `{name}` cannot be None or empty.")
    return signature_of(inputs, outputs, PREDICT)


@spelled("signature_def_utils", "classification_signature_def")
def classification_signature_def(examples: Any, classes: Any, scores: Any) -> Any:
    _expect_examples(examples, "Classification")
    if classes is None and scores is None:
        raise ValueError("Classification `classes` and `scores` cannot both be None.")
    if classes is not None and classes.dtype != dtypes.string:
        raise ValueError(f"Classification classes must be a string Tensor, not {classes!r}")
    if scores is not None and scores.dtype != dtypes.float32:
        raise ValueError(f"Classification scores must be a float Tensor, not {scores!r}")
    return signature_of({"inputs": examples}, {"classes": classes, "scores": scores}, CLASSIFY)


@spelled("signature_def_utils", "regression_signature_def")
def regression_signature_def(examples: Any, predictions: Any) -> Any:
    _expect_examples(examples, "Regression")
    if predictions is None or predictions.dtype != dtypes.float32:
        raise ValueError(f"Regression output must be a float Tensor, not {predictions!r}")
    return signature_of({"inputs": examples}, {"outputs": predictions}, REGRESS)


@spelled("signature_def_utils", "is_valid_signature")
def is_valid_signature(signature_def: Any) -> bool:
    """Whether a server can offer it."""
    if signature_def is None or not signature_def.inputs or not signature_def.outputs:
        return False
    text, real = dtypes.string.as_datatype_enum, dtypes.float32.as_datatype_enum
    allowed = {CLASSIFY: {"classes": text, "scores": real}, REGRESS: {"outputs": real}}
    if signature_def.method_name not in allowed:
        return bool(signature_def.method_name == PREDICT)
    inputs = {key: info.dtype for key, info in signature_def.inputs.items()}
    outputs = {key: info.dtype for key, info in signature_def.outputs.items()}
    return (
        inputs == {"inputs": text} and outputs.items() <= allowed[signature_def.method_name].items()
    )
