"""Small models and image files for the serving tests."""

import io
import struct
import zlib

import keras
import numpy as np
from keras import layers
from PIL import Image

import keras_capsnet as kc


def tiny_model(input_shape=(12, 12, 1), num_classes=3, **options):
    small = {
        "routings": 2,
        "decoder": False,
        "conv_filters": 4,
        "conv_kernel_size": 9 if options.get("backbone") else 3,
        "primary_types": 2,
        "primary_dim": 2,
        "primary_kernel_size": 3,
        "capsule_dim": 4,
    }
    return kc.CapsNet(input_shape, num_classes, **{**small, **options})


def file_of(image, kind="PNG", **options):
    """Return a Pillow image or uint8 pixels as the bytes of a file."""
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image.squeeze())
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def claiming_size(kind, width, height):
    """Return a small file whose header announces another size."""
    content = bytearray(file_of(Image.new("L", (8, 8)), kind))
    if kind == "PNG":
        struct.pack_into(">II", content, 16, width, height)
        struct.pack_into(">I", content, 29, zlib.crc32(content[12:29]))
    elif kind == "JPEG":
        struct.pack_into(">HH", content, content.index(b"\xff\xc0") + 5, height, width)
    elif kind == "BMP":
        struct.pack_into("<ii", content, 18, width, height)
    else:
        struct.pack_into("<HH", content, content.index(b",\0\0\0\0") + 5, width, height)
    return bytes(content)


def bad_files():
    """Return, by name, files that must be refused and words of the error that each must get."""
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), "uint8")
    files = {
        "empty": (b"", "is empty"),
        "text": (b"a caption", "not a PNG, JPEG, BMP or GIF"),
        "WebP": (file_of(noise, "WEBP"), "not a PNG, JPEG, BMP or GIF"),
        "long BMP": (claiming_size("BMP", 100_000_000, 1), "too large"),
        "BMP without width": (claiming_size("BMP", 0, 8), "corrupt"),
    }
    for kind, words in {"PNG": "PNG", "JPEG": "JPEG", "BMP": "corrupt", "GIF": "corrupt"}.items():
        whole = file_of(noise, kind)
        files[f"half a {kind}"] = (whole[: len(whole) // 2], words)
        files[f"start of a {kind}"] = (whole[:10], "JPEG" if kind == "JPEG" else "corrupt")
        files[f"huge {kind}"] = (claiming_size(kind, 20_000, 20_000), "too large")
    return files


def _transformer():
    """It begins with a layer that holds constants, and not weights."""
    inputs = keras.Input((6, 8))
    tokens = layers.Normalization(mean=0.5, variance=0.1)(inputs)
    attended = layers.LayerNormalization()(tokens + layers.MultiHeadAttention(2, 4)(tokens, tokens))
    return keras.Model(inputs, layers.Dense(8, "gelu")(attended))


#: For each kind of backbone, the shape of its input and a function that makes it.
BACKBONES = {
    "grouped": ((9, 9, 8), lambda: layers.Conv2D(16, 3, groups=8, activation="relu")),
    "LSTM": ((6, 8), lambda: layers.Bidirectional(layers.LSTM(4, return_sequences=True))),
    "transformer": ((6, 8), _transformer),
}
