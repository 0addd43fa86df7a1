"""A model's inputs as RGB images, as their `Preprocessor` shows them."""

import numpy as np

from keras_capsnet.models.contract import InputContract
from keras_capsnet.preprocessing import viewer_for


def viewed(contract: InputContract, inputs: np.ndarray) -> np.ndarray:
    """Return (..., height, width, 3) from 0 to 1, for any number of a model's inputs."""
    return viewer_for(contract).view(inputs)


def heated(contract: InputContract, x: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """Return one input under its saliency map."""
    return viewer_for(contract).view_saliency(x, heat)
