"""A data set of texts, or of sequences of DNA, RNA or protein."""

import hashlib
import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from keras_capsnet.errors import UserError, refuse_unless_skipped, refuse_unusable, some
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.models.contract import InputContract
from keras_capsnet.models.text_networks import encoder_backbone, load_encoder
from keras_capsnet.preprocessing.depth import Block
from keras_capsnet.preprocessing.formats.fasta import AMINO_ACIDS, BASES
from keras_capsnet.preprocessing.text import MAX_TEXT_BYTES, TEXT_KINDS, Texts
from keras_capsnet.preprocessing.tokenizers import PADDING, UNKNOWN
from keras_capsnet.recipe.parts import AugmentRecipe, DataRecipe, Recipe
from keras_capsnet.recipe.presets import RECIPES
from keras_capsnet.trainer.data import near_texts
from keras_capsnet.trainer.data.duplicates import Marks
from keras_capsnet.trainer.data.inputs.base import Inputs, Reader
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.data.overlaps import Trace
from keras_capsnet.trainer.data.sources import texts
from keras_capsnet.trainer.request import AUGMENTATIONS, Request
from keras_capsnet.utils.aliases import Shape
from keras_capsnet.utils.text import clean_name

log = logging.getLogger(__name__)

_MOST_WORDS, _BLOCK = 30_000, 2048


class TextInputs(Inputs):
    reads_ahead = fit_in_bfloat16 = are_often_few = False
    value_range = None
    has_relatives = True
    #: The most tokens of a sample that a model reads.
    longest: ClassVar[int] = 512
    #: Samples are nearly equal if they share this much of their shingles.
    overlap: ClassVar[float] = 0.8

    def __init__(self, manifest: Manifest) -> None:
        super().__init__(manifest)
        self._reader = _reader(InputContract((), None, kind=self.kind))

    @cached_property
    def texts(self) -> np.ndarray:
        found = texts.stored_texts(self.manifest)
        refuse_unusable({str(each) for each in found if isinstance(each, UserError)})
        return np.array(found, object)

    def survey(self, selection: DataRecipe) -> Manifest:
        found = texts.stored_texts(self.manifest)
        problems = list(map(_problem, self.manifest["name"], found))
        is_unreadable = np.array(problems, bool)
        may_skip = selection.skip_unreadable and not is_unreadable.all()
        refuse_unless_skipped(set(filter(None, problems)), may_skip)
        return self.manifest.leave_out(is_unreadable, "unreadable")

    def identity(self) -> bytes:
        return hashlib.sha256(ascii(list(map(clean_name, self.texts))).encode()).digest()

    def _lengths(self, contract: InputContract) -> np.ndarray:
        return _lengths(self.texts, _reader(contract))

    def usual_size(self, contract: InputContract) -> Shape:
        return (int(np.median(self._lengths(contract))),)

    def _length_for(self, contract: InputContract) -> int:
        """A few samples of many times the usual length would slow down every step."""
        lengths = self._lengths(contract)
        return int(min(lengths.max(), math.ceil(2 * np.quantile(lengths, 0.95)), self.longest))

    def on_backbone(self, recipe: Recipe, classes: int, **options: Any) -> CapsNet:
        network, vocabulary = load_encoder(recipe.model.backbone)
        contract = InputContract((), None, kind=self.kind, vocabulary=vocabulary)
        length = min(self._length_for(contract), network.max_sequence_length)
        options |= _reader(contract).model_input((length, 1))
        backbone = encoder_backbone(network, length)
        model = CapsNet(num_classes=classes, backbone=backbone, **{"decoder": False, **options})
        model.contract = model.contract.reading_as(contract)
        return model

    def choose(self, request: Request, base: CapsNet | None) -> tuple[Recipe, InputContract]:
        chosen = request.recipe.model
        name = chosen.preset or ("own" if chosen.model else self.kind)
        name = "encoder" if chosen.backbone else name
        if name not in (self.kind, "own", "encoder") or (base and base.contract.kind != self.kind):
            raise UserError(
                f"{chosen.source} does not suit {self.noun}s. Use `preset={self.kind}`."
            )
        unused = ("image_size", "channels", "bit_depth", "crop", "window", "backbone_pixels")
        request.refuse(f"A {self.noun} does not take", *AUGMENTATIONS, *unused)
        if (
            chosen.no_decoder is False
            and not request.repeats
            or request.get("reconstruction_weight")
        ):
            raise UserError(f"No decoder reconstructs a {self.noun}. Drop its flags.")
        contract = self.contract_at_own_size(request.recipe.data)
        if base is None:
            contract = replace(contract, shape=(self._length_for(contract), 1))
        else:
            shape = (*base.contract.shape, 1)
            contract = replace(contract, shape=shape, vocabulary=base.contract.vocabulary)
        preset = replace(request.base or RECIPES[name], augment=AugmentRecipe(shift=0))
        return preset.replace(preset=name), contract

    def contract_at_own_size(self, selection: DataRecipe) -> InputContract:
        headings = tuple(filter(None, self.manifest.shared("columns").split(";")))
        nothing = (PADDING, UNKNOWN)
        return InputContract(
            (None, 1), None, kind=self.kind, channel_names=headings, vocabulary=nothing
        )

    def learned(self, contract: InputContract) -> InputContract:
        if len(contract.vocabulary) > 2:
            return contract
        tokens = self._vocabulary(self.texts[self.manifest["split"] == "train"])
        if not tokens:
            raise UserError(f"No token occurs twice in the training {self.noun}s. Add more.")
        return replace(contract, vocabulary=(PADDING, UNKNOWN, *tokens))

    def _vocabulary(self, trained_on: np.ndarray) -> list[str]:
        """Return the commonest words. One that occurs once could teach only its own sample."""
        counts: Counter[str] = Counter()
        for block in _in_blocks(trained_on):
            words, _, times = tf.unique_with_counts(self._reader.tokens(block).values)
            for word, count in zip(words.numpy(), times.numpy().tolist(), strict=True):
                counts[clean_name(word.decode())] += count
        ranked = sorted(counts, key=lambda word: (-counts[word], word))
        return [word for word in ranked[:_MOST_WORDS] if counts[word] > 1]

    def require_suited(self, contract: InputContract) -> None:
        if contract.kind != self.kind:
            raise UserError(f"The model does not take {self.noun}s.")

    def blocks(self, contract: InputContract) -> Iterator[Reader]:
        return (partial(Block, block) for block in _in_blocks(self.texts))

    def marks(self, block: Block) -> Marks:
        tokens = self._reader.tokens(list(map(clean_name, block.pixels)))
        contents = tf.strings.reduce_join(tokens, axis=1, separator=" ").numpy().tolist()
        return near_texts.marks_of(contents, self._shingles(tokens, contents))

    def _shingles(self, tokens: Any, contents: Sequence[bytes]) -> list[np.ndarray]:
        hashes = tf.strings.to_hash_bucket_fast(tokens.values, 2**62).numpy()
        return [near_texts.shingles(x, 2) for x in np.split(hashes, tokens.row_splits[1:-1])]

    def traces(self, block: Block, marks: Marks) -> list[Trace]:
        return [Trace((), np.zeros(1))] * len(block.pixels)

    def near_duplicates(self, marks: Marks, labels: np.ndarray | None = None) -> np.ndarray:
        """Whatever their labels are: a homologue of another class gives a test away too."""
        return near_texts.near_pairs(marks, self.overlap)

    def notes(self, contract: InputContract) -> list[str]:
        notes = [f"The vocabulary has {len(contract.vocabulary):,} tokens."]
        limit = contract.shape[0] or 0
        if cut := np.sum(self._lengths(contract) > limit):
            size = self._reader.describe_size([limit])
            notes.append(f"The model reads the first {size} of each. {cut:,} are longer.")
        return notes

    @staticmethod
    def texts_in_files(files: Sequence[str], contract: InputContract) -> list[tuple[str, str]]:
        return [each for file in files for each in texts.new_texts(Path(file), contract)]

    @staticmethod
    def batches_of_files(
        files: Sequence[str], contract: InputContract
    ) -> Iterator[tuple[list[str], np.ndarray]]:
        named: list[tuple[str, str]] = []
        problems = []
        for file in files:
            try:
                named += texts.new_texts(Path(file), contract)
            except UserError as error:
                problems.append(str(error))
        return batches_of_texts(named, contract, problems)


class SequenceInputs(TextInputs):
    longest = 4096
    # Two sequences of DNA that agree in 90% of their bases share about this much.
    overlap = 0.2

    def on_backbone(self, recipe: Recipe, classes: int, **options: Any) -> CapsNet:
        raise UserError("A `backbone` reads images or prose, and not sequences. Drop it.")

    def _vocabulary(self, trained_on: np.ndarray) -> list[str]:
        return list(BASES if _is_dna("".join(trained_on[:1000]).encode()) else AMINO_ACIDS)

    def require_suited(self, contract: InputContract) -> None:
        super().require_suited(contract)
        if contract.vocabulary[2:] not in ((), tuple(self._vocabulary(self.texts))):
            raise UserError("Of the model and the data, one has DNA, and the other proteins.")

    def _shingles(self, tokens: Any, contents: Sequence[bytes]) -> list[np.ndarray]:
        """A run of DNA and its reverse complement are one shingle."""
        found = []
        for letters in (each.replace(b" ", b"") for each in contents):
            length = 10 if _is_dna(letters) else 5
            strands = [letters, letters[::-1].translate(bytes.maketrans(b"ACGT", b"TGCA"))]
            own, other = (near_texts.shingles(np.frombuffer(x, "uint8"), length) for x in strands)
            found.append(np.minimum(own, other[::-1]) if _is_dna(letters) else own)
        return found


def batches_of_texts(
    named: Sequence[tuple[str, str]], contract: InputContract, problems: Sequence[str] = ()
) -> Iterator[tuple[list[str], np.ndarray]]:
    """Yield the names and the inputs of new texts. Then raise for any that cannot be used."""
    reader = _reader(contract)
    limit = contract.shape[0] or 0
    unknown = contract.vocabulary.index(UNKNOWN)
    for block in _in_blocks(np.array([each for each in named if not _problem(*each)], object)):
        names, found = block.T
        if len(cut := names[_lengths(found, reader) > limit]):
            size = reader.describe_size([limit])
            log.warning(f"The model reads only the first {size} of {some(cut)}.")
        x = np.asarray(reader.encoded(found))
        if len(strange := names[2 * np.sum(x == unknown, axis=1) > np.count_nonzero(x, axis=1)]):
            log.warning(f"The model knows few of the {reader.unit}s in {some(strange)}.")
        yield list(names), x
    refuse_unusable([*problems, *filter(None, (_problem(*each) for each in named))])


def _is_dna(letters: bytes) -> bool:
    letters = letters.upper()
    return sum(map(letters.count, b"ACGTUN-")) >= 0.9 * len(letters)


def _reader(contract: InputContract) -> Texts:
    return TEXT_KINDS[contract.kind](contract)


def _lengths(found: np.ndarray, reader: Texts) -> np.ndarray:
    return np.concatenate([reader.numbers(block).row_lengths() for block in _in_blocks(found)])


def _in_blocks(found: np.ndarray) -> Iterator[np.ndarray]:
    return (found[start : start + _BLOCK] for start in range(0, len(found), _BLOCK))


def _problem(name: str, text: str | UserError) -> str:
    """Return why a text cannot be used, if it cannot."""
    if isinstance(text, UserError):
        return str(text)
    if len(text.encode()) > MAX_TEXT_BYTES:
        return f"{name} is over the limit of {MAX_TEXT_BYTES:,} bytes"
    return "" if text.strip() else f"{name} is empty"
