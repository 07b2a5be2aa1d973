"""The little of Optax that run_jax.py uses, for a machine that has only JAX."""

from types import SimpleNamespace

import jax
from jax import numpy as jnp

each = jax.tree_util.tree_map


def softmax_cross_entropy_with_integer_labels(logits, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], -1)[:, 0]


def apply_updates(params, updates):
    return each(jnp.add, params, updates)


def sgd(rate):
    def update(grads, slots):
        return each(lambda g: -rate * g, grads), slots

    return SimpleNamespace(init=lambda params: (), update=update)


def adam(rate, first_decay=0.9, second_decay=0.999, epsilon=1e-8):
    def init(params):
        return each(jnp.zeros_like, params), each(jnp.zeros_like, params), jnp.float32(0)

    def update(grads, slots):
        means, squares, count = slots
        count += 1
        means = each(lambda m, g: first_decay * m + (1 - first_decay) * g, means, grads)
        squares = each(lambda s, g: second_decay * s + (1 - second_decay) * g * g, squares, grads)
        size, scale = -rate / (1 - first_decay**count), 1 / (1 - second_decay**count)
        updates = each(lambda m, s: size * m / (jnp.sqrt(scale * s) + epsilon), means, squares)
        return updates, (means, squares, count)

    return SimpleNamespace(init=init, update=update)
