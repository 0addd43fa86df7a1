"""The settings of a training run. This module imports nothing heavy: `--help` reads it."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from keras_capsnet.errors import UserError
from keras_capsnet.training.presets import PRESETS, Preset

#: These may change when a run is resumed. The data may move too, if it stays the same.
_FREE = {
    *("dataset", "data_dir", "epochs", "stop_at"),
    *("checkpoint_minutes", "tensorboard", "no_report", "devices"),
}


@dataclass(frozen=True)
class Settings:
    """One field for each flag of `train`, which documents it. `None` leaves it to the data."""

    dataset: str = "mnist-sample"
    data_dir: str | None = None
    image_size: list[int] | None = None
    channels: int | None = None
    classes: list[str] | None = None
    label_separator: str | None = None
    skip_unreadable: bool = False
    validation_split: float = 0.1
    test_split: float = 0.2
    split_seed: int = 0
    test_pairs: int = 1

    preset: str | None = None
    routings: int | None = None
    no_decoder: bool = False
    reconstruction_weight: float | None = None
    conv_filters: int | None = None
    primary_types: int | None = None
    share_weights: bool = False
    scale_primary: bool = False
    class_bias: bool = False
    algorithm: str | None = None
    init_from: str | None = None
    freeze: bool = False

    epochs: int | None = None
    epoch_steps: int | None = None
    stop_at: float | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    decay_steps: float | None = None
    weight_decay: float | None = None
    shift: int | None = None
    flip: bool | None = None
    warp: float | None = None
    class_weights: bool = False
    seed: int = 0
    precision: str = "float32"
    devices: int = 1
    checkpoint_minutes: float = 3.0
    tensorboard: bool = False
    no_report: bool = False

    @property
    def recipe(self) -> Preset:
        """The preset's data preparation and schedule. Until one is chosen, the plainest."""
        return PRESETS[self.preset] if self.preset else Preset()

    def resumed_with(self, given: Mapping[str, Any]) -> "Settings":
        """Return these settings with the `given` ones, unless that would make it another run."""
        conflicts = [
            f"{flag(name)} was {typed(getattr(self, name))} and is now {typed(value)}"
            for name, value in given.items()
            if name not in _FREE and value != getattr(self, name)
        ]
        if conflicts:
            raise UserError(
                f"Cannot resume with other settings: {'; '.join(conflicts)}. Leave the flag out to "
                "continue, or start a new run with another --out."
            )
        return dataclasses.replace(self, **given)


def flag(name: str) -> str:
    """Return the command line's name for a setting."""
    return "--" + name.replace("_", "-")


def typed(value: Any) -> str:
    """Return a setting's value as it is given on the command line."""
    if not isinstance(value, list):
        return str(value)
    return ("x" if isinstance(value[0], int) else " ").join(map(str, value))
