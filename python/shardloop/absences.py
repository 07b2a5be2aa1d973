"""What to tell a user about a name that we lack."""

import functools

from shardloop import exports
from shardloop.omissions import RENAMED, reason_for


def spelling(dialect: int, name: str, home: int, top: str = "tf") -> str:
    """How a program in the dialect `home` writes a name of `dialect`."""
    head = name.partition(".")[0]
    if head in exports.ROOTS:
        return name
    plain = dialect == home or head in ("python", "core")
    return ".".join(filter(None, [top, "" if plain else f"compat.v{dialect}", name]))


def _nearest(dialect: int, name: str) -> list[str]:
    from difflib import get_close_matches

    path, _, leaf = name.rpartition(".")
    public = [n for n in exports.all_names(dialect) if not n.startswith(("python.", "raw_ops."))]
    close = get_close_matches(leaf, exports.members(dialect, path), 2, 0.7)
    found = [f"{path}.{sibling}".lstrip(".") for sibling in close]
    found += [other for other in public if other.rpartition(".")[2] == leaf][:2]
    return found or get_close_matches(name, public, 2, 0.8)


@functools.cache
def advice(dialect: int, name: str, home: int) -> str:
    other = 3 - dialect
    if name in exports.all_names(other):
        return (
            f"that name belongs to TensorFlow {other}. "
            f"Write {spelling(other, name, home)}, or run with --tf {other}"
        )
    if reason := reason_for(name):
        return f"it is left out. {reason}"
    if name in RENAMED:
        return f"TensorFlow 1.0 renamed it to {spelling(1, RENAMED[name], home)}"
    if nearest := [spelling(dialect, near, home) for near in _nearest(dialect, name)]:
        return f"the nearest that it has: {', '.join(nearest)}"
    return "it has nothing of a similar name; docs/compatibility.md lists what it has"
