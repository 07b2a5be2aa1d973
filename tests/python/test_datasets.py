"""The loaders of MNIST. Every address here is a server of the test's own, on the loopback."""

import functools
import gzip
import hashlib
import http.server
import socket
import struct
import threading

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.examples.tutorials.mnist import input_data

from shardloop.tf.datasets import mnist

IMAGES = np.arange(10 * 2 * 3, dtype=np.uint8).reshape(10, 2, 3) * 4
LABELS = np.arange(10, dtype=np.uint8)
ARRAYS = [IMAGES, LABELS, IMAGES[:3], LABELS[:3]]


def idx(array):
    return struct.pack(f">xxBB{array.ndim}I", 8, array.ndim, *array.shape) + array.tobytes()


def fill(folder):
    folder.mkdir(parents=True)
    for name, array in zip(mnist.FILES, ARRAYS, strict=True):
        (folder / f"{name}.gz").write_bytes(gzip.compress(idx(array)))
    return folder


def is_ours(loaded):
    return all(map(np.array_equal, [*loaded[0], *loaded[1]], ARRAYS))


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_HOME", str(tmp_path / "keras"))
    monkeypatch.setenv("SHARDLOOP_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "*")
    # A port that is ours, but not listening, refuses at once.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{closed.getsockname()[1]}/"
        for source in (mnist.MNIST, mnist.FASHION_MNIST):
            monkeypatch.setattr(source, "url", address)
        yield address


@pytest.fixture
def served(tmp_path, monkeypatch, offline):
    folder = fill(tmp_path / "served")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setattr(mnist.MNIST, "url", f"http://127.0.0.1:{server.server_port}")
        digests = [hashlib.sha256(idx(array)).hexdigest() for array in ARRAYS]
        monkeypatch.setattr(mnist.MNIST, "digests", digests)
        yield folder
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "folder"),
    [
        ("mnist", "data/mnist"),
        ("fashion_mnist", "data/fashion_mnist"),
        ("fashion_mnist", "data/fashion-mnist"),
        ("fashion_mnist", "keras/datasets/fashion-mnist"),
    ],
)
def test_local_files_are_found(tmp_path, name, folder):
    fill(tmp_path / folder)
    assert is_ours(getattr(tf.keras.datasets, name).load_data())


def test_keras_own_archive_comes_first(tmp_path):
    archive = fill(tmp_path / "keras/datasets") / "mnist.npz"
    fill(tmp_path / "data/mnist")
    np.savez(archive, x_train=[1], y_train=[2], x_test=[3], y_test=[4])
    assert np.ravel(tf.keras.datasets.mnist.load_data()).tolist() == [1, 2, 3, 4]
    archive.write_bytes(archive.read_bytes()[:100])
    with pytest.raises(tf.errors.DataLossError, match=r"mnist\.npz is not a sound copy"):
        tf.keras.datasets.mnist.load_data()


def test_offline_the_error_names_the_files_and_folders(tmp_path):
    with pytest.raises(tf.errors.NotFoundError) as caught:
        input_data.read_data_sets(tmp_path / "usual")
    for part in (*mnist.FILES, tmp_path / "usual", tmp_path / "data/mnist"):
        assert str(part) in caught.value.message
    assert list(tmp_path.iterdir()) == []


def test_a_download_is_kept(served):
    assert is_ours(tf.keras.datasets.mnist.load_data())
    for file in served.iterdir():
        file.unlink()
    assert is_ours(tf.keras.datasets.mnist.load_data())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (gzip.compress(idx(IMAGES + 1)), "wrong checksum"),
        (gzip.compress(idx(IMAGES))[:-4], "cut short"),
        (b"<html>Please sign in</html>", "not a sound gzip file"),
        (None, "404"),
    ],
    ids=["changed", "cut", "page", "missing"],
)
def test_a_bad_download_is_not_kept(served, tmp_path, data, message):
    file = served / f"{mnist.FILES[0]}.gz"
    file.unlink() if data is None else file.write_bytes(data)
    with pytest.raises(tf.errors.NotFoundError, match=message):
        input_data.read_data_sets(tmp_path / "usual")
    assert not (tmp_path / "usual").exists()


def test_a_damaged_file_is_reported_not_replaced(served, tmp_path):
    file = fill(tmp_path / "usual") / f"{mnist.FILES[0]}.gz"
    file.write_bytes(file.read_bytes()[:30])
    with pytest.raises(tf.errors.DataLossError, match=mnist.FILES[0]):
        input_data.read_data_sets(tmp_path / "usual")


@pytest.mark.parametrize("path", ["fashion/", "kmnist/"])
def test_mnist_does_not_stand_in_for_another_address(tmp_path, offline, path):
    fill(tmp_path / "data/mnist")
    with pytest.raises(tf.errors.NotFoundError):
        input_data.read_data_sets(tmp_path / "usual", source_url=offline + path)


def test_the_checksums_are_those_of_debians_fashion_mnist():
    for name, digest in zip(mnist.FILES, mnist.FASHION_MNIST.digests, strict=True):
        try:
            with gzip.open(f"/usr/share/datasets/fashion-mnist/{name}.gz") as file:
                assert hashlib.file_digest(file, "sha256").hexdigest() == digest
        except FileNotFoundError:
            pytest.skip("the package dataset-fashion-mnist is not installed")


def test_read_data_sets_splits_scales_and_batches(tmp_path):
    fill(tmp_path / "data/mnist")
    data = input_data.read_data_sets("unused", one_hot=True, validation_size=4, seed=1)
    assert [part.num_examples for part in data] == [6, 4, 3]
    assert data.train.images.dtype == np.float32
    np.testing.assert_allclose(data.train.images, IMAGES[4:].reshape(6, 6) / 255, rtol=2e-7)

    seen = []
    for epochs in (0, 1, 1, 2):
        images, labels = data.train.next_batch(4)
        digits = labels.argmax(axis=1)
        np.testing.assert_array_equal(images, data.train.images[digits - 4])
        assert data.train.epochs_completed == epochs
        seen += digits.tolist()
    assert sorted(seen[:6]) == sorted(seen[6:12]) == [4, 5, 6, 7, 8, 9] != seen[:6] != seen[6:12]

    plain = input_data.read_data_sets("unused", dtype=tf.uint8, reshape=False, validation_size=0)
    images, labels = plain.test.next_batch(4, shuffle=False)
    assert (images.shape, images.dtype, labels.tolist()) == ((4, 2, 3, 1), np.uint8, [0, 1, 2, 0])
    with pytest.raises(ValueError, match="validation_size"):
        input_data.read_data_sets("unused")
