"""`tf.contrib`: its layers, variables, losses, metrics and training steps."""

import tempfile

import numpy as np
import tensorflow as tf
from tensorflow.contrib import framework, layers, slim

from harness import Cases, fixed, raised, sample

cases = Cases()
ROWS, SEQUENCES, IMAGES = sample(3, 4), sample(2, 5, 2), sample(2, 3, 4, 2)


def names(items):
    return [item.name for item in items]


def with_shape(x, array):
    x.set_shape([None, *array.shape[1:]])
    return x


def layer(name, function, array=IMAGES, **options):
    cases.model(name, lambda x: function(with_shape(x, array)), array, **options)


layer("fully_connected", lambda x: layers.fully_connected(x, 2), SEQUENCES)
layer("linear", lambda x: layers.linear(x, 2, biases_initializer=None), ROWS)
layer("conv1d", lambda x: layers.conv1d(x, 2, 3, rate=2), SEQUENCES)
layer("convolution", lambda x: layers.convolution(x, 1, 2, 2, "VALID", scope="own"), SEQUENCES)
layer("conv2d", lambda x: slim.conv2d(x, 2, [2, 3], 2, activation_fn=tf.tanh))
layer("conv2d_normalized", lambda x: slim.conv2d(x, 2, 1, normalizer_fn=slim.layer_norm))
layer("conv2d_transpose", lambda x: slim.conv2d_transpose(x, 1, 2, [1, 2]))
layer("separable", lambda x: slim.separable_conv2d(x, 3, 2, 2))
layer("depthwise", lambda x: slim.separable_conv2d(x, None, 2, 2, stride=2))
layer("depthwise_dilated", lambda x: slim.separable_conv2d(x, None, [2, 1], rate=2))
layer("pools", lambda x: [slim.max_pool2d(x, 2), slim.avg_pool2d(x, [2, 3], 1, "SAME")])
layer("bias_add", lambda x: slim.bias_add(x, tf.nn.relu))
layer("flatten_and_softmax", lambda x: [slim.flatten(x), slim.softmax(x)])
layer("dropout_off", lambda x: slim.dropout(x, 0.5, is_training=tf.constant(False)))
layer("layer_norm", lambda x: layers.layer_norm(x, begin_norm_axis=2, begin_params_axis=-2))
layer("instance_norm", layers.instance_norm)
layer("instance_norm_first", lambda x: layers.instance_norm(x, False, data_format="NCHW"))
layer("group_norm", lambda x: layers.group_norm(x, 2), sample(2, 2, 2, 4))
layer("group_norm_first", lambda x: layers.group_norm(x, 2, 1, [2]), sample(2, 4, 3))
layer("batch_norm", lambda x: slim.batch_norm(x, scale=True, activation_fn=tf.nn.relu))
layer("batch_norm_of_rows", lambda x: slim.batch_norm(x, scale=True), ROWS)
layer("batch_norm_inference", lambda x: slim.batch_norm(x, center=False, is_training=False), ROWS)
layer("repeat", lambda x: slim.repeat(slim.repeat(x, 2, slim.conv2d, 1, 1), 1, slim.linear, 1))
layer("stack", lambda x: slim.stack(x, slim.conv2d, [(2, 1), (1, [1, 2])], scope="own"))
cases.model("embed_sequence", lambda ids: layers.embed_sequence(ids, 3, 2), np.int32([[2, 0, 2]]))
cases.table(one_hot_encoding=lambda: slim.one_hot_encoding(tf.constant([2, 0]), 3, 0.9, 0.05))


def run(*fetches, feeds=None):
    with tf.Session() as session:
        session.run([tf.global_variables_initializer(), tf.local_variables_initializer()])
        return [session.run(fetch, feeds) for fetch in fetches]


def add_averages(name, array, **options):
    """The result, the averages after it, and the averages after the collected updates."""

    def program():
        found = []
        for training in True, False:
            flag = tf.placeholder_with_default(training, [])
            with tf.variable_scope(str(training), custom_getter=fixed) as scope:
                y = slim.batch_norm(array, 0.75, scale=True, is_training=flag, **options)
            averages = slim.get_variables(scope, "moving_(mean|variance)")
            updates = tf.get_collection(options.get("updates_collections") or "update_ops")
            result, before, _, after = run(y, averages, updates, averages)
            found.append([result, before, len(updates), after])
        return found

    cases.add(f"averages_{name}", program)


for title, values in {"rows": ROWS, "sequences": SEQUENCES, "images": IMAGES}.items():
    add_averages(title, values)
    add_averages(f"{title}_at_once", values, updates_collections=None, epsilon=1e-5)
    add_averages(f"{title}_unfused", values, fused=False, updates_collections="own")
    add_averages(f"{title}_frozen", values, trainable=False)


@cases
def collections_and_scopes():
    x, penalty = tf.constant(IMAGES), slim.l2_regularizer(0.5)
    kinds = [slim.conv2d, slim.fully_connected, slim.max_pool2d, slim.batch_norm]
    outer = slim.arg_scope(kinds[:2], weights_regularizer=penalty, normalizer_fn=slim.batch_norm)
    with outer, slim.arg_scope([slim.batch_norm], scale=True) as saved:
        pass
    with tf.variable_scope("net", custom_getter=fixed), slim.arg_scope(saved):
        with slim.arg_scope(kinds, outputs_collections="ends"):
            y = slim.conv2d(x, 2, 1, variables_collections={"weights": ["own"]})
            y = slim.conv2d(slim.max_pool2d(y, 2, scope="pool"), 1, 1, normalizer_fn=None)
            y = slim.fully_connected(slim.flatten(y), 2, trainable=False, scope="top")
        again = slim.conv2d(x, 2, 1, scope="Conv", reuse=True)
    return [
        list(slim.utils.convert_collection_to_dict("ends")),
        [names(tf.get_collection(key)) for key in ("own", "model_variables")],
        [slim.softmax(y, scope="Predictions").name, again.name, y.name],
        tf.losses.get_regularization_losses(),
    ]


@cases
def arg_scope():
    @slim.add_arg_scope
    def f(a, b=1, c=2):
        return a, b, c

    with slim.arg_scope([f], b=3) as outer, slim.arg_scope([f], c=4):
        nested = [f(0), f(0, b=5), raised(f, 0, 5)]
        with slim.arg_scope({}):
            nested.append(f(0))
    with slim.arg_scope(outer):
        again = f(0)

    def enter(*args, **kwargs):
        with slim.arg_scope(*args, **kwargs):
            pass

    faults = raised(enter, [names]), raised(enter, f), raised(enter, outer, b=1)
    return nested, again, f(0), faults, framework.arg_scoped_arguments(f), f.__name__


@cases
def finding_variables():
    for scope in "a", "ab":
        with tf.variable_scope(scope):
            slim.model_variable("weights", [2, 3])
            slim.variable("more_weights", [1], tf.float64, trainable=False)
            slim.local_variable(0, name="count")
    everything = slim.get_variables()
    slim.add_model_variable(everything[1])
    found = [
        slim.get_variables("a/"),
        slim.get_model_variables(),
        slim.get_local_variables("ab"),
        slim.get_trainable_variables(),
        slim.get_variables_by_name("weights"),
        slim.get_variables_by_suffix("weights", "ab"),
        slim.get_variables_to_restore(exclude=["ab"]),
        slim.get_variables_to_restore(["ab", "a/w"], ["ab/m"]),
        slim.filter_variables(everything, ["more"], ["^ab"]),
        [slim.get_unique_variable("a/weights")],
    ]
    faults = raised(slim.get_unique_variable, "a"), raised(slim.get_variables_to_restore, "a")
    return [names(items) for items in found], faults, slim.model_analyzer.analyze_vars(everything)


@cases
def assigning():
    a, b, absent = (tf.Variable([1.0, 2.0], name=name) for name in ("a", "b", "absent"))
    with tempfile.TemporaryDirectory() as folder, tf.Session() as session:
        session.run(tf.global_variables_initializer())
        slim.assign_from_values_fn({"a": np.float32([[3], [4]])})(session)
        path = tf.train.Saver([a]).save(session, f"{folder}/model")
        session.run(a.initializer)
        session.run(*slim.assign_from_checkpoint(path, {"a": b}))
        slim.assign_from_checkpoint_fn(path, [a, absent], ignore_missing_vars=True)(session)
        nothing = slim.assign_from_checkpoint_fn(path, [absent], ignore_missing_vars=True)
        fault = raised(slim.assign_from_checkpoint, path, [absent])
        return session.run([a, b, absent]), nothing, fault


@cases
def layer_faults():
    x = tf.constant(IMAGES)
    return [
        raised(slim.fully_connected, x, 2.0),
        raised(slim.conv2d, x[0], 2, 1),
        raised(slim.conv2d, x, 2, 1, data_format="HWC"),
        raised(slim.batch_norm, tf.placeholder(tf.float32, [2, None])),
        raised(slim.group_norm, x, 3),
        raised(slim.group_norm, x, 2, 1),
        raised(slim.embed_sequence, tf.constant([0])),
        raised(slim.stack, x, slim.linear, 3),
    ]


@cases
def losses():
    z, labels, by_row = tf.constant(ROWS), tf.constant([3, 0, 1]), tf.constant([2.0, 0.0, 0.5])
    hot = tf.one_hot(labels, 4)
    slim.losses.softmax_cross_entropy(z, hot, by_row, 0.1)
    slim.losses.sparse_softmax_cross_entropy(z, labels, by_row)
    slim.losses.sigmoid_cross_entropy(z, hot, by_row, 0.2)
    slim.losses.mean_squared_error(z, hot, by_row)
    slim.losses.absolute_difference(z, hot, 3.0)
    slim.losses.log_loss(tf.sigmoid(z), hot)
    return slim.losses.get_losses(), slim.losses.get_total_loss()


@cases
def metrics():
    # Shardloop keeps other local variables for the correlations, so they stay out of the record.
    with tf.Graph().as_default(), tf.Session() as session:
        p, y, w = (tf.placeholder(tf.float32, [None]) for _ in range(3))
        own = tf.contrib.metrics
        values, updates = own.aggregate_metric_map(
            {
                "pearson": own.streaming_pearson_correlation(p, y),
                "weighted": own.streaming_pearson_correlation(p, y, w),
                "covariance": own.streaming_covariance(p, y, w),
                "mean": own.streaming_mean(p, w),
                "squared": own.streaming_mean_squared_error(p, y),
                "recall": own.streaming_recall(p > 0.5, y > 0.2),
                "auc": own.streaming_auc(p, y > 0.5),
            }
        )
        session.run(tf.local_variables_initializer())
        found = [session.run(values["pearson"])]
        for seed, size in enumerate([5, 8]):
            batch = sample(3, size, low=0, high=1, seed=seed)
            session.run(updates, {p: batch[0], y: batch[1], w: 3 * batch[2]})
            found.append(session.run(values))
    return found


def add_steps(name, make_step):
    def program():
        with tf.variable_scope("net", custom_getter=fixed):
            y = slim.batch_norm(
                slim.linear(
                    tf.nn.embedding_lookup(tf.get_variable("table", [3, 2]), [0, 2, 0, 1]),
                    2,
                    biases_initializer=None,
                ),
                0.5,
            )
        step = make_step(tf.reduce_sum(tf.sin(y)))
        return run(step, step, tf.global_variables()), names(tf.get_collection("summaries"))

    cases.add(name, program)


SGD = tf.train.GradientDescentOptimizer
add_steps("train_op", lambda loss: tf.contrib.training.create_train_op(loss, SGD(0.1)))
add_steps(
    "slim_train_op",
    lambda loss: slim.learning.create_train_op(
        loss,
        SGD(0.1),
        update_ops=[],
        clip_gradient_norm=0.2,
        summarize_gradients=True,
        gradient_multipliers={"net/table": 0.5},
    ),
)
add_steps("optimize_loss", lambda loss: layers.optimize_loss(loss, None, 0.1, "Momentum"))
add_steps(
    "optimize_loss_in_full",
    lambda loss: layers.optimize_loss(
        loss,
        tf.train.get_or_create_global_step(),
        tf.constant(0.1),
        SGD,
        gradient_multipliers={"net/table:0": 2.0},
        clip_gradients=0.5,
        learning_rate_decay_fn=lambda rate, step: rate / 2,
        summaries=layers.OPTIMIZER_SUMMARIES,
    ),
)


@cases
def mirrored_strategy():
    make = tf.contrib.distribute.MirroredStrategy
    counts = [make(num_gpus=count).num_replicas_in_sync for count in (0, 3)]
    return counts, raised(make, num_gpus=1, num_gpus_per_worker=1)


@cases
def hparams():
    def new():
        return tf.contrib.training.HParams(n=1, rate=0.5, on=True, kind="a", sizes=[1], free=None)

    h = new().parse("n=2, rate=3,on=false,kind=b c,sizes=[4, 5]")
    found = [h.values(), str(h), repr(h), h.to_json(sort_keys=True), "n" in h, h.get("x", 7)]
    h.parse_json('{"rate": 1, "free": "x"}').override_from_dict({"sizes": []}).parse("on=1")
    h.del_hparam("kind")
    h.add_hparam("more", 2.0)
    h.n = 9
    texts = ["n=1.5", "x=1", "n=1,n=2", "n=[1]", "sizes=1", "on=maybe", "n", "sizes[0]=[1]"]
    changes = {"n": 1.5, "rate": "1", "on": 1, "kind": 1, "sizes": [True], "x": 1}
    return [
        [*found, h.values(), hasattr(h, "kind")],
        [raised(new().parse, text) for text in texts],
        [raised(new().set_hparam, *change) for change in changes.items()],
        [raised(h.add_hparam, "n", 1), raised(h.add_hparam, "e", []), raised(h.get, "n", "a")],
        tf.contrib.training.parse_values("a[1]=2,a[3]=4,b=5", {"a": int}, ignore_unknown=True),
    ]
