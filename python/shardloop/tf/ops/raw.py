"""`tf.raw_ops`: every op of the C++ table, under its type name, with keyword arguments alone."""

from collections.abc import Callable
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import add_op


def _wrapper(op_type: str) -> Callable[..., Any]:
    def call(*, name: str | None = None, **arguments: Any) -> Any:
        inputs = []
        for input_name, _, is_list, *_ in _core.signature(op_type):
            # One list input may stand for several of TensorFlow's, whose names it joins with dots.
            for part in input_name.split("."):
                if part not in arguments:
                    raise TypeError(f"{op_type} needs the argument '{part}'")
                value = arguments.pop(part)
                inputs += list(value) if is_list else [value]
        added = add_op(op_type, *inputs, name=name, **arguments)
        outputs = added.outputs
        return outputs[0] if len(outputs) == 1 else outputs or added

    call.__name__ = call.__qualname__ = op_type
    return call


for _type in _core.op_types():
    if not _type.startswith("_"):
        export(f"raw_ops.{_type}")(_wrapper(_type))
