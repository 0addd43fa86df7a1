"""Texts, and sequences of DNA, RNA or protein. The contract's `vocabulary` numbers their tokens."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from keras_capsnet.preprocessing import tokenizers
from keras_capsnet.preprocessing.assertions import checked
from keras_capsnet.preprocessing.depth import Block
from keras_capsnet.preprocessing.formats.fasta import FASTA
from keras_capsnet.preprocessing.formats.images import has_ending
from keras_capsnet.preprocessing.formats.text import SHEETS
from keras_capsnet.preprocessing.preprocessor import Preprocessor
from keras_capsnet.preprocessing.tokenizers import END, START
from keras_capsnet.preprocessing.tokens import Tokens
from keras_capsnet.utils.aliases import Tensor

#: The most bytes of one text.
MAX_TEXT_BYTES = 1_000_000


class Texts(Tokens):
    """A block holds strings. They are stored as token numbers, cut or padded to one length."""

    noun = "text"

    def is_sample(self, path: Path) -> bool:
        return has_ending(path, (".txt", ".csv", ".tsv", ".jsonl", *SHEETS, *FASTA))

    def cut(self, texts: Tensor) -> Tensor:
        """Return the tokens of each text, as they are written."""
        return tokenizers.words_of(texts)

    def tokens(self, texts: Tensor) -> Tensor:
        """Return the tokens of each text, as the vocabulary has them."""
        tokens = self.cut(texts)
        return tokens.with_values(tokenizers.in_lower_case(tokens.values))

    def numbers(self, texts: Tensor) -> Tensor:
        """Return the ragged token numbers of whole texts."""
        vocabulary = self.contract.vocabulary
        if START not in vocabulary:
            return tokenizers.numbers_of(self.tokens(texts), vocabulary)
        pieces = tokenizers.word_pieces(texts, vocabulary)
        start, end = (tf.fill((tf.size(texts), 1), vocabulary.index(x)) for x in (START, END))
        return tf.concat([start, pieces, end], axis=1)

    def encoded(self, texts: Tensor) -> Tensor:
        """Return a batch of strings as the model takes them."""
        length = self.contract.shape[0]
        numbers = self.numbers(texts)
        x = numbers.to_tensor(shape=(None, length))
        if START in self.contract.vocabulary:  # A text that is cut still ends as any other.
            is_end = (numbers.row_lengths() > length)[:, None] & (tf.range(1, length + 1) == length)
            x = tf.where(is_end, self.contract.vocabulary.index(END), x)
        return tf.cast(x, "float32")

    def fit(self, blocks: Sequence[Block]) -> list[np.ndarray]:
        return [self.encoded(block.pixels).numpy()[..., None] for block in blocks]

    def served(self) -> Preprocessor:
        return _Strings(self.contract)

    def written(self, x: np.ndarray, text: str = "") -> list[str]:
        vocabulary = self.contract.vocabulary
        known = [vocabulary[int(number)] for number in np.trim_zeros(x, "b")]
        if not text or START in vocabulary:
            return known
        return [token.decode() for token in self.cut([text]).values[: len(known)].numpy()]


class Sequences(Texts):
    """Each letter is a token. The U of RNA is read as the T of DNA."""

    noun = "sequence"
    unit = "letter"
    view_style = "letters"

    def cut(self, texts: Tensor) -> Tensor:
        return tokenizers.letters_of(texts)

    def tokens(self, texts: Tensor) -> Tensor:
        return self.cut(tf.strings.regex_replace(tf.strings.upper(texts), "U", "T"))


class _Strings(Tokens):
    """The requests of a SavedModel, which tokenizes them by itself."""

    def request_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec((None,), tf.string, "text")

    def random_request(self, count: int, open_size: int) -> np.ndarray:
        tokens = np.random.default_rng(0).choice(self.contract.vocabulary[2:], (count, 8))
        return np.array([" ".join(row).encode() for row in tokens], object)

    def validated(self, request: Tensor) -> Tensor:
        request = tf.ensure_shape(request, (None,))
        is_short = tf.reduce_all(tf.strings.length(request) <= MAX_TEXT_BYTES)
        return checked(request, is_short, f"A `text` may have up to {MAX_TEXT_BYTES:,} bytes.")

    def from_request(self, request: Tensor) -> Tensor:
        return TEXT_KINDS[self.contract.kind](self.contract).encoded(request)


#: By the `kind` of a contract.
TEXT_KINDS = {"text": Texts, "sequence": Sequences}
