"""The import hook and the table of names."""

import importlib
import pickle

import pytest
import tensorflow as tf

import shardloop
from shardloop import exports


def test_one_object_answers_to_all_its_spellings():
    import tensorflow.compat.v1 as v1
    import tensorflow.compat.v2.dtypes
    from tensorflow.contrib.framework import get_or_create_global_step
    from tensorflow.python.framework import dtypes, ops
    from tensorflow.python.ops.array_ops import placeholder

    assert v1 is tf is v1.compat.v1 is tf.compat.v2.compat.v1
    assert tf.float32 is dtypes.float32 is tensorflow.compat.v2.dtypes.float32
    assert tf.Graph is ops.Graph is tf.compat.v2.Graph
    assert placeholder is tf.placeholder
    assert get_or_create_global_step is tf.train.get_or_create_global_step
    assert tf.cond is not tf.compat.v2.cond
    assert tf.__version__ == tf.VERSION == tf.version.VERSION == "1.15.5"


def test_a_missing_name_gives_the_line_and_the_nearest():
    line = test_a_missing_name_gives_the_line_and_the_nearest.__code__.co_firstlineno + 3
    with pytest.raises(AttributeError) as caught:
        _ = tf.train.get_globl_step
    message = str(pickle.loads(pickle.dumps(caught.value)))
    assert f"tf.train.get_globl_step (test_spellings.py:{line})" in message
    assert "the nearest that it has: tf.train.get_global_step" in message
    assert not hasattr(tf.train, "get_globl_step")


def test_a_name_of_the_other_dialect_says_so():
    with pytest.raises(AttributeError, match=r"Write tf\.placeholder, or run with --tf 1"):
        _ = tf.compat.v2.placeholder


def test_a_missing_import_says_the_same():
    with pytest.raises(ImportError, match=r"no tf\.placeholdr .*tf\.placeholder"):
        from tensorflow import placeholdr  # noqa: F401
    with pytest.raises(ModuleNotFoundError, match=r"no tf\.contrib\.nothing"):
        importlib.import_module("tensorflow.contrib.nothing.deeper")


@pytest.mark.parametrize("dialect", [1, 2])
def test_every_declared_name_can_be_imported(dialect):
    for name, item in exports.all_names(dialect).items():
        root = "" if name.partition(".")[0] in exports.ROOTS else f"tensorflow.compat.v{dialect}."
        if isinstance(item, exports.Package):
            assert importlib.import_module(root + name)
        else:
            path, _, leaf = (root + name).rpartition(".")
            assert getattr(importlib.import_module(path), leaf) is exports.find(dialect, name)


def test_two_objects_cannot_share_a_name():
    assert tf.Graph
    for name in ("Graph", "Graph.inside", "train"):
        with pytest.raises(RuntimeError, match="two objects"):
            exports.all_names(1) and exports.export(name)(object())


def test_a_module_lists_its_names():
    assert "global_step" in dir(tf.train)
    assert "flatten" in tf.nest.__all__


@pytest.mark.parametrize("options", [{"tf": 3}, {"cores": 0}, {"cores": 4097}, {"cores": "2"}])
def test_install_checks_its_arguments(options):
    with pytest.raises(ValueError, match="must be"):
        shardloop.install(**options)
