"""Type aliases."""

from collections.abc import Sequence
from typing import Any, TypeAlias

#: A tensor of whichever back end Keras runs on. They share no base class.
Tensor: TypeAlias = Any

#: The static shape of a tensor, with `None` for sizes that are not known yet.
Shape: TypeAlias = tuple[Any, ...]

#: A kernel's size or stride: one integer, or one for each axis.
Sizes = int | Sequence[int]

#: The keyword arguments of a constructor.
Arguments: TypeAlias = dict[str, Any]
