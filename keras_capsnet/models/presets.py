"""The network of each preset. `recipe/presets.py` has its data, augmentation and schedule."""

import inspect
from collections.abc import Callable, Collection

from keras_capsnet.models import efficient_capsnet, paper_variants, small_networks, text_networks
from keras_capsnet.models.deepcaps import deepcaps
from keras_capsnet.models.matrix_capsnet import matrix
from keras_capsnet.models.sizing import MAX_PARAMETERS
from keras_capsnet.recipe import PRESETS
from keras_capsnet.utils.aliases import Arguments
from keras_capsnet.utils.arguments import image_shape, one_of, positive_int

#: Each takes the arguments of `CapsNet` that the caller has set, and returns the preset's own.
NETWORKS: dict[str, Callable[..., Arguments]] = {
    "mnist": paper_variants.mnist,
    "multimnist": paper_variants.multimnist,
    "affnist": paper_variants.affnist,
    "cifar10": paper_variants.cifar10,
    "cifar10-authors": paper_variants.cifar10_authors,
    "smallnorb": paper_variants.smallnorb,
    "svhn": paper_variants.svhn,
    "efficient": efficient_capsnet.efficient,
    "digits": small_networks.digits,
    "compact": small_networks.compact,
    "affine": small_networks.affine,
    "overlap": small_networks.overlap,
    "deep": small_networks.deep,
    "toys": small_networks.toys,
    "photos": small_networks.photos,
    "signal": small_networks.signal,
    "bands": small_networks.bands,
    "volume": small_networks.volume,
    "text": text_networks.text,
    "sequence": text_networks.sequence,
}

#: The networks that are no `CapsNet`. Each function returns the arguments of a `CapsuleModel`.
WHOLE_NETWORKS: dict[str, Callable[..., Arguments]] = {"matrix": matrix, "deepcaps": deepcaps}

# What `CapsNet` is told on every occasion, and does not concern those.
_NEUTRAL = {"algorithm": "auto", "max_parameters": MAX_PARAMETERS}


def whole_network(name: str, overrides: Arguments, shared: Collection[str]) -> Arguments:
    """Return the arguments of one of the `WHOLE_NETWORKS`. All of those take the `shared` ones.

    A run gives 0 or False for an argument that the network lacks.
    """
    build = WHOLE_NETWORKS[name]
    own = inspect.signature(build).parameters
    for key, value in overrides.items():
        if key not in (*own, *shared) and value and value != _NEUTRAL.get(key):
            raise ValueError(f"The preset {name} takes no `{key}`.")
    network = build(**{key: x for key, x in overrides.items() if key in own})
    return {**{key: x for key, x in overrides.items() if key in shared}, **network}


def preset_arguments(name: str, overrides: Arguments) -> Arguments:
    """Return the arguments of `CapsNet` for a preset. The caller's `overrides` win."""
    network = NETWORKS[one_of("name", name, [*NETWORKS, *WHOLE_NETWORKS])]
    if "conv_filters" in overrides:  # A stem needs it before `CapsNet` can check it.
        overrides["conv_filters"] = positive_int("conv_filters", overrides["conv_filters"])
    own = network(**overrides)
    crop = PRESETS[name].data.crop
    if crop:
        size = image_shape(overrides.get("input_shape", own["input_shape"]))[:2]
        own["crop_from"] = [side + crop for side in size] if all(size) else None
    return {"num_classes": 10, **own, **overrides}
