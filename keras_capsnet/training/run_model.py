"""The model of a run: a preset fitted to the data, or a trained one to fine-tune."""

import dataclasses
import math
from typing import Any

from keras_capsnet.aliases import Shape
from keras_capsnet.data.source import Source
from keras_capsnet.errors import UserError
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.models.schedule import starting_rate
from keras_capsnet.training.settings import Settings, flag, typed

_PAPER_KERNEL, _PAPER_VALUES, _PAPER_WEIGHT = 9, 784, 0.0005

# The first convolution's stride keeps its output within this width. The paper's is 20.
_MAX_FEATURE_WIDTH = 24

# The settings that are arguments of `CapsNet` too.
_ARGUMENTS = ("routings", "reconstruction_weight", "conv_filters", "primary_types", "algorithm")


def new_model(settings: Settings, source: Source, shape: Shape, base: CapsNet | None) -> CapsNet:
    """Build an untrained model, or one with the lower layers of `base`."""
    options: dict[str, Any] = {
        **{name: value for name in _ARGUMENTS if (value := getattr(settings, name)) is not None},
        **({"decoder": False} if settings.no_decoder else {}),
        **({"share_weights": True} if settings.share_weights else {}),
        "class_names": source.class_names,
        "multi_label": source.multi_label,
        "dtype": settings.precision,
    }
    if settings.reconstruction_weight:
        options.setdefault("decoder", True)
    classes = len(source.class_names)
    try:
        if base is not None:
            return base.with_new_classes(classes, freeze=settings.freeze, **options)
        assert settings.preset
        if settings.preset == "mnist":
            options.update(_first_convolution(shape))
        # The error is a sum over the pixels, and would drown the margin loss on larger pictures.
        weight = _PAPER_WEIGHT * min(_PAPER_VALUES / math.prod(shape), 1)
        options.setdefault("reconstruction_weight", weight)
        return CapsNet.from_preset(
            settings.preset, input_shape=shape, num_classes=classes, **options
        )
    except ValueError as error:
        raise UserError(str(error)) from None


def copy_of(model: CapsNet, **overrides: Any) -> CapsNet:
    """Return an uncompiled model with the same weights."""
    copy = CapsNet.from_config({**model.get_config(), **overrides})
    copy.set_weights(model.get_weights())
    return copy


def filled_from(settings: Settings, model: CapsNet) -> Settings:
    """Return the settings with the values that were left to the model."""
    config = model.get_config()
    rate = settings.learning_rate or starting_rate(model)
    return dataclasses.replace(settings, learning_rate=rate, **{n: config[n] for n in _ARGUMENTS})


def require_compatible(settings: Settings, base: CapsNet | None) -> None:
    """Raise for settings that contradict each other or the model to fine-tune, or that need one."""
    if settings.no_decoder and settings.reconstruction_weight:
        raise UserError("--reconstruction-weight needs the decoder: drop it or --no-decoder.")
    if base is None:
        if settings.freeze:
            raise UserError(
                "--freeze keeps the layers of --init-from fixed, so it needs that flag."
            )
        return
    if settings.preset:
        raise UserError("--init-from brings its own model: drop --preset.")
    *size, channels = base.input_shape[1:]
    if len(size) != 2 or None in size:
        raise UserError(f"{settings.init_from} does not take pictures of one size.")
    fixed = {name: base.get_config()[name] for name in ("conv_filters", "primary_types")}
    for name, value in {**fixed, "image_size": size, "channels": channels}.items():
        if getattr(settings, name) not in (None, value):
            raise UserError(
                f"{settings.init_from} was built with {flag(name)} {typed(value)}: drop the flag."
            )


def _first_convolution(shape: Shape) -> dict[str, Any]:
    """Return the paper's settings for 28×28×1, and their nearest equivalent for other shapes."""
    longest, shortest = max(shape[:2]), min(shape[:2])
    stride = max(math.ceil((longest - _PAPER_KERNEL + 1) / _MAX_FEATURE_WIDTH), 1)
    kernel = max(_PAPER_KERNEL, stride)
    return {
        "conv_kernel_size": kernel,
        "conv_strides": stride,
        "padding": "valid" if shortest >= (_PAPER_KERNEL - 1) * stride + kernel else "same",
    }
