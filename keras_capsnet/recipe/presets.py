"""The presets. Each is a recipe for the network of its name in `models/presets.py`.

A run stores its whole recipe, so retuning a preset changes new runs only.
"""

from keras_capsnet.recipe.parts import Recipe

_PAPER = Recipe()
_SMALL = _PAPER.replace(decay="cosine", min_steps=500, precision=None)
_QUICK = _SMALL.replace(warm_up=0.1, rate_factor=5, weight_decay=0.05)
_MUON = _QUICK.replace(optimizer="muon", rate_factor=10)
_PHOTOS = _SMALL.replace(shift=None, epochs=20)

_ARRAYS = _MUON.replace(precision="float32", rate_factor=5, epochs=10)

_WRITING = _QUICK.replace(shift=0, precision="float32", batch_size=32)
_PAIRS = {"image_size": [28, 28], "scene": "pairs", "shift": 4}
_PLACED = {"image_size": [28, 28], "scene": "placed", "shift": 0}

# A shift of half the crop makes the patches random.
_CIFAR10 = _PAPER.replace(dataset="cifar10", image_size=[32, 32], crop=8, shift=4, flip=True)

#: The preset for each kind of array.
ARRAY_PRESETS = {
    "signal": _ARRAYS.replace(
        shift=None, warp=0.08, reflect=True, contrast=0.1, noise=1.0, untouched=0.5, min_steps=500
    ),
    "bands": _ARRAYS.replace(shift=0, flip=True, rate_factor=10, min_steps=600),
    "volume": _ARRAYS.replace(shift=2, min_steps=200),
}

#: The preset for each kind of writing.
TEXT_PRESETS = {
    "text": _WRITING.replace(rate_factor=1.5, weight_decay=0.3, epochs=12),
    "sequence": _WRITING.replace(optimizer="muon", rate_factor=10, weight_decay=0.5, epochs=20),
}

PRESETS = {
    # The paper's networks.
    "mnist": _PAPER,
    "multimnist": _PAPER.replace(**_PAIRS, rate_factor=2.5),
    "affnist": _PAPER.replace(**_PLACED),
    "cifar10": _CIFAR10,
    "cifar10-authors": _CIFAR10.replace(contrast=0.8, brightness=0.25),
    "smallnorb": _PAPER.replace(dataset="smallnorb", image_size=[48, 48], crop=16, shift=8),
    "svhn": _PAPER.replace(dataset="svhn_cropped", image_size=[32, 32]),
    # Efficient-CapsNet, on our schedule: its authors train for 150 epochs in batches of 16.
    "efficient": _MUON.replace(warp=0.25, cut_out=6, epochs=20),
    # The two networks of other layers. They state the flags that a `CapsNet` would report.
    "matrix": _MUON.replace(
        routings=2, router="em", precision="float32", rate_factor=20, batch_size=64, epochs=10
    ),
    "deepcaps": _MUON.replace(
        routings=3, router="dynamic", rate_factor=3, batch_size=32, epochs=2, min_steps=0
    ),
    # Ours.
    "digits": _PAPER.replace(shift=1, decay="cosine", warm_up=0.1, rate_factor=2),
    "compact": _MUON.replace(warp=0.15, epochs=13),
    "affine": _QUICK.replace(**_PLACED, epochs=7),
    "overlap": _MUON.replace(**_PAIRS, rate_factor=7, epochs=60),
    "deep": _MUON.replace(
        dataset="cifar10", shift=4, flip=True, reflect=True, cut_out=8, weight_decay=0.1, epochs=36
    ),
    # smallNORB tests on other toys than it trains on, and warps did harm there.
    "toys": _MUON.replace(
        dataset="smallnorb",
        image_size=[48, 48],
        shift=3,
        reflect=True,
        cut_out=12,
        weight_decay=1.0,
    ),
    "photos": _PHOTOS,
    **ARRAY_PRESETS,
    **TEXT_PRESETS,
}

#: The presets, and the recipes for a network that comes from `backbone` or `model`, or for masks.
RECIPES = {
    **PRESETS,
    # Tuned on ResNet-18's features of CIFAR-10.
    "backbone": _PHOTOS.replace(rate_factor=10, weight_decay=0.5, precision="float32"),
    "encoder": _WRITING.replace(weight_decay=0.1, epochs=5, fine_tune_rate=1e-4),
    "masks": _ARRAYS.replace(shift=4, warp=0.1, contrast=0.2),
    "own": _QUICK.replace(rate_factor=3, weight_decay=0.0, epochs=13),
}
