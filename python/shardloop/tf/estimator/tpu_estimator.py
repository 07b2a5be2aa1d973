"""TPUEstimator."""

import enum
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.estimator.embedding import EmbeddingConfigSpec, ShardedTables
from shardloop.tf.estimator.estimator import MODES, Estimator
from shardloop.tf.estimator.exporting import ExportedGraph
from shardloop.tf.estimator.functions import fn_args, whole_number
from shardloop.tf.estimator.inference import device_graph
from shardloop.tf.estimator.paths import ROOT
from shardloop.tf.estimator.specs import (
    EstimatorSpec,
    ModeKeys,
    TPUEstimatorSpec,
    either_spec,
    tpu_spellings,
)
from shardloop.tf.estimator.tpu_config import InputPipelineConfig, RunConfig
from shardloop.tf.estimator.tpu_context import TPUContext
from shardloop.tf.framework import nest
from shardloop.tf.train.training_hooks import CheckpointSaverHook

_RESERVED_PARAMS = ["batch_size", "context"]

# Programs set it to choose how TensorFlow builds its infeed, which changes no result.
export(f"{ROOT}.tpu.tpu_estimator._WRAP_INPUT_FN_INTO_WHILE_LOOP")(False)


@export(f"{ROOT}.tpu.tpu_estimator.ExportSavedModelApiVersion")
class ExportSavedModelApiVersion(enum.Enum):
    V1 = 1
    V2 = 2


@export("contrib.tpu.AsyncCheckpointSaverHook")
class AsyncCheckpointSaverHook(CheckpointSaverHook):
    """Training waits for each save, so that a checkpoint holds the variables of a single step."""


def _expect_params(function: Any, name: str) -> None:
    if "params" not in fn_args(function):
        raise ValueError(
            f"{name} ({function}) does not include params argument, through which TPUEstimator "
            "passes params['batch_size']"
        )


def _keys(structure: Any) -> list[Any]:
    return sorted(structure) if isinstance(structure, dict) else []


def _partitions(tensors: Any, dims: Any, index: int, kind: str) -> list[list[int]]:
    """`dims` mirrors `tensors`, with a list of ways or None in place of each."""
    if tensors is None or dims is None:
        return [[] for _ in nest.present_leaves(tensors)]
    fault = f"TPUConfig.input_partition_dims[{index}] mismatched"
    if _keys(tensors) != _keys(dims):
        raise ValueError(f"{fault} {kind} keys. Expected {_keys(tensors)}, got {_keys(dims)}")
    try:
        flat = nest.flatten_up_to(tensors, dims, check_types=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{fault} the structure of {kind}s. {error}") from None
    return [[] if ways is None else [int(count) for count in ways] for ways in flat]


@tpu_spellings("TPUEstimator")
class TPUEstimator(Estimator):
    """With `use_tpu`, the model runs in loops on the replicas of the local system."""

    def __init__(
        self,
        model_fn: Any = None,
        model_dir: Any = None,
        config: Any = None,
        params: Any = None,
        use_tpu: bool = True,
        train_batch_size: Any = None,
        eval_batch_size: Any = None,
        predict_batch_size: Any = None,
        batch_axis: Any = None,
        eval_on_tpu: bool = True,
        export_to_tpu: bool = True,
        export_to_cpu: bool = True,
        warm_start_from: Any = None,
        embedding_config_spec: Any = None,
        export_saved_model_api_version: Any = ExportSavedModelApiVersion.V1,
    ) -> None:
        if not isinstance(config, RunConfig):
            raise ValueError("`config` must be provided with type `tpu_config.RunConfig`")
        if params is not None and any(key in params for key in _RESERVED_PARAMS):
            raise ValueError(f"{_RESERVED_PARAMS} are reserved keys, but params has one: {params}")
        # One that is only to evaluate or predict needs none. BERT's extract_features.py is such.
        if use_tpu and train_batch_size is eval_batch_size is predict_batch_size is None:
            raise ValueError("`train_batch_size` cannot be `None`")
        self._embedding_spec = embedding_config_spec
        sizes = {"train": train_batch_size, "eval": eval_batch_size, "predict": predict_batch_size}
        self._batch_sizes = [
            whole_number(size if use_tpu or size is None else int(size), f"{name}_batch_size")
            for name, size in sizes.items()
        ]
        self._use_tpu, self._eval_on_tpu, self._batch_axis = use_tpu, eval_on_tpu, batch_axis
        self._export_to_tpu, self._export_to_cpu = export_to_tpu, export_to_cpu
        self._export_version = ExportSavedModelApiVersion(export_saved_model_api_version)
        super().__init__(model_fn, model_dir, config, params, warm_start_from)
        options = self._options()
        if embedding_config_spec is not None:
            self._check_embedding_spec(options)

    def _check_embedding_spec(self, options: _core.EstimatorOptions) -> None:
        spec = self._embedding_spec
        if not isinstance(spec, EmbeddingConfigSpec):
            raise TypeError(f"embedding_config_spec must be an EmbeddingConfigSpec, not {spec!r}")
        if spec.partition_strategy == "mod" and not (self._use_tpu and self._eval_on_tpu):
            raise ValueError("Mod sharding of embedding tables not supported on CPU.")
        # Whether the replicas could have any tables.
        _core.set_embeddings(options, [], [], None)

    def _sharded_tables(self, plan: _core.ShardPlan) -> ShardedTables | None:
        spec = self._embedding_spec
        return ShardedTables(spec) if plan.replicated and spec is not None else None

    def _plan(self, mode: str) -> tuple[_core.EstimatorOptions, _core.ShardPlan]:
        options, plan = super()._plan(mode)
        if tables := self._sharded_tables(plan):
            tables.add_to(options, training=mode == ModeKeys.TRAIN)
        return options, plan

    def _exported_graphs(self, mode: str, receive: Any) -> list[ExportedGraph]:
        if not (self._export_to_cpu or self._export_to_tpu):
            raise ValueError("One of export_to_cpu and export_to_tpu must be true.")
        graphs = super()._exported_graphs(mode, receive) if self._export_to_cpu else []
        if not self._export_to_tpu or mode != ModeKeys.PREDICT:
            return graphs

        def whole(features: Any, labels: Any) -> Any:
            return self._user_spec(features, labels, mode, self.config, use_tpu=False)

        def own_choice(features: Any, labels: Any) -> EstimatorSpec:
            return self._call_model_fn(features, labels, mode, self.config, use_tpu=True)

        graph = device_graph(receive, whole)
        if self._export_version is ExportSavedModelApiVersion.V2:
            graph = graph._replace(build=own_choice)
        return [*graphs, graph]

    def _replica_options(self) -> _core.ReplicaOptions | None:
        return self._config.tpu_config._options(self._eval_on_tpu) if self._use_tpu else None

    def _count(self, plan: _core.ShardPlan, steps: Any) -> int | None:
        return super()._count(plan, whole_number(steps, "steps") if plan.replicated else steps)

    def _sized_params(self, plan: _core.ShardPlan, size: int | None, call: Any) -> dict[str, Any]:
        params: dict[str, Any] = {} if size is None else {"batch_size": size}
        if plan.replicated:
            params["context"] = TPUContext(self._config, plan, call)
        return params

    def _input_params(self, plan: _core.ShardPlan, call: tuple[int, int, int]) -> dict[str, Any]:
        outside_training = self._config.tpu_config.eval_training_input_configuration
        sliced = (
            MODES[plan.mode] != ModeKeys.TRAIN and outside_training == InputPipelineConfig.SLICED
        )
        if sliced and not plan.replicated:
            raise ValueError("SLICED mode only works on use_tpu = True.")
        return self._sized_params(plan, plan.input_batch, call)

    def _input_layout(self, features: Any, labels: Any) -> tuple[list[list[int]], list[int]]:
        dims = dict(enumerate(self._config.tpu_config.input_partition_dims or []))
        partitions = _partitions(features, dims.get(0), 0, "feature")
        partitions += _partitions(labels, dims.get(1), 1, "label")
        axes = nest.flatten(self._batch_axis)
        return partitions, [int(axis) for axis in axes if axis is not None]

    def _call_input_fn(self, input_fn: Any, mode: str, **more_params: Any) -> Any:
        _expect_params(input_fn, "input_fn")
        return super()._call_input_fn(input_fn, mode, **more_params)

    def _build_model(self, features: Any, labels: Any, mode: str, plan: _core.ShardPlan) -> Any:
        params = self._sized_params(plan, plan.model_batch, None) | {"use_tpu": plan.replicated}
        spec = self._user_spec(features, labels, mode, self.config, **params)
        if not plan.replicated:
            return spec
        if isinstance(spec, EstimatorSpec):
            if mode != ModeKeys.TRAIN:
                activity = "evaluation" if mode == ModeKeys.EVAL else "prediction"
                raise RuntimeError(
                    f"the spec of TPU {activity} must have type`TPUEstimatorSpec`, and no other"
                )
            if spec.training_chief_hooks:
                raise ValueError(
                    "training_chief_hooks returned by EstimatorSpec is not supported in "
                    "TPUEstimator; use training_hooks"
                )
        if mode == ModeKeys.PREDICT and not isinstance(spec.predictions, dict):
            raise TypeError("TPUEstimatorSpec.predictions must be dict of Tensors.")
        return spec

    def _call_model_fn(
        self, features: Any, labels: Any, mode: str, config: Any, **more_params: Any
    ) -> EstimatorSpec:
        """There is no `batch_size`, and `use_tpu` is false, unless `more_params` has them."""
        spec = self._user_spec(features, labels, mode, config, **{"use_tpu": False, **more_params})
        return spec.as_estimator_spec() if isinstance(spec, TPUEstimatorSpec) else spec

    def _user_spec(
        self, features: Any, labels: Any, mode: str, config: Any, **more_params: Any
    ) -> EstimatorSpec | TPUEstimatorSpec:
        _expect_params(self._model_fn, "model_fn")
        return either_spec(super()._user_spec(features, labels, mode, config, **more_params))
