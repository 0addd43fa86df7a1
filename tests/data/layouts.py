"""Small data sets, laid out as people download them.

Each image has a bright band whose height tells its class, so a misreading shows in the pixels.
"""

import gzip
import shutil
from collections import namedtuple

import numpy as np
import scipy.io
from PIL import Image

from keras_capsnet.models.contract import InputContract
from keras_capsnet.trainer.data.loader import load
from keras_capsnet.trainer.data.sources import stored_images
from keras_capsnet.trainer.opening import open_dataset
from keras_capsnet.trainer.request import Request

NAMES = ["cat", "dog", "fox"]
Row = namedtuple("Row", "id name c i")
ROWS = [Row(f"p{10 * c + i}", name, c, i) for c, name in enumerate(NAMES) for i in range(10)]


def opened(path, **flags):
    return open_dataset(Request(dataset=path, **flags).recipe.data)


def by_split(manifest):
    """Return the samples of each split that the data came with."""
    return {split: manifest.only(manifest["given"] == split) for split in set(manifest["given"])}


def pixels_of(manifest, size, **options):
    """Return all images of a manifest, decoded at `size`."""
    images = stored_images(manifest)
    contract = InputContract((*size, images.channels or 3), depth=images.depth(None))
    samples = load(manifest, contract, **options).samples
    return samples.read(np.arange(len(samples)))[0]


def hot(row, separator=",", no="0", yes="1"):
    return separator.join(yes if row.c == c else no for c in range(3))


def third(row, names=("train", "valid", "test")):
    return names[(row.i >= 6) + (row.i >= 8)]


class Writer:
    """Writes into `root`. Its methods return what they wrote, to be given as the data set."""

    def __init__(self, root):
        self.root, self.rng = root, np.random.default_rng(0)
        self.y = np.array([row.c for row in ROWS])

    def picture(self, c, side=12):
        pixels = self.rng.integers(0, 30, (side, side), "uint8")
        pixels[c * side // 3 : (c + 1) * side // 3] += 225
        return pixels

    def x(self, side=12):
        return np.stack([self.picture(c, side) for c in self.y])

    def rgb(self, side=12):
        return np.stack([self.x(side), self.x(side) // 2, self.x(side) // 4], -1)

    def path(self, name):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        return self.root / name

    def pictures(self, *patterns, change=lambda pixels: pixels):
        for pattern in patterns:
            for row in ROWS:
                name = pattern.format(**row._asdict(), third=third(row), half=row.i % 2 + 1)
                Image.fromarray(change(self.picture(row.c))).save(self.path(name))
        return self.root

    def text(self, name, content="Not data."):
        self.path(name).write_text(content, encoding="utf-8")
        return self.root / name

    def table(self, name, header, line, pictures="{id}.png"):
        if pictures:
            self.pictures(pictures)
        return self.text(name, "\n".join(filter(None, [header, *map(line, ROWS)])) + "\n")

    def pixels(self, row, separator=","):
        return separator.join(map(str, self.picture(row.c).ravel()))

    def npz(self, name="data.npz", *unnamed, **arrays):
        np.savez(self.path(name), *unnamed, **arrays)
        return self.root / name

    def npy(self, **arrays):
        for name, array in arrays.items():
            np.save(self.path(f"{name}.npy"), array)
        return self.root

    def mat(self, name, **arrays):
        scipy.io.savemat(self.path(name), arrays)
        return self.root / name

    def idx(self, prefix, x):
        for name, array in (("images-idx3", x), ("labels-idx1", self.y.astype("uint8"))):
            head = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            self.path(f"{prefix}-{name}-ubyte.gz").write_bytes(
                gzip.compress(head + array.tobytes())
            )
        return self.root

    def archive(self, kind):
        return shutil.make_archive(str(self.root.parent / "download"), kind, self.root)
