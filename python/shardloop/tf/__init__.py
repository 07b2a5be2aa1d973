"""TensorFlow's API. Every module in here declares its own spellings with `export`."""

from shardloop.tf import paths

__all__ = ["paths"]
