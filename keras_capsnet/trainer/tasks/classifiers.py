"""The classifier that flags ask for: a preset, its plain CNN, or one on another's layers."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import keras

from keras_capsnet import _compat
from keras_capsnet.errors import UserError
from keras_capsnet.layers.capsule_layer import Length
from keras_capsnet.models.baseline import Baseline
from keras_capsnet.models.capsnet import CapsNet, CapsuleModel, preset_network
from keras_capsnet.models.classifier import Classifier, graph_of
from keras_capsnet.models.head import pretrained_in
from keras_capsnet.models.paper_cnns import PAPER_CNNS
from keras_capsnet.recipe.parts import Recipe
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.request import ARGUMENTS

log = logging.getLogger(__name__)

# With one of these flags a preset is no longer the paper's size, and nor is its CNN.
_SIZES = ("conv_filters", "primary_types", "share_weights")


def new_model(recipe: Recipe, base: CapsNet | None, **options: Any) -> Classifier:
    """Build a recipe's preset, or else a model on the layers of `base`."""
    chosen = recipe.model
    shape, classes = options.pop("input_shape"), options.pop("num_classes")
    if chosen.backbone and base is not None:
        return base
    with as_mistakes():
        if base is not None:
            return _with_new_classes(base, classes, chosen.freeze, options)
        is_papers = chosen.preset in PAPER_CNNS and not any(getattr(chosen, n) for n in _SIZES)
        if chosen.baseline and is_papers:
            shared = ("algorithm", "class_names", "multi_label", "dtype")
            return Baseline(chosen.preset, shape, classes, **{n: options[n] for n in shared})
        patch = (*(side - recipe.data.crop for side in shape[:-1]), shape[-1])
        options |= {"crop_from": shape[:-1]} if recipe.data.crop else {}
        return preset_network(chosen.preset, input_shape=patch, num_classes=classes, **options)


def baseline_of(model: Classifier, recipe: Recipe) -> Classifier:
    """Return the plain CNN that stands for a run's capsule `model`."""
    if isinstance(model, CapsuleModel):
        keras.utils.set_random_seed(recipe.schedule.seed)
        with as_mistakes():
            return Baseline(model)
    if recipe.model.model:
        raise UserError("`baseline` replaces a model's capsules, and `model` builds none.")
    return model


@contextmanager
def as_mistakes() -> Iterator[None]:
    """What a model refuses, the user has asked for."""
    try:
        yield
    except ValueError as error:
        raise UserError(str(error)) from None


def model_options(recipe: Recipe, manifest: Manifest) -> dict[str, Any]:
    """Return the arguments of a model that follow from the flags and the classes."""
    chosen = recipe.model
    options = {argument: getattr(chosen, name) for name, argument in ARGUMENTS.items()}
    if chosen.no_decoder is not None or chosen.reconstruction_weight:
        options["decoder"] = not chosen.no_decoder
    if chosen.baseline:  # It has none, and making one would use up the seed's numbers.
        options["decoder"] = False
    return {
        **{name: value for name, value in options.items() if value is not None},
        "multi_label": manifest.multi_label,
        "dtype": chosen.precision,
    }


def _with_new_classes(
    base: CapsNet, classes: int, freeze: bool, options: Mapping[str, Any]
) -> CapsNet:
    bounds = base.value_range or (None if base.channel_scale else (0, 1))
    model = base.with_new_classes(classes, freeze=freeze, **{**options, "value_range": bounds})
    if backbone := pretrained_in(model):
        log.info("The pretrained backbone stays frozen: a head's rate would ruin it.")
        for layer in _compat.all_layers(backbone):
            layer.trainable = False
    return model


def as_classifier(built: Any, **options: Any) -> Classifier:
    """A Keras model that ends in capsule lengths is a capsule network, and any other is plain."""
    if isinstance(built, Classifier):
        return built
    inputs, _ = graph_of("network", built, "(batch, classes)")
    if not isinstance(last := _compat.leaves(built)[-1], Length):
        return Baseline(built, **options)
    if last not in built.layers or not getattr(built, "inputs", None):
        raise ValueError("Leave out its `Length`, and return `kc.CapsuleModel(encoder)`.")
    return CapsuleModel(keras.Model(inputs, last.input), **options)
