"""Runs the cases of one area on whichever TensorFlow `import tensorflow` gives.

An area is a file `NAME_cases.py` that defines `cases = Cases()`. Run as a program, under the real
TensorFlow, this writes `records/NAME.jsonl` or, with --check, compares with it.

Only TensorFlow 1.15 has `tf.contrib`, so it records the areas whose names start with "contrib".
They and this file keep to what Python 3.7 has, apart from `zip`'s `strict`.
"""

import builtins
import importlib
import json
import math
import sys
import traceback
import zlib
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

HERE = Path(__file__).resolve().parent

# Relative to the largest finite element. Sums are taken in another order, and functions such as
# exp differ in their last bits: each of these allows some tens of roundings, or two for bfloat16.
TOLERANCES = {"float64": 1e-12, "float32": 4e-6, "bfloat16": 2**-7}


class Cases:
    """A table of small programs. Each is called with a new default graph.

    What it returns is compared: tensors by type, static shape and value (after the variables'
    initialisers have run), other things as they are, in any nesting. So are the names, types and
    shapes of its variables. Random values cannot be compared.

    A case whose name ends in `_fails` must raise, and no other may. The type of its error is
    compared, and whether it came from the program or from the run.

    With `eager`, the cases run eagerly instead, under TensorFlow 2's behaviour. Their file then
    imports `tensorflow.compat.v2`, and only what they return is compared.
    """

    def __init__(self, eager=False):
        self.eager = eager
        self.programs = {}
        # For each case that `op` added, a program that does the same eagerly.
        self.eager_twins = {}

    def add(self, name, program, tolerance=1):
        """`tolerance` multiplies TOLERANCES; say why, wherever it is given."""
        assert name not in self.programs, f"there are two cases named {name}"
        self.programs[name] = (program, tolerance)

    def __call__(self, program):
        self.add(program.__name__, program)
        return program

    def table(self, **programs):
        for name, program in programs.items():
            self.add(name, program)

    def model(self, name, function, *arrays, tolerance=1):
        """Applies `function` to placeholders that know only their ranks and last sizes, with
        `fixed` weights. Takes the gradients of the inputs and of the weights."""

        def program():
            values = [np.asarray(array) for array in arrays]
            shapes = [[None] * (v.ndim - 1) + [v.shape[-1] if v.ndim > 1 else None] for v in values]
            inputs = list(map(tf.placeholder, [v.dtype for v in values], shapes))
            with tf.variable_scope("net", custom_getter=fixed):
                result = function(*inputs)
            xs = [x for x in inputs if x.dtype.is_floating] + tf.trainable_variables()
            ys = [y for y in tf.nest.flatten(result) if tf.is_tensor(y) and y.dtype.is_floating]
            gradients = tf.gradients(ys, xs, [unequal_seeds(y) for y in ys])
            # They are compared as one vector: a bias's may be a sum that nearly cancels, and its
            # rounding follows the size of the terms. TensorFlow's loops lose their static shapes.
            joined = tf.concat([tf.reshape(g, [-1]) for g in gradients if g is not None], 0)
            found = [g is None for g in gradients], tf.placeholder_with_default(joined, None)
            return Fed((result, found), dict(zip(inputs, values, strict=True)))

        self.add(name, program, tolerance)

    def op(self, name, function, *arrays, gradient=True, tolerance=1):
        """Applies `function` to placeholders for `arrays`, and takes its gradients.

        It does so twice: with the placeholders' shapes known, and with just their ranks. Eager
        cases apply it once, to constants, under a tape.
        """

        def program():
            feeds = {}
            results = [apply(feeds, known) for known in (True, False)]
            return Fed(results, feeds)

        def apply(feeds, known):
            values = [np.asarray(array) for array in arrays]
            inputs = [
                tf.placeholder(tf.as_dtype(v.dtype), v.shape if known else [None] * v.ndim)
                for v in values
            ]
            feeds.update(zip(inputs, values, strict=True))
            result = function(*inputs)
            return with_gradients(inputs, result, tf.gradients)

        def eagerly():
            inputs = [tf.constant(np.asarray(array)) for array in arrays]
            with tf.GradientTape() as tape:
                tape.watch([x for x in inputs if x.dtype.is_floating])
                result = function(*inputs)
            return with_gradients(inputs, result, tape.gradient)

        def with_gradients(inputs, result, differentiate):
            xs = [x for x in inputs if x.dtype.is_floating]
            ys = [y for y in tf.nest.flatten(result) if tf.is_tensor(y) and y.dtype.is_floating]
            if not (gradient and xs and ys):
                return result
            return result, differentiate(ys, xs, [unequal_seeds(y) for y in ys])

        self.add(name, eagerly if self.eager else program, tolerance)
        if not self.eager:
            self.eager_twins[name] = eagerly


class Fed:
    """A program's result, with the feeds that it needs."""

    def __init__(self, result, feeds):
        self.result, self.feeds = result, feeds


def sample(*shape, low=-2.0, high=2.0, dtype="float32", seed=0):
    """Values that are the same under every NumPy."""
    return np.random.RandomState(seed).uniform(low, high, shape).astype(dtype)


def fixed(getter, name, shape, **kwargs):
    """A custom getter that gives each variable first values of its own, which are not random."""
    values = sample(
        *shape, low=0.25 if "variance" in name else -1, high=1, seed=zlib.crc32(name.encode())
    )
    return getter(name, shape, **{**kwargs, "initializer": tf.constant_initializer(values)})


def unequal_seeds(y):
    """Unequal seeds for a gradient, since ones would hide a fault in where its elements go."""
    raw = tf.raw_ops
    steps = raw.Cast(x=raw.Range(start=0, limit=raw.Size(input=y), delta=1) % 7, DstT=y.dtype)
    return raw.Reshape(tensor=steps * 0.25 - 0.625, shape=raw.Shape(input=y))


def _element(value):
    if isinstance(value, bytes):
        return value.decode("latin-1")
    return value if not isinstance(value, float) or math.isfinite(value) else repr(value)


def _encode_array(value):
    array = np.asarray(value, dtype=object if isinstance(value, bytes) else None)
    name = array.dtype.name
    if name in ("float32", "bfloat16"):
        # The shortest digits that give the same float32 again.
        items = [float(str(item)) for item in array.astype(np.float32).ravel()]
    else:
        items = array.ravel().tolist()
    return {"array": name, "shape": list(array.shape), "values": [_element(x) for x in items]}


def _encode(item, fetch):
    """`item` as JSON, with `fetch(tensor)` for each tensor."""
    if isinstance(item, tf.IndexedSlices):
        return {"slices": _encode([item.values, item.indices, item.dense_shape], fetch)}
    if isinstance(item, tf.SparseTensor):
        parts = _encode([item.indices, item.values, item.dense_shape], fetch)
        return {"sparse": parts, "static": _describe(item)}
    if isinstance(item, tf.Operation) or tf.is_tensor(item):
        return fetch(item)
    if isinstance(item, (np.ndarray, np.generic)):
        return _encode_array(item)
    if isinstance(item, dict):
        return {"dict": [[str(key), _encode(value, fetch)] for key, value in item.items()]}
    if isinstance(item, list):
        return [_encode(value, fetch) for value in item]
    if isinstance(item, tuple):
        return {type(item).__name__: [_encode(value, fetch) for value in item]}
    if isinstance(item, bytes):
        return {"bytes": _element(item)}
    if item is None or isinstance(item, (bool, int, float, str)):
        return _element(item)
    assert isinstance(item, (tf.DType, tf.TensorShape, tf.Dimension)), f"cannot record {item!r}"
    return repr(item)


def _describe(tensor):
    return f"{tensor.dtype.base_dtype.name}{tensor.shape}"


def raised(function, *args, **kwargs):
    """The name of the error that a call raises, or None: for several faults in one case."""
    try:
        function(*args, **kwargs)
    except Exception as error:
        return type(error).__name__
    return None


def observe_eagerly(name, program):
    """What an eager program does, as JSON."""
    assert tf.executing_eagerly()
    fails = name.endswith("_fails")
    try:
        result = program()
    except Exception as error:
        if not fails or isinstance(error, (NameError, AttributeError, ImportError)):
            raise
        return {"error": type(error).__name__}
    assert not fails, f"{name} raised nothing"
    return {"result": _encode(result, lambda x: {"tensor": _encode_array(x.numpy())})}


def observe(name, program):
    """What a program does in a graph, as JSON."""
    fails = name.endswith("_fails")
    stage = "program"
    with tf.Graph().as_default():
        try:
            result, feeds = program(), None
            if isinstance(result, Fed):
                result, feeds = result.result, result.feeds
            variables = tf.global_variables() + tf.local_variables()
            stage = "run"
            tensors = []
            _encode(result, tensors.append)
            values = []
            if tensors:
                with tf.Session() as session:
                    session.run([variable.initializer for variable in variables])
                    values = session.run(tensors, feeds)
        except Exception as error:
            if not fails or isinstance(error, (NameError, AttributeError, ImportError)):
                raise
            return {"error": type(error).__name__, "in": stage}
    assert not fails, f"{name} raised nothing"

    def fetched(tensor):
        value = values.pop(0)
        return "op" if value is None else {"static": _describe(tensor), **_encode_array(value)}

    seen = {"result": _encode(result, fetched)}
    if variables:
        seen["variables"] = [
            f"{v.name} {_describe(v)}" + " trainable" * v.trainable for v in variables
        ]
    return seen


def differences(got, want, tolerance, path="", found=None):
    """A line for each place where two observations disagree."""
    found = [] if found is None else found
    if isinstance(got, dict) and isinstance(want, dict) and got.keys() == want.keys():
        for key in want:
            if key == "values" and want.get("array") in TOLERANCES:
                if not _close(got[key], want[key], tolerance * TOLERANCES[want["array"]]):
                    found.append(f"{path}: {got[key]}, but TensorFlow gives {want[key]}")
            else:
                differences(got[key], want[key], tolerance, f"{path}/{key}", found)
    elif isinstance(got, list) and isinstance(want, list) and len(got) == len(want):
        for index, pair in enumerate(zip(got, want, strict=True)):
            differences(*pair, tolerance, f"{path}/{index}", found)
    elif got != want or type(got) is not type(want):
        found.append(f"{path}: {got!r}, but TensorFlow gives {want!r}")
    return found


def _close(got, want, tolerance):
    got, want = (np.array([float(x) for x in values]) for values in (got, want))
    scale = np.abs(want[np.isfinite(want)]).max(initial=0)
    return got.shape == want.shape and np.allclose(got, want, 0, tolerance * scale, equal_nan=True)


def areas():
    return sorted(file.stem.rpartition("_")[0] for file in HERE.glob("*_cases.py"))


def cases_of(area):
    return importlib.import_module(f"{area}_cases").cases


def programs(area):
    return cases_of(area).programs


def record_file(area):
    return HERE / "records" / f"{area}.jsonl"


def read_records(area):
    file = record_file(area)
    return dict(map(json.loads, file.read_text().splitlines())) if file.exists() else {}


def main(arguments):
    assert tf.__version__.startswith(("1.15.", "2.15.")) and "shardloop" not in sys.modules
    is_old = tf.__version__.startswith("1.")
    own = [area for area in areas() if area.startswith("contrib") == is_old]
    if is_old:
        plain_zip = zip
        builtins.zip = lambda *items, strict=False: plain_zip(*items)
    tf.logging.set_verbosity(tf.logging.FATAL)
    # A Session whose constructor failed complains when it is collected.
    sys.unraisablehook = lambda _: None
    check = "--check" in arguments
    faults, broken = [], []
    chosen = [name for name in arguments if name != "--check"] or own
    for area in set(chosen) - set(own):
        return f"TensorFlow {tf.__version__} has no area '{area}'; choose among: {', '.join(own)}"
    # TensorFlow cannot go back to eager execution, so that comes first.
    for area in sorted(chosen, key=lambda area: not cases_of(area).eager):
        eager = cases_of(area).eager
        if not eager:
            tf.disable_v2_behavior()
        old, lines = read_records(area), []
        for name, (program, tolerance) in programs(area).items():
            try:
                seen = (observe_eagerly if eager else observe)(name, program)
            except Exception:
                broken.append(f"{area}/{name} is broken:\n{traceback.format_exc(limit=4)}")
                continue
            changes = differences(old.get(name), seen, tolerance)
            faults += [f"{area}/{name}{change}" for change in changes]
            # Last bits vary with the processor, and are no reason to rewrite a line.
            lines.append(json.dumps([name, seen if changes else old[name]], separators=(",", ":")))
        if not check:
            record_file(area).write_text("".join(line + "\n" for line in lines))
        print(f"{area}: {len(lines)} cases")
    if check and faults:
        broken += ["these records are out of date:", *faults]
    return "\n".join(broken) or 0


if __name__ == "__main__":
    # The cases import this file by name, and must share its classes.
    sys.exit(importlib.import_module("harness").main(sys.argv[1:]))
