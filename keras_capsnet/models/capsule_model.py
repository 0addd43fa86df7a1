"""What every capsule network shares: its losses, its decoder, and ways to look inside it."""

import functools
import math
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

import keras
import numpy as np
from keras import ops

from keras_capsnet import _compat
from keras_capsnet.layers.capsule_layer import CapsuleLayer, Couplings
from keras_capsnet.layers.length import Readout
from keras_capsnet.layers.mask import Mask
from keras_capsnet.losses import ReconstructionLoss
from keras_capsnet.models import replicas
from keras_capsnet.models.classifier import Classifier, argument_names, graph_of
from keras_capsnet.ops.labels import as_multi_hot, has_parts
from keras_capsnet.tasks import task_for
from keras_capsnet.utils import arguments
from keras_capsnet.utils.aliases import Shape, Tensor

# The variance that is allowed for a pixel which the decoder draws as fully black or white.
_LEAST_DOUBT = 0.03

# Each model's views. As attributes, Keras would count them among its layers and save them.
_VIEWS: "weakref.WeakKeyDictionary[CapsuleModel, dict[str, keras.Model]]" = (
    weakref.WeakKeyDictionary()
)


@keras.saving.register_keras_serializable(package="keras_capsnet")
class CapsuleModel(Classifier):
    """A capsule network of your own. Its output is the length of each class capsule.

    It trains with `fit(x, y)` on the margin loss. With a decoder, it also learns to reconstruct
    the input from the capsule of the true class.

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
        **kwargs: Any,
    ) -> None:
        policy = keras.dtype_policies.get(kwargs.pop("dtype", None))
        arguments.require_known("CapsuleModel", kwargs, argument_names(CapsuleModel))
        task = task_for(multi_label, objects)
        inputs, capsules = graph_of("encoder", encoder, "(batch, classes, dim)")
        if not reconstruction_weight >= 0:
            raise ValueError(
                f"`reconstruction_weight` must not be negative. Received: {reconstruction_weight=}"
            )
        if augmentation is not None and task.objects > 1:
            raise ValueError("`augmentation` cannot move the targets of several `objects` along.")

        readout, bounds = Readout(dtype=policy, name="lengths"), arguments.bounds(value_range)
        super().__init__(inputs, readout(capsules), task, bounds, class_names, policy, **kwargs)
        readout.has_decoder = decoder is not None
        self.readout, self.reconstruction_weight = readout, float(reconstruction_weight)
        # These two stand beside the graph, because only training runs them.
        self.decoder = self._beside("decoder", decoder, (math.prod(capsules.shape[1:]),))
        self.augmentation = self._beside("augmentation", augmentation, inputs.shape[1:])
        # Keras hands the loss only the raw input and the output. So `call` leaves the augmented
        # input here for it, and `readout` the capsules.
        self._augmented: deque[Tensor] = deque(maxlen=1)
        self.margin_tracker: Any = None

    def _beside(self, role: str, layer: Any, takes: Shape) -> keras.Layer | None:
        """Build and count a layer that `takes` that shape, and returns that of the input."""
        if layer is None:
            return None
        expected = self.input_shape[1:]
        found = isinstance(layer, keras.Layer) and layer(keras.Input(takes)).shape[1:]
        if found != expected:
            raise ValueError(
                f"`{role}` must be a Keras layer from {tuple(takes)} to the input's shape, "
                f"{expected}. Received: {f'one that returns {found}' if found else repr(layer)}"
            )
        layer.trainable = layer.trainable and self.trainable
        _compat.track(self, layer)
        return layer

    # Training. Keras calls `Classifier.compute_loss`, which adds `_with_other_losses` to the
    # margin loss. Every back end does so, and there is no custom training step.

    def _default_loss(self) -> Any:
        return self.task.capsule_loss()

    def _start_tracking(self) -> None:
        if self.margin_tracker is None:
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
        x = self._augmented.pop() if training and self._augmented else x
        if self.decoder is None:
            return loss
        if capsules is None:  # `lengths` are not from the latest forward pass.
            capsules = self.encoder()(x, training=training)
        error = self.reconstruction_weight * self.squared_error(x, y, capsules, weights, training)
        self.reconstruction_tracker.update_state(error * replicas.count(), samples)
        return loss + error

    def squared_error(
        self, x: Tensor, y: Tensor, capsules: Tensor, weights: Tensor = None, training: bool = False
    ) -> Tensor:
        """Return a batch's reconstruction error, on a scale of 0 to 1 and before its weight.

        The true class's capsule is drawn. Squared errors are summed over a sample's pixels.
        """
        if has_parts(y):  # Each object is drawn from its own capsule, and compared with itself.
            pixels, labels = y["parts"], ops.unstack(y["classes"], axis=1)
        else:
            pixels, labels = keras.tree.flatten(x)[0], [y]
        target = ops.reshape(self.to_unit(pixels), (-1, len(labels), *self.input_shape[1:]))
        drawn = [
            self.redraw(target[:, i], capsules, each, training) for i, each in enumerate(labels)
        ]
        return ReconstructionLoss()(target, ops.stack(drawn, axis=1), weights)

    def redraw(
        self, target: Tensor, capsules: Tensor, labels: Tensor, training: bool = False
    ) -> Tensor:
        """Return the labelled capsules as drawings to compare with `target`, both from 0 to 1."""
        return self._draw(capsules, labels, training)

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        decoder_learns = self.decoder is not None and self.decoder.trainable
        if training and decoder_learns and _compat.is_called_by_another(self):
            warnings.warn(
                f"{self.name} is inside another model, whose loss knows nothing of its decoder, so "
                "reconstruction is off. To keep it, fit that model itself, and give it any "
                "`augmentation`. Otherwise build it without a decoder.",
                stacklevel=1,
            )
        if training and self.augmentation is not None:
            self._augmented.append(inputs := self.augmentation(inputs, training=True))
        return super().call(inputs, training=training, mask=mask)

    # Looking inside.

    @property
    def layers(self) -> list[keras.Layer]:
        """The layers from input to lengths, then the decoder and the augmentation."""
        return [*super().layers, *self._layers_beside()]

    def _layers_beside(self) -> list[keras.Layer]:
        found = (getattr(self, name, None) for name in ("decoder", "augmentation"))
        return [layer for layer in found if layer is not None]  # Keras asks before they are set.

    @functools.wraps(keras.Model.summary)
    def summary(self, *args: Any, **kwargs: Any) -> None:
        with _compat.summarising(self, self._layers_beside()):
            super().summary(*args, **kwargs)

    def encoder(self) -> keras.Model:
        """Return a model from the input to the class capsules, which shares this one's weights."""
        return self._view("encoder", lambda: (self.input, self.readout.input))

    def encode(self, x: Any, batch_size: int | None = None) -> np.ndarray:
        """Return the class capsules, as `(samples, num_classes, capsule_dim)`."""
        return predicted(self.encoder(), self._check_data(x), batch_size)

    def couplings(self, x: Any, batch_size: int | None = None) -> np.ndarray:
        """Return the couplings to the class capsules, as `(samples, inputs, num_classes)`."""
        if not (routed := [layer for layer in self.layers if isinstance(layer, CapsuleLayer)]):
            raise ValueError("The encoder's own layers hold no `CapsuleLayer`.")
        below, *mask = keras.tree.flatten(routed[-1].input)  # A mask may have been passed by hand.
        view = self._view("couplings", lambda: (self.input, Couplings(routed[-1])(below, *mask)))
        return predicted(view, self._check_data(x), batch_size)

    def reconstruct(self, x: Any, labels: Any = None, batch_size: int | None = None) -> np.ndarray:
        """Reconstruct the inputs from the labelled capsules, or else from the predicted ones."""
        self._require_decoder()
        return self.decode(self.encode(x, batch_size), labels, batch_size)

    def decode(self, capsules: Any, labels: Any, batch_size: int | None = None) -> np.ndarray:
        """Reconstruct an input, in `value_range`, from the labelled one of each sample's capsules.

        With `labels=None` it takes the longest capsule.
        """
        self._require_decoder()
        capsules = ops.convert_to_numpy(capsules)
        expected = self.readout.input.shape[1:]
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
            return inputs, self.from_unit(self._draw(*inputs))

        return predicted(self._view("decode", graph), [capsules, labels], batch_size)

    def misfit(self, images: Tensor, capsules: Tensor, scores: Tensor) -> Tensor:
        """Return how badly each input is drawn from the model's own answer, or 0 if it cannot be.

        A pixel's squared error counts more where the decoder is sure of black or white. The mean is
        divided by the input's variance, so that a faint picture does not pass for a well-drawn one.
        """
        if self.decoder is None or self.objects > 1:
            return super().misfit(images, capsules, scores)
        target, axes = self.to_unit(images), tuple(range(1, len(images.shape)))
        drawn = self.redraw(target, capsules, ops.cast(self.present(scores), "float32"))
        doubt = 1.0 if self.value_range is None else drawn * (1 - drawn) + _LEAST_DOUBT
        error = ops.mean(ops.square(target - drawn) / doubt, axes)
        return error / (ops.var(target, axes) + 1e-6)

    def _evidence(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        def graph() -> tuple[Tensor, Tensor]:
            errors = self.misfit(self.input, self.readout.input, self.output)
            return self.input, [self.output, errors]

        return tuple(self._view("evidence", graph).predict(self._check_data(x), verbose=0))

    def _draw(self, capsules: Tensor, labels: Tensor, training: bool = False) -> Tensor:
        """Decode the labelled capsules, on a scale of 0 to 1."""
        masked = Mask(dtype=self.dtype_policy)([capsules, labels])
        return ops.cast(self._require_decoder()(masked, training=training), self.variable_dtype)

    def to_unit(self, pixels: Tensor) -> Tensor:
        """Return inputs on the decoder's scale."""
        if (scale := self.channel_scale) is not None:
            return scale.scaled(pixels)
        low, high = self.value_range or (0, 1)
        return (ops.cast(pixels, self.variable_dtype) - low) / (high - low)

    def from_unit(self, drawn: Tensor) -> Tensor:
        if (scale := self.channel_scale) is not None:
            return scale.unscaled(drawn)
        low, high = self.value_range or (0, 1)
        return drawn * (high - low) + low

    def _require_decoder(self) -> keras.Layer:
        if self.decoder is None:
            raise ValueError("This model has no decoder (`decoder=False`), and cannot reconstruct.")
        return self.decoder

    def _view(self, name: str, graph: Callable[[], tuple[Tensor, Tensor]]) -> keras.Model:
        """Return a model with other inputs or outputs over the same weights."""
        views = _VIEWS.setdefault(self, {})
        if name not in views:
            views[name] = keras.Model(*graph(), name=f"{self.name}_{name}")
        return views[name]

    def get_config(self) -> dict[str, Any]:
        parts = {
            "encoder": self.encoder(),
            "decoder": self.decoder,
            "augmentation": self.augmentation,
        }
        return {
            **{name: keras.saving.serialize_keras_object(part) for name, part in parts.items()},
            **self._shared_config(),
            "reconstruction_weight": self.reconstruction_weight,
        }


def has_decoder(model: keras.Model) -> TypeGuard[CapsuleModel]:
    """Return whether a model of any kind can draw its capsules."""
    return isinstance(model, CapsuleModel) and model.decoder is not None


def predicted(view: keras.Model, x: Any, batch_size: int | None) -> np.ndarray:
    result = np.asarray(view.predict(x, batch_size=batch_size, verbose=0))
    return result if result.dtype == np.float64 else result.astype(np.float32)
