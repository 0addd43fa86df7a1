"""Copies are found, and look-alikes stay distinct."""

import io

import numpy as np
import pytest
from drawn import scene
from PIL import Image, ImageDraw

from keras_capsnet.trainer.data.duplicates import Marks, near_duplicates, originals


def as_jpeg(image, quality):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Marks.of(np.atleast_3d(Image.open(file))[None], f"JPEG {quality}")


def pairs(*marks):
    return {tuple(pair) for pair in np.sort(near_duplicates(Marks.joined(marks)).T).tolist()}


@pytest.mark.parametrize(
    "change",
    [
        lambda image: image,
        lambda image: image.resize((90, 61)),
        lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
        lambda image: image.transpose(Image.Transpose.ROTATE_90),
        lambda image: image.point(lambda value: value * 0.7 + 20),
    ],
    ids=["recompressed", "resized", "mirrored", "turned", "dimmed"],
)
def test_copies_are_found_among_thousands_of_distinct_digits(digits, change):
    x = np.uint8(np.rint(255 * digits[0]))
    copies = [as_jpeg(change(Image.fromarray(digit[..., 0])), 75) for digit in x[:40]]
    assert pairs(Marks.of(x), *copies) == {(row, len(x) + row) for row in range(40)}


def test_mirrored_arrays_are_found_even_among_look_alikes(digits):
    ones = np.uint8(np.rint(255 * digits[0][digits[1] == 1]))[:200]
    assert pairs(Marks.of(ones), Marks.of(ones[:, :, ::-1])) == {(i, 200 + i) for i in range(200)}


def test_many_versions_of_one_photo_are_no_crowd(rng):
    photos = [scene(rng, 96) for _ in range(20)]
    versions = [as_jpeg(Image.fromarray(photos[0]).resize((n, n)), 80) for n in range(40, 70)]
    assert {(0, 20 + n) for n in range(30)} <= pairs(Marks.of(np.stack(photos)), *versions)


@pytest.mark.parametrize("jitter", [0, 1, 3])
def test_a_fixed_cameras_photos_stay_distinct(rng, jitter):
    def photo(is_scratched):
        image, (x, y) = Image.new("L", (96, 96), 60), 48 + rng.integers(-jitter, jitter + 1, 2)
        ImageDraw.Draw(image).circle((x, y), 30, 180)
        if is_scratched:
            ImageDraw.Draw(image).line(rng.integers(35, 60, 4).tolist(), 120)
        return as_jpeg(Image.fromarray(np.uint8(image + rng.normal(0, 3, (96, 96)))), 90)

    assert pairs(*(photo(number % 2) for number in range(120))) == set()


def test_pictures_without_contrast_are_near_nothing():
    flat = np.ones((30, 9, 9, 1), "uint8") * np.arange(0, 240, 8, "uint8")[:, None, None, None]
    assert pairs(Marks.of(flat[:5]), Marks.of(flat[:, 1:])) == set()


@pytest.mark.parametrize(
    "names",
    [
        ["train/a/IMG_7_jpg.rf.0a1b.jpg", "test/a/IMG_7_jpg.rf.ffee.jpg", "a/IMG_7.jpg"],
        ["a/rex.png", "a/rex_aug3.png", "a/rex_flip_rot90.jpg", "a/aug_2_rex.png"],
        ["a/12_aug0.png", "a/12_aug1.png"],
        ["a/7.jpg", "a/a_original_7.jpg_0b5e1a64-77aa-4c1e-9d55-0123456789ab.jpg"],
    ],
)
def test_augmented_copies_are_known_by_name(names):
    assert len(set(originals(names))) == 1


def test_other_names_stay_apart():
    names = ["a/cat_aug_1.png", "a/cat_aug_2.png", "a/1.png", "b/1.png", "a/1.jpg", "a/IMG (2).png"]
    assert len(set(originals([*names, "a/crop_1.png", "a/crop_2.png"]))) == 8
