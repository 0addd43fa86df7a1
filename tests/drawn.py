"""Pictures that tests make: unrelated scenes, turned files, and digits in ink on paper."""

import io

import numpy as np
from PIL import Image, ImageFilter

# How a camera stores an upright picture under each EXIF orientation, from the standard's table.
_STORED = {
    1: lambda x: x,
    2: lambda x: x[:, ::-1],
    3: lambda x: x[::-1, ::-1],
    4: lambda x: x[::-1],
    5: lambda x: x.swapaxes(0, 1),
    6: lambda x: np.rot90(x),
    7: lambda x: x[::-1, ::-1].swapaxes(0, 1),
    8: lambda x: np.rot90(x, -1),
}


def scene(rng, side=16):
    """Return a smooth colour picture that is unlike any other."""
    coarse = Image.fromarray(rng.integers(20, 236, (6, 6, 3), "uint8"))
    return np.asarray(coarse.resize((side, side), Image.Resampling.BICUBIC))


def turned_file(pixels, orientation, kind, endian="<", **options):
    """Return a file that shows `pixels` upright, and stores them turned."""
    exif, file = Image.Exif(), io.BytesIO()
    exif.endian, exif[0x010F], exif[0x0112] = endian, "A camera", orientation
    stored = np.ascontiguousarray(_STORED[orientation](pixels))
    Image.fromarray(stored).save(file, kind, exif=exif, **options)
    return file.getvalue()


def on_paper(digit, rng):
    """Return a simulated photo of a digit, written anywhere on unevenly lit paper."""
    height, width = rng.permutation([rng.integers(200, 400), rng.integers(400, 640)])
    side = int(rng.uniform(0.25, 0.9) * min(height, width))
    strokes = Image.fromarray(digit).resize((side, side), Image.Resampling.BICUBIC)
    strokes = Image.fromarray(np.asarray(strokes) > rng.uniform(90, 200))  # Thick or thin.
    page = Image.new("L", (width, height))
    page.paste(strokes, (rng.integers(width - side), rng.integers(height - side)))
    ink = np.asarray(page.filter(ImageFilter.GaussianBlur(1)))[..., None] / 255

    rows, columns = np.indices((height, width)) / max(height, width)
    across = rows * np.cos(angle := rng.uniform(0, 2 * np.pi)) + columns * np.sin(angle)
    light = 1 - rng.uniform(0.2, 0.5) * (across - across.min()) / np.ptp(across)
    light *= 1 - rng.uniform(0, 0.3) / (1 + np.exp(40 * (rng.random() - columns)))  # A shadow.
    paper, pen = rng.uniform(190, 250, 3), rng.uniform(10, 110, 3)
    photo = (paper * (1 - ink) + pen * ink) * light[..., None] + rng.normal(0, 4, ink.shape)
    return np.uint8(photo.clip(0, 255))
