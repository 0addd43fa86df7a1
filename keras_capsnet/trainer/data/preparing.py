"""Bringing every picture to the model's size, once, before training starts."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from keras_capsnet.data.affine import Placed
from keras_capsnet.data.multimnist import Pairs
from keras_capsnet.data.samples import Samples
from keras_capsnet.errors import UserError, refuse_unless_skipped, refuse_unusable
from keras_capsnet.models.contract import Depth, InputContract
from keras_capsnet.preprocessing import preprocessor_for
from keras_capsnet.preprocessing.depth import Block
from keras_capsnet.preprocessing.fitting import as_inputs
from keras_capsnet.preprocessing.formats.images import Unreadable
from keras_capsnet.recipe import AugmentRecipe, Recipe
from keras_capsnet.trainer.data.dataset import ROLES, Dataset
from keras_capsnet.trainer.data.duplicates import Marks
from keras_capsnet.trainer.data.masks.cases import Case, Cases, Patches, on_disk
from keras_capsnet.trainer.data.masks.source import IGNORED, MaskSource
from keras_capsnet.trainer.data.measured.decoding import fitted_blocks, measured_batches
from keras_capsnet.trainer.data.measured.source import Measurements
from keras_capsnet.trainer.data.pictures import Pictures
from keras_capsnet.trainer.data.store import PictureStore
from keras_capsnet.utils.aliases import Shape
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
            zip(
                preprocessor_for(contract).fit(blocks),
                itertools.starmap(Marks.of, blocks),
                strict=True,
            )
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
        return Case(name, preprocessor_for(contract).fit([block])[0][0], mask)

    with progress_bar("Reading the inputs", len(dataset.labels), "input") as bar:
        cases = on_disk(itertools.starmap(case, enumerate(one_by_one())))
    refuse_unless_skipped(problems, skip_unreadable and bool(is_readable.any()))
    return Decoded(
        Cases(cases, dataset.labels, None, dataset.origins), Marks.joined(marks), is_readable
    )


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
    found = _each_block(pictures, contract.depth, preprocessor_for(contract).fit)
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
