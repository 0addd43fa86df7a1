"""The former place of what `models/capsnet.py` holds."""

from keras_capsnet.models.capsnet import preset_network as preset_network
