"""`tf.test.TestCase`."""

import operator
import random
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest import mock

import numpy as np
from absl.testing import absltest

from shardloop.tf.client.session import Session
from shardloop.tf.framework import Graph, TensorLike, dtypes, get_default_graph, nest
from shardloop.tf.framework.defaults import get_default_session, stacks
from shardloop.tf.framework.eager import Held, eager_mode
from shardloop.tf.framework.errors import OpError
from shardloop.tf.framework.graph import reset_default_graph, session_graph
from shardloop.tf.framework.literals import as_strings
from shardloop.tf.platform.test import get_temp_dir

__all__ = ["TestCase", "absltest", "mock"]

_SEED = 87654321  # TensorFlow's, so that tests draw the same NumPy data.


class TestCase(absltest.TestCase):  # type: ignore[misc]
    """Each test starts with a new default graph, and with all random numbers seeded."""

    _cached: tuple[Session, Any, Any] | None = None
    _temp_dir: str | None = None

    def setUp(self) -> None:
        super().setUp()
        random.seed(_SEED)
        np.random.seed(_SEED)
        stacks.graphs.clear()
        reset_default_graph()
        session_graph().seed = get_default_graph().seed = _SEED

    def get_temp_dir(self) -> str:
        self._temp_dir = self._temp_dir or tempfile.mkdtemp(dir=get_temp_dir())
        return self._temp_dir

    def session(
        self,
        graph: Graph | None = None,
        config: Any = None,
        use_gpu: bool = True,
        force_gpu: bool = False,
    ) -> Session:
        if force_gpu:
            raise NotImplementedError("there is no GPU to force")
        return Session(graph=graph, config=config)

    @contextmanager
    def cached_session(
        self,
        graph: Graph | None = None,
        config: Any = None,
        use_gpu: bool = True,
        force_gpu: bool = False,
    ) -> Iterator[Session]:
        """One session for the whole test."""
        if self._cached is None:
            self._cached = self.session(graph, config, use_gpu, force_gpu), graph, config
            self.addCleanup(self._cached[0].close)
        session, first_graph, first_config = self._cached
        if graph is not first_graph or config is not first_config:
            raise ValueError("the cached session has another graph or config; use self.session()")
        with session.graph.as_default(), session.as_default():
            yield session

    def test_session(
        self,
        graph: Graph | None = None,
        config: Any = None,
        use_gpu: bool = True,
        force_gpu: bool = False,
    ) -> AbstractContextManager[Session]:
        """The old name of both kinds of session. Its name makes it look like a test."""
        if self._testMethodName == "test_session":
            self.skipTest("Not a test.")
        if graph is not None:
            return self.session(graph, config, use_gpu, force_gpu)
        return self.cached_session(None, config, use_gpu, force_gpu)

    def evaluate(self, tensors: Any) -> Any:
        leaves = nest.flatten(tensors, expand_composites=True)
        if all(isinstance(x, Held) or getattr(x, "is_eager", x is None) for x in leaves):
            with eager_mode():
                return nest.map_structure(_value_of, tensors)
        if (session := get_default_session()) is not None:
            return session.run(tensors)
        with self.cached_session() as session:
            return session.run(tensors)

    def _values(self, *items: Any) -> list[Any]:
        """`items`, with their tensors evaluated in one run."""
        leaves = nest.flatten(items)
        tensors = [leaf for leaf in leaves if isinstance(leaf, TensorLike)]
        if not tensors:
            return list(items)
        values = iter(self.evaluate(tensors))
        leaves = [next(values) if isinstance(leaf, TensorLike) else leaf for leaf in leaves]
        return list(nest.pack_sequence_as(items, leaves))

    def _array(self, item: Any) -> Any:
        array = np.asarray(self._values(item)[0])
        return array.astype(np.float32) if array.dtype.name == "bfloat16" else array

    def _pairs(self, a: Any, b: Any, msg: Any, path: str = "") -> Iterator[tuple[Any, Any, str]]:
        """The arrays of two structures, side by side, with the message for each pair."""
        if not path:
            a, b = self._values(a, b)
        a, b = (x._asdict() if hasattr(x, "_asdict") and _is_keyed(a, b) else x for x in (a, b))
        where = " ".join(filter(None, [path and f"at {path}", msg and str(msg)]))
        if isinstance(a, Mapping) or isinstance(b, Mapping):
            if not (isinstance(a, Mapping) and isinstance(b, Mapping)):
                raise ValueError(f"a dict cannot be compared with anything else {where}")
            self.assertCountEqual(a, b, f"the keys differ {where}")
            keys = list(a)
        elif _is_array(a) and _is_array(b):
            x, y = self._array(a), self._array(b)
            self.assertEqual(x.shape, y.shape, f"the shapes differ {where}")
            yield x, y, where
            return
        else:
            self.assertEqual(len(a), len(b), f"the lengths differ {where}")
            keys = list(range(len(a)))
        for key in keys:
            yield from self._pairs(a[key], b[key], msg, f"{path}[{key!r}]")

    def assertAllEqual(self, a: Any, b: Any, msg: Any = None) -> None:
        for x, y, where in self._pairs(a, b, msg):
            np.testing.assert_array_equal(_comparable(x), _comparable(y), where)

    def assertAllClose(
        self, a: Any, b: Any, rtol: float = 1e-6, atol: float = 1e-6, msg: Any = None
    ) -> None:
        for x, y, where in self._pairs(a, b, msg):
            np.testing.assert_allclose(x, y, rtol, atol, err_msg=where)

    def assertAllCloseAccordingToType(
        self,
        a: Any,
        b: Any,
        rtol: float = 1e-6,
        atol: float = 1e-6,
        float_rtol: float = 1e-6,
        float_atol: float = 1e-6,
        half_rtol: float = 1e-3,
        half_atol: float = 1e-3,
        bfloat16_rtol: float = 1e-2,
        bfloat16_atol: float = 1e-2,
        msg: Any = None,
    ) -> None:
        a, b = self._values(a, b)
        wider = {
            "float32": (float_rtol, float_atol),
            "float16": (half_rtol, half_atol),
            "bfloat16": (bfloat16_rtol, bfloat16_atol),
        }
        for item in (a, b):
            relative, absolute = wider.get(np.asarray(item).dtype.name, (0, 0))
            rtol, atol = max(rtol, relative), max(atol, absolute)
        self.assertAllClose(a, b, rtol, atol, msg)

    def assertNotAllEqual(self, a: Any, b: Any, msg: Any = None) -> None:
        with self.assertRaises(AssertionError, msg=msg or "all the elements are equal"):
            self.assertAllEqual(a, b)

    def assertNotAllClose(
        self, a: Any, b: Any, rtol: float = 1e-6, atol: float = 1e-6, msg: Any = None
    ) -> None:
        with self.assertRaises(AssertionError, msg=msg or "all the elements are close"):
            self.assertAllClose(a, b, rtol, atol)

    def assertNear(self, f1: Any, f2: Any, err: float, msg: Any = None) -> None:
        self.assertTrue(f1 == f2 or abs(f1 - f2) <= err, f"{f1} != {f2} +/- {err} {msg or ''}")

    def assertArrayNear(self, farray1: Any, farray2: Any, err: float, msg: Any = None) -> None:
        self.assertEqual(len(farray1), len(farray2), msg)
        for first, second in zip(farray1, farray2, strict=True):
            self.assertNear(float(first), float(second), err, msg)

    def assertNDArrayNear(self, ndarray1: Any, ndarray2: Any, err: float, msg: Any = None) -> None:
        self.assertLess(np.linalg.norm(ndarray1 - ndarray2), err, msg)

    def _assert_all(self, a: Any, holds: Callable[[Any, Any], Any], bound: Any) -> None:
        array, limit = self._array(a), self._array(bound)
        self.assertTrue(np.all(holds(array, limit)), f"not all {holds.__name__} {limit}: {array}")

    def assertAllGreater(self, a: Any, comparison_target: Any) -> None:
        self._assert_all(a, operator.gt, comparison_target)

    def assertAllGreaterEqual(self, a: Any, comparison_target: Any) -> None:
        self._assert_all(a, operator.ge, comparison_target)

    def assertAllLess(self, a: Any, comparison_target: Any) -> None:
        self._assert_all(a, operator.lt, comparison_target)

    def assertAllLessEqual(self, a: Any, comparison_target: Any) -> None:
        self._assert_all(a, operator.le, comparison_target)

    def assertAllInRange(
        self,
        target: Any,
        lower_bound: Any,
        upper_bound: Any,
        open_lower_bound: bool = False,
        open_upper_bound: bool = False,
    ) -> None:
        array = self._array(target)
        self._assert_all(array, operator.gt if open_lower_bound else operator.ge, lower_bound)
        self._assert_all(array, operator.lt if open_upper_bound else operator.le, upper_bound)

    def assertAllInSet(self, target: Any, expected_set: Any) -> None:
        self._assert_all(target, np.isin, list(expected_set))

    def assertDTypeEqual(self, target: Any, expected_dtype: Any) -> None:
        found = np.asarray(self._values(target)[0]).dtype
        self.assertEqual(dtypes.as_dtype(found), dtypes.as_dtype(expected_dtype))

    def assertShapeEqual(self, input_a: Any, input_b: Any, msg: Any = None) -> None:
        self.assertEqual(list(input_a.shape), list(input_b.shape), msg)

    @contextmanager
    def assertRaisesWithPredicateMatch(
        self, exception_type: Any, expected_err_re_or_predicate: Any
    ) -> Iterator[None]:
        expected = expected_err_re_or_predicate
        with self.assertRaises(exception_type) as caught:
            yield
        error = caught.exception
        matches = expected(error) if callable(expected) else re.search(expected, str(error))
        self.assertTrue(matches, f"{error!r} does not match {expected!r}")

    def assertRaisesOpError(self, expected_err_re_or_predicate: Any) -> Any:
        return self.assertRaisesWithPredicateMatch(OpError, expected_err_re_or_predicate)

    # Python 3.12 dropped these names, which older tests use.
    assertEquals = absltest.TestCase.assertEqual
    assertItemsEqual = absltest.TestCase.assertCountEqual
    assertRaisesRegexp = absltest.TestCase.assertRaisesRegex
    assertRegexpMatches = absltest.TestCase.assertRegex


def _value_of(item: Any) -> Any:
    if isinstance(item, nest.Composite):
        return item._fetched([_value_of(part) for part in item._components()])
    return item.numpy() if isinstance(item, Held) else None


def _is_keyed(a: Any, b: Any) -> bool:
    return all(isinstance(x, Mapping) or hasattr(x, "_asdict") for x in (a, b))


def _is_array(item: Any) -> bool:
    """Whether NumPy can hold it as one array, as opposed to a ragged or keyed structure."""
    try:
        array = np.asarray(item)
    except ValueError:
        return False
    return array.dtype != object or not any(map(nest.is_nested, array.flat))


def _comparable(array: Any) -> Any:
    """Text as bytes, which is how tensors hold it."""
    is_text = array.size > 0 and all(isinstance(item, (str, bytes)) for item in array.flat)
    return as_strings(array) if is_text else array
