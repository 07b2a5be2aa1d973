"""Functions on strings, and lookup tables."""

import numpy as np
import tensorflow.compat.v1 as tf
import tensorflow.compat.v2 as tf2
from tensorflow.python.ops import lookup_ops

from harness import Cases, raised, sample

cases = Cases()
strings = tf.strings

LINES = ["", " a  b\tc ", "a", ",a,,b;c<>d,"]
CUBE = np.array(list("abcdefghijkl")).reshape(2, 3, 2)
WORDS = ["", "a", "hello world!", "naïve", "x" * 20, "y" * 40, "z" * 100]

cases.table(
    split_bytes=lambda: [
        tf.string_split(LINES, sep, skip) for sep in (None, ",;", "") for skip in (True, False)
    ],
    split_separator=lambda: [
        strings.split(LINES, sep, most) for sep in (None, ",", "<>") for most in (-1, 0, 1, 3)
    ],
    split_one=lambda: tf2.strings.split("a b"),
    reduce_join=lambda: [
        strings.reduce_join(CUBE, axis, keep, "-")
        for axis in (None, 0, -1, [0, 2], [2, 0], [])
        for keep in (False, True)
    ],
    reduce_join_nothing=lambda: strings.reduce_join(tf.zeros([2, 0], tf.string), 1),
    floats=lambda: strings.to_number([" 12 ", "+1", "0x1f", "1e400", "1e-60", "-inf", "nan", ".5"]),
    integers=lambda: strings.to_number(["-9223372036854775808", "\t2\n"], tf.int64),
    overflow_fails=lambda: strings.to_number("3000000000", tf.int32),
    trailing_text_fails=lambda: strings.to_number("1f"),
    no_number_fails=lambda: strings.to_number(""),
    length=lambda: [strings.length(WORDS, unit=unit) for unit in ("BYTE", "UTF8_CHAR")],
    substr=lambda: [
        strings.substr(["naïve", "héllo!"], pos, size, unit=unit)
        for pos, size in [(1, 3), (-3, 9), (5, 1), (1, -1), ([0, 2], [1, 2])]
        for unit in ("BYTE", "UTF8_CHAR")
    ],
    substr_broadcast=lambda: strings.substr("thirteen", [1, 5, 7], [3, 2, 1]),
    substr_outside_fails=lambda: strings.substr("abc", 4, 1),
    strip=lambda: strings.strip(["\n a b\t", " "]),
    case=lambda: [
        change("Straße İ ΟΔΟΣ az@[", encoding)
        for change in (strings.lower, strings.upper)
        for encoding in ("", "utf-8")
    ],
    regex_replace=lambda: [
        strings.regex_replace(LINES, pattern, r"<\1>", everywhere)
        for pattern in (r"(\pL)", tf.constant("(,*)"))
        for everywhere in (True, False)
    ],
    regex_match=lambda: [strings.regex_full_match(WORDS, p) for p in ("a|x+", tf.constant(".{5}"))],
    bad_pattern_fails=lambda: strings.regex_full_match("a", "("),
    format=lambda: [
        strings.format("{} and {}", [tf.constant("a"), tf.constant(['q"\n\x01é'])]),
        strings.format("%", tf.constant(sample(2, 7, 3)), "%", 1),
        strings.format("{}", tf.constant([0.1, 1 / 3, 1e20, np.nan], tf.float64), summarize=-1),
        strings.format("{}", tf.constant([[True, False]])),
    ],
    format_count_fails=lambda: strings.format("{} {}", tf.constant(1)),
    hashes=lambda: [
        strings.to_hash_bucket(WORDS, 1 << 60),
        strings.to_hash_bucket_fast(WORDS, (1 << 61) - 1),
        strings.to_hash_bucket_strong(WORDS, 1000003, [1, 2]),
    ],
)


def run(*steps):
    """The results of runs that follow the tables' initialisers."""
    with tf.Session() as session:
        session.run(tf.tables_initializer())
        return [session.run(step) for step in steps]


def pairs(keys=("a", "b"), values=(4, 5)):
    return tf.lookup.KeyValueTensorInitializer(list(keys), list(values), value_dtype=tf.int64)


@cases
def static_table():
    table = tf.lookup.StaticHashTable(pairs(), -7)
    found = table.lookup(tf.constant([["b", "?"], ["a", "a"]]))
    words = tf.SparseTensor([[0], [2]], ["b", "c"], [3])
    return found.shape, run(found, table.size(), table.lookup(words), table.initializer)


@cases
def vocabularies():
    words, numbers = tf.constant(["b", "x", "y", "z"]), tf.constant([7, 8, 9], tf.int64)
    tables = [
        tf.lookup.StaticVocabularyTable(pairs(), 100),
        tf.lookup.StaticVocabularyTable(None, 100),
        lookup_ops.index_table_from_tensor(["a", "b"], default_value=9),
        lookup_ops.index_table_from_tensor(["a", "b"], 50, 9, lookup_ops.StrongHashSpec([3, 4])),
    ]
    return run(
        *[(table.lookup(words), table.size()) for table in tables],
        lookup_ops.index_table_from_tensor([8], 30, dtype=tf.int64).lookup(numbers),
        lookup_ops.index_to_string_table_from_tensor(["a", "b"]).lookup(numbers - 7),
    )


@cases
def changing_tables():
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, -1.0)
    rows = tf.lookup.experimental.MutableHashTable(tf.int64, tf.string, ["?", "!"])
    found = table.lookup(["a", "b", "c"])
    return run(
        found,
        table.insert(["a", "b", "a"], [1.0, 2.0, 3.0]),
        found,
        table.remove(tf.constant(["b", "z"])),
        table.lookup(["a", "b"], [8.0, 9.0]),
        table.export(),
        rows.insert(tf.constant([3, 4], tf.int64), [["a", "b"], ["c", "d"]]),
        rows.lookup(tf.constant([[4, 5]], tf.int64)),
    )


cases.table(
    uninitialized_table_fails=lambda: tf.lookup.StaticHashTable(pairs(), 0)[tf.constant("a")],
    conflicting_keys_fails=lambda: run(tf.lookup.StaticHashTable(pairs("aa"), 0).size()),
    table_misuse=lambda: [
        raised(tf.lookup.StaticHashTable(pairs(), 0).lookup, tf.constant(1)),
        raised(tf.lookup.StaticHashTable, pairs(), [0, 0]),
        raised(tf.lookup.StaticVocabularyTable, pairs(), 0),
        raised(tf.lookup.TextFileInitializer, "f", tf.string, -1, tf.int64, -1),
    ],
)
