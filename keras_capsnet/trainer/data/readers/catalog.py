"""Reading a data set of TensorFlow Datasets."""

import contextlib
import difflib
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
import requests
import tensorflow as tf
import tensorflow_datasets as tfds

from keras_capsnet import _compat
from keras_capsnet.errors import UserError, some
from keras_capsnet.models.contract import Depth
from keras_capsnet.preprocessing.depth import Block
from keras_capsnet.trainer.data.dataset import Dataset
from keras_capsnet.trainer.data.names import SPLIT_NAMES

_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class _CatalogPictures:
    stream: Any
    channels: int | None
    name: str
    names: Sequence[str] = ()

    def take(self, rows: np.ndarray) -> "_CatalogPictures":
        wanted = tf.data.Dataset.from_tensor_slices(np.bincount(rows) > 0)
        pairs = tf.data.Dataset.zip(self.stream, wanted).filter(lambda _, keep: keep)
        return replace(self, stream=pairs.map(lambda image, _: image))

    def depth(self, known: Depth | None) -> Depth:
        return known or Depth()

    def blocks(self, depth: Depth) -> Iterator[Callable[[], Block]]:
        size = 1 if None in self.stream.element_spec.shape else 32
        return (partial(Block, pixels) for pixels in self.stream.batch(size).as_numpy_iterator())

    def identity(self) -> bytes:
        return self.name.encode()


def read_catalog(name: str, data_dir: str) -> Dataset:
    """Read an image-classification data set by name, and download it first if need be."""
    _compat.disable_tfds_bucket()
    builder = _builder(name, data_dir)
    image_key, label_key = _keys(builder.info)
    if not builder.is_prepared():
        _download(builder)

    own = sorted(builder.info.splits.keys() & SPLIT_NAMES.keys(), key=SPLIT_NAMES.__getitem__)
    if not own:
        raise UserError(f"{name} has no train or test split: {some(builder.info.splits)}")

    def column(key: str, **options: Any) -> Any:
        config = tfds.ReadConfig(try_autocache=False)
        splits = builder.as_dataset(split=own, read_config=config, **options)
        return reduce(tf.data.Dataset.concatenate, splits).map(lambda sample: sample[key])

    numbers = column(label_key, decoders={image_key: tfds.decode.SkipDecoding()}).batch(4096)
    labels = np.concatenate(list(numbers.as_numpy_iterator())).astype("int32")
    features, counts = builder.info.features, [builder.info.splits[s].num_examples for s in own]
    pictures = _CatalogPictures(column(image_key), features[image_key].shape[-1], builder.name)
    if builder.name == "emnist":  # It stores its pictures transposed.
        upright = pictures.stream.map(lambda image: tf.transpose(image, (1, 0, 2)))
        pictures = _CatalogPictures(upright, 1, "emnist, upright")
    given, names = np.repeat([SPLIT_NAMES[s] for s in own], counts), features[label_key].names
    dataset = Dataset(pictures, labels, list(names), given, np.full(len(labels), ""))
    # Competitions hide their test labels as -1, and some sets declare more classes than they have.
    dataset = dataset.take(np.flatnonzero(labels >= 0)).counting(unlabelled=int(sum(labels < 0)))
    return dataset.with_classes([names[i] for i in np.unique(dataset.labels)])


def require_downloaded(name: str, data_dir: str) -> None:
    """Raise if reading a data set, which the user has not asked for by name, would download it."""
    _compat.disable_tfds_bucket()
    if not _builder(name, data_dir).is_prepared():
        raise UserError(
            f"The run's data is not on this machine. To download it, pass `dataset={name}`."
        )


def _builder(name: str, data_dir: str) -> Any:
    known = tfds.list_builders(with_community_datasets=False)
    base = name.split(":")[0].split("/")[0]
    if base not in known:
        close = difflib.get_close_matches(base, [*known, "mnist-sample"], 1, cutoff=0.75)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise UserError(f"{name!r} is not a file, a folder or a TensorFlow data set.{hint}")
    try:
        return tfds.builder(name, data_dir=data_dir or None)
    except (ValueError, AssertionError, ImportError) as error:
        raise UserError(f"Cannot open the data set {name!r}: {error}") from None


def _keys(info: Any) -> tuple[str, str]:
    """Return the names of the picture and of its class."""

    def first(kind: type) -> str | None:
        features = info.features if isinstance(info.features, tfds.features.FeaturesDict) else {}
        keys = [*(info.supervised_keys or ()), "image", "label"]
        usable = (k for k in keys if isinstance(k, str) and k in features)
        return next((k for k in usable if isinstance(features[k], kind)), None)

    image, label = first(tfds.features.Image), first(tfds.features.ClassLabel)
    if image is None or label is None or info.features[image].np_dtype != np.uint8:
        raise UserError(f"{info.name} is not a data set of 8-bit images with one class each.")
    return image, label


def _download(builder: Any) -> None:
    manual = Path(builder.data_dir_root) / "downloads" / "manual"
    urls = {info.filename or url: url for url, info in (builder.url_infos or {}).items()}
    absent = [url for name, url in urls.items() if not (manual / name).exists()]
    try:
        if absent and len(absent) == len(urls):
            _require_connection(absent[0])
        with contextlib.redirect_stdout(sys.stderr):
            config = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(download_config=config)
    except Exception as error:  # Each data set brings its own code, and its own errors.
        files = some(urls.values(), separator="\n  ")
        raise UserError(
            f"Could not download and prepare {builder.name}: {error}\nTo work offline, put its "
            f"original files in {manual} and run this again:\n  {files}"
        ) from None


def _require_connection(url: str) -> None:
    """Fail within seconds behind a firewall, where TFDS would wait without end."""
    requests.head(url, timeout=_CONNECT_SECONDS).close()  # TFDS downloads with `requests` too.
