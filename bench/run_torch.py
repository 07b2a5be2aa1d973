"""The steps in PyTorch, with its fused Adam. COMPILE=1 turns on torch.compile."""

import os

import timing
import torch
import workloads as w
from torch import nn
from torch.nn import functional

torch.set_flush_denormal(True)


def train_step(model, inputs, labels, sgd=False, lr=1e-4):
    parameters = model.parameters()
    optimizer = (
        torch.optim.SGD(parameters, 0.01) if sgd else torch.optim.Adam(parameters, lr, fused=True)
    )
    forward = torch.compile(model) if os.environ.get("COMPILE") == "1" else model
    x, y = torch.from_numpy(inputs), torch.from_numpy(labels).long()

    def step():
        optimizer.zero_grad()
        loss = functional.cross_entropy(forward(x), y)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def mlp():
    return nn.Sequential(nn.Linear(784, 800), nn.ReLU(), nn.Linear(800, 10))


def convnet():
    return nn.Sequential(
        nn.Unflatten(1, (1, 28, 28)),
        nn.Conv2d(1, 32, 5, padding=2),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 5, padding=2),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(3136, 1024),
        nn.ReLU(),
        nn.Linear(1024, 10),
    ).to(memory_format=torch.channels_last)


class BiGru(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(w.GRU_VOCAB, w.GRU_EMBED)
        self.gru = nn.GRU(w.GRU_EMBED, w.GRU_UNITS, bidirectional=True, batch_first=True)
        self.out = nn.Linear(2 * w.GRU_UNITS, 2)

    def forward(self, tokens):
        return self.out(self.gru(self.embed(tokens))[0].mean(1))


class Bert(nn.Module):
    def __init__(self):
        super().__init__()
        width = w.BERT_WIDTH
        self.words = nn.Embedding(w.BERT_VOCAB, width)
        self.positions = nn.Parameter(torch.zeros(w.BERT_STEPS, width))
        self.embed = nn.Sequential(nn.LayerNorm(width), nn.Dropout(w.BERT_DROPOUT))
        self.layers = nn.Sequential(*(self.layer(width) for _ in range(w.BERT_LAYERS)))
        self.out = nn.Linear(width, 2)

    @staticmethod
    def layer(width):
        layer = nn.TransformerEncoderLayer(
            width, w.BERT_HEADS, 4 * width, w.BERT_DROPOUT, nn.GELU("tanh"), batch_first=True
        )
        layer.dropout = nn.Identity()  # BERT has no dropout inside its feed-forward block.
        return layer

    def forward(self, tokens):
        return self.out(self.layers(self.embed(self.words(tokens) + self.positions))[:, 0])


timing.main(
    {
        "softmax": lambda: train_step(nn.Linear(784, 10), *w.images(w.SOFTMAX_BATCH), sgd=True),
        "mlp_small": lambda: train_step(mlp(), *w.images(w.MLP_SMALL_BATCH)),
        "mlp": lambda: train_step(mlp(), *w.images(w.MLP_BATCH)),
        "conv": lambda: train_step(convnet(), *w.images(w.CONV_BATCH)),
        "bigru": lambda: train_step(
            BiGru(), *w.texts(w.GRU_BATCH, w.GRU_STEPS, w.GRU_VOCAB), lr=1e-3
        ),
        "bert": lambda: train_step(Bert(), *w.texts(w.BERT_BATCH, w.BERT_STEPS, w.BERT_VOCAB)),
    }
)
