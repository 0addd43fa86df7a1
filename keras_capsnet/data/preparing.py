"""Bringing every picture to the model's size, once, before training starts."""

import logging
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from keras_capsnet.aliases import Shape, Tensor
from keras_capsnet.data.affine import Placed
from keras_capsnet.data.batches import without_autotuning
from keras_capsnet.data.dataset import Pictures, Split
from keras_capsnet.data.multimnist import Pairs
from keras_capsnet.data.picture_files import DECODING_THREADS
from keras_capsnet.data.pictures import fit_picture
from keras_capsnet.data.readers.arrays import PictureArray
from keras_capsnet.data.samples import Samples
from keras_capsnet.data.store import PictureStore
from keras_capsnet.errors import UserError, some
from keras_capsnet.ops.device import as_written
from keras_capsnet.progress import progress_bar
from keras_capsnet.settings import DataSettings

log = logging.getLogger(__name__)


def usual_size(split: Split) -> tuple[int, int] | None:
    """Return the median height and width of some pictures, or `None` if they are unreadable."""
    rows = np.unique(np.linspace(0, len(split.labels) - 1, 31).astype(int))
    problems: dict[int, str] = {}
    found = [tuple(picture.shape[:2]) for picture in split.pictures.take(rows).stream(problems)]
    sizes = [size for row, size in enumerate(found) if row not in problems]
    if not sizes:
        return None
    height, width = map(int, np.median(sizes, axis=0))
    return height, width


def fitted_batches(
    pictures: Pictures,
    shape: Shape,
    problems: dict[int, str],
    fit: Callable[[Tensor, Shape], Tensor] = fit_picture,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the positions and the pixels of the readable pictures, a batch at a time."""
    if len(shape) != 3 or None in shape or {shape[-1], pictures.channels} - {1, 3, None}:
        raise UserError(f"Only grey and RGB pictures can be fitted to a model's input {shape}.")
    stream = pictures.stream(problems).map(as_written(lambda x: fit(x, shape)), DECODING_THREADS)
    for rows, pixels in without_autotuning(stream).enumerate().batch(128).as_numpy_iterator():
        readable = np.array([row not in problems for row in rows.tolist()])
        yield rows[readable], pixels[readable]


def prepare(
    splits: Mapping[str, Split], size: Shape, channels: int | None, skip_unreadable: bool = False
) -> dict[str, Samples]:
    """Decode and resize every split. Without `channels`, files that are all grey get one."""
    channels = channels or next(iter(splits.values())).pictures.channels
    shape = (*size, channels or 3)
    prepared, stores = {}, []
    unreadable: list[str] = []
    for name, split in splits.items():
        if isinstance(split.pictures, PictureArray) and split.pictures.pixels.shape[1:] == shape:
            prepared[name] = Samples(split.pictures.pixels, split.labels, split.groups)
            continue
        problems: dict[int, str] = {}
        stores.append(PictureStore(shape))
        with progress_bar(f"Reading the {name} split", len(split.labels), "picture") as bar:
            for rows, pixels in fitted_batches(split.pictures, shape, problems):
                stores[-1].append(pixels)
                bar.update(len(rows))
        kept = split.take(np.delete(np.arange(len(split.labels)), list(problems)))
        prepared[name] = Samples(stores[-1], kept.labels, kept.groups)
        prepared[name].files = getattr(kept.pictures, "names", ())
        unreadable += problems.values()

    if unreadable:
        listed = "These files cannot be read:\n  " + some(sorted(unreadable), 20, "\n  ")
        if not skip_unreadable or not all(prepared.values()):
            raise UserError(f"{listed}\nReplace them, or leave them out with `skip_unreadable`.")
        log.warning(f"{listed}\nThey are left out.")
    if channels is None and all(store.is_grey for store in stores):
        for store in stores:
            store.keep_one_channel()
    return prepared


def staged(
    decoded: Mapping[str, Samples], settings: DataSettings, classes: int
) -> dict[str, Samples]:
    """Return the splits as the run's scene shows them. Held-out scenes ignore the run's seed."""

    def scene(name: str, samples: Samples) -> Samples:
        seed = settings.seed if name == "train" else settings.split_seed
        stream = (seed, 1 + ("train", "validation", "test").index(name), 1)
        if settings.scene == "placed":
            return Placed(samples, stream)
        copies = settings.test_pairs if name == "test" else 1
        try:
            return Pairs(samples, classes, settings.shift, stream, copies)
        except ValueError as error:
            raise UserError(f"The {name} split does not suit {settings.preset}. {error}") from None

    return {name: scene(name, each) if settings.scene else each for name, each in decoded.items()}
