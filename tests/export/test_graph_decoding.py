"""The graph's image decoders against Pillow."""

import io
import struct

import numpy as np
import pytest
import tensorflow as tf
from drawn import turned_file
from PIL import Image, ImageOps
from serving_samples import bad_files, claiming_size, file_of

from keras_capsnet.models.contract import Depth
from keras_capsnet.preprocessing.in_graph.decoding import decode_image
from keras_capsnet.preprocessing.in_graph.image_file import MAX_FILE_BYTES

decode = tf.function(
    lambda content: decode_image(content, Depth()),
    [tf.TensorSpec((), tf.string)],
    autograph=False,
)


@pytest.fixture(autouse=True)
def seeded():
    """Set no seed. Nothing here needs one, and each makes TensorFlow optimise `decode` again."""


def on_white(image):
    white = Image.new("RGBA", image.size, "white")
    return np.asarray(Image.alpha_composite(white, image.convert("RGBA")), int)


def assert_decodes_like_pillow(content, tolerance=0):
    decoded = Image.fromarray(decode(content).numpy().squeeze())
    expected = on_white(Image.open(io.BytesIO(content)))
    np.testing.assert_allclose(on_white(decoded), expected, atol=tolerance)


@pytest.fixture
def noise(rng):
    return Image.fromarray(rng.integers(0, 256, (22, 37, 4), "uint8"))


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        *(("PNG", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
        *(("BMP", mode, {}) for mode in ("1", "L", "P", "RGB", "RGBA")),
        *(("JPEG", mode, {}) for mode in ("L", "RGB")),
        *(("GIF", mode, {}) for mode in ("1", "L", "P")),
        ("PNG", "L", {"transparency": 100}),
        ("PNG", "P", {"transparency": 3}),
        ("PNG", "P", {"bits": 4}),
        ("JPEG", "RGB", {"progressive": True, "subsampling": 0}),
        ("GIF", "P", {"transparency": 3, "comment": "," * 600}),
        ("GIF", "P", {"interlace": False, "include_color_table": True, "transparency": 5}),
    ],
    ids=str,
)
def test_pixels_equal_pillows(noise, kind, mode, options):
    image = noise.convert("RGB") if (kind, mode) == ("BMP", "P") else noise  # It has no alpha.
    assert_decodes_like_pillow(file_of(image.convert(mode), kind, **options))


def test_cmyk_jpeg(noise):
    assert_decodes_like_pillow(file_of(noise.convert("CMYK"), "JPEG"), tolerance=1)


def test_sixteen_bit_png_keeps_the_high_byte(rng):
    deep = rng.integers(0, 2**16, (5, 6), "uint16")
    np.testing.assert_array_equal(decode(file_of(deep))[..., 0], deep >> 8)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("endian", "<>")
def test_exif_orientation(noise, orientation, kind, endian):
    pixels = np.asarray(noise.convert("RGB"))
    content = turned_file(pixels, orientation, kind, endian, icc_profile=b"Exif\0\0eXIf" * 9000)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    np.testing.assert_array_equal(decode(content), upright)
    assert kind == "JPEG" or (decode(content) == pixels).numpy().all()


def test_a_damaged_exif_block_does_not_spoil_the_image(noise, rng):
    content = turned_file(np.asarray(noise.convert("L")), 6, "JPEG")
    start = content.index(b"Exif") + 6
    for _ in range(60):
        damaged = bytearray(content)
        damaged[start + rng.integers(40)] = rng.integers(256)
        assert sorted(decode(bytes(damaged)).shape) == [1, 22, 37]


def test_a_depth_that_the_model_does_not_know_is_refused():
    with pytest.raises(tf.errors.InvalidArgumentError, match="seen only 8 bits"):
        decode(file_of(np.full((5, 6), 4000, "uint16")))


def test_an_animation_gives_its_first_frame_whatever_follows(noise):
    frames = [noise.rotate(angle).convert("RGB") for angle in (90, 180)]
    content = file_of(noise.convert("RGB"), "GIF", save_all=True, append_images=frames, loop=0)
    assert_decodes_like_pillow(content)
    np.testing.assert_array_equal(decode(content[:-100]), decode(content))


def bmp(width, height, bits, rows, masks=(), palette=b""):
    header = struct.pack(
        "<IiiHHI12xI4x", 108, width, height, 1, bits, 3 * any(masks), len(palette) // 4
    )
    header = (header + struct.pack(f"<{len(masks)}I", *masks)).ljust(108, b"\0") + palette
    return (
        b"BM" + struct.pack("<I4xI", 14 + len(header) + len(rows), 14 + len(header)) + header + rows
    )


@pytest.mark.parametrize(
    "options",
    [
        {"height": -2, "bits": 24},
        {"height": 2, "bits": 4, "palette": bytes(range(64))},
        {"height": 2, "bits": 32, "masks": (0xFF0000, 0xFF00, 0xFF, 0xFF000000)},
        {"height": 2, "bits": 32, "masks": (0xFF000000, 0xFF0000, 0xFF00, 0)},
    ],
    ids=["top down", "4 bits", "alpha mask", "colour masks"],
)
def test_bmp_layouts_that_pillow_does_not_write(rng, options):
    assert_decodes_like_pillow(bmp(width=3, rows=rng.bytes(24), **options))


BAD = {
    **bad_files(),
    "16-bit BMP": (bmp(2, 2, 16, bytes(8)), "not an uncompressed one of"),
    "10-bit channels": (bmp(2, 2, 32, bytes(16), (0x3FF << 20, 0x3FF << 10, 0x3FF)), "8 bits each"),
    "GIF short of pixels": (claiming_size("GIF", 500, 500), "GIF"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_files_are_refused_with_the_reason(name):
    content, words = BAD[name]
    with pytest.raises(tf.errors.InvalidArgumentError) as caught:
        decode(content)
    assert words in caught.value.message.splitlines()[-2]


def test_too_many_bytes_are_refused(noise):
    with pytest.raises(tf.errors.InvalidArgumentError, match="file is too large"):
        decode(file_of(noise).ljust(MAX_FILE_BYTES + 1))


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "BMP", "GIF"])
def test_a_damaged_header_gives_pixels_or_an_error_for_the_client(noise, rng, kind):
    whole = np.frombuffer(file_of(noise.convert("RGB").quantize(4).convert("RGB"), kind), "uint8")
    refused = 0
    for position in range(60):
        damaged = whole.copy()
        damaged[position] ^= rng.integers(1, 256, dtype="uint8")
        try:
            assert 1 <= decode(damaged.tobytes()).shape[2] <= 4
        except tf.errors.InvalidArgumentError:
            refused += 1
    assert refused
