"""New samples as a model's inputs, whether they come as files, as an array or as texts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from keras_capsnet.errors import UserError
from keras_capsnet.models.contract import Depth, InputContract
from keras_capsnet.preprocessing import preprocessor_for
from keras_capsnet.recipe.parts import DataRecipe
from keras_capsnet.trainer.data import loader, sources
from keras_capsnet.trainer.data.inputs import batches_of_files, inputs_for, inputs_of, text

#: The paths of files, or an array with a sample in each row.
NewSamples = Sequence[str] | np.ndarray
_BATCH = 256


def batches_of(new: NewSamples, contract: InputContract) -> Iterator[tuple[list[str], np.ndarray]]:
    """Yield the samples' names, and their inputs. Unusable files raise an error at the end."""
    if not isinstance(new, np.ndarray):
        yield from batches_of_files(new, contract)
    elif contract.vocabulary:
        if new.ndim != 1 or not all(isinstance(each, str) for each in new):
            raise UserError("This model takes a list of strings, or files.")
        yield from text.batches_of_texts([(f"sample {i}", x) for i, x in enumerate(new)], contract)
    elif len(new):
        yield from _batches_of_array(new, contract)


def _batches_of_array(
    x: np.ndarray, contract: InputContract
) -> Iterator[tuple[list[str], np.ndarray]]:
    """It is read as a data set's array is, so that it gets the same resizing and windows."""
    kind = inputs_for(contract.kind).kind_flag or contract.kind
    flags = DataRecipe(kind=kind, window=contract.window, hop=contract.hop, task="classification")
    is_one_image = contract.kind == "picture" and (x.ndim < 3 or (x.ndim == 3 and x.shape[-1] <= 4))
    if x.ndim < 2 or is_one_image or x.shape == contract.shape:
        raise UserError(f"An array needs a first axis of samples. Its shape is {x.shape}.")
    manifest = sources.read_arrays((x, np.zeros(len(x), int)), flags)
    manifest.cache["contract"] = contract
    manifest = inputs_of(manifest).survey(flags).assign(kind=contract.kind)
    # Otherwise a dark image's scale would depend on the rest of its batch.
    is_plain = x.dtype == np.uint8 or (x.dtype.kind == "f" and 0 <= x.min() <= x.max() <= 1)
    if is_plain and not contract.depth.array_range:
        contract = replace(
            contract, depth=Depth(array_range=None if x.dtype == np.uint8 else (0, 1))
        )
    else:
        contract = inputs_of(manifest).contract_for(contract, None)
    samples = loader.load(manifest, contract).samples
    names = samples.names
    for start in range(0, len(samples), _BATCH):
        stored, _ = samples.read(np.arange(start, min(start + _BATCH, len(samples))))
        yield (
            list(names[start : start + _BATCH]),
            np.asarray(preprocessor_for(contract).inputs(stored)),
        )
