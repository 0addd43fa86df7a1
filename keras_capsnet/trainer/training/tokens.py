"""Finding out that a run's model takes token numbers, before the data is fitted to anything."""

from contextlib import suppress

import numpy as np

from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.data.sources import stored_arrays
from keras_capsnet.trainer.data.sources.rows import array_at
from keras_capsnet.trainer.training.own_model import Build, embedding_of


def takes_tokens(build: Build | None, preset: str, manifest: Manifest) -> bool:
    """Return whether samples are rows of whole numbers, for a model with an `Embedding`."""
    if not (build or preset == "text"):
        return False
    first = manifest.samples.iloc[0]
    if first.get("format") not in ("array", "table", "ucr") or first["mask_form"]:
        return False
    if first.get("array") and array_at(manifest, first["file"], first["array"]).squeeze().ndim > 2:
        return False
    (x,) = stored_arrays(manifest.only(np.arange(1)))
    with suppress(Exception):  # A function for images may raise anything on one axis.
        has_embedding = not build or embedding_of(build((x.size,), len(manifest.classes)))
        return not (x % 1).any() and bool(has_embedding)
    return False
