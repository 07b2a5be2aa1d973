"""The Python parsers' fuzz targets, on their seeds and on the inputs that once failed."""

from pathlib import Path

import pytest

import python_fuzz

KEPT = Path(python_fuzz.__file__).with_name("inputs")


@pytest.mark.parametrize("name", python_fuzz.TARGETS)
def test_a_target_takes_its_seeds_and_survives_what_once_failed(name, tmp_path):
    attempt, seeds = python_fuzz.TARGETS[name]
    assert [attempt(seed, tmp_path) for seed in seeds] == [True] * len(seeds)
    for path in KEPT.glob(f"{name}/*"):
        attempt(path.read_bytes(), tmp_path)
