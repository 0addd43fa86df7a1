"""Replacing a function for all its callers, wherever and whenever they have imported it."""

import types
from contextlib import contextmanager
from pathlib import Path

import keras_capsnet as kc


def _forwarding(*arguments, _stand_in, **options):
    return _stand_in(*arguments, **options)


@contextmanager
def replaced(function, stand_in):
    """Have `function` call `stand_in` in the place of its body, inside the block."""
    code, defaults = function.__code__, function.__kwdefaults__
    function.__code__, function.__kwdefaults__ = _forwarding.__code__, {"_stand_in": stand_in}
    try:
        yield
    finally:
        function.__code__, function.__kwdefaults__ = code, defaults


def runs_without_saved_model():
    """Return a block in which runs skip the SavedModel, which takes most of a tiny run's time.

    Exports to other folders than a run's own are made as usual.
    """
    export = kc.export_saved_model
    real = types.FunctionType(export.__code__, export.__globals__)
    real.__kwdefaults__ = export.__kwdefaults__

    def unless_for_a_run(model, base_dir, **options):
        is_for_a_run = Path(base_dir).name == "saved_model"
        return None if is_for_a_run else real(model, base_dir, **options)

    return replaced(export, unless_for_a_run)
