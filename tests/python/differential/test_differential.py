"""Each case must do here what it was recorded doing on TensorFlow 2.15."""

import functools

import pytest

import harness

records = functools.cache(harness.read_records)
CASES = [(area, name) for area in harness.areas() for name in harness.programs(area)]


@pytest.mark.parametrize(("area", "name"), CASES, ids=[f"{area}/{name}" for area, name in CASES])
def test_agrees_with_tensorflow(area, name, request):
    assert name in records(area), f"this case is new; run: scripts/record {area}"
    want = records(area)[name]
    program, tolerance = harness.programs(area)[name]
    if harness.cases_of(area).eager:
        request.getfixturevalue("eager")
        got = harness.observe_eagerly(name, program)
    else:
        got = harness.observe(name, program)
    found = harness.differences(got, want, tolerance)
    assert not found, "\n".join(found)


def values_in(seen):
    """The arrays of an observation, without what a graph knew of their shapes."""
    if isinstance(seen, dict) and "array" in seen:
        return [{key: seen[key] for key in ("array", "shape", "values")}]
    parts = seen.values() if isinstance(seen, dict) else seen if isinstance(seen, list) else []
    return [array for part in parts for array in values_in(part)]


# The cases of layers find their variables in a graph's collections.
TWINNED = [a for a in harness.areas() if harness.cases_of(a).eager_twins and a != "layers"]


@pytest.mark.parametrize("area", TWINNED)
def test_ops_give_eagerly_what_they_give_in_a_graph(area, eager):
    found = []
    for name, program in harness.cases_of(area).eager_twins.items():
        if "result" not in records(area)[name]:
            continue
        want = values_in(records(area)[name]["result"][0])
        try:
            got = values_in(harness.observe_eagerly(name, program))
        except Exception as error:
            found.append(f"{name}: {error!r}")
            continue
        harness.differences(got, want, harness.programs(area)[name][1], name, found)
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
