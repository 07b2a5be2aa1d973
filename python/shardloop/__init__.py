"""Shardloop runs programs written for TensorFlow's TPU stack, unchanged."""

from shardloop.importer import install
from shardloop.mounts import mount, unmount

__all__ = ["install", "mount", "unmount"]
__version__ = "0.1.0"
