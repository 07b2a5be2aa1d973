"""Lookup tables. Each session holds its own entries."""

import os
import weakref
from typing import Any, NamedTuple

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import (
    DType,
    GraphKeys,
    Operation,
    SparseTensor,
    Tensor,
    TensorLike,
    TensorShape,
    add_op,
    as_dtype,
    convert_to_tensor,
    dtypes,
    get_default_graph,
    init_scope,
    name_scope,
    op,
)
from shardloop.tf.framework.eager import EagerTensor, executing_eagerly
from shardloop.tf.ops.casts import cast


def _older(name: str) -> tuple[str, str]:
    """The spellings that a name had before `tf.lookup`."""
    return f"contrib.lookup.{name}", f"python.ops.lookup_ops.{name}"


def _collect(key: str, item: Any) -> None:
    if not executing_eagerly():
        get_default_graph().add_to_collection(key, item)


@export("lookup.TextFileIndex", *_older("TextFileIndex"))
class TextFileIndex:
    WHOLE_LINE = -2
    LINE_NUMBER = -1


@export(*_older("TableInitializerBase"))
class TableInitializerBase:
    def __init__(self, key_dtype: Any, value_dtype: Any) -> None:
        self.key_dtype, self.value_dtype = as_dtype(key_dtype), as_dtype(value_dtype)

    def initialize(self, table: Any) -> Operation:
        raise NotImplementedError

    def _add(self, table: Any, op_type: str, *inputs: Any, **attrs: Any) -> Operation:
        if (table.key_dtype, table.value_dtype) != (self.key_dtype, self.value_dtype):
            raise TypeError(f"the types of table '{table.name}' are not those of its initializer")
        added = add_op(op_type, table.resource_handle, *inputs, **attrs)
        _collect(GraphKeys.TABLE_INITIALIZERS, added)
        return added


@export("lookup.KeyValueTensorInitializer", *_older("KeyValueTensorInitializer"))
class KeyValueTensorInitializer(TableInitializerBase):
    def __init__(
        self,
        keys: Any,
        values: Any,
        key_dtype: Any = None,
        value_dtype: Any = None,
        name: str | None = None,
    ) -> None:
        with init_scope():
            self._keys = convert_to_tensor(keys, key_dtype, "keys")
            self._values = convert_to_tensor(values, value_dtype, "values")
        self._keys.shape.assert_is_compatible_with(self._values.shape)
        self._name = name or "key_value_init"
        super().__init__(self._keys.dtype, self._values.dtype)

    def initialize(self, table: Any) -> Operation:
        with name_scope(self._name):
            return self._add(table, "LookupTableImportV2", self._keys, self._values)


@export("lookup.TextFileInitializer", *_older("TextFileInitializer"))
class TextFileInitializer(TableInitializerBase):
    """Keys and values are each a column of the lines, or one of TextFileIndex."""

    def __init__(
        self,
        filename: Any,
        key_dtype: Any,
        key_index: int,
        value_dtype: Any,
        value_index: int,
        vocab_size: int | None = None,
        delimiter: str = "\t",
        name: str | None = None,
        value_index_offset: int = 0,
    ) -> None:
        super().__init__(key_dtype, value_dtype)
        if not isinstance(filename, TensorLike) and not filename:
            raise ValueError("a TextFileInitializer needs a 'filename'")
        if vocab_size is not None and vocab_size <= 0:
            raise ValueError(f"'vocab_size' must be positive, not {vocab_size}")
        for index, dtype in (key_index, self.key_dtype), (value_index, self.value_dtype):
            if index < TextFileIndex.WHOLE_LINE:
                raise ValueError(f"a column's index cannot be {index}")
            if index == TextFileIndex.LINE_NUMBER and dtype is not dtypes.int64:
                raise ValueError(f"line numbers are int64, not {dtype.name}")
        self._filename = os.fspath(filename) if isinstance(filename, os.PathLike) else filename
        self._attrs = {
            "key_index": key_index,
            "value_index": value_index,
            "vocab_size": vocab_size,
            "delimiter": delimiter,
            "offset": value_index_offset,
        }
        self._name = name or "text_file_init"

    def initialize(self, table: Any) -> Operation:
        with name_scope(self._name):
            path = convert_to_tensor(self._filename, dtypes.string, "asset_filepath")
            _collect(GraphKeys.ASSET_FILEPATHS, path)
            return self._add(table, "InitializeTableFromTextFileV2", path, **self._attrs)


@export(*_older("TextFileStringTableInitializer"))
class TextFileStringTableInitializer(TextFileInitializer):
    def __init__(
        self,
        filename: Any,
        key_column_index: int = TextFileIndex.LINE_NUMBER,
        value_column_index: int = TextFileIndex.WHOLE_LINE,
        vocab_size: int | None = None,
        delimiter: str = "\t",
        name: str | None = "text_file_string_table_init",
    ) -> None:
        columns = dtypes.int64, key_column_index, dtypes.string, value_column_index
        super().__init__(filename, *columns, vocab_size, delimiter, name)


@export(*_older("TextFileIdTableInitializer"))
class TextFileIdTableInitializer(TextFileInitializer):
    def __init__(
        self,
        filename: Any,
        key_column_index: int = TextFileIndex.WHOLE_LINE,
        value_column_index: int = TextFileIndex.LINE_NUMBER,
        vocab_size: int | None = None,
        delimiter: str = "\t",
        name: str | None = "text_file_id_table_init",
        key_dtype: Any = dtypes.string,
    ) -> None:
        columns = key_dtype, key_column_index, dtypes.int64, value_column_index
        super().__init__(filename, *columns, vocab_size, delimiter, name)


@export(*_older("LookupInterface"))
class LookupInterface:
    name: str

    def __init__(self, key_dtype: Any, value_dtype: Any) -> None:
        self.key_dtype, self.value_dtype = as_dtype(key_dtype), as_dtype(value_dtype)

    def size(self, name: str | None = None) -> Tensor:
        raise NotImplementedError

    def lookup(self, keys: Any, name: str | None = None) -> Any:
        """Sparse keys give sparse values."""
        return self._each(keys, name)

    def __getitem__(self, keys: Any) -> Any:
        return self.lookup(keys)

    def _find(self, keys: Tensor, **options: Any) -> Tensor:
        raise NotImplementedError

    def _each(self, keys: Any, name: str | None, **options: Any) -> Any:
        with name_scope(name, f"{self.name}_Lookup", [keys]):
            if isinstance(keys, SparseTensor):
                return keys.with_values(self._find(_typed(keys.values, self.key_dtype), **options))
            return self._find(_typed(keys, self.key_dtype), **options)


def _typed(value: Any, dtype: DType, what: str = "keys") -> Tensor:
    if isinstance(value, TensorLike) and value.dtype.base_dtype is not dtype:
        raise TypeError(f"The table's {what} must be {dtype.name}, not {value.dtype.name}")
    return convert_to_tensor(value, dtype, what)


class _HeldTable(LookupInterface):
    """A table whose entries are a resource."""

    def __init__(
        self, op_type: str, key_dtype: Any, value_dtype: Any, default: Any, name: str, shared: Any
    ) -> None:
        super().__init__(key_dtype, value_dtype)
        self.name = name.rstrip("/").rpartition("/")[2]
        with init_scope():
            self.default_value = convert_to_tensor(default, self.value_dtype, "default_value")
            attrs: dict[str, Any] = {"key_dtype": self.key_dtype, "value_dtype": self.value_dtype}
            if op_type == "MutableHashTableV2" and self.default_value.shape.rank:
                op_type = "MutableHashTableOfTensorsV2"
                attrs["value_shape"] = self.default_value.shape
            else:
                self.default_value.shape.assert_has_rank(0)
            own = shared or _core.fresh_table_name(self.name)
            self._resource = op(op_type, shared_name=own, name=name, **attrs)
        self._release = None
        if isinstance(self._resource, EagerTensor) and not shared:
            handle = self._resource.numpy().decode()
            self._release = weakref.finalize(self, _core.release_resource, handle)

    @property
    def resource_handle(self) -> Tensor:
        if self._release is not None and not executing_eagerly():
            # A traced function or dataset may outlive this object, and needs the entries.
            self._release.detach()
        return self._resource

    def size(self, name: str | None = None) -> Tensor:
        return op("LookupTableSizeV2", self.resource_handle, name=name or f"{self.name}_Size")

    def export(self, name: str | None = None) -> tuple[Tensor, Tensor]:
        """The keys and their values, in no particular order."""
        types: dict[str, Any] = {"Tkeys": self.key_dtype, "Tvalues": self.value_dtype}
        keys, values = add_op(
            "LookupTableExportV2", self.resource_handle, name=name, **types
        ).outputs
        values.set_shape(TensorShape([None]).concatenate(self.default_value.shape))
        return keys, values

    def _find(self, keys: Tensor, default: Any = None, **_: Any) -> Tensor:
        default = self.default_value if default is None else default
        found = op(
            "LookupTableFindV2",
            self.resource_handle,
            keys,
            _typed(default, self.value_dtype, "values"),
        )
        found.set_shape(keys.shape.concatenate(self.default_value.shape))
        return found


@export("lookup.StaticHashTable")
class StaticHashTable(_HeldTable):
    """A table that never changes once its initializer has run."""

    def __init__(
        self,
        initializer: TableInitializerBase,
        default_value: Any,
        name: str | None = None,
        experimental_is_anonymous: bool = False,
        *,
        shared_name: str | None = None,
    ) -> None:
        types = initializer.key_dtype, initializer.value_dtype
        super().__init__("HashTableV2", *types, default_value, name or "hash_table", shared_name)
        with init_scope():
            self.initializer = self.init = initializer.initialize(self)


@export(*_older("HashTable"))
class HashTable(StaticHashTable):
    def __init__(
        self,
        initializer: TableInitializerBase,
        default_value: Any,
        shared_name: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(initializer, default_value, name, shared_name=shared_name)


class _Spec(NamedTuple):
    name: str
    tensor: Tensor


class _Saveable:
    """What a Saver needs of a table."""

    def __init__(self, table: _HeldTable) -> None:
        self.name, self._handle = table.name, table.resource_handle
        keys, values = table.export()
        self.specs = [_Spec(f"{self.name}-keys", keys), _Spec(f"{self.name}-values", values)]

    def restore(self, restored_tensors: Any, restored_shapes: Any) -> Operation:
        return add_op("LookupTableImportV2", self._handle, *restored_tensors)


@export("lookup.experimental.MutableHashTable", *_older("MutableHashTable"))
class MutableHashTable(_HeldTable):
    """Values have the shape of `default_value`. With `checkpoint`, a Saver keeps its entries."""

    def __init__(
        self,
        key_dtype: Any,
        value_dtype: Any,
        default_value: Any,
        name: str | None = "MutableHashTable",
        checkpoint: bool = True,
        experimental_is_anonymous: bool = False,
        *,
        shared_name: str | None = None,
    ) -> None:
        name = name or "MutableHashTable"
        super().__init__(
            "MutableHashTableV2", key_dtype, value_dtype, default_value, name, shared_name
        )
        with init_scope():
            if checkpoint and not executing_eagerly():
                get_default_graph().add_to_collection(GraphKeys.SAVEABLE_OBJECTS, _Saveable(self))

    def lookup(self, keys: Any, dynamic_default_values: Any = None, name: str | None = None) -> Any:  # type: ignore[override]
        return self._each(keys, name, default=dynamic_default_values)

    def insert(self, keys: Any, values: Any, name: str | None = None) -> Operation:
        entries = _typed(keys, self.key_dtype), _typed(values, self.value_dtype, "values")
        return add_op("LookupTableInsertV2", self.resource_handle, *entries, name=name)

    def remove(self, keys: Any, name: str | None = None) -> Operation:
        keys = _typed(keys, self.key_dtype)
        return add_op("LookupTableRemoveV2", self.resource_handle, keys, name=name)


@export(*_older("HasherSpec"))
class HasherSpec(NamedTuple):
    hasher: str
    key: Any


FastHashSpec = export(*_older("FastHashSpec"))(HasherSpec("fasthash", None))

_HASH_OPS = {
    "fasthash": "StringToHashBucketFast",
    "legacy": "StringToHashBucket",
    "stronghash": "StringToHashBucketStrong",
}


@export(*_older("StrongHashSpec"))
def strong_hash_spec(key: Any) -> HasherSpec:
    return HasherSpec("stronghash", key)


@export(*_older("IdTableWithHashBuckets"))
class IdTableWithHashBuckets(LookupInterface):
    """Keys that `table` lacks are hashed to the ids that follow its own."""

    def __init__(
        self,
        table: StaticHashTable | None,
        num_oov_buckets: int,
        hasher_spec: HasherSpec = FastHashSpec,
        name: str | None = None,
        key_dtype: Any = None,
    ) -> None:
        stored = dtypes.string if table is None else table.key_dtype
        super().__init__(stored if key_dtype is None else key_dtype, dtypes.int64)
        if table is None and num_oov_buckets <= 0:
            raise ValueError("without a table, 'num_oov_buckets' must be positive")
        if table is not None and table.value_dtype is not dtypes.int64:
            raise TypeError(f"ids must be int64, not {table.value_dtype.name}")
        if table is not None and stored.is_integer != self.key_dtype.is_integer:
            raise TypeError(f"the table has {stored.name} keys, not {self.key_dtype.name}")
        if hasher_spec.hasher not in _HASH_OPS:
            raise ValueError(f"there is no hasher {hasher_spec.hasher!r}")
        self.name = name or "IdTableWithHashBuckets"
        self._table, self._buckets, self._hasher = table, num_oov_buckets, hasher_spec

    @property
    def initializer(self) -> Operation:
        return add_op("NoOp") if self._table is None else self._table.initializer

    init = initializer

    @property
    def resource_handle(self) -> Tensor | None:
        return None if self._table is None else self._table.resource_handle

    def size(self, name: str | None = None) -> Tensor:
        buckets = convert_to_tensor(self._buckets, dtypes.int64)
        return buckets if self._table is None else self._table.size(name) + buckets

    def _hashed(self, keys: Tensor) -> Tensor:
        text = op("AsString", keys) if keys.dtype.is_integer else keys
        op_type = _HASH_OPS[self._hasher.hasher]
        return op(op_type, text, num_buckets=self._buckets, key=self._hasher.key)

    def _find(self, keys: Tensor, **_: Any) -> Tensor:
        table = self._table
        if table is None:
            return self._hashed(keys)
        ids: Tensor = table.lookup(cast(keys, table.key_dtype))
        if self._buckets == 0:
            return ids
        return _core.with_hashed_ids(
            ids.graph, ids, table.default_value, self._hashed(keys), table.size()
        )


@export("lookup.StaticVocabularyTable")
class StaticVocabularyTable(IdTableWithHashBuckets):
    def __init__(
        self,
        initializer: TableInitializerBase | None,
        num_oov_buckets: int,
        lookup_key_dtype: Any = None,
        name: str | None = None,
        experimental_is_anonymous: bool = False,
    ) -> None:
        if num_oov_buckets <= 0:
            raise ValueError(f"'num_oov_buckets' must be positive, not {num_oov_buckets}")
        table = None if initializer is None else StaticHashTable(initializer, -1)
        super().__init__(table, num_oov_buckets, FastHashSpec, name, lookup_key_dtype)


def _id_table(
    initializer: TableInitializerBase, default: Any, buckets: int, hasher: HasherSpec, dtype: DType
) -> LookupInterface:
    if buckets < 0:
        raise ValueError(f"'num_oov_buckets' cannot be {buckets}")
    table = StaticHashTable(initializer, default)
    return IdTableWithHashBuckets(table, buckets, hasher, key_dtype=dtype) if buckets else table


def _stored_type(dtype: DType) -> DType:
    if not dtype.is_integer and dtype is not dtypes.string:
        raise TypeError(f"keys must be integers or strings, not {dtype.name}")
    return dtypes.int64 if dtype.is_integer else dtype


def _positions(vocabulary: Tensor) -> Tensor:
    return cast(op("Range", 0, op("Size", vocabulary), 1), dtypes.int64)


@export("contrib.lookup.string_to_index_table_from_file", *_older("index_table_from_file"))
def index_table_from_file(
    vocabulary_file: Any = None,
    num_oov_buckets: int = 0,
    vocab_size: int | None = None,
    default_value: Any = -1,
    hasher_spec: HasherSpec = FastHashSpec,
    key_dtype: Any = dtypes.string,
    name: str | None = None,
    key_column_index: int = TextFileIndex.WHOLE_LINE,
    value_column_index: int = TextFileIndex.LINE_NUMBER,
    delimiter: str = "\t",
) -> LookupInterface:
    dtype, columns = as_dtype(key_dtype), (key_column_index, value_column_index)
    with name_scope(name, "string_to_index"):
        initializer = TextFileIdTableInitializer(
            vocabulary_file, *columns, vocab_size, delimiter, "table_init", _stored_type(dtype)
        )
        return _id_table(initializer, default_value, num_oov_buckets, hasher_spec, dtype)


@export("python.ops.lookup_ops.index_table_from_tensor")
def index_table_from_tensor(
    vocabulary_list: Any,
    num_oov_buckets: int = 0,
    default_value: Any = -1,
    hasher_spec: HasherSpec = FastHashSpec,
    dtype: Any = dtypes.string,
    name: str | None = None,
) -> LookupInterface:
    dtype = as_dtype(dtype)
    with init_scope(), name_scope(name, "string_to_index"):
        keys = convert_to_tensor(vocabulary_list)
        if _stored_type(keys.dtype) is not _stored_type(dtype):
            raise ValueError(f"the vocabulary is {keys.dtype.name}, but 'dtype' is {dtype.name}")
        initializer = KeyValueTensorInitializer(cast(keys, _stored_type(dtype)), _positions(keys))
        return _id_table(initializer, default_value, num_oov_buckets, hasher_spec, dtype)


@export(
    "contrib.lookup.index_table_from_tensor", "contrib.lookup.string_to_index_table_from_tensor"
)
def index_table_from_mapping(mapping: Any, *args: Any, **kwargs: Any) -> LookupInterface:
    return index_table_from_tensor(mapping, *args, **kwargs)


@export(*_older("index_to_string_table_from_file"))
def index_to_string_table_from_file(
    vocabulary_file: Any,
    vocab_size: int | None = None,
    default_value: Any = "UNK",
    name: str | None = None,
    key_column_index: int = TextFileIndex.LINE_NUMBER,
    value_column_index: int = TextFileIndex.WHOLE_LINE,
    delimiter: str = "\t",
) -> StaticHashTable:
    with name_scope(name, "index_to_string"):
        initializer = TextFileStringTableInitializer(
            vocabulary_file, key_column_index, value_column_index, vocab_size, delimiter
        )
        return StaticHashTable(initializer, default_value)


@export("python.ops.lookup_ops.index_to_string_table_from_tensor")
def index_to_string_table_from_tensor(
    vocabulary_list: Any, default_value: Any = "UNK", name: str | None = None
) -> StaticHashTable:
    with init_scope(), name_scope(name, "index_to_string"):
        words = convert_to_tensor(vocabulary_list, dtypes.string)
        return StaticHashTable(KeyValueTensorInitializer(_positions(words), words), default_value)


@export("contrib.lookup.index_to_string_table_from_tensor")
def index_to_string_table_from_mapping(mapping: Any, *args: Any, **kwargs: Any) -> StaticHashTable:
    return index_to_string_table_from_tensor(mapping, *args, **kwargs)
