"""A run's config.json."""

import dataclasses
import json
import platform
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_capsnet.errors import UserError
from keras_capsnet.models.backbones import INSTALL_HUB, is_hub_missing, own_class_problem
from keras_capsnet.models.baseline import Baseline
from keras_capsnet.models.capsnet import CapsNet, CapsuleModel
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.models.contract import InputContract
from keras_capsnet.models.regressor import Regressor
from keras_capsnet.models.segmenter import Segmenter
from keras_capsnet.recipe import RECIPES, Recipe
from keras_capsnet.trainer.runs.files import write_json
from keras_capsnet.trainer.runs.legacy import migrated
from keras_capsnet.version import RUN_FORMAT, __version__

#: Each class of model, by an argument that only it has. All else is a `CapsNet`.
MODEL_CLASSES: dict[str, Any] = {
    "network": Baseline,
    "experiment": Baseline,
    "encoder": CapsuleModel,
    "labeller": Segmenter,
    "estimator": Regressor,
}

_PARTS = ("data_fingerprint", "data", "model", "keeps_start")
_LATER_PARTS = ("compiled", "command", "was_extended")


@dataclass(frozen=True)
class RunConfig:
    """What defines a run: its recipe, the samples that it saw, and its model."""

    recipe: Recipe
    #: Of its data, as that was found.
    data_fingerprint: str
    #: What the run's `Record` needs beside its files.
    data: Mapping[str, Any]
    model: dict[str, Any]
    #: Whether the first weights are stored: config.json alone would not give them again.
    keeps_start: bool
    #: Those of the libraries that wrote it.
    versions: Mapping[str, str] = dataclasses.field(default_factory=dict)
    #: What a user's function gave to `compile`.
    compiled: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    #: The flags that were given, if one command with those repeats the run.
    command: Mapping[str, Any] | None = None
    #: Whether it was resumed with another length, so that its learning rate changed course.
    was_extended: bool = False

    @property
    def contract(self) -> InputContract:
        """How the run's samples were decoded, before any cropping or placing."""
        data = self.recipe.data
        stored = InputContract(()).with_config(self.model["contract"])
        return InputContract((*data.image_size, data.channels)).reading_as(stored)

    def build_model(self) -> Classifier:
        """Return the run's model, untrained."""
        try:
            return model_from(self.model)
        except (TypeError, ValueError, ImportError) as error:
            if is_hub_missing(error):
                raise UserError(f"This run has a KerasHub backbone. {INSTALL_HUB}") from None
            raise UserError(
                own_class_problem(error)
                or f"Keras {keras.__version__} cannot build the model in config.json. Install the "
                f"versions that the file lists, or newer. {str(error).splitlines()[-1][:300]}"
            ) from None

    @classmethod
    def read(cls, path: Path) -> "RunConfig":
        """Read a config.json of any format up to today's."""
        try:
            stored = migrated(json.loads(path.read_bytes()))
            novelty = _novelty(stored)
            if not novelty:
                fields = {name: stored["settings"][name] for name in Recipe().fields()}
                parts = {name: stored[name] for name in _PARTS}
                parts |= {name: stored[name] for name in _LATER_PARTS if name in stored}
                return cls(Recipe().replace(**fields), versions=stored.get("versions", {}), **parts)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{path} is damaged: {error!r}") from None
        raise UserError(
            f"{path.parent} was made by a newer version: it has {novelty}. "
            "Upgrade to a newer keras_capsnet to open it."
        )

    def write(self, path: Path) -> None:
        versions = {each.__name__: each.__version__ for each in (keras, tf, np)}
        stored = {
            "format_version": RUN_FORMAT,
            "versions": {
                "keras_capsnet": __version__,
                **versions,
                "python": platform.python_version(),
            },
            "settings": self.recipe.fields(),
            **{name: getattr(self, name) for name in (*_PARTS, *_LATER_PARTS)},
        }
        write_json(path, stored)


def architecture(model: Mapping[str, Any], compiled: Mapping[str, Any]) -> str:
    """Return a model's config and loss as text, without the numbers that Keras gives its layers."""
    return re.sub(
        r'_\d+(?=\w*")|(?<=shared_object_id": )\d+',
        "",
        json.dumps([model, compiled], sort_keys=True),
    )


def model_from(config: Mapping[str, Any]) -> Classifier:
    """Return an untrained model."""
    kind = next((MODEL_CLASSES[name] for name in MODEL_CLASSES if name in config), CapsNet)
    return kind.from_config(dict(config))


def _novelty(stored: Mapping[str, Any]) -> str:
    """Name something in a config.json that this release does not know, if there is anything."""
    if stored["format_version"] > RUN_FORMAT:
        return f"the format {stored['format_version']}"
    settings = stored["settings"]
    if unknown := settings.keys() - Recipe().fields().keys():
        return f"the setting {min(unknown)!r}"
    return "" if settings["preset"] in RECIPES else f"the preset {settings['preset']!r}"
