"""Shardloop runs programs written for TensorFlow's TPU stack, unchanged."""

from shardloop.hosts import host_count, host_index, on_first_host
from shardloop.importer import install
from shardloop.mounts import mount, unmount

__all__ = ["host_count", "host_index", "install", "mount", "on_first_host", "unmount"]
__version__ = "0.1.0"
