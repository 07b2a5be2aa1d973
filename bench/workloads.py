"""Sizes, inputs and arithmetic cost of the benchmark's training steps."""

import os

import numpy as np

SOFTMAX_BATCH, MLP_BATCH, MLP_SMALL_BATCH, CONV_BATCH = 100, 1024, 10, 128
MLP_GRADIENT_BYTES = 4 * (785 * 800 + 801 * 10)
GRU_BATCH, GRU_VOCAB, GRU_EMBED, GRU_UNITS = 64, 30000, 128, 256
GRU_STEPS = int(os.environ.get("GRU_STEPS", "512"))
BERT_BATCH, BERT_STEPS, BERT_VOCAB, BERT_WIDTH = 16, 128, 30522, 256
BERT_HEADS, BERT_LAYERS, BERT_DROPOUT = 4, 4, 0.1


def _mlp_flops(batch: int) -> int:
    return 2 * batch * (2 * 784 * 800 + 3 * 800 * 10)


# Multiply-adds, counted twice, of the direct matrix products and convolutions in one step.
FLOPS = {
    "softmax": 2 * SOFTMAX_BATCH * 2 * 784 * 10,
    "mlp_small": _mlp_flops(MLP_SMALL_BATCH),
    "mlp": _mlp_flops(MLP_BATCH),
    "conv": 2 * CONV_BATCH * (2 * 784 * 25 * 32 + 3 * (196 * 25 * 32 * 64 + 3136 * 1024 + 10240)),
    "bigru": 2 * 3 * 2 * GRU_BATCH * GRU_STEPS * 3 * GRU_UNITS * (GRU_EMBED + GRU_UNITS),
    "bert": 2
    * 3
    * BERT_LAYERS
    * BERT_BATCH
    * BERT_STEPS
    * BERT_WIDTH
    * (12 * BERT_WIDTH + 2 * BERT_STEPS),
}


def images(batch: int, pixels: int = 784, classes: int = 10) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    return rng.random((batch, pixels), dtype="float32"), rng.integers(0, classes, batch, "int32")


def texts(batch: int, steps: int, vocab: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    tokens = rng.zipf(1.2, (batch, steps)).clip(max=vocab - 1).astype("int32")
    return tokens, rng.integers(0, 2, batch, "int32")
