"""The former place of what `layers/capsule_layer.py` holds."""

from keras_capsnet.layers.capsule_layer import Length as Length
