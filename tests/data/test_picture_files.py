"""Pictures as people have them decode to the pixels of clean ones."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from keras_capsnet.data import picture_files
from keras_capsnet.data.picture_files import is_picture, read_picture, walk
from keras_capsnet.data.pictures import fit_picture
from keras_capsnet.errors import UserError

# Eight flat blocks of 16×16: few enough colours for a palette, and kind to JPEG.
COLOUR = np.random.default_rng(0).integers(0, 256, (2, 4, 3), "uint8").repeat(16, 0).repeat(16, 1)
GREY = COLOUR[..., 0]


def seen(path, shape=COLOUR.shape):
    return fit_picture(read_picture(path), shape).numpy()


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("upper.PNG", "RGB", {}),
        ("really_png.jpg", "RGB", {"format": "PNG"}),
        ("no_ending", "RGB", {"format": "PNG"}),
        ("opaque.png", "RGBA", {}),
        ("palette.png", "P", {}),
        ("palette.gif", "P", {}),
        ("a.bmp", "RGB", {}),
        ("a.webp", "RGB", {"lossless": True}),
        ("a.tiff", "RGB", {"compression": "tiff_lzw"}),
        ("cmyk.tif", "CMYK", {}),
        ("花, one two.ppm", "RGB", {}),
    ],
)
def test_lossless_forms(tmp_path, name, mode, options):
    image = Image.fromarray(COLOUR)
    (image.quantize() if mode == "P" else image.convert(mode)).save(tmp_path / name, **options)
    assert is_picture(tmp_path / name)
    np.testing.assert_array_equal(seen(tmp_path / name), COLOUR)


def test_cmyk_jpeg(tmp_path):
    Image.fromarray(COLOUR).convert("CMYK").save(tmp_path / "a.jpg", quality=100)
    np.testing.assert_allclose(seen(tmp_path / "a.jpg").astype(int), COLOUR, atol=2)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path, name):
    Image.fromarray(GREY.astype("uint16") * 257).save(tmp_path / name)
    np.testing.assert_array_equal(seen(tmp_path / name, (32, 64, 1))[..., 0], GREY)


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "P"])
def test_grey_in_any_mode(tmp_path, mode):
    Image.fromarray(GREY).convert(mode).save(tmp_path / "a.png")
    for channels in (1, 3):
        expected = np.dstack([GREY] * channels)
        np.testing.assert_array_equal(seen(tmp_path / "a.png", expected.shape), expected)


def test_transparent_parts_are_white(tmp_path):
    rgba = np.dstack([COLOUR, np.random.default_rng(1).integers(0, 256, GREY.shape, "uint8")])
    Image.fromarray(rgba).save(tmp_path / "a.png")
    white = Image.new("RGBA", (64, 32), "white")
    expected = np.asarray(Image.alpha_composite(white, Image.fromarray(rgba)).convert("RGB"))
    np.testing.assert_allclose(seen(tmp_path / "a.png").astype(int), expected, atol=1)


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
@pytest.mark.parametrize("ending", ["jpg", "png", "tif", "webp"])
def test_exif_rotation(tmp_path, orientation, turns, ending):
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {"jpg": {"quality": 100, "subsampling": 0}, "webp": {"lossless": True}}
    path = tmp_path / f"a.{ending}"
    Image.fromarray(np.rot90(COLOUR, turns)).save(path, exif=exif, **options.get(ending, {}))
    np.testing.assert_allclose(read_picture(path).astype(int), COLOUR, atol=3)


def test_resizing_agrees_with_pillow(rng):
    photo = rng.integers(0, 256, (150, 200, 3), "uint8")
    expected = Image.fromarray(photo).resize((32, 24), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(fit_picture(photo, (24, 32, 3)).numpy() * 1.0, expected, atol=1)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: b"", "empty file"),
        (lambda data: data[:-200], "truncated"),
        (lambda data: b"<html>Not found</html>", "damaged"),
    ],
)
def test_broken_files_are_named(tmp_path, rng, spoil, cause):
    path = tmp_path / "broken.jpg"
    Image.fromarray(rng.integers(0, 256, (64, 64, 3), "uint8")).save(path)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(UserError, match=f"broken.jpg: .*{cause}"):
        read_picture(path)


def test_float_pixels_are_refused(tmp_path):
    Image.fromarray(GREY / np.float32(255)).save(tmp_path / "a.tif")
    with pytest.raises(UserError, match="no fixed range"):
        read_picture(tmp_path / "a.tif")


def test_too_many_pixels_are_refused_from_the_header(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)  # As the command line does.
    Image.fromarray(GREY).save(tmp_path / "a.png")
    data = bytearray((tmp_path / "a.png").read_bytes())
    data[16:24] = struct.pack(">II", 20_000, 20_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(UserError, match="20000×20000 is over the limit of 250,000,000 pixels"):
        read_picture(tmp_path / "a.png")


def test_too_large_a_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(picture_files, "MAX_FILE_BYTES", 100)
    Image.fromarray(COLOUR).save(tmp_path / "a.bmp")
    with pytest.raises(UserError, match="over the limit of 100 bytes"):
        read_picture(tmp_path / "a.bmp")


def test_a_link_to_a_parent_folder_is_not_followed_forever(tmp_path):
    (tmp_path / "a.png").touch()
    (tmp_path / "again").symlink_to(tmp_path)
    assert list(walk(tmp_path)) == [tmp_path / "a.png"]
