"""Linear systems, and distributions."""

import numpy as np
import tensorflow.compat.v1 as tf

from harness import Cases, raised, sample

cases = Cases()
linalg, distributions = tf.linalg, tf.distributions
# Well conditioned, but in need of pivoting.
SQUARES = (sample(2, 3, 3, dtype="float64") + 5 * np.eye(3))[:, ::-1]
TRIANGLES = SQUARES[:, ::-1]
DEFINITE = SQUARES @ SQUARES.transpose(0, 2, 1)
SIDES = sample(2, 3, 2, dtype="float64", seed=1)

for _adjoint in (False, True):
    _end = "_adjoint" * _adjoint
    cases.op(f"solve{_end}", lambda a, b, t=_adjoint: linalg.solve(a, b, t), SQUARES, SIDES)
    cases.op(f"inv{_end}", lambda a, t=_adjoint: tf.matrix_inverse(a, t), SQUARES)
    cases.op(
        f"triangular_solve{_end}",
        lambda a, b, t=_adjoint: [linalg.triangular_solve(a, b, low, t) for low in (True, False)],
        TRIANGLES,
        SIDES,
    )
cases.op("triangular_solve_broadcasts", linalg.triangular_solve, TRIANGLES[0], SIDES)
cases.op("inv_float32", linalg.inv, SQUARES.astype("float32"))
cases.op("det", tf.matrix_determinant, SQUARES)
cases.op("slogdet", lambda a: list(linalg.slogdet(a)), SQUARES)
cases.op("cholesky", tf.cholesky, DEFINITE)
cases.op("cholesky_solve", lambda a, b: tf.cholesky_solve(tf.cholesky(a), b), DEFINITE, SIDES)
cases.op("logdet", linalg.logdet, DEFINITE)
cases.table(
    singular=lambda: [linalg.det(tf.ones([2, 2])), linalg.slogdet(tf.zeros([2, 2]))[1]],
    empty=lambda: [linalg.det(tf.zeros([2, 0, 0])), linalg.inv(tf.zeros([0, 2, 2]))],
    # TensorFlow leaves whatever was in memory above the diagonal.
    indefinite=lambda: linalg.band_part(linalg.cholesky([[1.0, 2.0], [2.0, 1.0]]), -1, 0),
    singular_inverse_fails=lambda: linalg.inv(tf.ones([2, 2])),
    oblong_fails=lambda: linalg.inv(tf.ones([2, 3])),
    mismatched_fails=lambda: linalg.solve(tf.eye(2), tf.ones([3, 1])),
)

MEANS, SCALES = sample(2, 3, dtype="float64"), sample(3, low=0.5, dtype="float64", seed=1)
POINTS = sample(4, 1, 3, dtype="float64", seed=2)


def statistics(d, value, *methods):
    return [d.log_prob(value), d.prob(value), d.entropy(), *(getattr(d, m)() for m in methods)]


def normal(loc, scale, x):
    d, other = distributions.Normal(loc, scale), distributions.Normal(x, scale * 2)
    found = statistics(d, x, "mean", "mode", "stddev", "variance")
    return [*found, d.cdf(x), distributions.kl_divergence(d, other), d.cross_entropy(other)]


def uniform(low, width, x):
    d = distributions.Uniform(low, low + width)
    return [d.prob(x), d.cdf(x), d.entropy(), d.mean(), d.stddev(), d.range()]


def discrete(kind, value, *methods):
    def program(logits, probs):
        a, b = kind(logits=logits), kind(probs=probs / tf.reduce_sum(probs))
        found = [*statistics(a, value, *methods), *statistics(b, value, *methods)]
        return [*found, a.probs, b.logits, a.kl_divergence(b)]

    return program


def on_constants(name, function, *arrays):
    """With known shapes alone, since TensorFlow knows less of the others than we do."""

    def program():
        inputs = [tf.constant(array) for array in arrays]
        found = function(*inputs)
        total = tf.add_n([tf.reduce_sum(tf.sin(y)) for y in found if y.dtype.is_floating])
        return found, tf.gradients(total, inputs)

    cases.add(name, program)


on_constants("normal", normal, MEANS, SCALES, POINTS)
on_constants("uniform", uniform, MEANS, SCALES, POINTS)
on_constants(
    "bernoulli", discrete(distributions.Bernoulli, [1, 0, 1], "mean", "variance"), MEANS, SCALES
)
on_constants("categorical", discrete(distributions.Categorical, [2, 0], "mode"), MEANS, SCALES)


@cases
def samples():
    tf.set_random_seed(1)
    kinds = [
        distributions.Normal([1.0, -2.0], 0.5),
        distributions.Uniform([0.0, 3.0], 4.0),
        distributions.Bernoulli(probs=[0.1, 0.9]),
        distributions.Categorical(probs=[[0.1, 0.9, 0.0], [0.3, 0.0, 0.7]]),
    ]
    drawn = [d.sample(20000) for d in kinds]
    with tf.Session() as session:
        means = [x.mean(0).round(1) for x in session.run(drawn)]
    shapes = [[d.batch_shape, d.sample().shape, d.sample([3, 1]).shape] for d in kinds]
    return means, shapes, [x.dtype for x in drawn]


@cases
def bad_distributions():
    with tf.Session() as session:
        scale = tf.placeholder(tf.float32)
        checked = distributions.Normal(0.0, scale, validate_args=True).entropy()
        return [
            raised(session.run, checked, {scale: -1}),
            raised(distributions.Categorical),
            raised(distributions.Normal(0.0, 1.0).kl_divergence, distributions.Uniform()),
        ]


cases.table(
    extreme_deviations=lambda: [
        distributions.Normal(0.0, 1e-30).stddev(),
        distributions.Normal(0.0, 1e30).stddev(),
        distributions.Uniform(0.0, 1e30).stddev(),
    ],
    divergence_of_near_certainties=lambda: distributions.Bernoulli(20.0).kl_divergence(
        distributions.Bernoulli(19.0)
    ),
)


@cases
def validated_chances_and_events():
    x = tf.placeholder(tf.float32, [2])
    checked = [
        distributions.Categorical(probs=x, validate_args=True).entropy(),
        distributions.Categorical([0.0, 0.0], validate_args=True).log_prob(x),
        distributions.Bernoulli(0.0, validate_args=True).log_prob(x),
    ]
    with tf.Session() as session:
        return [raised(session.run, y, {x: fed}) for y in checked for fed in ([0, 1], [0.2, 0.2])]
