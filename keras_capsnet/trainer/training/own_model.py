"""The model that a user's function builds, in the place of a preset's."""

import inspect
import json
import runpy
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras

from keras_capsnet import _compat
from keras_capsnet.errors import UserError
from keras_capsnet.layers.known_tokens import KnownTokens
from keras_capsnet.layers.normalization import ChannelScale
from keras_capsnet.layers.routed import copy_router
from keras_capsnet.models.capsnet import CapsNet, CapsuleModel
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.recipe import Recipe
from keras_capsnet.trainer.data.inputs import inputs_of
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.request import ARGUMENTS, Request
from keras_capsnet.trainer.runs.checkpoints import set_last_weights
from keras_capsnet.trainer.runs.config import MODEL_CLASSES, model_from
from keras_capsnet.trainer.tasks import task_of
from keras_capsnet.trainer.training.own_compile import REGISTER, Compiled, compiled_of
from keras_capsnet.utils.aliases import Shape
from keras_capsnet.utils.arguments import ROUTERS

#: Returns a model, given `input_shape` and `num_classes`.
Build = Callable[..., Any]


def imported(flag: str, place: str) -> Any:
    """Run the file of FILE.py:NAME, and return that function or class."""
    file, _, name = place.rpartition(":")
    if not file or not name.isidentifier():
        raise UserError(f"The recipe only names {place}. Give it again, as `{flag}`.")
    if not Path(file).is_file():
        raise UserError(f"`{flag}`: {file} does not exist.")
    if (folder := str(Path(file).parent)) not in sys.path:
        sys.path.append(folder)  # For the modules beside it.
    if not callable(found := runpy.run_path(file, run_name=Path(file).stem).get(name)):
        raise UserError(f"`{flag}`: {file} has no function or class {name!r}.")
    return found


def import_code(request: Request) -> None:
    """Run the files that the user has named, which may register classes of a stored model."""
    if request.get("model") and not request.build:
        imported("model", request.get("model"))
    if request.get("router"):
        router_of(request, request.get("router"))


def router_of(request: Request, name: str | None) -> Any:
    """Return a new router for a recipe's `name` of one. Keras can then load its class."""
    if not name or name in ROUTERS:
        return name
    router = request.router
    if router is None:
        kind = imported("router", name)
        if not (isinstance(kind, type) and issubclass(kind, keras.Layer)):
            raise UserError(f"`router`: {name} is no subclass of kc.routers.Router.")
        try:
            router = kind()
        except TypeError as error:
            raise UserError(f"`router`: each argument needs a default. {error}") from None
    keras.saving.get_custom_objects()[keras.saving.get_registered_name(type(router))] = type(router)
    return copy_router(router)


def with_flags(build: Build, request: Request) -> Build:
    """Return `build` with the flags of the network that its signature names. Refuse the others."""
    named = inspect.signature(build).parameters
    ours = ("no_decoder", *ARGUMENTS)
    others = (name for name in ours if name not in named)
    request.refuse("`model` builds the whole network. Give it such arguments, or drop", *others)
    fields = request.recipe.fields()
    values = {x: fields[x] for x in ours if x in named and (x in request.given or fields[x])}

    def built(shape: Shape, classes: int) -> Any:
        router = {"router": router_of(request, values["router"])} if "router" in values else {}
        return build(shape, classes, **values | router)

    return built


def own_model(
    build: Build, manifest: Manifest, shape: Shape, recipe: Recipe
) -> tuple[Classifier, Compiled]:
    """Return what `build` makes for the data, in a form that a run can store and open again."""
    precision = recipe.model.precision
    are_tokens = len(shape) == 1
    are_pairs = recipe.data.scene == "pairs"
    manifest = replace(manifest, multi_label=manifest.multi_label or are_pairs)
    before = keras.config.dtype_policy()
    classes = len(manifest.classes)
    keras.config.set_dtype_policy(precision)
    try:
        built = build(shape, classes)
    finally:
        keras.config.set_dtype_policy(before)
    try:
        model, more = task_of(manifest).adopt(built, manifest, precision)
    except ValueError as error:
        reason = (
            str(error)
            .replace("`network`", "It")
            .replace("`labeller`", "It")
            .replace("`estimator`", "It")
        )
        raise UserError(
            f"`model` must build a CapsuleModel or a Keras classifier. {reason}"
        ) from None
    sizes = zip(model.input_shape[1:], shape, strict=False)
    taken = tuple(size or wanted for size, wanted in sizes)
    if (taken, len(model.input_shape), model.num_classes) != (shape, len(shape) + 1, classes):
        raise UserError(
            f"`model` was asked for inputs of {shape} and {classes} classes, but built a model of "
            f"{model.input_shape[1:]} and {model.num_classes}."
        )

    config = {**model.get_config(), "class_names": manifest.classes, "calibration": None}
    config.update(value_range=model.value_range or (0, 1), contract={})
    config.update(more)
    if are_pairs:
        config.update(objects=2)
    embedding = embedding_of(model)
    if embedding and are_tokens:
        config.update(value_range=(0, embedding.input_dim - 1))
    elif are_tokens:
        raise UserError("`model` gets token numbers, so it must begin with an `Embedding`.")
    elif embedding in model.layers:
        raise UserError(
            "`model` begins with an `Embedding`, so the data must be an array or a table with a "
            "row of whole numbers for each sample, and the model must take the shape (tokens,)."
        )
    elif inputs_of(manifest).value_range is None:
        config.update(_with_channel_scale(model))
    try:
        copy = model_from(json.loads(json.dumps(config)))
        set_last_weights(copy, model.get_weights())
    except (TypeError, ValueError) as error:
        raise UserError(
            f"The run could not open this model again. {REGISTER} "
            f"Keras says: {str(error).strip().splitlines()[-1][:300]}"
        ) from None
    return copy, compiled_of(built, model)


def embedding_of(model: keras.Model) -> keras.layers.Embedding | None:
    """Return a model's first layer with weights, if that is an `Embedding`."""
    first = next((layer for layer in _compat.leaves(model) if _learns(layer)), None)
    return first if isinstance(first, keras.layers.Embedding) else None


def _learns(layer: keras.Layer) -> bool:
    return bool(layer.weights) and not isinstance(layer, KnownTokens)


def _with_channel_scale(model: Classifier) -> dict[str, Any]:
    """Return the changes to a model's config that put a `ChannelScale` in front, if it has none."""
    if model.channel_scale is not None:
        return {"value_range": None}
    if isinstance(model, CapsNet):
        return {"value_range": None, "scale_channels": True}
    is_capsules = isinstance(model, CapsuleModel)
    network = keras.Model(model.input, model.readout.input if is_capsules else model.output)
    x = keras.Input(model.input_shape[1:], name="images")
    # Called as a function, its layers become the new model's own.
    graph = keras.Model(x, keras.Function.call(network, ChannelScale(dtype=model.dtype_policy)(x)))
    part = next(name for name in MODEL_CLASSES if name in model.get_config())
    return {"value_range": None, part: keras.saving.serialize_keras_object(graph)}
