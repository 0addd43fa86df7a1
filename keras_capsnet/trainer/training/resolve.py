"""From a request to a whole recipe, with the data and the model that it describes.

The data comes first, because it decides the preset. The model then decides the learning rate.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import keras

from keras_capsnet.errors import UserError
from keras_capsnet.models.capsnet import CapsNet, has_decoder
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.recipe.kinds import SWITCH
from keras_capsnet.recipe.parts import Recipe
from keras_capsnet.schedules import highest_rate
from keras_capsnet.trainer.data.groups import TrainedOn
from keras_capsnet.trainer.opening import fingerprint, requested, require_at_hand
from keras_capsnet.trainer.request import ARGUMENTS, FLAGS, Request
from keras_capsnet.trainer.runs.folder import Run
from keras_capsnet.trainer.runs.provenance import inherited, record_of
from keras_capsnet.trainer.training.base_model import base_model
from keras_capsnet.trainer.training.data import Prepared, prepare
from keras_capsnet.trainer.training.own_compile import Compiled, optimizer_flags
from keras_capsnet.trainer.training.own_model import Build, imported, own_model
from keras_capsnet.trainer.training.tokens import takes_tokens

_OF_CAPSULES = ("routings", "router", "reconstruction_weight")


@dataclass(frozen=True)
class Job:
    """All that a run needs before its first step."""

    data: Prepared
    #: Untrained. Each stage and each fold trains a copy.
    model: Classifier
    #: What the model has learned from before this run, or `None` if the run has recorded that.
    past: TrainedOn | None = None
    #: Of a new run's data, as it was found.
    fingerprint: str = ""
    #: How a user's function compiled the model, if it did.
    compiled: Compiled = field(default_factory=dict)

    @property
    def recipe(self) -> Recipe:
        return self.data.recipe


def resolve(request: Request) -> Job:
    """Decide all that a new run's `request` leaves open."""
    request.require_consistent()
    chosen = request.recipe.model
    build = request.build or (imported(chosen.model) if chosen.model else None)
    manifest = requested(request)
    if build and takes_tokens(build, manifest):
        if manifest.shared("kind") != "signal":  # Sixteen tokens would make a square.
            request = request.with_flags(kind="signal")
            manifest = requested(request)
        manifest = manifest.assign(kind="tokens")
    base = base_model(request.recipe, manifest)
    past = inherited(request.recipe)
    data = prepare(request, manifest, base, past)
    for name in ("stop_at", "patience", "keep_best"):
        if getattr(data.recipe.schedule, name) and not data.has_validation:
            raise UserError(f"`{name}` needs validation samples: raise `validation_split`.")
    _require_flags_used(request, data)

    own, compiled = _own_model(data, build) if build else (None, {})
    if flags := optimizer_flags(compiled):
        request.refuse("`model` compiles its own optimizer: drop", *flags, "decay_steps")
        data = replace(data, recipe=data.recipe.replace(**flags))
    model, found = _new_model(data, base, own)
    off = {name: False if FLAGS[name].kind is SWITCH else 0 for name in ARGUMENTS}
    rate = highest_rate(model, data.recipe.schedule)
    found = {**off, **found, "no_decoder": not has_decoder(model), "learning_rate": rate}
    fields = data.recipe.fields()
    recipe = data.recipe.replace(**{name: x for name, x in found.items() if fields[name] is None})
    _store_contract(model, data)
    return Job(replace(data, recipe=recipe), model, past, fingerprint(manifest), compiled)


def _require_flags_used(request: Request, data: Prepared) -> None:
    """Raise for flags that this data, or the preset that it has decided, would not use."""
    given = data.manifest.table["given"].unique()
    for split in ("test", "validation"):
        if split in given and not data.recipe.data.folds:
            request.refuse(f"The data has its own {split} split: drop", f"{split}_split")
    if data.recipe.data.scene != "pairs":
        request.refuse("Only the presets for pairs take", "test_pairs")
    if data.recipe.model.baseline and not request.repeats:  # `compare` repeats its first model's.
        request.refuse("A plain CNN has no routing and no decoder: drop", *_OF_CAPSULES)


def _own_model(data: Prepared, build: Build) -> tuple[Classifier, Compiled]:
    recipe = data.recipe
    keras.utils.set_random_seed(recipe.schedule.seed)
    model, compiled = own_model(build, data.manifest, data.splits()["train"].sample_shape, recipe)
    if data.contract.kind == "tokens" and model.value_range:
        highest = max(chunk.max() for chunk in data.dataset.samples.chunks())
        if highest > model.value_range[1]:
            raise UserError(f"The `Embedding` needs an `input_dim` of over {highest:.0f}.")
    if recipe.model.baseline:  # The plain CNN has its own loss.
        compiled = {k: v for k, v in compiled.items() if k not in ("loss", "on_logits")}
    return model, compiled


def resolve_again(request: Request, run: Run) -> Job:
    """Return a stored run as it was resolved. Nothing is detected or looked up again."""
    recipe = request.resuming(run.recipe)
    selection = recipe.data
    chosen = recipe.model
    record = record_of(run)
    if not (record.exists() or run.has_begun()):  # It was stopped before it had stored its samples.
        return resolve(request.based_on(recipe))
    if recipe.schedule.fine_tune and not chosen.backbone:
        raise UserError(f"`fine_tune` needs a `backbone`, and {run.path} has none.")
    if not request.get("dataset"):
        require_at_hand(selection)
    if request.get("model") and not request.build:  # It may register classes that the model has.
        imported(chosen.model)
    manifest = record.manifest(selection, request.arrays)
    if manifest is None:
        raise UserError(
            f"Cannot resume: {selection.dataset} does not hold the samples that {run.path} was "
            "trained on, with their labels. Restore them, or start a new run with `init_from` and "
            "another `out`."
        )
    data = Prepared(recipe, record.load(manifest), run.config.contract)
    if recipe.schedule.stop_at and not data.has_validation:
        raise UserError(f"`stop_at` needs validation samples, and {run.path} has none.")
    model = _first_model(run, data)
    _store_contract(model, data)
    return Job(data, model, compiled=run.config.compiled)


def _new_model(
    data: Prepared, base: CapsNet | None, own: Classifier | None
) -> tuple[Classifier, dict[str, Any]]:
    """Return the run's untrained model, and the flags that it was built with."""
    recipe = data.recipe
    shape = data.splits()["train"].sample_shape
    keras.utils.set_random_seed(recipe.schedule.seed)
    return data.task.build(recipe, data.manifest, shape, base, own)


def _first_model(run: Run, data: Prepared) -> Classifier:
    """Return a stored run's model, as it was before its first step."""
    config = run.config
    chosen = data.recipe.model
    keras.utils.set_random_seed(data.recipe.schedule.seed)
    has_weights = run.start_file.exists() or run.checkpoints.paths()
    if has_weights or chosen.model or not (config.keeps_start or chosen.init_from):
        return run.starting_model()
    # It was stopped before it had stored any weights. Pretrained ones must be fetched again.
    recipe = data.recipe.replace(no_decoder=not config.model.get("decoder"))
    model, _ = _new_model(replace(data, recipe=recipe), base_model(recipe, data.manifest), None)
    return model


def _store_contract(model: Classifier, data: Prepared) -> None:
    """Store in the model how its inputs were prepared, so that every route does the same."""
    selection = data.recipe.data
    size = tuple(selection.image_size) if selection.scene == "placed" else None
    model.contract = replace(model.contract, object_size=size).reading_as(data.contract)
