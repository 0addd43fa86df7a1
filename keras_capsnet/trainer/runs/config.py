"""A run's config.json."""

import dataclasses
import json
import platform
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import keras_capsnet
from keras_capsnet.errors import UserError
from keras_capsnet.models.backbones import INSTALL_HUB, is_hub_missing
from keras_capsnet.models.baseline import Baseline
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.models.capsule_model import CapsuleModel
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.models.contract import InputContract
from keras_capsnet.models.segmenter import Segmenter
from keras_capsnet.recipe import RECIPES, Recipe
from keras_capsnet.trainer.data.layout import Layout
from keras_capsnet.trainer.runs.files import write_json
from keras_capsnet.trainer.runs.migrations import migrated
from keras_capsnet.version import RUN_FORMAT


@dataclass(frozen=True)
class RunConfig:
    """What defines a run: its recipe, the samples that it saw, and its model."""

    recipe: Recipe
    #: `None` for a run that began before format 3.
    layout: Layout | None
    data_fingerprint: str
    model: dict[str, Any]
    #: Those of the libraries that wrote it.
    versions: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @property
    def has_masks(self) -> bool:
        return bool(self.layout and self.layout.masks)

    @property
    def contract(self) -> InputContract:
        """How the run's samples were decoded, before any cropping or placing."""
        data, stored = self.recipe.data, InputContract(()).with_config(self.model["contract"])
        size = [None] * len(data.image_size) if self.has_masks else data.image_size
        return InputContract((*size, data.channels)).reading_as(stored)

    def build_model(self) -> Classifier:
        """Return the run's model, untrained."""
        try:
            return model_from(self.model)
        except (TypeError, ValueError, ImportError) as error:
            if is_hub_missing(error):
                raise UserError(f"This run has a KerasHub backbone. {INSTALL_HUB}") from None
            raise UserError(
                f"Keras {keras.__version__} cannot build the model in config.json. Install the "
                "versions that the file lists, or newer, and import any classes of your own. "
                f"{str(error).splitlines()[-1]}"
            ) from None

    @property
    def keeps_start(self) -> bool:
        """Whether the first weights are stored: config.json alone would not give them again."""
        chosen, is_new = self.recipe.model, self.layout is not None
        if is_new and (chosen.baseline or self.has_masks):
            return True
        return bool(self.recipe.data.folds or chosen.backbone or chosen.model)

    @classmethod
    def read(cls, path: Path) -> "RunConfig":
        """Read a config.json of any format up to today's."""
        try:
            stored = json.loads(path.read_bytes())
            if not (novelty := _novelty(stored := migrated(stored))):
                fields = {name: stored["settings"][name] for name in Recipe().fields()}
                layout = stored["layout"] and Layout.from_config(stored["layout"])
                rest = (stored["data_fingerprint"], stored["model"], stored.get("versions", {}))
                return cls(Recipe().replace(**fields), layout, *rest)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{path} is damaged: {error!r}") from None
        raise UserError(
            f"{path.parent} was made by a newer version: it has {novelty}. "
            "Upgrade to a newer keras_capsnet to open it."
        )

    def write(self, path: Path) -> None:
        versions = {each.__name__: each.__version__ for each in (keras_capsnet, keras, tf, np)}
        stored = {
            "format_version": RUN_FORMAT,
            "versions": {**versions, "python": platform.python_version()},
            "settings": self.recipe.fields(),
            "layout": self.layout and dataclasses.asdict(self.layout),
            "data_fingerprint": self.data_fingerprint,
            "model": self.model,
        }
        write_json(path, stored)


def model_from(config: Mapping[str, Any]) -> Classifier:
    """Return an untrained model. Its class is told by the argument that only that class has."""
    kinds: dict[str, Any] = {"experiment": Baseline, "network": Baseline}
    kinds |= {"encoder": CapsuleModel, "labeller": Segmenter}
    kind = next((kinds[name] for name in kinds if name in config), CapsNet)
    return kind.from_config(dict(config))


def _novelty(stored: Mapping[str, Any]) -> str:
    """Name something in a config.json that this release does not know, if there is anything."""
    if stored["format_version"] > RUN_FORMAT:
        return f"the format {stored['format_version']}"
    settings = stored["settings"]
    if unknown := settings.keys() - Recipe().fields().keys():
        return f"the setting {min(unknown)!r}"
    return "" if settings["preset"] in RECIPES else f"the preset {settings['preset']!r}"
