"""Keras's Tokenizer and pad_sequences."""

import json
import pickle

import numpy as np
import tensorflow.compat.v1 as tf

from harness import Cases, raised

cases = Cases()
text, pad = tf.keras.preprocessing.text, tf.keras.preprocessing.sequence.pad_sequences

TEXTS = ["The cat's hat; the CAT!", "ΟΔΟΣ İki\tStraße—É", "", "a hat\r\nand\u00a0a cat"]
NEW = ["the new cat", "hat hat É"]
ROWS = [[1, 2, 3], [], np.array([4]), (5, 6, 7, 8)]


def tokenized(texts=TEXTS, **settings):
    tokenizer = text.Tokenizer(**settings)
    tokenizer.fit_on_texts(texts[:1])
    tokenizer.fit_on_texts(iter(texts[1:]))
    sequences = tokenizer.texts_to_sequences(texts + NEW)
    return [
        [tokenizer.word_index, tokenizer.index_word, tokenizer.word_counts],
        [sorted(table.items()) for table in (tokenizer.word_docs, tokenizer.index_docs)],
        [tokenizer.document_count, sequences, tokenizer.sequences_to_texts([*sequences, [99]])],
    ]


cases.table(
    defaults=tokenized,
    few_words=lambda: tokenized(num_words=3),
    unknown_words=lambda: tokenized(num_words=4, oov_token="<?>"),
    unknown_word_in_a_text=lambda: tokenized(oov_token="hat"),
    characters=lambda: tokenized(char_level=True, num_words=9),
    own_filters=lambda: tokenized(filters="—a", lower=False, split="t "),
    lists_of_words=lambda: tokenized([["A b", "C"], ["c"]]),
    analyzer=lambda: tokenized(analyzer=str.split),
    words=lambda: [text.text_to_word_sequence(t) for t in [*TEXTS, "A\ud800 B"]],
    hashed=lambda: text.hashing_trick(TEXTS[0], 50, "md5"),
    padded=lambda: [pad(ROWS), pad(ROWS, 2), pad(ROWS, 3, "float32", "post", "post", -1)],
    padded_vectors=lambda: pad([np.ones((2, 2)), np.ones((1, 2))], dtype="float64"),
    padded_words=lambda: pad([["a", "bc"], ["d"]], dtype=object, value="-").tolist(),
    padded_nothing=lambda: pad([], 3),
    faults=lambda: [
        raised(pad, [1, 2]),
        raised(pad, []),
        raised(pad, ROWS, -1),
        raised(pad, ROWS, padding="middle"),
        raised(pad, ROWS, value="-"),
        raised(pad, [[[1, 2]], [[1]]]),
        raised(text.Tokenizer, words=3),
        raised(text.Tokenizer().texts_to_matrix, TEXTS),
        raised(text.text_to_word_sequence, "a", split=""),
    ],
)


@cases
def matrices():
    tokenizer = text.Tokenizer(5)
    tokenizer.fit_on_texts(TEXTS)
    tokenizer.fit_on_sequences([[1, 1, 4]])
    return [tokenizer.texts_to_matrix(TEXTS, mode) for mode in ("binary", "count", "freq", "tfidf")]


@cases
def edited_and_copied():
    tokenizer = text.Tokenizer(6, oov_token="?")
    tokenizer.fit_on_texts(TEXTS)
    tokenizer.word_index["new"] = 0
    copies = [pickle.loads(pickle.dumps(tokenizer)), text.tokenizer_from_json(tokenizer.to_json())]
    config = json.loads(tokenizer.to_json())["config"]
    # These two are in the order of Python's sets.
    config.update({key: sorted(json.loads(config[key])) for key in ("word_docs", "index_docs")})
    return config, [(copy.texts_to_sequences(NEW), copy.index_word) for copy in copies]
