"""From a request to a whole recipe, with the data and the model that it describes.

The data comes first, because it decides the preset. The model then decides the learning rate.
"""

from dataclasses import dataclass, replace
from typing import Any

import keras

from keras_capsnet.errors import UserError
from keras_capsnet.models.capsule_model import has_decoder
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.recipe import Recipe
from keras_capsnet.recipe.kinds import SWITCH
from keras_capsnet.schedules import highest_rate
from keras_capsnet.trainer.data.detect.arrays import in_memory
from keras_capsnet.trainer.data.groups import TrainedOn
from keras_capsnet.trainer.data.opening import requested, require_at_hand, select
from keras_capsnet.trainer.data.splits import divide
from keras_capsnet.trainer.request import ARGUMENTS, FLAGS, Request
from keras_capsnet.trainer.runs.folder import Run
from keras_capsnet.trainer.runs.own_data import decode_own, inherited, own_dataset, own_division
from keras_capsnet.trainer.training.data import Prepared, prepare
from keras_capsnet.trainer.training.network import (
    U_NET_SIZES,
    base_model,
    baseline_of,
    new_model,
    segmenter,
)
from keras_capsnet.trainer.training.own_model import imported, own_model


@dataclass(frozen=True)
class Job:
    """All that a run needs before its first step."""

    data: Prepared
    #: Untrained. Each stage and each fold trains a copy.
    model: Classifier
    #: What the model has learned from before this run, or `None` if the run has recorded that.
    past: TrainedOn | None

    @property
    def recipe(self) -> Recipe:
        return self.data.recipe


def resolve(request: Request) -> Job:
    """Decide all that a new run's `request` leaves open."""
    request.require_consistent()
    chosen = request.recipe.model
    build = request.build or (chosen.model and imported(chosen.model))
    dataset = requested(request)
    base = None if dataset.masks else base_model(request.recipe, dataset)
    past = inherited(chosen.init_from, chosen.backbone)
    data = prepare(request, dataset, base, past)
    for name in ("stop_at", "patience", "keep_best"):
        if getattr(data.recipe.schedule, name) and not data.has_validation:
            raise UserError(f"`{name}` needs validation samples: raise `validation_split`.")

    recipe, shape = data.recipe, data.splits()["train"].picture_shape
    keras.utils.set_random_seed(recipe.schedule.seed)
    if dataset.masks:
        return _segmenting(recipe, data, build)
    if build:
        model = own_model(build, dataset, shape, recipe.model.precision)
    else:
        model = new_model(recipe, dataset, shape, base)
    found = _flags_of(model)
    if recipe.model.baseline:
        model = baseline_of(model, recipe)
    found.update(
        no_decoder=not has_decoder(model), learning_rate=highest_rate(model, recipe.schedule)
    )
    left_open = {name: value for name, value in found.items() if recipe.fields()[name] is None}
    return _job(recipe.replace(**left_open), data, model, past)


def _segmenting(recipe: Recipe, data: Prepared, build: Any) -> Job:
    """Return the job of a run on masks."""
    dataset, shape = data.dataset, (*recipe.data.image_size, recipe.data.channels)
    unused = {name: False if FLAGS[name].kind is SWITCH else 0 for name in ARGUMENTS}
    found = {**unused, "no_decoder": True} | ({} if build else U_NET_SIZES)
    recipe = recipe.replace(**{n: x for n, x in found.items() if recipe.fields()[n] is None})
    model = own_model(build, dataset, shape, recipe.model.precision) if build else None
    model = segmenter(recipe, dataset, shape, model)
    return _job(
        recipe.replace(learning_rate=highest_rate(model, recipe.schedule)), data, model, TrainedOn()
    )


def _flags_of(model: Classifier) -> dict[str, Any]:
    """Return the flags that a model was built with. Those that it does not have are off."""
    config = model.get_config()
    return {
        name: config.get(argument, False if FLAGS[name].kind is SWITCH else 0)
        for name, argument in ARGUMENTS.items()
    }


def resolve_again(request: Request, run: Run) -> Job:
    """Return a stored run as it was resolved. Nothing is detected or looked up again."""
    config = run.config
    recipe = request.resuming(config.recipe)
    selection, chosen = recipe.data, recipe.model
    if recipe.schedule.fine_tune and not chosen.backbone:
        raise UserError(f"`fine_tune` needs a `backbone`, and {run.path} has none.")
    if not request.get("dataset"):
        require_at_hand(selection)
    if request.get("model") and not request.build:  # It may register classes that the model has.
        imported(chosen.model)
    if request.arrays is None:
        dataset = own_dataset(config, selection)
    else:
        given = select(in_memory(request.arrays, selection), selection)
        dataset = given if given.fingerprint() == config.data_fingerprint else None
    if dataset is None:
        raise UserError(
            f"Cannot resume: {selection.dataset} does not hold the samples that {run.path} was "
            "trained on. Restore them, or start a new run with `init_from` and another `out`."
        )
    decoded, past = decode_own(config, dataset), None
    if config.layout is None or run.splits_file.exists() or run.checkpoints.paths():
        division = own_division(run, dataset, decoded)
    else:  # It was stopped before it had stored its splits.
        past = inherited(chosen.init_from, chosen.backbone)
        division = divide(dataset, decoded, selection, past)
    data = Prepared(recipe, dataset, decoded, division, config.contract)
    if recipe.schedule.stop_at and not data.has_validation:
        raise UserError(f"`stop_at` needs validation samples, and {run.path} has none.")
    return _job(recipe, data, _first_model(run, data), past)


def _first_model(run: Run, data: Prepared) -> Classifier:
    """Return a stored run's model, as it was before its first step."""
    config, recipe = run.config, data.recipe
    keras.utils.set_random_seed(recipe.schedule.seed)
    if run.start_file.exists() or run.checkpoints.paths() or recipe.model.model:
        return run.starting_model()
    if data.dataset.masks:
        return _segmenting(recipe, data, None).model
    # It was stopped before it had stored any weights. Pretrained ones must be fetched again.
    recipe = recipe.replace(no_decoder=not config.model.get("decoder"))
    if (base := base_model(recipe, data.dataset)) is None:
        return config.build_model()
    keras.utils.set_random_seed(recipe.schedule.seed)
    model = new_model(recipe, data.dataset, data.decoded.samples.picture_shape, base)
    return baseline_of(model, recipe) if recipe.model.baseline else model


def _job(recipe: Recipe, data: Prepared, model: Classifier, past: TrainedOn | None) -> Job:
    """Store in the model how its pictures were prepared, so that every route does the same."""
    size = tuple(recipe.data.image_size) if recipe.data.scene == "placed" else None
    model.contract = replace(model.contract, object_size=size).reading_as(data.contract)
    return Job(replace(data, recipe=recipe), model, past)
