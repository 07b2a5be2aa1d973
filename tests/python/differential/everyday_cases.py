"""The small names that most programs use around their models, and their older spellings."""

import functools
import importlib
import logging
import os

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.core.protobuf import rewriter_config_pb2
from tensorflow.python.client import device_lib
from tensorflow.python.estimator import estimator as private_estimator
from tensorflow.python.framework import tensor_shape
from tensorflow.python.lib.io import file_io
from tensorflow.python.ops import control_flow_ops, resource_variable_ops
from tensorflow.python.util import function_utils, nest

from files_cases import in_folder
from harness import Cases, Fed, raised, sample

cases = Cases()
X, Y = sample(2, 3), sample(2, 3, seed=1)
export = tf.estimator.export


def with_files(program):
    cases.add(program.__name__, in_folder(program))


def contrib(path, successor):
    """TensorFlow 2.15 has no contrib, and so is recorded running what replaced it."""
    if not hasattr(tf, "contrib"):
        return successor
    return functools.reduce(getattr, path.split("."), tf.contrib)


def elements(dataset):
    found, element = [], tf.data.make_one_shot_iterator(dataset).get_next()
    with tf.Session() as session:
        while not raised(lambda: found.append(session.run(element))):
            pass
    return found


for _name in ["minimum", "subtract", "greater", "greater_equal", "less", "not_equal"]:
    cases.op(_name, getattr(tf, _name), X.round(), Y[0].round())
for _name in ["cos", "rsqrt", "sigmoid", "cumsum", "to_int32"]:
    cases.op(_name, getattr(tf, _name), abs(X))
cases.op("nn_sigmoid", tf.nn.sigmoid, X)
cases.op("logical_or", tf.logical_or, X > 0, Y > 0)
cases.op("scale_regularization_loss", tf.nn.scale_regularization_loss, X)
cases.op("recompute_grad", lambda x: tf.recompute_grad(tf.sin)(x), X)
cases.op("avg_pool2d", lambda x: tf.nn.avg_pool2d(x, 2, 1, "SAME"), sample(1, 3, 3, 2))
cases.op(
    "l2_regularizer",
    lambda x: contrib("layers.l2_regularizer", lambda s: lambda w: s * tf.nn.l2_loss(w))(0.1)(x),
    X,
)


def narrow_arithmetic(x, y):
    found = [tf.add(x, y), x - y, x * y, x * 3, x // y, x % y, tf.square(x), tf.maximum(x, y)]
    found += [x < y, tf.equal(x, y), tf.bitwise.bitwise_xor(x, y), tf.bitwise.invert(x)]
    return [*found, tf.reduce_sum(x), tf.reduce_min(x, 0), tf.cumsum(x), tf.argmax(x)]


# At the ends of their ranges, so that results wrap round.
for _name in ["int8", "int16", "uint16", "uint32"]:
    _ends = np.iinfo(_name)
    _pair = np.array([[_ends.max, _ends.min, _ends.max - 9, 7], [_ends.max, 3, 100, 7]], _name)
    cases.op(f"{_name}_arithmetic", narrow_arithmetic, *_pair)
cases.table(
    narrow_names=lambda: tf.add(tf.constant(1, tf.int16), 2, name="sum").name,
    narrow_extremes_of_nothing=lambda: [
        tf.reduce_max(tf.zeros([0], tf.int8)),
        tf.reduce_min(tf.zeros([0], tf.uint32)),
    ],
    narrow_ops_keep_their_type=lambda: [
        (tf.constant(1, tf.int16) * 2).op.type,
        tf.clip_by_value(np.int16([-5, 300]), 0, 255),
    ],
    mixed_widths_fails=lambda: tf.add(tf.constant(1, tf.int16), tf.constant(1)),
)


@cases
def tensors_and_variables():
    v = tf.Variable(X, name="v")
    scope = tf.VariableScope(False, "outer")
    with tf.variable_scope(scope), tf.colocate_with(v.op):
        w = tf.get_variable("w", initializer=Y, use_resource=True)
    with tf.op_scope([v], None, "old") as old, tf.variable_op_scope([v], None, "older") as older:
        total = control_flow_ops.with_dependencies([v.initializer], v + w)
    with tf.Session() as session:
        session.run(tf.initialize_all_variables())
        return [
            [isinstance(x, tf.Tensor) for x in (v, total, X)],
            [[x.name for x in tf.all_variables()], old, older.name, session.run(total)],
            list(map(resource_variable_ops.is_resource_variable, (v, w))),
            tf.convert_to_tensor_or_indexed_slices(X),
            tf.convert_to_tensor_or_sparse_tensor(Y),
            [tensor_shape.unknown_shape(2), tf.dimension_at_index(v.shape, 1)],
        ]


@cases
def scatters():
    kinds = [tf.scatter_mul, tf.scatter_div, tf.scatter_min, tf.scatter_max]
    return [scatter(tf.Variable(X), [1], Y[:1]) for scatter in kinds]


@cases
def initializers_have_their_spread():
    made = [
        tf.initializers.random_normal(1, 0.5, seed=1),
        tf.initializers.random_uniform(-1, 3, seed=1),
        tf.glorot_uniform_initializer(seed=1),
        tf.uniform_unit_scaling_initializer(1.6, seed=1),
        contrib("layers.xavier_initializer", tf.glorot_uniform_initializer)(seed=1),
        *(getattr(tf.initializers, n)(1) for n in ("he_normal", "lecun_normal", "lecun_uniform")),
    ]
    with tf.Session() as session:
        drawn = session.run([make([25, 9000]) for make in made])
    # In steps of a tenth, which sampling cannot move.
    return [[round(float(x.mean()), 1) + 0.0, round(float(np.log(x.std())), 1)] for x in drawn]


@cases
def random_changes_to_images():
    image, x = tf.image, sample(2, 2, 3, low=0.3, high=0.6)
    flip, brighten = image.random_flip_left_right(x, 1), image.random_brightness(x, 0.2, 1)
    with tf.Session() as session:
        flips, brighter = zip(*(session.run([flip, brighten]) for _ in range(200)), strict=True)
    shifts = np.array(brighter) - x
    return [
        np.unique(flips, axis=0),
        [round(float(bound(shifts)), 1) for bound in (np.min, np.max)],
        bool(np.ptp(shifts, axis=(1, 2, 3)).max() < 1e-6),
        # Ranges too narrow for the draw to matter.
        image.random_saturation(x, 0.5, 0.5000001),
        image.random_contrast(x, 1.5, 1.5000002),
        image.random_hue(x, 1e-9),
    ]


@cases
def older_tables():
    lookup = importlib.import_module("tensorflow.python.ops.lookup_ops")
    table = lookup.HashTable(lookup.KeyValueTensorInitializer(["a", "b"], np.arange(2)), -1)
    hashed = lookup.IdTableWithHashBuckets(table, 5, lookup.FastHashSpec)
    with tf.Session() as session:
        session.run(tf.tables_initializer())
        return session.run([t.lookup(tf.constant(["b", "x", "y"])) for t in (table, hashed)])


@cases
def logging_levels():
    logger, records = tf.get_logger(), []
    before = logger.level
    keep = logging.Filter()
    keep.filter = lambda record: records.append([record.levelno, record.getMessage()])
    logger.addFilter(keep)
    try:
        tf.logging.set_verbosity(tf.logging.WARN)
        level = tf.logging.get_verbosity()
        tf.logging.info("hidden")
        tf.logging.warning("%d%%", 5)
        tf.logging.warn("plain %s")
        tf.logging.set_verbosity(tf.logging.DEBUG)
        tf.logging.info("%s", [1])
        tf.logging.log_if(tf.logging.ERROR, "%s", True, "yes")
        tf.logging.log_if(tf.logging.ERROR, "no", False)
        tf.logging.fatal("it goes on")
    finally:
        logger.removeFilter(keep)
        logger.setLevel(before)
    return level, records


@cases
def flags_and_app():
    flags, values = tf.flags, tf.flags.FlagValues()
    flags.DEFINE_string("data", None, "", values)
    flags.DEFINE_integer("steps", 3, "", 1, flag_values=values)
    flags.DEFINE_float("rate", 0.5, "", flag_values=values)
    flags.DEFINE_bool("train", True, "", values)
    flags.mark_flag_as_required("data", values)
    faults = [raised(values, ["p"]), raised(values, ["p", "--data=a", "--steps=0"])]
    rest = values(["p", "--data", "d", "--steps=4", "--notrain", "more"])
    try:
        tf.app.run(lambda argv: len(argv), ["p", "--unknown", "x"])
    except SystemExit as stop:
        return faults, rest, values.flag_values_dict(), stop.code, flags.FLAGS.is_parsed()


@with_files
def old_gfile():
    gfile = tf.gfile
    gfile.MakeDirs("d/f/g")
    gfile.MkDir("d/h")
    file_io.write_string_to_file("d/one", "é")
    file_io.atomic_write_string_to_file("d/two", "é")
    try:
        gfile.Open("absent").read()
    except tf.errors.NotFoundError as error:
        code = error.error_code
    return [
        [gfile.Exists("d/f/g"), gfile.Exists("absent"), sorted(gfile.Glob("d/*.txt")), code],
        [raised(gfile.MkDir, "x/y"), raised(gfile.Copy, "d/one", "d/two")],
        [file_io.read_file_to_string("d/one"), file_io.filecmp("d/one", "d/two")],
        file_io.file_crc32("d/one"),
    ]


@cases
def error_codes():
    kinds = [tf.errors.exception_type_from_error_code(code) for code in range(1, 17)]
    names = "CANCELLED UNKNOWN DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS PERMISSION_DENIED"
    names += " FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED INTERNAL UNAVAILABLE"
    codes = [getattr(tf.errors, name) for name in [*names.split(), "UNAUTHENTICATED"]]
    return [[k.__name__, tf.errors.error_code_from_exception_type(k)] for k in kinds], codes


@cases
def constants():
    modules = {
        "estimator.ModeKeys": "TRAIN EVAL PREDICT",
        "estimator.tpu.InputPipelineConfig": "PER_SHARD_V1 PER_HOST_V1 PER_HOST_V2 BROADCAST",
        "data": "INFINITE_CARDINALITY UNKNOWN_CARDINALITY",
        "AggregationMethod": "ADD_N DEFAULT EXPERIMENTAL_TREE EXPERIMENTAL_ACCUMULATE_N",
        "saved_model": """SERVING TRAINING DEFAULT_SERVING_SIGNATURE_DEF_KEY CLASSIFY_INPUTS
            CLASSIFY_METHOD_NAME CLASSIFY_OUTPUT_CLASSES CLASSIFY_OUTPUT_SCORES PREDICT_INPUTS
            PREDICT_METHOD_NAME PREDICT_OUTPUTS REGRESS_INPUTS REGRESS_METHOD_NAME REGRESS_OUTPUTS
            ASSETS_DIRECTORY ASSETS_KEY LEGACY_INIT_OP_KEY MAIN_OP_KEY SAVED_MODEL_FILENAME_PB
            SAVED_MODEL_FILENAME_PBTXT SAVED_MODEL_SCHEMA_VERSION VARIABLES_DIRECTORY
            VARIABLES_FILENAME""",
    }
    found = {}
    for path, names in modules.items():
        module = functools.reduce(getattr, path.split("."), tf)
        found[path] = [getattr(module, name) for name in names.split()]
    types = importlib.import_module("tensorflow.core.framework.types_pb2")
    numbers = {name: getattr(types, name) for name in types.DataType.keys()[:24]}
    return found, numbers, contrib("data.AUTOTUNE", tf.data.experimental.AUTOTUNE)


@cases
def session_options():
    rewriter = rewriter_config_pb2.RewriterConfig
    rewrites = rewriter(disable_meta_optimizer=True, layout_optimizer=rewriter.OFF)
    config = tf.ConfigProto(
        graph_options=tf.GraphOptions(rewrite_options=rewrites),
        gpu_options=tf.GPUOptions(allow_growth=True),
    )
    kept = config.graph_options.rewrite_options
    with tf.Session(config=config) as session:
        total = session.run(tf.add(1, 2), run_metadata=tf.RunMetadata())
    devices = [device.name for device in device_lib.list_local_devices()]
    settings = [kept.layout_optimizer, kept.constant_folding, config.gpu_options.allow_growth]
    return total, settings, raised(tf.GraphOptions, odd=1), devices[0], tf.test.gpu_device_name()


@cases
def a_graph_from_nodes():
    seven = tf.AttrValue(tensor=tf.make_tensor_proto(7))
    kind = tf.AttrValue(type=tf.int32.as_datatype_enum)
    nodes = [
        tf.NodeDef(name="a", op="Const", attr={"value": seven, "dtype": kind}),
        tf.NodeDef(name="b", op="Square", input=["a"], attr={"T": kind}),
    ]
    return tf.import_graph_def(tf.GraphDef(node=nodes), return_elements=["b:0"])


@cases
def older_dataset_transformations():
    numbers, later = tf.data.Dataset.range(5), tf.data.experimental
    whole = contrib("data.batch_and_drop_remainder", lambda n: lambda d: d.batch(n, True))(2)
    mapped = contrib("data.map_and_batch", later.map_and_batch)(tf.square, 2, drop_remainder=True)
    mixed = contrib("data.parallel_interleave", later.parallel_interleave)(tf.data.Dataset.range, 2)
    twice = contrib("data.shuffle_and_repeat", later.shuffle_and_repeat)(5, 2)
    made = [numbers.apply(how) for how in (whole, mapped, mixed)]
    kinds = [tf.data.get_output_types(made[0]), tf.data.get_output_classes(made[0]) is tf.Tensor]
    shuffled = sorted(elements(numbers.apply(twice)))
    return list(map(elements, made)), tf.data.get_output_shapes(made[0]), kinds, shuffled


@with_files
def checkpoints_by_their_older_names():
    module = "tensorflow.python.tpu.async_checkpoint"
    if hasattr(tf, "contrib"):
        module = "tensorflow.contrib.tpu.python.tpu.async_checkpoint"
    with tf.Graph().as_default():
        step = tf.train.get_or_create_global_step()
        advance = step.assign_add(1)
        hook = importlib.import_module(module).AsyncCheckpointSaverHook("model", save_steps=100)
        with tf.train.MonitoredSession(hooks=[hook]) as session:
            for _ in range(3):
                session.run(advance)
    tf.summary.FileWriterCache.clear()
    path = "training.python.training.evaluation.checkpoints_iterator"
    return [
        list(contrib(path, tf.train.checkpoints_iterator)("model", timeout=0)),
        contrib("framework.list_variables", tf.train.list_variables)("model"),
        contrib("framework.load_checkpoint", tf.train.load_checkpoint)("model").get_tensor(
            "global_step"
        ),
        [int(private_estimator._load_global_step_from_checkpoint_dir(x)) for x in ("model", "d")],
    ]


@cases
def serving_inputs_and_outputs():
    x = tf.placeholder(tf.float32, [None, 2], "x")
    plain, bare = export.ServingInputReceiver(x, x), export.TensorServingInputReceiver(x, {"a": x})
    signature = export.PredictOutput({"y": tf.square(x, "y")}).as_signature_def({"x": x})
    info = tf.saved_model.build_tensor_info(x)
    built = tf.saved_model.build_signature_def({"in": info}, {"out": info}, "method")
    return [
        [list(plain.features), list(plain.receiver_tensors), list(bare.receiver_tensors)],
        [bare.features is x, list(export.PredictOutput(x).outputs)],
        [signature.method_name, signature.inputs["x"].name, signature.outputs["y"].name],
        [built.method_name, tf.saved_model.get_tensor_from_tensor_info(built.inputs["in"]) is x],
        [raised(export.ServingInputReceiver, None, x), raised(export.PredictOutput, {1: x})],
    ]


@cases
def bfloat16_scope():
    with contrib("tpu.bfloat16_scope", tf.tpu.bfloat16_scope)():
        return tf.get_variable("w", [2], tf.bfloat16, tf.constant_initializer(1.001))


@cases
def a_cross_shard_optimizer_checks_its_reduction():
    wrap = contrib("tpu.CrossShardOptimizer", tf.tpu.CrossShardOptimizer)
    inner = tf.train.MomentumOptimizer(0.1, 0.9)
    v = tf.Variable([1.0, 2.0])
    pairs = wrap(inner).compute_gradients(tf.reduce_sum(v * v))
    return pairs[0][0], wrap(inner).get_name(), raised(wrap, inner, tf.losses.Reduction.NONE)


@with_files
def summaries_of_contrib():
    later = tf.compat.v2.summary
    step = tf.train.get_or_create_global_step()
    writer = contrib("summary.create_file_writer", later.create_file_writer)("logs")
    scalar = contrib("summary.scalar", later.scalar)
    with writer.as_default():
        with contrib("summary.always_record_summaries", lambda: later.record_if(True))():
            scalar("kept", 0.5, step=step + 2)
        with contrib("summary.never_record_summaries", lambda: later.record_if(False))():
            scalar("dropped", 1.0, step=step)
    with tf.Session() as session:
        session.run([step.initializer, writer.init()])
        session.run(contrib("summary.all_summary_ops", tf.summary.all_v2_summary_ops)())
        session.run(writer.flush())
    events = tf.train.summary_iterator(os.path.join("logs", *os.listdir("logs")))
    return [[event.step, value.tag] for event in events for value in event.summary.value]


@cases
def nests():
    shallow, deep = {"a": 0, "b": [0]}, {"a": (1, 2), "b": [[3]]}
    return [
        [tf.nest.is_nested(deep), nest.flatten_up_to(shallow, deep)],
        nest.map_structure_up_to(shallow, len, deep),
        nest.flatten_with_tuple_paths(deep),
        nest.flatten_with_joined_string_paths(deep),
        function_utils.fn_args(functools.partial(lambda a, b, c: 0, 1, c=2)),
    ]


@cases
def hessians():
    x, y = tf.constant(X), tf.constant(Y[0])
    return tf.hessians(tf.reduce_sum(tf.sin(x * y) * x), [x, y])


@tf.RegisterGradient("Guided")
def guided(op, gradient):
    return tf.where(gradient > 0, gradient * op.outputs[0], -op.inputs[0])


@cases
def overridden_gradients():
    x, graph = tf.constant(X), tf.get_default_graph()
    with graph.gradient_override_map({"Round": "Identity", "Relu": "Guided"}):
        with graph.gradient_override_map({"Sign": "Unregistered"}):
            unknown = tf.sign(x)
        ys = [tf.round(x), tf.nn.relu(x), tf.sign(x) * x]
    gradients = [tf.gradients(y * Y, x) for y in [*ys, tf.nn.relu(x)]]
    faults = raised(tf.gradients, unknown, x), raised(tf.RegisterGradient("Guided"), guided)
    return ys, gradients, faults


@cases
def a_product_with_the_gradient_of_a_sum():
    x, y = tf.constant(X), tf.constant(Y[0])
    with tf.get_default_graph().gradient_override_map({"Mul": "Add"}):
        z = x * y
    return tf.gradients(z * Y, [x, y])


def frozen(resource):
    with tf.Graph().as_default() as graph, tf.Session() as session:
        table = tf.get_variable("table", initializer=X, use_resource=resource)
        scale = tf.get_variable("scale", initializer=Y[0], use_resource=resource)
        rows = tf.nn.embedding_lookup(table, tf.placeholder(tf.int32, [None], "ids"))
        with tf.control_dependencies([tf.check_numerics(rows, "rows")]):
            scaled = tf.multiply(rows, 2.0)
        y = tf.multiply(tf.identity(scaled), scale, "y")
        tf.train.AdamOptimizer().minimize(y)
        session.run(tf.global_variables_initializer())
        whole, util = graph.as_graph_def(), tf.graph_util
        graph_def = util.convert_variables_to_constants(session, whole, ["y"])
        kept = util.convert_variables_to_constants(session, whole, ["y"], None, ["scale"])
    graph_def = util.remove_training_nodes(graph_def)
    ids, y = tf.import_graph_def(graph_def, return_elements=["ids:0", "y:0"])
    kinds = sorted({node.op for node in graph_def.node})
    variables = [node.name for node in kept.node if node.op.startswith("Var")]
    absent = raised(util.extract_sub_graph, whole, ["absent"])
    return Fed([y, kinds, variables, absent], {ids: [1, 1, 0]})


cases.add("freezing", lambda: frozen(False))
cases.add("freezing_resources", lambda: frozen(True))
