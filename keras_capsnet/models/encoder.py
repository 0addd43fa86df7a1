"""The graph from an input to its class capsules."""

import math
from typing import Any

import keras

from keras_capsnet.aliases import Tensor
from keras_capsnet.initializers import TYPICAL_INPUTS, RoutingNormal
from keras_capsnet.layers.capsule_layer import CapsuleLayer
from keras_capsnet.layers.feature_conv import FeatureConv, FeatureConv1D
from keras_capsnet.layers.primary_cap import PrimaryCap
from keras_capsnet.layers.standardize import Standardize
from keras_capsnet.models.architecture import Architecture
from keras_capsnet.models.classifier import to_unit_range

# Beyond this many classes, the class capsules' matrices start no larger. Adam's steps have a fixed
# size, so large matrices learn slowly; and no layer follows in which short capsules could vanish.
_MAX_SCALED_CLASSES = 2
# Nor do they start below this share of `CapsuleLayer`'s scale, or a small network stays at chance.
_MIN_CLASS_GAIN = 0.15


def build_encoder(
    settings: Architecture,
    value_range: tuple[float, float] | None,
    backbone: keras.Layer | None,
    dtype: Any,
) -> tuple[Tensor, Tensor]:
    """Return the symbolic input and the class capsules that follow from it."""
    inputs = keras.Input(settings.input_shape, dtype=dtype.variable_dtype, name="images")
    x = inputs
    if settings.standardize:
        low, high = value_range or (0, 1)
        x, value_range = Standardize(high - low, dtype=dtype, name="standardize")(x), None
    if backbone is None:
        backbone_shape = None
        settings.check_size(backbone_shape)
        features = _first_convolution(x, settings, value_range, dtype)
    else:
        features = _backbone_features(x, backbone, dtype)
        backbone_shape = features.shape[1:]
        settings.check_size(backbone_shape)

    capsules = PrimaryCap(
        settings.primary_dim,
        settings.primary_types,
        *settings.primary_window(backbone_shape),
        settings.padding,
        settings.algorithm,
        scale=1 / settings.primary_types if settings.scale_primary else 1.0,
        dtype=dtype,
        name="primary_capsules",
    )(features)

    routed = {f"capsules_{n}": size for n, size in enumerate(settings.hidden_capsules, 1)}
    routed["class_capsules"] = (settings.num_classes, settings.capsule_dim)
    for name, (count, dim) in routed.items():
        below = capsules.shape[1] or TYPICAL_INPUTS
        gain = _class_gain(settings, below) if name == "class_capsules" else 1.0
        capsules = CapsuleLayer(
            count,
            dim,
            settings.routings,
            settings.share_weights,
            settings.use_bias,
            settings.leaky,
            kernel_initializer=RoutingNormal(gain, inputs=below),
            dtype=dtype,
            name=name,
        )(capsules)
    return inputs, capsules


def _class_gain(settings: Architecture, inputs: int) -> float:
    # Through one matrix, similar capsules predict alike: their sum grows with n, not with √n.
    most = 1 / math.sqrt(inputs) if settings.share_weights else 1.0
    return min(most, max(_MAX_SCALED_CLASSES / settings.num_classes, _MIN_CLASS_GAIN))


def _first_convolution(
    x: Tensor, settings: Architecture, value_range: tuple[float, float] | None, dtype: Any
) -> Tensor:
    x = to_unit_range(x, value_range, dtype)
    window = (settings.conv_kernel_size, settings.conv_strides, settings.padding)
    # Glorot's scale falls with the number of filters, until stacked capsules start at length zero.
    # This one is near the authors' σ of 0.05 for 9×9 pixels, whatever the number.
    start = keras.initializers.VarianceScaling(scale=0.25)
    options = {"activation": "relu", "kernel_initializer": start, "dtype": dtype, "name": "conv1"}
    if len(settings.input_shape) == 2:
        return FeatureConv1D(settings.conv_filters, *window, **options)(x)
    algorithm = "direct" if settings.algorithm == "direct" else "auto"
    return FeatureConv(settings.conv_filters, *window, algorithm=algorithm, **options)(x)


def _backbone_features(x: Tensor, backbone: keras.Layer, dtype: Any) -> Tensor:
    if not isinstance(backbone, keras.Layer):
        raise ValueError(f"`backbone` must be a Keras model or layer. Received: {backbone!r}")
    features = backbone(x)
    if not keras.backend.is_keras_tensor(features) or len(features.shape) not in (2, 3, 4):
        raise ValueError(
            "`backbone` must return one feature map, sequence or vector for each sample. "
            f"Received: a backbone that returns {features}"
        )
    if len(features.shape) == 2:  # A pooled vector is a sequence of one step.
        return keras.layers.Reshape((1, features.shape[-1]), dtype=dtype)(features)
    return features
