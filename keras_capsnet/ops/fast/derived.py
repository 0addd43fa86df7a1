"""Values that depend on one weight and on nothing else.

Training recomputes them at every step. An export installs a store that computes each of them
once, when the model is loaded.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar

from keras_capsnet.ops.device import holding
from keras_capsnet.utils.aliases import Tensor

Transform = Callable[[Tensor], list[Tensor]]
Store = Callable[[Transform, Tensor], list[Tensor]]

_store: ContextVar[Store | None] = ContextVar("store", default=None)


def derive(transform: Transform, weight: Tensor) -> list[Tensor]:
    """Return `transform(weight)`. Transforms that compare equal must compute the same thing."""
    store = _store.get()
    return transform(weight) if store is None else store(transform, weight)


def derived_from(store: Store) -> AbstractContextManager[None]:
    """Return a block in which `store` answers every `derive`."""
    return holding(_store, store)
