"""Describes the public interface as JSON. Usage, at a release: python tests/released.py > FILE"""

import argparse
import importlib
import inspect
import json

import keras

MODULES = {
    "keras_capsnet": None,
    "keras_capsnet.report": None,
    "keras_capsnet.data.affine": ["affnist_like"],
    "keras_capsnet.data.multimnist": ["MultiMNIST"],
    "keras_capsnet.errors": ["UserError"],
    "keras_capsnet.layers.feature_conv": ["FeatureConv", "FeatureConv1D"],
    "keras_capsnet.metrics": ["CapsuleAccuracy", "ObjectAccuracy"],
    "keras_capsnet.optimizers": ["FusedAdam"],
    "keras_capsnet.serving.litert": ["export_litert"],
}


def parameters(function):
    """Return the positional parameters in order, and the default of every parameter."""
    if not inspect.isfunction(getattr(function, "__func__", function)):
        return {"positional": [], "defaults": {}}
    named = [p for p in inspect.signature(function).parameters.values() if "VAR" not in p.kind.name]
    return {
        "positional": [p.name for p in named if p.kind != p.KEYWORD_ONLY],
        "defaults": {p.name: repr(p.default) for p in named},
    }


def callables():
    """Return every public function, class and member of a class, with its parameters."""
    found = {}
    for path, names in MODULES.items():
        module = importlib.import_module(path)
        for name in names or module.__all__:
            item = getattr(module, name)
            found[f"{path}.{name}"] = parameters(item.__init__ if inspect.isclass(item) else item)
            ours = [c for c in getattr(item, "__mro__", ()) if "keras_capsnet" in c.__module__]
            for member in (m for c in ours for m in vars(c) if m[0] != "_"):
                found[f"{path}.{name}.{member}"] = parameters(getattr(item, member))
    return found


def flags():
    """Return how many values each argument of each command takes, and from which choices."""
    from keras_capsnet.cli.parser import build_parser

    (commands,) = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    return {
        f"{command} {name}": {"values": action.nargs, "choices": list(action.choices or ())}
        for command, parser in commands.choices.items()
        for action in parser._actions
        for name in action.option_strings or [action.dest]
    }


def registered():
    """Return the names under which `.keras` files refer to our classes and functions."""
    importlib.import_module("keras_capsnet")
    return sorted(n for n in keras.saving.get_custom_objects() if n.startswith("keras_capsnet>"))


if __name__ == "__main__":
    entries = {**callables(), **flags(), **dict.fromkeys(registered(), {})}
    print(
        "{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in entries.items()) + "\n}"
    )
