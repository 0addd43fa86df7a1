"""The former place of what `layers/normalization.py` holds."""

from keras_capsnet.layers.normalization import ChannelScale as ChannelScale
