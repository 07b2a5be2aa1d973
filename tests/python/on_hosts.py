"""Programs for a system of 8 cores, however many hosts it has. Each host saves what they give."""

import json
import os
import subprocess
import sys
import time

import numpy as np
import tensorflow.compat.v1 as v1
import tensorflow.compat.v2 as tf
from tensorflow.python.tpu.tpu_feed import InfeedQueue

import shardloop
from shardloop.tf.framework import op

tpu = v1.estimator.tpu
Mode = tpu.InputPipelineConfig
BATCH, STEPS = 16, 10
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(BATCH * STEPS, 4)).astype("float32")
Y = RANDOM.normal(size=(BATCH * STEPS, 1)).astype("float32")
same, own = {}, {}


def rows_of(call, calls):
    """Such that each replica gets the rows that it would on one host."""
    return np.arange(len(X)).reshape(STEPS, calls, -1)[:, call].ravel()


def model_fn(features, labels, mode, params):
    hidden = v1.nn.dropout(v1.layers.dense(features, 8, v1.nn.tanh), rate=0.25)
    y = v1.layers.dense(v1.layers.batch_normalization(hidden, training=mode == "train"), 1)
    if mode == "infer":
        return tpu.TPUEstimatorSpec(mode, predictions={"y": y})
    loss = v1.losses.mean_squared_error(labels, y)
    if mode == "eval":
        metrics = (lambda y: {"mean": v1.metrics.mean(y)}), [y]
        return tpu.TPUEstimatorSpec(mode, loss=loss, eval_metrics=metrics)
    optimizer = v1.tpu.CrossShardOptimizer(v1.train.MomentumOptimizer(0.05, 0.9))
    step = optimizer.minimize(loss, v1.train.get_global_step())
    updates = v1.get_collection(v1.GraphKeys.UPDATE_OPS)
    return tpu.TPUEstimatorSpec(mode, loss=loss, train_op=v1.group(step, *updates))


def estimator_for(folder, seed=1, run=None, model=model_fn, **config):
    config = tpu.TPUConfig(**{"iterations_per_loop": 3, **config})
    return tpu.TPUEstimator(
        model,
        config=tpu.RunConfig(model_dir=folder, tf_random_seed=seed, tpu_config=config, **run or {}),
        train_batch_size=BATCH,
        eval_batch_size=BATCH,
        predict_batch_size=BATCH,
    )


def input_for(name, tensors=False, steps=STEPS):
    def input_fn(params):
        context, size = params["context"], params["batch_size"]
        _, call, calls, fed = context.current_input_fn_deployment()
        own.setdefault(name, []).append([call, calls, fed, size, context.current_host])
        rows = rows_of(call, calls)[: steps * BATCH // calls]
        data = v1.data.Dataset.from_tensor_slices((X[rows], Y[rows])).batch(size, True)
        return v1.data.make_one_shot_iterator(data).get_next() if tensors else data

    return input_fn


def weights_of(estimator):
    return [estimator.get_variable_value(name) for name in estimator.get_variable_names()]


def estimators():
    sliced = {"eval_training_input_configuration": Mode.SLICED}
    for name, mode, config in [
        ("per shard", Mode.PER_SHARD_V1, {}),
        ("per host", Mode.PER_HOST_V1, sliced),
        ("per host v2", Mode.PER_HOST_V2, {}),
        ("two cores each", Mode.PER_HOST_V2, {"num_cores_per_replica": 2}),
        ("broadcast", Mode.BROADCAST, {}),
    ]:
        estimator = estimator_for(name, per_host_input_for_training=mode, **config)
        estimator.train(input_for(name, tensors=name == "per shard"), steps=5)
        same[name] = weights_of(estimator)
        if name != "per shard":
            scores = estimator.evaluate(input_for(f"{name} evaluation"), steps=2)
            same[name] += [scores["mean"], scores["loss"]]

    def features(params):
        return v1.data.Dataset.from_tensor_slices(X[:21]).batch(params["batch_size"])

    def receiver():
        x = v1.placeholder("float32", [None, 4])
        return v1.estimator.export.TensorServingInputReceiver(x, x)

    estimator = estimator_for("per host", **sliced)
    same["predictions"] = [[row["y"] for row in estimator.predict(features)]]
    own["export"] = os.fsdecode(estimator.export_saved_model("export", receiver))


def shuffles():
    """The graph has a seed, and the input function ignores its context."""

    def input_fn(params):
        rows = v1.data.Dataset.range(64).shuffle(64).batch(params["batch_size"], True)
        return v1.data.make_one_shot_iterator(rows).get_next()

    def recording_fn(features, mode, params):
        seen = v1.get_variable("seen", [8, 2], "int64", v1.zeros_initializer(), trainable=False)
        rows = v1.one_hot(op("XlaReplicaId"), 8, dtype="int64")[:, None] * features
        counted = v1.train.get_global_step().assign_add(1)
        step = v1.group(seen.assign(v1.tpu.cross_replica_sum(rows)), counted)
        return tpu.TPUEstimatorSpec(mode, loss=v1.constant(0.0), train_op=step)

    estimator = estimator_for("shuffled", model=recording_fn, per_host_input_for_training=False)
    same["shuffled"] = [estimator.train(input_fn, steps=1).get_variable_value("seen")]


def stops():
    """Each has a cause on the last host alone."""
    is_last = shardloop.host_index() == shardloop.host_count() - 1

    class Stopper(v1.train.SessionRunHook):
        def after_run(self, context, values):
            if is_last:
                context.request_stop()

    class Laggard(v1.train.SessionRunHook):
        def before_run(self, context):
            time.sleep(0.02 * is_last)

    timed = estimator_for(None, None, {"save_checkpoints_secs": 0.01}, iterations_per_loop="1s")
    for name, estimator, steps, hooks in [
        ("input", estimator_for("short"), 4 if is_last else STEPS, []),
        ("hook", estimator_for("stopped"), STEPS, [Stopper()]),
        ("timers", timed, STEPS, [Laggard()]),
    ]:
        estimator.train(input_for("stops", steps=steps), steps=STEPS, hooks=hooks)
        own[f"step after {name}"] = int(estimator.get_variable_value("global_step"))


def shards():
    with v1.Graph().as_default(), v1.Session() as session:
        weight = v1.Variable(np.random.default_rng().random(), use_resource=True)
        rows, total = v1.tpu.shard(
            lambda x: (x * weight, v1.tpu.cross_replica_sum(x, [[0, 7, 1, 6], [2, 5, 3, 4]])),
            [v1.range(8.0)],
            num_shards=8,
        )
        session.run(weight.initializer)
        rows, total = session.run([rows, total])
        same["shard"] = [rows / session.run(weight), total]
        own["unseeded shard"] = rows.tolist()
        topology = v1.tpu.experimental.Topology(session.run(v1.tpu.initialize_system()))
        own["topology"] = [topology.num_tasks, topology.num_tpus_per_task]


def infeeds():
    """One for each host, placed and numbered as on a pod."""
    hosts = shardloop.host_count()
    with v1.Graph().as_default(), v1.Session() as session:
        for host, rows in enumerate(np.arange(8, dtype="float32").reshape(hosts, -1, 1)):
            queue = InfeedQueue(1)
            with v1.device(f"/job:worker/task:{host}/device:CPU:0"):
                shards = [[v1.constant(row)] for row in rows]
                session.run(queue.generate_enqueue_ops(shards, lambda shard: shard))
        same["infeed"] = session.run(v1.tpu.shard(queue.generate_dequeue_op, num_shards=8))


def network(strategy):
    with strategy.scope():
        layers = tf.keras.layers
        model = tf.keras.Sequential(
            [layers.Dense(8, "tanh"), layers.Dropout(0.25), layers.Dense(1)]
        )
        model.build([None, 4])
        model.compile(tf.keras.optimizers.SGD(0.05, 0.9), "mse", ["mae"])
    return model


def dataset_for(count):
    def dataset_fn(context):
        rows = rows_of(context.input_pipeline_id, context.num_input_pipelines)
        data = tf.data.Dataset.from_tensor_slices((X[rows], Y[rows]))
        # The last host's input is the shorter.
        is_last = context.input_pipeline_id == context.num_input_pipelines - 1
        lacking = len(X) - count if is_last else 0
        return data.take(len(rows) - lacking).batch(context.get_per_replica_batch_size(BATCH))

    return dataset_fn


def keras(strategy):
    own["unseeded weights"] = network(strategy).get_weights()[0].tolist()
    tf.random.set_seed(1)
    model = network(strategy)
    callbacks = [tf.keras.callbacks.CSVLogger("log.csv"), tf.keras.callbacks.TensorBoard("board")]
    model.fit(X[:35], Y[:35], BATCH, 2, 0, callbacks, validation_data=(X[:BATCH], Y[:BATCH]))
    model.fit(strategy.distribute_datasets_from_function(dataset_for(len(X))), verbose=0)
    same["keras"] = [*model.get_weights(), model.evaluate(X, Y, verbose=0)]
    same["keras"].append(model.predict(X[:35], verbose=0))

    def stop_on_last_host(epoch, logs):
        model.stop_training = shardloop.host_index() == shardloop.host_count() - 1

    stopper = tf.keras.callbacks.LambdaCallback(on_epoch_end=stop_on_last_host)
    own["epochs after callback"] = len(
        model.fit(X[:BATCH], Y[:BATCH], BATCH, 3, 0, [stopper]).epoch
    )
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(model=model), "managed", 1)
    own["managed"] = [manager.save(), manager.save(), manager.checkpoints]


def custom_loops(strategy):
    tf.random.set_seed(2)
    model = network(strategy)

    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum((model(x) - y) ** 2) / BATCH
        model.optimizer.minimize(loss, model.trainable_variables, tape=tape)
        return loss

    @tf.function
    def on_batch(batch):
        return strategy.reduce("SUM", strategy.run(step, batch), None)

    @tf.function
    def on_iterator(iterator):
        return on_batch(next(iterator))

    whole = tf.data.Dataset.from_tensor_slices((X[:37], Y[:37])).batch(BATCH)
    losses = [on_batch(batch) for batch in strategy.experimental_distribute_dataset(whole)]
    ragged = strategy.distribute_datasets_from_function(dataset_for(len(X) - 3))
    losses += [on_batch(batch) for batch in ragged]
    for data in ragged, strategy.distribute_datasets_from_function(dataset_for(len(X))):
        iterator = iter(data)
        try:
            while True:
                losses.append(on_iterator(iterator))
        except tf.errors.OutOfRangeError:
            pass
    same["loops"] = [*model.get_weights(), losses, strategy.gather(next(iter(ragged))[0], 0)]

    shuffled = tf.data.Dataset.range(32).shuffle(32, shardloop.host_index()).batch(BATCH)
    batches = strategy.experimental_distribute_dataset(shuffled)
    seen = [strategy.gather(strategy.run(lambda x: x + 0, (x,)), 0) for x in batches]
    same["each row once"] = [np.sort(np.concatenate(seen))]
    short = strategy.distribute_datasets_from_function(dataset_for(len(X) - BATCH // 2))
    own["steps of short input"] = sum(1 for _ in short)


def children():
    command = [sys.executable, "-c", "import shardloop; print(shardloop.host_count())"]
    own["child"] = int(subprocess.check_output(command, env=dict(os.environ)))


if __name__ == "__main__":
    with v1.Graph().as_default():
        estimators()
        shuffles()
        stops()
    shards()
    infeeds()
    keras(tf.distribute.TPUStrategy())
    custom_loops(tf.distribute.TPUStrategy())
    children()
    same = {name: np.concatenate([np.ravel(x) for x in xs]).tolist() for name, xs in same.items()}
    with open(f"host{shardloop.host_index()}.json", "w") as file:
        json.dump({"same": same, "own": own}, file)
