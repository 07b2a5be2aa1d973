"""`shardloop inspect`."""

from pathlib import Path

import pytest
import tensorflow as tf

from shardloop import cli


@pytest.fixture
def inspect(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def lines(path):
        cli.main(["inspect", str(path)])
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]

    return lines


def write_examples(path, compression=None):
    with tf.io.TFRecordWriter(path, compression) as writer:
        for count in (8, 2):
            example = tf.train.SequenceExample()
            example.context.feature["ids"].int64_list.value.extend(range(count))
            example.context.feature["né\n"].bytes_list.value.append(b"\x1b")
            example.feature_lists.feature_list["steps"].feature.add().float_list.value.append(0.5)
            writer.write(example.SerializeToString())


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_a_record_file(inspect, compression):
    write_examples("a b", compression)
    packing = compression and f" ({compression})"
    assert inspect("a b") == [
        f"a b: a record file{packing} with 2 records of 55 to 61 bytes",
        "2 Examples among the first 2 records:",
        "feature type records length first",
        "ids int64 2 2 to 8 0 1 2 3 4 5 ...",
        r'né\n bytes 2 1 "\x1b"',
        "steps float sequence 2 1 0.5",
    ]


def test_records_that_are_not_examples(inspect):
    with tf.io.TFRecordWriter("r") as writer:
        writer.write(b"\xff" * 0x9C78)  # Its length is spelled like zlib's header.
    assert inspect("r")[1].startswith(r'They are not Examples. The first is "\xff\xff')


def test_damage_is_told_after_what_is_sound(inspect, capsys):
    write_examples("r")
    Path("r").write_bytes(Path("r").read_bytes()[:-1])
    with pytest.raises(SystemExit, match="r: record 1 at offset 77: the file is truncated"):
        inspect("r")
    assert "1 record of 61 bytes before the damage" in capsys.readouterr().out


def test_a_run(inspect):
    tf.get_variable("layer/w", [1000, 3])
    summaries = tf.summary.merge([tf.summary.scalar("loss", 0.25), tf.summary.text("t", "x")])
    with tf.Session() as session, tf.summary.FileWriter("run") as writer:
        session.run(tf.global_variables_initializer())
        prefix = tf.train.Saver().save(session, "run/model.ckpt", 5)
        for step in (1, 5):
            writer.add_summary(session.run(summaries), step)
    checkpoint = [
        f"{prefix}: a checkpoint with 1 tensor of 3,000 elements in all",
        "key type shape",
        "layer/w float32 [1000,3]",
    ]
    for ending in ("", ".index", ".data-00000-of-00001"):
        assert inspect(prefix + ending) == checkpoint
    [path] = Path("run").glob("events*")
    tags = ["tag kind values steps last", "loss scalar 2 1 to 5 0.25", "t text 2 1 to 5"]
    events = [f"{path}: an event file with 3 events", *tags]
    assert inspect(path) == events
    assert inspect("run")[1:] == inspect("run/checkpoint")[1:] == [*checkpoint, "", *events]


@pytest.mark.parametrize(
    ("path", "cause"),
    [("none", "no such file"), (".", "no checkpoint and no event"), ("text", "looks like text")],
)
def test_other_things_are_refused(inspect, path, cause):
    Path("text").write_text("Nothing here is a record.")
    with pytest.raises(SystemExit, match=cause):
        inspect(path)
