"""Reading a data set of TensorFlow Datasets."""

import contextlib
import difflib
import sys
from collections.abc import Callable, Iterator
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
from keras_capsnet.trainer.data.manifest import Manifest, place_names, table_of
from keras_capsnet.trainer.data.sources.names import SPLIT_NAMES

_CONNECT_SECONDS = 10


def read(name: str, data_dir: str) -> Manifest:
    """Read an image-classification data set by name, and download it first if need be."""
    builder = _prepared(name, data_dir)
    image_key, label_key = _keys(builder.info)
    numbers = _feature(builder, label_key, decoders={image_key: tfds.decode.SkipDecoding()})
    labels = np.concatenate(list(numbers.batch(4096).as_numpy_iterator()))
    splits = _splits(builder)
    names = builder.info.features[label_key].names
    counts = [builder.info.splits[split].num_examples for split in splits]
    given = np.repeat([SPLIT_NAMES[split] for split in splits], counts).tolist()
    # Competitions hide their test labels as -1, and some sets declare more classes than they have.
    columns = {
        "file": name,
        "catalog": name,
        "row": np.arange(len(labels)),
        "name": place_names(given),
        "label": [(names[label],) if label >= 0 else () for label in labels.tolist()],
        "given": given,
        "left_out": np.where(labels < 0, "unlabelled", ""),
    }
    classes = [names[label] for label in np.unique(labels[labels >= 0])]
    root = Path(builder.data_dir_root)
    layout = "TensorFlow Datasets"
    return Manifest(table_of(columns), root, classes, False, layout, cache={name: builder})


class CatalogImages:
    """The images of a manifest's samples. Their rows count through all splits."""

    def __init__(self, manifest: Manifest) -> None:
        name = manifest.table["catalog"].iloc[0]
        self._rows = manifest["row"]
        if name not in manifest.cache:
            # A manifest from another machine gets this one's usual folder.
            is_here = manifest.root.is_absolute() and manifest.root.is_dir()
            data_dir = str(manifest.root) if is_here else ""
            manifest.cache[name] = _prepared(name, data_dir)
        self._builder = manifest.cache[name]
        self._key, _ = _keys(self._builder.info)
        self.channels = self._builder.info.features[self._key].shape[-1]
        self._is_transposed = self._builder.name == "emnist"

    def depth(self, known: Depth | None) -> Depth:
        return known or Depth()

    def blocks(self, depth: Depth) -> Iterator[Callable[[], Block]]:
        stream = _feature(self._builder, self._key)
        is_wanted = np.bincount(self._rows) > 0
        if len(is_wanted) > len(stream):
            raise UserError(f"{self._builder.name} lacks rows that the manifest names.")
        pairs = tf.data.Dataset.zip(stream, tf.data.Dataset.from_tensor_slices(is_wanted))
        stream = pairs.filter(lambda _, keep: keep).map(lambda image, _: image)
        if self._is_transposed:
            stream = stream.map(lambda image: tf.transpose(image, (1, 0, 2)))
        if (np.diff(self._rows) > 0).all():
            size = 1 if None in stream.element_spec.shape else 32
            return (partial(Block, pixels) for pixels in stream.batch(size).as_numpy_iterator())
        # The catalog is read from its start, so any other order needs all the images in memory.
        images = dict(zip(np.unique(self._rows), stream.as_numpy_iterator(), strict=True))
        return (partial(Block, images[row][None]) for row in self._rows)

    def identity(self) -> bytes:
        return b"emnist, upright" if self._is_transposed else str(self._builder.name).encode()


def _prepared(name: str, data_dir: str) -> Any:
    _compat.disable_tfds_bucket()
    builder = _builder(name, data_dir)
    _keys(builder.info)  # Nothing is downloaded that could not be used.
    if not builder.is_prepared():
        _download(builder)
    return builder


def _splits(builder: Any) -> list[str]:
    found = sorted(builder.info.splits.keys() & SPLIT_NAMES.keys(), key=SPLIT_NAMES.__getitem__)
    if not found:
        raise UserError(f"{builder.name} has no train or test split: {some(builder.info.splits)}")
    return found


def _feature(builder: Any, key: str, **options: Any) -> Any:
    """Return a stream of one feature of all samples, split by split."""
    config = tfds.ReadConfig(try_autocache=False)
    splits = builder.as_dataset(split=_splits(builder), read_config=config, **options)
    return reduce(tf.data.Dataset.concatenate, splits).map(lambda sample: sample[key])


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
    """Return the names of the image and of its class."""

    def first(kind: type) -> str | None:
        features = info.features if isinstance(info.features, tfds.features.FeaturesDict) else {}
        keys = [*(info.supervised_keys or ()), "image", "label"]
        usable = (k for k in keys if isinstance(k, str) and k in features)
        return next((k for k in usable if isinstance(features[k], kind)), None)

    image = first(tfds.features.Image)
    label = first(tfds.features.ClassLabel)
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
