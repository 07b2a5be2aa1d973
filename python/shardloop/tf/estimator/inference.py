"""The part of an exported model that runs on the device, and its batching."""

import functools
from collections import namedtuple
from collections.abc import Callable, Sequence
from typing import Any, Self

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.estimator.export_outputs import (
    ClassificationOutput,
    ExportOutput,
    PredictOutput,
    RegressionOutput,
)
from shardloop.tf.estimator.exporting import ExportedGraph, export_graphs
from shardloop.tf.estimator.functions import call_by_name
from shardloop.tf.estimator.paths import ROOT
from shardloop.tf.estimator.specs import EstimatorSpec, ModeKeys, either_spec, scaffold_of
from shardloop.tf.framework import Tensor, convert_to_tensor, get_default_graph, nest
from shardloop.tf.saved_model.signatures import SERVING, TPU
from shardloop.tf.tpu.replication import rewrite

_MODULE = f"{ROOT}.tpu.tpu_estimator"
_BatchFields = namedtuple(
    "_BatchFields",
    "num_batch_threads max_batch_size batch_timeout_micros allowed_batch_sizes "
    "max_enqueued_batches",
)


@export(f"{_MODULE}.BatchConfig")
class BatchConfig(_BatchFields):
    def __new__(
        cls,
        num_batch_threads: int,
        max_batch_size: int | None,
        batch_timeout_micros: int,
        allowed_batch_sizes: Sequence[int] | None,
        max_enqueued_batches: int = 100,
    ) -> Self:
        return super().__new__(
            cls,
            num_batch_threads,
            max_batch_size,
            batch_timeout_micros,
            allowed_batch_sizes,
            max_enqueued_batches,
        )


@export(f"{_MODULE}.inference_on_tpu")
def inference_on_tpu(
    computation: Callable[..., Any],
    inputs_to_tpu: Sequence[Any],
    num_batch_threads: int,
    max_batch_size: int | None,
    batch_timeout_micros: int,
    allowed_batch_sizes: Sequence[int] | None = None,
    max_enqueued_batches: int = 100,
) -> list[Tensor]:
    """Runs `computation` on one core. With a `max_batch_size`, the concurrent runs of a session
    share one call of it."""
    graph = get_default_graph()
    inputs = [convert_to_tensor(x) for x in inputs_to_tpu]
    outer = _core.name_prefix(graph)

    def on_device(tensors: list[Tensor]) -> tuple[list[Tensor], list[Any]]:
        # The variables must get the names that they had in training.
        with graph.name_scope(outer or None):
            return nest.flatten(rewrite(computation, tensors)), []

    if not max_batch_size:
        return on_device(inputs)[0]
    with graph.name_scope("batch"):
        return _core.batch_function(
            graph,
            on_device,
            inputs,
            num_batch_threads,
            max_batch_size,
            batch_timeout_micros,
            list(allowed_batch_sizes or ()),
            max_enqueued_batches,
        )


@export(f"{_MODULE}._export_output_to_tensors")
def tensors_of(export_output: ExportOutput) -> list[Any]:
    if isinstance(export_output, ClassificationOutput):
        return [export_output.scores, export_output.classes]
    if isinstance(export_output, RegressionOutput):
        return [export_output.value]
    if isinstance(export_output, PredictOutput):
        return list(export_output.outputs.values())
    raise ValueError(f"{export_output!r} is not a classification, regression or prediction output")


@export(f"{_MODULE}._clone_export_output_with_tensors")
def with_tensors(export_output: ExportOutput, tensors: Sequence[Any]) -> ExportOutput:
    if len(tensors) != len(tensors_of(export_output)):
        raise ValueError(f"the output has {len(tensors_of(export_output))} tensors, not {tensors}")
    if isinstance(export_output, PredictOutput):
        return PredictOutput(dict(zip(export_output.outputs, tensors, strict=True)))
    if isinstance(export_output, ClassificationOutput):
        return ClassificationOutput(*tensors)
    return RegressionOutput(*tensors)


def spec_on_device(
    build: Callable[[Any, Any], Any], features: Any, labels: Any, batching: Any = None
) -> EstimatorSpec:
    """The spec that `build` gives on one core, with its tensors as the host sees them."""
    given = nest.flatten([features, labels], expand_composites=True)
    if batching and batching.max_batch_size and len(given) != len(nest.flatten([features, labels])):
        raise ValueError("sparse features cannot be batched; make them dense first")
    specs: list[Any] = []
    inner: dict[int, Tensor] = {}

    def computation(*tensors: Tensor) -> list[Tensor]:
        passed = iter(tensors)
        leaves = [next(passed) if isinstance(x, Tensor) else x for x in given]
        own = nest.pack_sequence_as([features, labels], leaves, expand_composites=True)
        spec = either_spec(build(*own))
        specs.append(spec)
        results = [spec.predictions, [tensors_of(out) for out in spec.export_outputs.values()]]
        inner.update({id(x): x for x in nest.flatten(results) if x is not None})
        return list(inner.values())

    inputs = [x for x in given if isinstance(x, Tensor)]
    outputs = inference_on_tpu(computation, inputs, *(batching or (1, None, 0)))
    outer, (spec,) = dict(zip(inner, outputs, strict=True)), specs
    outside = functools.partial(nest.map_structure, lambda x: outer.get(id(x)))
    return EstimatorSpec(
        ModeKeys.PREDICT,
        outside(spec.predictions),
        export_outputs={
            key: with_tensors(out, outside(tensors_of(out)))
            for key, out in spec.export_outputs.items()
        },
        scaffold=spec.scaffold
        if isinstance(spec, EstimatorSpec)
        else scaffold_of(spec.scaffold_fn),
    )


@export(f"{_MODULE}.model_fn_inference_on_tpu")
def model_fn_inference_on_tpu(
    model_fn: Any,
    features: Any,
    labels: Any = None,
    config: Any = None,
    params: Any = None,
    batch_config: BatchConfig | None = None,
) -> EstimatorSpec:
    def build(own_features: Any, own_labels: Any) -> Any:
        arguments = {"labels": own_labels, "params": params, "config": config}
        return call_by_name(model_fn, features=own_features, mode=ModeKeys.PREDICT, **arguments)

    return spec_on_device(build, features, labels, batch_config)


def device_graph(receive: Callable[[], Any], build: Callable[[Any, Any], Any]) -> ExportedGraph:
    """With the whole model on the device."""
    on_device = functools.partial(spec_on_device, build)
    return ExportedGraph([SERVING, TPU], ModeKeys.PREDICT, receive, on_device)


@export(f"{_MODULE}.export_estimator_savedmodel", "contrib.tpu.export_estimator_savedmodel")
def export_estimator_savedmodel(
    estimator: Any,
    export_dir_base: Any,
    serving_input_receiver_fn: Any,
    assets_extra: Any = None,
    as_text: bool = False,
    checkpoint_path: Any = None,
) -> bytes:
    """Exports a plain Estimator with both graphs, as a TPUEstimator would."""
    host = estimator._exported_graphs(ModeKeys.PREDICT, serving_input_receiver_fn)[0]
    graphs = [host, device_graph(host.receive, host.build)]
    return export_graphs(estimator, export_dir_base, graphs, assets_extra, as_text, checkpoint_path)
