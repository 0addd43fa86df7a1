"""Count the copies that are found and the look-alikes that are mistaken, and time the search.

    python benchmarks/copies.py MNIST CIFAR10 FLOWERS ETH80

Each is given as for `train --dataset`. Labels are not used here. In a run, near copies must also
have the same labels, so it mistakes no more images than this does.
"""

import io
import sys
import timeit
import tracemalloc

import numpy as np
from PIL import Image, ImageDraw

from keras_capsnet.models.contract import Depth
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.duplicates import Marks, near_duplicates
from keras_capsnet.trainer.data.sources.stored import ImageArrays, stored_arrays, stored_images
from keras_capsnet.trainer.opening import open_dataset


def marks_of(images):
    return Marks.joined([Marks.of(*load()) for load in images.blocks(Depth())])


def paired(marks, groups=None):
    """Count the images that are joined with one that is not equal, nor of their group."""
    a, b = pairs = near_duplicates(marks)
    return len(np.unique(pairs if groups is None else pairs[:, groups[a] != groups[b]]))


def as_jpeg(image, quality):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.atleast_3d(Image.open(file))[None], f"JPEG {quality}"


def copied(pixels, kind, rng):
    image = Image.fromarray(pixels.squeeze())
    if kind == "resized":
        scale = rng.integers(64, 161) / max(image.size)
        image = image.resize([round(side * scale) for side in image.size], rng.integers(1, 4))
    elif kind == "mirrored or turned":
        image = image.transpose(rng.integers(7))
    return Marks.of(*as_jpeg(image, int(rng.integers(50, 96))))


def fixed_camera(count, side, jitter, noise, rng):
    """Simulate photos of one washer. Every other one has a scratch."""
    for number in range(count):
        image = Image.new("L", (side, side), 60)
        draw, (x, y) = ImageDraw.Draw(image), side / 2 + rng.integers(-jitter, jitter + 1, 2)
        draw.circle((x, y), side / 3, 180)
        draw.circle((x, y), side / 9, 40)
        if number % 2:
            start = np.array([x, y]) + rng.uniform(-0.2, 0.2, 2) * side
            draw.line([*start, *(start + rng.uniform(-0.1, 0.1, 2) * side)], 120)
        photo = np.asarray(image) * rng.uniform(0.97, 1.03) + rng.normal(0, noise, (side, side))
        yield Marks.of(*as_jpeg(Image.fromarray(np.uint8(photo.clip(0, 255))), 90))


def main(*places):
    rng = np.random.default_rng(0)
    for name, place in zip(("MNIST", "CIFAR-10", "flowers", "ETH-80"), places, strict=True):
        dataset = open_dataset(DataRecipe(dataset=place))
        marks, count = marks_of(stored_images(dataset)), len(dataset)
        groups = dataset.groups if name == "ETH-80" else None
        print(f"{name}: {paired(marks, groups):,} of {count:,} taken for copies")
        rows = np.sort(rng.choice(count, 400, replace=False))
        chosen = [
            x for load in stored_images(dataset.only(rows)).blocks(Depth()) for x in load().pixels
        ]
        for kind in ("resized", "recompressed", "mirrored or turned"):
            pairs = near_duplicates(Marks.joined([marks, *(copied(x, kind, rng) for x in chosen)]))
            found = {tuple(pair) for pair in np.sort(pairs.T).tolist()}
            hits = sum((row, count + number) in found for number, row in enumerate(rows.tolist()))
            print(f"  {kind}: {hits} of 400 found")

    cameras = [(s, j, n) for s in (48, 128, 256) for j in (0, 1, 3) for n in (1, 4)]
    wrong = [paired(Marks.joined(list(fixed_camera(200, *each, rng)))) for each in cameras]
    print(f"simulated fixed cameras: {sum(wrong)} of {200 * len(cameras):,} taken for copies")

    # MNIST's training digits, each moved in up to ten ways.
    mnist = open_dataset(DataRecipe(dataset=places[0]))
    (digits,) = stored_arrays(mnist.only(mnist["given"] == "train"))
    for moves in (1, 10):
        moved = ImageArrays([np.roll(digits, divmod(i, 4), (1, 2)) for i in range(moves)])
        seconds = min(
            timeit.repeat(lambda x=moved: near_duplicates(marks_of(x)), number=1, repeat=3)
        )
        tracemalloc.start()
        near_duplicates(marks_of(moved))
        megabytes = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(f"{moves * len(digits):,} digits: {seconds:.1f} s, {megabytes:.0f} MB at the peak")


if __name__ == "__main__":
    main(*sys.argv[1:])
