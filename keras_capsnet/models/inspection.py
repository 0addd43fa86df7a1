"""Looking inside a capsule network: its capsules, its couplings and its reconstructions."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_capsnet import _compat
from keras_capsnet.layers.capsule_layer import CapsuleLayer
from keras_capsnet.models.classifier import Classifier, has_no_rows, no_rows_of
from keras_capsnet.ops.grids import count_of
from keras_capsnet.ops.labels import as_multi_hot
from keras_capsnet.utils.aliases import Shape, Tensor

# The variance that is allowed for a pixel which is reconstructed as fully black or white.
_LEAST_VARIANCE = 0.03

# Each model's views. As attributes, Keras would count them among its layers and save them.
_VIEWS: "weakref.WeakKeyDictionary[keras.Model, dict[str, keras.Model]]" = (
    weakref.WeakKeyDictionary()
)


class Inspectable(Classifier):
    """The methods of `CapsuleModel` that show what it computes. None of them trains it."""

    #: The `Length` that ends the graph. Its input is the class capsules.
    readout: keras.Layer
    decoder: keras.Layer | None

    def _decode(self, capsules: Tensor, labels: Tensor, training: bool = False) -> Tensor:
        raise NotImplementedError

    def encoder(self) -> keras.Model:
        """Return a model from the input to the class capsules, which shares this one's weights."""
        return self._view("encoder", lambda: (self.input, self.readout.input))

    def encode(self, x: Any, batch_size: int | None = None) -> np.ndarray:
        """Return the class capsules, as `(samples, num_classes, capsule_dim)`."""
        return predicted(self.encoder(), self._check_data(x), batch_size)

    def couplings(self, x: Any, batch_size: int | None = None) -> np.ndarray:
        """Return the couplings to the class capsules, as `(samples, inputs, num_classes)`."""
        routed = [
            layer
            for layer in self.layers
            if isinstance(layer, CapsuleLayer) or hasattr(layer, "procedure")
        ]
        if not routed:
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
            return inputs, self.from_unit(self._decode(*inputs))

        return predicted(self._view("decode", graph), [capsules, labels], batch_size)

    def reconstruction_errors(self, images: Tensor, capsules: Tensor, scores: Tensor) -> Tensor:
        """Return the error of each input's reconstruction from the model's own answer, or else 0.

        A pixel's squared error counts more where the decoder is sure of black or white. The mean is
        divided by the input's variance, so that a faint image does not get a low error.
        """
        if self.decoder is None or self.objects > 1:
            return super().reconstruction_errors(images, capsules, scores)
        target = self.to_unit(images)
        decoded = self.reconstruction_for(
            target, capsules, ops.cast(self.present(scores), "float32")
        )
        variance = 1.0 if self.value_range is None else decoded * (1 - decoded) + _LEAST_VARIANCE
        axes = tuple(range(1, len(images.shape)))
        error = ops.mean(ops.square(target - decoded) / variance, axes)
        return error / (ops.var(target, axes) + 1e-6)

    def _evidence(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        def graph() -> tuple[Tensor, Tensor]:
            errors = self.reconstruction_errors(self.input, self.readout.input, self.output)
            return self.input, [self.output, errors]

        view = self._view("evidence", graph)
        x = self._check_data(x)
        return tuple(no_rows_of(view) if has_no_rows(x) else view.predict(x, verbose=0))

    def to_unit(self, pixels: Tensor) -> Tensor:
        """Return inputs on the decoder's scale."""
        if self.channel_scale is not None:
            return self.channel_scale.scaled(pixels)
        low, high = self.value_range or (0, 1)
        return (ops.cast(pixels, self.variable_dtype) - low) / (high - low)

    def from_unit(self, decoded: Tensor) -> Tensor:
        """Return the decoder's output on the inputs' scale."""
        if self.channel_scale is not None:
            return self.channel_scale.unscaled(decoded)
        low, high = self.value_range or (0, 1)
        return decoded * (high - low) + low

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

    # Only training runs the decoder and the augmentation, so they are outside the graph.

    def _add_outside_graph(self, role: str, layer: Any, takes: Shape) -> keras.Layer | None:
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

    @property
    def layers(self) -> list[keras.Layer]:
        """The layers from input to lengths, then the decoder and the augmentation."""
        return [*super().layers, *self._layers_outside_graph()]

    def _layers_outside_graph(self) -> list[keras.Layer]:
        found = (getattr(self, name, None) for name in ("decoder", "augmentation"))
        return [layer for layer in found if layer is not None]  # Keras asks before they are set.

    @functools.wraps(keras.Model.summary)
    def summary(self, *args: Any, **kwargs: Any) -> None:
        with _compat.summarising(self, self._layers_outside_graph()):
            super().summary(*args, **kwargs)


class Couplings(keras.layers.Layer):
    """Returns the couplings of a layer that is already in a graph.

    A functional model cannot call that layer again with `return_couplings=True`, because Keras
    expects every symbolic call of a layer to return as many tensors as the first.
    """

    def __init__(self, layer: Any, **kwargs: Any) -> None:
        super().__init__(**{"dtype": layer.dtype_policy, **kwargs})
        self.layer = layer
        self.supports_masking = True

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        if not isinstance(self.layer, CapsuleLayer):  # It has matrix capsules.
            *_, (_, c) = self.layer.iterations(inputs)
            return ops.transpose(c, (1, 2, 0))
        return self.layer(inputs, mask=mask, return_couplings=True)[1]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], count_of(input_shape), self.layer.num_capsule)


def predicted(view: keras.Model, x: Any, batch_size: int | None) -> np.ndarray:
    is_empty = has_no_rows(keras.tree.flatten(x)[0])
    result = np.asarray(no_rows_of(view) if is_empty else view.predict(x, batch_size, verbose=0))
    return result if result.dtype == np.float64 else result.astype(np.float32)
