"""Shardloop runs programs written for TensorFlow's TPU stack, unchanged."""

from shardloop.importer import install

__all__ = ["install"]
__version__ = "0.1.0"
