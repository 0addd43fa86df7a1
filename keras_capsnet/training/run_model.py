"""The model of a run: a preset fitted to the data, or a trained one to fine-tune."""

import dataclasses
import math
from typing import Any, TypeVar

from keras_capsnet.aliases import Shape
from keras_capsnet.data.source import Source
from keras_capsnet.errors import UserError
from keras_capsnet.models.baseline import Baseline
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.models.schedule import starting_rate
from keras_capsnet.training.presets import Preset
from keras_capsnet.training.settings import Settings, flag, typed

_PAPER_KERNEL, _PAPER_VALUES, _PAPER_WEIGHT = 9, 784, 0.0005

# The first convolution's stride keeps its output within this width. The paper's is 20.
_MAX_FEATURE_WIDTH = 24

# The settings that are arguments of `CapsNet` too.
_ARGUMENTS = ("routings", "reconstruction_weight", "conv_filters", "primary_types", "algorithm")

# The switches, and the arguments that they stand for.
_SWITCHES = {
    "no_decoder": {"decoder": False},
    "share_weights": {"share_weights": True},
    "scale_primary": {"scale_primary": True},
    "class_bias": {"use_bias": True},
}

Model = TypeVar("Model", bound=Classifier)


def new_model(settings: Settings, source: Source, shape: Shape, base: CapsNet | None) -> Classifier:
    """Build an untrained model for pictures of `shape`, or one with the lower layers of `base`."""
    assert settings.preset
    preset = settings.recipe
    options: dict[str, Any] = {
        **{name: value for name in _ARGUMENTS if (value := getattr(settings, name)) is not None},
        "class_names": source.class_names,
        "dtype": settings.precision,
    }
    classes = len(source.class_names)
    if preset.baseline:
        if source.multi_label:
            raise UserError(f"The preset {settings.preset} needs one label a picture.")
        return Baseline(preset.baseline, shape, classes, **options)
    options["multi_label"] = source.multi_label
    for name, arguments in _SWITCHES.items():
        options.update(arguments if getattr(settings, name) else {})
    if settings.reconstruction_weight:
        options.setdefault("decoder", True)
    try:
        if base is not None:
            return base.with_new_classes(classes, freeze=settings.freeze, **options)
        if settings.preset == "mnist":
            options.update(_first_convolution(shape))
        if preset.side is None:
            # The error is a sum over pixels, and would drown the margin loss on larger pictures.
            weight = _PAPER_WEIGHT * min(_PAPER_VALUES / math.prod(shape), 1)
            options.setdefault("reconstruction_weight", weight)
        if min(shape[:2]) <= preset.crop:
            raise UserError(f"{settings.preset} needs an --image-size of over {preset.crop}.")
        shape = (shape[0] - preset.crop, shape[1] - preset.crop, shape[2])
        return CapsNet.from_preset(
            settings.preset, input_shape=shape, num_classes=classes, **options
        )
    except ValueError as error:
        raise UserError(str(error)) from None


def copy_of(model: Model, **overrides: Any) -> Model:
    """Return an uncompiled model with the same weights."""
    copy = type(model).from_config({**model.get_config(), **overrides})
    copy.set_weights(model.get_weights())
    return copy


def filled_from(settings: Settings, model: Classifier) -> Settings:
    """Return the settings with the values that were left to the model."""
    config = model.get_config()
    rate = settings.learning_rate or settings.recipe.rate_factor * starting_rate(model)
    return dataclasses.replace(
        settings, learning_rate=rate, **{n: config.get(n) for n in _ARGUMENTS}
    )


def require_compatible(settings: Settings, base: Classifier | None) -> None:
    """Raise for settings that contradict each other or the model to fine-tune, or that need one."""
    if settings.no_decoder and settings.reconstruction_weight:
        raise UserError("--reconstruction-weight needs the decoder: drop it or --no-decoder.")
    _require_suits_preset(settings, settings.recipe)
    if base is None:
        if settings.freeze:
            raise UserError(
                "--freeze keeps the layers of --init-from fixed, so it needs that flag."
            )
        return
    if settings.preset:
        raise UserError("--init-from brings its own model: drop --preset.")
    if not isinstance(base, CapsNet):
        raise UserError(f"{settings.init_from} is a baseline. --init-from takes a capsule network.")
    *size, channels = base.picture_shape
    if len(size) != 2 or None in size:
        raise UserError(f"{settings.init_from} does not take pictures of one size.")
    fixed = {name: base.get_config()[name] for name in ("conv_filters", "primary_types")}
    for name, value in {**fixed, "image_size": size, "channels": channels}.items():
        if getattr(settings, name) not in (None, value):
            raise UserError(
                f"{settings.init_from} was built with {flag(name)} {typed(value)}: drop the flag."
            )


def _require_suits_preset(settings: Settings, preset: Preset) -> None:
    unused: list[str] = []
    if preset.baseline:
        unused += [*_SWITCHES, *(name for name in _ARGUMENTS if name != "algorithm")]
    if preset.scene:
        unused += ["flip", "warp", "class_weights" if preset.scene == "pairs" else "shift"]
    if given := [flag(name) for name in unused if getattr(settings, name)]:
        raise UserError(f"The preset {settings.preset} does not take {', '.join(given)}.")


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
