"""The paper's capsule network, and its settings."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from types import MappingProxyType
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_capsnet import _compat, activations
from keras_capsnet.initializers import RoutingNormal, class_initializer
from keras_capsnet.layers.capsule_layer import CapsuleLayer
from keras_capsnet.layers.mask import Mask
from keras_capsnet.layers.primary_cap import PrimaryCap
from keras_capsnet.layers.routed import is_plain_layer
from keras_capsnet.layers.standardize import Standardize
from keras_capsnet.models import backbones, front, shipped, sizing
from keras_capsnet.models.capsule_model import CapsuleModel, predicted
from keras_capsnet.models.stacks import decoder_layers, stack_layers
from keras_capsnet.ops.geometry import moved_onto
from keras_capsnet.ops.vectors import squash
from keras_capsnet.recipe.presets import PRESETS, fitted_weight
from keras_capsnet.utils import arguments
from keras_capsnet.utils.aliases import Shape, Sizes, Tensor
from keras_capsnet.utils.arguments import one_of, optional_positive_int, positive_int, positive_ints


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
        router: As in `CapsuleLayer`. An object routes to the classes, and a copy of it
            to each of the `hidden_capsules`.
        activation: A registered function in the place of `squash`. If the router is a plain layer,
            only the primary capsules use it.
        decoder: Whether to train with reconstruction, or a decoder as for `CapsuleModel`.
        decoder_widths: The widths of the decoder's hidden layers.
        quick_decoder: Whether the decoder starts out dark, and more sensitive to its capsule. On
            bright objects such as digits, it is then sharp after fewer steps.
        centred_decoder: Whether the decoder draws the object in the middle, for capsules that do
            not know its place. The drawing is then moved to the input's centre of mass.
        augmentation, reconstruction_weight, value_range, class_names, multi_label, objects: As in
            `CapsuleModel`.
        backbone: A Keras model or layer to use instead of the first convolution. It receives
            the input unscaled. Set its `trainable` to `False` to freeze it.
        standardize: Whether to give each input a mean of 0 and a variance of 1, inside the model.
        crop_from: `(height, width)`, for a model of patches. Picture files are resized to this,
            and their centre is the input.
        conv_filters, conv_kernel_size, conv_strides: The first convolution, unless a backbone
            takes its place. A kernel's size or stride is one integer, or one for each axis.
        primary_types, primary_dim: The primary capsules at each position, and their dimension.
        primary_kernel_size, primary_strides: By default 9 and 2. After a backbone, 3 and 2, or
            less on a small feature map.
        scale_primary: Whether to divide the primary convolution by `primary_types`, as the
            authors' code does.
        padding: `"valid"` or `"same"`, for both convolutions.
        hidden_capsules: `(number, dimension)` of each routed layer before the class capsules.
        capsule_dim: The dimension of the class capsules.
        share_weights, use_bias, leaky: As in `CapsuleLayer`.
        algorithm: As in `PrimaryCap`.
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
        router: str | keras.Layer = "dynamic",
        activation: Any = squash,
        decoder: bool | keras.Layer = True,
        augmentation: keras.Layer | None = None,
        decoder_widths: Sequence[int] = (512, 1024),
        quick_decoder: bool = False,
        centred_decoder: bool = False,
        reconstruction_weight: float = 0.0005,
        value_range: Sequence[float] | None = (0, 1),
        backbone: keras.Layer | None = None,
        class_names: Sequence[str] | None = None,
        multi_label: bool = False,
        objects: int = 1,
        standardize: bool = False,
        crop_from: Sequence[int] | None = None,
        conv_filters: int = 256,
        conv_kernel_size: Sizes = 9,
        conv_strides: Sizes = 1,
        primary_types: int = 32,
        primary_dim: int = 8,
        primary_kernel_size: Sizes | None = None,
        primary_strides: Sizes | None = None,
        scale_primary: bool = False,
        padding: str = "valid",
        hidden_capsules: Sequence[Sequence[int]] = (),
        capsule_dim: int = 16,
        share_weights: bool = False,
        use_bias: bool = False,
        leaky: bool = False,
        algorithm: str = "auto",
        max_parameters: int | None = sizing.MAX_PARAMETERS,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        # The config: every argument that shapes the layers, checked.
        self._refuse_unknown(kwargs)
        shape = arguments.input_sizes(
            input_shape,
            ranks=(2, 3, 4) if backbone is None else range(1, 6),
            expected="(height, width, channels), (steps, channels) or "
            "(depth, height, width, channels), without the batch",
        )
        if backbone is None:
            sizing.require_no_batch(shape, share_weights)
        config: dict[str, Any] = {
            "input_shape": shape,
            "num_classes": positive_int("num_classes", num_classes),
            "routings": positive_int("routings", routings),
            "decoder_widths": arguments.listed("decoder_widths", decoder_widths, "a list"),
            "quick_decoder": bool(quick_decoder),
            "centred_decoder": bool(centred_decoder),
            "value_range": arguments.bounds(value_range),
            "standardize": bool(standardize),
            "crop_from": _checked_frame(crop_from, shape),
            "conv_filters": positive_int("conv_filters", conv_filters),
            "conv_kernel_size": positive_ints("conv_kernel_size", conv_kernel_size),
            "conv_strides": positive_ints("conv_strides", conv_strides),
            "primary_types": positive_int("primary_types", primary_types),
            "primary_dim": positive_int("primary_dim", primary_dim),
            "primary_kernel_size": arguments.optional_positive_ints(
                "primary_kernel_size", primary_kernel_size
            ),
            "primary_strides": arguments.optional_positive_ints("primary_strides", primary_strides),
            "scale_primary": bool(scale_primary),
            "padding": one_of("padding", padding, ("valid", "same")),
            "hidden_capsules": tuple(
                arguments.listed("hidden_capsules", pair, "pairs of (number, dimension)", length=2)
                for pair in hidden_capsules
            ),
            "capsule_dim": positive_int("capsule_dim", capsule_dim),
            "share_weights": bool(share_weights),
            "use_bias": bool(use_bias),
            "leaky": bool(leaky),
            "algorithm": one_of("algorithm", algorithm, arguments.ALGORITHMS),
            "max_parameters": optional_positive_int("max_parameters", max_parameters),
        }
        if not isinstance(decoder, keras.Layer | int | np.bool_ | None):
            raise ValueError(
                f"`decoder` must be True, False or a Keras layer. Received: {decoder=}"
            )
        if centred_decoder and len(shape) != 3:
            raise ValueError(f"`centred_decoder` needs pictures. Received: {input_shape=}")
        policy, bounds = keras.dtype_policies.get(dtype), config["value_range"]

        # The layers. None has weights yet, except a backbone, whose output the others must fit.
        x = images = keras.Input(shape, dtype=policy.variable_dtype, name="images")
        if standardize:
            low, high = bounds or (0, 1)
            x = Standardize(high - low, dtype=policy, name="standardize")(x)
        if backbone is None:
            kernel, stride = primary_kernel_size or 9, primary_strides or 2
            if padding == "valid":
                sizing.require_room(shape, conv_kernel_size, conv_strides, kernel)
            window = (config["conv_filters"], config["conv_kernel_size"], config["conv_strides"])
            layers = front.unit_scaling(None if standardize else bounds, policy)
            layers += [front.first_convolution(len(shape) - 1, *window, padding, algorithm, policy)]
        else:
            backbone, x = front.backbone_features(backbone, x, policy)
            kernel, stride = front.primary_window(x.shape)
            kernel, stride, layers = primary_kernel_size or kernel, primary_strides or stride, []
        primary_capsules = PrimaryCap(
            *(primary_dim, primary_types, kernel, stride, padding, algorithm),
            activation=activation,
            scale=1 / primary_types if scale_primary else 1.0,
            dtype=policy,
            name="primary_capsules",
        )
        layers.append(primary_capsules)
        routed = functools.partial(
            CapsuleLayer,
            routings=routings,
            activation=squash if is_plain_layer(router) else activation,
            share_weights=share_weights,
            use_bias=use_bias,
            leaky=leaky,
            dtype=policy,
        )
        for number, size in enumerate(hidden_capsules, 1):
            start = RoutingNormal(inputs=sizing.capsules_after(layers, x.shape))
            own, name = _another(router), f"capsules_{number}"
            layers.append(routed(*size, router=own, kernel_initializer=start, name=name))
        start = class_initializer(
            num_classes, sizing.capsules_after(layers, x.shape), share_weights
        )
        class_capsules = routed(
            num_classes, capsule_dim, router=router, kernel_initializer=start, name="class_capsules"
        )
        layers.append(class_capsules)
        mask, is_given = Mask(dtype=policy), isinstance(decoder, keras.Layer)
        plan = (config["decoder_widths"], shape, bounds is not None, quick_decoder)
        drawing = list(decoder_layers(*plan, policy)) if decoder and not is_given else []
        sizing.require_within(max_parameters, [*layers, mask, *drawing], x.shape)

        for layer in layers:
            x = layer(x)
        if drawing:
            masked = keras.Input(mask.compute_output_shape(x.shape)[1:])
            decoder = keras.Sequential([masked, *drawing], name="decoder")
        super().__init__(
            keras.Model(images, x),
            decoder or None,
            augmentation=augmentation,
            reconstruction_weight=reconstruction_weight,
            value_range=bounds,
            class_names=class_names,
            multi_label=multi_label,
            objects=objects,
            dtype=policy,
            **kwargs,
        )
        self.contract = dataclasses.replace(self.contract, crop_from=config["crop_from"])
        self.backbone, self._has_own_decoder = backbone, is_given
        self.primary_capsules, self.class_capsules = primary_capsules, class_capsules
        self._config = MappingProxyType(config)  # Keras would wrap a dict, and all that is in it.

    @classmethod
    def from_preset(cls, name: str, *, weights: str | None = None, **overrides: Any) -> "CapsNet":
        """Return the network of a preset. `overrides` are arguments of `CapsNet`.

        `"mnist"`, `"multimnist"`, `"affnist"`, `"cifar10"`, `"smallnorb"` and `"svhn"` are the
        paper's networks. `"digits"` is the first of them with a decoder that learns sooner, and
        `"cifar10-authors"` is the larger network of the authors' code.
        The others are small ones behind a stem of convolutions: `"compact"` for small pictures,
        `"affine"` for digits in any place and pose, `"overlap"` for pairs, `"deep"` for CIFAR-10,
        `"toys"` for smallNORB, and `"photos"`.

        The model is untrained, unless `weights` names some that come with the package:
        `from_preset("compact", weights="mnist")` reads digits whose pixels run from 0 to 1, and
        `from_preset("overlap", weights="multimnist")` reads two at once.

        >>> kc.CapsNet.from_preset("photos", num_classes=5).input_shape
        (None, 48, 48, 3)
        """
        names = [key for key, row in PRESETS.items() if not (row.cnn or row.is_schedule)]
        preset = PRESETS[one_of("name", name, names)]
        chosen = {"num_classes": 10, **preset.network, **overrides}
        if preset.side is None and (weight := preset.network.get("reconstruction_weight")):
            shape = arguments.picture_shape(chosen["input_shape"])
            chosen = {**chosen, "reconstruction_weight": fitted_weight(weight, shape), **overrides}
        if preset.stem:
            shape = arguments.picture_shape(chosen["input_shape"])
            filters = positive_int("conv_filters", chosen.get("conv_filters", preset.stem[0].size))
            steps = [s._replace(size=s.size * filters // preset.stem[0].size) for s in preset.stem]
            stem = keras.Sequential(
                list(stack_layers(steps, shape, chosen.get("dtype"))), name="stem"
            )
            chosen = {"backbone": stem, "conv_filters": filters, **chosen}
        if preset.crop and all(size := arguments.picture_shape(chosen["input_shape"])[:2]):
            chosen.setdefault("crop_from", [side + preset.crop for side in size])
        model = cls(**chosen)
        if weights is not None:
            shipped.load_into(model, name, weights, overrides)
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

        Args:
            source: A KerasHub preset such as `"hf://facebook/dinov2-small"`, a name from
                `keras.applications`, or a `.keras` file.
            num_classes: The number of class capsules.
            image_size: One side, or `(height, width)`. By default the network's own, or 224.
            pixels: What the network expects, if it does not say: `"unit"` (0 to 1), `"bytes"`
                (0 to 255), `"signed"` (−1 to 1), `"imagenet"` or `"caffe"`.
            **overrides: Arguments of `CapsNet`.
        """
        size = arguments.per_axis("image_size", image_size, 2) if image_size else None
        one_of("pixels", pixels, arguments.PIXEL_SCALES)
        if arguments.bounds(overrides.get("value_range", (0, 1))) != (0, 1):
            raise ValueError("This model takes pixels from 0 to 1: drop `value_range`.")
        backbone = backbones.load_backbone(os.fspath(source), size, pixels)
        chosen = {"backbone": backbone, "decoder": False, **overrides}
        return cls(backbone.input_shape[1:], num_classes, **chosen)

    # A centred decoder draws in the middle, and its drawing is then moved onto the input.

    def redraw(self, target: Tensor, capsules: Tensor, labels: Tensor) -> Tensor:
        drawn = super().redraw(target, capsules, labels)
        return moved_onto(drawn, target) if self._config["centred_decoder"] else drawn

    def reconstruct(self, x: Any, labels: Any = None, batch_size: int | None = None) -> np.ndarray:
        """Redraw the inputs from the labelled capsules, or else from the predicted ones."""
        drawn = super().reconstruct(x, labels, batch_size)
        if not self._config["centred_decoder"]:
            return drawn
        targets = self._view("targets", lambda: (self.input, self._to_unit(self.input)))
        moved = moved_onto(self._to_unit(drawn), predicted(targets, x, batch_size))
        return np.asarray(ops.convert_to_numpy(self._from_unit(moved)))

    # Copying and saving.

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
        config = self.get_config()
        config.update(num_classes=num_classes, class_names=None, frozen=(), name=None, contract={})
        config.update(quantized={}, calibration=None, activation=self.primary_capsules.activation)
        config.update(router=_another(self.class_capsules.router))  # It may not be registered.
        config.update(decoder=self.decoder is not None)  # One of the user's fits the old classes.
        if self.objects > 1:
            config.update(objects=1, multi_label=False)
        if overrides.get("dtype", config["dtype"]) != config["dtype"]:
            config["backbone"] = front.with_dtype(config["backbone"], overrides["dtype"])
        model = type(self).from_config({**config, **overrides})
        sources, targets = (
            [layer for layer in each._layers_below_classes() if layer.weights]
            for each in (self, model)
        )
        if _weight_shapes(sources) != _weight_shapes(targets):
            raise ValueError(
                "The trained weights cannot be copied, because the new arguments change their "
                f"shapes. Received: {overrides}"
            )
        for old, new in zip(sources, targets, strict=True):
            new.set_weights(old.get_weights())
            if freeze or not old.trainable:  # A partly frozen backbone stays as it is.
                for layer in _compat.all_layers(new):
                    layer.trainable = not freeze
        return model

    def _layers_below_classes(self) -> list[keras.Layer]:
        return self.layers[: self.layers.index(self.class_capsules)]

    def _dense_layers(self) -> list[keras.Layer]:
        return list(getattr(self.decoder, "layers", ()))

    def get_config(self) -> dict[str, Any]:
        return {
            **self._config,
            **self._shared_config(),
            "reconstruction_weight": self.reconstruction_weight,
            "decoder": keras.saving.serialize_keras_object(self.decoder)
            if self._has_own_decoder
            else self.decoder is not None,
            "augmentation": keras.saving.serialize_keras_object(self.augmentation),
            "backbone": keras.saving.serialize_keras_object(self.backbone),
            "router": keras.saving.serialize_keras_object(self.class_capsules.router),
            "activation": activations.serialize(self.primary_capsules.activation),
            "multi_label": self.multi_label,
            "objects": self.objects,
            "frozen": [each.name for each in self.layers if each.weights and not each.trainable],
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "CapsNet":
        config = dict(config)
        frozen_names = config.pop("frozen", [])
        model = super().from_config(config, custom_objects)
        for layer in model.layers:
            if layer.name in frozen_names:
                layer.trainable = False
        return model


def _another(router: str | keras.Layer) -> str | keras.Layer:
    """Return a router like `router`, with weights of its own."""
    return (
        type(router).from_config(router.get_config()) if isinstance(router, keras.Layer) else router
    )


def _checked_frame(crop_from: Any, input_shape: Shape) -> Shape | None:
    if crop_from is None:
        return None
    expected, size = "None, or a (height, width) no smaller than the input", input_shape[:-1]
    frame = arguments.listed("crop_from", crop_from, expected, length=2)
    if len(size) != 2 or None in size or size[0] > frame[0] or size[1] > frame[1]:
        raise ValueError(f"`crop_from` must be {expected}. Received: {crop_from=}, {input_shape=}")
    return frame


def _weight_shapes(layers: Sequence[keras.Layer]) -> list[Shape]:
    return [tuple(weight.shape) for layer in layers for weight in layer.weights]
