"""The programs in examples/, run as a user would."""

import re
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import save_file

from outside import REVIEWS

ROOT = Path(__file__).resolve().parents[2]
FASHION = Path("/usr/share/datasets/fashion-mnist")


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def output_of(name, *arguments):
    shardloop = Path(sys.executable).with_name("shardloop")
    done = run(shardloop, "run", ROOT / "examples/python" / name, *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def accuracy(output):
    return float(re.search(r"accuracy: (\S+)\n\Z", output)[1])


def test_replicated_loop_finds_the_line():
    assert output_of("replicated_loop.py").endswith("y = 2.00 a -3.00 b +1.00\n")


def test_rewrite_learns_the_bars():
    assert accuracy(output_of("rewrite.py")) > 0.95


def test_the_custom_training_loop_separates_the_clusters():
    accuracies = re.findall(r"accuracy (\S+)", output_of("custom_training_loop.py"))
    assert len(accuracies) == 3 and 0.97 < float(accuracies[-1]) <= 1


def test_monitored_session_stops_at_its_step():
    output = output_of("monitored_session.py", "--steps", "201")
    assert re.findall(r"step (\d+)", output) == ["0", "100", "200"]
    assert accuracy(output) > 0.9


@pytest.fixture
def mnist():
    program = ROOT / "build/dev/examples/mnist"
    if not program.exists() or not FASHION.exists():
        pytest.skip("scripts/test builds the C++ example and installs Fashion-MNIST")
    return program


def test_mnist_learns_in_one_epoch(mnist):
    assert accuracy(run(mnist, "--data", FASHION, "--epochs=1", "--cores", "4").stdout) > 0.78


def test_mnist_runs_unchanged_on_two_hosts(mnist, loopback):
    output = loopback.mpirun(2, mnist, "--data", FASHION, "--epochs=1", "--cores", "4").finish()
    first, second = re.findall(r"accuracy: (\S+)", output)
    assert first == second and float(first) > 0.78


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "--data is needed"),
        (["--data", "absent"], "absent"),
        (["--data", FASHION, "--epochs", "0"], "--epochs takes a whole number from 1"),
        (["--data", FASHION, "--cores", "3"], "among 3 shards"),
        (["--data", FASHION, "--seed"], "--seed needs a value"),
        (["--speed=1"], "unknown argument"),
    ],
)
def test_mnist_refuses_bad_arguments(mnist, arguments, cause):
    done = run(mnist, *arguments)
    assert done.returncode == 1
    assert cause in done.stderr


def write_reviews(parent):
    for folder, verdict in (("neg", "dull"), ("pos", "fine")):
        (parent / folder).mkdir()
        for number in range(80):
            (parent / folder / f"{number}.txt").write_text(f"Film {number} is {verdict}!")


def test_sentiment_tells_praise_from_blame(tmp_path):
    program = ROOT / "build/dev/examples/sentiment"
    if not program.exists():
        pytest.skip("scripts/test builds the C++ example")
    done = run(program, "--data", tmp_path)
    assert done.returncode == 1
    assert "no file matches" in done.stderr
    write_reviews(tmp_path)
    assert accuracy(run(program, "--data", tmp_path, "--epochs=5").stdout) > 0.9


@pytest.mark.parametrize("device", ["--use_tpu", "--nouse_tpu"])
def test_the_bag_of_words_tells_praise_from_blame(tmp_path, device):
    write_reviews(tmp_path)
    folders = f"--data={tmp_path}", f"--model_dir={tmp_path}/model"
    assert accuracy(output_of("bag_of_words.py", *folders, "--steps=50", device)) == 1


@pytest.mark.skipif(not REVIEWS.exists(), reason="the reviews are not in the repository")
def test_the_bag_of_words_learns_the_film_reviews(tmp_path):
    with tarfile.open(REVIEWS) as archive:
        for member in archive:
            if member.name.endswith(".txt"):
                path = tmp_path.joinpath(*Path(member.name).parts[-2:])
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(archive.extractfile(member).read())
    output = output_of("bag_of_words.py", f"--data={tmp_path}", f"--model_dir={tmp_path}/model")
    assert "1600 reviews to train on, 400 to validate" in output
    assert accuracy(output) >= 0.8


def test_tpu_estimator_learns_the_spirals(tmp_path):
    output = output_of("tpu_estimator.py", f"--model_dir={tmp_path}")
    assert re.match(r"arms:( [012]){5}\nstep 1000,", output)
    assert accuracy(output) > 0.95


def test_the_cpp_estimator_learns_and_resumes(tmp_path):
    program = ROOT / "build/dev/examples/estimator"
    if not program.exists():
        pytest.skip("scripts/test builds the C++ example")
    for step in (1000, 2000):
        output = run(program, tmp_path).stdout
        assert output.startswith(f"arms: 0 1 2 0 1\nstep {step},")
        assert accuracy(output) > 0.95


def test_a_safetensors_bert_becomes_a_checkpoint(tmp_path):
    kernel = np.arange(6, dtype=np.float16).reshape(2, 3)
    weights = {
        "encoder.layer.11.output.dense.weight": kernel,
        "bert.embeddings.word_embeddings.weight": kernel,
        "bert.embeddings.LayerNorm.weight": kernel[0],
        "bert.embeddings.position_ids": np.arange(3),
        "cls.seq_relationship.weight": kernel,
        "cls.predictions.bias": kernel[1],
    }
    save_file(weights, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    (tmp_path / "vocab.txt").write_text("[PAD]\n")
    output_of("bert_from_safetensors.py", tmp_path, tmp_path / "out")
    reader = tf.train.load_checkpoint(str(tmp_path / "out/bert_model.ckpt"))
    assert {key: reader.get_tensor(key).tolist() for key in reader.get_variable_to_shape_map()} == {
        "bert/encoder/layer_11/output/dense/kernel": kernel.T.tolist(),
        "bert/embeddings/word_embeddings": kernel.tolist(),
        "bert/embeddings/LayerNorm/gamma": [0, 1, 2],
        "cls/seq_relationship/output_weights": kernel.tolist(),
        "cls/predictions/output_bias": [3, 4, 5],
    }
    assert (tmp_path / "out/vocab.txt").read_text() == "[PAD]\n"
