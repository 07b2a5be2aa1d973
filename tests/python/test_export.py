"""An estimator's exports."""

import os

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.saved_model.loader_impl import parse_saved_model
from tensorflow_estimator.python.estimator.tpu import tpu_estimator

export, tpu = tf.estimator.export, tf.estimator.tpu
Version = tpu_estimator.ExportSavedModelApiVersion
PARSING = export.build_parsing_serving_input_receiver_fn({"x": tf.FixedLenFeature([1], tf.float32)})


def lines(params):
    x = np.linspace(0, 1, 16, dtype=np.float32)[:, None]
    return tf.data.Dataset.from_tensors(({"x": x}, 3 * x)).unbatch().repeat().batch(16, True)


def layer(x):
    return tf.layers.dense(x, 1, kernel_initializer=tf.ones_initializer())


def spec_of(compute, features, labels, mode, params):
    y = compute(features["x"])
    if mode != tf.estimator.ModeKeys.PREDICT:
        loss = tf.losses.mean_squared_error(labels, y)
        optimizer = tf.tpu.CrossShardOptimizer(tf.train.GradientDescentOptimizer(0.1))
        train_op = optimizer.minimize(loss, tf.train.get_global_step())
        metrics = (lambda value: {"mean": tf.metrics.mean(value)}, [y])
        return tpu.TPUEstimatorSpec(mode, {"y": y}, loss, train_op, metrics)
    assert "batch_size" not in params
    outputs = {
        "serving_default": export.PredictOutput(
            {"y": y, "on_tpu": tf.constant(params["use_tpu"]) & (y > -9)}
        ),
        "regress": export.RegressionOutput(y),
        "classify": export.ClassificationOutput(y, tf.tpu.outside_compilation(tf.as_string, y)),
    }
    return tpu.TPUEstimatorSpec(mode, {"y": y}, export_outputs=outputs)


def model(features, labels, mode, params):
    return spec_of(layer, features, labels, mode, params)


def batched_model(features, labels, mode, params):
    if mode != tf.estimator.ModeKeys.PREDICT or not params["use_tpu"]:
        return model(features, labels, mode, params)
    batching = tpu_estimator.BatchConfig(1, 4, 100, [2, 4])
    return tpu_estimator.model_fn_inference_on_tpu(model, features, labels, mode, params, batching)


def partly_batched_model(features, labels, mode, params):
    def compute(x):
        if mode != tf.estimator.ModeKeys.PREDICT or not params["use_tpu"]:
            return layer(x)
        return tpu_estimator.inference_on_tpu(layer, [x], 1, 2, 100)[0]

    return spec_of(compute, features, labels, mode, params)


def trained(folder, model_fn=model, steps=2, **options):
    config = tpu.RunConfig(model_dir=str(folder / "run"), tpu_config=tpu.TPUConfig(2))
    sizes = {"train_batch_size": 16, "eval_batch_size": 16}
    estimator = tpu.TPUEstimator(model_fn, config=config, **sizes, **options)
    return estimator.train(lines, steps=steps) if steps else estimator


def expected(estimator, x):
    return x * estimator.get_variable_value("dense/kernel") + estimator.get_variable_value(
        "dense/bias"
    )


def examples(*values):
    made = [tf.train.Example() for _ in values]
    for example, value in zip(made, values, strict=True):
        example.features.feature["x"].float_list.value.append(value)
    return [example.SerializeToString() for example in made]


def run(folder, tags, signature, **inputs):
    """Gives the outputs, and the names of the graph's ops."""
    with tf.Graph().as_default() as graph, tf.Session() as session:
        call = tf.saved_model.load(session, tags, folder).signature_def[signature]
        session.run(tf.tpu.initialize_system())
        feeds = {call.inputs[key].name: value for key, value in inputs.items()}
        outputs = session.run({key: info.name for key, info in call.outputs.items()}, feeds)
        return outputs, {op.name for op in graph.get_operations()}


def tags_of(folder):
    return [list(meta.meta_info_def.tags) for meta in parse_saved_model(folder).meta_graphs]


def close(found, wanted):
    # NumPy rounds the product before it adds.
    np.testing.assert_allclose(found, wanted, rtol=1e-6)


@pytest.mark.parametrize(
    ("model_fn", "version"),
    [(model, Version.V1), (batched_model, Version.V2), (partly_batched_model, Version.V2)],
)
def test_both_graphs_answer_every_signature(model_fn, version, tmp_path):
    estimator = trained(tmp_path, model_fn, export_saved_model_api_version=version)
    folder = estimator.export_saved_model(os.fsencode(tmp_path / "export"), PARSING)
    assert os.listdir(tmp_path / "export") == [os.path.basename(folder).decode()]
    assert sorted(os.listdir(folder + b"/variables")) == [
        b"variables.data-00000-of-00001",
        b"variables.index",
    ]
    assert tags_of(folder) == [["serve"], ["serve", "tpu"]]
    asked, y = examples(1, 2, 5), expected(estimator, np.float32([[1], [2], [5]]))
    for tags in tags_of(folder):
        own_choice = version is Version.V2 and "tpu" in tags
        outputs, names = run(folder, tags, "serving_default", examples=asked)
        close(outputs["y"], y)
        assert outputs["on_tpu"].all() == own_choice
        assert {"input_example_tensor", "ParseExample/ParseExampleV2", "dense/kernel"} <= names
        assert ("batch/BatchFunction" in names) == own_choice
        close(run(folder, tags, "regress", inputs=asked)[0]["outputs"], y)
        classified = run(folder, tags, "classify", inputs=asked)[0]
        assert classified["classes"].tolist() == [[b"%f" % v] for (v,) in classified["scores"]]


@pytest.mark.parametrize(
    ("left_out", "tags"), [("export_to_cpu", ["serve", "tpu"]), ("export_to_tpu", ["serve"])]
)
def test_either_graph_can_be_left_out(left_out, tags, tmp_path):
    folder = trained(tmp_path, **{left_out: False}).export_saved_model(tmp_path / "export", PARSING)
    assert tags_of(folder) == [tags]
    other = ["serve"] if "tpu" in tags else ["serve", "tpu"]
    with pytest.raises(RuntimeError, match=f"tags {str(other)[1:-1]} could not be found in Saved"):
        run(folder, other, "regress")


def test_an_evaluation_graph(tmp_path):
    x, labels = (tf.placeholder(tf.float32, [5, 1], name) for name in ["x", "truth"])
    receive = tf.estimator.experimental.build_raw_supervised_input_receiver_fn({"x": x}, labels)
    estimator = trained(tmp_path)
    folder = estimator.export_saved_model(tmp_path / "export", receive, experimental_mode="eval")
    assert tags_of(folder) == [["eval"]]
    outputs, _ = run(folder, ["eval"], "eval", x=[[1.0]], label=[[0.0]])
    assert set(outputs) == {"loss", "predictions/y", "metrics/mean/value", "metrics/mean/update_op"}
    close(outputs["metrics/mean/update_op"], expected(estimator, 1).item())
    close(outputs["loss"], expected(estimator, 1).item() ** 2)


def test_raw_inputs_suit_only_the_predict_signature(tmp_path):
    (tmp_path / "notes").write_text("kept")
    receive = export.build_raw_serving_input_receiver_fn({"x": tf.placeholder(tf.float32, [9, 1])})
    estimator = trained(tmp_path)
    folder = estimator.export_saved_model(tmp_path / "export", receive, {"a/b": tmp_path / "notes"})
    assert list(parse_saved_model(folder).meta_graphs[0].signature_def) == ["serving_default"]
    close(run(folder, ["serve"], "serving_default", x=[[2.0]])[0]["y"], expected(estimator, 2))
    assert tf.gfile.GFile(folder + b"/assets.extra/a/b").read() == "kept"


def test_a_failed_export_leaves_nothing(tmp_path):
    base = tmp_path / "export"
    with pytest.raises(ValueError, match="Couldn't find trained model"):
        trained(tmp_path, steps=0).export_saved_model(base, PARSING)
    with pytest.raises(ValueError, match="One of export_to_cpu and export_to_tpu"):
        trained(tmp_path, export_to_cpu=False, export_to_tpu=False).export_saved_model(
            base, PARSING
        )
    with pytest.raises(tf.errors.NotFoundError):
        trained(tmp_path).export_saved_model(base, PARSING, {"extra": tmp_path / "absent"})
    with pytest.raises(ValueError, match="not a path inside"):
        trained(tmp_path).export_saved_model(base, PARSING, {"../../extra": __file__})
    assert os.listdir(base) == []


def test_training_leaves_its_graph_but_does_not_need_to(tmp_path, caplog):
    estimator = trained(tmp_path)
    assert 'name: "dense/kernel"' in (tmp_path / "run/graph.pbtxt").read_text()
    with tf.Graph().as_default(), tf.Session() as session:
        checkpoint = estimator.latest_checkpoint()
        tf.train.import_meta_graph(checkpoint + ".meta").restore(session, checkpoint)
        assert session.run(tf.train.get_global_step()) == 2
    (tmp_path / "run/graph.pbtxt").unlink()
    (tmp_path / "run/graph.pbtxt/blocked").mkdir(parents=True)
    assert estimator.train(lines, steps=2).get_variable_value("global_step") == 4
    assert "graph.pbtxt was not written" in caplog.text


def test_exporters(tmp_path):
    estimator = trained(tmp_path, steps=0, export_to_tpu=False)
    latest = tf.estimator.LatestExporter("latest", PARSING, exports_to_keep=2)
    best, final = (
        tf.estimator.BestExporter("best", PARSING),
        tf.estimator.FinalExporter("f", PARSING),
    )
    _, made = tf.estimator.train_and_evaluate(
        estimator,
        tf.estimator.TrainSpec(lines, 2),
        tf.estimator.EvalSpec(lines, 1, exporters=[latest, best, final]),
    )
    assert all(map(tf.saved_model.contains_saved_model, made))

    def offer(exporter, loss):
        folder = tmp_path / "run/export" / exporter.name
        return exporter.export(estimator, folder, None, {"loss": loss, "global_step": 9}, False)

    newest = [offer(latest, 0) for _ in range(2)]
    assert tf.gfile.Glob(str(tmp_path / "run/export/latest/*")) == list(map(os.fsdecode, newest))
    assert offer(final, 0) is None
    # A new exporter learns the best result so far from the events.
    again = tf.estimator.BestExporter("best", PARSING)
    assert [offer(again, loss) is not None for loss in [99, 0.01, 0.02]] == [False, True, False]
