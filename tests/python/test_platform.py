"""Flags, logging and test cases."""

import logging
import subprocess
import sys
import unittest

import numpy as np
import pytest
import tensorflow as tf

FLAGS = """
\"\"\"What it does.\"\"\"
import tensorflow as tf
from absl import flags
tf.flags.DEFINE_integer("steps", None, "How many.")
tf.app.flags.DEFINE_bool(flag_name="fast", default_value=True, docstring="")
flags.DEFINE_float("rate", 0.5, "")
FLAGS = tf.flags.FLAGS
def main(argv):
    FLAGS.rate *= 2
    print(FLAGS.steps, FLAGS.fast, flags.FLAGS.rate, end=" ")
    print("rate" in FLAGS, FLAGS["steps"].present, argv[1:])
    return 3
"""
RUN = "tf.flags.mark_flag_as_required('steps')\ntf.app.run()"


@pytest.fixture
def launch(tmp_path):
    def run(text, *arguments):
        (tmp_path / "a.py").write_text(text)
        command = [sys.executable, "-m", "shardloop", "run", "a.py", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    "more", ["from absl import logging\n", "flags.DEFINE_string('log_dir', '', '')\n"]
)
def test_app_run_parses_the_flags_and_exits_with_the_result(launch, more):
    done = launch(FLAGS + more + RUN, "--steps", "5", "--nofast", "--unknown=1", "file")
    assert (done.returncode, done.stdout) == (3, "5 False 1.0 True 1 ['--unknown=1', 'file']\n")
    done = launch(FLAGS + more + RUN)
    assert done.returncode == 1
    assert "--steps must have a value" in done.stderr
    assert "a.py:\n  --[no]fast" in launch(FLAGS + more + RUN, "--help").stdout


def test_reading_a_flag_parses_the_command_line(launch):
    assert launch(FLAGS + "print(FLAGS.steps)", "--steps=4", "--other").stdout == "4\n"


def test_test_main_runs_the_cases(launch):
    done = launch(
        "import tensorflow as tf\n"
        "tf.flags.DEFINE_integer('n', 0, '')\n"
        "class A(tf.test.TestCase):\n"
        "    def test_right(self): self.assertAllEqual(tf.constant([1]), [tf.flags.FLAGS.n])\n"
        "    def test_wrong(self): self.assertAllEqual(tf.constant([1]), [2])\n"
        "tf.test.main()",
        "--n=1",
    )
    assert done.returncode == 1
    assert "Ran 3 tests" in done.stderr
    assert "FAILED (failures=1, skipped=1)" in done.stderr


def test_logging_goes_to_the_logger_named_tensorflow(caplog):
    with caplog.at_level(logging.NOTSET, "tensorflow"):
        tf.logging.set_verbosity(tf.logging.INFO)
        tf.logging.debug("hidden")
        tf.logging.info("%d%% done", 5)
        tf.logging.warning("100% literal")
        for step in range(3):
            tf.logging.log_every_n(tf.logging.ERROR, "every %d", 2, step)
            tf.logging.log_first_n(tf.logging.ERROR, "first %d", 1, step)
    assert caplog.messages == ["5% done", "100% literal", "every 0", "first 0", "every 2"]
    assert {(r.name, r.filename) for r in caplog.records} == {("tensorflow", "test_platform.py")}


def test_a_test_case_has_its_own_graph_and_session():
    graphs = []

    class Inner(tf.test.TestCase):
        def test_one(self):
            graphs.append(tf.get_default_graph())
            v = tf.get_variable("v", initializer=2.0)
            self.evaluate(v.initializer)
            with self.test_session():
                self.assertAllClose({"a": [v, v * 2]}, {"a": np.array([2, 4]).flat})
            with self.session(), self.assertRaisesOpError("v"):
                v.eval()

        test_two = test_one

    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromTestCase(Inner).run(result)
    assert (result.errors, result.failures, result.testsRun) == ([], [], 3)
    assert graphs[0] is not graphs[1]
