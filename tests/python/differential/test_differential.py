"""Each case must do here what it was recorded doing on TensorFlow 2.15."""

import functools

import pytest

import harness

records = functools.cache(harness.read_records)
CASES = [(area, name) for area in harness.areas() for name in harness.programs(area)]


@pytest.mark.parametrize(("area", "name"), CASES, ids=[f"{area}/{name}" for area, name in CASES])
def test_agrees_with_tensorflow(area, name):
    assert name in records(area), f"this case is new; run: scripts/record {area}"
    want = records(area)[name]
    program, tolerance = harness.programs(area)[name]
    got = harness.observe(name, program)
    found = harness.differences(got, want, tolerance)
    assert not found, "\n".join(found)


@pytest.mark.parametrize("area", harness.areas())
def test_no_record_outlives_its_case(area):
    assert records(area).keys() <= harness.programs(area).keys()


@pytest.mark.parametrize(
    ("got", "same"),
    [([1.0, "nan"], True), ([1.000001, "nan"], True), ([1.0001, "nan"], False), ([1.0, 0], False)],
)
def test_floats_are_compared_within_the_tolerance(got, same):
    def array(values):
        return {"array": "float32", "shape": [2], "values": values}

    assert (not harness.differences(array(got), array([1.0, "nan"]), 1)) == same
