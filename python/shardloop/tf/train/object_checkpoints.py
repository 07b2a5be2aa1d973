"""Object-based checkpoints, whose keys are the paths of attributes that lead to each variable."""

import collections
import functools
import inspect
import math
import os
import posixpath
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from shardloop import _core
from shardloop.exports import export
from shardloop.hosts import host_index, on_first_host
from shardloop.tf import protos
from shardloop.tf.client.session import BaseSession
from shardloop.tf.framework import dtypes, init_scope
from shardloop.tf.framework.defaults import session_for
from shardloop.tf.framework.eager import executing_eagerly
from shardloop.tf.framework.errors import InvalidArgumentError
from shardloop.tf.framework.trackable import Trackable, children_of, is_trackable, waiting_restores
from shardloop.tf.framework.variables import EagerVariable, Variable, create_variable
from shardloop.tf.platform.logging import get_logger
from shardloop.tf.train.checkpoints import (
    STATE_FILE,
    CheckpointReader,
    checkpoint_exists,
    plain_saver,
)
from shardloop.tf.train.saver import OBJECT_GRAPH_KEY, engine_of

_VALUE = "VARIABLE_VALUE"


def _escaped(name: str) -> str:
    return name.replace(".", "..").replace("/", ".S")


def _slot(optimizer: Any, variable: Any, name: str) -> Any:
    try:
        return optimizer.get_slot(variable, name)
    except KeyError:
        return None


class _ObjectGraph:
    """All that can be reached from a root, breadth first, and then optimisers' slots."""

    def __init__(self, root: Any) -> None:
        self.message = protos.message("TrackableObjectGraph")()
        self.objects: list[Any] = []
        self._paths: list[str] = []
        self._numbers: dict[int, int] = {}
        self._number(root, "")
        if isinstance(root, Checkpoint) and root._root is not None:
            self._numbers[id(root._root)] = 0
        for number, parent in enumerate(self.objects):
            for name, child in children_of(parent).items():
                path = f"{self._paths[number]}/{_escaped(name)}" if number else _escaped(name)
                child_number = self._number(child, path)
                self.message.nodes[number].children.add(node_id=child_number, local_name=name)
        self._add_slots()
        self.variables: dict[str, Variable] = {}
        for node, item, path in zip(self.message.nodes, self.objects, self._paths, strict=True):
            if isinstance(item, Variable):
                key = f"{path}/.ATTRIBUTES/{_VALUE}"
                node.attributes.add(name=_VALUE, full_name=item.op.name, checkpoint_key=key)
                self.variables[key] = item
        self._mark_holders()

    def _number(self, item: Any, path: str) -> int:
        if id(item) not in self._numbers:
            self._numbers[id(item)] = len(self.objects)
            self.objects.append(item)
            self._paths.append(path)
            self.message.nodes.add()
        return self._numbers[id(item)]

    def _add_slots(self) -> None:
        reached = list(enumerate(self.objects))
        variables = [pair for pair in reached if isinstance(pair[1], Variable)]
        for own, optimizer in reached:
            for name in optimizer.get_slot_names() if hasattr(optimizer, "get_slot_names") else ():
                ending = f"/.OPTIMIZER_SLOT/{self._paths[own]}/{_escaped(name)}"
                for number, variable in variables:
                    if (slot := _slot(optimizer, variable, name)) is not None:
                        self.message.nodes[own].slot_variables.add(
                            original_variable_node_id=number,
                            slot_name=name,
                            slot_variable_node_id=self._number(slot, self._paths[number] + ending),
                        )

    def _mark_holders(self) -> None:
        """TensorFlow asks of each object whether any value lies under it."""
        nodes, parents = self.message.nodes, collections.defaultdict(list)
        for number, node in enumerate(nodes):
            node.has_checkpoint_values.value = False
            for child in node.children:
                parents[child.node_id].append(number)
        holders = [number for number, n in enumerate(nodes) if n.attributes or n.slot_variables]
        for number in holders:
            if not nodes[number].has_checkpoint_values.value:
                nodes[number].has_checkpoint_values.value = True
                holders.extend(parents[number])


def _session_of(variables: Any, session: Any = None) -> Any:
    """None, if all are eager."""
    graph = next((v.graph for v in variables if not isinstance(v, EagerVariable)), None)
    return graph and session_for(graph, session)


def save_object(root: Any, prefix: Any, record: bool = True, session: Any = None) -> str:
    """Saves all that `root` leads to. With `record`, as its folder's latest checkpoint."""
    objects = _ObjectGraph(root)
    engine = engine_of(_session_of(objects.variables.values(), session))
    extra = {OBJECT_GRAPH_KEY: np.array(objects.message.SerializeToString(), object)}
    state_file = STATE_FILE if record else ""
    return plain_saver(list(objects.variables.items())).save(
        engine, os.fsdecode(prefix), None, state_file, "meta", extra
    )


def _warn_of_unused(prefix: str, keys: set[str]) -> None:
    if keys:
        get_logger().warning(
            "%d values of the checkpoint %s were never restored, such as %s. If that is meant, "
            "call expect_partial() on what restore() returns.",
            *(len(keys), prefix, min(keys)),
        )


class _Restoration:
    """Matches objects with a checkpoint's, as they come to exist. It keeps no eager one alive."""

    def __init__(self, prefix: str) -> None:
        self.reader = CheckpointReader(prefix)
        self.by_name = not self.reader.has_tensor(OBJECT_GRAPH_KEY)
        stored = b"" if self.by_name else self.reader.get_tensor(OBJECT_GRAPH_KEY)
        self._nodes = protos.message("TrackableObjectGraph").FromString(stored).nodes
        self.unused = {
            attribute.checkpoint_key
            for node in self._nodes
            for attribute in node.attributes
            if attribute.name != "OBJECT_CONFIG_JSON"
        }
        self.warning = weakref.finalize(self, _warn_of_unused, prefix, self.unused)
        self.matched: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        # The eager variables that it has set, by identity, and the others, which await a run.
        self.restored: set[int] = set()
        self.in_graph: dict[str, Variable] = {}
        # For the id of each object that lacks something: it, and its number in the checkpoint.
        self._incomplete: dict[int, tuple[weakref.ref[Any], int]] = {}

    def start(self, root: Any) -> None:
        if self.by_name:
            named = {v.op.name: v for v in _ObjectGraph(root).variables.values()}
            self._assign({name: v for name, v in named.items() if self.reader.has_tensor(name)})
        elif self._nodes:
            inner = root._root if isinstance(root, Checkpoint) else None
            self._match([(root, 0), (inner, 0)] if isinstance(inner, Trackable) else [(root, 0)])
            if self._incomplete:
                waiting_restores.append(self.resume)

    def resume(self, changed: Any = None) -> bool:
        owners = list(self._incomplete) if changed is None else [id(changed)]
        entries = [self._incomplete[own] for own in owners if own in self._incomplete]
        self._match([(item, number) for weak, number in entries if (item := weak()) is not None])
        return bool(self._incomplete)

    def _match(self, starts: list[tuple[Any, int]]) -> None:
        found: dict[str, Variable] = {}
        seen = {number for _, number in starts}
        # A list or a dict is examined again through the object that holds it.
        pending = [(item, number, item, number) for item, number in starts]
        for item, _ in starts:
            self._incomplete.pop(id(item), None)
        optimizers = []
        for item, number, holder, holder_number in pending:
            if isinstance(item, Variable) or hasattr(item, "_trackable_children"):
                self.matched[number], holder, holder_number = item, item, number
            self._take(item, number, found)
            children = children_of(item)
            for reference in self._nodes[number].children:
                child, known = children.get(reference.local_name), reference.node_id
                if known in seen or known in self.matched or not 0 <= known < len(self._nodes):
                    continue
                if child is not None:
                    seen.add(known)
                    pending.append((child, known, holder, holder_number))
                elif self._holds_values(known):
                    self._wait_for(holder, holder_number)
            if self._nodes[number].slot_variables and hasattr(item, "get_slot"):
                optimizers.append((item, number))
        for optimizer, number in optimizers:
            self._match_slots(optimizer, number, found)
        self._assign(found)

    def _wait_for(self, item: Any, number: int) -> None:
        forget = functools.partial(self._incomplete.pop, id(item))
        self._incomplete[id(item)] = weakref.ref(item, forget), number

    def _holds_values(self, number: int) -> bool:
        node = self._nodes[number]
        return bool(node.has_checkpoint_values.value or not node.HasField("has_checkpoint_values"))

    def _match_slots(self, optimizer: Any, number: int, found: dict[str, Variable]) -> None:
        for reference in self._nodes[number].slot_variables:
            known = reference.slot_variable_node_id
            if known in self.matched or not 0 <= known < len(self._nodes):
                continue
            variable = self.matched.get(reference.original_variable_node_id)
            slot = None if variable is None else _slot(optimizer, variable, reference.slot_name)
            if slot is None:
                self._wait_for(optimizer, number)
            else:
                self.matched[known] = slot
                self._take(slot, known, found)

    def _take(self, item: Any, number: int, found: dict[str, Variable]) -> None:
        for attribute in self._nodes[number].attributes if isinstance(item, Variable) else ():
            if attribute.name == _VALUE and attribute.checkpoint_key in self.unused:
                found[attribute.checkpoint_key] = item

    def _assign(self, found: dict[str, Variable]) -> None:
        eager: dict[str, Any] = {k: v for k, v in found.items() if isinstance(v, EagerVariable)}
        self.restore(eager, None)
        self.restored.update(variable._datum.identity for variable in eager.values())
        self.in_graph.update({key: v for key, v in found.items() if key not in eager})
        self.unused.difference_update(found)

    def restore(self, variables: dict[str, Variable], session: Any) -> None:
        # A variable that has since come to be shared takes the first of its stored values.
        distinct = list({id(pair[1]): pair for pair in reversed(variables.items())}.values())
        try:
            if distinct:
                plain_saver(distinct).restore(engine_of(session), self.reader._reader)
        except InvalidArgumentError as error:
            self.warning.detach()
            raise ValueError(error.message) from None


class LoadStatus:
    """What a restore has matched so far. In a graph, `run_restore_ops` then sets the variables."""

    def __init__(self, root: Any, restoration: _Restoration | None) -> None:
        self._root, self._restoration = root, restoration

    def _current(self) -> _Restoration:
        if self._restoration is None:
            raise AssertionError("No checkpoint specified (save_path=None); nothing is restored.")
        self._restoration.resume()
        return self._restoration

    def _unmatched(self) -> Iterator[Variable]:
        restoration = self._restoration and self._current()
        restored = restoration.restored if restoration else set()
        waiting = {id(v) for v in restoration.in_graph.values()} if restoration else set()
        for v in _ObjectGraph(self._root).variables.values():
            if not (
                v._datum.identity in restored if isinstance(v, EagerVariable) else id(v) in waiting
            ):
                yield v

    def assert_consumed(self) -> Self:
        self.assert_existing_objects_matched()
        if unused := self._current().unused:
            raise AssertionError(f"Unresolved objects in checkpoint: {sorted(unused)}")
        return self

    def assert_existing_objects_matched(self) -> Self:
        # The counter is made by `restore` itself, whether or not the checkpoint has one.
        self._current()
        counter = getattr(self._root, "_save_counter", None)
        if names := [variable.name for variable in self._unmatched() if variable is not counter]:
            raise AssertionError(f"These were not bound to checkpointed values: {names}")
        return self

    def assert_nontrivial_match(self) -> Self:
        restoration = self._current()
        if len(restoration.matched) <= 1 and not (restoration.restored or restoration.in_graph):
            raise AssertionError("Nothing except the root object matched a checkpointed value.")
        return self

    def expect_partial(self) -> Self:
        if self._restoration is not None:
            self._restoration.warning.detach()
        return self

    def run_restore_ops(self, session: Any = None) -> None:
        restoration = self._current()
        found = restoration.in_graph
        restoration.restore(found, _session_of(found.values(), session))

    def initialize_or_restore(self, session: Any = None) -> None:
        if self._restoration is not None:
            self.run_restore_ops(session)
        if rest := [v for v in self._unmatched() if not isinstance(v, EagerVariable)]:
            _session_of(rest, session).run([variable.initializer for variable in rest])


def restore_object(root: Any, prefix: Any) -> LoadStatus:
    """Sets the eager variables that `root` leads to, and those that it is given later."""
    if prefix is None:
        return LoadStatus(root, None)
    prefix = os.fsdecode(prefix)
    if not checkpoint_exists(prefix):
        in_saved_model = posixpath.join(prefix, "variables", "variables")
        prefix = in_saved_model if checkpoint_exists(in_saved_model) else prefix
    restoration = _Restoration(prefix)
    restoration.start(root)
    return LoadStatus(root, restoration)


@export("train.CheckpointOptions")
class CheckpointOptions:
    """Saving is local and synchronous, whatever these say. The callbacks follow each write."""

    def __init__(
        self,
        experimental_io_device: Any = None,
        experimental_enable_async_checkpoint: bool = False,
        experimental_write_callbacks: list[Callable[..., Any]] | None = None,
        enable_async: bool = False,
    ) -> None:
        self.experimental_io_device = experimental_io_device
        self.enable_async = enable_async or experimental_enable_async_checkpoint
        self.experimental_write_callbacks = experimental_write_callbacks


def _options_and_session(first: Any, second: Any) -> tuple[Any, Any]:
    """TensorFlow 1 takes the session first."""
    swapped = isinstance(first, BaseSession) or isinstance(second, CheckpointOptions)
    return (second, first) if swapped else (first, second)


@export("train.Checkpoint")
class Checkpoint(Trackable):
    """Its keywords and attributes are saved. So are those of `root`, as if they were its own."""

    _UNTRACKED = frozenset({"_root", "_save_counter"})

    def __init__(self, root: Any = None, **kwargs: Any) -> None:
        self._root = root
        self._save_counter = None if root is None else children_of(root).get("save_counter")
        self._count_op: Any = None
        for name, value in sorted(kwargs.items()):
            if not is_trackable(value) and not isinstance(value, (list, tuple, dict)):
                raise ValueError(
                    f"`Checkpoint` was expecting {name} to be a variable, a module, a layer, an "
                    f"optimiser or a container of those, but got {value!r}"
                )
            if root is not None and children_of(root).get(name, value) is not value:
                raise ValueError(f"Cannot take the keyword {name}, since root.{name} exists")
            setattr(self, name, value)

    @property
    def root(self) -> Any:
        return self._root

    def _trackable_children(self) -> dict[str, Any]:
        children = {} if self._root is None else {**children_of(self._root), "root": self._root}
        children.update(super()._trackable_children())
        if self._save_counter is not None:
            children["save_counter"] = self._save_counter
        return children

    @property
    def save_counter(self) -> Variable:
        if self._save_counter is None:
            with init_scope():
                self._save_counter = create_variable(
                    0, name="save_counter", dtype=dtypes.int64, trainable=False, use_resource=True
                )
        return self._save_counter

    def _count_save(self, session: Any = None) -> int:
        is_new, counter = self._save_counter is None, self.save_counter
        if isinstance(counter, EagerVariable):
            return int(counter.assign_add(1).numpy())
        session = session_for(counter.graph, session)
        if is_new:
            session.run(counter.initializer)
        if self._count_op is None:
            self._count_op = counter.assign_add(1)
        return int(session.run(self._count_op))

    def _write(self, prefix: Any, record: bool, options: Any, session: Any) -> str:
        in_graph = not executing_eagerly()
        if in_graph and _session_of(_ObjectGraph(self).variables.values(), session) is None:
            raise NotImplementedError("a Checkpoint cannot be written inside a tf.function")
        written = save_object(self, prefix, record, session)
        for callback in getattr(options, "experimental_write_callbacks", None) or ():
            callback(*[written][: len(inspect.signature(callback).parameters)])
        return written

    def write(self, file_prefix: Any, options: Any = None, session: Any = None) -> str:
        """Neither numbers the checkpoint nor records it."""
        return self._write(file_prefix, False, *_options_and_session(options, session))

    def save(self, file_prefix: Any, options: Any = None, session: Any = None) -> str:
        options, session = _options_and_session(options, session)
        number = self._count_save(session)
        return self._write(f"{os.fsdecode(file_prefix)}-{number}", True, options, session)

    def read(self, save_path: Any, options: Any = None) -> LoadStatus:
        return restore_object(self, save_path)

    def restore(self, save_path: Any, options: Any = None) -> LoadStatus:
        self.save_counter  # noqa: B018 - made now, so that it is restored too.
        return self.read(save_path)

    def sync(self) -> None:
        """Every save has finished when it returns."""


@export("train.CheckpointManager")
class CheckpointManager:
    """Numbers a Checkpoint's saves, and deletes old ones. It carries on from the folder's state."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        directory: Any,
        max_to_keep: int | None,
        keep_checkpoint_every_n_hours: float | None = None,
        checkpoint_name: str = "ckpt",
        step_counter: Any = None,
        checkpoint_interval: int | None = None,
        init_fn: Callable[[], Any] | None = None,
    ) -> None:
        if max_to_keep is not None and max_to_keep <= 0:
            raise ValueError(f"max_to_keep must be positive or None, not {max_to_keep}")
        if checkpoint_interval is not None and step_counter is None:
            raise ValueError(
                "`step_counter` should be passed if `checkpoint_interval` is not None."
            )
        self.checkpoint, self.directory = checkpoint, os.fsdecode(directory)
        self.checkpoint_interval, self._step_counter = checkpoint_interval, step_counter
        self._prefix, self._init_fn = posixpath.join(self.directory, checkpoint_name), init_fn
        self._last_step: int | None = None
        hours = keep_checkpoint_every_n_hours or math.inf
        self._retention = _core.Retention(max_to_keep or 0, hours)
        self.latest_checkpoint = self._retention.resume(self.directory)

    @property
    def checkpoints(self) -> list[str]:
        return [prefix for prefix, _ in self._retention.kept()]

    def save(
        self, checkpoint_number: Any = None, check_interval: bool = True, options: Any = None
    ) -> str | None:
        """Gives the prefix, or None if the interval has not passed."""
        if self.checkpoint_interval is not None:
            step, last = _integer(self._step_counter), self._last_step
            early = last is not None and check_interval and step < last + self.checkpoint_interval
            if step == last or early:
                return None
            self._last_step = step
        count = self.checkpoint._count_save()
        number = count if checkpoint_number is None else _integer(checkpoint_number)
        prefix = self.checkpoint.write(f"{self._prefix}-{number}", options)
        on_first_host(self._retention.record)(prefix, STATE_FILE, "meta")
        if host_index() > 0:
            self._retention.resume(self.directory)
        self.latest_checkpoint = prefix
        return prefix

    def restore_or_initialize(self) -> str | None:
        if self.latest_checkpoint is not None:
            self.checkpoint.restore(self.latest_checkpoint)
            if self.checkpoint_interval is not None:
                self._last_step = _integer(self._step_counter)
        elif self._init_fn is not None:
            self._init_fn()
        return self.latest_checkpoint

    def sync(self) -> None:
        self.checkpoint.sync()


def _integer(value: Any) -> int:
    return int(value.eval() if hasattr(value, "eval") and not executing_eagerly() else value)
