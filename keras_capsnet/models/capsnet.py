"""The capsule network."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_capsnet.aliases import Shape, Tensor
from keras_capsnet.layers.couplings import Couplings
from keras_capsnet.layers.mask import Mask
from keras_capsnet.layers.readout import Readout
from keras_capsnet.models.architecture import Architecture
from keras_capsnet.models.classifier import checked_range
from keras_capsnet.models.decoder import build_decoder
from keras_capsnet.models.encoder import build_encoder
from keras_capsnet.models.presets import preset_arguments
from keras_capsnet.models.trainer import CapsuleTrainer
from keras_capsnet.ops.labels import as_multi_hot, has_parts

_FORMAT_VERSION = 1


@keras.saving.register_keras_serializable(package="keras_capsnet")
class CapsNet(CapsuleTrainer):
    """The network of "Dynamic Routing Between Capsules". The defaults are its MNIST model.

    A convolution, primary capsules, and one capsule for each class, reached by dynamic routing.
    The output is the length of each class capsule. In training, a decoder reconstructs the input
    from the capsule of the true class.

    Args:
        input_shape: `(height, width, channels)` or `(steps, channels)`. A size may be `None`
            with `share_weights=True` and `decoder=False`.
        num_classes: The number of class capsules.
        routings: The number of routing iterations.
        decoder: Whether to train with reconstruction.
        decoder_widths: The widths of the decoder's hidden layers.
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
            takes its place.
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
        decoder: bool = True,
        decoder_widths: Sequence[int] = (512, 1024),
        reconstruction_weight: float = 0.0005,
        value_range: Sequence[float] | None = (0, 1),
        backbone: keras.Layer | None = None,
        class_names: Sequence[str] | None = None,
        multi_label: bool = False,
        objects: int = 1,
        standardize: bool = False,
        crop_from: Sequence[int] | None = None,
        conv_filters: int = 256,
        conv_kernel_size: int = 9,
        conv_strides: int = 1,
        primary_types: int = 32,
        primary_dim: int = 8,
        primary_kernel_size: int | None = None,
        primary_strides: int | None = None,
        scale_primary: bool = False,
        padding: str = "valid",
        hidden_capsules: Sequence[Sequence[int]] = (),
        capsule_dim: int = 16,
        share_weights: bool = False,
        use_bias: bool = False,
        leaky: bool = False,
        algorithm: str = "auto",
        max_parameters: int | None = 250_000_000,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        given = locals()
        architecture = Architecture(
            **{field.name: given[field.name] for field in dataclasses.fields(Architecture)}
        )
        bounds = checked_range(value_range)
        if not reconstruction_weight >= 0:
            raise ValueError(
                "`reconstruction_weight` must not be negative. "
                f"Received: reconstruction_weight={reconstruction_weight}"
            )
        policy = keras.dtype_policies.get(dtype)

        inputs, capsules = build_encoder(architecture, bounds, backbone, policy)
        lengths = Readout(dtype=policy, name="lengths")(capsules)
        super().__init__(
            inputs=inputs,
            outputs=lengths,
            with_decoder=decoder,
            value_range=bounds,
            class_names=class_names,
            multi_label=multi_label,
            objects=objects,
            **kwargs,
        )

        self.dtype_policy = policy
        self.decoder = None
        if decoder:
            features = architecture.num_classes * architecture.capsule_dim
            widths, shape = architecture.decoder_widths, architecture.input_shape
            self.decoder = build_decoder(features, widths, shape, bounds is not None, policy)
            if self.decoder not in self._layers:  # Keras 3.10 tracks only the graph's layers.
                self._layers.append(self.decoder)
        self.backbone = backbone
        self.reconstruction_weight = float(reconstruction_weight)
        vars(self._own).update(
            architecture=architecture, crop_from=architecture.crop_from, views={}
        )

    @classmethod
    def from_preset(cls, name: str, **overrides: Any) -> "CapsNet":
        """Return an untrained model. `overrides` are arguments of `CapsNet`.

        `"mnist"`, `"multimnist"`, `"affnist"`, `"cifar10"`, `"smallnorb"` and `"svhn"` are the
        paper's networks. The others are small ones behind a stem of convolutions: `"compact"` for
        small pictures, `"affine"` for digits in any place and pose, and `"photos"`.

        >>> kc.CapsNet.from_preset("photos", num_classes=5).input_shape
        (None, 48, 48, 3)
        """
        return cls(**preset_arguments(name, overrides))

    @property
    def layers(self) -> list[keras.Layer]:
        """The layers from input to lengths, then the decoder."""
        decoder = getattr(self, "decoder", None)
        return [*super().layers, *([] if decoder is None else [decoder])]

    def encode(self, x: Any, batch_size: int | None = None) -> np.ndarray:
        """Return the class capsules, as `(samples, num_classes, capsule_dim)`."""
        return self._run(self._encoder(), self._checked(x), batch_size)

    def couplings(self, x: Any, batch_size: int | None = None) -> np.ndarray:
        """Return the couplings to the class capsules, as `(samples, inputs, num_classes)`."""
        layer = self.get_layer("class_capsules")
        below = self.layers[self.layers.index(layer) - 1].output
        view = self._view("couplings", lambda: (self.input, Couplings(layer)(below)))
        return self._run(view, self._checked(x), batch_size)

    def reconstruct(self, x: Any, labels: Any = None, batch_size: int | None = None) -> np.ndarray:
        """Redraw the inputs from the labelled capsules, or else from the predicted ones."""
        self._require_decoder()
        return self.decode(self.encode(x, batch_size), labels, batch_size)

    def decode(self, capsules: Any, labels: Any, batch_size: int | None = None) -> np.ndarray:
        """Draw an input, in `value_range`, from the labelled one of each sample's capsules.

        With `labels=None` it draws from the longest capsule.
        """
        self._require_decoder()
        capsules = ops.convert_to_numpy(capsules)
        expected = self.get_layer("class_capsules").output.shape[1:]
        if capsules.shape[1:] != expected:
            raise ValueError(
                f"`capsules` must have the shape (samples, {expected[0]}, {expected[1]}). "
                f"Received: shape {capsules.shape}"
            )
        if labels is None:
            labels = np.linalg.norm(capsules, axis=-1).argmax(axis=-1)
        self._checked(None, ops.convert_to_numpy(labels))
        labels = ops.convert_to_numpy(as_multi_hot(labels, self.num_classes, "float32"))

        def graph() -> tuple[Tensor, Tensor]:
            inputs = [keras.Input(expected), keras.Input((self.num_classes,))]
            return inputs, self._to_value_range(self._draw(inputs))

        return self._run(self._view("decode", graph), [capsules, labels], batch_size)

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
        fresh = {"num_classes": num_classes, "class_names": None, "frozen": (), "name": None}
        if self.objects > 1:
            fresh.update(objects=1, multi_label=False)
        model = type(self).from_config({**self.get_config(), **fresh, **overrides})
        sources, targets = self._shared_layers(), model._shared_layers()
        if _weight_shapes(sources) != _weight_shapes(targets):
            raise ValueError(
                "The trained weights cannot be copied, because the new arguments change their "
                f"shapes. Received: {overrides}"
            )
        for old, new in zip(sources, targets, strict=True):
            new.set_weights(old.get_weights())
            if freeze or not old.trainable:  # A partly frozen backbone stays as it is.
                for layer in new._flatten_layers():
                    layer.trainable = not freeze
        return model

    def _shared_layers(self) -> list[keras.Layer]:
        """Return the layers with weights that do not depend on the classes."""
        head = self.layers.index(self.get_layer("class_capsules"))
        return [layer for layer in self.layers[:head] if layer.weights]

    def _view(self, name: str, graph: Callable[[], tuple[Tensor, Tensor]]) -> keras.Model:
        """Return a model with other inputs or outputs over the same weights."""
        if name not in self._own.views:
            self._own.views[name] = keras.Model(*graph())
        return self._own.views[name]

    def _encoder(self) -> keras.Model:
        return self._view("encode", lambda: (self.input, self.get_layer("class_capsules").output))

    @staticmethod
    def _run(view: keras.Model, x: Any, batch_size: int | None) -> np.ndarray:
        result = np.asarray(view.predict(x, batch_size=batch_size, verbose=0))
        return result if result.dtype == np.float64 else result.astype(np.float32)

    def _require_decoder(self) -> keras.Model:
        if self.decoder is None:
            raise ValueError("This model was built with `decoder=False` and cannot reconstruct.")
        return self.decoder

    def _draw(self, capsules: Tensor) -> Tensor:
        """Decode what `Mask` keeps of `capsules`, on a scale of 0 to 1."""
        masked = Mask(dtype=self.dtype_policy)(capsules)
        return ops.cast(self._require_decoder()(masked), self.variable_dtype)

    def _to_value_range(self, drawn: Tensor) -> Tensor:
        low, high = self.value_range or (0, 1)
        return drawn * (high - low) + low

    def _reconstruction_pair(
        self, x: Tensor, y: Tensor, lengths: Tensor, training: bool
    ) -> tuple[Tensor, Tensor]:
        capsules = self.get_layer("lengths").capsules_behind(lengths)
        if capsules is None:
            capsules = self._encoder()(x, training=training)
        low, high = self.value_range or (0, 1)
        if has_parts(y):  # Each object is drawn from its own capsule, and compared with itself.
            pixels, masks = y["parts"], ops.unstack(y["classes"], axis=1)
        else:
            pixels, masks = keras.tree.flatten(x)[0], [y]
        target = (ops.cast(pixels, self.variable_dtype) - low) / (high - low)
        drawn = ops.stack([self._draw([capsules, mask]) for mask in masks], axis=1)
        return ops.reshape(target, (-1, len(masks), *self.input_shape[1:])), drawn

    def get_config(self) -> dict[str, Any]:
        return {
            **dataclasses.asdict(self._own.architecture),
            "reconstruction_weight": self.reconstruction_weight,
            "value_range": self.value_range,
            "backbone": keras.saving.serialize_keras_object(self.backbone),
            "class_names": self.class_names,
            "multi_label": self.multi_label,
            "objects": self.objects,
            "dtype": self.dtype_policy.name,
            "name": self.name,
            "frozen": [
                layer.name for layer in self.layers if layer.weights and not layer.trainable
            ],
            "format_version": _FORMAT_VERSION,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "CapsNet":
        config = dict(config)
        if config.pop("format_version", 1) > _FORMAT_VERSION:
            raise ValueError("This model was saved by a newer keras_capsnet. Upgrade to load it.")
        frozen = config.pop("frozen", [])
        if isinstance(config.get("backbone"), dict):
            config["backbone"] = keras.saving.deserialize_keras_object(
                config["backbone"], custom_objects
            )
        model = cls(**config)
        for name in frozen:
            model.get_layer(name).trainable = False
        return model


def _weight_shapes(layers: Sequence[keras.Layer]) -> list[Shape]:
    return [tuple(weight.shape) for layer in layers for weight in layer.weights]
