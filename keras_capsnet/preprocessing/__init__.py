"""From a file or an array to a model's input. All that depends on the kind of input is here."""

from keras_capsnet.models.contract import InputContract
from keras_capsnet.preprocessing.arrays import Bands, Signals, Volumes
from keras_capsnet.preprocessing.images import Images
from keras_capsnet.preprocessing.preprocessor import Preprocessor

#: By the `kind` that a model's contract stores.
PREPROCESSORS: dict[str, type[Preprocessor]] = {
    "picture": Images,
    "signal": Signals,
    "bands": Bands,
    "volume": Volumes,
}


def preprocessor_for(contract: InputContract) -> Preprocessor:
    """Return what carries out a model's contract."""
    return PREPROCESSORS[contract.kind](contract)
