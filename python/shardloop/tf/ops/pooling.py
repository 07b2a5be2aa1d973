"""`tf.nn`'s pools. They work along the spatial axes, never across the batch or the channels."""

import functools
import itertools
from typing import Any

from shardloop.exports import export
from shardloop.tf.framework import Tensor, convert_to_tensor, name_scope, op
from shardloop.tf.ops.arguments import renamed
from shardloop.tf.ops.windows import Layout, spatial_rank


def pool_windows(
    op_type: str, x: Any, layout: Layout, ksize: Any, strides: Any, padding: Any, name: str
) -> Tensor:
    """A MaxPool or AvgPool over either number of spatial axes."""
    attrs = layout.attrs(padding, ksize=ksize, strides=strides)
    if op_type == "AvgPool" and "explicit_paddings" in attrs:
        raise TypeError(f"an average's padding must be 'SAME' or 'VALID', not {padding!r}")
    with name_scope(name, values=[x]) as scope:
        return layout.through_images(
            convert_to_tensor(x, name="input"),
            lambda images, name: op(op_type, images, name=name, **attrs),
            scope,
        )


def _spell(op_type: str, word: str, name_2d: str, name_1d: str) -> None:
    """The spellings of one kind of pool, which differ in their arguments' names and defaults."""

    def any_rank(
        input: Any,
        ksize: Any,
        strides: Any,
        padding: Any,
        data_format: Any = None,
        name: str | None = None,
    ) -> Tensor:
        with name_scope(name, op_type, [input]) as scope:
            x = convert_to_tensor(input, name="input")
            layout = Layout.of(data_format, spatial_rank(x))
            return pool_windows(op_type, x, layout, ksize, strides, padding, scope)

    def sequences(
        input: Any,
        ksize: Any,
        strides: Any,
        padding: Any,
        data_format: Any = "NWC",
        name: str | None = None,
    ) -> Tensor:
        layout = Layout.of(data_format, 1)
        return pool_windows(op_type, input, layout, ksize, strides, padding, name or name_1d)

    def images(
        input: Any,
        ksize: Any,
        strides: Any,
        padding: Any,
        data_format: Any = "NHWC",
        name: str | None = None,
    ) -> Tensor:
        layout = Layout.of(data_format, 2)
        return pool_windows(op_type, input, layout, ksize, strides, padding, name or name_2d)

    def images_v1(
        value: Any,
        ksize: Any,
        strides: Any,
        padding: Any,
        data_format: Any = "NHWC",
        name: str | None = None,
        input: Any = None,
    ) -> Tensor:
        x = renamed("input", input, "value", value)
        return images(x, ksize, strides, padding, data_format, name or op_type)

    forms = {"_v2": any_rank, "1d": sequences, "2d": images, "": images_v1}
    for suffix, function in forms.items():
        function.__name__ = function.__qualname__ = f"{word}{suffix}"
    path = f"nn.{word}"
    export(v1=[f"{path}_v2"], v2=[path])(any_rank)
    export(f"{path}1d")(sequences)
    export(v2=[f"{path}2d"])(images)
    export(v1=[path])(images_v1)
    export(v1=[f"{path}2d"])(images if op_type == "MaxPool" else images_v1)


_spell("MaxPool", "max_pool", "MaxPool2d", "MaxPool1d")
_spell("AvgPool", "avg_pool", "AvgPool2D", "AvgPool1D")


def _dilated(x: Tensor, kind: str, window: list[int], rates: list[int], scope: str) -> Tensor:
    """Combines one shifted slice for each place in the window."""
    cuts = []
    for size, rate, length in zip(
        window, rates, x.shape.with_rank(len(window)).as_list(), strict=True
    ):
        reach = (size - 1) * rate
        if size < 1 or rate < 1 or (length is not None and length <= reach):
            raise ValueError(f"a window of {size} at rate {rate} does not fit shape {x.shape}")
        cuts.append([slice(at, at - reach or None) for at in range(0, reach + 1, rate)])
    parts = [x[cut] for cut in itertools.product(*cuts)]
    if kind == "AVG":
        return op("RealDiv", op("AddN", *parts), len(parts), name=scope)
    largest = functools.reduce(functools.partial(op, "Maximum"), parts)
    return op("Identity", largest, name=scope)


@export(v2=["nn.pool"])
def pool_v2(
    input: Any,
    window_shape: Any,
    pooling_type: str,
    strides: Any = None,
    padding: Any = "VALID",
    data_format: Any = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    if pooling_type not in ("MAX", "AVG"):
        raise ValueError(f"pooling_type must be 'MAX' or 'AVG', not {pooling_type!r}")
    layout = Layout.of(data_format, len(window_shape))
    rates = layout.per_axis(dilations, "dilations")
    name = name or f"{pooling_type.lower()}_pool"
    if set(rates) == {1}:
        op_type = f"{pooling_type.title()}Pool"
        return pool_windows(op_type, input, layout, window_shape, strides, padding, name)
    if padding != "VALID" or set(layout.per_axis(strides, "strides")) != {1}:
        raise ValueError("a dilated pool needs 'VALID' padding, and strides of 1")
    with name_scope(name, values=[input]) as scope:
        window = layout.per_axis(window_shape, "window_shape")
        return _dilated(convert_to_tensor(input), pooling_type, window, rates, scope)


@export(v1=["nn.pool"])
def pool(
    input: Any,
    window_shape: Any,
    pooling_type: str,
    padding: Any,
    dilation_rate: Any = None,
    strides: Any = None,
    name: str | None = None,
    data_format: Any = None,
    dilations: Any = None,
) -> Tensor:
    dilations = renamed("dilations", dilations, "dilation_rate", dilation_rate)
    return pool_v2(
        input, window_shape, pooling_type, strides, padding, data_format, dilations, name
    )
