"""Writes Keras's files, and reads those of the other side. It runs on both."""

import sys
from pathlib import Path

import numpy as np
import tensorflow.compat.v2 as tf

keras = tf.keras
L = keras.layers
IDS = np.random.RandomState(0).randint(0, 9, (6, 4))
TARGETS = np.linspace(-1, 1, 6)


def sequential():
    layers = [
        L.Embedding(9, 3, input_length=4),
        L.Conv1D(2, 2, use_bias=False),
        L.BatchNormalization(),
    ]
    return keras.Sequential([*layers, L.Bidirectional(L.GRU(2)), L.Dense(1)])


def functional():
    ids = keras.Input([4])
    x = L.Embedding(9, 3)(ids)
    inner = keras.Sequential([L.SeparableConv1D(3, 1), L.LayerNormalization()])
    both = L.concatenate([L.TimeDistributed(L.Dense(2))(inner(x)), inner(L.Dropout(0.0)(x))])
    return keras.Model(ids, L.Dense(1, kernel_regularizer="l2")(L.Flatten()(both)))


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.words = L.Embedding(9, 2)
        self.blocks = [L.Flatten(), L.Dense(2, "tanh"), L.Dense(1)]

    def call(self, x):
        x = self.words(x)
        for block in self.blocks:
            x = block(x)
        return x


# Each file, and whether it holds the optimiser's state as well.
FILES = {"checkpoint": True, "weights.h5": False, "numbered.weights.h5": False, "model.h5": True}
CASES = [
    (make, name)
    for make in (sequential, functional, Subclassed)
    for name in FILES
    if (make, name) != (Subclassed, "model.h5")
]


def compiled(make):
    model = make()
    model.compile(keras.optimizers.Adam(0.1), "mse", ["mae"], run_eagerly=True)
    return model


def write(folder):
    """Also notes each model's outputs when it was saved, and after one more step."""
    for make in dict(CASES):
        model = compiled(make)
        model.train_on_batch(IDS, TARGETS)
        for name in (name for own, name in CASES if own is make):
            save = model.save if name == "model.h5" else model.save_weights
            save(f"{folder}/{make.__name__}-{name}")
        before = model(IDS)
        model.train_on_batch(IDS, TARGETS)
        np.save(f"{folder}/{make.__name__}.npy", [before, model(IDS)])


def check(folder, make, name):
    path = f"{folder}/{make.__name__}-{name}"
    model = keras.models.load_model(path) if name == "model.h5" else compiled(make)
    model.run_eagerly = True
    if name.endswith("weights.h5"):
        model(IDS)
    if name != "model.h5":
        model.load_weights(path)
    found = [model(IDS)]
    if FILES[name]:
        model.train_on_batch(IDS, TARGETS)
        found.append(model(IDS))
    wanted = np.load(f"{folder}/{make.__name__}.npy")[: len(found)]
    np.testing.assert_allclose(found, wanted, atol=1e-4, err_msg=path)


if __name__ == "__main__":
    ours, theirs = map(Path, sys.argv[1:])
    write(theirs)
    for case in CASES:
        check(ours, *case)
