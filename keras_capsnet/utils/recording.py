"""Keeping the warnings that the package logs, so that a result can repeat them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler


@contextmanager
def recorded_warnings() -> Iterator[list[str]]:
    """Lend a list, which holds the block's warnings once that has ended."""
    log, handler = logging.getLogger("keras_capsnet"), BufferingHandler(capacity=10**6)
    messages: list[str] = []
    handler.setLevel(logging.WARNING)
    log.addHandler(handler)
    try:
        yield messages
    finally:
        log.removeHandler(handler)
        messages += [record.getMessage() for record in handler.buffer]
