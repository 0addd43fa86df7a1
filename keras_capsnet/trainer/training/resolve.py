"""From a request to a whole recipe, with the data and the model that it describes.

The data comes first, because it decides the preset. The model then decides the learning rate.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import keras

from keras_capsnet.errors import UserError
from keras_capsnet.models.capsnet import CapsNet, has_decoder
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.models.contract import InputContract
from keras_capsnet.recipe.kinds import SWITCH
from keras_capsnet.recipe.parts import Recipe
from keras_capsnet.schedules import highest_rate
from keras_capsnet.trainer.data.groups import TrainedOn
from keras_capsnet.trainer.data.inputs import inputs_of
from keras_capsnet.trainer.opening import fingerprint, open_dataset, requested, require_at_hand
from keras_capsnet.trainer.request import ARGUMENTS, FLAGS, OF_CAPSULES, Request
from keras_capsnet.trainer.runs.folder import Run
from keras_capsnet.trainer.runs.provenance import inherited, record_of
from keras_capsnet.trainer.training.base_model import base_model
from keras_capsnet.trainer.training.data import Prepared, prepare
from keras_capsnet.trainer.training.own_compile import Compiled, optimizer_flags
from keras_capsnet.trainer.training.own_model import (
    Build,
    embedding_of,
    import_code,
    imported,
    own_model,
    router_of,
    with_flags,
)
from keras_capsnet.trainer.training.tokens import takes_tokens
from keras_capsnet.utils.arguments import ROUTERS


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
    build = request.build or (imported("model", chosen.model) if chosen.model else None)
    build = with_flags(build, request) if build else None
    manifest = requested(request)
    if takes_tokens(build, chosen.preset, manifest):
        if manifest.shared("kind") != "signal":  # Sixteen tokens would make a square.
            request = request.with_flags(kind="signal")
            manifest = requested(request)
        manifest = manifest.assign(kind="tokens")
    base = base_model(_with_router(request.recipe, request), manifest)
    if base and base.contract.reads_as_0_3 and manifest.shared("columns"):
        request = _with_columns_of(base.contract, request)
        manifest = requested(request)
    past = inherited(request.recipe)
    data = prepare(request, manifest, base, past)
    for name in ("stop_at", "patience", "keep_best", "no_test"):
        if getattr(data.recipe.schedule, name) and not data.has_validation:
            raise UserError(f"`{name}` needs validation samples: raise `validation_split`.")
    _require_flags_used(request, data)

    own, compiled = _own_model(data, build) if build else (None, {})
    if flags := optimizer_flags(compiled):
        request.refuse("`model` compiles its own optimizer: drop", *flags, "decay_steps")
        data = replace(data, recipe=data.recipe.replace(**flags))
    model, found = _new_model(data, request, base, own)
    off = {name: False if FLAGS[name].kind is SWITCH else 0 for name in ARGUMENTS}
    rate = highest_rate(model, data.recipe.schedule)
    found = {**off, **found, "no_decoder": not has_decoder(model), "learning_rate": rate}
    if not isinstance(found["router"], str | int):  # The user's function chose this object.
        found["router"] = 0
    fields = data.recipe.fields()
    recipe = data.recipe.replace(**{name: x for name, x in found.items() if fields[name] is None})
    _store_contract(model, data)
    return Job(replace(data, recipe=recipe), model, past, fingerprint(manifest), compiled)


def _with_columns_of(contract: InputContract, request: Request) -> Request:
    """Name the columns that a stored model reads, if it does not name them itself."""
    selection = request.recipe.data
    inputs = inputs_of(open_dataset(selection, request.arrays, contract))
    return request.with_flags(columns=list(inputs.contract_at_own_size(selection).channel_names))


def _require_flags_used(request: Request, data: Prepared) -> None:
    """Raise for flags that this data, or the preset that it has decided, would not use."""
    given = data.manifest.table["given"].unique()
    for split in ("test", "validation"):
        if split in given and not (data.recipe.data.folds or data.manifest.holds_out_folds):
            request.refuse(f"The data has its own {split} split: drop", f"{split}_split")
    if data.recipe.data.scene != "pairs":
        request.refuse("Only the presets for pairs take", "test_pairs")
    if data.recipe.model.baseline and not request.repeats:  # `compare` repeats its first model's.
        request.refuse("A plain CNN has no routing and no decoder: drop", *OF_CAPSULES)


def _own_model(data: Prepared, build: Build) -> tuple[Classifier, Compiled]:
    recipe = data.recipe
    keras.utils.set_random_seed(recipe.schedule.seed)
    model, compiled = own_model(build, data.manifest, data.model_input()["input_shape"], recipe)
    if embedding_of(model) and len(model.input_shape) == 2 and model.value_range:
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
    import_code(request)
    config = run.config
    key = ("stored", repr((config.data, selection)), config.contract)
    if key not in request.memo:
        manifest = record.manifest(selection, request.arrays)
        if manifest is None:
            raise UserError(
                f"Cannot resume: {selection.dataset} does not hold the samples that {run.path} was "
                "trained on, with their labels. Restore them, or start a new run with `init_from` "
                "and another `out`."
            )
        request.memo[key] = record.load(manifest)
    data = Prepared(recipe, request.memo[key], config.contract)
    if recipe.schedule.stop_at and not data.has_validation:
        raise UserError(f"`stop_at` needs validation samples, and {run.path} has none.")
    model = _first_model(run, request, data)
    _store_contract(model, data)
    return Job(data, model, compiled=run.config.compiled)


def _new_model(
    data: Prepared, request: Request, base: CapsNet | None, own: Classifier | None
) -> tuple[Classifier, dict[str, Any]]:
    """Return the run's untrained model, and the flags that it was built with."""
    recipe = data.recipe
    inputs = data.model_input()
    keras.utils.set_random_seed(recipe.schedule.seed)
    return data.task.build(
        recipe if own else _with_router(recipe, request), data.manifest, inputs, base, own
    )


def _with_router(recipe: Recipe, request: Request) -> Recipe:
    """Return a recipe to build from, with the router itself in the place of its name."""
    return recipe.replace(router=router_of(request, recipe.model.router))


def _first_model(run: Run, request: Request, data: Prepared) -> Classifier:
    """Return a stored run's model, as it was before its first step."""
    config = run.config
    chosen = data.recipe.model
    keras.utils.set_random_seed(data.recipe.schedule.seed)
    has_weights = run.start_file.exists() or run.checkpoints.paths()
    if has_weights or chosen.model or not (config.keeps_start or chosen.init_from):
        return run.starting_model()
    # It was stopped before it had stored any weights. Pretrained ones must be fetched again.
    recipe = data.recipe.replace(no_decoder=not config.model.get("decoder"))
    if chosen.router and chosen.router not in ROUTERS and not request.get("router"):
        raise UserError(f"{run.path} has a router of your own. Give `router` again.")
    base = base_model(_with_router(recipe, request), data.manifest)
    model, _ = _new_model(replace(data, recipe=recipe), request, base, None)
    return model


def _store_contract(model: Classifier, data: Prepared) -> None:
    """Store in the model how its inputs were prepared, so that every route does the same."""
    selection = data.recipe.data
    size = tuple(selection.image_size) if selection.scene == "placed" else None
    model.contract = replace(model.contract, object_size=size).reading_as(data.contract)
