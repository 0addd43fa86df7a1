"""A frozen backbone's features: computed once, kept on disk, and read a batch at a time."""

import logging
import math
import time
import zlib
from contextlib import suppress
from functools import reduce
from pathlib import Path

import keras
import numpy as np

from keras_capsnet.data.samples import Samples
from keras_capsnet.errors import UserError
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.models.head import feature_extractor
from keras_capsnet.preprocessing import preprocessor_for
from keras_capsnet.trainer.data.batches import Batches
from keras_capsnet.utils.progress import progress_bar

log = logging.getLogger(__name__)

_BATCH = 16


def frozen_features(model: Classifier, samples: Samples, folder: Path) -> Samples:
    """Return the samples' features, with their labels. What `folder` holds is not redone."""
    extractor = feature_extractor(model)
    folder.mkdir(parents=True, exist_ok=True)
    _complete(path := folder / "samples.f32", extractor, Batches.for_model(model, samples, _BATCH))
    shape = (len(samples), extractor.output_shape[-1])
    return Samples(np.memmap(path, "<f4", "r", shape=shape), samples.labels)


def _complete(path: Path, extractor: keras.Model, batches: Batches) -> None:
    """Compute the features from the first one on that is missing, damaged or of another network."""
    count = len(batches.samples)
    row_bytes = 4 * extractor.output_shape[-1]
    network = reduce(lambda crc, w: zlib.crc32(w.tobytes(), crc), extractor.get_weights(), 0)
    keys = [zlib.crc32(digest.tobytes(), network) for digest in batches.samples.digests()]

    def checksum(row: int, vector: bytes) -> bytes:
        return zlib.crc32(vector, keys[row]).to_bytes(4, "little")

    with path.open("a+b") as output, path.with_suffix(".crc").open("a+b") as sums:
        output.seek(0)
        sums.seek(0)
        bad = (i for i in range(count) if checksum(i, output.read(row_bytes)) != sums.read(4))
        if (done := next(bad, count)) == count:
            return
        done -= done % _BATCH  # The batches are then those of an unbroken run.
        output.truncate(done * row_bytes)
        sums.truncate(done * 4)
        start = time.monotonic()
        with progress_bar("Computing features", count, "sample", done) as bar:
            for images, _ in batches.in_order(np.arange(done, count)):
                vectors = np.asarray(extractor.predict_on_batch(images), "<f4")
                if not np.isfinite(vectors).all():
                    raise UserError(
                        "The backbone's features are not finite. Check `backbone_pixels`."
                    )
                output.write(vectors.tobytes())
                sums.writelines(checksum(done + i, x.tobytes()) for i, x in enumerate(vectors))
                done += len(vectors)
                bar.update(len(vectors))
    path.with_name("seconds.txt").write_text(
        f"{seconds_spent(path.parent) + time.monotonic() - start:.1f}"
    )
    log.info(f"Computed the features of {count:,} {preprocessor_for(batches.contract).noun}s.")


def seconds_spent(folder: Path) -> float:
    """Return how long the features in `folder` took."""
    with suppress(OSError, ValueError):
        return float((folder / "seconds.txt").read_text())
    return 0.0


def moments(features: Samples) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's mean and variance."""
    total = squares = np.zeros(features.sample_shape)
    for rows in np.array_split(np.arange(len(features)), math.ceil(len(features) / 1024)):
        vectors = features.read(rows)[0].astype("float64")
        total, squares = total + vectors.sum(axis=0), squares + (vectors**2).sum(axis=0)
    mean = total / len(features)
    return mean, np.maximum(squares / len(features) - mean**2, 0)
