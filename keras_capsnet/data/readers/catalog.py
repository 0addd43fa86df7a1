"""Reading a data set of TensorFlow Datasets."""

import contextlib
import difflib
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import requests
import tensorflow as tf
import tensorflow_datasets as tfds

from keras_capsnet import _compat
from keras_capsnet.data.dataset import SPLIT_NAMES, Dataset, Split
from keras_capsnet.errors import UserError, some

_CONNECT_SECONDS = 10


@dataclass
class _CatalogPictures:
    dataset: Any
    channels: int | None
    name: str

    def take(self, rows: np.ndarray) -> "_CatalogPictures":
        wanted = tf.data.Dataset.from_tensor_slices(np.bincount(rows) > 0)
        pairs = tf.data.Dataset.zip(self.dataset, wanted).filter(lambda _, keep: keep)
        return _CatalogPictures(pairs.map(lambda image, _: image), self.channels, self.name)

    def then(self, other: "_CatalogPictures") -> "_CatalogPictures":
        return _CatalogPictures(self.dataset.concatenate(other.dataset), self.channels, self.name)

    def stream(self, problems: dict[int, str]) -> Any:
        return self.dataset

    def identity(self) -> bytes:
        return self.name.encode()


def read_catalog(name: str, data_dir: str) -> Dataset:
    """Read an image-classification data set by name, and download it first if need be."""
    _compat.disable_tfds_bucket()
    builder = _builder(name, data_dir)
    image_key, label_key = _keys(builder.info)
    if not builder.is_prepared():
        _download(builder)

    features, splits = builder.info.features, {}
    for own_name in builder.info.splits:
        if own_name not in SPLIT_NAMES:
            continue
        options = {"split": own_name, "read_config": tfds.ReadConfig(try_autocache=False)}
        encoded = builder.as_dataset(decoders={image_key: tfds.decode.SkipDecoding()}, **options)
        batches = encoded.map(lambda sample: sample[label_key]).batch(4096).as_numpy_iterator()
        labels = np.concatenate(list(batches)).astype("int32")
        if labels.min() >= 0:  # Competitions hide their test labels as -1.
            images = builder.as_dataset(**options).map(lambda sample: sample[image_key])
            pictures = _CatalogPictures(images, features[image_key].shape[-1], builder.name)
            if builder.name == "emnist":  # It stores its pictures transposed.
                upright = images.map(lambda image: tf.transpose(image, (1, 0, 2)))
                pictures = _CatalogPictures(upright, 1, "emnist, upright")
            splits[SPLIT_NAMES[own_name]] = Split(pictures, labels)
    if not splits:
        raise UserError(f"{name} has no labelled train or test split: {some(builder.info.splits)}")
    names = list(features[label_key].names)
    used = np.unique(np.concatenate([split.labels for split in splits.values()]))
    dataset = Dataset(splits, names)  # Some declare more classes than they have.
    return dataset if len(used) == len(names) else dataset.with_classes([names[i] for i in used])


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
