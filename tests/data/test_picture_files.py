"""Pictures as people have them decode to the pixels of clean ones."""

import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from drawn import turned_file
from PIL import Image

from keras_capsnet.errors import UserError
from keras_capsnet.models.contract import Depth, InputContract
from keras_capsnet.preprocessing.formats import images as picture_files
from keras_capsnet.preprocessing.formats.images import depth_of_files, is_image
from keras_capsnet.preprocessing.images import fit_image
from keras_capsnet.trainer.data.sources.place import walk

# Eight flat blocks of 16×16: few enough colours for a palette, and kind to JPEG.
COLOUR = np.random.default_rng(0).integers(0, 256, (2, 4, 3), "uint8").repeat(16, 0).repeat(16, 1)
GREY = COLOUR[..., 0]


def read_image(path, bits=None):
    return picture_files.read_image(path, Depth(bits)).pixels[0]


def seen(path, shape=COLOUR.shape):
    return fit_image(read_image(path), InputContract(shape)).numpy()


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
    assert is_image(tmp_path / name)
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


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("ending", ["jpg", "png", "tif", "webp", "avif"])
@pytest.mark.parametrize("pixels", [COLOUR, GREY], ids=["colour", "grey"])
def test_exif_orientation(tmp_path, orientation, ending, pixels):
    options = {"jpg": {"quality": 100, "subsampling": 0}, "webp": {"lossless": True}}
    options["avif"] = {"quality": 100, "subsampling": "4:4:4"}
    path = tmp_path / f"a.{ending}"
    path.write_bytes(
        turned_file(
            pixels,
            orientation,
            Image.registered_extensions()[path.suffix],
            **options.get(ending, {}),
        )
    )
    expected = np.atleast_3d(pixels)
    np.testing.assert_allclose(seen(path, expected.shape).astype(int), expected, atol=3)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize(
    "name", ["grey.png", "grey.tif", "grey.pgm", "rgb.png", "rgb.tif", "zipped.tif"]
)
def test_the_depth_is_found_and_every_level_is_kept(tmp_path, name, bits):
    expected = np.atleast_3d(GREY) if name.startswith("grey") else COLOUR
    deep = np.rint(expected * ((2**bits - 1) / 255)).astype("uint16")
    if name.startswith("grey"):
        Image.fromarray(deep[..., 0]).save(tmp_path / name)
    else:
        content = (
            tf.io.encode_png(deep).numpy() if name == "rgb.png" else tiff(deep, 2, "zip" in name)
        )
        (tmp_path / name).write_bytes(content)
    assert depth_of_files([tmp_path / name]) == Depth(bits)
    np.testing.assert_array_equal(read_image(tmp_path / name, bits), expected)


def tiff(pixels, photometric, is_compressed=False):
    """Return a 16-bit TIFF of one strip. Pillow does not write these kinds."""
    (height, width, channels), content = pixels.shape, pixels.astype("<u2").tobytes()
    content = zlib.compress(content) if is_compressed else content
    tags = {256: width, 257: height, 258: 16, 259: 8 if is_compressed else 1, 262: photometric}
    tags.update({273: 200, 277: channels, 278: height, 279: len(content)})
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    return (struct.pack("<2sHIH", b"II", 42, 8, len(tags)) + entries).ljust(200, b"\0") + content


@pytest.mark.parametrize("is_compressed", [False, True])
def test_white_is_zero(tmp_path, is_compressed):
    (tmp_path / "a.tif").write_bytes(
        tiff((255 - GREY[..., None]) * np.uint16(257), 0, is_compressed)
    )
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif")[..., 0], GREY)


def test_a_file_that_names_its_white_needs_no_depth(tmp_path):
    deep = np.rint(GREY * (4095 / 255)).astype(">u2")
    (tmp_path / "a.pgm").write_bytes(b"P5 64 32 4095\n" + deep.tobytes())
    np.testing.assert_array_equal(read_image(tmp_path / "a.pgm", 10)[..., 0], GREY)


@pytest.mark.parametrize(("bits", "cause"), [(10, "white is 1,023"), (None, "seen only 8 bits")])
def test_another_depth_is_refused_with_the_remedy(tmp_path, bits, cause):
    Image.fromarray(GREY.astype("uint16") * 16).save(tmp_path / "a.png")
    with pytest.raises(UserError, match=f"a.png.*{cause}.*`bit_depth=12`"):
        read_image(tmp_path / "a.png", bits)


def test_resizing_agrees_with_pillow(rng):
    photo = rng.integers(0, 256, (150, 200, 3), "uint8")
    expected = Image.fromarray(photo).resize((32, 24), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(
        fit_image(photo, InputContract((24, 32, 3))).numpy() * 1.0, expected, atol=1
    )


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
        read_image(path)


def test_float_pixels_are_refused(tmp_path):
    Image.fromarray(GREY / np.float32(255)).save(tmp_path / "a.tif")
    with pytest.raises(UserError, match="no fixed range"):
        read_image(tmp_path / "a.tif")


def test_too_many_pixels_are_refused_from_the_header(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)  # As the command line does.
    Image.fromarray(GREY).save(tmp_path / "a.png")
    data = bytearray((tmp_path / "a.png").read_bytes())
    data[16:24] = struct.pack(">II", 20_000, 20_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(UserError, match="20000×20000 is over the limit of 250,000,000 pixels"):
        read_image(tmp_path / "a.png")


def test_too_large_a_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(picture_files, "MAX_FILE_BYTES", 100)
    Image.fromarray(COLOUR).save(tmp_path / "a.bmp")
    with pytest.raises(UserError, match="over the limit of 100 bytes"):
        read_image(tmp_path / "a.bmp")


def test_a_link_to_a_parent_folder_is_not_followed_forever(tmp_path):
    (tmp_path / "a.png").touch()
    (tmp_path / "again").symlink_to(tmp_path)
    assert list(walk(tmp_path)) == [tmp_path / "a.png"]


def test_a_grey_picture_is_resized_alike_in_one_channel_and_in_three():
    """A new run reads three channels until it knows that all is grey. A resumed one reads one."""
    ties = np.repeat(np.arange(256, dtype="uint8"), 2)[None, 1:-1, None].repeat(2, axis=0)
    noise = np.random.default_rng(0).integers(256, size=(200, 510, 1), dtype="uint8")
    for pixels in (ties, noise):
        size = (len(pixels) // 2, 255)
        one, three = (fit_image(pixels, InputContract((*size, n))) for n in (1, 3))
        np.testing.assert_array_equal(one, three[..., :1])
