"""Nested structures: sequences, mappings (in the order of their sorted keys) and attrs classes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, MappingView, Sequence
from typing import Any

from shardloop.exports import export

Path = tuple[Any, ...]


class Composite:
    """A value made of tensors, which can be fetched, fed and passed through control flow."""

    def _components(self) -> list[Any]:
        """Its tensors. One that it lacks is None."""
        raise NotImplementedError

    def _with_components(self, components: list[Any]) -> Any:
        """A value like this one, made of other tensors."""
        raise NotImplementedError

    def _fetched(self, values: list[Any]) -> Any:
        """What a run gives for it, from the values of its tensors. A feed takes the same form."""
        raise TypeError(f"a {type(self).__name__} cannot be fetched")

    def _loop_shapes(self, invariant: Any) -> list[Any]:
        """The shapes that its tensors keep in a loop, given the user's invariant or None."""
        return [None if part is None else part.shape for part in self._components()]


@export("nest.is_nested", "python.util.nest.is_sequence", "contrib.framework.nest.is_sequence")
def is_nested(seq: Any) -> bool:
    if isinstance(seq, (list, tuple, dict)):
        return True
    if isinstance(seq, (str, bytes, bytearray, range)):
        return False
    return isinstance(seq, (Sequence, Mapping, MappingView)) or hasattr(
        type(seq), "__attrs_attrs__"
    )


def as_list(value: Any) -> list[Any]:
    """For an argument that is one item, or a list or tuple of them."""
    return list(value) if isinstance(value, (list, tuple)) else [value]


def children(structure: Any, expand: bool = False) -> list[tuple[Any, Any]] | None:
    """The keys and items of a structure, or None for a leaf."""
    if expand and isinstance(structure, Composite):
        return [(i, part) for i, part in enumerate(structure._components()) if part is not None]
    if not is_nested(structure):
        return None
    if isinstance(structure, Mapping):
        try:
            return [(key, structure[key]) for key in sorted(structure)]
        except TypeError:
            raise TypeError("the keys of a nested dict must be sortable") from None
    if hasattr(structure, "_fields"):
        return list(zip(structure._fields, structure, strict=True))
    if hasattr(structure, "__attrs_attrs__"):
        return [(a.name, getattr(structure, a.name)) for a in structure.__attrs_attrs__]
    return list(enumerate(structure))


def rebuild(like: Any, items: dict[Any, Any]) -> Any:
    """A structure of the same kind as `like`, from its new items by key."""
    kind: Any = type(like)
    if isinstance(like, Composite):
        return like._with_components([items.get(i) for i in range(len(like._components()))])
    if isinstance(like, Mapping):
        pairs = [(key, items[key]) for key in like]
        return kind(like.default_factory, pairs) if isinstance(like, defaultdict) else kind(pairs)
    if hasattr(like, "_fields") or hasattr(like, "__attrs_attrs__"):
        return kind(*items.values())
    return list(items.values()) if isinstance(like, MappingView) else kind(items.values())


def replace_leaves(structure: Any, replace: Callable[[Any], Any], expand: bool = False) -> Any:
    """Like `map_structure`, but a part in which no leaf changes stays the same object."""
    items = children(structure, expand)
    if items is None:
        return replace(structure)
    new = {key: replace_leaves(item, replace, expand) for key, item in items}
    return structure if all(new[key] is item for key, item in items) else rebuild(structure, new)


def _walk(structure: Any, expand: bool, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    items = children(structure, expand)
    if items is None:
        yield path, structure
    else:
        for key, child in items:
            yield from _walk(child, expand, (*path, key))


@export("nest.flatten")
def flatten(structure: Any, expand_composites: bool = False) -> list[Any]:
    return [leaf for _, leaf in _walk(structure, expand_composites)]


@export("python.util.nest.flatten_with_tuple_paths")
def flatten_with_tuple_paths(
    structure: Any, expand_composites: bool = False
) -> list[tuple[Path, Any]]:
    return list(_walk(structure, expand_composites))


@export("python.util.nest.flatten_with_joined_string_paths")
def flatten_with_joined_string_paths(
    structure: Any, separator: str = "/", expand_composites: bool = False
) -> list[tuple[str, Any]]:
    found = _walk(structure, expand_composites)
    return [(separator.join(map(str, path)), leaf) for path, leaf in found]


@export("nest.pack_sequence_as")
def pack_sequence_as(structure: Any, flat_sequence: Any, expand_composites: bool = False) -> Any:
    count = len(flatten(structure, expand_composites))
    if not is_nested(flat_sequence):
        raise TypeError(f"flat_sequence must be a sequence, not {flat_sequence!r}")
    if count != len(flat_sequence):
        raise ValueError(
            f"Could not pack sequence: the structure has {count} leaves, "
            f"but {len(flat_sequence)} were given"
        )
    leaves = iter(flat_sequence)

    def pack(like: Any) -> Any:
        items = children(like, expand_composites)
        if items is None:
            return next(leaves)
        return rebuild(like, {key: pack(child) for key, child in items})

    return pack(structure)


def present_leaves(structure: Any) -> list[Any]:
    """All but None, with composites expanded."""
    return [leaf for leaf in flatten(structure, expand_composites=True) if leaf is not None]


def with_leaves(structure: Any, leaves: Iterator[Any]) -> Any:
    """`structure`, with the next of `leaves` in place of each of its `present_leaves`."""
    flat = [None if leaf is None else next(leaves) for leaf in flatten(structure, True)]
    return pack_sequence_as(structure, flat, expand_composites=True)


def _same_kind(a: Any, b: Any) -> bool:
    if hasattr(a, "_fields") and hasattr(b, "_fields"):
        return (type(a).__name__, a._fields) == (type(b).__name__, b._fields)
    return type(a) is type(b) or any(isinstance(a, k) and isinstance(b, k) for k in (list, Mapping))


def _align(shallow: Any, deep: Any, check_types: bool, expand: bool, exact: bool) -> Iterator[Any]:
    """The parts of `deep` where `shallow` has leaves. If `exact`, they must be leaves too."""
    ours, theirs = children(shallow, expand), children(deep, expand)
    if ours is None and (theirs is None or not exact):
        yield deep
        return

    def fault() -> str:
        return f"The two structures don't have the same nested structure: {shallow!r} and {deep!r}"

    if ours is None or theirs is None:
        raise (ValueError if exact else TypeError)(fault())
    if check_types and not _same_kind(shallow, deep):
        raise TypeError(f"{fault()} differ in type")
    mappings = isinstance(shallow, Mapping) and isinstance(deep, Mapping)
    if len(ours) != len(theirs) or (mappings and shallow.keys() != deep.keys()):
        raise ValueError(f"{fault()} differ in their {'keys' if mappings else 'length'}")
    for (_, a), (_, b) in zip(ours, theirs, strict=True):
        yield from _align(a, b, check_types, expand, exact)


@export("nest.assert_same_structure")
def assert_same_structure(
    nest1: Any, nest2: Any, check_types: bool = True, expand_composites: bool = False
) -> None:
    list(_align(nest1, nest2, check_types, expand_composites, exact=True))


@export("python.util.nest.flatten_up_to", "contrib.framework.nest.flatten_up_to")
def flatten_up_to(
    shallow_tree: Any, input_tree: Any, check_types: bool = True, expand_composites: bool = False
) -> list[Any]:
    return list(_align(shallow_tree, input_tree, check_types, expand_composites, exact=False))


@export("python.util.nest.map_structure_up_to", "contrib.framework.nest.map_structure_up_to")
def map_structure_up_to(
    shallow_tree: Any,
    func: Callable[..., Any],
    *inputs: Any,
    check_types: bool = True,
    expand_composites: bool = False,
) -> Any:
    columns = [flatten_up_to(shallow_tree, tree, check_types, expand_composites) for tree in inputs]
    results = [func(*leaves) for leaves in zip(*columns, strict=True)]
    return pack_sequence_as(shallow_tree, results, expand_composites)


@export("nest.map_structure")
def map_structure(
    func: Callable[..., Any],
    *structure: Any,
    check_types: bool = True,
    expand_composites: bool = False,
) -> Any:
    if not structure:
        raise ValueError("map_structure needs at least one structure")
    for other in structure[1:]:
        assert_same_structure(structure[0], other, check_types, expand_composites)
    return map_structure_up_to(
        structure[0], func, *structure, check_types=False, expand_composites=expand_composites
    )
