"""The model that a run starts from: a pretrained backbone, or a trained model."""

from pathlib import Path

import keras

from keras_capsnet.errors import UserError
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.preprocessing import preprocessor_for
from keras_capsnet.recipe import Recipe
from keras_capsnet.trainer.data.inputs import inputs_of
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.runs.loading import load_model
from keras_capsnet.trainer.tasks import task_of
from keras_capsnet.trainer.tasks.classifiers import as_mistakes, model_options


def base_model(recipe: Recipe, manifest: Manifest) -> CapsNet | None:
    """Return the backbone's or the trained model that a run starts from. It sets the input."""
    if recipe.model.backbone:
        return _on_backbone(recipe, manifest)
    return _stored_model(recipe) if recipe.model.init_from else None


def _on_backbone(recipe: Recipe, manifest: Manifest) -> CapsNet:
    options = model_options(recipe, manifest) | task_of(manifest).outputs(manifest)
    keras.utils.set_random_seed(recipe.schedule.seed)
    with as_mistakes():
        model = inputs_of(manifest).on_backbone(recipe, options.pop("num_classes"), **options)
    model.preset = None  # The run standardises the features itself, and has its own schedule.
    return model


def _stored_model(recipe: Recipe) -> CapsNet:
    """Return the model of `init_from`, if it suits the other flags."""
    base = load_model(Path(path := recipe.model.init_from))
    if not isinstance(base, CapsNet):
        raise UserError(
            f"{path} is a plain CNN, a regression or a model of your own. "
            "`init_from` takes a CapsNet."
        )
    if base.contract.vocabulary:
        return base
    *size, channels = base.image_shape
    if None in size or len(size) != preprocessor_for(base.contract).axes:
        raise UserError(f"{path} does not take images of one size.")
    fixed = {name: base.get_config()[name] for name in ("conv_filters", "primary_types")}
    for name, value in {**fixed, "image_size": size, "channels": channels}.items():
        if recipe.fields()[name] not in (None, value):
            raise UserError(f"{path} was built with `{name}={value!r}`: drop the flag.")
    return base
