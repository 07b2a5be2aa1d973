"""`tf.nn` without its convolutions and pooling, and what can be compared of random numbers."""

# Lists of names read better as words.
# ruff: noqa: SIM905

import numpy as np
import tensorflow.compat.v1 as tf
import tensorflow.compat.v2 as tf2

from harness import Cases, Fed, raised, sample

cases = Cases()
nn, nn2 = tf.nn, tf2.nn
X, Y, TABLE = sample(2, 3), sample(2, 3, seed=1), sample(5, 2)
STEPS = np.float32([-2, 0, 0.5, 7])
CHANCES = np.float32([[0.25, 0, 0.75], [0, 1, 0]])

for name in "relu relu6 elu selu softplus softsign leaky_relu crelu swish".split():
    cases.op(name, getattr(nn, name), STEPS)
cases.op("gelu", lambda x: [nn2.gelu(x), nn2.gelu(x, approximate=True)], STEPS)
cases.op("activation_options", lambda x: [nn.leaky_relu(x, 0.5), nn.silu(x, 2.0)], STEPS)
cases.op("softmax", lambda x: [nn.softmax(x), nn.softmax(x, dim=0)], X)
cases.op("log_softmax", lambda x: [nn.log_softmax(x), nn2.log_softmax(x, -2)], X)
cases.op("softmax_along_the_first_of_three", lambda x: nn.softmax(x, 0), sample(2, 1, 2))
cases.op("bias_add", nn.bias_add, X, Y[0])
cases.op("bias_add_to_first_channels", lambda x, b: nn.bias_add(x, b, "NCW"), X[None], Y[0, :2])
cases.op("xw_plus_b", nn.xw_plus_b, X, Y.T, X[0, :2])
cases.op("relu_layer", nn.relu_layer, X, Y.T, X[0, :2])
cases.op("l2_loss", nn.l2_loss, X)


@cases
def softmax_of_unknown_rank():
    x = tf.placeholder(tf.float32)
    return Fed([nn.softmax(x), nn.softmax(x, -1)], {x: X})


# Cross-entropies.


def by_name(function, **options):
    return lambda labels, logits: function(labels=labels, logits=logits, **options)


cases.op("fixed_labels", by_name(nn.softmax_cross_entropy_with_logits), CHANCES, X)
cases.op("trained_labels", nn.softmax_cross_entropy_with_logits_v2, CHANCES, X)
cases.op("classes_first", by_name(nn2.softmax_cross_entropy_with_logits, axis=0), CHANCES.T, X.T)
cases.op("sparse_labels", by_name(nn.sparse_softmax_cross_entropy_with_logits), np.int64([2, 0]), X)
cases.op(
    "labels_in_time", nn2.sparse_softmax_cross_entropy_with_logits, np.int32([[2, 0]]), X[None]
)
cases.op("sigmoid_labels", by_name(nn.sigmoid_cross_entropy_with_logits), CHANCES[0], STEPS[:3])
cases.op(
    "weighted_labels",
    lambda z, x: nn.weighted_cross_entropy_with_logits(targets=z, logits=x, pos_weight=3),
    CHANCES[0],
    X[0],
)
cases.op("log_poisson_loss", nn.log_poisson_loss, np.float32([0, 1, 3]), X[0])
cases.table(
    full_poisson_loss=lambda: nn.log_poisson_loss([0.0, 1.0, 3.0], X[0], compute_full_loss=True),
    labels_are_cast=lambda: nn.softmax_cross_entropy_with_logits(labels=[0, 1, 0], logits=X[0]),
    labels_are_broadcast=lambda: nn2.softmax_cross_entropy_with_logits(CHANCES[:1], X),
    large_logits=lambda: [
        nn.softmax([1e3, -1e3]),
        nn.log_softmax([1e3, -1e3]),
        nn2.sigmoid_cross_entropy_with_logits([0.0, 0.0], [1e3, -1e3]),
        nn2.weighted_cross_entropy_with_logits(tf.ones([2]), tf.constant([1e3, -1e3]), 2),
        nn2.sparse_softmax_cross_entropy_with_logits([1], [[1e3, -1e3]]),
    ],
    integer_activations=lambda: [nn.relu([-1, 2]), nn.leaky_relu([-1, 2]), nn2.crelu([[-1]], 0)],
    label_out_of_range_fails=lambda: nn2.sparse_softmax_cross_entropy_with_logits([0, 3], X),
    faults=lambda: [
        raised(nn.softmax, [1, 2]),
        raised(nn.softmax, X, 0, dim=0),
        raised(nn.bias_add, X, X),
        raised(nn.bias_add, X, X[:, 0]),
        raised(nn.bias_add, X, X[0], "CHW"),
        raised(nn2.gelu, [1]),
        raised(nn.softmax_cross_entropy_with_logits, logits=X),
        raised(nn2.softmax_cross_entropy_with_logits, X.T, X),
        raised(nn2.sparse_softmax_cross_entropy_with_logits, [[0], [0]], X),
        raised(nn2.sparse_softmax_cross_entropy_with_logits, [0.0, 1.0], X),
        raised(nn2.sigmoid_cross_entropy_with_logits, X[0], X),
        raised(nn.embedding_lookup, [], [0]),
        raised(nn.embedding_lookup, [TABLE, TABLE], [0], "hash"),
    ],
)

# Moments.

cases.op("moments", lambda x: [nn.moments(x, [0]), nn.moments(x, [0, -1], keep_dims=True)], X)
cases.op("weighted_moments", lambda x, w: nn.weighted_moments(x, [1], w), X, abs(Y[0]))
cases.op(
    "moments_from_statistics",
    lambda x: [
        nn.normalize_moments(*nn.sufficient_statistics(x, [1], shift)) for shift in (None, 0.5)
    ],
    Y,
)
cases.op("batch_normalization", lambda *a: nn.batch_normalization(*a, 1e-3), X, Y[0], X[0], *Y)
cases.op("l2_normalize", lambda x: [nn.l2_normalize(x, dim=1), tf.math.l2_normalize(x)], X)
cases.op("lrn", lambda x: nn.lrn(x, 1, 2, 0.5, 0.75), X[None, None])
cases.table(
    plain_normalization=lambda: [
        nn.batch_normalization(tf.constant(X), 1.0, 4.0, None, None, 1e-3),
        nn.batch_norm_with_global_normalization(tf.constant(X), 1.0, 4.0, 0.5, 9.0, 1e-3, False),
    ],
    l2_normalize_zeros=lambda: nn.l2_normalize([0.0, 0.0]),
)

# Embeddings.

IDS = np.int32([[4, 0], [2, 4]])
cases.op("embedding_lookup", nn.embedding_lookup, TABLE, IDS)
cases.op("embedding_with_a_limit", lambda x, i: nn2.embedding_lookup(x, i, 0.6), TABLE, IDS)
for strategy in ("mod", "div"):
    cases.op(
        f"embedding_in_shards_by_{strategy}",
        lambda a, b, ids, strategy=strategy: nn.embedding_lookup([a, b], ids, strategy),
        TABLE[:3],
        TABLE[3:],
        np.int64([4, 1, 3, 2]),
    )
cases.table(id_out_of_range_fails=lambda: nn.embedding_lookup(tf.Variable(TABLE), [5]))


def sampled_loss(function, **options):
    candidates = np.int64([3, 1]), np.float32([[0.5], [0.25]]), np.float32([0.125, 0.5])
    return lambda weights, biases, inputs: function(
        weights, biases, tf.constant([[1], [4]]), inputs, 2, 5, 1, candidates, **options
    )


for name, function in {
    "nce_loss": sampled_loss(nn.nce_loss),
    "nce_loss_without_hits": sampled_loss(nn2.nce_loss, remove_accidental_hits=True),
    "sampled_softmax_loss": sampled_loss(nn.sampled_softmax_loss),
}.items():
    cases.op(name, function, TABLE, TABLE[:, 0], X[:, :2])

# Random numbers: their types and shapes, and results that chance cannot change.


def described(*tensors):
    return [[tensor.dtype, tensor.shape] for tensor in tf.nest.flatten(tensors)]


cases.op("dropout_of_nothing", lambda x: [nn.dropout(x, 1.0), nn2.dropout(x, 0)], X[0])
cases.op("dropout_at_a_fed_rate", lambda x: nn.dropout(x, tf.to_float(tf.size(x) > 0)), X[0])
cases.table(
    random_types_and_shapes=lambda: described(
        tf.random_uniform([2, 3]),
        tf.random_uniform([], 0, 5, tf.int64),
        tf.random_uniform(tf.TensorShape([2]), [0, 1], 3, tf.float64),
        tf.random_normal((tf.placeholder(tf.int32, []), 3), dtype=tf.bfloat16),
        tf.truncated_normal([1], [[0.0], [1.0]]),
        tf.random_shuffle(["a", "b"]),
        tf.multinomial(X, 4, output_dtype=tf.int32),
        tf.random.categorical(X, 1),
        tf.random_crop(X, [1, 2]),
        tf.random.stateless_uniform([2], [1, 2], 0, 9, tf.int32),
        tf.random.stateless_normal([2], [1, 2]),
        tf.random.stateless_truncated_normal([2], [1, 2]),
        tf.random.stateless_categorical(X, 3, [1, 2]),
        tf.random.stateless_multinomial(X, 3, [1, 2], tf.int32),
        nn.dropout(tf.placeholder(tf.float32, [None, 3]), 0.5, [1, 3]),
        nn.log_uniform_candidate_sampler([[1], [2]], 1, 3, True, 9),
    ),
    certain_draws=lambda: [
        tf.random_uniform([2], 3, 4, tf.int32),
        tf.random_uniform([2], 1.5, 1.5),
        tf.random_normal([2], 3, 0),
        tf.truncated_normal([2], -1, 0),
        tf.random.stateless_uniform([2], [1, 2], 1.5, 1.5),
        tf.sort(tf.random_shuffle(tf.range(4))),
        tf.multinomial([[-np.inf, 0.0, -np.inf]], 2),
        tf.random_crop(X, [2, 3]),
        tf.sort(nn.uniform_candidate_sampler([[1]], 1, 4, True, 4)[0]),
    ],
    expected_counts=lambda: [
        sampler([[0, 7]], 2, 3, False, 9).true_expected_count
        for sampler in (nn.uniform_candidate_sampler, nn.log_uniform_candidate_sampler)
    ],
    random_faults=lambda: [
        raised(tf.random_uniform, [2], dtype=tf.int32),
        raised(tf.random_uniform, [2], 0, 2, tf.bool),
        raised(tf.random_uniform, [2], 0, 2.5, tf.int32),
        raised(tf.random_uniform, 2),
        raised(tf.random_normal, [2], dtype=tf.int32),
        raised(tf.random_normal, [None, 2]),
        raised(tf.multinomial, X[0], 1),
        raised(tf.random.stateless_normal, [2], [1]),
        raised(nn.dropout, X),
        raised(nn.dropout, X, 0.0),
        raised(nn.dropout, X, 1.5),
        raised(nn.dropout, X, 0.5, rate=0.5),
        raised(nn2.dropout, X, [0.5]),
        raised(nn2.dropout, [1, 2], 0.5),
    ],
    empty_integer_range_fails=lambda: tf.random_uniform([1], 2, 2, tf.int32),
    crop_too_large_fails=lambda: tf.random_crop(X, tf.placeholder_with_default([3, 3], [2])),
)


@cases
def names_and_types():
    x = tf.constant(X)
    results = [
        *(nn.relu(x), nn.relu6(x), nn.leaky_relu(x), nn.softmax(x)),
        *(nn.log_softmax(x), nn.bias_add(x, x[0]), nn.xw_plus_b(x, X.T, x[:, 0]), nn.l2_loss(x)),
        *(nn.l2_normalize(x), nn.embedding_lookup(x, [0]), nn.softmax(x, 0, "chances")),
        nn.sigmoid_cross_entropy_with_logits(labels=x, logits=x),
        nn.sparse_softmax_cross_entropy_with_logits(labels=[0, 0], logits=x),
        *(tf.random_uniform([1]), tf.random_uniform([1], -1), tf.random_normal([1])),
        *(tf.random_uniform([1], 0, 2, tf.int32), tf.truncated_normal([1]), tf.random_shuffle(x)),
        tf.multinomial(x, 1),
    ]
    return [f"{result.name} {result.op.type}" for result in results]


cases.table(unknown_class_fails=lambda: nn.uniform_candidate_sampler([[9]], 1, 2, False, 5))
