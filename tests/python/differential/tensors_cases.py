"""Types, shapes, conversion, operators and nested structures."""

import collections
import operator

import numpy as np
import tensorflow.compat.v1 as tf

from harness import Cases, Fed, raised, sample

cases = Cases()
Point = collections.namedtuple("Point", "x y")
Shape = tf.TensorShape


@cases
def dtype_properties():
    names = "float32 float64 bfloat16 float16 int8 int32 int64 uint8 uint32 bool string complex64"
    flags = ("is_floating", "is_integer", "is_unsigned", "is_bool", "is_complex")
    types = [getattr(tf, name) for name in names.split()]
    return [[t.name, str(t), t.as_datatype_enum, [getattr(t, f) for f in flags]] for t in types]


cases.table(
    as_dtype=lambda: [
        tf.as_dtype(value)
        for value in ("float", "double", 9, np.uint8, np.dtype("S3"), float, bool, np.object_)
    ],
    dtype_equality=lambda: [
        tf.int32 == other for other in ("int32", np.int32, tf.int64, None, "x")
    ],
    dtype_ranges=lambda: [[float(t.min), float(t.max), t.size] for t in (tf.int32, tf.float32)],
    unknown_dtype_fails=lambda: tf.as_dtype("float33"),
    shape_text=lambda: [
        [str(Shape(dims)), repr(Shape(dims))] for dims in (None, [], [3], [None, 2], 4)
    ],
    shape_items=lambda: [Shape([2, None, 4])[key] for key in (0, 1, -1, slice(1, None))],
    unknown_shape_items=lambda: [Shape(None)[key] for key in (0, slice(1, 3), slice(1, None))],
    shape_algebra=lambda: [
        Shape([2, None]).merge_with([None, 3]),
        Shape([2]) + [None],  # noqa: RUF005
        Shape([2]).concatenate(None),
        Shape([2, 3]).most_specific_compatible_shape([2, 4]),
        Shape(None).with_rank(2),
        Shape([2, 3]).num_elements(),
        Shape([2, None]).num_elements(),
        Shape([2, 3]) == [2, 3],
        Shape([2, 3]) != (2, 4),
        bool(Shape([])),
        bool(Shape(None)),
    ],
    shape_faults=lambda: [
        raised(Shape, [-1]),
        raised(Shape, [1.5]),
        raised(Shape(None).as_list),
        raised(len, Shape(None)),
        raised(Shape([2]).merge_with, [3]),
        raised(Shape([2]).with_rank_at_least, 2),
        raised(Shape([2]).__getitem__, 1),
        raised(int, tf.Dimension(None)),
    ],
    dimension_arithmetic=lambda: [
        function(a, b)
        for function in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.lt)
        for a, b in ((tf.Dimension(7), 2), (9, tf.Dimension(2)), (tf.Dimension(None), 2))
    ],
    constants=lambda: [
        tf.constant(value)
        for value in (1, 2**40, 1.5, True, "é", b"a\0", [], [[1, 2.5]], np.arange(2), np.float64(2))
    ],
    constants_with_types=lambda: [
        tf.constant(1, tf.float64),
        tf.constant(0.1, tf.float64),
        tf.constant([1.00390625, 3.1], tf.bfloat16),
        tf.constant(np.array([1.7]), tf.int32),
        tf.constant([], tf.string),
        tf.constant([np.float32(1), np.float32(2)]),
        tf.constant([np.int64(1), 2]),
        tf.constant(np.array(["ab", "c"])),
        tf.constant(np.arange(6).reshape(2, 3).T),
    ],
    constants_with_shapes=lambda: [
        tf.constant(7, shape=[2, 2]),
        tf.constant([1, 2, 3, 4], shape=[2, 2]),
        tf.constant([1, 2], shape=[2, 2]),
        tf.constant("a", shape=[2]),
    ],
    constant_faults=lambda: [
        raised(tf.constant, 1.5, tf.int32),
        raised(tf.constant, "a", tf.float32),
        raised(tf.constant, 1, tf.string),
        raised(tf.constant, 1, tf.bool),
        raised(tf.constant, None),
        raised(tf.constant, [[1], [2, 3]]),
        raised(tf.constant, [1, 2, 3], shape=[2]),
        raised(tf.constant, [1, 2], shape=[1, 2], verify_shape=True),
        raised(tf.constant, {"a": 1}),
        raised(tf.constant, tf.constant(1)),
    ],
    packed_lists=lambda: [
        tf.convert_to_tensor([tf.constant(1.0), 2]),
        tf.convert_to_tensor([[1, 2], [tf.constant(3, tf.int64), 4]]),
        tf.convert_to_tensor([tf.Dimension(2), 3, tf.constant(4)]),
        tf.convert_to_tensor(Shape([2, 3])),
        tf.convert_to_tensor(1, preferred_dtype=tf.float64),
        tf.convert_to_tensor(1.5, preferred_dtype=tf.int32),
    ],
    a_list_is_cast_to_the_type_wanted=lambda: [
        tf.convert_to_tensor([[tf.constant(1.5), 2], tf.constant([3, 4], tf.int64)], tf.int32),
        tf.convert_to_tensor([tf.constant(1)], preferred_dtype=tf.float64),
        tf.add(tf.ones([2]), [tf.constant(1), 2]),
    ],
    narrow_integers_wrap=lambda: [
        tf.constant([0, 200], tf.uint8) < 256,
        tf.constant([300, -1], tf.uint8),
        tf.constant(70000, tf.int16),
    ],
    sizes_worked_out_in_floats=lambda: [
        tf.reshape(tf.range(8), [tf.sqrt(tf.shape(tf.ones([8]))[0] / 2), -1]),
        tf.zeros([tf.ceil(tf.constant(0.3) * 5), tf.round(tf.constant(1.5) + 1)]),
        tf.tile([1], [tf.cast(tf.maximum(tf.floor(tf.constant(2.7) - 1), 0), tf.int32)]),
    ],
    conversion_faults=lambda: [
        raised(tf.convert_to_tensor, tf.constant(1), tf.float32),
        raised(tf.convert_to_tensor, [tf.constant(1), tf.constant(1.0)]),
        raised(tf.convert_to_tensor, Shape([None])),
        raised(tf.convert_to_tensor, tf.no_op()),
    ],
    static_values=lambda: [
        tf.get_static_value(tensor)
        for tensor in (tf.constant([1.5]), tf.constant(2), tf.placeholder(tf.int32, []))
    ],
    tensor_text=lambda: [
        [str(tensor), repr(tensor), repr(tensor.op)]
        for tensor in (tf.placeholder(tf.float32, [None, 3], "x"), tf.placeholder(tf.string))
    ],
    python_cannot_look_inside=lambda: [
        raised(function, tf.constant([1, 2])) for function in (bool, len, list, np.array)
    ],
    operator_faults=lambda: [
        raised(operator.add, tf.constant(1), tf.constant(1.0)),
        raised(operator.add, tf.constant(1), 1.5),
        raised(operator.add, tf.constant([1, 2]), tf.constant([1, 2, 3])),
        raised(operator.truediv, tf.constant(1), tf.constant(1.0)),
        raised(operator.and_, tf.constant(1.0), tf.constant(1.0)),
    ],
    numpy_on_the_left=lambda: [
        np.sqrt(2 / np.pi) * tf.constant([1.0, 2.0]),
        np.arange(2.0) - tf.constant([1.0, 2.0]),
        np.arange(2) < tf.constant([1, 1]),
    ],
    tensors_compare_by_identity=lambda: tf.constant(1) == tf.constant(1),
    flatten=lambda: tf.nest.flatten({"b": [1, (2, "xy")], "a": Point(3, None)}),
    pack=lambda: tf.nest.pack_sequence_as({"b": [0, 0], "a": Point(0, 0)}, [1, 2, 3, 4]),
    map_structure=lambda: tf.nest.map_structure(operator.add, [1, {"a": 2}], [3, {"a": 4}]),
    nest_faults=lambda: [
        raised(tf.nest.assert_same_structure, [1], (1,)),
        raised(tf.nest.assert_same_structure, [1], (1,), check_types=False),
        raised(tf.nest.assert_same_structure, [1], [[1]]),
        raised(tf.nest.assert_same_structure, {"a": 1}, {"b": 1}),
        raised(tf.nest.pack_sequence_as, [1, 2], [1]),
    ],
)

for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "lt", "le", "gt", "ge"):
    function = getattr(operator, name)

    def both_ways(x, y, function=function):
        return [function(x, y), function(x, 3), function(3, y)]

    cases.op(f"{name}_floats", both_ways, sample(2, 3), sample(3, low=0.5, seed=1))
    cases.op(f"{name}_integers", both_ways, np.int32([[7], [-7]]), np.int32([2, -3]))
cases.op("pow", lambda x, y: [x**y, x**2, 2**y], sample(3, low=0.5), sample(3, seed=1))
cases.op("unary", lambda x: [-x, abs(x)], sample(3))
cases.op("matmul", operator.matmul, sample(2, 3), sample(3, 2, seed=1))
cases.op(
    "logical",
    lambda x, y: [x & y, x | y, x ^ y, ~x, True & y],
    [True, True, False, False],
    [True, False, True, False],
)


@cases
def operator_names():
    x = tf.placeholder(tf.float32, name="x")
    results = [x + 1, 1 + x, x - x, x * 2, x / 2, x // 2, x % 2, x**2, -x, x < 1, x >= 1]
    return [[y.name, y.op.type, [z.name for z in y.op.inputs]] for y in results]


@cases
def set_shape():
    x = tf.placeholder(tf.float32)
    y = tf.identity(x)
    y.set_shape([None, 2])
    y.set_shape([1, None])
    return Fed([y + 1, raised(y.set_shape, [3, 2]), x.shape], {x: [[1, 2]]})


@cases
def registered_conversion():
    class Metres:
        pass

    tf.register_tensor_conversion_function(Metres, lambda value, dtype=None, **_: tf.constant(5.0))
    return tf.constant(2.0) * Metres()


@cases
def indexed_slices():
    rows = tf.constant([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
    slices = tf.IndexedSlices(rows, tf.constant([2, 0, 2]), tf.constant([3, 2]))
    shapeless = tf.IndexedSlices(rows, tf.constant([2, 0, 2]))
    return [-slices, tf.convert_to_tensor(slices), raised(tf.convert_to_tensor, shapeless)]


KEYS = {
    "integer": np.s_[1],
    "integers": np.s_[-1, np.int32(0), 2],
    "ranges": np.s_[:1, 1:, -3:-1],
    "steps": np.s_[::-1, ::2, 3:0:-2],
    "beyond_the_ends": np.s_[5:, -9:9],
    "ellipsis": np.s_[..., 0],
    "new_axes": np.s_[None, :, tf.newaxis, ..., None],
}
for name, key in KEYS.items():
    cases.op(f"index_{name}", lambda x, key=key: x[key], sample(2, 3, 4))
cases.op(
    "index_by_tensors", lambda x, i: [x[i], x[:, i:], x[i - 1 : i, -i]], sample(2, 3), np.int32(1)
)
cases.op("index_by_int64", lambda x, i: x[i:2, 0], sample(2, 3), np.int64(1))
cases.table(
    index_a_shape=lambda: tf.raw_ops.Shape(input=tf.constant([[1, 2]]))[1],
    index_a_variable=lambda: tf.Variable([[1, 2], [3, 4]])[1, ::-1],
    index_faults=lambda: [
        raised(operator.getitem, tf.constant([1, 2]), key)
        for key in (2, (0, 0), 0.5, "a", np.s_[::0], tf.constant([0, 1]), tf.constant(0.0))
    ],
)
