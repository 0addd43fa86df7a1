"""The flags that a user gave, from the command line or from Python."""

import copy
import dataclasses
from typing import Any

from keras_capsnet.errors import UserError
from keras_capsnet.recipe import kinds
from keras_capsnet.recipe.parts import AugmentRecipe, DataRecipe, Recipe, flags_of
from keras_capsnet.recipe.presets import PRESETS, RECIPES
from keras_capsnet.utils.arguments import ONE_PASS_ROUTERS, require_known

FLAGS = {name: flag for part in vars(Recipe()).values() for name, flag in flags_of(part).items()}
FLAGS["preset"] = dataclasses.replace(FLAGS["preset"], kind=kinds.choice(PRESETS))

#: The flags that say how to read a table.
TABLE_FLAGS = ("label_separator", "file_column", "label_column", "split_column", "group_column")

#: The flags that change images at random in training.
AUGMENTATIONS = tuple(flags_of(AugmentRecipe))

#: The flags that decide a run's batches, whatever its model.
DATA_FLAGS = (
    *flags_of(DataRecipe),
    *AUGMENTATIONS,
    *("preset", "batch_size", "epoch_steps", "class_weights", "seed"),
)

#: The flags that are arguments of `CapsNet`, and its names for them.
ARGUMENTS = {name: flag.argument for name, flag in FLAGS.items() if flag.argument}

#: The flags that a plain CNN has no use for.
OF_CAPSULES = ("routings", "router", "reconstruction_weight")

# The flags that mean nothing without another.
_NEEDS = {
    "freeze": "init_from",
    "backbone_pixels": "backbone",
    "fine_tune": "backbone",
    "fine_tune_epochs": "fine_tune",
    "fine_tune_rate": "fine_tune",
}


class Request:
    """The flags that were given, checked, and nothing else."""

    def __init__(self, recipe: Recipe | None = None, **flags: Any) -> None:
        require_known("A run", flags, FLAGS)
        if recipe is not None and (not isinstance(recipe, Recipe) or flags.get("preset")):
            raise UserError("`recipe` takes a `Recipe`, such as a run's, in the place of `preset`.")
        #: What only Python can give, and a run cannot store.
        self.arrays = flags["dataset"] if isinstance(flags.get("dataset"), tuple) else None
        self.build = flags["model"] if callable(flags.get("model")) else None
        self.router = flags["router"] if hasattr(flags.get("router"), "get_config") else None
        #: The data that has been listed and decoded, which the runs of a comparison share.
        self.memo: dict[Any, Any] = {}
        flags.update({"dataset": kinds.ARRAYS} if self.arrays is not None else {})
        self.given: dict[str, Any] = {}
        for name, value in flags.items():
            try:
                if value is not None:
                    self.given[name] = FLAGS[name].kind(value)
            except ValueError as error:
                raise UserError(f"`{name}`: {error}.") from None
        #: What the flags change: the given recipe, the named preset, or `None` if the data decides.
        self.base = recipe or RECIPES.get(self.given.get("preset", ""))
        #: Whether the base is another run's recipe, in which nothing is left to the data.
        self.repeats = self._has_recipe = recipe is not None

    def with_flags(self, **flags: Any) -> "Request":
        """Return this request with more values, which are not checked."""
        changed = copy.copy(self)
        changed.given = {**self.given, **flags}
        return changed

    def based_on(self, recipe: Recipe) -> "Request":
        """Return this request, with all that it leaves open taken from `recipe`."""
        changed = copy.copy(self)
        changed.base, changed.repeats = recipe, True
        return changed

    def as_passed(self) -> dict[str, Any]:
        """Return the given flags, with the objects that only Python can give."""
        objects = {"dataset": self.arrays, "model": self.build, "router": self.router}
        return self.given | {name: each for name, each in objects.items() if each is not None}

    def command(self) -> dict[str, Any] | None:
        """Return the flags with which `train` would do the same, unless a recipe adds to them."""
        unused = OF_CAPSULES if self.get("baseline") else ()
        return (
            None if self._has_recipe else {k: x for k, x in self.given.items() if k not in unused}
        )

    def get(self, name: str, default: Any = None) -> Any:
        """Return a flag's value if it was given."""
        return self.given.get(name, default)

    @property
    def recipe(self) -> Recipe:
        """The base, or else the defaults, with these flags. The data has had no say yet."""
        return (self.base or Recipe()).replace(**self.given)

    def resuming(self, recipe: Recipe) -> Recipe:
        """Return a stored run's recipe with these flags, unless that would make it another run."""
        stored = recipe.fields()
        if conflicts := [
            f"`{name}` was {stored[name] or 'not set'} and is now {value}"
            for name, value in self.given.items()
            if _binding(name, value) != _binding(name, stored[name])
        ]:
            raise UserError(
                f"Cannot resume with other settings: {'; '.join(conflicts)}. Leave that out to "
                "continue, or start a new run with another `out`."
            )
        return recipe.replace(**self.given)

    def require_consistent(self) -> None:
        """Raise for flags that contradict each other, or that a new run would ignore."""
        get = self.get
        data = self.recipe.data
        for flag, needed in _NEEDS.items():
            if get(flag) and not self.recipe.fields()[needed]:
                raise UserError(f"`{flag}` has no effect without `{needed}`.")
        if get("no_decoder") and get("reconstruction_weight"):
            raise UserError("`reconstruction_weight` needs the decoder: drop it or `no_decoder`.")
        if get("patience") and get("keep_best") is False:
            raise UserError("`patience` keeps the best epoch: drop `keep_best=False`.")
        if get("router") in ONE_PASS_ROUTERS:
            self.refuse(f"The router {get('router')} makes one pass: drop", "routings")
        if get("folds"):
            self.refuse("With `folds`, every sample is tested once: drop", "test_split")
            self.refuse("With `folds`, every sample is tested: drop", "no_test")
        if get("init_from"):
            self.refuse("`init_from` brings its own model: drop", "preset")
        if get("init_from") or get("backbone") or data.scene:
            self.refuse("This network takes its images whole: drop", "crop")
        self._require_one_network()
        if data.scene:
            unused = ["folds", *(each for each in AUGMENTATIONS if each != "shift")]
            unused += ["class_weights" if data.scene == "pairs" else "shift"]
            self.refuse(f"The preset {self.recipe.model.preset} does not take", *unused)

    def _require_one_network(self) -> None:
        get = self.get
        data = self.recipe.data
        if get("model"):
            self.refuse("`model` builds the whole network: drop", "backbone", "init_from")
            if data.crop:
                raise UserError("`model` takes whole images: choose a `preset` that does not crop.")
        if get("backbone"):
            ours = ("preset", "init_from", "conv_filters", "reconstruction_weight")
            self.refuse("`backbone` brings its own network: drop", *ours)
            if get("no_decoder") is False:
                raise UserError("A `backbone` has no decoder: drop `no_decoder=False`.")
            if not get("fine_tune") and any(map(get, AUGMENTATIONS)):
                raise UserError(
                    "Frozen features are computed once, so augmentation needs `fine_tune`."
                )

    def refuse(self, reason: str, *flags: str) -> None:
        """Raise if any of the `flags` was given."""
        if given := [f"`{flag}`" for flag in flags if self.get(flag)]:
            raise UserError(f"{reason} {', '.join(given)}.")


def spelt(name: str) -> str:
    """Return the flag for the name of a setting."""
    return "--" + name.replace("_", "-")


def opposite(name: str) -> str:
    """Return the flag that turns a switch off."""
    return spelt(name.removeprefix("no_") if name.startswith("no_") else f"no_{name}")


def _binding(name: str, value: Any) -> Any:
    """Return as much of a flag's value as a resumed run must keep. A function's file may move."""
    if name in ("model", "router") and isinstance(value, str):
        return value.rpartition(".py:")[2]
    return None if FLAGS[name].is_free else value
