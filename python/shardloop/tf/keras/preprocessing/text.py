"""Words and their numbers. C++ splits, counts and ranks; the dictionaries are the program's."""

import hashlib
import json
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardloop import _core
from shardloop.exports import export

_PUNCTUATION = '!"#$%&()*+,-./:;<=>?@[\\]^_`{|}~\t\n'
_SETTINGS = ("num_words", "filters", "lower", "split", "char_level", "oov_token", "document_count")
_TABLES = ("word_counts", "word_docs", "index_docs", "index_word", "word_index")

Analyzer = Callable[[str], Iterable[str]]


def _rule(
    filters: Iterable[str] | None, lower: bool, split: str, characters: bool = False
) -> tuple[str, bool, str, bool]:
    if characters:
        return "", bool(lower), "", True
    if not split:
        raise ValueError("`split` cannot be empty")
    return "".join(filters or ""), bool(lower), split, False


@export("keras.preprocessing.text.text_to_word_sequence")
def text_to_word_sequence(
    input_text: str, filters: str = _PUNCTUATION, lower: bool = True, split: str = " "
) -> list[str]:
    return _core.split_text(input_text, _rule(filters, lower, split))


def _md5(word: str) -> int:
    return int.from_bytes(hashlib.md5(word.encode(), usedforsecurity=False).digest(), "big")


@export("keras.preprocessing.text.hashing_trick")
def hashing_trick(
    text: str,
    n: int,
    hash_function: Any = None,
    filters: str = _PUNCTUATION,
    lower: bool = True,
    split: str = " ",
    analyzer: Analyzer | None = None,
) -> list[int]:
    if n < 2:
        raise ValueError(f"words are hashed to the numbers from 1 to n - 1, so n cannot be {n}")
    digest = _md5 if hash_function == "md5" else hash_function or hash
    words = analyzer(text) if analyzer else text_to_word_sequence(text, filters, lower, split)
    return [1 + digest(word) % (n - 1) for word in words]


@export("keras.preprocessing.text.one_hot")
def one_hot(
    input_text: str,
    n: int,
    filters: str = _PUNCTUATION,
    lower: bool = True,
    split: str = " ",
    analyzer: Analyzer | None = None,
) -> list[int]:
    return hashing_trick(input_text, n, hash, filters, lower, split, analyzer)


@export("keras.preprocessing.text.Tokenizer")
class Tokenizer:
    """Numbers words from 1, by falling frequency and then by first appearance."""

    def __init__(
        self,
        num_words: int | None = None,
        filters: str = _PUNCTUATION,
        lower: bool = True,
        split: str = " ",
        char_level: bool = False,
        oov_token: Any = None,
        analyzer: Analyzer | None = None,
        *,
        nb_words: int | None = None,
        document_count: int = 0,
    ) -> None:
        self.num_words = num_words if nb_words is None else nb_words
        self.filters = filters
        self.lower = lower
        self.split = split
        self.char_level = char_level
        self.oov_token = oov_token
        self.analyzer = analyzer
        self.document_count = document_count
        self.word_counts: dict[str, int] = OrderedDict()
        self.word_docs: dict[str, int] = defaultdict(int)
        self.index_docs: dict[int, int] = defaultdict(int)
        self.word_index: dict[Any, int] = {}
        self.index_word: dict[int, Any] = {}

    def _word_rule(self) -> tuple[str, bool, str, bool]:
        return _rule(self.filters, self.lower, self.split, self.char_level)

    def _analyzed(self, text: Any) -> Any:
        """`text` as C++ takes it: a string to split, a list of words, or a tuple of final ones."""
        if self.analyzer is None or self.char_level or isinstance(text, list):
            return text
        return tuple(self.analyzer(text))

    def fit_on_texts(self, texts: Iterable[Any]) -> None:
        given = [self._analyzed(text) for text in texts]
        known = [(word, n, self.word_docs.get(word, 0)) for word, n in self.word_counts.items()]
        counts, ranking = _core.count_words(given, self._word_rule(), known)
        self.document_count += len(given)
        words = [] if self.oov_token is None else [self.oov_token]
        words += [counts[position][0] for position in ranking]
        self.word_index = {word: number for number, word in enumerate(words, 1)}
        self.index_word = {number: word for word, number in self.word_index.items()}
        for word, uses, documents in counts:
            self.word_counts[word] = uses
            self.word_docs[word] = self.index_docs[self.word_index[word]] = documents

    def fit_on_sequences(self, sequences: Iterable[Iterable[int]]) -> None:
        for sequence in sequences:
            self.document_count += 1
            for number in set(sequence):
                self.index_docs[number] = self.index_docs.get(number, 0) + 1

    def texts_to_sequences(self, texts: Iterable[Any]) -> list[list[int]]:
        return list(self.texts_to_sequences_generator(texts))

    def texts_to_sequences_generator(self, texts: Iterable[Any]) -> Iterator[list[int]]:
        rule, limit = self._word_rule(), int(self.num_words or 0)
        unknown = self.word_index.get(self.oov_token)
        for text in texts:
            yield _core.number_text(self._analyzed(text), rule, self.word_index, limit, unknown)

    def sequences_to_texts(self, sequences: Iterable[Iterable[int]]) -> list[str]:
        return list(self.sequences_to_texts_generator(sequences))

    def sequences_to_texts_generator(self, sequences: Iterable[Iterable[int]]) -> Iterator[str]:
        limit = self.num_words or float("inf")
        unknown = self.oov_token if self.oov_token in self.word_index else None
        for sequence in sequences:
            words = (self.index_word.get(n, unknown) if n < limit else unknown for n in sequence)
            yield " ".join(word for word in words if word is not None)

    def texts_to_matrix(self, texts: Iterable[Any], mode: str = "binary") -> NDArray[np.float64]:
        return self.sequences_to_matrix(self.texts_to_sequences(texts), mode)

    def sequences_to_matrix(
        self, sequences: Sequence[Sequence[int]], mode: str = "binary"
    ) -> NDArray[np.float64]:
        if mode not in ("binary", "count", "freq", "tfidf"):
            raise ValueError(f"`mode` must be binary, count, freq or tfidf, not {mode!r}")
        if not self.num_words and not self.word_index:
            raise ValueError("the matrix has no width: give `num_words`, or fit on texts first")
        if mode == "tfidf" and not self.document_count:
            raise ValueError("tfidf needs a Tokenizer that has been fitted")
        width = self.num_words or len(self.word_index) + 1
        matrix = np.zeros((len(sequences), width))
        for row, sequence in zip(matrix, sequences, strict=True):
            numbers = np.asarray(sequence, np.int64)
            found, uses = np.unique(numbers[numbers < width], return_counts=True)
            if mode == "tfidf":
                documents = np.array([self.index_docs.get(n, 0) for n in found.tolist()])
                row[found] = (1 + np.log(uses)) * np.log(1 + self.document_count / (1 + documents))
            elif mode == "freq":
                row[found] = uses / max(len(numbers), 1)
            else:
                row[found] = uses if mode == "count" else 1
        return matrix

    def get_config(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in _SETTINGS}
        return settings | {name: json.dumps(getattr(self, name)) for name in _TABLES}

    def to_json(self, **kwargs: Any) -> str:
        return json.dumps(
            {"class_name": type(self).__name__, "config": self.get_config()}, **kwargs
        )


@export("keras.preprocessing.text.tokenizer_from_json")
def tokenizer_from_json(json_string: str) -> Tokenizer:
    try:
        config = json.loads(json_string)["config"]
        tables = {name: json.loads(config.pop(name)) for name in _TABLES}
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"this is not what Tokenizer.to_json writes: {error!r}") from None
    tokenizer = Tokenizer(**config)
    for name, table in tables.items():
        # JSON's keys are all strings.
        key = int if name.startswith("index") else str
        getattr(tokenizer, name).update((key(k), value) for k, value in table.items())
    return tokenizer
