"""Graphs, scopes, collections and sessions."""

import collections

import numpy as np
import tensorflow.compat.v1 as tf

from harness import Cases, Fed, raised

cases = Cases()
Point = collections.namedtuple("Point", "x y")


@cases
def op_names():
    names = [tf.constant(1, name=name).name for name in ("x", "x", "X", "x_1", "a/b")]
    with tf.name_scope("n") as outer:
        with tf.name_scope("n") as inner, tf.name_scope(None) as top:
            names += [outer, inner, top, tf.constant(1).name]
        names.append(tf.identity(1, name=outer).name)
    with tf.name_scope("n") as second, tf.name_scope(outer):
        names += [second, tf.constant(1).name, tf.get_default_graph().get_name_scope()]
    with tf.name_scope(None, "default", []) as default:
        graph = tf.get_default_graph()
        names += [default, graph.unique_name("u", False), graph.unique_name("u")]
    return [names, raised(tf.constant, 1, name="a b"), raised(tf.constant, 1, name="_a")]


@cases
def look_ups():
    graph = tf.get_default_graph()
    x = tf.constant(1.0, name="x")
    y = x * x
    return [
        graph.get_tensor_by_name("x:0") is x,
        graph.get_operation_by_name("mul") is y.op,
        [op.name for op in graph.get_operations()],
        [op.name for op in x.consumers()],
        [raised(graph.get_tensor_by_name, name) for name in ("x", "x:1", "z:0", "x:a", 3)],
        [raised(graph.get_operation_by_name, name) for name in ("x:0", "z")],
        x.op.get_attr("dtype"),
        raised(x.op.get_attr, "nothing"),
    ]


@cases
def ops_join_the_graph_of_their_inputs():
    other = tf.Graph()
    with other.as_default():
        x = tf.constant(1.0)
    return [(x + 1).graph is other, (2 * x).graph is other, raised(lambda: x + tf.constant(1.0))]


@cases
def finalized():
    graph = tf.get_default_graph()
    v = tf.Variable(1)
    graph.finalize()
    with tf.Session() as session:
        session.run(v.initializer)
        value = session.run(v)
    return [value, raised(tf.constant, 1), raised(tf.add_to_collection, "a", 1), graph.finalized]


@cases
def collections_of_anything():
    tf.add_to_collection("things", 3)
    tf.add_to_collections(["things", "more"], tf.constant(1, name="a/x"))
    held = tf.get_collection_ref(tf.GraphKeys.TRAINABLE_VARIABLES)
    first, _ = tf.Variable(1.0, name="first"), tf.Variable(1.0, name="second")
    seen = len(held)
    held.remove(first)
    tf.Variable(1.0, name="third")
    tf.get_collection("things").clear()
    return [
        tf.get_collection("things"),
        tf.get_collection("things", "a/"),
        tf.get_collection("nothing"),
        seen,
        [v.name for v in tf.trainable_variables()],
        [v.name for v in tf.global_variables("s|t")],
    ]


@cases
def control_inputs():
    a, b = tf.no_op("a"), tf.constant(1, name="b")
    with tf.control_dependencies([a]):
        with tf.control_dependencies([b]):
            both = tf.no_op()
        with tf.control_dependencies(None):
            free = tf.no_op()
        with tf.init_scope():
            lifted = tf.no_op()
        one = tf.no_op()
        v = tf.Variable(1.0)
    ops = [both, free, lifted, one, v.initializer, tf.group(a, [b])]
    return [sorted(before.name for before in op.control_inputs) for op in ops]


@cases
def devices():
    found = []
    with tf.device("/job:worker/task:1"):
        with tf.device("/cpu:0"):
            x = tf.constant(1)
        with tf.device(None):
            found.append(tf.constant(1))
        with tf.device(lambda op: "/job:ps" if op.type == "Const" else "/gpu:1"):
            found += [tf.constant(1), tf.no_op()]
    spec = tf.DeviceSpec.from_string("/job:a/replica:1/device:TPU:3")
    return [[item.device for item in [x, *found, tf.no_op()]], spec.to_string(), spec.device_index]


@cases
def node_defs():
    def place(op):
        return "/job:ps" if op.node_def.op == "Placeholder" else op.node_def.device or "/gpu:1"

    with tf.device(place):
        tf.data.make_one_shot_iterator(tf.data.Dataset.range(1)).get_next()
        tf.py_func(print, [], [])
        x = tf.placeholder(tf.float32, [2, 2], "x")
        second = tf.split(x, 2)[1]
        with tf.control_dependencies([tf.no_op("first")]):
            y = tf.matmul(x, second, transpose_b=True, name="y")
    a, b = x.op.node_def, y.op.node_def
    found = [(node.name, node.op, node.device, list(node.input)) for node in (a, b)]
    return found, tf.TensorShape(a.attr["shape"].shape), b.attr["transpose_b"].b


@cases
def nested_fetches():
    x = tf.constant([1, 2], name="x")
    slices = tf.IndexedSlices(tf.constant([[1.0]]), tf.constant([0]))
    ordered = collections.OrderedDict(z=x, a="x:0")
    with tf.Session() as session:
        return session.run([x, (x.op, "x"), {"k": Point(x, [])}, ordered, slices, tf.constant("s")])


@cases
def feeds():
    x = tf.placeholder(tf.float32, [None], "x")
    text = tf.placeholder(tf.string)
    default = tf.placeholder_with_default(5, [])
    middle = x * 2
    y = middle + 1
    with tf.Session() as session:
        return [
            session.run(y, {"x:0": [1]}),
            session.run(y, {x: np.arange(6.0)[::2]}),
            session.run(y, {x: np.zeros(0)}),
            session.run(y, {middle: [7]}),
            session.run([x, default], {(x, default): (np.ones(1), 2)}),
            session.run(default),
            session.run(tf.identity(text), {text: ["é", b"\xff\0"]}),
            session.make_callable({"y": y}, [x])([3]),
            y.eval({x: [4]}),
        ]


@cases
def run_faults():
    x = tf.placeholder(tf.int32, [2])
    v = tf.Variable(1.0)
    with tf.Graph().as_default():
        foreign = tf.constant(1)
    session = tf.Session()
    faults = [
        raised(session.run, x + 1),
        raised(session.run, v),
        *(raised(session.run, fetch) for fetch in (None, 3, [None], "nothing:0", foreign)),
        *(raised(session.run, x, {x: value}) for value in ([1], ["a", "b"], x, [[1], [1, 2]])),
        *(raised(session.run, x, {key: [1, 2]}) for key in ("nothing:0", foreign, 3, x.op)),
        raised(x.eval),
        raised(tf.Session(graph=tf.Graph()).run, []),
        raised(tf.Session, tf.get_default_graph()),
        raised(tf.Session, config={}),
    ]
    session.close()
    return [faults, raised(session.run, x)]


@cases
def default_sessions():
    x = tf.constant(2)
    interactive = tf.InteractiveSession()
    seen = [x.eval(), tf.get_default_session() is interactive]
    with tf.Session() as inner:
        seen += [tf.get_default_session() is inner, raised(tf.reset_default_graph)]
    interactive.close()
    return [seen, tf.get_default_session()]


@cases
def options():
    config = tf.ConfigProto(allow_soft_placement=True, intra_op_parallelism_threads=1)
    config.gpu_options.allow_growth = True
    config.device_count["GPU"] = 0
    config.graph_options.optimizer_options.global_jit_level = tf.OptimizerOptions.OFF
    copy = tf.ConfigProto()
    copy.CopyFrom(config)
    with tf.Session(config=config) as session:
        value = session.run(tf.constant(1), options=tf.RunOptions(timeout_in_ms=10_000))
    return [
        value,
        [copy == config, copy == tf.ConfigProto(), copy.gpu_options.allow_growth],
        [raised(tf.ConfigProto, nothing=1), raised(setattr, config, "nothing", 1)],
    ]


@cases
def gradient_options():
    a, b, unused = tf.constant(2.0), tf.constant([3.0, 4.0]), tf.constant([1.0])
    middle = a * b
    y = middle * middle + a
    return [
        tf.gradients(y, [a, b, unused, middle]),
        tf.gradients([y, middle], a, grad_ys=[None, [1.0, 10.0]]),
        tf.gradients(y, [a, middle], stop_gradients=[middle]),
        tf.gradients(y, [unused], unconnected_gradients="zero"),
        tf.gradients(y, [a, b], gate_gradients=True),
        tf.gradients(tf.stop_gradient(y), a),
        tf.gradients(tf.gradients(y, a), a),
        raised(tf.gradients, y, a, grad_ys=[y, y]),
        raised(tf.gradients, y, a, grad_ys=tf.constant([1, 1])),
    ]


@cases
def cond_structures():
    p = tf.placeholder(tf.bool, [])
    x = tf.constant([1.0, 2.0])
    results = [
        tf.cond(p, lambda: {"a": x, "b": (1, 2.5)}, lambda: {"a": -x, "b": (2, 0.5)}),
        tf.cond(p, lambda: [x], lambda: -x),
        tf.cond(p, lambda: [x], lambda: [-x], strict=True),
        tf.cond(p, lambda: x, lambda: tf.constant([1.0])),
        tf.cond(p, tf.no_op, tf.no_op),
        tf.gradients(tf.cond(p, lambda: x * x, lambda: x * x * x), x),
    ]
    return Fed(results, {p: False})


@cases
def cond_faults():
    p = tf.constant(True)
    inside = []
    tf.cond(p, lambda: inside.append(tf.constant(1) + 1) or 1, lambda: 2)
    return [
        raised(tf.cond, True, lambda: 1, lambda: 2),
        raised(tf.cond, p, 1, 2),
        raised(tf.cond, p, lambda: 1, lambda: 2.0),
        raised(tf.cond, p, lambda: [1, 2], lambda: [1, 2, 3]),
        raised(tf.cond, p, lambda: 1 / 0, lambda: 2),
        raised(tf.Session().run, inside[0].op),
    ]


@cases
def only_the_taken_branch_writes():
    v = tf.Variable(0)
    p = tf.placeholder(tf.bool)
    step = tf.cond(p, lambda: tf.group(v.assign_add(1)), lambda: tf.group(v.assign_add(10)))
    with tf.Session() as session:
        session.run(v.initializer)
        for flag in (True, True, False):
            session.run(step, {p: flag})
        return session.run(v)


@cases
def case_and_switch():
    x = tf.placeholder(tf.int32, [])
    pairs = [(x < 1, lambda: tf.constant(10)), (x < 2, lambda: tf.constant(20))]
    first = tf.case(pairs, lambda: tf.constant(30))
    switch = tf.switch_case(x, [function for _, function in pairs])
    exclusive = tf.case(pairs, lambda: tf.constant(30), exclusive=True)
    with tf.Session() as session:
        return [
            [session.run([first, switch], {x: value}) for value in range(3)],
            [raised(session.run, exclusive, {x: value}) for value in range(3)],
            raised(session.run, tf.case(pairs), {x: 2}),
        ]


@cases
def each_branch_is_built_once():
    def reads(name):
        return lambda: 2 * tf.get_variable(name, [], initializer=tf.ones_initializer())

    index = tf.constant(1)
    return [
        tf.case([(index > 0, reads("a"))]),
        tf.switch_case(index, [reads("b")]),
        tf.switch_case(index, [lambda: tf.constant(0.0), reads("c")]),
    ]


@cases
def a_switch_of_many_branches():
    x = tf.placeholder(tf.int32, [])
    branches = [lambda i=i: tf.constant(i) for i in range(250)]
    switches = [tf.switch_case(x, branches), tf.switch_case(x, branches[:3], branches[9])]
    with tf.Session() as session:
        return [session.run(switches, {x: value}) for value in (-1, 0, 2, 3, 137, 249, 250)]


@cases
def while_structures():
    x = tf.constant(1.5)
    nested = tf.while_loop(
        lambda i, p: i < 3, lambda i, p: (i + 1, Point(p.x * x, p.y + p.x)), (0, Point(x, 0.0))
    )
    return [
        nested,
        tf.gradients(nested[1].y, x),
        tf.while_loop(lambda i: i < 3, lambda i: i + 1, [0]),
        tf.while_loop(lambda i: i < 3, lambda i: [i + 1], [0], return_same_structure=True),
        tf.while_loop(lambda i, y: True, lambda i, y: [i + 1, y * 2], [0, x], maximum_iterations=4),
        tf.gradients(tf.while_loop(lambda y: y < 9, lambda y: y * x, [x], back_prop=False), x),
    ]


@cases
def while_shape_invariants():
    def body(i, rows):
        return i + 1, tf.raw_ops.ConcatV2(values=[rows, rows], axis=0)

    start = [0, tf.constant([[1, 2]])]
    invariants = [tf.TensorShape([]), tf.TensorShape([None, 2])]
    return [
        tf.while_loop(lambda i, _: i < 2, body, start, invariants),
        raised(tf.while_loop, lambda i, _: i < 2, body, start),
        raised(tf.while_loop, lambda i, _: i < 2, lambda i, _: i, start),
        raised(tf.while_loop, lambda: True, list, []),
    ]


@cases
def tuple_gates_its_results():
    v = tf.Variable(0)
    first, nothing = tf.tuple([tf.constant(5), None], control_inputs=[v.assign_add(1)])
    with tf.Session() as session:
        session.run(v.initializer)
        return [session.run(first), nothing, session.run(v)]
