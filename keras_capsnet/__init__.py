"""Capsule networks for Keras 3: Sabour, Frosst and Hinton, "Dynamic Routing Between Capsules"."""

from keras_capsnet import routers
from keras_capsnet.export.litert import export_litert
from keras_capsnet.export.onnx import export_onnx
from keras_capsnet.export.saved_model import export_saved_model
from keras_capsnet.layers import join  # noqa: F401  Loading a model needs its layers registered.
from keras_capsnet.layers.capsule_layer import CapsuleLayer
from keras_capsnet.layers.channel_scale import ChannelScale
from keras_capsnet.layers.conv_capsule import ConvCapsule
from keras_capsnet.layers.conv_capsule_transpose import ConvCapsuleTranspose
from keras_capsnet.layers.depthwise_cap import DepthwiseCap
from keras_capsnet.layers.length import Length
from keras_capsnet.layers.mask import Mask
from keras_capsnet.layers.primary_cap import PrimaryCap
from keras_capsnet.losses import MarginLoss, margin_loss
from keras_capsnet.models.baseline import Baseline
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.models.capsule_model import CapsuleModel
from keras_capsnet.models.segmenter import Segmenter
from keras_capsnet.ops.device import stock_ops
from keras_capsnet.ops.filters import feature_map
from keras_capsnet.ops.vectors import exponential_squash, squash
from keras_capsnet.saliency import explain
from keras_capsnet.trainer.api import (
    compare,
    inspect_dataset,
    load_dataset,
    load_images,
    open_run,
    preset_optimizer,
    train,
)
from keras_capsnet.trainer.estimator import CapsuleClassifier
from keras_capsnet.version import __version__ as __version__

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
    "PrimaryCap",
    "Segmenter",
    "compare",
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
    "preset_optimizer",
    "routers",
    "squash",
    "stock_ops",
    "train",
]
