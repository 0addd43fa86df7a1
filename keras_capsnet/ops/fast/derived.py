"""Values that depend on one weight and on nothing else.

Training recomputes them at every step. An export installs a store that computes each of them
once, when the model is loaded.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from keras_capsnet.utils.aliases import Tensor

Transform = Callable[[Tensor], list[Tensor]]
Store = Callable[[Transform, Tensor], list[Tensor]]

_store: ContextVar[Store | None] = ContextVar("store", default=None)


def derive(transform: Transform, weight: Tensor) -> list[Tensor]:
    """Return `transform(weight)`. Transforms that compare equal must compute the same thing."""
    store = _store.get()
    return transform(weight) if store is None else store(transform, weight)


@contextmanager
def derived_from(store: Store) -> Iterator[None]:
    """Answer every `derive` inside the block from `store`."""
    token = _store.set(store)
    try:
        yield
    finally:
        _store.reset(token)
