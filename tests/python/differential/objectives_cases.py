"""Losses, metrics and regularisers."""

import functools

import numpy as np
import tensorflow.compat.v1 as tf

from harness import Cases, Fed, raised, sample

cases = Cases()
losses, metrics = tf.losses, tf.metrics

SCORES = sample(4, 3)
SHARES = sample(4, 3, low=0.05, high=0.95, seed=1)
CLASSES = np.array([2, 0, 0, 1])
HOT = np.eye(3, dtype="float32")[CLASSES]
ROW_WEIGHTS = np.array([[1], [0], [2], [0.5]], "float32")


def loss(name, function, labels, predictions, weights=ROW_WEIGHTS, **options):
    """Without weights, and with them under each reduction."""
    reductions = sorted(set(losses.Reduction.all())) if "pairwise" not in name else []

    def apply(y, p):
        plain = function(y, p, **options)
        weighted = functools.partial(function, y, p, weights=weights, **options)
        return [plain, weighted(), *(weighted(reduction=r) for r in reductions)]

    cases.op(name, apply, labels, predictions)


loss("absolute_difference", losses.absolute_difference, SHARES, SCORES)
loss("mean_squared_error", losses.mean_squared_error, HOT.astype("int32"), SCORES)
loss("mean_squared_error_float64", losses.mean_squared_error, HOT, SCORES.astype("float64"), 2.0)
loss("huber", losses.huber_loss, SHARES, SCORES, delta=0.75)
loss("hinge", losses.hinge_loss, HOT, SCORES)
loss("log_loss", losses.log_loss, HOT, SHARES, ROW_WEIGHTS * SHARES)
loss("cosine_distance", losses.cosine_distance, SHARES, SCORES, axis=1)
loss("pairwise", losses.mean_pairwise_squared_error, SHARES, SCORES)
loss("sigmoid", losses.sigmoid_cross_entropy, HOT, SCORES)
loss("sigmoid_smooth", losses.sigmoid_cross_entropy, HOT, SCORES, 0.0, label_smoothing=0.2)
loss("softmax", losses.softmax_cross_entropy, HOT, SCORES, ROW_WEIGHTS[:, 0])
loss("softmax_smooth", losses.softmax_cross_entropy, HOT, SCORES, 3, label_smoothing=0.2)
loss("sparse_softmax", losses.sparse_softmax_cross_entropy, CLASSES, SCORES)
loss("sparse_softmax_spare_axis", losses.sparse_softmax_cross_entropy, CLASSES[:, None], SCORES)
cases.op("weighted", losses.compute_weighted_loss, SCORES, ROW_WEIGHTS + 1)
cases.op(
    "weighted_mean",
    lambda x, w: losses.compute_weighted_loss(x, w, reduction="weighted_mean"),
    SCORES,
    SHARES[:1],
)
cases.op("empty_batch", losses.mean_squared_error, SCORES[:0], SCORES[:0])


@cases
def collections_of_losses():
    nothing = losses.get_regularization_loss()
    tf.get_variable("w", initializer=SCORES, regularizer=tf.nn.l2_loss)
    losses.mean_squared_error(HOT, SCORES, scope="mine")
    losses.hinge_loss(HOT, SCORES, loss_collection=None)
    losses.log_loss(HOT, SHARES, loss_collection="other")
    losses.add_loss(tf.constant(10.0))
    totals = [
        losses.get_total_loss(),
        losses.get_total_loss(False),
        losses.get_regularization_loss(),
    ]
    return [nothing, totals, losses.get_losses("mine"), losses.get_losses(loss_collection="other")]


@cases
def loss_mistakes():
    return [
        raised(losses.mean_squared_error, HOT, SCORES[:2]),
        raised(losses.mean_squared_error, None, SCORES),
        raised(losses.mean_squared_error, HOT, SCORES, [1.0, 2.0, 3.0]),
        raised(losses.mean_squared_error, HOT, SCORES, np.ones([2, 3])),
        raised(losses.mean_squared_error, HOT, SCORES, reduction="sum"),
        raised(losses.cosine_distance, HOT, SCORES),
        raised(losses.get_total_loss),
    ]


@cases
def weights_of_unknown_rank_fails():
    weights = tf.placeholder(tf.float32)
    return Fed(losses.mean_squared_error(HOT, SCORES, weights), {weights: [1, 2, 3]})


def metric(name, function, *arrays, weights=ROW_WEIGHTS, static=False, **options):
    """Over the two halves of `arrays`: plain, weighted, and weighted with unknown ranks."""

    def program():
        seen = []
        for weighted, ranked in ((False, True), (True, True), (True, False))[: 2 if static else 3]:
            given = [*arrays, weights][: len(arrays) + weighted]
            shapes = [[2 if static else None, *x.shape[1:]] if ranked else None for x in given]
            inputs = [tf.placeholder(x.dtype, s) for x, s in zip(given, shapes, strict=True)]
            named = {"weights": inputs[-1]} if weighted else {}
            value, update = function(*inputs[: len(arrays)], **named, **options)
            with tf.Session() as session:
                session.run(tf.local_variables_initializer())
                seen.append(session.run(value))
                for half in (slice(0, 2), slice(2, 4)):
                    feeds = {key: x[half] for key, x in zip(inputs, given, strict=True)}
                    seen.append(session.run(update, feeds))
                seen.append(session.run(value))
        return seen

    cases.add(f"metric_{name}", program)


TRUTH = sample(4, 3, seed=2) > 0
GUESSES = np.array([2, 0, 1, 1])
metric("mean", metrics.mean, SCORES)
metric("mean_missing_axis", metrics.mean, SCORES, weights=ROW_WEIGHTS[:, 0])
metric("mean_tensor", metrics.mean_tensor, SCORES, static=True)
metric("percentage_below", metrics.percentage_below, SCORES, threshold=0.5)
metric("accuracy", metrics.accuracy, CLASSES[:, None], GUESSES.astype("int32"))
metric("mean_relative_error", metrics.mean_relative_error, SHARES, SCORES, HOT * 2)
metric("mean_cosine_distance", metrics.mean_cosine_distance, SHARES, SCORES, dim=1)
for _name in ("mean_absolute_error", "mean_squared_error", "root_mean_squared_error"):
    metric(_name, getattr(metrics, _name), SHARES, SCORES)
_COUNTS = [f"{a}_{b}" for a in ("true", "false") for b in ("positives", "negatives")]
for _name in ("precision", "recall", *_COUNTS):
    metric(_name, getattr(metrics, _name), TRUTH, HOT)
    _name += "_at_thresholds"
    metric(_name, getattr(metrics, _name), TRUTH, SHARES, thresholds=[0.5, 0.0, 0.3, 1.0])
for _curve in ("ROC", "PR"):
    for _sum in ("trapezoidal", "careful_interpolation", "minoring", "majoring"):
        _options = {"curve": _curve, "summation_method": _sum, "num_thresholds": 6}
        metric(f"auc_{_curve}_{_sum}", metrics.auc, TRUTH, SHARES, **_options)
metric("auc", metrics.auc, TRUTH, SHARES)
metric("auc_thresholds", metrics.auc, TRUTH, SHARES, thresholds=[0.7, 0.2])
metric("sensitivity", metrics.sensitivity_at_specificity, TRUTH, SHARES, specificity=0.6)
metric("specificity", metrics.specificity_at_sensitivity, TRUTH, SHARES, sensitivity=0.6)
for _name in ("mean_iou", "mean_per_class_accuracy"):
    metric(_name, getattr(metrics, _name), CLASSES, GUESSES, static=True, num_classes=4)
for _name in ("recall_at_k", "precision_at_k"):
    _options = {"weights": ROW_WEIGHTS[:, 0], "k": 2}
    metric(_name, getattr(metrics, _name), CLASSES, SCORES.round(), **_options)
    _sets = np.array([[0, 0], [1, 7], [2, 1], [0, 2]])
    metric(f"{_name}_sets", getattr(metrics, _name), _sets, SCORES, **_options)


@cases
def metric_names_and_collections():
    with tf.variable_scope("eval"):
        value, update = metrics.mean(SCORES, None, ["values"], ["updates"], "loss")
    metrics.accuracy([1], [1], name="top")
    kept = [tf.get_collection("values") == [value], tf.get_collection("updates") == [update]]
    return [kept, value.name, update.name, len(tf.get_collection("metric_variables"))]


@cases
def metric_mistakes():
    return [
        raised(metrics.accuracy, CLASSES, GUESSES[:3]),
        raised(metrics.sensitivity_at_specificity, TRUTH, SHARES, 1.5),
        raised(metrics.auc, TRUTH, SHARES, curve="other"),
    ]


@cases
def a_prediction_beyond_one_fails():
    predictions = tf.placeholder(tf.float32, [4, 3])
    return Fed(metrics.auc(TRUTH, predictions)[1], {predictions: SCORES})


regularizers = tf.keras.regularizers
cases.op("l1", regularizers.l1(), SCORES)
cases.op("l2", regularizers.l2(l=0.5), SCORES)
cases.op("l1_l2", regularizers.l1_l2(0.25, 2), SCORES)
cases.table(identity_initializer=lambda: tf.initializers.identity(0.5)([2, 3]))
