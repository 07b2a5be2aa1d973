"""Estimator."""

import copy
import os
import tempfile
from collections import namedtuple
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, Self

from shardloop import _core
from shardloop.exports import export
from shardloop.hosts import on_first_host
from shardloop.settings import settings
from shardloop.tf.client.config import ConfigProto
from shardloop.tf.estimator.cluster import start_server
from shardloop.tf.estimator.exporting import EXPORT_TAG_MAP, ExportedGraph, export_graphs
from shardloop.tf.estimator.functions import call_by_name, check_model_fn, fn_args, with_items
from shardloop.tf.estimator.paths import ROOT
from shardloop.tf.estimator.run_config import RunConfig, TaskType, path_text
from shardloop.tf.estimator.specs import EstimatorSpec, ModeKeys
from shardloop.tf.estimator.stage import Stage
from shardloop.tf.framework import get_default_graph
from shardloop.tf.platform.logging import get_logger
from shardloop.tf.train import checkpoints
from shardloop.tf.train.hooks import step_count
from shardloop.tf.train.training_hooks import CheckpointSaverListener

if TYPE_CHECKING:
    from shardloop.tf.estimator.embedding import ShardedTables

# As C++ numbers them.
MODES = [ModeKeys.TRAIN, ModeKeys.EVAL, ModeKeys.PREDICT]

_WarmStartFields = namedtuple(
    "_WarmStartFields",
    "ckpt_to_initialize_from vars_to_warm_start var_name_to_vocab_info var_name_to_prev_var_name",
)


@export("estimator.WarmStartSettings")
class WarmStartSettings(_WarmStartFields):
    """The arguments of `tf.train.warm_start`."""

    def __new__(
        cls,
        ckpt_to_initialize_from: Any,
        vars_to_warm_start: Any = ".*",
        var_name_to_vocab_info: Any = None,
        var_name_to_prev_var_name: Any = None,
    ) -> Self:
        if not ckpt_to_initialize_from:
            raise ValueError("`ckpt_to_initialize_from` MUST be set in WarmStartSettings")
        return super().__new__(
            cls,
            ckpt_to_initialize_from,
            vars_to_warm_start,
            var_name_to_vocab_info or {},
            var_name_to_prev_var_name or {},
        )


def _warm_start_settings(given: Any) -> WarmStartSettings | None:
    if given is None or isinstance(given, WarmStartSettings):
        return given
    if not isinstance(given, (str, bytes, os.PathLike)):
        raise ValueError(f"warm_start_from must be a path or WarmStartSettings, not {given!r}")
    saved_model = os.path.join(path_text(given), "variables", "variables")
    return WarmStartSettings(
        saved_model if checkpoints.checkpoint_exists(saved_model) else path_text(given)
    )


def _completed_config(config: Any, model_dir: Any) -> RunConfig:
    config = RunConfig() if config is None else config
    if not isinstance(config, RunConfig):
        raise ValueError(f"config must be an instance of `RunConfig`, not {config!r}")
    model_dir = path_text(model_dir)
    if model_dir and config.model_dir not in (None, model_dir):
        raise ValueError(
            "`model_dir` are set both in constructor and `RunConfig`, but with different values: "
            f"'{model_dir}' and '{config.model_dir}'"
        )
    model_dir = model_dir or config.model_dir
    if not model_dir:
        model_dir = on_first_host(tempfile.mkdtemp)()
        get_logger().warning("Using temporary folder as model directory: %s", model_dir)
    session_config = config.session_config or ConfigProto(allow_soft_placement=True)
    return config.replace(model_dir=model_dir, session_config=session_config)


@export(f"{ROOT}.estimator._load_global_step_from_checkpoint_dir")
def load_global_step(checkpoint_dir: Any) -> int:
    return _core.saved_global_step(path_text(checkpoint_dir))


@export("python.training.evaluation._get_or_create_eval_step")
def get_or_create_eval_step() -> Any:
    return _core.eval_step(get_default_graph())


def _examples(batch: Any) -> Iterator[Any]:
    if not isinstance(batch, dict):
        yield from batch
        return
    lengths = {key: len(value) for key, value in batch.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"Batch length of predictions should be same, but they are {lengths}")
    for row in zip(*batch.values(), strict=True):
        yield dict(zip(batch, row, strict=True))


@export("estimator.Estimator", f"{ROOT}.estimator.EstimatorV2")
class Estimator:
    """Each call builds a new graph with `model_fn`, and restores the latest checkpoint."""

    # For training, evaluation and prediction. Only a TPUEstimator has any.
    _batch_sizes: Sequence[int | None] = (None, None, None)

    def __init__(
        self,
        model_fn: Any,
        model_dir: Any = None,
        config: Any = None,
        params: Any = None,
        warm_start_from: Any = None,
    ) -> None:
        check_model_fn(model_fn, params)
        self._model_fn = model_fn
        self._params: Any = copy.deepcopy({} if params is None else params)
        self._warm_start_settings = _warm_start_settings(warm_start_from)
        self._config = _completed_config(config, model_dir)
        self._model_dir: str = self._config.model_dir

    @property
    def model_dir(self) -> str:
        return self._model_dir

    @property
    def config(self) -> Any:
        return copy.deepcopy(self._config)

    @property
    def params(self) -> Any:
        return copy.deepcopy(self._params)

    @property
    def model_fn(self) -> Callable[..., EstimatorSpec]:
        """With the params bound."""
        return lambda features, labels, mode, config: self._call_model_fn(
            features, labels, mode, config
        )

    def latest_checkpoint(self) -> str | None:
        return checkpoints.latest_checkpoint(self._model_dir)

    def eval_dir(self, name: str | None = None) -> str:
        return _core.evaluation_folder(self._model_dir, name or "")

    def _trained(self) -> str:
        if checkpoint := self.latest_checkpoint():
            return checkpoint
        raise ValueError(f"Could not find trained model in model_dir: {self._model_dir}.")

    def get_variable_names(self) -> list[str]:
        return [name for name, _ in checkpoints.list_variables(self._trained())]

    def get_variable_value(self, name: str) -> Any:
        return checkpoints.load_variable(self._trained(), name)

    def train(
        self,
        input_fn: Any,
        hooks: Any = None,
        steps: Any = None,
        max_steps: Any = None,
        saving_listeners: Any = None,
    ) -> Self:
        listeners = list(saving_listeners or ())
        if not all(isinstance(listener, CheckpointSaverListener) for listener in listeners):
            raise TypeError(f"saving_listeners must be CheckpointSaverListeners: {listeners!r}")
        options, plan = self._plan(ModeKeys.TRAIN)
        steps, max_steps = self._count(plan, steps), self._count(plan, max_steps)
        if not _core.training_already_done(options, plan, steps, max_steps):
            start_server(self._config)
            stage = Stage(self, ModeKeys.TRAIN, plan, input_fn, hooks, listeners)
            with stage.entered(), closing(_core.EstimatorJob(stage, options, plan, "")) as job:
                job.train(steps, max_steps)
        return self

    def evaluate(
        self,
        input_fn: Any,
        steps: Any = None,
        hooks: Any = None,
        checkpoint_path: Any = None,
        name: str | None = None,
    ) -> dict[str, Any]:
        options, plan = self._plan(ModeKeys.EVAL)
        steps, checkpoint = self._count(plan, steps), path_text(checkpoint_path or "")
        _core.check_steps(plan, steps, None)
        stage = Stage(self, ModeKeys.EVAL, plan, input_fn, hooks)
        with stage.entered(), closing(_core.EstimatorJob(stage, options, plan, checkpoint)) as job:
            results = job.evaluate(steps, name or "")
        # It comes last when they are printed.
        results["global_step"] = results.pop("global_step")
        return results

    def predict(
        self,
        input_fn: Any,
        predict_keys: Any = None,
        hooks: Any = None,
        checkpoint_path: Any = None,
        yield_single_examples: bool = True,
    ) -> Iterator[Any]:
        """Does nothing until it is first advanced."""
        options, plan = self._plan(ModeKeys.PREDICT)
        stage = Stage(self, ModeKeys.PREDICT, plan, input_fn, hooks, predict_keys=predict_keys)
        with stage.entered():
            job = _core.EstimatorJob(stage, options, plan, path_text(checkpoint_path or ""))
        with closing(job):
            while True:
                # The graph is not the default one while the caller has control.
                with stage.entered():
                    flat = job.predict()
                if flat is None:
                    return
                keys = stage.prediction_keys
                batch = flat[""] if keys is None else {key: flat[str(key)] for key in keys}
                yield from _examples(batch) if yield_single_examples else [batch]

    def export_saved_model(
        self,
        export_dir_base: Any,
        serving_input_receiver_fn: Any,
        assets_extra: Any = None,
        as_text: bool = False,
        checkpoint_path: Any = None,
        experimental_mode: str = ModeKeys.PREDICT,
    ) -> bytes:
        """Gives the new folder, which is named for the time and appears whole or not at all."""
        if not serving_input_receiver_fn:
            raise ValueError("An input_receiver_fn must be defined.")
        receivers = {experimental_mode: serving_input_receiver_fn}
        return self.experimental_export_all_saved_models(
            export_dir_base, receivers, assets_extra, as_text, checkpoint_path
        )

    def export_savedmodel(
        self,
        export_dir_base: Any,
        serving_input_receiver_fn: Any,
        assets_extra: Any = None,
        as_text: bool = False,
        checkpoint_path: Any = None,
        strip_default_attrs: bool = False,
    ) -> bytes:
        return self.export_saved_model(
            export_dir_base, serving_input_receiver_fn, assets_extra, as_text, checkpoint_path
        )

    def experimental_export_all_saved_models(
        self,
        export_dir_base: Any,
        input_receiver_fn_map: Any,
        assets_extra: Any = None,
        as_text: bool = False,
        checkpoint_path: Any = None,
    ) -> bytes:
        """With a graph for each mode that has a receiver."""
        graphs = [
            graph
            for mode in EXPORT_TAG_MAP
            if input_receiver_fn_map.get(mode)
            for graph in self._exported_graphs(mode, input_receiver_fn_map[mode])
        ]
        if not graphs:
            raise ValueError(f"No valid modes for exporting found: {list(input_receiver_fn_map)}")
        return export_graphs(self, export_dir_base, graphs, assets_extra, as_text, checkpoint_path)

    # What TPUEstimator overrides.

    def _exported_graphs(self, mode: str, receive: Any) -> list[ExportedGraph]:
        def build(features: Any, labels: Any) -> EstimatorSpec:
            return self._call_model_fn(features, labels, mode, self.config)

        return [ExportedGraph(EXPORT_TAG_MAP[mode], mode, receive, build)]

    def _replica_options(self) -> _core.ReplicaOptions | None:
        return None

    def _options(self) -> _core.EstimatorOptions:
        return _core.EstimatorOptions(
            self._model_dir,
            settings.cores,
            step_count(self._config.save_summary_steps or 0) if self._config.is_chief else 0,
            step_count(self._config.log_step_count_steps or 0),
            *self._batch_sizes,
            self._replica_options(),
        )

    def _plan(self, mode: str) -> tuple[_core.EstimatorOptions, _core.ShardPlan]:
        config = self._config
        strategy = config.train_distribute if mode == ModeKeys.TRAIN else config.eval_distribute
        if config.experimental_distribute or (strategy and mode != ModeKeys.PREDICT):
            raise NotImplementedError("an Estimator takes no strategy; TPUEstimator has replicas")
        if mode == ModeKeys.TRAIN:
            if config.task_type in (TaskType.EVALUATOR, TaskType.PS):
                raise ValueError(f"a task of type {config.task_type} does not train")
            if config.num_worker_replicas > 1 and not (config.num_ps_replicas or config.device_fn):
                raise ValueError('TF_CONFIG has several workers, so it needs a "ps" job too')
        options = self._options()
        return options, _core.plan_shards(options, MODES.index(mode))

    def _count(self, plan: _core.ShardPlan, steps: Any) -> int | None:
        return None if steps is None else step_count(steps)

    def _input_params(self, plan: _core.ShardPlan, call: tuple[int, int, int]) -> dict[str, Any]:
        return {}

    def _input_layout(self, features: Any, labels: Any) -> tuple[list[list[int]], list[int]]:
        """For replicas: the partitions and the batch axis of each tensor."""
        return [], []

    def _sharded_tables(self, plan: _core.ShardPlan) -> "ShardedTables | None":
        return None

    def _call_input_fn(self, input_fn: Any, mode: str, **more_params: Any) -> Any:
        params = with_items(self.params, more_params)
        return call_by_name(input_fn, mode=mode, params=params, config=self.config)

    def _build_model(self, features: Any, labels: Any, mode: str, plan: _core.ShardPlan) -> Any:
        return self._call_model_fn(features, labels, mode, self.config)

    def _call_model_fn(
        self, features: Any, labels: Any, mode: str, config: Any, **more_params: Any
    ) -> EstimatorSpec:
        """Builds the model in the default graph, without replicas."""
        spec = self._user_spec(features, labels, mode, config, **more_params)
        if not isinstance(spec, EstimatorSpec):
            raise ValueError(f"model_fn should return an EstimatorSpec, not {type(spec).__name__}")
        return spec

    def _user_spec(
        self, features: Any, labels: Any, mode: str, config: Any, **more_params: Any
    ) -> Any:
        """Whatever `model_fn` returns."""
        if labels is not None and "labels" not in fn_args(self._model_fn):
            raise ValueError("model_fn does not take labels, but input_fn returns labels.")
        params = with_items(self.params, more_params)
        return call_by_name(
            self._model_fn,
            features=features,
            labels=labels,
            mode=mode,
            params=params,
            config=config,
        )
