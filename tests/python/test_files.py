"""gfile, mounts and record files, where they go beyond what TensorFlow does."""

import codecs
import csv
import os
import pickle
import subprocess
import sys
import threading
import zipfile

import numpy as np
import pytest
import tensorflow as tf

import shardloop
from outside import FORMATS

TEXT = "naïve\t日本\n\nlast"


@pytest.fixture
def bucket(tmp_path):
    shardloop.mount("gs://bucket", tmp_path)
    yield "gs://bucket"
    shardloop.unmount("gs://bucket")


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_untidy_text_reads_like_clean_text(tmp_path, mark, ending):
    path = tmp_path / "vocab é.txt"
    path.write_bytes((mark + TEXT.replace("\n", ending)).encode())
    with tf.gfile.GFile(path) as file:
        assert file.read() == TEXT
        file.seek(0)
        assert list(csv.reader(file, delimiter="\t")) == [["naïve", "日本"], [], ["last"]]
        for size in (1, 2, 3):
            file.seek(0)
            assert "".join(iter(lambda size=size: file.read(size), "")) == TEXT
    assert tf.gfile.GFile(path, "rb").read() == path.read_bytes()


def test_text_in_another_encoding_is_refused_by_name(tmp_path):
    (tmp_path / "old.txt").write_bytes(TEXT.encode("utf-16"))
    with pytest.raises(UnicodeDecodeError, match=r"old\.txt; save it as utf-8"):
        tf.gfile.GFile(tmp_path / "old.txt").readline()


def test_lines_that_end_in_cr_alone_are_not_joined(tmp_path):
    (tmp_path / "old.txt").write_bytes(b"a\rb\r")
    with pytest.raises(tf.errors.InvalidArgumentError, match="CR alone"):
        tf.gfile.GFile(tmp_path / "old.txt").readlines()


def test_other_libraries_take_a_gfile(bucket):
    with tf.gfile.GFile(f"{bucket}/a.npy", "wb") as file:
        np.save(file, np.arange(14))
    assert np.load(tf.gfile.GFile(f"{bucket}/a.npy", "rb")).tolist() == list(range(14))
    with tf.gfile.GFile(f"{bucket}/a.pickle", "wb") as file:
        pickle.dump({"a": b"\r\n"}, file)
    assert pickle.load(tf.gfile.GFile(f"{bucket}/a.pickle", "rb")) == {"a": b"\r\n"}
    with codecs.getwriter("utf-8")(tf.gfile.Open(f"{bucket}/a.json", "w")) as writer:
        writer.write(TEXT)
    assert tf.gfile.Open(f"{bucket}/a.json").read() == TEXT


def test_a_zip_archive_opens_through_a_gfile(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a", TEXT)
    with zipfile.ZipFile(tf.gfile.GFile(tmp_path / "a.zip", "rb")) as archive:
        assert archive.read("a").decode() == TEXT


def test_a_pipe_can_be_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[TEXT.encode()])
    writer.start()
    assert tf.gfile.GFile(tmp_path / "pipe").readlines() == TEXT.splitlines(keepends=True)
    writer.join()


def test_a_bucket_is_a_folder(bucket, tmp_path):
    with tf.python_io.TFRecordWriter(f"{bucket}/new/train.tfrecord") as writer:
        writer.write(b"x")
    assert (tmp_path / "new/train.tfrecord").exists()
    assert tf.gfile.Glob(f"{bucket}/*/train*") == [f"{bucket}/new/train.tfrecord"]
    assert list(tf.gfile.Walk(bucket))[1] == (f"{bucket}/new", [], ["train.tfrecord"])
    with pytest.raises(tf.errors.FailedPreconditionError, match="closed"):
        writer.write(b"y")


@pytest.mark.parametrize(
    "use",
    [
        tf.gfile.Exists,
        tf.gfile.IsDirectory,
        tf.gfile.MakeDirs,
        tf.gfile.Glob,
        tf.io.TFRecordWriter,
        tf.summary.FileWriter,
    ],
)
def test_an_unmapped_bucket_says_how_to_map_it(bucket, use):
    with pytest.raises(tf.errors.UnimplementedError, match="--mount gs://bucket2=DIR"):
        use("gs://bucket2/x")


def test_the_launcher_mounts_and_open_files_are_finished(tmp_path):
    for name in ("a", "b=c"):
        (tmp_path / name).mkdir()
    (tmp_path / "main.py").write_text(
        "import os, tensorflow as tf\n"
        "os.chdir('/')\n"
        "text = tf.io.gfile.GFile('gs://one/text', 'w'); text.write('é')\n"
        "records = tf.io.TFRecordWriter('s3://two/in/records', 'GZIP'); records.write(b'x')\n"
    )

    def launch(*mounts):
        options = [word for mount in mounts for word in ("--mount", mount)]
        command = [sys.executable, "-m", "shardloop", "run", *options, "main.py"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert launch("gs://one=a", "s3://two/in=b=c").returncode == 0
    assert (tmp_path / "a/text").read_bytes() == "é".encode()
    assert list(tf.io.tf_record_iterator(tmp_path / "b=c/records", "GZIP")) == [b"x"]
    assert "there is no folder 'typo'" in launch("gs://one=typo").stderr
    assert "gs://bucket=DIR" in launch("gs://one").stderr


def test_a_read_file_op_sees_each_change(tmp_path):
    contents = tf.read_file(str(tmp_path / "x"))
    with tf.Session() as session:
        for data in (b"one", b"two"):
            (tmp_path / "x").write_bytes(data)
            assert session.run(contents) == data


def test_messages_can_be_pickled():
    value = tf.Summary.Value(tag="a", simple_value=1)
    for message in (value, tf.Summary(value=[value]), tf.train.Int64List(value=[1])):
        assert pickle.loads(pickle.dumps(message)) == message


@pytest.mark.skipif(not FORMATS.exists(), reason=f"there are no sample files in {FORMATS}")
def test_public_files_open():
    plain = list(tf.io.tf_record_iterator(FORMATS / "test_reads.fastq.tfrecord"))
    assert plain
    assert list(tf.io.tf_record_iterator(FORMATS / "test_reads.fastq.tfrecord.gz", "GZIP")) == plain
    examples = tf.io.tf_record_iterator(FORMATS / "classification_examples.tfrecords")
    assert tf.train.Example.FromString(next(examples)).features.feature
    events = list(tf.train.summary_iterator(FORMATS / "events.out.tfevents.test"))
    assert events[0].file_version == "brain.Event:2"
