"""Finds MNIST and Fashion-MNIST: in their usual place, in $SHARDLOOP_DATA, or else online."""

import dataclasses
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework.errors import DataLossError, NotFoundError

# Images and labels, for training and then for testing.
Arrays = tuple[tuple[Any, Any], tuple[Any, Any]]

FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)


@dataclasses.dataclass
class Source:
    folders: tuple[str, ...]  # Its names under $SHARDLOOP_DATA.
    url: str
    digests: tuple[str, ...]  # Of each of FILES, unpacked.


MNIST = Source(
    ("mnist",),
    "https://storage.googleapis.com/cvdf-datasets/mnist/",
    (
        "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
        "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
        "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
        "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    ),
)
FASHION_MNIST = Source(
    ("fashion_mnist", "fashion-mnist"),
    "https://storage.googleapis.com/tensorflow/tf-keras-datasets/",
    (
        "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
        "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
        "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
        "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    ),
)


def load(source: Source, usual: Path) -> Arrays:
    """A file that is there but damaged is an error, and is never replaced."""
    root = os.environ.get("SHARDLOOP_DATA")
    shared = [Path(root, name).expanduser() for name in source.folders] if root else []
    for folder in [usual, *shared]:
        try:
            return _core.read_mnist(folder)
        except NotFoundError:
            pass

    from shardloop.tf.datasets._download import DownloadError, download

    try:
        for name, digest in zip(FILES, source.digests, strict=True):
            target = usual / f"{name}.gz"
            if not target.exists():
                url = f"{source.url.rstrip('/')}/{target.name}"
                print(f"shardloop: downloading {url}", file=sys.stderr)
                download(url, target, digest)
    except DownloadError as error:
        other = f" or in {shared[0]}" if shared else ""
        if source.folders and not shared:
            other = f", or in a folder named {source.folders[0]} under $SHARDLOOP_DATA"
        message = f"{error}. Put {', '.join(f'{name}.gz' for name in FILES)} in {usual}{other}"
        raise NotFoundError(None, None, message) from None
    return _core.read_mnist(usual)


def _keras_folder() -> Path:
    return Path(os.environ.get("KERAS_HOME") or "~/.keras", "datasets").expanduser()


@export("keras.datasets.mnist.load_data")
def load_mnist(path: str | os.PathLike[str] = "mnist.npz") -> Arrays:
    """`path` is Keras's own archive, in its folder of data sets. It is used if it exists."""
    from zipfile import BadZipFile
    from zlib import error as ZlibError

    archive = _keras_folder() / path
    if not archive.exists():
        return load(MNIST, _keras_folder() / "mnist")
    try:
        with archive.open("rb") as file, np.load(file) as saved:
            return (saved["x_train"], saved["y_train"]), (saved["x_test"], saved["y_test"])
    except (BadZipFile, EOFError, KeyError, OSError, TypeError, ValueError, ZlibError) as error:
        message = f"{archive} is not a sound copy of MNIST ({error}); delete it and run again"
        raise DataLossError(None, None, message) from None


@export("keras.datasets.fashion_mnist.load_data")
def load_fashion_mnist() -> Arrays:
    return load(FASHION_MNIST, _keras_folder() / "fashion-mnist")
