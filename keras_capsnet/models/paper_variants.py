"""The sizes of the capsule network in each experiment of Sabour, Frosst and Hinton (2017).

https://arxiv.org/abs/1710.09829. All are the network in `capsnet.py`: Conv1, PrimaryCaps,
DigitCaps and a decoder. Each function returns the arguments of `CapsNet` that its experiment needs.

    preset       input      Conv1        PrimaryCap   CapsuleLayer   decoder
    mnist        28×28×1    20×20×256    1,152×8      10×16          512, 1,024, 784
    multimnist   36×36×1    28×28×256    3,200×8      10×16          512, 1,024, 1,296
    affnist      40×40×1    32×32×256    4,608×8      10×16          512, 1,024, 1,600
    cifar10      24×24×3    16×16×256    1,024×8      10×16          none
    smallnorb    32×32×1    24×24×256    2,048×8      5×16           512, 1,024, 1,024
    svhn         32×32×3    24×24×64     1,024×6      10×8           512, 1,024, 3,072
"""

import math
from typing import Any

from keras_capsnet.models.design import checked_shape
from keras_capsnet.recipe import PAPER_WEIGHT
from keras_capsnet.utils.aliases import Arguments, Shape


def mnist(input_shape: Shape = (28, 28, 1), **_: Any) -> Arguments:
    """Section 4. On larger images than the paper's, a stride keeps Conv1's output within 24×24."""
    input_shape = checked_shape(input_shape, may_vary=True)
    sides = [side or 28 for side in input_shape[:-1]]
    stride = max(math.ceil((max(sides) - 8) / 24), 1)
    kernel = max(9, stride)
    return {
        "input_shape": input_shape,
        "conv_kernel_size": kernel,
        "conv_strides": stride,
        "padding": "valid" if min(sides) >= 8 * stride + kernel else "same",
        "reconstruction_weight": weight_for_size(PAPER_WEIGHT, input_shape),
    }


def affnist(**_: Any) -> Arguments:
    """Section 5.2: the same network, on a larger canvas."""
    return {"input_shape": (40, 40, 1)}


def multimnist(**_: Any) -> Arguments:
    """Section 6: the same network, with two answers."""
    return {"input_shape": (36, 36, 1), "objects": 2}


def cifar10(**_: Any) -> Arguments:
    """Section 7: twice the primary capsules, and couplings that may go to "none of the above"."""
    return {
        "input_shape": (24, 24, 3),
        "standardize": True,
        "primary_types": 64,
        "leaky": True,
        "decoder": False,
    }


def cifar10_authors(**_: Any) -> Arguments:
    """That network as the authors' code makes it: padded, scaled and with a bias."""
    return {**cifar10(), "padding": "same", "scale_primary": True, "use_bias": True}


def smallnorb(**_: Any) -> Arguments:
    """Section 7: the MNIST network, on standardised patches."""
    return {"input_shape": (32, 32, 1), "num_classes": 5, "standardize": True}


def svhn(**_: Any) -> Arguments:
    """Section 7: a smaller network, for house numbers."""
    return {
        "input_shape": (32, 32, 3),
        "conv_filters": 64,
        "primary_types": 16,
        "primary_dim": 6,
        "capsule_dim": 8,
    }


def weight_for_size(weight: float, shape: Shape) -> float:
    """Lower a reconstruction weight for more values than MNIST's, whose summed error would rule."""
    return weight * min(784 / math.prod(size or 1 for size in shape), 1)
