"""Pretrained networks as backbones: from plain pictures to one vector of features."""

import difflib
import importlib.util
import json
import logging
import re
import sys
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_capsnet import _compat
from keras_capsnet.errors import UserError
from keras_capsnet.utils.aliases import Shape, Tensor

log = logging.getLogger(__name__)

#: The name of the backbones that are made here.
NAME = "pretrained"

#: The side of the pictures for a network that takes any size. Most were trained on it.
USUAL_SIDE = 224

# Without dropout, capsules learn a few hundred pictures' features by heart. Narrow features get
# less of it, so that enough are left.
_DROPOUT, _KEPT_FEATURES = 0.7, 100

_PREPROCESSOR = "preprocessor_config.json"
_PATCH_SIDES = (2, 4, 7, 8, 14, 16, 32)

_SOURCES = (
    "A backbone is a KerasHub preset such as hf://facebook/dinov2-small, a name from "
    "keras.applications such as MobileNetV2, or a .keras file."
)
INSTALL_HUB = 'In a checkout, with Python 3.11 or later: pip install ".[hub]"'


class Normalisation(NamedTuple):
    """What a network expects in the place of pixels from 0 to 1: scale × pixel + offset."""

    scale: Any
    offset: Any = 0.0
    is_bgr: bool = False


_MEAN, _DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])

NORMALISATIONS = {
    "unit": Normalisation(1.0),
    "bytes": Normalisation(255.0),
    "signed": Normalisation(2.0, -1.0),
    "imagenet": Normalisation(1 / _DEVIATION, -_MEAN / _DEVIATION),
    "caffe": Normalisation(255.0, -np.array([103.939, 116.779, 123.68]), is_bgr=True),
}


def load_backbone(source: str, size: Shape | None = None, pixels: str = "auto") -> keras.Model:
    """Return a frozen model from pixels of 0 to 1 to features. `CapsNet.from_backbone` has more.

    It ends in a layer that standardises the features, once `head.head_of` has given it their
    statistics, and in dropout.
    """
    if source.lower().endswith(".keras") and "://" not in source:
        network, normalisation = _from_file(Path(source).expanduser(), pixels)
    elif Path(source, "checkpoints").is_dir() or Path(source, "metrics.json").is_file():
        raise UserError(f"{source} is a run. To start from its model, use `init_from`.")
    elif source.lower() in _applications():
        network, normalisation = _from_applications(source, size)
    else:
        network, normalisation = _from_hub(source, size, pixels)
    scale, offset, is_bgr = NORMALISATIONS.get(pixels, normalisation)

    x = images = keras.Input(_picture_shape(source, network, size))
    if images.shape[-1] == 1 and (is_bgr or np.ndim(scale)):
        raise UserError(
            f"{source} takes grey pictures, and `backbone_pixels={pixels!r}` is for RGB."
        )
    x = keras.ops.flip(x, -1) if is_bgr else x
    x = keras.layers.Rescaling(np.array(scale).tolist(), np.array(offset).tolist())(x)
    if isinstance(named := getattr(network, "input", None), dict):
        x = dict.fromkeys(named, x)
    features = _pooled(source, network(x), images.shape[1:3])
    standard = keras.layers.BatchNormalization(center=False, scale=False, epsilon=1e-12)
    dropout = keras.layers.Dropout(max(min(1 - _KEPT_FEATURES / features.shape[-1], _DROPOUT), 0.0))
    backbone = keras.Model(images, dropout(standard(features)), name=NAME)
    backbone.trainable = False
    return backbone


def _picture_shape(source: str, network: keras.Model, size: Shape | None) -> Shape:
    shapes = [tuple(each.shape[1:]) for each in getattr(network, "inputs", None) or ()]
    if len(shapes) != 1 or len(shapes[0]) != 3 or shapes[0][-1] not in (1, 3):
        raise UserError(
            f"{source} takes inputs of the shape {shapes or 'unknown'}. A backbone must take one "
            "picture, as (height, width, 3) or (height, width, 1). Choose a network for pictures."
        )
    *own, channels = shapes[0]
    height, width = size or [side or USUAL_SIDE for side in own]
    if own[0] not in (None, height) or own[1] not in (None, width):
        raise UserError(f"{source} takes pictures of {own[0]}×{own[1]} only: drop `image_size`.")
    return height, width, channels


def _pooled(source: str, output: Any, size: Shape) -> Tensor:
    """Return a feature map's mean, a transformer's class token, or a vector as it is."""
    features, *others = keras.tree.flatten(output)
    if others or len(features.shape) not in (2, 3, 4) or not features.shape[-1]:
        shapes = [tuple(each.shape[1:]) for each in (features, *others)]
        raise UserError(
            f"{source} returns the shapes {shapes}. A backbone must return one feature map, one "
            "sequence of tokens or one vector. Save a keras.Model that ends at such a layer."
        )
    if len(features.shape) == 4:
        return keras.layers.GlobalAveragePooling2D("channels_last")(features)
    if len(features.shape) == 3:
        tokens = features.shape[1] or 0
        class_tokens = (1, 2, 5)  # Alone, or with a distillation token or four registers.
        has_class_token = any(_is_grid(tokens - n, size) for n in class_tokens)
        has_class_token &= not _is_grid(tokens, size)
        if has_class_token:
            return features[:, 0]
        return keras.layers.GlobalAveragePooling1D("channels_last")(features)
    return features


def _is_grid(tokens: int, size: Shape) -> bool:
    """Return whether square patches of some side would cut a picture into that many tokens."""
    return (
        any((size[0] // side) * (size[1] // side) == tokens for side in _PATCH_SIDES) and tokens > 0
    )


def _from_file(path: Path, pixels: str) -> tuple[keras.Model, Normalisation]:
    if not path.is_file():
        raise UserError(f"The backbone {path} does not exist.")
    try:
        network = keras.saving.load_model(path, compile=False)
    except Exception as error:  # Damage shows as errors of zipfile, h5py, json or Keras.
        raise UserError(loading_problem(path, error)) from None
    if hasattr(network, "readout"):
        raise UserError(f"{path} is a capsule network. To start from it, use `init_from`.")
    network = _without_head(path, network)
    if pixels != "auto":
        return network, NORMALISATIONS[pixels]
    first, name = _compat.first_leaf(network), re.sub("[-_]", "", network.name.lower())
    if isinstance(first, keras.layers.Rescaling) and np.max(first.scale) < 0.1:
        way, normalisation = "from 0 to 255", NORMALISATIONS["bytes"]
    elif family := max(filter(name.startswith, _applications()), key=len, default=""):
        way, normalisation = f"as {family} does", _normalisation_of(_applications()[family])
    else:
        way, normalisation = "from 0 to 1", NORMALISATIONS["unit"]
    log.info(f"{path.name} gets its pixels {way}. If it expects others, set `backbone_pixels`.")
    return network, normalisation


def _without_head(path: Path, network: keras.Model) -> keras.Model:
    """Return a classifier up to its last dense layer. A few probabilities are poor features."""
    last = network.layers[-1]
    activation = getattr(getattr(last, "activation", None), "__name__", "")
    if activation != "softmax" and not isinstance(last, keras.layers.Softmax):
        return network
    head = next((each for each in network.layers[::-1] if each.weights), None)
    if not isinstance(head, keras.layers.Dense):
        raise UserError(f"{path} ends in class probabilities. Save it without its head.")
    log.info(f"{path.name} is a classifier, so its features are those below {head.name!r}.")
    return keras.Model(network.inputs[0], head.input, name=network.name)


def is_hub_missing(error: Exception) -> bool:
    """Return whether a model failed to load for want of KerasHub."""
    return "keras_hub" in str(error) and importlib.util.find_spec("keras_hub") is None


def loading_problem(path: Path, error: Exception) -> str:
    """Say why a `.keras` file did not load."""
    if is_hub_missing(error):
        return f"{path} holds a KerasHub network. {INSTALL_HUB}"
    return f"{path} is damaged, or cannot be loaded here: {error}"


def _applications() -> dict[str, Callable[..., keras.Model]]:
    names = (name for name in dir(keras.applications) if name[0].isupper())
    return {name.lower(): getattr(keras.applications, name) for name in names}


def _from_applications(name: str, size: Shape | None) -> tuple[keras.Model, Normalisation]:
    build = _applications()[name.lower()]
    try:
        if size is None:  # Only with its head does a network say what size it was trained on.
            with keras.StatelessScope(initialize_variables=False):
                size = tuple(side or USUAL_SIDE for side in build(weights=None).input_shape[1:3])
        shape = (*size, 3)
        with redirect_stdout(sys.stderr):  # Keras prints the download's progress.
            network = build(include_top=False, weights="imagenet", input_shape=shape)
    except ValueError as error:
        raise UserError(f"{name} does not take this `image_size`: {error}") from None
    except Exception as error:  # Keras reports a failed download as a bare Exception.
        raise UserError(
            f"Cannot download the weights of {name}. Check the network, or save the model as a "
            f".keras file on another machine and give that. {error}"
        ) from None
    return network, _normalisation_of(build)


def _normalisation_of(build: Callable[..., keras.Model]) -> Normalisation:
    """Each family's `preprocess_input` is linear, so three colours tell what it does."""
    preprocess = sys.modules[build.__module__].preprocess_input
    colours = np.array([[0, 0, 0], [255, 255, 255], [255, 0, 0]], "float32")
    black, white, red = preprocess(colours[None, None])[0, 0]
    return Normalisation(white - black, black, is_bgr=bool(red[0] == black[0]))


def _from_hub(preset: str, size: Shape | None, pixels: str) -> tuple[keras.Model, Normalisation]:
    close = difflib.get_close_matches(preset.lower(), _applications(), 1, cutoff=0.8)
    hint = f"Did you mean {_applications()[close[0]].__name__}? " if close else ""
    try:
        import keras_hub
    except ImportError as error:
        raise UserError(
            f"{preset} is no name from keras.applications, and KerasHub is not usable ({error}). "
            f"{hint}{INSTALL_HUB}"
        ) from None
    if not (
        "://" in preset or Path(preset).is_dir() or preset in keras_hub.models.Backbone.presets
    ):
        raise UserError(f"There is no backbone {preset!r}. {hint}{_SOURCES}")
    try:
        converter = keras_hub.layers.ImageConverter.from_preset(preset)
    except Exception:  # Not every preset has one. Any other trouble shows again below.
        converter = None
    own = getattr(converter, "image_size", None)
    size = size or (own if own and max(own) < 2 * USUAL_SIDE else (USUAL_SIDE, USUAL_SIDE))
    try:
        network = keras_hub.models.Backbone.from_preset(preset, image_shape=(*size, 3))
    except Exception as error:  # Each hub, and each converter of weights, has its own errors.
        reason = str(error).strip().splitlines()[0]
        raise UserError(
            f"Cannot load {preset} for pictures of {size[0]}×{size[1]}: {reason}\nCheck its name "
            "and the network connection. Some transformers take only the `image_size` that they "
            "were trained on. Offline, give a folder that holds the preset's files."
        ) from None
    _require_storable(preset, network)
    if pixels != "auto":
        return network, NORMALISATIONS[pixels]
    if converter is None or converter.scale is None:
        return network, _published_normalisation(preset)
    return network, Normalisation(255 * np.array(converter.scale), converter.offset or 0.0)


def _require_storable(preset: str, network: keras.Model) -> None:
    """KerasHub's config drops arguments of some networks, which then could not be reopened."""
    with keras.StatelessScope(initialize_variables=False):
        rebuilt = type(network).from_config(network.get_config())
    if [w.shape for w in rebuilt.weights] != [w.shape for w in network.weights]:
        raise UserError(
            f"KerasHub cannot save {preset} and load it again. Choose another backbone."
        )


def _published_normalisation(preset: str) -> Normalisation:
    """KerasHub does not read a Transformers model's mean and deviation."""
    import huggingface_hub

    path, repository = Path(preset, _PREPROCESSOR), preset.removeprefix("hf://")
    if repository != preset:
        with suppress(huggingface_hub.errors.EntryNotFoundError):
            path = Path(huggingface_hub.hf_hub_download(repository, _PREPROCESSOR))
    if not path.is_file():
        raise UserError(
            f"{preset} does not say how to normalise pixels. Say it with `backbone_pixels`: most "
            "networks take imagenet."
        )
    config = json.loads(path.read_bytes())
    scale = 255 * config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 255
    if not config.get("do_normalize", True):
        return Normalisation(scale)
    mean, deviation = np.array(
        [config.get("image_mean", _MEAN), config.get("image_std", _DEVIATION)]
    )
    return Normalisation(scale / deviation, -mean / deviation)
