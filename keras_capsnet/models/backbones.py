"""Pretrained networks as backbones: from plain images to one vector of features."""

import difflib
import importlib.util
import inspect
import logging
import re
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_capsnet import _compat
from keras_capsnet.errors import UserError
from keras_capsnet.models.head import NAME
from keras_capsnet.models.normalisation import (
    NORMALISATIONS,
    Normalisation,
    of_application,
    of_transformers,
)
from keras_capsnet.utils.aliases import Shape, Tensor

log = logging.getLogger(__name__)


#: The side of the images for a network that takes any size. Most were trained on it.
USUAL_SIDE = 224

# Without dropout, capsules learn a few hundred images' features by heart. Narrow features get
# less of it, so that enough are left.
_DROPOUT, _KEPT_FEATURES = 0.7, 100

# The names of Keras's layers that leave the scale of pixels alone begin like this.
_KEEP_SCALE = ("Random", "Resizing", "CenterCrop")

_PATCH_SIDES = (2, 4, 7, 8, 14, 16, 32)

_SOURCES = (
    "A backbone is a KerasHub preset such as hf://facebook/dinov2-small, a name from "
    "keras.applications such as MobileNetV2, or a .keras file."
)
_CHECK_SOURCE = (
    "Check its name and the network connection. Offline, give a folder that holds its files."
)
INSTALL_HUB = 'In a checkout, with Python 3.11 or later: pip install ".[hub]"'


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

    x = images = keras.Input(_image_shape(source, network, size))
    if images.shape[-1] == 1 and (is_bgr or np.ndim(scale)):
        raise UserError(f"{source} takes grey images, and `backbone_pixels={pixels!r}` is for RGB.")
    x = keras.ops.flip(x, -1) if is_bgr else x
    x = keras.layers.Rescaling(np.array(scale).tolist(), np.array(offset).tolist())(x)
    named = getattr(network, "input", None)
    if isinstance(named, dict):
        x = dict.fromkeys(named, x)
    try:
        output = network(x)
    except Exception as error:  # A user's layer may raise anything.
        raise UserError(
            f"{source} cannot be called on images of {images.shape[1]}×{images.shape[2]}. Try "
            f"another `image_size`. {error}"
        ) from None
    return frozen(images, _pooled(source, output, images.shape[1:3]))


def frozen(inputs: Tensor, features: Tensor) -> keras.Model:
    """Return the backbone that ends in these features, their standardisation and dropout."""
    standard = keras.layers.BatchNormalization(center=False, scale=False, epsilon=1e-12)
    rate = np.clip(1 - _KEPT_FEATURES / features.shape[-1], 0, _DROPOUT)
    dropout = keras.layers.Dropout(float(rate))
    backbone = keras.Model(inputs, dropout(standard(features)), name=NAME)
    backbone.trainable = False
    return backbone


def _own_shape(source: str, network: keras.Model) -> Shape:
    inputs = getattr(network, "inputs", None) or ()
    shapes = [tuple(each.shape[1:]) for each in inputs]
    if any("token_ids" in each.name for each in inputs):
        raise UserError(
            f"{source} takes text, and these inputs are images. For text, give it to a run as "
            "`backbone`, or build an encoder on it for kc.CapsuleModel."
        )
    if len(shapes) != 1 or len(shapes[0]) != 3 or shapes[0][-1] not in (1, 3):
        raise UserError(
            f"{source} takes inputs of the shape {shapes or 'unknown'}. A backbone must take one "
            "image, as (height, width, 3) or (height, width, 1). Choose a network for images."
        )
    return shapes[0]


def _image_shape(source: str, network: keras.Model, size: Shape | None) -> Shape:
    *own, channels = _own_shape(source, network)
    height, width = size or [side or USUAL_SIDE for side in own]
    if own[0] not in (None, height) or own[1] not in (None, width):
        raise UserError(f"{source} takes images of {own[0]}×{own[1]} only: drop `image_size`.")
    return height, width, channels


def _pooled(source: str, output: Any, size: Shape) -> Tensor:
    """Return a feature map's mean, a transformer's class token, or a vector as it is."""
    outputs = keras.tree.flatten(output)
    if all(len(each.shape) == 4 for each in outputs):  # Stages: the deepest is small and wide.
        depths = [(-(each.shape[1] or 0), each.shape[-1] or 0) for each in outputs]
        outputs = [each for each, d in zip(outputs, depths, strict=True) if d == max(depths)]
    features, *others = outputs
    if others or len(features.shape) not in (2, 3, 4) or not features.shape[-1]:
        shapes = [tuple(each.shape[1:]) for each in (features, *others)]
        raise UserError(
            f"{source} returns the shapes {shapes}. A backbone must return one feature map, one "
            "sequence of tokens or one vector. Save a keras.Model that ends at such a layer."
        )
    if len(features.shape) == 4:
        return keras.layers.GlobalAveragePooling2D("channels_last")(features)
    if len(features.shape) == 2:
        return features
    if _has_class_token(features.shape[1] or 0, size):
        return features[:, 0]
    return keras.layers.GlobalAveragePooling1D("channels_last")(features)


def _has_class_token(tokens: int, size: Shape) -> bool:
    """A class token comes alone, with a distillation token, or with four registers."""
    return not _is_grid(tokens, size) and any(_is_grid(tokens - n, size) for n in (1, 2, 5))


def _is_grid(tokens: int, size: Shape) -> bool:
    """Return whether square patches of some side would cut an image into that many tokens."""
    patches = [(size[0] // side) * (size[1] // side) for side in _PATCH_SIDES]
    return tokens > 0 and tokens in patches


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
    scaling = (x for x in _compat.leaves(network) if not type(x).__name__.startswith(_KEEP_SCALE))
    first = next(scaling, None)
    build = _family(network)
    if isinstance(first, keras.layers.Rescaling) and np.max(first.scale) < 0.1:
        way = "from 0 to 255"
        normalisation = NORMALISATIONS["bytes"]
    elif build:
        is_bare = not isinstance(first, keras.layers.Normalization)
        if is_bare and "include_preprocessing" in inspect.signature(build).parameters:
            raise UserError(
                f"{path} was built without its preprocessing. Say what it expects with "
                "`backbone_pixels`: imagenet for ConvNeXt and EfficientNetV2B0 to B3, and signed "
                "for MobileNetV3 and the other EfficientNetV2."
            )
        way = f"as {build.__name__} does"
        normalisation = of_application(build)
    elif inner := next(filter(_family, _compat.all_layers(network)), None):
        raise UserError(
            f"{path} holds {inner.name}, and does not show how its pixels are normalised. Say it "
            "with `backbone_pixels`."
        )
    else:
        way = "from 0 to 1"
        normalisation = NORMALISATIONS["unit"]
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
    return (
        own_class_problem(error)
        or f"{path} is damaged, or cannot be loaded here: {str(error)[:500]}"
    )


def own_class_problem(error: Exception) -> str:
    """Say so if a model failed to load for want of one of the user's classes."""
    found = re.findall(r"Could not locate (?:class|function) '(.*?)'", str(error))
    if not found:
        return ""
    return (
        f"The model needs your own {found[-1]}. Give `router` or `model` as in training, or in "
        "Python import and register it."
    )


def _applications() -> dict[str, Callable[..., keras.Model]]:
    names = (name for name in dir(keras.applications) if name[0].isupper())
    return {name.lower(): getattr(keras.applications, name) for name in names}


def _family(layer: keras.Layer) -> Callable[..., keras.Model] | None:
    """Return the function of `keras.applications` that a model is named after."""
    if not isinstance(layer, keras.Model):
        return None
    name = re.sub("[-_]", "", layer.name.lower())
    builders = _applications()
    return builders.get(max(filter(name.startswith, builders), key=len, default=""))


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
    return network, of_application(build)


def hub_loader(preset: str) -> Callable[..., keras.Model]:
    """Return KerasHub's `from_preset`, or raise if it cannot know `preset`."""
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
    return keras_hub.models.Backbone.from_preset


def _from_hub(preset: str, size: Shape | None, pixels: str) -> tuple[keras.Model, Normalisation]:
    load = hub_loader(preset)
    try:
        with keras.StatelessScope(initialize_variables=False):
            outline = load(preset, load_weights=False)
    except Exception as error:  # Each hub, and each converter of weights, has its own errors.
        raise not_loaded(preset, error) from None
    *fixed, channels = _own_shape(preset, outline)
    try:
        stated, normalisation = _preprocessing(preset)
    except Exception as error:
        if pixels == "auto":
            raise UserError(
                f"Cannot read how {preset} normalises pixels: {_reason(error)}\nCheck the network "
                "connection, or say it with `backbone_pixels`."
            ) from None
        stated, normalisation = None, None
    normalisation = NORMALISATIONS.get(pixels, normalisation)
    if normalisation is None:
        raise UserError(
            f"{preset} does not say how to normalise pixels. Say it with `backbone_pixels`: most "
            "networks take imagenet."
        )
    own = tuple(side or USUAL_SIDE for side in stated or fixed)
    if hasattr(outline, "position_embedding_shape") and max(own) > 2 * USUAL_SIDE:
        own = (USUAL_SIDE, USUAL_SIDE)  # DINOv2 has positions for 518, and is used at 224.
    size = tuple(size or own)
    arguments = inspect.signature(type(outline).__init__).parameters
    name = "input_shape" if "input_shape" in arguments else "image_shape"  # As in EfficientNet.
    try:
        network = load(preset, **{name: (*size, channels)})
    except Exception as error:
        remedy = (
            f"Some transformers take only their own size, {own[0]}×{own[1]}: drop `image_size`."
        )
        raise UserError(
            f"Cannot load {preset} for images of {size[0]}×{size[1]}: {_reason(error)}\n"
            + (_CHECK_SOURCE if size == own or _is_offline(error) else remedy)
        ) from None
    _require_storable(preset, network)
    return network, normalisation


def not_loaded(preset: str, error: Exception) -> UserError:
    return UserError(f"Cannot load {preset}: {_reason(error)}\n{_CHECK_SOURCE}")


def _preprocessing(preset: str) -> tuple[Shape | None, Normalisation | None]:
    """Return the size and the normalisation that a preset states. Not every one does."""
    from keras_hub.layers import ImageConverter
    from keras_hub.src.utils.preset_utils import load_json

    try:
        if "model_type" in load_json(preset):  # KerasHub reads little or none of this file.
            return None, of_transformers(load_json(preset, "preprocessor_config.json"))
        converter = ImageConverter.from_preset(preset)
    except FileNotFoundError as error:
        if _is_offline(error):
            raise
        converter = None
    if converter is None or converter.scale is None:
        return getattr(converter, "image_size", None), None
    scale = 255 * np.array(converter.scale)
    return converter.image_size, Normalisation(scale, converter.offset or 0.0)


def _is_offline(error: BaseException | None) -> bool:
    """KerasHub reports a file that it could not ask Hugging Face for as one that does not exist."""
    return error is not None and (
        type(error).__name__ == "LocalEntryNotFoundError" or _is_offline(error.__cause__)
    )


def _reason(error: Exception) -> str:
    if _is_offline(error):
        return "Hugging Face cannot be reached."
    return str(error).strip().partition("\n")[0].partition(" Target variable")[0]  # Not its values.


def _require_storable(preset: str, network: keras.Model) -> None:
    """KerasHub's config drops arguments of some networks, which then could not be reopened."""
    with keras.StatelessScope(initialize_variables=False):
        rebuilt = type(network).from_config(network.get_config())
    if [w.shape for w in rebuilt.weights] != [w.shape for w in network.weights]:
        raise UserError(
            f"KerasHub cannot save {preset} and load it again. Choose another backbone."
        )
