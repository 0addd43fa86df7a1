"""The paper's capsule network."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_capsnet import _compat, activations
from keras_capsnet.layers.routed import another
from keras_capsnet.models import backbones, front, shipped, sizing
from keras_capsnet.models.capsule_model import CapsuleModel, predicted
from keras_capsnet.models.classifier import argument_names
from keras_capsnet.models.design import SETTINGS, Design
from keras_capsnet.ops.geometry import moved_onto
from keras_capsnet.ops.vectors import squash
from keras_capsnet.utils import arguments
from keras_capsnet.utils.aliases import Shape, Tensor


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
        backbone: A Keras model or layer to use instead of the first convolution. It receives
            the input unscaled. Set its `trainable` to `False` to freeze it.
        decoder: Whether to train with reconstruction, or a decoder as for `CapsuleModel`.
        value_range: The lowest and highest input value. `None` for unbounded signals or tokens.
        dtype: A dtype policy or its name, such as `"mixed_float16"`.
        **settings: The sizes in `Design`, such as `primary_types`, and the other arguments of
            `CapsuleModel`, such as `class_names`.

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
        backbone: keras.Layer | None = None,
        decoder: bool | keras.Layer = True,
        value_range: Sequence[float] | None = (0, 1),
        dtype: Any = None,
        **settings: Any,
    ) -> None:
        known = [*SETTINGS, *argument_names(CapsNet), *argument_names(CapsuleModel)]
        arguments.require_known("CapsNet", settings, set(known) - {"encoder"})
        if not isinstance(decoder, keras.Layer | int | np.bool_ | None):
            raise ValueError(f"`decoder` must be True, False or a Keras layer, not {decoder!r}.")
        own = decoder if isinstance(decoder, keras.Layer) else None
        sizes = {name: settings.pop(name) for name in SETTINGS if name in settings}
        shape = sizing.checked_shape(
            input_shape, backbone is not None, sizes.get("share_weights", False)
        )
        bounds, policy = arguments.bounds(value_range), keras.dtype_policies.get(dtype)

        design = Design(shape, num_classes, routings, **sizes)
        decodes = bool(decoder) and own is None
        encoder, dense, backbone = design.build(
            backbone, router, activation, decodes, bounds, policy
        )
        super().__init__(encoder, own or dense, value_range=bounds, dtype=policy, **settings)
        self.contract = dataclasses.replace(self.contract, crop_from=design.crop_from)
        self.design, self.backbone, self._has_own_decoder = design, backbone, own is not None
        self.primary_capsules = self.get_layer("primary_capsules")
        self.class_capsules = self.get_layer("class_capsules")

    @classmethod
    def from_preset(cls, name: str, *, weights: str | None = None, **overrides: Any) -> "CapsNet":
        """Return the network of a preset. `overrides` are arguments of `CapsNet`.

        `"mnist"`, `"multimnist"`, `"affnist"`, `"cifar10"`, `"smallnorb"` and `"svhn"` are the
        paper's networks. `"digits"` is the first of them with a decoder that learns sooner, and
        `"cifar10-authors"` is the larger network of the authors' code.
        `"efficient"` is Efficient-CapsNet.
        The others are small ones behind a stem of convolutions: `"compact"` for small images,
        `"affine"` for digits in any place and pose, `"overlap"` for pairs, `"deep"` for CIFAR-10,
        `"toys"` for smallNORB, and `"photos"`. `"signal"`, `"bands"` and `"volume"` take raw
        measurements.

        `compile()` gives the model that preset's optimizer and schedule.

        The model is untrained, unless `weights` names some that come with the package:
        `from_preset("compact", weights="mnist")` reads digits whose pixels run from 0 to 1, and
        `from_preset("overlap", weights="multimnist")` reads two at once.

        >>> kc.CapsNet.from_preset("photos", num_classes=5).input_shape
        (None, 48, 48, 3)
        """
        from keras_capsnet.models.architectures import preset_network  # It builds this class.

        model = preset_network(name, **overrides)
        if weights is None:
            model.preset = name
        else:
            shipped.load_into(model, name, weights, overrides, lambda: preset_network(name))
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
        size = arguments.per_axis("image_size", image_size, 2) if image_size else None
        arguments.one_of("pixels", pixels, arguments.PIXEL_SCALES)
        if arguments.bounds(overrides.get("value_range", (0, 1))) != (0, 1):
            raise ValueError("This model takes pixels from 0 to 1: drop `value_range`.")
        backbone = backbones.load_backbone(os.fspath(source), size, pixels)
        chosen = {"backbone": backbone, "decoder": False, **overrides}
        model = cls(backbone.input_shape[1:], num_classes, **chosen)
        model.preset = "backbone"
        return model

    # A centred decoder draws in the middle, and its drawing is then moved onto the input.

    def redraw(
        self, target: Tensor, capsules: Tensor, labels: Tensor, training: bool = False
    ) -> Tensor:
        drawn = super().redraw(target, capsules, labels, training)
        return moved_onto(drawn, target) if self.design.centred_decoder else drawn

    def reconstruct(self, x: Any, labels: Any = None, batch_size: int | None = None) -> np.ndarray:
        """Reconstruct the inputs from the labelled capsules, or else from the predicted ones."""
        drawn = super().reconstruct(x, labels, batch_size)
        if not self.design.centred_decoder:
            return drawn
        targets = self._view("targets", lambda: (self.input, self.to_unit(self.input)))
        moved = moved_onto(self.to_unit(drawn), predicted(targets, x, batch_size))
        return np.asarray(ops.convert_to_numpy(self.from_unit(moved)))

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
        config.update(
            preset=None, quantized={}, calibration=None, activation=self.primary_capsules.activation
        )
        config.update(router=another(self.class_capsules.router))  # It may not be registered.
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

    def on_features(self, front: keras.Layer, shape: Shape) -> "CapsNet":
        """Return an untrained model of all that follows the backbone, behind `front`."""
        changes = {"input_shape": shape, "backbone": front, "value_range": None}
        return type(self).from_config({**self.get_config(), **changes})

    def _layers_below_classes(self) -> list[keras.Layer]:
        return self.layers[: self.layers.index(self.class_capsules)]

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
        model = super().from_config(config, custom_objects)
        for layer in model.layers:
            if layer.name in frozen_names:
                layer.trainable = False
        return model


def _weight_shapes(layers: Sequence[keras.Layer]) -> list[Shape]:
    return [tuple(weight.shape) for layer in layers for weight in layer.weights]
