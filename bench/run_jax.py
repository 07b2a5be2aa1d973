"""The steps in JAX: one jitted function a step, with its state donated."""

import functools

import jax
import numpy as np
import timing
import workloads as w
from jax import lax
from jax import numpy as jnp

try:
    import optax
except ImportError:
    import jax_updates as optax

RNG = np.random.default_rng(1)


def weights(*shape):
    return jnp.asarray(RNG.normal(0, 0.02, shape), jnp.float32)


def linear(inputs, units):
    return weights(inputs, units), weights(units)


def dense(p, x):
    return x @ p[0] + p[1]


def train_step(model, params, optimizer, inputs, labels):
    def loss_fn(params, x, y, key):
        return optax.softmax_cross_entropy_with_integer_labels(model(params, x, key), y).mean()

    @functools.partial(jax.jit, donate_argnums=0)
    def update(state, x, y):
        params, slots, count = state
        key = jax.random.fold_in(jax.random.key(0, impl="rbg"), count)
        loss, grads = jax.value_and_grad(loss_fn)(params, x, y, key)
        updates, slots = optimizer.update(grads, slots)
        return (optax.apply_updates(params, updates), slots, count + 1), loss

    state = params, optimizer.init(params), jnp.int32(0)

    def step():
        nonlocal state
        state, loss = update(state, inputs, labels)
        return float(loss)

    return step


def softmax():
    return train_step(
        lambda p, x, _: dense(p, x), linear(784, 10), optax.sgd(0.01), *w.images(w.SOFTMAX_BATCH)
    )


def mlp(batch):
    def model(p, x, _):
        return dense(p[1], jax.nn.relu(dense(p[0], x)))

    return train_step(
        model, [linear(784, 800), linear(800, 10)], optax.adam(1e-4), *w.images(batch)
    )


def convnet():
    def model(p, x, _):
        x = x.reshape(-1, 28, 28, 1)
        for kernel, bias in p[:2]:
            x = lax.conv_general_dilated(
                x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
            )
            n, height, width, channels = x.shape
            x = (
                jax.nn.relu(x + bias)
                .reshape(n, height // 2, 2, width // 2, 2, channels)
                .max((2, 4))
            )
        return dense(p[3], jax.nn.relu(dense(p[2], x.reshape(-1, 3136))))

    params = [
        (weights(5, 5, 1, 32), weights(32)),
        (weights(5, 5, 32, 64), weights(64)),
        linear(3136, 1024),
        linear(1024, 10),
    ]
    return train_step(model, params, optax.adam(1e-4), *w.images(w.CONV_BATCH))


def bigru():
    def gru(p, x, reverse):
        def cell(h, projected):
            (xz, xr, xn), (hz, hr, hn) = (
                jnp.split(projected, 3, -1),
                jnp.split(dense(p[1], h), 3, -1),
            )
            z, r = jax.nn.sigmoid(xz + hz), jax.nn.sigmoid(xr + hr)
            h = z * h + (1 - z) * jnp.tanh(xn + r * hn)
            return h, h

        return lax.scan(
            cell, jnp.zeros((w.GRU_BATCH, w.GRU_UNITS)), dense(p[0], x), reverse=reverse
        )[1]

    def model(p, tokens, _):
        x = p[0][tokens.T]
        return dense(
            p[3], jnp.concatenate([gru(p[1], x, False).mean(0), gru(p[2], x, True).mean(0)], -1)
        )

    def direction():
        return linear(w.GRU_EMBED, 3 * w.GRU_UNITS), linear(w.GRU_UNITS, 3 * w.GRU_UNITS)

    params = [
        weights(w.GRU_VOCAB, w.GRU_EMBED),
        direction(),
        direction(),
        linear(2 * w.GRU_UNITS, 2),
    ]
    return train_step(
        model, params, optax.adam(1e-3), *w.texts(w.GRU_BATCH, w.GRU_STEPS, w.GRU_VOCAB)
    )


def bert():
    batch, steps, width, heads = w.BERT_BATCH, w.BERT_STEPS, w.BERT_WIDTH, w.BERT_HEADS

    def norm(p, x):
        return jax.nn.standardize(x, epsilon=1e-12) * (1 + p[0]) + p[1]

    def split(x):
        return x.reshape(batch, steps, heads, -1).transpose(0, 2, 1, 3)

    def model(p, tokens, key):
        keys = iter(jax.random.split(key, 1 + 3 * w.BERT_LAYERS))

        def drop(x):
            return jnp.where(
                jax.random.bernoulli(next(keys), 1 - w.BERT_DROPOUT, x.shape),
                x / (1 - w.BERT_DROPOUT),
                0,
            )

        x = drop(norm(p["embed"], (p["words"][tokens] + p["positions"]).reshape(-1, width)))
        for layer in p["layers"]:
            q, k, v = (split(dense(layer[name], x)) for name in "qkv")
            attention = drop(jax.nn.softmax(q @ k.swapaxes(2, 3) * (width / heads) ** -0.5))
            x = norm(
                layer["a"],
                x
                + drop(dense(layer["o"], (attention @ v).transpose(0, 2, 1, 3).reshape(-1, width))),
            )
            x = norm(layer["b"], x + drop(dense(layer["down"], jax.nn.gelu(dense(layer["up"], x)))))
        return dense(p["out"], x.reshape(batch, steps, width)[:, 0])

    def scale_and_shift():
        return weights(width), weights(width)

    layers = [
        {
            **{name: linear(width, width) for name in "qkvo"},
            "a": scale_and_shift(),
            "b": scale_and_shift(),
            "up": linear(width, 4 * width),
            "down": linear(4 * width, width),
        }
        for _ in range(w.BERT_LAYERS)
    ]
    params = {
        "words": weights(w.BERT_VOCAB, width),
        "positions": weights(steps, width),
        "embed": scale_and_shift(),
        "layers": layers,
        "out": linear(width, 2),
    }
    return train_step(model, params, optax.adam(1e-4), *w.texts(batch, steps, w.BERT_VOCAB))


timing.main(
    {
        "softmax": softmax,
        "mlp_small": lambda: mlp(w.MLP_SMALL_BATCH),
        "mlp": lambda: mlp(w.MLP_BATCH),
        "conv": convnet,
        "bigru": bigru,
        "bert": bert,
    }
)
