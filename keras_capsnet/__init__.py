"""Capsule networks for Keras 3: Sabour, Frosst and Hinton, "Dynamic Routing Between Capsules".

Importing the package registers every class that a `.keras` file may hold. Exports, explanations
and the trainer are imported when they are first used.
"""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any, NamedTuple

import keras

from keras_capsnet import routers
from keras_capsnet.layers.capsule_layer import CapsuleLayer, Length, Mask
from keras_capsnet.layers.conv_capsule import ConvCapsule, ConvCapsuleTranspose
from keras_capsnet.layers.depthwise_cap import DepthwiseCap
from keras_capsnet.layers.normalization import ChannelScale
from keras_capsnet.layers.primary_cap import PrimaryCap
from keras_capsnet.losses import MarginLoss, SpreadLoss, margin_loss
from keras_capsnet.models.baseline import Baseline
from keras_capsnet.models.capsnet import CapsNet, CapsuleModel
from keras_capsnet.ops.device import stock_ops
from keras_capsnet.ops.routing import dynamic_routing
from keras_capsnet.ops.vectors import exponential_squash, squash
from keras_capsnet.version import __version__ as __version__

if TYPE_CHECKING:  # For editors and the manual.
    from keras_capsnet.export.litert import export_litert
    from keras_capsnet.export.onnx import export_onnx
    from keras_capsnet.export.saved_model import export_saved_model
    from keras_capsnet.layers.matrix_capsule import MatrixCapsule, PrimaryMatrixCap
    from keras_capsnet.models.regressor import Regressor
    from keras_capsnet.models.segmenter import Segmenter
    from keras_capsnet.ops.filters import feature_map
    from keras_capsnet.saliency import explain
    from keras_capsnet.trainer.api import (
        compare,
        inspect_dataset,
        load_dataset,
        load_images,
        open_run,
        predict,
        preset_optimizer,
        serve,
        train,
    )
    from keras_capsnet.trainer.estimator import CapsuleClassifier

# The module of each class that a `.keras` file may hold, and that the paper's network lacks.
_OF_OTHER_NETWORKS = {
    "CapsuleCell": "models.deepcaps",
    "KnownTokens": "layers.known_tokens",
    "MatrixCapsule": "layers.matrix_capsule",
    "PrimaryMatrixCap": "layers.matrix_capsule",
    "Regressor": "models.regressor",
    "Segmenter": "models.segmenter",
    "TargetScale": "models.regressor",
}
# The module of each name that is imported on first use.
_LAZY = {
    **_OF_OTHER_NETWORKS,
    "export_litert": "export.litert",
    "export_onnx": "export.onnx",
    "export_saved_model": "export.saved_model",
    "feature_map": "ops.filters",
    "explain": "saliency",
    "compare": "trainer.api",
    "inspect_dataset": "trainer.api",
    "load_dataset": "trainer.api",
    "load_images": "trainer.api",
    "open_run": "trainer.api",
    "predict": "trainer.api",
    "preset_optimizer": "trainer.api",
    "serve": "trainer.api",
    "train": "trainer.api",
    "CapsuleClassifier": "trainer.estimator",
}

__all__ = [
    "Baseline",
    "CapsNet",
    "CapsuleClassifier",
    "CapsuleLayer",
    "CapsuleModel",
    "ChannelScale",
    "ConvCapsule",
    "ConvCapsuleTranspose",
    "DepthwiseCap",
    "Length",
    "MarginLoss",
    "Mask",
    "MatrixCapsule",
    "PrimaryCap",
    "PrimaryMatrixCap",
    "Regressor",
    "Segmenter",
    "SpreadLoss",
    "compare",
    "dynamic_routing",
    "explain",
    "exponential_squash",
    "export_litert",
    "export_onnx",
    "export_saved_model",
    "feature_map",
    "inspect_dataset",
    "load_dataset",
    "load_images",
    "margin_loss",
    "open_run",
    "predict",
    "preset_optimizer",
    "routers",
    "serve",
    "squash",
    "stock_ops",
    "train",
]


def __getattr__(name: str) -> Any:
    """Import a name of `_LAZY`, or a module such as `report`."""
    if name in _LAZY:
        return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
    if name.isidentifier() and importlib.util.find_spec(f"{__name__}.{name}"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *_LAZY]


class _Unloaded(NamedTuple):
    """Stands for a class in Keras's registry, until its module is imported and takes the place."""

    name: str

    def from_config(self, config: dict[str, Any]) -> Any:
        return __getattr__(self.name).from_config(config)


keras.saving.get_custom_objects().update(
    {f"{__name__}>{name}": _Unloaded(name) for name in _OF_OTHER_NETWORKS}
)
