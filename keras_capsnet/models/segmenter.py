"""A model that labels each pixel."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np

from keras_capsnet.losses import pixel_loss
from keras_capsnet.models.baseline import as_probabilities
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.models.input_checks import InputChecks
from keras_capsnet.tasks import PixelLabels
from keras_capsnet.utils import arguments

# The side of a tile without its margins, by the number of axes. It bounds the memory.
_TILE = {2: 512, 3: 48}


@keras.saving.register_keras_serializable(package="keras_capsnet")
class Segmenter(Classifier):
    """Gives each pixel or voxel a probability for each class. It trains on cross-entropy and Dice.

    The targets of `fit` are class numbers in the input's size. A pixel of −1 is ignored.

    Args:
        labeller: A Keras model from the input to `(batch, *size, classes)`. Logits become
            probabilities.
        margin: How far a pixel's answer can see, rounded up to a multiple of the network's
            strides. `segment` overlaps its tiles by that much, so that they leave no seams.
        palette: Red, green and blue for each value of a mask, if its files are to have a palette.
        value_range: As in `CapsuleModel`.
        class_names: As in `CapsuleModel`.
        dtype: A dtype policy or its name.

    Example:

    >>> layers = [keras.Input((None, None, 1)), keras.layers.Conv2D(3, 5, padding="same")]
    >>> kc.Segmenter(keras.Sequential(layers)).segment(np.zeros((20, 30, 1))).shape
    (20, 30)
    """

    def __init__(
        self,
        labeller: keras.Model,
        *,
        margin: int = 64,
        palette: Sequence[int] = (),
        value_range: Sequence[float] | None = (0, 1),
        class_names: Sequence[str] | None = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        arguments.require_keywords(Segmenter, kwargs)
        inputs = getattr(labeller, "inputs", None) or []
        outputs = getattr(labeller, "outputs", None) or []
        sizes = {tuple(each.shape[1:-1]) for each in (*inputs, *outputs)}
        if not len(inputs) == len(outputs) == len(sizes) == 1 or len(inputs[0].shape) not in (4, 5):
            raise ValueError(
                "`labeller` must be a Keras model that begins with a `keras.Input` of two or three "
                "axes, and returns a score for each class at each of its places."
            )
        scores = as_probabilities(labeller, outputs[0], "softmax")
        bounds = arguments.bounds(value_range)
        super().__init__(inputs[0], scores, PixelLabels(), bounds, class_names, dtype, **kwargs)
        self.margin = int(margin)
        self.palette = tuple(palette)

    def segment(self, x: np.ndarray) -> np.ndarray:
        """Return the class of each pixel of one input, which may be of any size.

        A large input is taken a tile at a time. uint8 pixels are scaled to the `value_range`.
        """
        return self.classes_and_leads(x)[0]

    def classes_and_leads(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return what `segment` does, and by how much each class's probability leads the next."""
        classes = np.empty(x.shape[:-1], "int16")
        leads = np.empty(x.shape[:-1], "float32")
        sizes = self.input_shape[1:-1]
        cuts = [self._cuts(x.shape[i], fixed, len(sizes)) for i, fixed in enumerate(sizes)]
        for each in itertools.product(*cuts):
            seen, kept, within = zip(*each, strict=True)
            tile = np.asarray(x[seen], "float32")
            if x.dtype == np.uint8 and self.value_range:
                tile = tile / 255 * np.ptp(self.value_range) + self.value_range[0]
            lacking = [(0, (size or n) - n) for size, n in zip(sizes, tile.shape, strict=False)]
            tile = np.pad(tile, [*lacking, (0, 0)], "edge")
            tile = np.broadcast_to(tile, (1, *tile.shape[:-1], self.input_shape[-1]))
            scores = self.predict_on_batch(tile)[0][within]
            classes[kept] = scores.argmax(axis=-1)
            leads[kept] = np.ptp(np.sort(scores)[..., -2:], axis=-1)
        return classes, leads

    def _cuts(
        self, size: int, fixed: int | None, axes: int
    ) -> Iterator[tuple[slice, slice, slice]]:
        """Yield what each tile sees of an axis, what it answers for, and where that is in it."""
        margin = fixed // 4 if fixed else self.margin
        whole = fixed or _TILE[axes] + 2 * margin
        start = done = 0
        while done < size:
            end = size if start + whole >= size else start + whole - margin
            yield slice(start, start + whole), slice(done, end), slice(done - start, end - start)
            start = end - margin
            done = end

    def _for_training(self, x: Any, y: Any, by_class: Any, by_sample: Any) -> tuple[Any, Any, Any]:
        if by_class or (by_sample is not None and self.loss is pixel_loss):
            raise ValueError(
                "A segmenter takes no `class_weight`, and its own loss no `sample_weight`: Dice "
                "weighs the classes alike. Label a pixel −1 to ignore it."
            )
        return super()._for_training(x, y, by_class, by_sample)

    @property
    def _check_data(self) -> InputChecks:
        return InputChecks(self.contract.shape, self.value_range, self.num_classes, lowest_label=-1)

    def get_config(self) -> dict[str, Any]:
        graph = keras.Model(self.input, self.output, name=f"{self.name}_network")
        config = {**self._shared_config(), "margin": self.margin, "palette": self.palette}
        del config["multi_label"], config["objects"]
        return {"labeller": keras.saving.serialize_keras_object(graph), **config}
