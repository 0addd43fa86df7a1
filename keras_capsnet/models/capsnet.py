"""The network of Sabour, Frosst and Hinton, "Dynamic Routing Between Capsules" (NeurIPS 2017).

https://arxiv.org/abs/1710.09829. With the default sizes, for MNIST:

    image            28×28×1
    Conv1            20×20×256
    PrimaryCap       1,152×8
    CapsuleLayer     10×16 ──→ Mask, by the true class    160
    Length           10        Dense, Dense, Dense        512, 1,024, 784
      ↓                          ↓
    margin loss    +  0.0005 × squared error

The file follows that order. First come the layers. `CapsuleModel` then adds `Length`, `Mask` and
the two losses, to these layers or to your own. `CapsNet` gives it the paper's, and names the sizes.
"""

import dataclasses
import inspect
import math
import os
import warnings
from collections.abc import Sequence
from typing import Any, TypeGuard

import keras
import numpy as np
from keras import ops

from keras_capsnet import _compat, activations
from keras_capsnet.initializers import RoutingNormal, class_initializer
from keras_capsnet.layers.capsule_layer import CapsuleLayer, Length, Mask
from keras_capsnet.layers.depthwise_cap import DepthwiseCap
from keras_capsnet.layers.feature_conv import feature_conv
from keras_capsnet.layers.normalization import ChannelScale, Standardize, unit_scaling
from keras_capsnet.layers.primary_cap import PrimaryCap
from keras_capsnet.layers.reshaping import resizing_layers
from keras_capsnet.layers.routed import copy_router, is_plain_layer
from keras_capsnet.losses import MarginLoss, ReconstructionLoss, SpreadLoss
from keras_capsnet.models import head, replicas, sizing
from keras_capsnet.models.classifier import graph_of
from keras_capsnet.models.design import CONV1_WINDOW, Design, checked_design
from keras_capsnet.models.inspection import Inspectable, predicted
from keras_capsnet.ops.geometry import moved_onto
from keras_capsnet.ops.labels import has_parts
from keras_capsnet.ops.vectors import squash
from keras_capsnet.tasks import task_for
from keras_capsnet.utils import arguments
from keras_capsnet.utils.aliases import Shape, Sizes, Tensor

# The layers: figures 1 and 2 of the paper. A `design` holds the sizes that `CapsNet` was given.


def conv1(design: Design, dtype: Any) -> keras.Layer:
    """Conv1: 256 filters of 9×9, and ReLU."""
    return feature_conv(
        len(design.input_shape) - 1,
        design.conv_filters,
        design.conv_kernel_size,
        design.conv_strides,
        padding=design.padding,
        activation="relu",
        # Near the authors' σ of 0.05. Glorot's would fall with the number of filters.
        kernel_initializer=keras.initializers.VarianceScaling(scale=0.25),
        algorithm="direct" if design.algorithm == "direct" else "auto",
        dtype=dtype,
        name="conv1",
    )


def primary_capsules(
    design: Design, activation: Any, dtype: Any, kernel_size: int = 9, strides: int = 2
) -> PrimaryCap:
    """PrimaryCaps: a second convolution, read as 32 capsules of 8 values at each position."""
    layer = DepthwiseCap if design.depthwise else PrimaryCap
    return layer(
        dim_capsule=design.primary_dim,
        n_channels=design.primary_types,
        kernel_size=design.primary_kernel_size or kernel_size,
        strides=design.primary_strides or strides,
        padding=design.padding,
        algorithm=design.algorithm,
        activation=activation,
        scale=1 / design.primary_types if design.scale_primary else 1.0,
        dtype=dtype,
        name="primary_capsules",
    )


def routed_capsules(
    design: Design, inputs: int, router: Any, activation: Any, dtype: Any
) -> list[CapsuleLayer]:
    """DigitCaps: a capsule of 16 values for each class, to which that many `inputs` are routed."""
    routing = {
        "routings": design.routings,
        "share_weights": design.share_weights,
        "use_bias": design.use_bias,
        "leaky": design.leaky,
        "activation": squash if is_plain_layer(router) else activation,
        "dtype": dtype,
    }
    hidden = []
    for number, (count, dim) in enumerate(design.hidden_capsules, 1):  # The paper has none.
        layer = CapsuleLayer(
            count,
            dim,
            kernel_initializer=RoutingNormal(inputs=inputs),
            router=copy_router(router),
            name=f"capsules_{number}",
            **routing,
        )
        hidden.append(layer)
        inputs = count
    classes = CapsuleLayer(
        design.num_classes,
        design.capsule_dim,
        kernel_initializer=class_initializer(design.num_classes, inputs, design.share_weights),
        router=router,
        name="class_capsules",
        **routing,
    )
    return [*hidden, classes]


def decoder_layers(design: Design, is_bounded: bool, dtype: Any) -> list[keras.Layer]:
    """The decoder: dense layers of 512 and 1,024 units, and a sigmoid for each pixel."""
    # A quick decoder's first layer is scaled for the few values that masking leaves. Its output
    # starts at the sigmoid of −2, which is 0.12, or about MNIST's mean pixel.
    scale = 16.0 if design.quick_decoder else 1.0
    bias = -2.0 if design.quick_decoder and is_bounded else 0.0

    layers = []
    for width in design.decoder_widths:
        weights = keras.initializers.VarianceScaling(scale, "fan_avg", "uniform")
        layers.append(keras.layers.Dense(width, "relu", kernel_initializer=weights, dtype=dtype))
        scale = 1.0  # That is Glorot's.
    shape = sizing.decoded_shape(design.input_shape)
    pixels = keras.layers.Dense(
        math.prod(shape),
        "sigmoid" if is_bounded else None,
        bias_initializer=keras.initializers.Constant(bias),
        dtype=dtype,
    )
    layers.append(pixels)
    if shape != design.input_shape:
        layers += resizing_layers(shape, design.input_shape, dtype)
    return [*layers, keras.layers.Reshape(design.input_shape, dtype=dtype)]


# The lengths and the losses: sections 3 and 4.1.


@dataclasses.dataclass
class ForwardPass:
    """What the reconstruction loss needs of a forward pass. Keras gives it only the lengths."""

    augmented: Tensor = None
    capsules: Tensor = None
    lengths: Tensor = None


@keras.saving.register_keras_serializable(package="keras_capsnet")
class Readout(Length):
    """The `Length` that ends a `CapsuleModel`. It notes its input, for `compute_loss`."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.latest = ForwardPass()
        self.has_decoder = False

    def call(self, inputs: Tensor) -> Tensor:
        lengths = super().call(inputs)
        self.latest.capsules = inputs
        self.latest.lengths = lengths
        return lengths

    def get_config(self) -> dict[str, Any]:
        if self.has_decoder:  # Its own model never asks, so Keras is copying the bare graph.
            warnings.warn(
                "This copy of a capsule network has no decoder, and trains without reconstruction. "
                "For a whole copy with new weights, use `type(model).from_config("
                "model.get_config())`.",
                stacklevel=1,
            )
        return super().get_config()


@keras.saving.register_keras_serializable(package="keras_capsnet")
class CapsuleModel(Inspectable):
    """A capsule network of your own. Its output is the length of each class capsule.

    It trains with `fit(x, y)` on the margin loss, or with matrix capsules on the spread loss. With
    a decoder, it also learns to reconstruct the input from the capsule of the true class.

    Args:
        encoder: A Keras model from the input to the class capsules, `(batch, classes, dim)`.
        decoder: A layer from the masked capsules, `(batch, classes × dim)`, to the input's shape.
            It gives values from 0 to 1 whatever the `value_range`, so end it in a sigmoid.
        augmentation: A layer that changes the inputs in training. The decoder reconstructs what
            it returns.
        reconstruction_weight: The weight of the summed squared error, on a pixel scale of 0 to 1.
        value_range: The lowest and highest input value. `None` for unbounded signals or tokens.
        class_names: One name for each class, for exports.
        multi_label: Whether a sample has any number of classes. It selects thresholded metrics.
        objects: The number of classes in every sample, such as 2 for overlapping digits. The
            answer is that many of the longest capsules.
        crop_from: `(height, width)`, for a model of patches. Image files are resized to this,
            and their centre is the input.
        **kwargs: `name`, `trainable` and `dtype`, as for any Keras model.

    Example:

    >>> layers = [keras.Input((12, 12, 1)), kc.PrimaryCap(4, 2, 5), kc.CapsuleLayer(3, 8)]
    >>> decoder = [keras.layers.Dense(144, "sigmoid"), keras.layers.Reshape((12, 12, 1))]
    >>> model = kc.CapsuleModel(keras.Sequential(layers), keras.Sequential(decoder))
    >>> model.reconstruct(np.zeros((2, 12, 12, 1), "float32")).shape
    (2, 12, 12, 1)
    """

    def __init__(
        self,
        encoder: keras.Model,
        decoder: keras.Layer | None = None,
        *,
        augmentation: keras.Layer | None = None,
        reconstruction_weight: float = 0.0005,
        value_range: Sequence[float] | None = (0, 1),
        class_names: Sequence[str] | None = None,
        multi_label: bool = False,
        objects: int = 1,
        crop_from: Shape | None = None,
        **kwargs: Any,
    ) -> None:
        policy = keras.dtype_policies.get(kwargs.pop("dtype", None))
        arguments.require_keywords(CapsuleModel, kwargs)
        task = task_for(multi_label, objects)
        bounds = arguments.bounds(value_range)
        if not reconstruction_weight >= 0:
            raise ValueError(
                f"`reconstruction_weight` must not be negative. Received: {reconstruction_weight=}"
            )
        if augmentation is not None and task.objects > 1:
            raise ValueError("`augmentation` cannot move the targets of several `objects` along.")

        images, capsules = graph_of("encoder", encoder, "(batch, classes, dim)")
        length = Readout(dtype=policy, name="lengths")
        super().__init__(images, length(capsules), task, bounds, class_names, policy, **kwargs)

        self.contract = dataclasses.replace(self.contract, crop_from=crop_from and tuple(crop_from))
        length.has_decoder = decoder is not None
        self.readout = length
        self.decoder = self._add_outside_graph("decoder", decoder, (math.prod(capsules.shape[1:]),))
        self.augmentation = self._add_outside_graph("augmentation", augmentation, images.shape[1:])
        self.reconstruction_weight = float(reconstruction_weight)
        self.margin_tracker: Any = None

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        decoder_learns = training and self.decoder is not None and self.decoder.trainable
        if decoder_learns and _compat.is_called_by_another(self):
            warnings.warn(
                f"{self.name} is inside another model, whose loss knows nothing of its decoder, so "
                "reconstruction is off. To keep it, fit that model itself, and give it any "
                "`augmentation`. Otherwise build it without a decoder.",
                stacklevel=1,
            )
        self.readout.latest.augmented = None
        if training and self.augmentation is not None:
            inputs = self.readout.latest.augmented = self.augmentation(inputs, training=True)
        return super().call(inputs, training=training, mask=mask)

    def _default_loss(self) -> Any:
        # The spread loss only ranks classes, so it cannot teach a threshold.
        is_ranked = self.objects > 1 or not self.multi_label
        return SpreadLoss(0.2, 0.9) if is_ranked and self._matrix_classes() else MarginLoss()

    @property
    def loss_in_words(self) -> str:
        if isinstance(self._default_loss(), SpreadLoss):
            return "the spread loss, whose margin rose from 0.2 to 0.9 in 1,000 steps"
        return "the margin loss"

    def _matrix_classes(self) -> list[Any]:
        return [x for x in _compat.all_layers(self) if getattr(x, "takes_spread_loss", False)]

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        """Return a batch's margin loss + `reconstruction_weight` × squared error, and log both."""
        if isinstance(getattr(self, "loss", None), SpreadLoss) and self._matrix_classes():
            self.loss.clock = lambda: ops.convert_to_tensor(self._matrix_classes()[-1].steps)
        loss = self._compiled_loss(x, y, y_pred, sample_weight, training)  # The margin loss.
        # Keras has divided it among the replicas, and added the regularizers' penalties.
        samples = ops.shape(y_pred)[0]
        penalties = sum(ops.sum(ops.cast(penalty, loss.dtype)) for penalty in self.losses)
        self.margin_tracker.update_state(loss * replicas.count() - penalties, samples)

        if self.decoder is not None:
            latest = self.readout.latest
            if training and latest.augmented is not None:
                x = latest.augmented
            is_latest = latest.lengths is y_pred
            capsules = latest.capsules if is_latest else self.encoder()(x, training=training)
            error = self.squared_error(x, y, capsules, sample_weight, training)
            reconstruction_loss = self.reconstruction_weight * error
            self.reconstruction_tracker.update_state(
                reconstruction_loss * replicas.count(), samples
            )
            loss = loss + reconstruction_loss
        return replicas.weigh_by_share(loss, y_pred) if training else loss

    def squared_error(
        self, x: Tensor, y: Tensor, capsules: Tensor, weights: Tensor = None, training: bool = False
    ) -> Tensor:
        """Return the squared error of the true class's reconstruction, summed over the pixels.

        It is a mean over the batch, for pixels from 0 to 1.
        """
        if has_parts(y):  # Each object is reconstructed from its own capsule: section 6.
            pixels = y["parts"]
            labels = ops.unstack(y["classes"], axis=1)
        else:
            pixels = keras.tree.flatten(x)[0]
            labels = [y]
        targets = ops.reshape(self.to_unit(pixels), (-1, len(labels), *self.input_shape[1:]))
        reconstructions = [
            self.reconstruction_for(targets[:, i], capsules, label, training)
            for i, label in enumerate(labels)
        ]
        return ReconstructionLoss()(targets, ops.stack(reconstructions, axis=1), weights)

    def reconstruction_for(
        self, target: Tensor, capsules: Tensor, labels: Tensor, training: bool = False
    ) -> Tensor:
        """Return the reconstruction to compare with `target`. Both are from 0 to 1."""
        return self._decode(capsules, labels, training)

    def _decode(self, capsules: Tensor, labels: Tensor, training: bool = False) -> Tensor:
        """Zero all capsules but the labelled one, and run the decoder on them."""
        masked = Mask(dtype=self.dtype_policy)([capsules, labels])
        decoder = self._require_decoder()
        return ops.cast(decoder(masked, training=training), self.variable_dtype)

    def _start_tracking(self) -> None:
        if self.margin_tracker is None:
            self.margin_tracker = keras.metrics.Mean(name="margin_loss")
            if self.decoder is not None:
                self.reconstruction_tracker = keras.metrics.Mean(name="reconstruction_loss")

    def get_config(self) -> dict[str, Any]:
        return {
            "encoder": keras.saving.serialize_keras_object(self.encoder()),
            "decoder": keras.saving.serialize_keras_object(self.decoder),
            "augmentation": keras.saving.serialize_keras_object(self.augmentation),
            "reconstruction_weight": self.reconstruction_weight,
            "crop_from": self.contract.crop_from,
            **self._shared_config(),
        }


# The whole network.


@keras.saving.register_keras_serializable(package="keras_capsnet")
class CapsNet(CapsuleModel):
    """The network of "Dynamic Routing Between Capsules". The defaults are its MNIST model.

    A convolution, primary capsules, and one capsule for each class, reached by dynamic routing.
    The output is the length of each class capsule. In training, a decoder reconstructs the input
    from the capsule of the true class.

    Args:
        input_shape: `(height, width, channels)`, `(steps, channels)` or
            `(depth, height, width, channels)`. A size may be `None` with
            `share_weights=True` and `decoder=False`.
        num_classes: The number of class capsules.
        routings: The number of routing iterations.
        value_range: The lowest and highest input value. `None` for unbounded signals or tokens.
        standardize: Whether to give each input a mean of 0 and a variance of 1, inside the model.
        scale_channels: Whether to begin with a `ChannelScale`, which learns from the first `fit`.
        crop_from: `(height, width)`, for a model of patches. Image files are resized to this,
            and their centre is the input.
        conv_filters: The first convolution's filters.
        conv_kernel_size: Its kernel. A size or a stride is one integer, or one for each axis.
        conv_strides: Its stride.
        backbone: A Keras model or layer to use instead of the first convolution. It receives
            the input unscaled. Set its `trainable` to `False` to freeze it.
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
        router: As in `CapsuleLayer`. An object routes to the classes, and a copy of it
            to each of the `hidden_capsules`.
        activation: A registered function in the place of `squash`. If the router is a plain layer,
            only the primary capsules use it.
        share_weights, use_bias, leaky: As in `CapsuleLayer`.
        decoder: Whether to train with reconstruction, or a decoder as for `CapsuleModel`.
        decoder_widths: The widths of the decoder's hidden layers.
        quick_decoder: Whether the decoder starts out dark, and more sensitive to its capsule. On
            bright objects such as digits, it is then sharp after fewer steps.
        centred_decoder: Whether the decoder puts the object in the middle, for capsules that do
            not know its place. The reconstruction is then moved to the input's centre of mass.
        reconstruction_weight, augmentation, class_names, multi_label, objects: As in
            `CapsuleModel`.
        max_parameters: A larger model, not counting the backbone, is refused before it is
            allocated. `None` lifts the limit.
        dtype: A dtype policy or its name, such as `"mixed_float16"`.
        **kwargs: `name` and `trainable`, as for any Keras model.

    Example:

    >>> model = kc.CapsNet(input_shape=(28, 28, 1), num_classes=10)
    >>> model.count_params()
    8215568
    >>> x, y = np.zeros((4, 28, 28, 1), "float32"), np.array([3, 1, 4, 1])
    >>> model.compile()
    >>> sorted(model.fit(x, y, verbose=0).history)
    ['accuracy', 'loss', 'margin_loss', 'reconstruction_loss']
    >>> model.predict(x, verbose=0).shape
    (4, 10)
    """

    def __init__(
        self,
        input_shape: Shape,
        num_classes: int,
        routings: int = 3,
        *,
        # The input.
        value_range: Sequence[float] | None = (0, 1),
        standardize: bool = False,
        scale_channels: bool = False,
        crop_from: Shape | None = None,
        # Conv1.
        conv_filters: int = 256,
        conv_kernel_size: Sizes = 9,
        conv_strides: Sizes = 1,
        backbone: keras.Layer | None = None,
        # PrimaryCaps.
        primary_types: int = 32,
        primary_dim: int = 8,
        primary_kernel_size: Sizes | None = None,
        primary_strides: Sizes | None = None,
        depthwise: bool = False,
        scale_primary: bool = False,
        padding: str = "valid",
        algorithm: str = "auto",
        # DigitCaps.
        hidden_capsules: Sequence[Shape] = (),
        capsule_dim: int = 16,
        router: str | keras.Layer = "dynamic",
        activation: Any = squash,
        share_weights: bool = False,
        use_bias: bool = False,
        leaky: bool = False,
        # The decoder.
        decoder: bool | keras.Layer = True,
        decoder_widths: Sequence[int] = (512, 1024),
        quick_decoder: bool = False,
        centred_decoder: bool = False,
        reconstruction_weight: float = 0.0005,
        # The rest.
        augmentation: keras.Layer | None = None,
        class_names: Sequence[str] | None = None,
        multi_label: bool = False,
        objects: int = 1,
        max_parameters: int | None = sizing.MAX_PARAMETERS,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        arguments.require_keywords(CapsNet, kwargs)
        design = checked_design(locals())
        bounds = arguments.bounds(value_range)
        dtype = keras.dtype_policies.get(dtype)

        x = images = keras.Input(design.input_shape, dtype=dtype.variable_dtype, name="images")
        if scale_channels:
            x = ChannelScale(dtype=dtype, name="channel_scale")(x)
        if standardize:
            low, high = bounds or (0, 1)
            x = Standardize(high - low, dtype=dtype, name="standardize")(x)

        if backbone is None:
            layers = unit_scaling(None if standardize else bounds, dtype)
            layers += [conv1(design, dtype), primary_capsules(design, activation, dtype)]
        else:
            backbone, x = head.attach(backbone, x, dtype)
            layers = [primary_capsules(design, activation, dtype, *head.primary_window(x.shape))]
        primary_count = sizing.capsules_after(layers, x.shape)
        layers += routed_capsules(design, primary_count, router, activation, dtype)

        has_own_decoder = isinstance(decoder, keras.Layer)
        dense = []
        if decoder and not has_own_decoder:
            dense = decoder_layers(design, bounds is not None, dtype)

        # These layers have no weights yet, so a model that is too large can still be refused.
        sizing.require_within(design.max_parameters, [*layers, Mask(), *dense], x.shape)
        for layer in layers:
            x = layer(x)
        if dense:
            masked = keras.Input((design.num_classes * design.capsule_dim,))
            decoder = keras.Sequential([masked, *dense], name="decoder")

        super().__init__(
            keras.Model(images, x),
            decoder if isinstance(decoder, keras.Layer) else None,
            augmentation=augmentation,
            reconstruction_weight=reconstruction_weight,
            value_range=bounds,
            class_names=class_names,
            multi_label=multi_label,
            objects=objects,
            crop_from=design.crop_from,
            dtype=dtype,
            **kwargs,
        )
        self.design = design
        self.backbone = backbone
        self.primary_capsules = self.get_layer("primary_capsules")
        self.class_capsules = self.get_layer("class_capsules")
        self._has_own_decoder = has_own_decoder

    # That is all of the paper. The rest is other ways to make this model, options and saving.

    @classmethod
    def from_preset(cls, name: str, *, weights: str | None = None, **overrides: Any) -> Any:
        """Return the network of a preset. `overrides` are arguments of `CapsNet`.

        `"mnist"`, `"multimnist"`, `"affnist"`, `"cifar10"`, `"smallnorb"` and `"svhn"` are the
        paper's networks. `"digits"` is the first of them with a decoder that learns sooner, and
        `"cifar10-authors"` is the larger network of the authors' code.
        `"efficient"` is Efficient-CapsNet. `"matrix"` has matrix capsules, and `"deepcaps"` is
        DeepCaps: those two are a `CapsuleModel`, with the arguments in their own files.
        The others are small ones behind a stem of convolutions: `"compact"` for small images,
        `"affine"` for digits in any place and pose, `"overlap"` for pairs, `"deep"` for CIFAR-10,
        `"toys"` for smallNORB, and `"photos"`. `"signal"`, `"bands"` and `"volume"` take raw
        signals, bands and volumes. `"text"` and `"sequence"` take token numbers, up to the end
        of their `value_range`.

        `compile()` gives the model that preset's optimizer and schedule.

        The model is untrained, unless `weights` names some that come with the package:
        `from_preset("compact", weights="mnist")` reads digits whose pixels run from 0 to 1, and
        `from_preset("overlap", weights="multimnist")` reads two at once.

        >>> kc.CapsNet.from_preset("photos", num_classes=5).input_shape
        (None, 48, 48, 3)
        """
        from keras_capsnet.models import pretrained

        model = preset_network(name, **overrides)
        if weights is None:
            model.preset = name
        else:
            pretrained.load_into(model, name, weights, overrides, lambda: preset_network(name))
        return model

    @classmethod
    def from_backbone(
        cls,
        source: str | os.PathLike[str],
        num_classes: int,
        image_size: int | Sequence[int] | None = None,
        pixels: str = "auto",
        **overrides: Any,
    ) -> "CapsNet":
        """Return capsules on a frozen pretrained network. The model takes pixels from 0 to 1.

        As in a run, `compile()` gives the schedule for a backbone, and the first `fit` standardises
        the features.

        Args:
            source: A KerasHub preset such as `"hf://facebook/dinov2-small"`, a name from
                `keras.applications`, or a `.keras` file.
            num_classes: The number of class capsules.
            image_size: One side, or `(height, width)`. By default the network's own, or 224.
            pixels: What the network expects, if it does not say: `"unit"` (0 to 1), `"bytes"`
                (0 to 255), `"signed"` (−1 to 1), `"imagenet"` or `"caffe"`.
            **overrides: Arguments of `CapsNet`.
        """
        from keras_capsnet.models.backbones import load_backbone

        size = arguments.per_axis("image_size", image_size, 2) if image_size else None
        arguments.one_of("pixels", pixels, arguments.PIXEL_SCALES)
        if arguments.bounds(overrides.get("value_range", (0, 1))) != (0, 1):
            raise ValueError("This model takes pixels from 0 to 1: drop `value_range`.")
        backbone = load_backbone(os.fspath(source), size, pixels)
        chosen = {"backbone": backbone, "decoder": False, **overrides}
        model = cls(backbone.input_shape[1:], num_classes, **chosen)
        model.preset = "backbone"
        return model

    def with_new_classes(
        self, num_classes: int, *, freeze: bool = False, **overrides: Any
    ) -> "CapsNet":
        """Return a copy for fine-tuning, with new class capsules and a new decoder.

        Args:
            num_classes: The number of new classes.
            freeze: Whether to keep the copied layers fixed in training.
            **overrides: Other arguments of `CapsNet`, such as `class_names`. They must leave
                the shapes of the copied weights alone.
        """
        from keras_capsnet.models import transfer

        model = self.from_config(transfer.config_for_new_classes(self, num_classes, overrides))
        transfer.copy_lower_layers(self, model, freeze, overrides)
        return model

    def on_features(self, first: keras.Layer, shape: Shape) -> "CapsNet":
        """Return an untrained model with the layer `first` in the place of the backbone."""
        changes = {"input_shape": shape, "backbone": first, "value_range": None}
        return self.from_config({**self.get_config(), **changes})

    def reconstruction_for(
        self, target: Tensor, capsules: Tensor, labels: Tensor, training: bool = False
    ) -> Tensor:
        decoded = self._decode(capsules, labels, training)
        return moved_onto(decoded, target) if self.design.centred_decoder else decoded

    def reconstruct(self, x: Any, labels: Any = None, batch_size: int | None = None) -> np.ndarray:
        """Reconstruct the inputs from the labelled capsules, or else from the predicted ones."""
        decoded = super().reconstruct(x, labels, batch_size)
        if not self.design.centred_decoder:
            return decoded
        targets = self._view("targets", lambda: (self.input, self.to_unit(self.input)))
        moved = moved_onto(self.to_unit(decoded), predicted(targets, x, batch_size))
        return np.asarray(ops.convert_to_numpy(self.from_unit(moved)))

    def _dense_layers(self) -> list[keras.Layer]:
        return list(getattr(self.decoder, "layers", ()))

    def get_config(self) -> dict[str, Any]:
        return {
            **vars(self.design),
            **self._shared_config(),
            "reconstruction_weight": self.reconstruction_weight,
            "decoder": keras.saving.serialize_keras_object(self.decoder)
            if self._has_own_decoder
            else self.decoder is not None,
            "augmentation": keras.saving.serialize_keras_object(self.augmentation),
            "backbone": keras.saving.serialize_keras_object(self.backbone),
            "router": keras.saving.serialize_keras_object(self.class_capsules.router),
            "activation": activations.serialize(self.primary_capsules.activation),
            "frozen": [each.name for each in self.layers if each.weights and not each.trainable],
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "CapsNet":
        config = dict(config)
        frozen_names = config.pop("frozen", [])
        if config.get("backbone"):  # Earlier releases stored sizes that they did not use.
            config.update(CONV1_WINDOW)
        model = super().from_config(config, custom_objects)
        for layer in model.layers:
            if layer.name in frozen_names:
                layer.trainable = False
        return model


def preset_network(name: str, **overrides: Any) -> Any:
    """Return a preset's network, without the preset's optimizer."""
    from keras_capsnet.models.presets import WHOLE_NETWORKS, preset_arguments, whole_network

    if name in WHOLE_NETWORKS:
        shared = {*inspect.signature(CapsuleModel).parameters, "name", "dtype"} - {"decoder"}
        return CapsuleModel(**whole_network(name, overrides, shared))
    return CapsNet(**preset_arguments(name, overrides))


def has_decoder(model: keras.Model) -> TypeGuard[CapsuleModel]:
    """Return whether a model of any kind can reconstruct its input."""
    return isinstance(model, CapsuleModel) and model.decoder is not None
