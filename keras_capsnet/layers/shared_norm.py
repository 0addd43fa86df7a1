"""Batch normalisation that does not depend on the number of devices."""

from typing import Any

import keras

from keras_capsnet.ops.device import on_tensorflow


@keras.saving.register_keras_serializable(package="keras_capsnet")
class SharedNorm(keras.layers.BatchNormalization):
    """Takes its statistics over all replicas under `tf.distribute`, and loads on any back end."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "synchronized": on_tensorflow()})
