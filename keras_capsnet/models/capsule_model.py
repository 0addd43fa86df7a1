"""The former place of what `models/capsnet.py` holds."""

from keras_capsnet.models.capsnet import CapsuleModel as CapsuleModel
from keras_capsnet.models.capsnet import has_decoder as has_decoder
