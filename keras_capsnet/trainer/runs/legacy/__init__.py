"""All knowledge of what older releases stored in a run folder.

Format 3 stored a layout, and the splits in splits.npz. Formats 1 and 2 stored only a fingerprint of
both. So their data is read in each way that it may have been read then, and split by the old rule,
until the fingerprint fits. A resumed run keeps the record that it began with.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from keras_capsnet.models.contract import InputContract
from keras_capsnet.recipe.parts import Recipe
from keras_capsnet.trainer.data.groups import TrainedOn
from keras_capsnet.trainer.runs.legacy.configs import migrated, with_contract
from keras_capsnet.trainer.runs.legacy.format_3 import Format3
from keras_capsnet.trainer.runs.legacy.formats_1_and_2 import Formats1And2
from keras_capsnet.trainer.runs.record import Record

__all__ = ["migrated", "record", "with_contract"]


def record(
    path: Path,
    recipe: Recipe,
    contract: InputContract,
    facts: Mapping[str, Any],
    inherited: Callable[[], TrainedOn],
) -> Record | None:
    """Return a run's record, if it began in an older format."""
    if "old_layout" not in facts:
        return None
    if facts["old_layout"] is None:
        return Formats1And2(path, recipe, contract, facts, inherited)
    return Format3(path, recipe, contract, facts)
