"""Objects whose variables `tf.train.Checkpoint` finds, by following their attributes."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from shardloop.exports import export
from shardloop.tf.framework.variables import Variable

# One for each restore that has values left, for objects that do not exist yet. It gives whether it
# still has any.
waiting_restores: list[Callable[[Any], bool]] = []


def resume_restores(changed: Any = None) -> None:
    """Restores the variables that `changed`, or by default any object, has gained."""
    if not waiting_restores:
        return
    # Taken out meanwhile, since restoring sets attributes too.
    taken = waiting_restores.copy()
    waiting_restores.clear()
    try:
        while taken:
            if (resume := taken.pop(0))(changed):
                waiting_restores.append(resume)
    finally:
        waiting_restores.extend(taken)


@export(
    "python.trackable.base.Trackable",
    "python.trackable.autotrackable.AutoTrackable",
    "python.training.tracking.base.Trackable",
    "python.training.tracking.tracking.AutoTrackable",
)
class Trackable:
    _UNTRACKED: ClassVar[frozenset[str]] = frozenset()

    def _trackable_children(self) -> dict[str, Any]:
        """What a checkpoint holds of it, under the names that it has there."""
        own = vars(self).items()
        return {name: v for name, v in own if name not in self._UNTRACKED and is_trackable(v)}

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if waiting_restores and is_trackable(value):
            resume_restores(self)


def is_trackable(value: Any, _within: tuple[int, ...] = ()) -> bool:
    """Whether it is a variable or has `_trackable_children`, or is a container of any such."""
    if isinstance(value, Variable) or hasattr(type(value), "_trackable_children"):
        return True
    if not isinstance(value, (list, tuple, Mapping)) or id(value) in _within:
        return False
    items = value.values() if isinstance(value, Mapping) else value
    return any(is_trackable(item, (*_within, id(value))) for item in items)


def children_of(value: Any) -> dict[str, Any]:
    """The children of anything that `is_trackable`."""
    if isinstance(value, Variable):
        return {}
    if hasattr(type(value), "_trackable_children"):
        return dict(value._trackable_children())
    if isinstance(value, Mapping):
        found = {key: item for key, item in value.items() if is_trackable(item)}
        if not all(isinstance(key, str) for key in found):
            raise ValueError(f"a checkpoint needs strings as the keys of variables: {list(found)}")
        return dict(sorted(found.items()))
    # TensorFlow knows a named tuple's items by name, and by position too.
    named = zip(getattr(value, "_fields", ()), value, strict=False)
    return {str(name): item for name, item in (*named, *enumerate(value)) if is_trackable(item)}
