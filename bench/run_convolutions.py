"""Training steps of single layers, as a TensorFlow program. Prints each one's best time as JSON.

Arguments choose the layers whose names contain any of them.
"""

import json
import sys
import time

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
SECONDS = 0.25


def weights(*shape):
    return tf.Variable(np.random.default_rng(0).random(shape, np.float32) * 0.1 - 0.05)


def conv(size, filters, stride=1, dilation=1):
    def layer(x):
        kernel = weights(size, size, int(x.shape[-1]), filters)
        return tf.nn.conv2d(x, kernel, stride, "SAME", dilations=dilation)

    return layer


def depthwise(size, stride=1):
    def layer(x):
        kernel = weights(size, size, int(x.shape[-1]), 1)
        return tf.nn.depthwise_conv2d(x, kernel, [1, stride, stride, 1], "SAME")

    return layer


def transposed(size, filters):
    def layer(x):
        batch, height, width, channels = x.shape.as_list()
        kernel = weights(size, size, filters, channels)
        return tf.nn.conv2d_transpose(x, kernel, [batch, 2 * height, 2 * width, filters], 2)

    return layer


def batch_norm(x):
    channels = int(x.shape[-1])
    return v1.nn.fused_batch_norm(x, weights(channels) + 1, weights(channels))[0]


def residual(*layers):
    def block(x):
        y = x
        for layer in layers[:-1]:
            y = tf.nn.relu(batch_norm(layer(y)))
        return tf.nn.relu(x + batch_norm(layers[-1](y)))

    return block


# Each has its batch, the side of its images, their channels, and the layer.
LAYERS = {
    "1x1": (16, 28, 128, conv(1, 256)),
    "1x1 stride 2": (16, 28, 256, conv(1, 512, 2)),
    "3x3": (8, 56, 64, conv(3, 64)),
    "3x3 deep": (16, 7, 512, conv(3, 512)),
    "3x3 batch 1": (1, 56, 64, conv(3, 64)),
    "3x3 deep batch 1": (1, 7, 512, conv(3, 512)),
    "3x3 batch 256": (256, 16, 16, conv(3, 16)),
    "3x3 odd": (19, 17, 37, conv(3, 51)),
    "3x3 to 8": (32, 32, 8, conv(3, 8)),
    "3x3 to 3": (8, 64, 64, conv(3, 3)),
    "3x3 stride 2": (16, 28, 128, conv(3, 256, 2)),
    "3x3 dilation 6": (4, 33, 128, conv(3, 128, 1, 6)),
    "5x5 from 1": (64, 28, 1, conv(5, 32)),
    "7x7": (8, 28, 32, conv(7, 48)),
    "7x7 stride 2 from 3": (4, 224, 3, conv(7, 64, 2)),
    "depthwise": (8, 56, 128, depthwise(3)),
    "depthwise stride 2": (8, 56, 96, depthwise(3, 2)),
    "depthwise 5x5 deep": (32, 7, 672, depthwise(5)),
    "transposed": (32, 8, 256, transposed(4, 128)),
    "transposed to 3": (32, 32, 64, transposed(5, 3)),
    "max pool 3x3": (4, 112, 64, lambda x: tf.nn.max_pool2d(x, 3, 2, "SAME")),
    "max pool odd": (64, 24, 20, lambda x: tf.nn.max_pool2d(x, 2, 2, "VALID")),
    "average pool": (16, 35, 96, lambda x: tf.nn.avg_pool2d(x, 3, 1, "SAME")),
    "average pool whole": (32, 7, 1024, lambda x: tf.nn.avg_pool2d(x, 7, 1, "VALID")),
    "batch norm": (16, 56, 64, batch_norm),
    "batch norm narrow": (128, 32, 16, batch_norm),
    "residual basic": (32, 16, 32, residual(conv(3, 32), conv(3, 32))),
    "residual bottleneck": (8, 28, 512, residual(conv(1, 128), conv(3, 128), conv(1, 512))),
}


def best_ms(batch, side, channels, layer):
    with tf.Graph().as_default():
        # The images are trained too, so that their gradient is needed.
        loss = tf.nn.l2_loss(layer(tf.convert_to_tensor(weights(batch, side, side, channels))))
        step = v1.train.GradientDescentOptimizer(1e-9).minimize(loss)
        with v1.Session() as session:
            session.run(v1.global_variables_initializer())
            times = []
            while len(times) < 4 or sum(times[1:]) < SECONDS:
                start = time.perf_counter()
                session.run(step)
                times.append(time.perf_counter() - start)
    return min(times) * 1e3


chosen = [name for name in LAYERS if any(word in name for word in sys.argv[1:] or [""])]
print(json.dumps({name: best_ms(*LAYERS[name]) for name in chosen}))
