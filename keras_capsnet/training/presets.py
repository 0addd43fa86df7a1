"""How each preset is trained. This module imports nothing heavy: `--help` reads it."""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Preset:
    """The data preparation and the schedule that go with a model of the same name."""

    #: The data, unless `--dataset` names other data.
    dataset: str = "mnist-sample"
    #: The side to which pictures are resized. `None` leaves it to the data.
    side: int | None = None
    #: What becomes of a picture: it overlaps another, or moves about a larger canvas.
    scene: Literal["pairs", "placed"] | None = None
    #: How much smaller than a picture the model's patch of it is.
    crop: int = 0
    #: `None` for an eighth of the side. With a `crop`, half of it makes the patches random.
    shift: int | None = 2
    flip: bool = False
    warp: float = 0.0
    cosine_decay: bool = False
    #: The share of the steps in which the rate climbs to the top of its cosine.
    warm_up: float = 0.0
    #: A multiple of the model's own learning rate.
    rate_factor: float = 1.0
    weight_decay: float = 0.0
    #: The fewest epochs, and the fewest steps, for which small data gets more epochs.
    epochs: int = 8
    steps: int = 225
    #: For a convolutional baseline, its experiment.
    baseline: str | None = None


_QUICK = Preset(cosine_decay=True, warm_up=0.1, rate_factor=5, weight_decay=0.05, steps=500)
_COMPACT = replace(_QUICK, warp=0.15, epochs=13)
_AFFINE = replace(_QUICK, side=28, scene="placed", shift=0, epochs=7)

PRESETS = {
    "mnist": Preset(),
    "photos": Preset(shift=None, cosine_decay=True, epochs=20, steps=500),
    "compact": _COMPACT,
    "affine": _AFFINE,
    "multimnist": Preset(side=28, scene="pairs", shift=4, rate_factor=2.5),
    "affnist": Preset(side=28, scene="placed", shift=0),
    "cifar10": Preset("cifar10", side=32, crop=8, shift=4, flip=True),
    "smallnorb": Preset("smallnorb", side=48, crop=16, shift=8),
    "svhn": Preset("svhn_cropped", side=32),
    "mnist-cnn": Preset(side=28, baseline="mnist"),
    "multimnist-cnn": Preset(side=28, scene="pairs", shift=4, baseline="multimnist"),
    "affnist-cnn": Preset(side=28, scene="placed", shift=0, baseline="affnist"),
    "compact-cnn": replace(_COMPACT, baseline="compact"),
    "affine-cnn": replace(_AFFINE, baseline="affine"),
}
