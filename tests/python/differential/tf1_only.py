"""Prints the names that the real TensorFlow has under `compat.v1` alone, for the launcher."""

import inspect

import tensorflow as tf

# Gone from `compat.v1` as well.
REMOVED = ["contrib", "examples.tutorials"]
# These lead back to the top, or hold the same in both.
SKIPPED = {"compat.v1", "compat.v2", "raw_ops"}


def missing(old, new, prefix=""):
    for name in dir(old):
        path = prefix + name
        if name.startswith("_") or path in SKIPPED:
            continue
        if not hasattr(new, name):
            yield path
        elif inspect.ismodule(getattr(old, name)) and path.count(".") < 4:
            yield from missing(getattr(old, name), getattr(new, name), f"{path}.")


print(*sorted({*REMOVED, *missing(tf.compat.v1, tf)}), sep="\n")
