"""Keras's Tokenizer on all of Unicode, and on a real corpus."""

import hashlib
import json
import sys
import tarfile

import pytest
import tensorflow as tf

from outside import REVIEWS


def test_lower_case_is_pythons():
    everything = "".join(map(chr, range(1, sys.maxunicode + 1)))
    for text in (everything, "Σ ΔΣ ΔΣΔ Δ.Σ ΔΣ'Δ ΔΣ\u0301"):
        words = tf.keras.preprocessing.text.text_to_word_sequence(text, filters="", split="\0")
        assert words == [text.lower()]


def test_a_text_that_is_not_one_changes_nothing():
    tokenizer = tf.keras.preprocessing.text.Tokenizer()
    tokenizer.fit_on_texts(["good film"])
    before = tokenizer.to_json()
    with pytest.raises(TypeError, match="expected a str, but found float"):
        tokenizer.fit_on_texts(["bad film", float("nan")])
    assert tokenizer.to_json() == before


@pytest.mark.skipif(not REVIEWS.exists(), reason="the reviews are not in the repository")
def test_the_film_reviews_get_tensorflows_numbers():
    with tarfile.open(REVIEWS) as archive:
        files = {m.name: archive.extractfile(m).read() for m in archive if m.name.endswith(".txt")}
    texts = [files[name].decode() for name in sorted(files)]
    tokenizer = tf.keras.preprocessing.text.Tokenizer(30000)
    tokenizer.fit_on_texts(texts)
    sequences = tokenizer.texts_to_sequences(texts)
    padded = tf.keras.preprocessing.sequence.pad_sequences(sequences, 512)
    tables = [tokenizer.word_index, tokenizer.word_counts, sorted(tokenizer.word_docs.items())]
    digest = hashlib.sha256(json.dumps([*tables, sequences, padded.tolist()]).encode())
    # What these lines give on TensorFlow 2.15.
    assert (len(texts), len(tokenizer.word_index)) == (2000, 43296)
    assert digest.hexdigest() == "4ca4d5640d3c55396bce4b8afe7c79eff30c01714f702ef023e78be040213e00"
