"""The model that flags ask for: a preset, a backbone, a trained model or the user's own."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras

from keras_capsnet import _compat
from keras_capsnet.errors import UserError
from keras_capsnet.models import backbones
from keras_capsnet.models.architectures import preset_network
from keras_capsnet.models.baseline import Baseline
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.models.capsule_model import CapsuleModel
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.models.cnns import PAPER_CNNS
from keras_capsnet.models.u_nets import capsule_u_net, plain_u_net
from keras_capsnet.recipe import Recipe
from keras_capsnet.trainer.data.dataset import Dataset
from keras_capsnet.trainer.request import ARGUMENTS
from keras_capsnet.trainer.runs.loading import load_model
from keras_capsnet.utils.aliases import Shape

log = logging.getLogger(__name__)

# With one of these flags a preset is no longer the paper's size, and nor is its CNN.
_SIZES = ("conv_filters", "primary_types", "share_weights")

#: What a segmenter gets for the flags that were left open.
U_NET_SIZES: dict[str, Any] = {
    "routings": 3,
    "router": "dynamic",
    "primary_types": 4,
    "conv_filters": 16,
}


def base_model(recipe: Recipe, dataset: Dataset) -> CapsNet | None:
    """Return the backbone's or the trained model that a run starts from. It sets the input."""
    if recipe.model.backbone:
        return _on_backbone(recipe, dataset)
    return _stored_model(recipe) if recipe.model.init_from else None


def new_model(recipe: Recipe, dataset: Dataset, shape: Shape, base: CapsNet | None) -> Classifier:
    """Build a recipe's preset for pictures of `shape`, or else a model on the layers of `base`."""
    chosen, classes = recipe.model, len(dataset.class_names)
    options = _options(recipe, dataset)
    if chosen.backbone and base is not None:
        return base
    with _as_mistakes():
        if base is not None:
            return _with_new_classes(base, classes, chosen.freeze, options)
        is_papers = chosen.preset in PAPER_CNNS and not any(getattr(chosen, n) for n in _SIZES)
        if chosen.baseline and is_papers:
            shared = ("algorithm", "class_names", "multi_label", "dtype")
            return Baseline(chosen.preset, shape, classes, **{n: options[n] for n in shared})
        patch = (*(side - recipe.data.crop for side in shape[:-1]), shape[-1])
        return preset_network(chosen.preset, input_shape=patch, num_classes=classes, **options)


def segmenter(recipe: Recipe, dataset: Dataset, patch: Shape, own: Classifier | None) -> Classifier:
    """Return a run's capsule network for masks, or the user's `own`, or a U-Net as large."""
    chosen, classes = recipe.model, len(dataset.class_names)
    options: dict[str, Any] = {
        "value_range": (0, 1) if dataset.layout.kind == "picture" else None,
        "class_names": dataset.class_names,
        "palette": dataset.masks.palette if dataset.masks else (),
        "conv_filters": chosen.conv_filters or U_NET_SIZES["conv_filters"],
        "dtype": chosen.precision,
    }
    routing = (chosen.routings, chosen.router, chosen.primary_types)
    model = own or capsule_u_net(patch, classes, *routing, **options)
    return (
        plain_u_net(patch, classes, model.count_params(), **options) if chosen.baseline else model
    )


def baseline_of(model: Classifier, recipe: Recipe) -> Classifier:
    """Return the plain CNN that stands for a run's capsule `model`."""
    if isinstance(model, CapsuleModel):
        keras.utils.set_random_seed(recipe.schedule.seed)
        with _as_mistakes():
            return Baseline(model)
    if recipe.model.model:
        raise UserError("`baseline` replaces a model's capsules, and `model` builds none.")
    return model


@contextmanager
def _as_mistakes() -> Iterator[None]:
    """What a model refuses, the user has asked for."""
    try:
        yield
    except ValueError as error:
        raise UserError(str(error)) from None


def _options(recipe: Recipe, dataset: Dataset) -> dict[str, Any]:
    """Return the arguments of a model that follow from the flags and the classes."""
    chosen = recipe.model
    options = {argument: getattr(chosen, name) for name, argument in ARGUMENTS.items()}
    if chosen.no_decoder is not None or chosen.reconstruction_weight:
        options["decoder"] = not chosen.no_decoder
    if chosen.baseline:  # It has none, and making one would use up the seed's numbers.
        options["decoder"] = False
    return {
        **{name: value for name, value in options.items() if value is not None},
        "class_names": dataset.class_names,
        "multi_label": dataset.multi_label,
        "dtype": chosen.precision,
    }


def _on_backbone(recipe: Recipe, dataset: Dataset) -> CapsNet:
    source, pixels = recipe.model.backbone, recipe.model.backbone_pixels
    classes, options = len(dataset.class_names), _options(recipe, dataset)
    keras.utils.set_random_seed(recipe.schedule.seed)
    with _as_mistakes():
        model = CapsNet.from_backbone(source, classes, recipe.data.image_size, pixels, **options)
    if recipe.data.channels not in (None, channels := model.input_shape[-1]):
        raise UserError(f"{source} takes {channels} channel(s): drop `channels`.")
    model.preset = None  # The run standardises the features itself, and has its own schedule.
    return model


def _with_new_classes(
    base: CapsNet, classes: int, freeze: bool, options: Mapping[str, Any]
) -> CapsNet:
    bounds = base.value_range or (None if base.channel_scale else (0, 1))
    model = base.with_new_classes(classes, freeze=freeze, value_range=bounds, **options)
    if backbone := backbones.pretrained_in(model):
        log.info("The pretrained backbone stays frozen: a head's rate would ruin it.")
        for layer in _compat.all_layers(backbone):
            layer.trainable = False
    return model


def _stored_model(recipe: Recipe) -> CapsNet:
    """Return the model of `init_from`, if it suits the other flags."""
    base = load_model(Path(path := recipe.model.init_from))
    if not isinstance(base, CapsNet):
        raise UserError(
            f"{path} is a plain CNN or a model of your own. `init_from` takes a CapsNet."
        )
    *size, channels = base.picture_shape
    if None in size or (len(size) != 2 and base.contract.kind == "picture"):
        raise UserError(f"{path} does not take pictures of one size.")
    fixed = {name: base.get_config()[name] for name in ("conv_filters", "primary_types")}
    for name, value in {**fixed, "image_size": size, "channels": channels}.items():
        if recipe.fields()[name] not in (None, value):
            raise UserError(f"{path} was built with `{name}={value!r}`: drop the flag.")
    return base
