"""The pooling in front of the capsules."""

import keras

from keras_capsnet.aliases import Tensor
from keras_capsnet.ops.short_batches import on_two_or_more


@keras.saving.register_keras_serializable(package="keras_capsnet")
class FeaturePool(keras.layers.MaxPooling2D):
    """A `MaxPooling2D` that is safe on a batch of no samples."""

    def call(self, inputs: Tensor) -> Tensor:
        return on_two_or_more(super().call, inputs)
