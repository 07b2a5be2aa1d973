"""Device names. In a cluster, a variable's says which task keeps it. Other ops just note theirs."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from shardloop import _core
from shardloop.exports import export

if TYPE_CHECKING:
    from shardloop.tf.framework.graph import Graph
    from shardloop.tf.framework.tensor import Operation

VARIABLE_OPS = frozenset({"VariableV2", "VarHandleOp"})


@export("DeviceSpec")
@dataclasses.dataclass(unsafe_hash=True)
class DeviceSpec:
    """The parts of a name such as "/job:worker/task:0/device:TPU:1". Any may be left open."""

    job: str | None = None
    replica: int | None = None
    task: int | None = None
    device_type: str | None = None
    device_index: int | None = None

    def __post_init__(self) -> None:
        if self.device_type in ("cpu", "gpu", "tpu"):
            self.device_type = self.device_type.upper()

    @classmethod
    def from_string(cls, spec: str) -> DeviceSpec:
        fields: dict[str, Any] = {}
        for part in filter(None, spec.split("/")):
            key, *values = part.split(":")
            if key.upper() in ("CPU", "GPU", "TPU"):
                key, values = "device", [key.upper(), *values]
            if key == "job" and len(values) == 1:
                fields[key] = values[0]
            elif key in ("replica", "task") and len(values) == 1:
                fields[key] = int(values[0])
            elif key == "device" and len(values) in (1, 2):
                fields["device_type"] = values[0]
                if values[1:] not in ([], ["*"]):
                    fields["device_index"] = int(values[1])
            else:
                raise ValueError(f"Unknown attribute '{part}' in the device name '{spec}'")
        return cls(**fields)

    def to_string(self) -> str:
        place = {"job": self.job, "replica": self.replica, "task": self.task}
        text = "".join(f"/{key}:{value}" for key, value in place.items() if value is not None)
        if self.device_type is None:
            return text
        index = "*" if self.device_index is None else self.device_index
        return f"{text}/device:{self.device_type}:{index}"

    def replace(self, **fields: Any) -> DeviceSpec:
        return dataclasses.replace(self, **fields)

    def make_merged_spec(self, dev: DeviceSpec) -> DeviceSpec:
        """This one, with the parts that `dev` gives replaced."""
        return self.replace(**{key: value for key, value in vars(dev).items() if value is not None})


class Placement:
    """A graph's device scopes. Ops get their devices in batches, whenever the scopes change."""

    def __init__(self) -> None:
        self._scopes: list[Any] = []
        self._settled = 0

    @contextmanager
    def scope(self, graph: Graph, device: Any) -> Iterator[None]:
        """`device` is a name, a DeviceSpec, a function of an op, or None to hide outer scopes."""
        device = DeviceSpec.from_string(device) if isinstance(device, str) else device
        self.settle(graph)
        self._scopes.append(device)
        try:
            yield
        finally:
            try:
                self.settle(graph)
            finally:
                self._scopes.pop()

    def settle(self, graph: Graph) -> None:
        first, self._settled = self._settled, _core.operation_count(graph)
        if self._scopes and first < self._settled:
            for op in _core.operations_from(graph, first):
                if op.type not in VARIABLE_OPS:
                    self._place(op)
                elif (owner := _core.kept_beside(op)) is not None:
                    op._device = owner._device
                else:
                    self._place(op)
                    _core.place_handle(op, DeviceSpec.from_string(op._device).to_string())

    def _place(self, op: Operation) -> None:
        for scope in reversed(self._scopes):
            if scope is None:
                return
            if isinstance(scope, DeviceSpec):
                chosen = scope.make_merged_spec(DeviceSpec.from_string(op._device))
            else:
                chosen = scope(op)
            op._device = chosen.to_string() if isinstance(chosen, DeviceSpec) else chosen or ""
