"""From a file or an array to a model's input. All that depends on the kind of input is here.

A new kind is a subclass of `Preprocessor`, and a line in `PREPROCESSORS`.
"""

import numpy as np

from keras_capsnet.models.contract import InputContract
from keras_capsnet.preprocessing.arrays import Bands, Signals, Volumes
from keras_capsnet.preprocessing.images import Images
from keras_capsnet.preprocessing.preprocessor import Preprocessor
from keras_capsnet.preprocessing.text import TEXT_KINDS
from keras_capsnet.preprocessing.tokens import Tokens

#: By the `kind` that a model's contract stores.
PREPROCESSORS: dict[str, type[Preprocessor]] = {
    "picture": Images,
    "signal": Signals,
    "bands": Bands,
    "volume": Volumes,
    "tokens": Tokens,
    **TEXT_KINDS,
}


def preprocessor_for(contract: InputContract) -> Preprocessor:
    """Return what carries out a model's contract."""
    return PREPROCESSORS[contract.kind](contract)


def viewer_for(contract: InputContract) -> Preprocessor:
    """Return what shows a model's inputs.

    A model that was built in Python has the default kind, whatever it takes. Then its axes decide.
    """
    for kind in (PREPROCESSORS[contract.kind], *PREPROCESSORS.values()):
        if kind.axes == len(contract.shape) - 1:
            return kind(contract)
    return preprocessor_for(contract)


def viewer_of(stored: np.ndarray) -> Preprocessor:
    """Return what shows one stored sample. Only images are stored as bytes."""
    kind = "picture" if stored.dtype == np.uint8 else "bands"
    return viewer_for(InputContract(stored.shape, (0, 255), kind=kind))
