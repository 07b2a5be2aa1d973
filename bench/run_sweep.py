"""Times each case of `sweep` that comes on standard input, and answers with a line of JSON."""

import gc
import json
import sys

import run_tensorflow as models
import timing
import workloads as w

VOCAB = 5003


def mlp(batch, inputs, hidden, classes):
    data = w.images(batch, inputs, classes)
    return models.session_step(lambda x: models.mlp(x, hidden, classes), models.adam(), *data)


def conv(batch, side, channels, window, filters):
    def model(x):
        return models.convnet(x, side, channels, window, filters, hidden=100)

    return models.session_step(model, models.adam(), *w.images(batch, side * side * channels))


def gru(batch, steps, embed, units):
    return models.bigru(batch, steps, embed, units, VOCAB)


def bert(batch, steps, width, heads, layers):
    def model(tokens):
        return models.bert(tokens, width, heads, layers, VOCAB)

    return models.session_step(model, models.adam(), *w.texts(batch, steps, VOCAB))


KINDS = {"mlp": mlp, "conv": conv, "gru": gru, "bert": bert}

for line in sys.stdin:
    kind, sizes = json.loads(line)
    result = timing.measure(lambda kind=kind, sizes=sizes: KINDS[kind](**sizes))
    gc.collect()  # It frees the case's session before the other runner's turn.
    print(json.dumps(result), flush=True)
