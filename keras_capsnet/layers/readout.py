"""The last layer of `CapsNet`."""

import threading
from typing import Any

import keras

from keras_capsnet.aliases import Tensor
from keras_capsnet.layers.length import Length


@keras.saving.register_keras_serializable(package="keras_capsnet")
class Readout(Length):
    """A `Length` that can tell which capsules its latest output came from.

    Keras hands the loss nothing but the model's output. This lets the reconstruction loss reach
    the capsules without a second forward pass.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._latest = threading.local()  # Each replica is traced in a thread of its own.

    def call(self, inputs: Tensor) -> Tensor:
        lengths = super().call(inputs)
        self._latest.pair = (lengths, inputs)
        return lengths

    def capsules_behind(self, lengths: Tensor) -> Tensor | None:
        """Return the input that gave `lengths`, or `None` if they are not the latest output."""
        latest, capsules = vars(self._latest).pop("pair", (None, None))
        return capsules if latest is lengths else None
