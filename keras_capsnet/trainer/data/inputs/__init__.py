"""What a data set of each kind of input decides: its input size, its preset and its checks."""

from collections.abc import Iterator, Sequence

import numpy as np

from keras_capsnet.models.contract import InputContract
from keras_capsnet.trainer.data.inputs.arrays import ArrayInputs
from keras_capsnet.trainer.data.inputs.base import Inputs
from keras_capsnet.trainer.data.inputs.images import ImageInputs
from keras_capsnet.trainer.data.inputs.text import SequenceInputs, TextInputs
from keras_capsnet.trainer.data.inputs.tokens import TokenInputs
from keras_capsnet.trainer.data.manifest import Manifest

#: By the `kind` of a manifest or a contract. Any other kind is one of arrays.
INPUTS: dict[str, type[Inputs]] = {
    "picture": ImageInputs,
    "tokens": TokenInputs,
    "text": TextInputs,
    "sequence": SequenceInputs,
}


def inputs_for(kind: str) -> type[Inputs]:
    return INPUTS.get(kind, ArrayInputs)


def inputs_of(manifest: Manifest) -> Inputs:
    """Return the inputs of a manifest's samples."""
    return inputs_for(manifest.shared("kind"))(manifest)


def batches_of_files(
    files: Sequence[str], contract: InputContract
) -> Iterator[tuple[list[str], np.ndarray]]:
    """Yield the names of new files' samples, and their inputs. Unusable files raise at the end."""
    return inputs_for(contract.kind).batches_of_files(files, contract)
