"""The sizes of a `CapsNet`, and the layers that they describe."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import keras

from keras_capsnet.initializers import RoutingNormal, class_initializer
from keras_capsnet.layers.capsule_layer import CapsuleLayer
from keras_capsnet.layers.channel_scale import ChannelScale
from keras_capsnet.layers.depthwise_cap import DepthwiseCap
from keras_capsnet.layers.mask import Mask
from keras_capsnet.layers.primary_cap import PrimaryCap
from keras_capsnet.layers.routed import another, is_plain_layer
from keras_capsnet.layers.standardize import Standardize
from keras_capsnet.models import front, sizing
from keras_capsnet.models.decoder import decoder_layers
from keras_capsnet.models.stack import Stack
from keras_capsnet.ops.vectors import squash
from keras_capsnet.utils import arguments
from keras_capsnet.utils.aliases import Shape, Sizes
from keras_capsnet.utils.arguments import listed, one_of, optional, positive_int, positive_ints

Bounds = tuple[float, float] | None


def _setting(default: Any, check: Callable[[str, Any], Any] = lambda _, value: bool(value)) -> Any:
    return dataclasses.field(default=default, metadata={"check": check})


def _pairs(name: str, pairs: Any) -> tuple[Shape, ...]:
    return tuple(listed(name, pair, "pairs of (number, dimension)", length=2) for pair in pairs)


@dataclass(frozen=True)
class Design:
    """The settings that `CapsNet` takes as keywords. The defaults are the paper's.

    Args:
        standardize: Whether to give each input a mean of 0 and a variance of 1, inside the model.
        scale_channels: Whether to begin with a `ChannelScale`, which learns from the first `fit`.
        crop_from: `(height, width)`, for a model of patches. Image files are resized to this,
            and their centre is the input.
        conv_filters: The first convolution's filters, unless a backbone takes its place.
        conv_kernel_size: Its kernel. A size or a stride is one integer, or one for each axis.
        conv_strides: Its stride.
        primary_types: The primary capsules at each position.
        primary_dim: Their dimension.
        primary_kernel_size: By default 9. After a backbone 3, or less on a small feature map.
        primary_strides: By default 2, or 1 after a backbone with a small feature map.
        depthwise: Whether the primary capsules are a `DepthwiseCap`.
        scale_primary: Whether to divide the primary convolution by `primary_types`, as the
            authors' code does.
        padding: `"valid"` or `"same"`, for both convolutions.
        algorithm: As in `PrimaryCap`.
        hidden_capsules: `(number, dimension)` of each routed layer before the class capsules.
        capsule_dim: The dimension of the class capsules.
        share_weights: As in `CapsuleLayer`.
        use_bias: As in `CapsuleLayer`.
        leaky: As in `CapsuleLayer`.
        decoder_widths: The widths of the decoder's hidden layers.
        quick_decoder: Whether the decoder starts out dark, and more sensitive to its capsule. On
            bright objects such as digits, it is then sharp after fewer steps.
        centred_decoder: Whether the decoder puts the object in the middle, for capsules that do
            not know its place. The reconstruction is then moved to the input's centre of mass.
        max_parameters: A larger model, not counting the backbone, is refused before it is
            allocated. `None` lifts the limit.
    """

    input_shape: Shape
    num_classes: int = _setting(dataclasses.MISSING, positive_int)
    routings: int = _setting(3, positive_int)
    standardize: bool = _setting(False)
    scale_channels: bool = _setting(False)
    crop_from: Shape | None = None
    conv_filters: int = _setting(256, positive_int)
    conv_kernel_size: Sizes = _setting(9, positive_ints)
    conv_strides: Sizes = _setting(1, positive_ints)
    primary_types: int = _setting(32, positive_int)
    primary_dim: int = _setting(8, positive_int)
    primary_kernel_size: Sizes | None = _setting(None, optional(positive_ints))
    primary_strides: Sizes | None = _setting(None, optional(positive_ints))
    depthwise: bool = _setting(False)
    scale_primary: bool = _setting(False)
    padding: str = _setting("valid", functools.partial(one_of, choices=("valid", "same")))
    algorithm: str = _setting("auto", functools.partial(one_of, choices=arguments.ALGORITHMS))
    hidden_capsules: Sequence[Shape] = _setting((), _pairs)
    capsule_dim: int = _setting(16, positive_int)
    share_weights: bool = _setting(False)
    use_bias: bool = _setting(False)
    leaky: bool = _setting(False)
    decoder_widths: Shape = _setting((512, 1024), functools.partial(listed, expected="a list"))
    quick_decoder: bool = _setting(False)
    centred_decoder: bool = _setting(False)
    max_parameters: int | None = _setting(sizing.MAX_PARAMETERS, optional(positive_int))

    def __post_init__(self) -> None:
        for field in filter(lambda field: field.metadata, dataclasses.fields(self)):
            vars(self)[field.name] = field.metadata["check"](field.name, vars(self)[field.name])
        vars(self)["crop_from"] = _checked_frame(self.crop_from, self.input_shape)
        if self.centred_decoder and len(self.input_shape) != 3:
            raise ValueError(f"`centred_decoder` needs pictures. Received: {self.input_shape}")

    def build(
        self, backbone: Any, router: Any, activation: Any, decodes: bool, bounds: Bounds, dtype: Any
    ) -> tuple[keras.Model, keras.Layer | None, keras.Layer | None]:
        """Return the encoder, the decoder if it `decodes`, and the backbone as it is used."""
        x = images = keras.Input(self.input_shape, dtype=dtype.variable_dtype, name="images")
        if self.scale_channels:
            x = ChannelScale(dtype=dtype, name="channel_scale")(x)
        if self.standardize:
            low, high = bounds or (0, 1)
            x = Standardize(high - low, dtype=dtype, name="standardize")(x)

        # Only a backbone is called yet, so the others can be counted before they have weights.
        if backbone is None:
            layers, window = self._convolution(bounds, dtype), (9, 2)
        else:
            backbone, x = front.backbone_features(backbone, x, dtype)
            layers, window = [], front.primary_window(x.shape)
        layers.append(self._primary_capsules(*window, activation, dtype))
        self._add_routed(layers, x.shape, router, activation, dtype)
        plan = (self.decoder_widths, self.input_shape, bounds is not None, self.quick_decoder)
        dense = list(decoder_layers(*plan, dtype)) if decodes else []
        sizing.require_within(self.max_parameters, [*layers, Mask(), *dense], x.shape)

        for layer in layers:
            x = layer(x)
        masked = keras.Input((self.num_classes * self.capsule_dim,))
        decoder = keras.Sequential([masked, *dense], name="decoder") if decodes else None
        return keras.Model(images, x), decoder, backbone

    def _convolution(self, bounds: Bounds, dtype: Any) -> list[keras.Layer]:
        """Return the paper's Conv1, after any scaling of its input."""
        window = (self.conv_kernel_size, self.conv_strides)
        if self.padding == "valid":
            sizing.require_room(self.input_shape, *window, self.primary_kernel_size or 9)
        stack = Stack(self.input_shape, dtype)
        stack.add(*front.unit_scaling(None if self.standardize else bounds, dtype))
        # Glorot's scale falls with the number of filters, until stacked capsules start at length
        # zero. This one is near the authors' σ of 0.05 for 9×9 pixels, whatever the number.
        return stack.conv(
            self.conv_filters,
            *window,
            padding=self.padding,
            activation="relu",
            kernel_initializer=keras.initializers.VarianceScaling(scale=0.25),
            algorithm="direct" if self.algorithm == "direct" else "auto",
            name="conv1",
        ).layers

    def _primary_capsules(self, kernel: int, stride: int, activation: Any, dtype: Any) -> Any:
        return (DepthwiseCap if self.depthwise else PrimaryCap)(
            self.primary_dim,
            self.primary_types,
            self.primary_kernel_size or kernel,
            self.primary_strides or stride,
            self.padding,
            self.algorithm,
            activation=activation,
            scale=1 / self.primary_types if self.scale_primary else 1.0,
            dtype=dtype,
            name="primary_capsules",
        )

    def _add_routed(
        self, layers: list[keras.Layer], shape: Shape, router: Any, activation: Any, dtype: Any
    ) -> None:
        """Add the hidden capsules and the class capsules to `layers`, which begin at `shape`."""
        routed = functools.partial(
            CapsuleLayer,
            routings=self.routings,
            activation=squash if is_plain_layer(router) else activation,
            share_weights=self.share_weights,
            use_bias=self.use_bias,
            leaky=self.leaky,
            dtype=dtype,
        )
        for number, size in enumerate(self.hidden_capsules, 1):
            start = RoutingNormal(inputs=sizing.capsules_after(layers, shape))
            own, name = another(router), f"capsules_{number}"
            layers.append(routed(*size, router=own, kernel_initializer=start, name=name))
        size, inputs = (self.num_classes, self.capsule_dim), sizing.capsules_after(layers, shape)
        start = class_initializer(self.num_classes, inputs, self.share_weights)
        layers.append(routed(*size, router=router, kernel_initializer=start, name="class_capsules"))


#: The names of a design's fields.
SETTINGS = tuple(field.name for field in dataclasses.fields(Design))


def _checked_frame(crop_from: Any, input_shape: Shape) -> Shape | None:
    if crop_from is None:
        return None
    expected, size = "None, or a (height, width) no smaller than the input", input_shape[:-1]
    frame = listed("crop_from", crop_from, expected, length=2)
    if len(size) != 2 or None in size or size[0] > frame[0] or size[1] > frame[1]:
        raise ValueError(f"`crop_from` must be {expected}. Received: {crop_from=}, {input_shape=}")
    return frame
