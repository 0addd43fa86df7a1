"""The capsule network."""

import dataclasses
import functools
import os
import warnings
import weakref
from collections.abc import Callable, Sequence
from types import MappingProxyType
from typing import Any, TypeGuard

import keras
import numpy as np
from keras import ops

from keras_capsnet import _compat, activations, arguments
from keras_capsnet.aliases import Shape, Sizes, Tensor
from keras_capsnet.arguments import one_of, optional_positive_int, positive_int, positive_ints
from keras_capsnet.initializers import RoutingNormal, class_initializer
from keras_capsnet.layers.capsule_layer import CapsuleLayer, Couplings
from keras_capsnet.layers.length import Readout
from keras_capsnet.layers.mask import Mask
from keras_capsnet.layers.primary_cap import PrimaryCap
from keras_capsnet.layers.routed import is_plain_layer
from keras_capsnet.layers.standardize import Standardize
from keras_capsnet.losses import MarginLoss, ReconstructionLoss
from keras_capsnet.models import front, frozen, pretrained, replicas, sizing, trained
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.models.stacks import decoder_layers, stack_layers
from keras_capsnet.ops.geometry import moved_onto
from keras_capsnet.ops.labels import as_multi_hot, has_parts
from keras_capsnet.ops.vectors import squash
from keras_capsnet.presets import PRESETS, fitted_weight

# The variance that is allowed for a pixel which the decoder draws as fully black or white.
_LEAST_DOUBT = 0.03

# Each model's views. As attributes, Keras would count them among its layers and save them.
_VIEWS: "weakref.WeakKeyDictionary[CapsNet, dict[str, keras.Model]]" = weakref.WeakKeyDictionary()


@keras.saving.register_keras_serializable(package="keras_capsnet")
class CapsNet(Classifier):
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
        decoder: Whether to train with reconstruction.
        decoder_widths: The widths of the decoder's hidden layers.
        quick_decoder: Whether the decoder starts out dark, and more sensitive to its capsule. On
            bright objects such as digits, it is then sharp after fewer steps.
        centred_decoder: Whether the decoder draws the object in the middle, for capsules that do
            not know its place. The drawing is then moved to the input's centre of mass.
        reconstruction_weight: The weight of the summed squared error, on a pixel scale of 0 to 1.
        value_range: The lowest and highest input value. `None` for unbounded signals or tokens.
        backbone: A Keras model or layer to use instead of the first convolution. It receives
            the input unscaled. Set its `trainable` to `False` to freeze it.
        class_names: One name for each class, for exports.
        multi_label: Whether a sample has any number of classes. It selects thresholded metrics.
        objects: The number of classes in every sample, such as 2 for overlapping digits. The
            answer is that many of the longest capsules.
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
        decoder: bool = True,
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
            "decoder": bool(decoder),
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
        if not reconstruction_weight >= 0:
            raise ValueError(
                f"`reconstruction_weight` must not be negative. Received: {reconstruction_weight=}"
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
        readout, mask = Readout(dtype=policy, name="lengths"), Mask(dtype=policy)
        plan = (config["decoder_widths"], shape, bounds is not None, quick_decoder)
        drawing = list(decoder_layers(*plan, policy)) if decoder else []
        sizing.require_within(max_parameters, [*layers, mask, *drawing], x.shape)

        # The graph, from images to lengths. The decoder stands beside it: only the loss runs it.
        for layer in layers:
            x = layer(x)
        super().__init__(
            images, readout(x), bounds, class_names, multi_label, objects, policy, **kwargs
        )
        self.contract = dataclasses.replace(self.contract, crop_from=config["crop_from"])
        self.backbone, self.readout = backbone, readout
        self.primary_capsules, self.class_capsules = primary_capsules, class_capsules
        self.decoder: keras.Model | None = None
        if decoder:
            masked = keras.Input(mask.compute_output_shape(x.shape)[1:])
            self.decoder = keras.Sequential([masked, *drawing], self.trainable, name="decoder")
            _compat.track(self, self.decoder)
        self.reconstruction_weight = float(reconstruction_weight)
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
        names = [key for key, row in PRESETS.items() if not (row.cnn or row.needs_backbone)]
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
            trained.load_into(model, name, weights, overrides)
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
        backbone = pretrained.load_backbone(os.fspath(source), size, pixels)
        chosen = {"backbone": backbone, "decoder": False, **overrides}
        return cls(backbone.input_shape[1:], num_classes, **chosen)

    # Training. Keras calls `Classifier.compute_loss`, which adds `_with_other_losses` to the
    # margin loss. Every back end does so, and there is no custom training step.

    def _default_loss(self) -> Any:
        return MarginLoss()

    def _start_tracking(self) -> None:
        if not hasattr(self, "margin_tracker"):
            self.margin_tracker = keras.metrics.Mean(name="margin_loss")
            if self.decoder is not None:
                self.reconstruction_tracker = keras.metrics.Mean(name="reconstruction_loss")

    def _with_other_losses(
        self, loss: Tensor, x: Tensor, y: Tensor, lengths: Tensor, weights: Tensor, training: bool
    ) -> Tensor:
        """Return the margin `loss` + `reconstruction_weight` × squared error, and log both."""
        samples, capsules = ops.shape(lengths)[0], self.readout.capsules_behind(lengths)
        # Keras has divided `loss` among the replicas, and added the regularizers' penalties.
        penalties = sum(ops.sum(ops.cast(penalty, loss.dtype)) for penalty in self.losses)
        self.margin_tracker.update_state(loss * replicas.count() - penalties, samples)
        if self.decoder is None:
            return loss
        if capsules is None:  # `lengths` are not from the latest forward pass.
            capsules = self.encoder()(x, training=training)
        error = self.reconstruction_weight * self.squared_error(x, y, capsules, weights)
        self.reconstruction_tracker.update_state(error * replicas.count(), samples)
        return loss + error

    def squared_error(
        self, x: Tensor, y: Tensor, capsules: Tensor, weights: Tensor = None
    ) -> Tensor:
        """Return a batch's reconstruction error, on a scale of 0 to 1 and before its weight.

        The true class's capsule is drawn. Squared errors are summed over a sample's pixels.
        """
        if has_parts(y):  # Each object is drawn from its own capsule, and compared with itself.
            pixels, labels = y["parts"], ops.unstack(y["classes"], axis=1)
        else:
            pixels, labels = keras.tree.flatten(x)[0], [y]
        target = ops.reshape(self._to_unit(pixels), (-1, len(labels), *self.input_shape[1:]))
        drawn = [self.redraw(target[:, i], capsules, each) for i, each in enumerate(labels)]
        return ReconstructionLoss()(target, ops.stack(drawn, axis=1), weights)

    def redraw(self, target: Tensor, capsules: Tensor, labels: Tensor) -> Tensor:
        """Return the labelled capsules as drawings to compare with `target`, both from 0 to 1."""
        drawn = self._draw(capsules, labels)
        return moved_onto(drawn, target) if self._config["centred_decoder"] else drawn

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        decoder_learns = self.decoder is not None and self.decoder.trainable
        if training and decoder_learns and _compat.is_called_by_another(self):
            warnings.warn(
                f"{self.name} is inside another model, whose loss knows nothing of its decoder, so "
                "reconstruction is off. To keep it, fit the CapsNet itself, and augment the data "
                "with `dataset.map`. Otherwise build it with `decoder=False`.",
                stacklevel=1,
            )
        return super().call(inputs, training=training, mask=mask)

    # Looking inside.

    @property
    def layers(self) -> list[keras.Layer]:
        """The layers from input to lengths, then the decoder."""
        decoder = getattr(self, "decoder", None)  # Keras asks before there is one.
        return [*super().layers, *([] if decoder is None else [decoder])]

    @functools.wraps(keras.Model.summary)
    def summary(self, *args: Any, **kwargs: Any) -> None:
        with _compat.summarising(self, [] if self.decoder is None else [self.decoder]):
            super().summary(*args, **kwargs)

    def encoder(self) -> keras.Model:
        """Return a model from the input to the class capsules, which shares this one's weights."""
        return self._view("encoder", lambda: (self.input, self.class_capsules.output))

    def encode(self, x: Any, batch_size: int | None = None) -> np.ndarray:
        """Return the class capsules, as `(samples, num_classes, capsule_dim)`."""
        return _predict(self.encoder(), self._check_data(x), batch_size)

    def couplings(self, x: Any, batch_size: int | None = None) -> np.ndarray:
        """Return the couplings to the class capsules, as `(samples, inputs, num_classes)`."""
        below = self._layers_below_classes()[-1].output
        view = self._view("couplings", lambda: (self.input, Couplings(self.class_capsules)(below)))
        return _predict(view, self._check_data(x), batch_size)

    def reconstruct(self, x: Any, labels: Any = None, batch_size: int | None = None) -> np.ndarray:
        """Redraw the inputs from the labelled capsules, or else from the predicted ones."""
        self._require_decoder()
        drawn = self.decode(self.encode(x, batch_size), labels, batch_size)
        if not self._config["centred_decoder"]:
            return drawn
        targets = self._view("targets", lambda: (self.input, self._to_unit(self.input)))
        moved = moved_onto(self._to_unit(drawn), _predict(targets, x, batch_size))
        return np.asarray(ops.convert_to_numpy(self._from_unit(moved)))

    def decode(self, capsules: Any, labels: Any, batch_size: int | None = None) -> np.ndarray:
        """Draw an input, in `value_range`, from the labelled one of each sample's capsules.

        With `labels=None` it draws from the longest capsule.
        """
        self._require_decoder()
        capsules = ops.convert_to_numpy(capsules)
        expected = self.class_capsules.output.shape[1:]
        if capsules.shape[1:] != expected:
            raise ValueError(
                f"`capsules` must have the shape (samples, {expected[0]}, {expected[1]}). "
                f"Received: shape {capsules.shape}"
            )
        if labels is None:
            labels = np.linalg.norm(capsules, axis=-1).argmax(axis=-1)
        self._check_data(None, ops.convert_to_numpy(labels))
        labels = ops.convert_to_numpy(as_multi_hot(labels, self.num_classes, "float32"))

        def graph() -> tuple[Tensor, Tensor]:
            inputs = [keras.Input(expected), keras.Input((self.num_classes,))]
            return inputs, self._from_unit(self._draw(*inputs))

        return _predict(self._view("decode", graph), [capsules, labels], batch_size)

    def misfit(self, images: Tensor, capsules: Tensor, scores: Tensor) -> Tensor:
        """Return how badly each input is drawn from the model's own answer, or 0 if it cannot be.

        A pixel's squared error counts more where the decoder is sure of black or white. The mean is
        divided by the input's variance, so that a faint picture does not pass for a well-drawn one.
        """
        if self.decoder is None or self.objects > 1:
            return super().misfit(images, capsules, scores)
        target, axes = self._to_unit(images), tuple(range(1, len(images.shape)))
        drawn = self.redraw(target, capsules, ops.cast(self.present(scores), "float32"))
        doubt = 1.0 if self.value_range is None else drawn * (1 - drawn) + _LEAST_DOUBT
        error = ops.mean(ops.square(target - drawn) / doubt, axes)
        return error / (ops.var(target, axes) + 1e-6)

    def _evidence(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        def graph() -> tuple[Tensor, Tensor]:
            errors = self.misfit(self.input, self.class_capsules.output, self.output)
            return self.input, [self.output, errors]

        return tuple(self._view("evidence", graph).predict(self._check_data(x), verbose=0))

    def _draw(self, capsules: Tensor, labels: Tensor) -> Tensor:
        """Decode the labelled capsules, on a scale of 0 to 1."""
        masked = Mask(dtype=self.dtype_policy)([capsules, labels])
        return ops.cast(self._require_decoder()(masked), self.variable_dtype)

    def _to_unit(self, pixels: Tensor) -> Tensor:
        low, high = self.value_range or (0, 1)
        return (ops.cast(pixels, self.variable_dtype) - low) / (high - low)

    def _from_unit(self, drawn: Tensor) -> Tensor:
        low, high = self.value_range or (0, 1)
        return drawn * (high - low) + low

    def _require_decoder(self) -> keras.Model:
        if self.decoder is None:
            raise ValueError("This model was built with `decoder=False` and cannot reconstruct.")
        return self.decoder

    def _view(self, name: str, graph: Callable[[], tuple[Tensor, Tensor]]) -> keras.Model:
        """Return a model with other inputs or outputs over the same weights."""
        views = _VIEWS.setdefault(self, {})
        if name not in views:
            views[name] = keras.Model(*graph())
        return views[name]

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
        return [] if self.decoder is None else list(self.decoder.layers)

    def get_config(self) -> dict[str, Any]:
        return {
            **self._config,
            **self._shared_config(),
            "reconstruction_weight": self.reconstruction_weight,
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
        if isinstance(config.get("backbone"), dict):
            config["backbone"] = keras.saving.deserialize_keras_object(
                config["backbone"], custom_objects
            )
            frozen.refreeze(config["backbone"])
        if isinstance(config.get("router"), dict):
            config["router"] = keras.saving.deserialize_keras_object(
                config["router"], custom_objects
            )
        frozen_names = config.pop("frozen", [])
        model = super().from_config(config)
        for layer in model.layers:
            if layer.name in frozen_names:
                layer.trainable = False
        return model


def has_decoder(model: keras.Model) -> TypeGuard[CapsNet]:
    """Return whether a model of any kind can draw its capsules."""
    return isinstance(model, CapsNet) and model.decoder is not None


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


def _predict(view: keras.Model, x: Any, batch_size: int | None) -> np.ndarray:
    result = np.asarray(view.predict(x, batch_size=batch_size, verbose=0))
    return result if result.dtype == np.float64 else result.astype(np.float32)


def _weight_shapes(layers: Sequence[keras.Layer]) -> list[Shape]:
    return [tuple(weight.shape) for layer in layers for weight in layer.weights]
