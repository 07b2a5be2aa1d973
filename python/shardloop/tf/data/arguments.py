"""Reading the arguments of datasets."""

import os
from collections.abc import Sequence
from typing import Any

from shardloop.tf.data import structure
from shardloop.tf.data.structure import count, operand
from shardloop.tf.framework import (
    Tensor,
    TensorShape,
    add_op,
    constant,
    control_dependencies,
    dtypes,
    get_default_graph,
    get_static_value,
    nest,
    op,
)
from shardloop.tf.framework.convert import first_tensor
from shardloop.tf.framework.specs import TensorSpec
from shardloop.tf.ops.random import random_uniform

_SEEDS = 2**62
# Odd and large, so that nearby pairs of seeds give different sums.
_SPREAD = 0x1E3779B97F4A7C15


def known(value: Any) -> int | None:
    """A scalar operand's value, if it has one yet."""
    found = get_static_value(value)
    return None if found is None or found.size != 1 else int(found.item())


def seed(given: Any) -> list[Any]:
    """The one operand that the graph's seed and this one come to, or none if neither is set."""
    graph = get_default_graph()
    if graph.seed is None:
        return [] if given is None else [count(given)]
    base = (graph.seed + 1) * _SPREAD % _SEEDS
    if first_tensor(given) is not None:
        return [op("Cast", given, DstT=dtypes.int64) + base]
    if given is None and graph.is_eager:
        # Setting the seed again starts this stream again.
        return [random_uniform([], 0, _SEEDS, dtypes.int64)]
    if given is None:
        given = vars(graph)["_dataset_seed"] = vars(graph).get("_dataset_seed", _SPREAD) + 1
    return [count((base + int(count(given))) % _SEEDS)]


def use_seeds_of_call(call: int) -> None:
    """Gives each call of an input function seeds of its own, whichever host's graph it is in."""
    if call > 0:
        vars(get_default_graph())["_dataset_seed"] = _SPREAD + (call << 20)


def parallel_calls(value: Any) -> Any:
    calls = count(value, 0)
    if value is not None and known(calls) == 0:
        raise ValueError("`num_parallel_calls` must be positive, or AUTOTUNE")
    return calls


def paths(value: Any) -> Any:
    def text(leaf: Any) -> Any:
        return os.fsencode(leaf) if isinstance(leaf, (str, os.PathLike)) else leaf

    names = operand(
        nest.map_structure(text, value), None if first_tensor(value) is not None else dtypes.string
    )
    if dtypes.as_dtype(names.dtype).base_dtype is not dtypes.string:
        raise TypeError(f"paths must be strings, not {names.dtype!r}")
    return names


def weights(value: Any, datasets: int) -> Any:
    given = operand([1.0] * datasets if value is None else value)
    if not dtypes.as_dtype(given.dtype).is_floating:
        raise TypeError(f"`weights` must be floats, not {given.dtype!r}")
    if not TensorShape(given.shape).is_compatible_with([datasets]):
        raise ValueError(f"`weights` must have shape [{datasets}], not {given.shape}")
    return given


def expect_rows(specs: Any) -> None:
    shapes = [spec.shape for spec in nest.flatten(specs) if hasattr(spec, "shape")]
    if not shapes or any(shape.rank == 0 for shape in shapes):
        raise ValueError("Unbatching a tensor is only supported for rank >= 1")
    rows = sorted({shape.sizes[0] for shape in shapes if shape.sizes} - {None})
    if len(rows) > 1:
        raise ValueError(
            f"Dimensions {rows[0]} and {rows[1]} are not compatible as numbers of rows"
        )


def generator_specs(types: Any, shapes: Any, signature: Any) -> Any:
    if signature is None:
        if types is None:
            raise TypeError("from_generator needs `output_signature` or `output_types`")
        return structure.from_types(types, shapes)
    if types is not None or shapes is not None:
        raise TypeError("`output_signature` cannot be given with `output_types` or `output_shapes`")

    def checked(spec: Any) -> Any:
        if not isinstance(spec, (TensorSpec, structure.SparseTensorSpec, structure.NoneTensorSpec)):
            raise TypeError(f"`output_signature` must hold tensors' specs, not {spec!r}")
        return spec

    return structure.map_leaves(checked, signature)


def sizes(shape: Any) -> Any:
    """An operand for a shape, with -1 for a size that is left open."""
    if first_tensor(shape) is None:
        given = [shape] if isinstance(shape, int) else shape
        listed = given.as_list() if isinstance(given, TensorShape) else list(given)
        each = [getattr(size, "value", size) for size in listed]
        return count([-1 if size is None else size for size in each])
    if isinstance(shape, (list, tuple)):
        shape = [op("Cast", -1 if size is None else size, DstT=dtypes.int64) for size in shape]
    return count(shape)


def known_shape(given: Any) -> TensorShape:
    """What is known of the shape that `sizes` gave."""
    if TensorShape(given.shape).rank not in (1, None):
        raise ValueError(f"a shape must be a vector, not {given!r}")
    found = get_static_value(given, partial=True)
    if found is None:
        length = given.shape.sizes and given.shape.sizes[0]
        return TensorShape(None if length is None else [None] * length)
    return TensorShape([None if size is None or size < 0 else size for size in found])


def paddings(specs: Any, shapes: Any, values: Any) -> tuple[list[Any], list[Any]]:
    """For each tensor of an element, the sizes to pad it to and the scalar to pad it with."""
    leaves = nest.flatten(specs)
    if not all(isinstance(spec, TensorSpec) for spec in leaves):
        raise TypeError(f"padded_batch takes dense tensors alone, not {specs}")
    if shapes is None and any(spec.shape.rank is None for spec in leaves):
        raise ValueError("`padded_shapes` must be given where a tensor's rank is unknown")
    wanted = (
        [spec.shape for spec in leaves]
        if shapes is None
        else nest.flatten_up_to(specs, shapes, False)
    )
    fills = (
        nest.flatten_up_to(specs, values, False)
        if nest.is_nested(values)
        else [values] * len(leaves)
    )
    padded, scalars = [sizes(shape) for shape in wanted], []
    for spec, target, fill in zip(leaves, map(known_shape, padded), fills, strict=True):
        own, most = spec.shape.sizes, target.sizes
        if (
            own is not None
            and most is not None
            and (
                len(own) != len(most)
                or any((a or 0) > b for a, b in zip(own, most, strict=True) if b is not None)
            )
        ):
            raise ValueError(f"a tensor of shape {spec.shape} cannot be padded to {target}")
        zero = {dtypes.string: "", dtypes.bool: False}.get(spec.dtype, 0)
        scalar = operand(
            zero if fill is None else fill, spec.dtype if first_tensor(fill) is None else None
        )
        if dtypes.as_dtype(scalar.dtype).base_dtype is not spec.dtype:
            raise TypeError(f"a {spec.dtype.name} tensor cannot be padded with {scalar!r}")
        if not TensorShape(scalar.shape).is_compatible_with([]):
            raise ValueError(f"a padding value must be a scalar, not {scalar!r}")
        scalars.append(scalar)
    return padded, scalars


class Buckets:
    """Ranges of lengths, each with a batch size. The methods add ops."""

    def __init__(self, boundaries: Sequence[int], batch_sizes: Sequence[int]) -> None:
        self._boundaries, self._batch_sizes = list(boundaries), list(batch_sizes)
        if len(self._batch_sizes) != len(self._boundaries) + 1:
            raise ValueError("`bucket_batch_sizes` needs one more entry than `bucket_boundaries`")

    def find(self, length: Any) -> Tensor:
        limits = constant([*self._boundaries, 2**63 - 1], dtypes.int64)
        below = op("Cast", length, DstT=dtypes.int64) < limits
        places = op(
            "SelectV2",
            below,
            constant(range(len(self._batch_sizes)), dtypes.int64),
            len(self._boundaries),
        )
        return op("Min", places, 0)

    def batch_size(self, bucket: Tensor) -> Tensor:
        return op("GatherV2", constant(self._batch_sizes, dtypes.int64), bucket, 0)

    def filled(self, bucket: Tensor, shape: Any) -> list[Any]:
        """`shape`, with the bucket's greatest length in place of each open size."""
        message = "with pad_to_bucket_boundary, every length must be below the last boundary"
        with control_dependencies([add_op("Assert", bucket < len(self._boundaries), message)]):
            longest = op("GatherV2", constant(self._boundaries, dtypes.int64), bucket, 0) - 1
        return [longest if size is None else size for size in known_shape(sizes(shape)).as_list()]
