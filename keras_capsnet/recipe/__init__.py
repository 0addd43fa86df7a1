"""What a run does. Nothing here imports Keras, because `--help` reads it."""

from keras_capsnet.recipe.parts import (
    PAPER_WEIGHT,
    AugmentRecipe,
    DataRecipe,
    ModelRecipe,
    Recipe,
    ScheduleRecipe,
)
from keras_capsnet.recipe.presets import PRESETS, RECIPES

__all__ = [
    "PAPER_WEIGHT",
    "PRESETS",
    "RECIPES",
    "AugmentRecipe",
    "DataRecipe",
    "ModelRecipe",
    "Recipe",
    "ScheduleRecipe",
]
