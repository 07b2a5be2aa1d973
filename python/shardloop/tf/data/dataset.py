"""`tf.data.Dataset`: one of the library's datasets, with the structure of its elements."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable, Sequence
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.data import arguments, functions, iterators, structure
from shardloop.tf.data.generators import Source
from shardloop.tf.data.options import Options
from shardloop.tf.data.structure import SparseTensorSpec, count, flag, operand, parts_of
from shardloop.tf.framework import Tensor, TensorShape, constant, dtypes, get_default_graph, nest
from shardloop.tf.framework.eager import executing_eagerly, executing_eagerly_outside_functions
from shardloop.tf.framework.specs import TensorSpec

AUTOTUNE = export("data.AUTOTUNE", "data.experimental.AUTOTUNE", "contrib.data.AUTOTUNE")(-1)
INFINITE = export("data.INFINITE_CARDINALITY", "data.experimental.INFINITE_CARDINALITY")(-1)
UNKNOWN = export("data.UNKNOWN_CARDINALITY", "data.experimental.UNKNOWN_CARDINALITY")(-2)

Function = Callable[..., Any]
Name = str | None


@export("data.DatasetSpec")
class DatasetSpec(structure.Spec):
    """Describes a dataset that is part of an element, where it travels as tensors."""

    def __init__(self, element_spec: Any, dataset_shape: Any = ()) -> None:
        self.element_spec = element_spec
        self._tensors: list[structure.Part] = []
        self._build: Callable[[list[Any]], Dataset] | None = None

    @staticmethod
    def _made_by(build: Callable[[list[Any]], Dataset], specs: Any, tensors: Any) -> DatasetSpec:
        spec = DatasetSpec(specs)
        spec._build, spec._tensors = build, parts_of(tensors)
        return spec

    def _parts(self) -> list[structure.Part]:
        return self._tensors

    def _value(self, parts: list[Any], as_numpy: bool) -> Dataset:
        if self._build is None or as_numpy:
            raise TypeError("a dataset within an element cannot be given in this form")
        return self._build(parts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DatasetSpec) and self.element_spec == other.element_spec

    def __hash__(self) -> int:
        return hash(tuple(nest.flatten(self.element_spec)))

    def __repr__(self) -> str:
        return f"DatasetSpec({self.element_spec!r}, TensorShape([]))"


class _Relaxed(Exception):
    """The state of a scan must be traced again, with the shapes that this holds."""


def _expect_dataset(value: Any, role: str) -> Dataset:
    if not isinstance(value, Dataset):
        raise TypeError(f"{role} must be a `Dataset`, not {value!r}")
    return value


def _alike(datasets: Sequence[Dataset]) -> tuple[list[_core.Dataset], Any]:
    if not datasets:
        raise ValueError("`datasets` must not be empty")
    specs = [_expect_dataset(one, "each of `datasets`").element_spec for one in datasets]
    return [one._handle for one in datasets], functools.reduce(structure.common, specs)


@export("data.Dataset", "contrib.data.Dataset")
class Dataset(structure.Structured):
    """A recipe for a sequence of elements. Every method leaves it as it is, and makes another."""

    def __init__(self, handle: _core.Dataset, specs: Any, *uses: Any) -> None:
        """`uses` are the datasets, graphs and generators whose Python functions it may call."""
        self._handle, self.element_spec, self._uses = handle, specs, uses
        self._graph = get_default_graph()
        self._options = Options()
        # A guess at the size of its batches, for which a strategy compiles a faster step.
        self._usual_rows: int | None = None
        for used in uses:
            if isinstance(used, Dataset):
                self._usual_rows = self._usual_rows or used._usual_rows
                self._options = self._options.merge(used._options)
                self._graph = functions.graph_for(used._graph)

    def _then(self, handle: _core.Dataset) -> Dataset:
        return Dataset(handle, self.element_spec, self)

    def _reshaped(self, handle: _core.Dataset, sparse: Function) -> Dataset:
        return Dataset(handle, structure.reshaped(self.element_spec, handle.shapes(), sparse), self)

    def _traced(self, build: Callable[[_core.Dataset], tuple[Any, ...]]) -> Dataset:
        """`build` traces functions, and gives the new handle, its specs and what else it uses."""
        graph = functions.tracing_graph(self._graph)
        with graph.as_default():
            handle, specs, *uses = build(self._handle.within(graph))
        return Dataset(handle.with_specs(parts_of(specs)), specs, self, graph, uses)

    def _as_element(self) -> tuple[DatasetSpec, list[Tensor]]:
        tensors = self._handle.captures()

        def build(parts: list[Any]) -> Dataset:
            return Dataset(self._handle.rebound(parts), self.element_spec, [self])

        like = [TensorSpec(tensor.shape, tensor.dtype.base_dtype) for tensor in tensors]
        return DatasetSpec._made_by(build, self.element_spec, like), tensors

    # Sources.

    @staticmethod
    def from_tensors(tensors: Any, name: Name = None) -> Dataset:
        specs, flat = structure.take_apart(tensors, operand)
        return Dataset(_core.Dataset.tensors(flat).with_specs(parts_of(specs)), specs)

    @staticmethod
    def from_tensor_slices(tensors: Any, name: Name = None) -> Dataset:
        if isinstance(tensors, list) and tensors and isinstance(tensors[0], Dataset):
            return Dataset._of_datasets(tensors)
        specs, flat = structure.take_apart(tensors, operand)
        arguments.expect_rows(specs)
        sparse = [index for index, part in builtins.enumerate(parts_of(specs)) if part[2]]
        handle = _core.Dataset.slices(flat, sparse)
        return Dataset(handle, structure.reshaped(specs, handle.shapes(), lambda shape: shape[1:]))

    @staticmethod
    def from_sparse_tensor_slices(sparse_tensor: Any) -> Dataset:
        return Dataset.from_tensor_slices(sparse_tensor).map(lambda row: tuple(row._components()))

    @staticmethod
    def _of_datasets(datasets: list[Dataset]) -> Dataset:
        handles, specs = _alike(datasets)

        def build(parts: list[Any]) -> Dataset:
            return Dataset(_core.Dataset.selected(handles, parts[0]), specs, datasets)

        numbers = Dataset.range(len(datasets))
        return Dataset(numbers._handle, DatasetSpec._made_by(build, specs, numbers.element_spec))

    @staticmethod
    def from_generator(
        generator: Function,
        output_types: Any = None,
        output_shapes: Any = None,
        args: Any = None,
        output_signature: Any = None,
        name: Name = None,
    ) -> Dataset:
        if not callable(generator):
            raise TypeError("`generator` must be a Python callable")
        specs = arguments.generator_specs(output_types, output_shapes, output_signature)
        source = Source(generator, specs, casts=output_signature is None)
        given = [operand(value) for value in (() if args is None else args)]
        return Dataset(_core.Dataset.generated(parts_of(specs), source.token, given), specs, source)

    @staticmethod
    def range(*args: Any, output_type: Any = dtypes.int64, name: Name = None) -> Dataset:
        if not 1 <= len(args) <= 3:
            raise ValueError(f"a range takes one to three arguments, not {len(args)}")
        start, stop, step = (*((0, *args) if len(args) == 1 else args), 1)[:3]
        handle = _core.Dataset.range(count(start), count(stop), count(step), output_type)
        return Dataset(handle, TensorSpec((), output_type))

    @staticmethod
    def counter(
        start: Any = 0, step: Any = 1, dtype: Any = dtypes.int64, name: Name = None
    ) -> Dataset:
        return Dataset(
            _core.Dataset.counter(count(start), count(step), dtype), TensorSpec((), dtype)
        )

    @staticmethod
    def random(
        seed: Any = None, rerandomize_each_iteration: Any = None, name: Name = None
    ) -> Dataset:
        handle = _core.Dataset.random(arguments.seed(seed), bool(rerandomize_each_iteration))
        return Dataset(handle, TensorSpec((), dtypes.int64))

    @staticmethod
    def list_files(
        file_pattern: Any, shuffle: Any = None, seed: Any = None, name: Name = None
    ) -> Dataset:
        handle = _core.Dataset.matching_files(arguments.paths(file_pattern))
        files = Dataset(handle, TensorSpec((), dtypes.string))
        if executing_eagerly():
            files = Dataset.from_tensor_slices(list(files.as_numpy_iterator()))
        return files.shuffle(UNKNOWN, seed) if shuffle is None or shuffle else files

    # Several datasets.

    @staticmethod
    def zip(*args: Any, datasets: Any = None, name: Name = None) -> Dataset:
        if bool(args) == (datasets is not None):
            raise TypeError("zip takes datasets either by position or as `datasets`")
        given = datasets if not args else args[0] if len(args) == 1 else args
        specs = structure.map_leaves(
            lambda leaf: _expect_dataset(leaf, "each input of zip").element_spec, given
        )
        flat = nest.flatten(given)
        return Dataset(_core.Dataset.zip([one._handle for one in flat]), specs, *flat)

    def concatenate(self, dataset: Dataset, name: Name = None) -> Dataset:
        (first, second), specs = _alike([self, dataset])
        return Dataset(first.concatenate(second), specs, self, dataset)

    @staticmethod
    def choose_from_datasets(
        datasets: Sequence[Dataset], choice_dataset: Dataset, stop_on_empty_dataset: bool = True
    ) -> Dataset:
        handles, specs = _alike(datasets)
        choices = _expect_dataset(choice_dataset, "`choice_dataset`")
        if not TensorSpec((), dtypes.int64).is_compatible_with(choices.element_spec):
            raise TypeError("the elements of `choice_dataset` must be int64 scalars")
        handle = _core.Dataset.choose(handles, choices._handle, bool(stop_on_empty_dataset))
        return Dataset(handle, specs, choices, *datasets)

    @staticmethod
    def sample_from_datasets(
        datasets: Sequence[Dataset],
        weights: Any = None,
        seed: Any = None,
        stop_on_empty_dataset: bool = False,
        rerandomize_each_iteration: Any = None,
    ) -> Dataset:
        handles, specs = _alike(datasets)
        if not isinstance(weights, Dataset):
            weights = Dataset.from_tensors(arguments.weights(weights, len(handles))).repeat()
        seeds = arguments.seed(seed)
        again = bool(rerandomize_each_iteration) or not seeds
        handle = _core.Dataset.sample(
            handles, weights._handle, seeds, again, bool(stop_on_empty_dataset)
        )
        return Dataset(handle, specs, weights, *datasets)

    # Functions.

    def map(
        self,
        map_func: Function,
        num_parallel_calls: Any = None,
        deterministic: bool | None = None,
        name: Name = None,
    ) -> Dataset:
        calls = arguments.parallel_calls(num_parallel_calls)
        may_end = not executing_eagerly_outside_functions()
        made = []

        def traced(flat: list[Tensor]) -> list[Tensor]:
            specs, results = functions.results_of(functions.call(map_func, self.element_spec, flat))
            made.append(specs)
            return results

        ordered = self._is_ordered(deterministic)
        return self._traced(lambda own: (own.map(traced, calls, ordered, may_end), made[0]))

    def _is_ordered(self, deterministic: bool | None) -> bool:
        chosen = self._options.deterministic if deterministic is None else deterministic
        return chosen is None or bool(chosen)

    def filter(self, predicate: Function, name: Name = None) -> Dataset:
        test = functions.predicate(predicate, self.element_spec)
        return self._traced(lambda own: (own.filter(test), self.element_spec))

    def take_while(self, predicate: Function, name: Name = None) -> Dataset:
        test = functions.predicate(predicate, self.element_spec)
        return self._traced(lambda own: (own.take_while(test), self.element_spec))

    def scan(self, initial_state: Any, scan_func: Function, name: Name = None) -> Dataset:
        state, initial = structure.take_apart(initial_state, operand)
        made = []

        def traced(flat: list[Tensor]) -> list[Tensor]:
            returned = scan_func(*structure.packer((state, self.element_spec))(flat))
            if not isinstance(returned, (tuple, list)) or len(returned) != 2:
                raise TypeError("`scan_func` must return a pair: the new state and an element")
            (new_state, specs), results = functions.results_of(tuple(returned))
            if (both := structure.common(state, new_state)) != state:
                raise _Relaxed(both)
            made.append(specs)
            return results

        def build(own: _core.Dataset) -> tuple[Any, ...]:
            return own.scan(initial, traced, [part[1] for part in parts_of(state)]), made[0]

        while True:
            try:
                return self._traced(build)
            except _Relaxed as relaxed:
                state = relaxed.args[0]

    def reduce(self, initial_state: Any, reduce_func: Function, name: Name = None) -> Any:
        states = self.scan(initial_state, lambda state, element: (reduce_func(state, element),) * 2)
        return iterators.final_element(
            Dataset.from_tensors(initial_state).concatenate(states), False
        )

    def flat_map(self, map_func: Function, name: Name = None) -> Dataset:
        return self.interleave(map_func, cycle_length=1)

    def interleave(
        self,
        map_func: Function,
        cycle_length: Any = None,
        block_length: Any = None,
        num_parallel_calls: Any = None,
        deterministic: bool | None = None,
        name: Name = None,
    ) -> Dataset:
        sizes = count(cycle_length, AUTOTUNE), count(block_length, 1)
        calls = arguments.parallel_calls(num_parallel_calls)
        ordered = self._is_ordered(deterministic)
        made: list[Dataset] = []

        def traced(flat: list[Tensor]) -> _core.Dataset:
            returned = functions.call(map_func, self.element_spec, flat)
            made.append(_expect_dataset(returned, "what `map_func` returns"))
            return made[0]._handle

        return self._traced(
            lambda own: (own.interleave(traced, *sizes, calls, ordered), made[0].element_spec, made)
        )

    def window(
        self,
        size: Any,
        shift: Any = None,
        stride: Any = 1,
        drop_remainder: Any = False,
        name: Name = None,
    ) -> Dataset:
        def windowed(spec: Any) -> DatasetSpec:
            parts = parts_of(spec)

            def build(packed: list[Any]) -> Dataset:
                return Dataset(_core.Dataset.unpacked(packed, parts), spec, [self])

            like = [TensorSpec([None], kind) for part in parts for kind in (part[0], dtypes.int64)]
            return DatasetSpec._made_by(build, spec, like)

        step = count(size if shift is None else shift)
        handle = self._handle.packed_windows(count(size), step, count(stride), flag(drop_remainder))
        return Dataset(handle, nest.map_structure(windowed, self.element_spec), self)

    def group_by_window(
        self,
        key_func: Function,
        reduce_func: Function,
        window_size: Any = None,
        window_size_func: Function | None = None,
        name: Name = None,
    ) -> Dataset:
        if (window_size is None) == (window_size_func is None):
            raise ValueError("give either `window_size` or `window_size_func`")
        key = functions.scalar_function(key_func, self.element_spec, dtypes.int64, "`key_func`")
        size = functions.scalar_function(
            window_size_func or (lambda _: window_size),
            TensorSpec((), dtypes.int64),
            dtypes.int64,
            "`window_size_func`",
        )
        made: list[Dataset] = []

        def reduce(value: Tensor, window: _core.Dataset) -> _core.Dataset:
            returned = reduce_func(value, self._then(window))
            made.append(_expect_dataset(returned, "what `reduce_func` returns"))
            return made[0]._handle

        return self._traced(
            lambda own: (own.group_by_window(key, size, reduce), made[0].element_spec, made)
        )

    def bucket_by_sequence_length(
        self,
        element_length_func: Function,
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        padded_shapes: Any = None,
        padding_values: Any = None,
        pad_to_bucket_boundary: bool = False,
        no_padding: bool = False,
        drop_remainder: Any = False,
        name: Name = None,
    ) -> Dataset:
        buckets = arguments.Buckets(bucket_boundaries, bucket_batch_sizes)

        def batched(bucket: Tensor, window: Dataset) -> Dataset:
            if no_padding:
                return window.batch(buckets.batch_size(bucket), drop_remainder)
            shapes = self.output_shapes if padded_shapes is None else padded_shapes
            if pad_to_bucket_boundary:
                fill = functools.partial(buckets.filled, bucket)
                shapes = nest.map_structure_up_to(
                    self.element_spec, fill, shapes, check_types=False
                )
            size = buckets.batch_size(bucket)
            return window.padded_batch(size, shapes, padding_values, drop_remainder)

        return self.group_by_window(
            lambda *element: buckets.find(element_length_func(*element)),
            batched,
            window_size_func=buckets.batch_size,
        )

    def apply(self, transformation_func: Callable[[Dataset], Dataset]) -> Dataset:
        return _expect_dataset(transformation_func(self), "what `transformation_func` returns")

    # Order and number.

    def repeat(self, count: Any = None, name: Name = None) -> Dataset:
        return self._then(self._handle.repeat(structure.count(count, -1)))

    def take(self, count: Any, name: Name = None) -> Dataset:
        return self._then(self._handle.take(structure.count(count)))

    def skip(self, count: Any, name: Name = None) -> Dataset:
        return self._then(self._handle.skip(structure.count(count)))

    def shard(self, num_shards: Any, index: Any, name: Name = None) -> Dataset:
        return self._then(self._handle.shard(count(num_shards), count(index)))

    def shuffle(
        self,
        buffer_size: Any,
        seed: Any = None,
        reshuffle_each_iteration: bool | None = None,
        name: Name = None,
    ) -> Dataset:
        again = reshuffle_each_iteration is None or bool(reshuffle_each_iteration)
        return self._then(self._handle.shuffle(count(buffer_size), arguments.seed(seed), again))

    def enumerate(self, start: Any = 0, name: Name = None) -> Dataset:
        return Dataset.zip(Dataset.counter(start), self)

    def unique(self, name: Name = None) -> Dataset:
        return self._then(self._handle.unique())

    def ignore_errors(self, log_warning: bool = False, name: Name = None) -> Dataset:
        return self._then(self._handle.ignore_errors(bool(log_warning)))

    # Batches.

    def batch(
        self,
        batch_size: Any,
        drop_remainder: Any = False,
        num_parallel_calls: Any = None,
        deterministic: bool | None = None,
        name: Name = None,
    ) -> Dataset:
        size, drops = count(batch_size), flag(drop_remainder)
        rows = TensorShape([arguments.known(size) if arguments.known(drops) else None])
        batches = self._reshaped(self._handle.batch(size, drops), rows.concatenate)
        batches._usual_rows = arguments.known(size)
        return batches

    def padded_batch(
        self,
        batch_size: Any,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: Any = False,
        name: Name = None,
    ) -> Dataset:
        shapes, values = arguments.paddings(self.element_spec, padded_shapes, padding_values)
        handle = self._handle.padded_batch(count(batch_size), shapes, values, flag(drop_remainder))
        batches = self._reshaped(handle, TensorShape)
        batches._usual_rows = arguments.known(count(batch_size))
        return batches

    def sparse_batch(self, batch_size: Any, row_shape: Any, name: Name = None) -> Dataset:
        if not isinstance(self.element_spec, TensorSpec):
            raise TypeError(f"a sparse batch is made of single tensors, not {self.element_spec}")
        sizes = arguments.sizes(row_shape)
        shape = TensorShape([None]).concatenate(arguments.known_shape(sizes))
        handle = self._handle.sparse_batch(count(batch_size), sizes)
        return Dataset(handle, SparseTensorSpec(shape, self.element_spec.dtype), self)

    def unbatch(self, name: Name = None) -> Dataset:
        arguments.expect_rows(self.element_spec)
        return self._reshaped(self._handle.unbatch(), lambda shape: shape[1:])

    def rebatch(self, batch_size: Any, drop_remainder: Any = False, name: Name = None) -> Dataset:
        return self.unbatch().batch(batch_size, drop_remainder)

    # Time.

    def prefetch(self, buffer_size: Any, name: Name = None) -> Dataset:
        return self._then(self._handle.prefetch(count(buffer_size, AUTOTUNE)))

    def cache(self, filename: Any = "", name: Name = None) -> Dataset:
        return self._then(self._handle.cache(arguments.paths(filename)))

    def with_options(self, options: Options, name: Name = None) -> Dataset:
        result = self._then(self._handle)
        result._options = self._options.merge(options)
        return result

    def options(self) -> Options:
        return Options().merge(self._options)

    # Reading.

    def cardinality(self) -> Tensor:
        return constant(self._handle.cardinality(), dtypes.int64)

    def __len__(self) -> int:
        if not executing_eagerly():
            raise TypeError("a dataset has a `len` only when executing eagerly; use cardinality()")
        if (length := self._handle.cardinality()) < 0:
            raise TypeError(
                f"The dataset {'is infinite' if length == INFINITE else 'length is unknown'}."
            )
        return length

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> iterators.OwnedIterator:
        iterators.expect_eager("a dataset")
        return iterators.OwnedIterator(self)

    def as_numpy_iterator(self) -> iterators.OwnedIterator:
        iterators.expect_eager("a dataset")
        if any(isinstance(spec, DatasetSpec) for spec in nest.flatten(self.element_spec)):
            raise TypeError("as_numpy_iterator cannot give elements that hold datasets")
        return iterators.OwnedIterator(self, _as_numpy=True)

    def get_single_element(self, name: Name = None) -> Any:
        return iterators.final_element(self, True)

    def make_one_shot_iterator(self) -> Any:
        return iterators.make_one_shot_iterator(self)

    def make_initializable_iterator(self, shared_name: Name = None) -> iterators.Iterator:
        return iterators.make_initializable_iterator(self, shared_name)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} element_spec={self.element_spec!r}>"


export("python.data.ops.dataset_ops.DatasetV1", "python.data.ops.dataset_ops.DatasetV2")(Dataset)
