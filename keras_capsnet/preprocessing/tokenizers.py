"""From strings to token numbers, in ops that a stock server has. Training uses the same ones."""

import string
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import tensorflow as tf

from keras_capsnet.utils.aliases import Tensor

#: Every vocabulary begins with the first. A pretrained encoder's has the others too.
PADDING, UNKNOWN, START, END = "[PAD]", "[UNK]", "[CLS]", "[SEP]"

# Scripts without spaces between their words. Each of their letters is a token.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
# A word piece has no more letters than this.
_LONGEST_PIECE = 24


def words_of(texts: Tensor, unspaced: str = _UNSPACED) -> Tensor:
    """Cut each text into words and marks, as a ragged tensor."""
    texts = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")
    texts = tf.strings.regex_replace(texts, r"[\p{Cf}\x{fffd}]", "")
    texts = tf.strings.regex_replace(texts, r"[\pZ\p{Cc}]", " ")
    return tf.strings.split(
        tf.strings.regex_replace(texts, rf"([{unspaced}]|[^\pL\pM\pN ])\pM*", r" \0 ")
    )


def letters_of(sequences: Tensor) -> Tensor:
    """Cut each sequence into its letters, as a ragged tensor."""
    return tf.strings.bytes_split(tf.strings.regex_replace(sequences, r"[^!-~]", ""))


def in_lower_case(texts: Tensor) -> Tensor:
    return tf.strings.lower(texts, encoding="utf-8")


class Lookup:
    """Finds the numbers of tokens, or else −1. Unlike a table, it needs no initialising."""

    def __init__(self, numbers: Mapping[str, int]) -> None:
        # An accent may be stored with its letter, or after it.
        spelt = {unicodedata.normalize("NFD", token): n for token, n in numbers.items()}
        spelt.update(numbers)
        with tf.init_scope():
            hashes = self._hashed(list(spelt)).numpy()
        order = np.argsort(hashes)
        self._hashes = hashes[order]
        self._numbers = np.array(list(spelt.values()), "int32")[order]

    @staticmethod
    def _hashed(tokens: Tensor) -> Tensor:
        return tf.strings.to_hash_bucket_fast(tokens, 2**62)

    def __call__(self, tokens: Tensor) -> Tensor:
        hashes = self._hashed(tf.reshape(tokens, [-1]))
        known = tf.constant(self._hashes)
        places = tf.minimum(tf.searchsorted(known, hashes), len(self._hashes) - 1)
        found = tf.where(tf.gather(known, places) == hashes, tf.gather(self._numbers, places), -1)
        return tf.reshape(found, tf.shape(tokens))


@cache
def lookup_in(vocabulary: tuple[str, ...]) -> Lookup:
    return Lookup({token: number for number, token in enumerate(vocabulary)})


def numbers_of(tokens: Tensor, vocabulary: tuple[str, ...]) -> Tensor:
    """Return the number of each of some ragged tokens."""
    found = lookup_in(vocabulary)(tokens.values)
    return tokens.with_values(tf.where(found < 0, vocabulary.index(UNKNOWN), found))


def word_pieces(texts: Tensor, vocabulary: tuple[str, ...]) -> Tensor:
    """Return the ragged numbers of BERT's WordPiece, which takes a word's longest known start."""
    if "A" not in vocabulary:
        texts = in_lower_case(tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8"))
    if "é" not in vocabulary:
        texts = _without_accents(texts)
    words = words_of(texts, r"\p{Han}")
    distinct, places = tf.unique(words.values)
    pieces = _pieces_of(distinct, vocabulary)
    return words.with_values(tf.gather(pieces, places)).merge_dims(1, 2)


def _pieces_of(words: Tensor, vocabulary: tuple[str, ...]) -> Tensor:
    """All words advance together, each by one piece in a step."""
    lookup = lookup_in(vocabulary)
    lengths = tf.strings.length(words, unit="UTF8_CHAR")
    sizes = tf.range(1, _LONGEST_PIECE + 1)

    def step(starts: Tensor, pieces: Tensor, is_lost: Tensor) -> Sequence[Tensor]:
        rest = tf.strings.substr(words, starts, lengths - starts, "UTF8_CHAR")
        rests = tf.tile(rest[:, None], (1, _LONGEST_PIECE))
        ends = tf.broadcast_to(sizes, tf.shape(rests))
        candidates = tf.strings.substr(rests, 0 * ends, ends, "UTF8_CHAR")
        found = lookup(tf.where(starts > 0, "##", "")[:, None] + candidates)
        fits = (found >= 0) & (ends <= (lengths - starts)[:, None])
        size = tf.reduce_max(tf.where(fits, ends, 0), axis=1)
        piece = tf.where(size > 0, tf.gather(found, tf.maximum(size - 1, 0), batch_dims=1), -1)
        is_lost |= (size == 0) & (starts < lengths)
        pieces = tf.concat([pieces, piece[:, None]], axis=1)
        return tf.where(is_lost, lengths, starts + size), pieces, is_lost

    is_long = lengths > 100  # As in BERT's own code.
    _, pieces, is_lost = tf.while_loop(
        lambda starts, *_: tf.reduce_any(starts < lengths),
        step,
        (tf.where(is_long, lengths, 0), tf.zeros((tf.size(words), 0), "int32"), is_long),
        shape_invariants=tuple(tf.TensorShape([None] * rank) for rank in (1, 2, 1)),
    )
    unknown = tf.where(is_lost, vocabulary.index(UNKNOWN), -1)
    pieces = tf.concat([unknown[:, None], tf.where(is_lost[:, None], -1, pieces)], axis=1)
    return tf.ragged.boolean_mask(pieces, pieces >= 0)


def _without_accents(texts: Tensor) -> Tensor:
    accented: dict[str, str] = defaultdict(str)
    for letter in map(chr, range(0xC0, 0x1F00)):
        accented[unicodedata.normalize("NFD", letter)[0]] += letter
    for plain in filter(accented.get, string.ascii_letters):
        texts = tf.strings.regex_replace(texts, f"[{accented[plain]}]", plain)
    return tf.strings.regex_replace(texts, r"\p{Mn}", "")
