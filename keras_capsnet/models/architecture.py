"""A capsule network's settings, and what can be known of it before anything is allocated."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from keras_capsnet.aliases import Shape
from keras_capsnet.arguments import one_of, positive_int
from keras_capsnet.models.decoder import decoder_parameters
from keras_capsnet.ops.convolution import ALGORITHMS
from keras_capsnet.ops.geometry import Axis


@dataclass
class Architecture:
    """The arguments of `CapsNet` that shape its layers. They are documented there."""

    input_shape: Shape
    num_classes: int
    routings: int
    decoder: bool
    decoder_widths: Sequence[int]
    standardize: bool
    crop_from: Sequence[int] | None
    conv_filters: int
    conv_kernel_size: int
    conv_strides: int
    primary_types: int
    primary_dim: int
    primary_kernel_size: int | None
    primary_strides: int | None
    scale_primary: bool
    padding: str
    hidden_capsules: Sequence[Sequence[int]]
    capsule_dim: int
    share_weights: bool
    use_bias: bool
    leaky: bool
    algorithm: str
    max_parameters: int | None

    def __post_init__(self) -> None:
        if not isinstance(self.input_shape, Iterable):
            raise self._shape_error()
        self.input_shape = tuple(
            None if size is None else positive_int("input_shape", size) for size in self.input_shape
        )
        for name in (
            *("num_classes", "routings", "conv_filters", "conv_kernel_size", "conv_strides"),
            *("primary_types", "primary_dim", "capsule_dim"),
        ):
            setattr(self, name, positive_int(name, getattr(self, name)))
        for name in ("primary_kernel_size", "primary_strides", "max_parameters"):
            if getattr(self, name) is not None:
                setattr(self, name, positive_int(name, getattr(self, name)))
        for name in (
            "decoder",
            "standardize",
            "scale_primary",
            "share_weights",
            "use_bias",
            "leaky",
        ):
            setattr(self, name, bool(getattr(self, name)))
        if any(not isinstance(pair, Sequence) or len(pair) != 2 for pair in self.hidden_capsules):
            raise ValueError(
                "`hidden_capsules` must list (number, dimension) pairs, such as [(32, 8)]. "
                f"Received: hidden_capsules={self.hidden_capsules!r}"
            )
        self.hidden_capsules = tuple(
            tuple(positive_int("hidden_capsules", value) for value in pair)
            for pair in self.hidden_capsules
        )
        if not isinstance(self.decoder_widths, Iterable):
            raise ValueError(
                "`decoder_widths` must list the widths of the hidden layers, such as (512, 1024). "
                f"Received: decoder_widths={self.decoder_widths!r}"
            )
        self.decoder_widths = tuple(positive_int("decoder_widths", w) for w in self.decoder_widths)
        if self.crop_from is not None:
            self.crop_from = self._checked_frame(self.crop_from)
        one_of("padding", self.padding, ("valid", "same"))
        one_of("algorithm", self.algorithm, ALGORITHMS)
        if self.decoder and None in self.input_shape:
            raise ValueError(
                "The decoder draws inputs of one size. Pass `decoder=False` for inputs of "
                f"varying size. Received: input_shape={self.input_shape}"
            )

    def primary_window(self, backbone_shape: Shape | None) -> tuple[int, int]:
        """Return the primary kernel size and stride: the paper's, or ones to suit a backbone."""
        kernel, stride = 9, 2
        if backbone_shape is not None:
            shortest = min((size for size in backbone_shape[:-1] if size), default=3)
            kernel, stride = min(3, shortest), 2 if shortest > 8 else 1
        return self.primary_kernel_size or kernel, self.primary_strides or stride

    def check_size(self, backbone_shape: Shape | None) -> None:
        """Raise if the input is too small for the kernels, or the model too large to train."""
        kernel, stride = self.primary_window(backbone_shape)
        *sizes, channels = backbone_shape or self._conv_shape(kernel)
        positions = self._outputs(sizes, kernel, stride)
        inputs = 1 if None in positions else math.prod(positions) * self.primary_types
        primary_capsules, dim = inputs, self.primary_dim

        total = (kernel ** len(sizes) * channels + 1) * self.primary_types * dim
        if backbone_shape is None:
            total += (self.conv_kernel_size ** len(sizes) * self.input_shape[-1] + 1) * channels
        for parents, parent_dim in (*self.hidden_capsules, (self.num_classes, self.capsule_dim)):
            matrices = 1 if self.share_weights else inputs
            total += parents * parent_dim * (matrices * dim + self.use_bias)
            inputs, dim = parents, parent_dim
        if self.decoder:
            total += decoder_parameters(inputs * dim, self.decoder_widths, self.input_shape)

        if self.max_parameters is not None and total > self.max_parameters:
            raise ValueError(
                f"An input of shape {self.input_shape} gives {primary_capsules:,} primary "
                f"capsules. With {self.num_classes:,} classes the model would have {total:,} "
                f"parameters, and need {16 * total / 1e9:.1f} GB for weights, gradients and Adam "
                f"alone. The limit is max_parameters={self.max_parameters:,}. Use smaller images, "
                "larger `conv_strides` or `primary_strides`, fewer `primary_types`, a `backbone` "
                "that downsamples, or `share_weights=True`; or raise `max_parameters`."
            )

    def _checked_frame(self, frame: Sequence[int]) -> Shape:
        size = self.input_shape[:-1]
        if isinstance(frame, Sequence) and len(frame) == len(size) == 2:
            frame = tuple(positive_int("crop_from", side) for side in frame)
            if all(inner and inner <= outer for inner, outer in zip(size, frame, strict=True)):
                return frame
        raise ValueError(
            "`crop_from` must be None, or a (height, width) no smaller than the input. "
            f"Received: crop_from={frame!r}, input_shape={self.input_shape}"
        )

    def _shape_error(self) -> ValueError:
        return ValueError(
            "`input_shape` must be (height, width, channels) or (steps, channels), without "
            f"the batch. Received: input_shape={self.input_shape}"
        )

    def _conv_shape(self, primary_kernel: int) -> Shape:
        if len(self.input_shape) not in (2, 3) or self.input_shape[-1] is None:
            raise self._shape_error()
        sizes = self.input_shape[:-1]
        smallest = (primary_kernel - 1) * self.conv_strides + self.conv_kernel_size
        if self.padding == "valid" and any(size and size < smallest for size in sizes):
            raise ValueError(
                f"An input of shape {self.input_shape} is too small: the smallest that these "
                f"kernels fit is {'×'.join([str(smallest)] * len(sizes))}, with the channels as "
                'the last axis. Resize or pad the input, pass `padding="same"`, or choose a '
                "smaller `conv_kernel_size` and `primary_kernel_size`."
            )
        return (*self._outputs(sizes, self.conv_kernel_size, self.conv_strides), self.conv_filters)

    def _outputs(self, sizes: Sequence[int | None], kernel: int, stride: int) -> Shape:
        return tuple(size and Axis(size, kernel, stride, self.padding).outputs for size in sizes)
