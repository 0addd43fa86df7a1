"""What the records of formats 1 to 3 share."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_capsnet.recipe.parts import DataRecipe
from keras_capsnet.trainer.data.manifest import SPLITS, Manifest
from keras_capsnet.trainer.runs.record import Record

# The numbers by which splits were stored.
_SPLITS = np.array([*SPLITS, ""])


class OldRecord(Record):
    def updated(self, manifest: Manifest) -> Mapping[str, Any]:
        return self.facts

    def is_all_of(self, manifest: Manifest, selection: DataRecipe) -> bool:
        return True  # Otherwise `manifest` would have found nothing.


def splits_of_roles(roles: np.ndarray) -> np.ndarray:
    """The kept model's row came last."""
    return np.asarray(_SPLITS[np.roll(roles, 1, axis=0)])
