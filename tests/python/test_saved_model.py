"""GraphDefs, MetaGraphDefs and SavedModels, written and read back."""

import os
import threading
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.saved_model import loader_impl

from outside import FORMATS
from shardloop.cli import main

X = np.arange(6, dtype=np.float32).reshape(2, 3) / 4


def call(folder, signature="serving_default", tags=("serve",), **inputs):
    with tf.Graph().as_default(), tf.Session() as session:
        found = tf.saved_model.load(session, tags, folder).signature_def[signature]
        feeds = {found.inputs[key].name: value for key, value in inputs.items()}
        return session.run({key: info.name for key, info in found.outputs.items()}, feeds)


def save(folder, inputs, outputs):
    session = tf.Session()
    session.run([tf.global_variables_initializer(), tf.tables_initializer()])
    tf.saved_model.simple_save(session, folder, inputs, outputs, tf.tables_initializer())
    return session


def counting_loop(x):
    total = tf.get_variable("total", [], initializer=tf.ones_initializer(), use_resource=True)

    def step(i, y):
        with tf.control_dependencies([total.assign_add(1.0)]):
            return i + 1, tf.cond(i > 0, lambda: y * total.read_value(), lambda: y + x)

    return tf.while_loop(lambda i, _: i < 3, step, [0, x])[1]


def partitioned_lookup(x):
    table = tf.get_variable("table", [7, 2], partitioner=tf.fixed_size_partitioner(3))
    return tf.nn.embedding_lookup(table, tf.cast(x * 4, tf.int32))


def changed_table(x):
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, -1.0)
    with tf.control_dependencies([table.insert(tf.constant([1], tf.int64), [5.0])]):
        return table.lookup(tf.cast(x, tf.int64))


MODELS = {
    "dense": lambda x: tf.layers.dense(x, 4, tf.nn.relu),
    "loop": counting_loop,
    "map": lambda x: tf.map_fn(lambda row: row * 2, x),
    "replica": lambda x: tf.tpu.rewrite(lambda y: tf.layers.dense(y, 2), [x])[0],
    "partitioned": partitioned_lookup,
    "changed_table": changed_table,
    "gru": lambda x: tf.keras.layers.GRU(2)(x[:, :, None]),
    "reference": lambda x: tf.assign_add(tf.Variable(1.0, use_resource=False), 2.0) * x,
}


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_gives_the_same_bits(name, tmp_path):
    x = tf.placeholder(tf.float32, [None, 3])
    y = MODELS[name](x)
    session = save(tmp_path / "model", {"x": x}, {"y": y})
    np.testing.assert_array_equal(call(tmp_path / "model", x=X)["y"], session.run(y, {x: X}))


@pytest.mark.parametrize("name", ["gru", "map"])
def test_an_own_op_that_is_unknown_is_loaded_as_its_function(name):
    x = tf.placeholder(tf.float32, [None, 3], "x")
    y = MODELS[name](x)
    session = tf.Session()
    session.run(tf.global_variables_initializer())
    written = tf.get_default_graph().as_graph_def().SerializeToString()
    assert b"_shardloop_op" in written
    unknown = written.replace(b"Recurrence", b"Recurrenc2").replace(b"Array", b"Arra2")
    state = {v.initializer.name: session.run(v) for v in tf.global_variables()}
    feeds = {v.initial_value.name: state[v.initializer.name] for v in tf.global_variables()}
    with tf.Graph().as_default(), tf.Session() as other:
        tf.import_graph_def(tf.GraphDef.FromString(unknown), name="")
        other.run(list(state), feeds)
        found = other.run(y.name.replace("Array", "Arra2"), {"x:0": X})
    # The kernel and the loop add numbers below 1 in different orders.
    np.testing.assert_allclose(found, session.run(y, {x: X}), rtol=0, atol=1e-6)


def test_assets_move_with_the_model(tmp_path):
    (tmp_path / "words.txt").write_text("a\nb\n")
    words = tf.placeholder(tf.string, [None])
    ids = tf.contrib.lookup.index_table_from_file(str(tmp_path / "words.txt")).lookup(words)
    save(tmp_path / "model", {"words": words}, {"ids": ids})
    (tmp_path / "words.txt").unlink()
    (tmp_path / "model").rename(tmp_path / "moved")
    assert call(tmp_path / "moved", words=["b", "z"])["ids"].tolist() == [1, -1]


def test_a_builder_publishes_nothing_until_it_saves(tmp_path, capsys):
    x = tf.placeholder(tf.float32, [None, 3], "x")
    y = tf.layers.dense(x, 1)
    session = tf.Session()
    session.run(tf.global_variables_initializer())
    signature = tf.saved_model.predict_signature_def({"x": x}, {"y": y})
    assert tf.saved_model.is_valid_signature(signature)
    builder = tf.saved_model.Builder(tmp_path / "model")
    builder.add_meta_graph_and_variables(session, ["serve"], {"serving_default": signature})
    builder.add_meta_graph(["other"], {"score": signature})
    assert not (tmp_path / "model").exists()
    assert builder.save(as_text=True).endswith(b"model/saved_model.pbtxt")
    assert os.listdir(tmp_path) == ["model"]
    found = call(tmp_path / "model", "score", ["other"], x=X)["y"]
    np.testing.assert_array_equal(found, session.run(y, {x: X}))
    with pytest.raises(AssertionError, match="already exists"):
        tf.saved_model.Builder(tmp_path / "model")
    with pytest.raises(RuntimeError, match="tags 'serve', 'gpu' could not be found"):
        call(tmp_path / "model", tags=["serve", "gpu"])
    main(["inspect", str(tmp_path / "model")])
    shown = " ".join(capsys.readouterr().out.split())
    assert "tags other signature score (tensorflow/serving/predict)" in shown
    assert "input x float32 [?,3] x:0" in shown


def test_what_no_file_can_hold_is_refused_only_if_needed(tmp_path):
    x = tf.placeholder(tf.float32, [None, 3])
    called = tf.py_func(np.square, [x], tf.float32, name="called")
    element = tf.data.make_one_shot_iterator(tf.data.Dataset.from_tensors(1.0)).get_next()
    with pytest.raises(NotImplementedError, match=r"IteratorGetNext.*PyFunc"):
        save(tmp_path / "refused", {"x": x}, {"y": called + element})
    assert not (tmp_path / "refused").exists()
    save(tmp_path / "model", {"x": x}, {"y": x + 1})
    np.testing.assert_array_equal(call(tmp_path / "model", x=X)["y"], X + 1)
    kinds = {node.name: node.op for node in tf.get_default_graph().as_graph_def().node}
    assert kinds["called"] == "Placeholder"


def test_all_lacking_ops_are_listed_before_any_is_added():
    graph_def = tf.GraphDef()
    graph_def.node.add(name="a", op="Frobnicate")
    graph_def.node.add(name="b", op="NoOp")
    graph_def.node.add(name="c", op="PyFunc", input=["a"])
    with pytest.raises(NotImplementedError, match="Frobnicate, PyFunc"):
        tf.import_graph_def(graph_def)
    assert tf.get_default_graph().get_operations() == []


def test_a_meta_graph_does_without_gradients_that_we_lack(caplog):
    meta = tf.MetaGraphDef()
    meta.graph_def.node.add(name="forward", op="NoOp")
    meta.graph_def.node.add(name="gradients/back", op="FrobnicateGrad", input=["^forward"])
    meta.graph_def.node.add(name="train", op="NoOp", input=["^gradients/back"])
    tf.train.import_meta_graph(meta)
    assert [op.name for op in tf.get_default_graph().get_operations()] == ["forward"]
    assert "for lack of: FrobnicateGrad" in caplog.text


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([("a", "Neg", ["b"]), ("b", "Neg", ["a"])], "cycle"),
        ([("a", "Neg", ["absent"])], "missing"),
        ([("a", "NoOp", []), ("a", "NoOp", [])], "two nodes"),
        ([("a", "NoOp", []), ("b", "Neg", ["a:3"])], "no output"),
        ([("a", "again", [])], "call themselves"),
        ([("a", "While", [])], "no function"),
    ],
)
def test_a_malformed_graph_is_a_value_error(nodes, message):
    graph_def = tf.GraphDef()
    function = graph_def.library.function.add(control_ret={"effect": "inner"})
    function.signature.name = "again"
    function.node_def.add(name="inner", op="again")
    for name, kind, inputs in nodes:
        graph_def.node.add(name=name, op=kind, input=inputs)
    with pytest.raises(ValueError, match=message):
        tf.import_graph_def(graph_def)


def test_a_damaged_model_is_an_os_error(tmp_path):
    with pytest.raises(OSError, match="does not exist"):
        loader_impl.parse_saved_model(tmp_path)
    (tmp_path / "saved_model.pb").write_bytes(b"\x12\x7f short")
    with pytest.raises(OSError, match="Cannot parse"):
        loader_impl.parse_saved_model(tmp_path)
    (tmp_path / "saved_model.pb").unlink()
    (tmp_path / "saved_model.pbtxt").write_text("meta_graphs {\n  graph_def: 3\n}\n")
    with pytest.raises(OSError, match="pbtxt: line 2"):
        loader_impl.parse_saved_model(tmp_path)


def test_import_maps_inputs_and_keeps_names_apart(tmp_path):
    with tf.Graph().as_default() as source:
        tf.multiply(tf.placeholder(tf.float32, name="x"), 3.0, name="y")
    assert 'op: "Mul"' in Path(tf.train.write_graph(source, tmp_path, "g.pbtxt")).read_text()
    graph_def = source.as_graph_def()
    (once,) = tf.import_graph_def(graph_def, {"x": tf.constant(2.0)}, ["y:0"])
    twice, op = tf.import_graph_def(graph_def, {"x:0": once}, ["y:0", "y"])
    assert (once.name, op.name) == ("import/y:0", "import_1/y")
    assert tf.Session().run(twice) == 18
    assert tf.import_graph_def(graph_def, {"x": once}, ["x:0"]) == [once]
    with pytest.raises(ValueError, match="not found in graph_def: x:1"):
        tf.import_graph_def(graph_def, {"x:1": once})
    with pytest.raises(ValueError, match=r"'x' is float32, but is mapped to .* int32"):
        tf.import_graph_def(graph_def, {"x": tf.constant(2)})


def test_a_graph_for_a_later_reader_is_refused():
    with pytest.raises(NotImplementedError, match="version 9999"):
        tf.import_graph_def(tf.GraphDef(versions={"min_consumer": 9999}))


@pytest.mark.parametrize("place", [0, 1])
def test_a_loop_keeps_an_effect_that_only_an_unchanged_value_waits_for(place):
    with tf.Graph().as_default() as source:
        total = tf.Variable(0.0, name="total", use_resource=True)

        def step(*values):
            with tf.control_dependencies([total.assign_add(1.0)]):
                same = tf.identity(values[place])
            return [same if i == place else values[i] + 1 for i in range(2)]

        ends = tf.while_loop(lambda *values: values[1 - place] < 3, step, [0, 0])
        with tf.control_dependencies([tf.identity(ends[place])]):
            tf.identity(total.read_value(), "after")
    graph_def = source.as_graph_def()
    for function in graph_def.library.function:
        function.control_ret.clear()  # TensorFlow 1 lists no effects.
        if "function_output_2" in function.ret:
            function.ret["function_output_2"] = "function_input_2"  # Nor does it need our count.
    tf.import_graph_def(graph_def, name="")
    with tf.Session() as session:
        session.run("total/Assign")
        assert session.run("after:0") == 3


@pytest.mark.parametrize("resource", [False, True])
def test_training_goes_on_from_a_meta_file(resource, tmp_path):
    w = tf.Variable([1.0, 2.0], name="w", use_resource=resource)
    step = tf.train.get_or_create_global_step()
    train = tf.train.AdamOptimizer(0.1).minimize(tf.reduce_sum(w * w), step)
    tf.add_to_collection("sizes", 3)
    session = tf.Session()
    session.run(tf.global_variables_initializer())
    session.run(train)
    prefix = tf.train.Saver({f"old/{v.op.name}": v for v in tf.global_variables()}).save(
        session, tmp_path / "model"
    )
    session.run(train)
    with tf.Graph().as_default(), tf.Session() as other:
        tf.train.import_meta_graph(prefix + ".meta", import_scope="in").restore(other, prefix)
        other.run(tf.get_collection("train_op"))
        (again,) = tf.trainable_variables()
        assert (again.name, again.op.type) == ("in/w:0", w.op.type)
        assert (tf.get_collection("sizes"), other.run(tf.train.get_global_step())) == ([3], 2)
        np.testing.assert_array_equal(other.run(again), session.run(w))
        other.run(again.initializer)
        assert other.run(again).tolist() == [1, 2]


def test_batching_merges_concurrent_runs_after_loading(tmp_path):
    from tensorflow_estimator.python.estimator.tpu.tpu_estimator import inference_on_tpu

    def with_batch_size(x):
        return x * tf.get_variable("two", initializer=2.0), tf.fill(tf.shape(x), tf.size(x))

    x = tf.placeholder(tf.float32, [None], "x")
    # Only a full batch can end the wait in time.
    doubled, rows = inference_on_tpu(with_batch_size, [x], 1, 4, 600_000_000)
    save(tmp_path / "model", {"x": x}, {"doubled": doubled, "rows": rows})
    results = {}
    with tf.Graph().as_default(), tf.Session() as session:
        tf.saved_model.load(session, ["serve"], tmp_path / "model")

        def ask(number):
            results[number] = session.run([doubled.name, rows.name], {"x:0": [number]})

        threads = [threading.Thread(target=ask, args=[n], daemon=True) for n in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(30)
    assert {n: (y.item(), size.item()) for n, (y, size) in results.items()} == {
        n: (2 * n, 4) for n in range(4)
    }


needs_public_models = pytest.mark.skipif(not FORMATS.is_dir(), reason=f"there is no {FORMATS}")


@needs_public_models
@pytest.mark.parametrize("name", ["half_plus_two_cpu", "half_plus_two_tf2_cpu"])
def test_tensorflow_servings_half_plus_two(name):
    folder = FORMATS / f"saved_model_{name}/00000123"
    x = [[1.0]] if name == "half_plus_two_cpu" else [1.0]
    assert call(folder, x=x)["y"].item() == 2.5
    example = tf.train.Example()
    example.features.feature["x"].float_list.value.append(4)
    assert call(folder, "regress_x_to_y", inputs=[example.SerializeToString()])["outputs"] == 4


@needs_public_models
def test_tensorflow_servings_counter():
    with tf.Session() as session:
        meta = tf.saved_model.load(session, ["serve"], FORMATS / "saved_model_counter/00000123")
        names = {key: s.outputs["output"].name for key, s in meta.signature_def.items()}
        assert session.run(names["incr_counter"]) == 1
        assert session.run(names["incr_counter_by"], {"delta:0": 3}) == 4
        assert session.run(names["get_counter"]) == 4
        assert session.run(names["reset_counter"]) == 0
