"""The arguments that convolutions and pools share, turned into their ops' attributes.

The ops work on images. A sequence passes through them as an image of height 1.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from shardloop import _core
from shardloop.tf.framework import Tensor, get_default_graph, op

# By name: the number of spatial axes, and whether the channels come before them.
_FORMATS = {
    "NWC": (1, False),
    "NCW": (1, True),
    "NHWC": (2, False),
    "NCHW": (2, True),
    "NDHWC": (3, False),
    "NCDHW": (3, True),
}


def refuse_volumes(what: str) -> NoReturn:
    raise NotImplementedError(
        f"{what}: Shardloop has windows over one or two spatial axes, but not over three"
    )


def _text(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value


class Layout(NamedTuple):
    """The axes of a batch of sequences (`rank` 1) or of images (`rank` 2)."""

    rank: int
    channels_first: bool

    @staticmethod
    def of(data_format: Any, rank: int | None) -> "Layout":
        """Without a `rank`, the format gives it. A sequence may be given an image's format."""
        if data_format is not None and _text(data_format) not in _FORMATS:
            raise ValueError(f"data_format must be one of {list(_FORMATS)}, not {data_format!r}")
        named, first = _FORMATS.get(_text(data_format), (rank, False))
        rank = named if rank is None else rank
        if rank is None:
            raise ValueError("the input's rank must be known, or else data_format given")
        if 3 in (rank, named):
            refuse_volumes(data_format or "an input of rank 5")
        if rank not in (1, 2):
            raise ValueError(f"the input must have rank 3 or 4, not {rank + 2}")
        if named not in (rank, 2):
            raise ValueError(f"data_format {data_format} does not fit an input of rank {rank + 2}")
        return Layout(rank, first)

    @property
    def data_format(self) -> str:
        return "NCHW" if self.channels_first else "NHWC"

    @property
    def channel_axis(self) -> int:
        return 1 if self.channels_first else self.rank + 1

    @property
    def spatial_axes(self) -> range:
        start = 2 if self.channels_first else 1
        return range(start, start + self.rank)

    def arrange(self, batch: Any, spatial: Sequence[Any], channels: Any) -> list[Any]:
        return [batch, channels, *spatial] if self.channels_first else [batch, *spatial, channels]

    def per_axis(self, value: Any, name: str) -> list[int]:
        """One number for each axis, given none, one, one for each spatial axis, or all."""
        given = [1] if value is None else value if hasattr(value, "__len__") else [value]
        sizes = [operator.index(size) for size in given]
        if len(sizes) == self.rank + 2:
            return sizes
        if len(sizes) not in (1, self.rank):
            raise ValueError(
                f"{name} needs 1, {self.rank} or {self.rank + 2} entries, but is {value!r}"
            )
        return self.arrange(1, sizes * (self.rank // len(sizes)), 1)

    def _with_height(self, items: list[Any], height: Any) -> list[Any]:
        at = self.spatial_axes.start
        return [*items[:at], *[height] * (2 - self.rank), *items[at:]]

    def attrs(self, padding: Any, **lists: Any) -> dict[str, Any]:
        """An op's attributes. `padding` is a word, or a pair of margins for each axis."""
        attrs: dict[str, Any] = {"data_format": self.data_format, "padding": _text(padding)}
        for name, value in lists.items():
            attrs[name] = self._with_height(self.per_axis(value, name), 1)
        if isinstance(padding, (list, tuple)):
            pairs = [pair for pair in padding if isinstance(pair, (list, tuple)) and len(pair) == 2]
            if not len(pairs) == len(padding) == self.rank + 2:
                raise ValueError(f"padding needs a pair of margins for each axis, not {padding!r}")
            margins = [margin for pair in self._with_height(pairs, (0, 0)) for margin in pair]
            attrs.update(padding="EXPLICIT", explicit_paddings=margins)
        return attrs

    def through_images(
        self, x: Tensor, build: Callable[[Tensor, str], Tensor], scope: str
    ) -> Tensor:
        """Gives `build` the input as images, and the name for its op."""
        if self.rank == 2:
            return build(x, scope)
        axis = self.spatial_axes.start
        return op("Squeeze", build(op("ExpandDims", x, axis), scope), squeeze_dims=[axis])

    def check_dilated(self, strides: Any, dilations: Any) -> None:
        """TensorFlow's general functions take strides with dilations only on a TPU."""
        both = min(max(self.per_axis(strides, "strides")), max(self.per_axis(dilations, "rate")))
        if both > 1 and not _core.region_replicas(get_default_graph()):
            raise ValueError("strides > 1 not supported in conjunction with dilation_rate > 1")


def spatial_rank(*tensors: Tensor) -> int | None:
    """From the first tensor whose rank is known."""
    return next((x.shape.rank - 2 for x in tensors if x.shape.rank is not None), None)
