"""What the trainer asks of a data set's inputs, whatever their kind."""

import itertools
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ClassVar, TypeVar

import numpy as np

from keras_capsnet.data.samples import Samples
from keras_capsnet.errors import UserError
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.models.contract import InputContract
from keras_capsnet.preprocessing import PREPROCESSORS
from keras_capsnet.preprocessing.depth import Block
from keras_capsnet.recipe.parts import DataRecipe, Recipe
from keras_capsnet.trainer.data.duplicates import Marks, near_duplicates
from keras_capsnet.trainer.data.manifest import Manifest, class_counts
from keras_capsnet.trainer.data.overlaps import Trace, traces_of
from keras_capsnet.trainer.request import Request
from keras_capsnet.utils.aliases import Shape
from keras_capsnet.utils.cores import single_threaded_blas, usable_cores

Result = TypeVar("Result")

#: Decodes one sample, or a few of one size. It may run in any thread.
Reader = Callable[[], Block]

# Each thread holds one image at full size, and more would wait for Python's lock.
_THREADS = min(usable_cores(), 8)

# A call of TensorFlow costs as much as resizing a photo. So it gets this many, if they are small.
_BLOCKS_A_CALL, _VALUES_A_CALL = 16, 2**22


class Inputs(ABC):
    """The inputs of a manifest's samples, as they are stored."""

    #: Whether several threads may read at once.
    reads_ahead: ClassVar[bool]
    #: Their black and white as a model gets them, or `None` if they keep their own scale.
    value_range: ClassVar[tuple[float, float] | None]
    #: Whether bfloat16's eight bits hold their values.
    fit_in_bfloat16: ClassVar[bool]
    #: Whether data sets of this kind often have only a few dozen samples.
    are_often_few: ClassVar[bool]
    #: Whether samples that are nearly equal count as a group, which a user may have parted.
    has_relatives: ClassVar[bool] = False
    #: The `kind` with which to read more data for a model of this kind, if not the model's own.
    kind_flag: ClassVar[str] = ""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.kind: str = manifest.shared("kind")
        self.noun = PREPROCESSORS[self.kind].noun

    @abstractmethod
    def survey(self, selection: DataRecipe) -> Manifest:
        """Return the manifest with all that must be known before splitting, such as windows."""

    @abstractmethod
    def identity(self) -> bytes:
        """Return bytes that change when samples are added, removed, replaced or reordered."""

    @abstractmethod
    def usual_size(self, contract: InputContract) -> Shape:
        """Return the median size of some samples, or nothing if they are unreadable."""

    @property
    def texts(self) -> np.ndarray:
        """Each sample as it was written, if it was."""
        return np.full(len(self.manifest), "", object)

    def on_backbone(self, recipe: Recipe, classes: int, **options: Any) -> CapsNet:
        """Return capsules on the recipe's pretrained network."""
        chosen = recipe.model
        size = recipe.data.image_size
        model = CapsNet.from_backbone(
            chosen.backbone, classes, size, chosen.backbone_pixels, **options
        )
        if recipe.data.channels not in (None, channels := model.input_shape[-1]):
            raise UserError(f"{chosen.backbone} takes {channels} channel(s): drop `channels`.")
        return model

    @abstractmethod
    def choose(self, request: Request, base: CapsNet | None) -> tuple[Recipe, InputContract]:
        """Return a classifier's preset, and its input. `base` is a model that it starts from."""

    @abstractmethod
    def contract_at_own_size(self, selection: DataRecipe) -> InputContract:
        """Return the input of a model that takes samples of any size."""

    def learned(self, contract: InputContract) -> InputContract:
        """Return the contract with what it takes from the training split, such as a vocabulary."""
        return contract

    def own_sizes(self) -> list[Shape]:
        """Return each sample's size in its file, if it may be resampled to a model's spacing."""
        return []

    def bit_depth(self, contract: InputContract) -> int:
        """Return the bits that count in each stored value."""
        return 32

    def contract_for(self, contract: InputContract, bit_depth: int | None) -> InputContract:
        """Return a trained model's contract for this data, which may be stored in another way."""
        return contract

    @abstractmethod
    def require_suited(self, contract: InputContract) -> None:
        """Raise if the samples cannot be made into such an input."""

    @abstractmethod
    def blocks(self, contract: InputContract) -> Iterator[Reader]:
        """Yield the samples' readers in turn. One that raises `UserError` stands for one sample."""

    @abstractmethod
    def marks(self, block: Block) -> Marks:
        """Return what the samples of a block are recognised by."""

    def traces(self, block: Block, marks: Marks) -> list[Trace]:
        """Return what tells whether they were cut from one recording or image."""
        return traces_of(block.pixels, marks)

    def near_duplicates(self, marks: Marks, labels: np.ndarray | None = None) -> np.ndarray:
        """Return pairs of rows, as (2, pairs), whose samples are nearly equal.

        If their `labels` differ, what parts them, however little, may be what the labels are about.
        """
        if labels is None:
            return near_duplicates(marks)
        pairs = near_duplicates(marks, np.median(class_counts(self.manifest.labels, 1)))
        return pairs[:, labels[pairs[0]] == labels[pairs[1]]]

    def finish(self, samples: Samples, request: Request) -> None:  # noqa: B027
        """Settle what only the decoded samples tell, and warn of any that teach little."""

    @abstractmethod
    def notes(self, contract: InputContract) -> list[str]:
        """Say what was done to the samples."""

    @staticmethod
    def texts_in_files(files: Sequence[str], contract: InputContract) -> list[tuple[str, str]]:
        """Return the names of new files' samples, and their texts, if they are written."""
        return []

    @staticmethod
    @abstractmethod
    def batches_of_files(
        files: Sequence[str], contract: InputContract
    ) -> Iterator[tuple[list[str], np.ndarray]]:
        """Yield the names of new files' samples, and their inputs.

        Unusable files raise an error after the others.
        """


def in_threads(
    readers: Iterator[Reader], work: Callable[[list[Block]], list[Result]], reads_ahead: bool = True
) -> Iterator[Result | UserError]:
    """Yield in order what `work` makes of each block, or why a block cannot be read."""
    if not reads_ahead:
        yield from (_read_and_work([read], work)[0] for read in readers)
        return
    pending: deque[Future[list[Result | UserError]]] = deque()
    pool = ThreadPoolExecutor(_THREADS)
    try:
        with single_threaded_blas():
            while chunk := list(itertools.islice(readers, _BLOCKS_A_CALL)):
                pending.append(pool.submit(_read_and_work, chunk, work))
                if len(pending) > 2 * _THREADS:
                    yield from pending.popleft().result()
            for future in pending:
                yield from future.result()
    finally:  # After Ctrl-C or an error, the rest is not read.
        pool.shutdown(cancel_futures=True)


def _read_and_work(
    readers: list[Reader], work: Callable[[list[Block]], list[Result]]
) -> list[Result | UserError]:
    results: list[Result | UserError] = []
    waiting: list[Block] = []
    for read in readers:
        errors = []
        try:
            waiting.append(read())
        except UserError as error:
            errors.append(error)
        if errors or sum(block.pixels.size for block in waiting) > _VALUES_A_CALL:
            results += [*work(waiting), *errors]
            waiting = []
    return [*results, *work(waiting)]
