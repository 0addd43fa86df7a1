"""Bringing every picture to the model's size, once, before training starts."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf
from PIL import Image

from keras_capsnet.data.affine import Placed
from keras_capsnet.data.copies import Marks
from keras_capsnet.data.dataset import ROLES, Dataset
from keras_capsnet.data.fitting import as_inputs, as_measured, fit_picture
from keras_capsnet.data.masks.cases import Case, Cases, Patches, on_disk
from keras_capsnet.data.masks.source import IGNORED, MaskSource
from keras_capsnet.data.measured.decoding import fitted_blocks, measured_batches
from keras_capsnet.data.measured.source import Measurements, Recording, from_file
from keras_capsnet.data.multimnist import Pairs
from keras_capsnet.data.picture_files import Unreadable, read_picture
from keras_capsnet.data.pictures import Block, Pictures
from keras_capsnet.data.samples import Samples
from keras_capsnet.data.store import PictureStore
from keras_capsnet.errors import UserError, refuse_unless_skipped, refuse_unusable
from keras_capsnet.models.contract import Depth, InputContract
from keras_capsnet.recipe import AugmentRecipe, Recipe
from keras_capsnet.utils.aliases import Shape, Tensor
from keras_capsnet.utils.cores import single_threaded_blas, usable_cores
from keras_capsnet.utils.progress import progress_bar

Result = TypeVar("Result")

# Each thread holds one picture at full size, and more would wait for Python's lock.
_THREADS = min(usable_cores(), 8)
_BATCH = 128

# A call of TensorFlow costs as much as resizing a photo. So it gets this many, if they are small.
_BLOCKS_A_CALL, _VALUES_A_CALL = 16, 2**22


class Decoded(NamedTuple):
    """A data set's pictures, each in its row. One that is not readable is black."""

    samples: Samples
    marks: Marks
    is_readable: np.ndarray


def usual_size(dataset: Dataset, depth: Depth) -> Shape | None:
    """Return the median size of some samples, or `None` if they are unreadable."""
    rows = np.flatnonzero(dataset.given == "train")
    rows = rows if len(rows) else np.arange(len(dataset.labels))
    chosen = rows[np.unique(np.linspace(0, len(rows) - 1, 31).astype(int))]
    sizes = []
    for load in dataset.pictures.take(chosen).blocks(depth):
        with suppress(UserError):
            sizes += [picture.shape[:-1] for picture in load().pixels]
    return tuple(np.median(sizes, axis=0).astype(int).tolist()) if sizes else None


def decode(dataset: Dataset, contract: InputContract, skip_unreadable: bool = False) -> Decoded:
    """Fit every picture to the contract's `picture_shape`, and note how to recognise it."""
    if dataset.masks is not None:
        return _decode_cases(dataset, dataset.masks, contract, skip_unreadable)
    if contract.kind != "picture" or isinstance(dataset.pictures, Measurements):
        return _decode_measurements(dataset, contract)
    shape, store = contract.picture_shape, PictureStore(contract.picture_shape)
    marks, problems, is_readable = [], [], np.ones(len(dataset.labels), bool)

    def fitted_and_marked(blocks: list[Block]) -> list[tuple[np.ndarray, Marks]]:
        return list(
            zip(_fitted(blocks, contract), itertools.starmap(Marks.of, blocks), strict=True)
        )

    with progress_bar("Reading the pictures", len(dataset.labels), "picture") as bar:
        for found in _each_block(dataset.pictures, contract.depth, fitted_and_marked):
            if isinstance(found, Unreadable):
                problems.append(str(found))
                is_readable[store.shape[0]] = False
                found = (black := np.zeros((1, *shape), "uint8")), Marks.of(black)
            elif isinstance(found, UserError):
                raise found
            store.append(found[0])
            marks.append(found[1])
            bar.update(len(found[0]))
    refuse_unless_skipped(problems, skip_unreadable and bool(is_readable.any()))
    return Decoded(
        Samples(store, dataset.labels, None, dataset.origins), Marks.joined(marks), is_readable
    )


def _decode_measurements(dataset: Dataset, contract: InputContract) -> Decoded:
    if not isinstance(source := dataset.pictures, Measurements):
        raise UserError(
            f"The model takes {contract.kind} measurements, and these are plain pictures."
        )
    store, marks = PictureStore(contract.shape, "float32"), []
    with progress_bar("Reading the samples", len(dataset.labels), "sample") as bar:
        for stored, fitted in fitted_blocks(source, contract):
            store.append(fitted)
            marks.append(Marks.exact(stored))
            bar.update(len(stored))
    return Decoded(
        Samples(store, dataset.labels, None, dataset.origins),
        Marks.joined(marks),
        np.ones(store.shape[0], bool),
    )


def _decode_cases(
    dataset: Dataset, masks: MaskSource, contract: InputContract, skip_unreadable: bool
) -> Decoded:
    """Inputs with masks keep their size."""
    marks, problems, is_readable = [], [], np.ones(len(dataset.labels), bool)

    def one_by_one() -> Iterator[Block | UserError]:
        for block in _each_block(dataset.pictures, contract.depth, list, threads=1, at_once=1):
            if isinstance(block, UserError):
                yield block
            else:
                yield from (Block(picture[None], block.encoding) for picture in block.pixels)

    def case(row: int, block: Block | UserError) -> Case:
        name, mask = dataset.name_of(row), masks.classes(row, dataset.class_names)
        if not isinstance(block, UserError) and (size := block.pixels.shape[1:-1]) != mask.shape:
            block = Unreadable(
                f"{masks.loads[row][0]} has the size {mask.shape}, and {name} has {size}"
            )
        if isinstance(block, UserError):
            problems.append(str(block))
            is_readable[row], mask = False, np.full([1] * mask.ndim, IGNORED, "int16")
            block = Block(np.zeros((1, *mask.shape, contract.shape[-1] or 1), "uint8"))
        marks.append(Marks.of(*block) if contract.kind == "picture" else Marks.exact(block.pixels))
        bar.update()
        return Case(name, _at_own_size(block.pixels, contract, name), mask)

    with progress_bar("Reading the inputs", len(dataset.labels), "input") as bar:
        cases = on_disk(itertools.starmap(case, enumerate(one_by_one())))
    refuse_unless_skipped(problems, skip_unreadable and bool(is_readable.any()))
    return Decoded(
        Cases(cases, dataset.labels, None, dataset.origins), Marks.joined(marks), is_readable
    )


def whole_input(path: Path, contract: InputContract) -> np.ndarray:
    """Return a new file at its own size, for a segmenter."""
    if contract.kind == "picture":
        return _at_own_size(read_picture(path, contract.depth).pixels, contract, str(path))
    values = Recording.of(str(path), from_file(path, contract.kind)).values()
    return _at_own_size(values[None], contract, str(path))


def _at_own_size(x: np.ndarray, contract: InputContract, name: str) -> np.ndarray:
    """Return the one input in `x`. A grey picture stays grey, even among colour ones."""
    if contract.kind == "picture":
        is_too_colourful = (x.shape[-1], contract.shape[-1]) == (3, 1)
        return (
            np.asarray(Image.fromarray(x[0]).convert("L"))[..., None] if is_too_colourful else x[0]
        )
    if x.shape[-1] != contract.shape[-1]:
        raise UserError(f"{name} has {x.shape[-1]} channel(s), and not {contract.shape[-1]}.")
    return np.asarray(as_measured(x, replace(contract, varies=False))[0], "float32")


def for_data(contract: InputContract, pictures: Pictures, bits: int | None = None) -> InputContract:
    """Return a model's contract for data that may be stored in another way than its own was."""
    return replace(contract, depth=pictures.depth(contract.with_bit_depth(bits).depth))


def input_batches(
    pictures: Pictures, contract: InputContract
) -> Iterator[tuple[list[str], np.ndarray]]:
    """Yield the names of files and their inputs. Unusable ones raise an error after the others."""
    if contract.kind != "picture":
        yield from measured_batches(pictures.names, contract)
        return
    if not contract.takes_files:
        raise UserError(
            "Picture files need a model of grey or RGB pictures of one size, with a `value_range`. "
            f"This one takes {contract.shape}, in the range {contract.value_range}."
        )
    found = _each_block(pictures, contract.depth, partial(_fitted, contract=contract))
    results, problems = zip(pictures.names, found, strict=True), []
    while batch := list(itertools.islice(results, _BATCH)):
        problems += [str(each) for _, each in batch if isinstance(each, UserError)]
        if good := [(name, each) for name, each in batch if not isinstance(each, UserError)]:
            names, pixels = zip(*good, strict=True)
            yield list(names), np.asarray(as_inputs(np.concatenate(pixels), contract))
    refuse_unusable(problems)


def _each_block(
    pictures: Pictures,
    depth: Depth,
    work: Callable[[list[Block]], list[Result]],
    threads: int = _THREADS,
    at_once: int = _BLOCKS_A_CALL,
) -> Iterator[Result | UserError]:
    """Yield in order what `work` makes of each block, or why a picture cannot be read."""

    def attempt(loads: list[Callable[[], Block]]) -> list[Result | UserError]:
        found: list[Result | UserError] = []
        waiting: list[Block] = []
        for load in loads:
            errors = []
            try:
                waiting.append(load())
            except UserError as error:
                errors.append(error)
            if errors or sum(block.pixels.size for block in waiting) > _VALUES_A_CALL:
                found += [*work(waiting), *errors]
                waiting = []
        return [*found, *work(waiting)]

    loads = pictures.blocks(depth)
    pending: deque[Future[list[Result | UserError]]] = deque()
    with single_threaded_blas(), ThreadPoolExecutor(threads) as pool:
        while some := list(itertools.islice(loads, at_once)):
            pending.append(pool.submit(attempt, some))
            if len(pending) > 2 * threads:
                yield from pending.popleft().result()
        for each in pending:
            yield from each.result()


def _fitted(blocks: list[Block], contract: InputContract) -> list[np.ndarray]:
    """Return each block's pixels in the contract's `picture_shape`."""
    found = [_as_they_are(block.pixels, contract) for block in blocks]
    others = [block.pixels for block, x in zip(blocks, found, strict=True) if x is None]
    fitted = iter(_resized(others, contract) if others else ())
    return [next(fitted) if x is None else x for x in found]


def _as_they_are(pixels: np.ndarray, contract: InputContract) -> np.ndarray | None:
    """Return pixels that need no resizing in the contract's channels, and `None` for others."""
    shape = contract.picture_shape
    if pixels.shape[1:] == shape and not contract.ink_side:
        return pixels
    if (*pixels.shape[1:], 3) == (*shape[:2], 1, shape[2]) and not contract.ink_side:
        return np.repeat(pixels, 3, axis=-1)
    if len(shape) != 3 or None in shape or {shape[-1], pixels.shape[-1]} - {1, 3}:
        raise UserError(f"Only grey and RGB pictures can be fitted to a model's input {shape}.")
    return None


def _resized(arrays: list[np.ndarray], contract: InputContract) -> list[np.ndarray]:
    counts = [len(each) for each in arrays]
    shapes = np.repeat([each.shape[1:] for each in arrays], counts, axis=0).astype("int64")
    values = np.concatenate(arrays, axis=None) if len(arrays) > 1 else arrays[0].ravel()
    return np.split(np.asarray(_fitting(contract)(values, shapes)), np.cumsum(counts)[:-1])


@lru_cache(16)
def _fitting(contract: InputContract) -> Any:
    """Return a function of pictures that lie end to end, and of their shapes."""

    def fit_all(values: Tensor, shapes: Tensor) -> Tensor:
        def fit(number: Tensor) -> Tensor:
            own = tf.slice(values, [starts[number]], [sizes[number]])
            return fit_picture(tf.reshape(own, shapes[number]), contract)

        with tf.device("CPU"):
            sizes = tf.reduce_prod(shapes, axis=1)
            starts = tf.cumsum(sizes, exclusive=True)
            return tf.map_fn(fit, tf.range(tf.size(sizes)), fn_output_signature=tf.uint8)

    signature = [tf.TensorSpec([None], tf.uint8), tf.TensorSpec([None, 3], tf.int64)]
    return tf.function(fit_all, signature, autograph=False)


def staged(splits: Mapping[str, Samples], recipe: Recipe, classes: int) -> dict[str, Samples]:
    """Return the splits as the run's scene shows them. Held-out scenes ignore the run's seed."""

    def scene(name: str, samples: Samples) -> Samples:
        seed = recipe.schedule.seed if name == "train" else recipe.data.split_seed
        stream = (seed, 1 + ROLES.index(name), 1)
        if isinstance(samples, Cases):  # A test is on whole inputs.
            shape = (*recipe.data.image_size, recipe.data.channels)
            moves = recipe.augment if name == "train" else AugmentRecipe(shift=0)
            return samples if name == "test" else Patches(samples, shape, moves, stream)
        if not recipe.data.scene:
            return samples
        if recipe.data.scene == "placed":
            return Placed(samples, stream)
        copies = recipe.data.test_pairs if name == "test" else 1
        try:
            return Pairs(samples, classes, recipe.augment.shift, stream, copies)
        except ValueError as error:
            preset = recipe.model.preset
            raise UserError(f"The {name} split does not suit {preset}. {error}") from None

    return {name: scene(name, each) for name, each in splits.items()}
