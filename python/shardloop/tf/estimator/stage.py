"""What C++ calls during one train, evaluate or predict: see `train/estimator/stage.h`."""

import functools
import logging
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any

from shardloop import _core
from shardloop.settings import settings
from shardloop.tf.data.arguments import use_seeds_of_call
from shardloop.tf.data.dataset import Dataset
from shardloop.tf.data.iterators import make_initializable_iterator
from shardloop.tf.estimator import specs
from shardloop.tf.estimator.cluster import device_function
from shardloop.tf.estimator.specs import EstimatorSpec, ModeKeys
from shardloop.tf.framework import (
    Graph,
    GraphKeys,
    Operation,
    Tensor,
    Variable,
    constant,
    convert_to_tensor,
    nest,
)
from shardloop.tf.framework.control_flow import group, with_dependencies
from shardloop.tf.framework.errors import OutOfRangeError
from shardloop.tf.framework.graph import as_operation
from shardloop.tf.platform.logging import get_logger
from shardloop.tf.train.hooks import SessionRunArgs
from shardloop.tf.train.monitored_session import Connection, HookAdapter
from shardloop.tf.train.saver import Saver
from shardloop.tf.train.scaffold import ChiefSessionCreator, Scaffold, WorkerSessionCreator
from shardloop.tf.train.training_hooks import CheckpointSaverHook, SummarySaverHook
from shardloop.tf.train.warm_start import warm_start

if TYPE_CHECKING:
    from shardloop.tf.estimator.estimator import Estimator

_GRACE_SECS = 120
_HOOK_FIELDS = {
    ModeKeys.TRAIN: "training_hooks",
    ModeKeys.EVAL: "evaluation_hooks",
    ModeKeys.PREDICT: "prediction_hooks",
}
HostCall = tuple[Callable[[list[Tensor]], Any], list[Tensor]]


def _features_and_labels(result: Any) -> tuple[Any, Any]:
    if not isinstance(result, (list, tuple)):
        return result, None
    if len(result) != 2:
        raise ValueError("input_fn should return (features, labels) as a len 2 tuple.")
    return result[0], result[1]


def _held_tensors(graph: Graph, value: Any, depth: int = 4) -> Iterator[Tensor]:
    """The graph's tensors that `value` holds or names."""
    if isinstance(value, str):
        with suppress(KeyError, ValueError):
            yield graph.get_tensor_by_name(value if ":" in value else f"{value}:0")
    elif type(value) is Tensor and value.graph is graph:
        yield value
    elif depth > 0 and isinstance(value, (dict, list, tuple)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _held_tensors(graph, item, depth - 1)


def _host_call(call: Any, finish: Callable[[Any], Any]) -> HostCall:
    function, tensors = call

    def build(joined: list[Tensor]) -> Any:
        arguments = nest.pack_sequence_as(tensors, joined, expand_composites=True)
        return finish(specs.call_on_host(function, arguments))

    return build, [convert_to_tensor(x) for x in nest.flatten(tensors, expand_composites=True)]


def _flat_metrics(metrics: Any) -> list[tuple[str, Tensor, Tensor]]:
    return [
        (name, convert_to_tensor(value), with_dependencies([group(update)], constant(0)))
        for name, (value, update) in specs.checked_metrics(metrics).items()
    ]


def _flat_effects(fetches: Any) -> tuple[list[Tensor], list[Operation]]:
    return [], [group(nest.present_leaves(fetches))]


def _erase_bar(record: logging.LogRecord) -> bool:
    if _core.stderr_is_terminal():
        sys.stderr.write("\r\033[K")
    return True


class Stage:
    def __init__(
        self,
        estimator: "Estimator",
        mode: str,
        plan: _core.ShardPlan,
        input_fn: Any,
        hooks: Any,
        listeners: Iterable[Any] = (),
        predict_keys: Any = None,
    ) -> None:
        self._estimator, self._mode, self._plan, self._input_fn = estimator, mode, plan, input_fn
        self._config = estimator._config
        self._hooks = specs.checked_hooks(hooks)
        self._listeners, self._predict_keys = listeners, predict_keys
        self._scaffold = Scaffold()
        trains = mode == ModeKeys.TRAIN
        self.is_chief = self._config.is_chief or not trains
        self._device = device_function(self._config) if trains else None
        self._tables = estimator._sharded_tables(plan)
        self.graph = Graph()
        self.graph.seed = self._config.tf_random_seed
        self.needs_cross_replica_sum = not settings.control_flow_v2
        with self.graph.as_default():
            self._connection = Connection(self, _GRACE_SECS)
        self.hooks = self._adapted(self._hooks)

    def _adapted(self, hooks: Iterable[Any]) -> list[HookAdapter]:
        return [HookAdapter(hook, self._connection) for hook in hooks]

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Surrounds each call of the job."""
        # An object of its own, since calls nest.
        logger, erase = get_logger(), functools.partial(_erase_bar)
        logger.addFilter(erase)
        try:
            placed = self.graph.device(self._device) if self._device else nullcontext()
            with self.graph.as_default(), placed:
                yield
        finally:
            logger.removeFilter(erase)
        if self._connection.error is not None:
            raise self._connection.error

    # Building.

    def input(self, call: int, replicas_fed: int, host: int) -> tuple[Any, ...]:
        estimator, plan = self._estimator, self._plan
        params = estimator._input_params(plan, (call, replicas_fed, host))
        use_seeds_of_call(call)
        result = estimator._call_input_fn(self._input_fn, self._mode, **params)
        source = None
        if isinstance(result, Dataset):
            iterator = make_initializable_iterator(result)
            result, source = iterator.get_next(), (iterator.initializer, result._handle)
        self._batch = features, labels = _features_and_labels(result)
        if not plan.replicated:
            # The model gets them as they are, tensors or not.
            return [x for x in nest.present_leaves(result) if type(x) is Tensor], source, 0, [], []
        ids: list[Tensor] = []
        if self._tables is not None:
            rows = None if self._mode == ModeKeys.PREDICT else plan.input_batch
            features, ids = self._tables.take_ids(features, rows)
            self._batch = features, labels
        flat = [convert_to_tensor(x) for x in nest.present_leaves(self._batch)] + ids
        first_label = len(nest.present_leaves(features))
        return flat, source, first_label, *estimator._input_layout(features, labels)

    def model(self, batch: list[Tensor]) -> tuple[Any, ...]:
        features, labels = self._batch
        if self._plan.replicated:
            given = iter(batch)
            features, labels = nest.with_leaves(self._batch, given)
            if self._tables is not None:
                self._tables.give_activations(features, list(given))
        if self._mode == ModeKeys.PREDICT and not self._plan.replicated:
            labels = None
        spec = self._estimator._build_model(features, labels, self._mode, self._plan)
        hooks = getattr(spec, _HOOK_FIELDS[self._mode])
        if isinstance(spec, EstimatorSpec):
            self._scaffold, scaffold_fn, host_call = spec.scaffold, None, None
            metrics: Any = (lambda: spec.eval_metric_ops, [])
            if self._mode == ModeKeys.TRAIN and self.is_chief:
                self._hooks += spec.training_chief_hooks
                self.hooks[:0] = self._adapted(spec.training_chief_hooks)
        else:
            scaffold_fn, host_call, metrics = spec.scaffold_fn, spec.host_call, spec.eval_metrics
        self._hooks += hooks
        self._fetches = (
            spec.predictions if self._mode == ModeKeys.PREDICT else [spec.train_op, spec.loss]
        )
        held = [getattr(hook, "__dict__", None) for hook in self._hooks if self._plan.replicated]
        return (
            spec.loss,
            None if spec.train_op is None else as_operation(spec.train_op),
            _host_call(metrics, _flat_metrics) if metrics else None,
            self._chosen_predictions(spec.predictions) if self._mode == ModeKeys.PREDICT else [],
            _host_call(host_call, _flat_effects) if host_call and host_call[1] else None,
            lambda: self._finish_scaffold(scaffold_fn),
            self._adapted(hooks),
            list(_held_tensors(self.graph, held)),
        )

    def withdraw(self, variables: list[Variable]) -> None:
        for key in self.graph.get_all_collection_keys():
            items = self.graph.get_collection_ref(key)
            items[:] = [item for item in items if not any(item is v for v in variables)]

    def table_variable(self, table: str, suffix: str, initial: float) -> Variable:
        assert self._tables is not None
        return self._tables.variable(table, suffix, initial)

    def _chosen_predictions(self, predictions: Any) -> list[tuple[str, Tensor]]:
        self.prediction_keys: list[Any] | None = None
        if not isinstance(predictions, dict):
            if self._predict_keys:
                raise ValueError("predict_keys argument is not valid for non-dict predictions.")
            return [("", predictions)]
        keys = self._predict_keys
        self.prediction_keys = [key for key in predictions if not keys or key in keys]
        if keys and not self.prediction_keys:
            raise ValueError(
                f"Expected to run at least one output from {list(predictions)}, provided {keys}."
            )
        return [(str(key), convert_to_tensor(predictions[key])) for key in self.prediction_keys]

    def _finish_scaffold(self, scaffold_fn: Any) -> bool:
        """Says whether it has an init_fn."""
        if scaffold_fn:
            self._scaffold = specs.scaffold_of(scaffold_fn)
        for summary in self.graph.get_collection(GraphKeys.SUMMARIES):
            if _core.is_inside(summary.op):
                raise ValueError(
                    f"the summary {summary.name} is inside the replicas, from where it cannot be "
                    "written; send its tensor to a host_call, and use tf.contrib.summary there"
                )
        own = self._scaffold.local_init_op
        if self._mode == ModeKeys.EVAL and own is not None:
            # The metrics' variables are not the model's concern.
            self._scaffold.local_init_op = group(own, Scaffold.default_local_init_op())
        return self._scaffold.init_fn is not None

    def warm_start(self) -> None:
        if self._estimator._warm_start_settings:
            warm_start(*self._estimator._warm_start_settings)

    def saving_hooks(self) -> list[HookAdapter | None]:
        config, scaffold = self._config, self._scaffold
        if not (scaffold.saver or self.graph.get_collection(GraphKeys.SAVERS)):
            saver = Saver(
                max_to_keep=config.keep_checkpoint_max,
                keep_checkpoint_every_n_hours=config.keep_checkpoint_every_n_hours,
                defer_build=True,
                save_relative_paths=True,
            )
            self.graph.add_to_collection(GraphKeys.SAVERS, saver)
        checkpoints = summaries = None
        saving = next((hook for hook in self._hooks if isinstance(hook, CheckpointSaverHook)), None)
        if saving is None and (config.save_checkpoints_secs or config.save_checkpoints_steps):
            saving = checkpoints = CheckpointSaverHook(
                config.model_dir,
                save_secs=config.save_checkpoints_secs,
                save_steps=config.save_checkpoints_steps,
                scaffold=scaffold,
                save_graph_def=config.checkpoint_save_graph_def,
            )
        for listener in self._listeners:
            if saving is None:
                raise ValueError(
                    "There should be a CheckpointSaverHook to use saving_listeners: set "
                    "save_checkpoints_steps or save_checkpoints_secs"
                )
            if listener not in saving._listeners:
                saving._listeners.append(listener)
        collected = any(map(self.graph.get_collection, [GraphKeys.SUMMARIES, GraphKeys.SUMMARY_OP]))
        if config.save_summary_steps and (collected or scaffold.summary_op is not None):
            summaries = SummarySaverHook(
                config.save_summary_steps, output_dir=config.model_dir, scaffold=scaffold
            )
        hooks = checkpoints, summaries
        return [None if hook is None else HookAdapter(hook, self._connection) for hook in hooks]

    # Running.

    def owns_interrupt(self) -> bool:
        main = threading.current_thread() is threading.main_thread()
        return main and signal.getsignal(signal.SIGINT) is signal.default_int_handler

    def opener(self, folder: str, prefix: str) -> Any:
        self._source = folder or None, prefix or None
        return self._connection.open

    def create_session(self) -> Any:
        config = self._config
        master = config.evaluation_master if self._mode == ModeKeys.EVAL else config.master
        if not self.is_chief:
            patience = config.session_creation_timeout_secs
            worker = WorkerSessionCreator(self._scaffold, master, config.session_config, patience)
            return worker.create_session()
        creator = ChiefSessionCreator(self._scaffold, master, config.session_config, *self._source)
        return creator.create_session()

    def tell(self, line: str) -> None:
        """It is shown unless the program has set a level that hides it."""
        logger = get_logger()
        if logger.level != logging.NOTSET or logger.isEnabledFor(logging.INFO):
            logger.info("%s", line)
        elif logging.root.manager.disable < logging.INFO:
            logger.handle(logger.makeRecord(logger.name, logging.INFO, __file__, 0, line, (), None))

    def begin_run(self) -> None:
        if self._connection.coord.should_stop():
            self._connection.coord.raise_requested_exception()
            raise StopIteration
        self._connection.begin_run(SessionRunArgs(self._fetches))

    def ends_input(self, error: BaseException) -> bool:
        return isinstance(error, (OutOfRangeError, StopIteration))
