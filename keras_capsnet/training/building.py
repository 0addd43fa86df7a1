"""The model that flags ask for: a preset, a trained model with new classes, or a backbone."""

import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras

from keras_capsnet import _compat
from keras_capsnet.data.dataset import Dataset
from keras_capsnet.errors import UserError
from keras_capsnet.models import backbones
from keras_capsnet.models.baseline import Baseline
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.recipe.parts import FLAGS, Request
from keras_capsnet.recipe.presets import PAPER_WEIGHT, PRESETS, Preset, fitted_weight
from keras_capsnet.runs.folder import load_model
from keras_capsnet.utils.aliases import Shape

log = logging.getLogger(__name__)

_PAPER_KERNEL = 9

# The first convolution's stride keeps its output within this width. The paper's is 20.
_MAX_FEATURE_WIDTH = 24

#: The flags that are arguments of `CapsNet`, and its names for them.
ARGUMENTS = {name: flag.argument for name, flag in FLAGS.items() if flag.argument}


def new_model(
    flags: Mapping[str, Any], name: str, dataset: Dataset, shape: Shape, base: CapsNet | None
) -> Classifier:
    """Build the preset `name` for pictures of `shape`, or a model on the lower layers of `base`."""
    preset, classes, options = PRESETS[name], len(dataset.class_names), _options(flags, dataset)
    if flags.get("backbone") and base is not None:
        return base
    try:
        if preset.cnn:
            if dataset.multi_label:
                raise UserError(f"The preset {name} needs one label a picture.")
            return Baseline(name.removesuffix("-cnn"), shape, classes, **options)
        options["multi_label"] = dataset.multi_label
        if flags.get("no_decoder") or flags.get("reconstruction_weight"):
            options["decoder"] = not flags.get("no_decoder")
        if base is not None:
            options["value_range"] = base.value_range or (0, 1)
            model = base.with_new_classes(classes, freeze=flags.get("freeze", False), **options)
            if model.backbone is not None and model.backbone.name == backbones.NAME:
                log.info("The pretrained backbone stays frozen: a head's rate would ruin it.")
                for layer in _compat.all_layers(model.backbone):
                    layer.trainable = False
            return model
        if preset.side is None:
            options = {**_fitted_to(shape, preset), **options}
        shape = (shape[0] - preset.crop, shape[1] - preset.crop, shape[2])
        return CapsNet.from_preset(name, input_shape=shape, num_classes=classes, **options)
    except ValueError as error:
        raise UserError(str(error)) from None


def on_backbone(flags: Mapping[str, Any], dataset: Dataset) -> CapsNet:
    """Return capsules on the pretrained network that the flags name."""
    keras.utils.set_random_seed(flags.get("seed", FLAGS["seed"].default))
    try:
        model = CapsNet.from_backbone(
            flags["backbone"],
            len(dataset.class_names),
            flags.get("image_size"),
            flags.get("backbone_pixels", "auto"),
            multi_label=dataset.multi_label,
            **_options(flags, dataset),
        )
    except ValueError as error:
        raise UserError(str(error)) from None
    if flags.get("channels", channels := model.input_shape[-1]) != channels:
        raise UserError(f"{flags['backbone']} takes {channels} channel(s): drop `channels`.")
    return model


def _options(flags: Mapping[str, Any], dataset: Dataset) -> dict[str, Any]:
    """Return the arguments of a model that follow from the flags and the classes."""
    return {
        **{a: flags[n] for n, a in ARGUMENTS.items() if flags.get(n, False) is not False},
        "class_names": dataset.class_names,
        "dtype": flags.get("precision", FLAGS["precision"].default),
    }


def _fitted_to(shape: Shape, preset: Preset) -> dict[str, Any]:
    """Return the preset's arguments for 28×28×1, and their nearest equivalent for other shapes."""
    weight = fitted_weight(preset.network.get("reconstruction_weight", PAPER_WEIGHT), shape)
    if preset.stem:
        return {"reconstruction_weight": weight}
    longest, shortest = max(shape[:2]), min(shape[:2])
    stride = max(math.ceil((longest - _PAPER_KERNEL + 1) / _MAX_FEATURE_WIDTH), 1)
    kernel = max(_PAPER_KERNEL, stride)
    return {
        "reconstruction_weight": weight,
        "conv_kernel_size": kernel,
        "conv_strides": stride,
        "padding": "valid" if shortest >= (_PAPER_KERNEL - 1) * stride + kernel else "same",
    }


def base_model(request: Request) -> CapsNet | None:
    """Return the trained model that the request wants to start from, if it suits the request."""
    if not (path := request.get("init_from")):
        return None
    base = load_model(Path(path))
    if request.get("preset"):
        raise UserError("`init_from` brings its own model: drop `preset`.")
    if not isinstance(base, CapsNet):
        raise UserError(
            f"{path} is a plain CNN or a model of your own. `init_from` takes a CapsNet."
        )
    *size, channels = base.picture_shape
    if len(size) != 2 or None in size:
        raise UserError(f"{path} does not take pictures of one size.")
    fixed = {name: base.get_config()[name] for name in ("conv_filters", "primary_types")}
    for name, value in {**fixed, "image_size": size, "channels": channels}.items():
        if request.get(name, value) != value:
            raise UserError(f"{path} was built with `{name}={value!r}`: drop the flag.")
    return base
