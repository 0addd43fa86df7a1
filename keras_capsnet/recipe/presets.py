"""The table of presets: for each name, a network, how its pictures are prepared, and a schedule.

Adding a row here is all that a new preset takes. A run stores what it took from its row, so
retuning one changes new runs only. This module imports nothing heavy, because `--help` reads it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

#: How much the paper lets the reconstruction error count in the loss.
PAPER_WEIGHT = 0.0005


class Step(NamedTuple):
    """One step in a stack of ordinary layers. `models/stacks.py` builds them.

    block:        a padded convolution with `size` filters, batch normalisation and ReLU
    shrink:       a block of stride 2 for each time that the picture's side doubles beyond 32
    conv:         a padded convolution with `size` filters, and ReLU
    pool:         2×2 max pooling
    average:      the mean over all positions
    flatten:      all positions as one vector
    dense:        a dense layer of `size` units, and ReLU
    dropout:      drops the share `size` in training
    standardize:  gives each picture a mean of 0 and a variance of 1
    """

    kind: str
    size: float = 0
    kernel: int = 3
    stride: int = 1


@dataclass(frozen=True)
class Preset:
    """A network and the way to train it. A field that is named like a setting is its default."""

    #: Arguments of `CapsNet`. A plain CNN takes only `input_shape` and `objects` from them.
    network: Mapping[str, Any] = field(default_factory=dict)
    #: Layers in the place of the first convolution. Their widths scale with `conv_filters`.
    stem: Sequence[Step] = ()
    #: If given, the model is a `Baseline` of these layers, and has no capsules.
    cnn: Sequence[Step] = ()
    #: Whether the row is only a schedule, which a run gets by naming a backbone or a model.
    is_schedule: bool = False

    dataset: str = "mnist-sample"
    #: The side to which pictures are resized. With `None` the data decides, and whatever depends
    #: on the size is fitted to it: the first convolution, the shift and the reconstruction weight.
    side: int | None = None
    #: "pairs" lays each picture over another, and "placed" moves it about a larger canvas.
    scene: str = ""
    #: How much smaller than a picture the model's patch of it is.
    crop: int = 0
    #: `None` for an eighth of the side. With a `crop`, half of it makes the patches random.
    shift: int | None = 2
    flip: bool = False
    warp: float = 0.0
    reflect: bool = False
    contrast: float = 0.0
    brightness: float = 0.0
    cut_out: int = 0

    optimizer: Literal["adam", "muon"] = "adam"
    #: The rate follows a "cosine", or the "paper"'s exponential decay.
    decay: str = "paper"
    #: The share of the steps in which the rate climbs to the top of its cosine.
    warm_up: float = 0.0
    #: A multiple of the model's own starting rate.
    rate_factor: float = 1.0
    weight_decay: float = 0.0
    #: Small data gets more `epochs`, until it has had `min_steps`.
    epochs: int = 8
    min_steps: int = 225


def fitted_weight(weight: float, shape: Sequence[int | None]) -> float:
    """Lower a reconstruction weight for pictures of more values than MNIST's.

    The error is a sum over pixels, and would drown the margin loss.
    """
    return weight * min(784 / math.prod(size or 1 for size in shape), 1)


_POOL, _AVERAGE, _FLATTEN = Step("pool"), Step("average"), Step("flatten")

_MNIST = Preset({"input_shape": (28, 28, 1)})
_MULTIMNIST = Preset({"input_shape": (36, 36, 1), "objects": 2}, side=28, scene="pairs", shift=4)
_AFFNIST = Preset({"input_shape": (40, 40, 1)}, side=28, scene="placed", shift=0)
_CIFAR10 = Preset(
    {
        "input_shape": (24, 24, 3),
        "standardize": True,
        "primary_types": 64,
        "leaky": True,
        "decoder": False,
    },
    dataset="cifar10",
    side=32,
    crop=8,
    shift=4,
    flip=True,
)

# At the paper's reconstruction weight, a run of minutes draws little more than a class's average.
_DIGITS = Preset(
    {"input_shape": (28, 28, 1), "reconstruction_weight": 0.03, "quick_decoder": True},
    shift=1,
    decay="cosine",
    warm_up=0.1,
    rate_factor=2,
)

_SMALL = {
    "conv_filters": 32,
    "primary_types": 12,
    "decoder_widths": (128, 128),
    "reconstruction_weight": 0.01,
}
_QUICK = Preset(decay="cosine", warm_up=0.1, rate_factor=5, weight_decay=0.05, min_steps=500)

# Few primary capsules on good features learn more in a minute than many on one convolution.
_COMPACT = replace(
    _QUICK,
    network={**_SMALL, "input_shape": (28, 28, 1), "primary_strides": 2, "quick_decoder": True},
    stem=[
        Step("block", 32, kernel=5, stride=2),
        Step("shrink", 32),
        Step("block", 48),
        Step("block", 64),
        Step("block", 96, stride=2),
    ],
    warp=0.15,
    optimizer="muon",
    rate_factor=10,
    epochs=13,
)

# With one matrix for all positions, what is learned in one place holds in every other.
# The capsules then do not know where the digit is, so the decoder draws it in the middle.
_AFFINE = replace(
    _QUICK,
    network={
        **_SMALL,
        "input_shape": (40, 40, 1),
        "primary_strides": 1,
        "padding": "same",
        "share_weights": True,
        "quick_decoder": True,
        "centred_decoder": True,
    },
    stem=[
        Step("block", 32, kernel=5, stride=2),
        Step("block", 48),
        _POOL,
        Step("block", 64),
        Step("block", 96),
    ],
    side=28,
    scene="placed",
    shift=0,
    epochs=7,
)

# The stem keeps a grid of 4×4 primary positions, so that routing has parts to tell apart.
_OVERLAP = replace(
    _QUICK,
    network={
        **_SMALL,
        "input_shape": (36, 36, 1),
        "objects": 2,
        "router": "cosine",
        "conv_filters": 64,
        "primary_strides": 2,
        "decoder_widths": (256, 256),
        "quick_decoder": True,
    },
    stem=[
        Step("block", 64, kernel=5, stride=2),
        Step("block", 64),
        Step("block", 96),
        _POOL,
        Step("block", 128),
    ],
    side=28,
    scene="pairs",
    shift=4,
    optimizer="muon",
    epochs=24,
)

# Natural pictures need their first layer at full resolution, and more features than digits do.
_DEEP = replace(
    _QUICK,
    network={"input_shape": (32, 32, 3), "conv_filters": 32, "primary_types": 16, "decoder": False},
    stem=[
        *(Step("block", 32), _POOL, Step("shrink", 32)),
        *(Step("block", 64), Step("block", 64), _POOL),
        *(Step("block", 128), Step("block", 128), _POOL),
    ],
    dataset="cifar10",
    flip=True,
    reflect=True,
    cut_out=8,
    optimizer="muon",
    rate_factor=10,
    weight_decay=0.1,
    epochs=30,
)

# smallNORB tests on other toys than it trains on. Averaging over positions carried over to those
# best, and warps did harm.
_TOYS = replace(
    _QUICK,
    network={
        "input_shape": (48, 48, 1),
        "num_classes": 5,
        "standardize": True,
        "conv_filters": 32,
        "primary_types": 16,
        "decoder": False,
    },
    stem=[
        *(Step("block", 32), _POOL),
        *(Step("block", 48), _POOL),
        *(Step("block", 64), Step("block", 96), _AVERAGE),
    ],
    dataset="smallnorb",
    side=48,
    shift=3,
    reflect=True,
    optimizer="muon",
    rate_factor=10,
    weight_decay=0.2,
    epochs=8,
)

PRESETS = {
    # The paper's networks.
    "mnist": _MNIST,
    "multimnist": replace(_MULTIMNIST, rate_factor=2.5),
    "affnist": _AFFNIST,
    "cifar10": _CIFAR10,
    # That network and its augmentation as the authors' commands make them.
    "cifar10-authors": replace(
        _CIFAR10,
        network={**_CIFAR10.network, "padding": "same", "scale_primary": True, "use_bias": True},
        contrast=0.8,
        brightness=0.25,
    ),
    "smallnorb": Preset(
        {"input_shape": (32, 32, 1), "num_classes": 5, "standardize": True},
        dataset="smallnorb",
        side=48,
        crop=16,
        shift=8,
    ),
    "svhn": Preset(
        {
            "input_shape": (32, 32, 3),
            "conv_filters": 64,
            "primary_types": 16,
            "primary_dim": 6,
            "capsule_dim": 8,
        },
        dataset="svhn_cropped",
        side=32,
    ),
    # The paper's MNIST network, tuned to draw sharply after a minute.
    "digits": _DIGITS,
    # Our small networks.
    "compact": _COMPACT,
    "affine": _AFFINE,
    "overlap": _OVERLAP,
    "deep": _DEEP,
    "toys": _TOYS,
    # A photo's subject may be anywhere, so the capsules see features averaged over all of it.
    "photos": Preset(
        {"input_shape": (48, 48, 3), "conv_filters": 32, "decoder": False},
        stem=[
            Step("block", 32, kernel=5, stride=2),
            _POOL,
            Step("block", 64),
            _POOL,
            Step("block", 96),
            _AVERAGE,
        ],
        shift=None,
        decay="cosine",
        epochs=20,
        min_steps=500,
    ),
    # Capsules on a pretrained network's features. Tuned on those of ResNet-18 for CIFAR-10.
    "backbone": Preset(
        is_schedule=True,
        shift=None,
        decay="cosine",
        rate_factor=10,
        weight_decay=0.5,
        epochs=20,
        min_steps=500,
    ),
    # For a model that the user builds.
    "own": Preset(
        is_schedule=True, decay="cosine", warm_up=0.1, rate_factor=3, epochs=13, min_steps=500
    ),
    # The paper's plain CNNs. It gives no rate of dropout. Of the affNIST network it gives only
    # the pooling, the dropout, and a size like that of the capsule network.
    "mnist-cnn": replace(
        _MNIST,
        side=28,
        cnn=[
            *(Step("conv", 256, 5), Step("conv", 256, 5), Step("conv", 128, 5), _FLATTEN),
            *(Step("dense", 328), Step("dense", 192), Step("dropout", 0.5)),
        ],
    ),
    "multimnist-cnn": replace(
        _MULTIMNIST,
        cnn=[
            *(Step("conv", 512, 9), _POOL, Step("conv", 256, 5), _POOL, _FLATTEN),
            Step("dense", 1024),
        ],
    ),
    "affnist-cnn": replace(
        _AFFNIST,
        cnn=[
            *(Step("conv", 64, 5), _POOL, Step("conv", 128, 5), _POOL, _FLATTEN),
            *(Step("dense", 1024), Step("dropout", 0.5)),
        ],
    ),
    # The small networks' stems, with a plain convolution as wide as their primary capsules.
    "compact-cnn": replace(_COMPACT, cnn=[*_COMPACT.stem, Step("block", 96, stride=2), _FLATTEN]),
    "affine-cnn": replace(_AFFINE, cnn=[*_AFFINE.stem, Step("block", 96), _AVERAGE, _FLATTEN]),
    "overlap-cnn": replace(_OVERLAP, cnn=[*_OVERLAP.stem, Step("block", 96, stride=2), _FLATTEN]),
    "deep-cnn": replace(_DEEP, cnn=[*_DEEP.stem, Step("block", 128), _FLATTEN]),
    "toys-cnn": replace(
        _TOYS, cnn=[Step("standardize"), *_TOYS.stem, Step("block", 128, kernel=1), _FLATTEN]
    ),
}
