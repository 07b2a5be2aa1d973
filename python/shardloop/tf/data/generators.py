"""The Python side of a dataset of a generator, and of the errors that the user's code raises."""

import atexit
import itertools
import traceback
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from shardloop import _core
from shardloop.tf.data.structure import NoneTensorSpec, SparseTensorSpec, parts_of
from shardloop.tf.framework import DType, dtypes, errors, nest
from shardloop.tf.framework.literals import as_array
from shardloop.tf.ops.callbacks import as_op_error

# A thread that still wanted the GIL once Python had begun to exit could never finish.
atexit.register(_core.stop_dataset_threads)


class Source:
    """The library knows it by its token alone, so that it can be collected with its dataset."""

    _tokens = (f"generator_{number}" for number in itertools.count())

    def __init__(self, generator: Callable[..., Any], specs: Any, casts: bool) -> None:
        self.generator, self._specs, self._casts = generator, specs, casts
        self._leaves = nest.flatten(specs)
        self._dtypes = [dtype for dtype, _, _ in parts_of(specs)]
        self.token = next(self._tokens)
        _sources[self.token] = self

    def _array(self, value: Any, dtype: DType) -> Any:
        if self._casts and dtype is not dtypes.string:
            return np.asarray(value, dtype.as_numpy_dtype)
        return as_array(value, dtype)

    def arrays(self, element: Any) -> list[Any]:
        try:
            flat = []
            leaves = nest.flatten_up_to(self._specs, element, check_types=False)
            for spec, leaf in zip(self._leaves, leaves, strict=True):
                if isinstance(spec, SparseTensorSpec):
                    flat += [leaf.indices, leaf.values, leaf.dense_shape]
                elif not isinstance(spec, NoneTensorSpec):
                    flat.append(leaf)
            return list(map(self._array, flat, self._dtypes))
        except (TypeError, ValueError, AttributeError, OverflowError) as fault:
            raise TypeError(f"it yielded an element that is not {self._specs}: {fault}") from None


_sources: weakref.WeakValueDictionary[str, Source] = weakref.WeakValueDictionary()
_END = object()


class Pass:
    """Made and called by the engine. A call gives the arrays of one element, or None at the end."""

    def __init__(self, token: str, arguments: list[Any]) -> None:
        self._source = _sources[token]
        self._arguments = [argument[()] for argument in arguments]
        self._elements: Iterator[Any] | None = None

    def __call__(self) -> list[Any] | None:
        try:
            if self._elements is None:
                # A generator that cannot start is reported once, and is then empty.
                self._elements = iter(())
                self._elements = iter(self._source.generator(*self._arguments))
            element = next(self._elements, _END)
            return None if element is _END else self._source.arrays(element)
        except errors.OutOfRangeError:
            return None
        except errors.OpError:
            raise
        except Exception as error:
            raise as_op_error(error, "generator") from error


def describe(error: BaseException) -> tuple[int, str] | None:
    """The code and message of one of `tf.errors`, which is all that passes through a pipeline."""
    if not isinstance(error, errors.OpError) or not error.error_code:
        return None
    cause = error.__cause__
    lines = traceback.format_tb(cause.__traceback__)[1:] if cause is not None else []
    text = "\n".join([error.message, "".join(lines)]).rstrip()
    return error.error_code, text.encode(errors="backslashreplace").decode()
