"""Export for TF Serving."""

import dataclasses
import functools
import logging
import os
from collections.abc import Sequence
from pathlib import Path

import keras

from keras_capsnet.errors import UserError
from keras_capsnet.export.converting import metadata
from keras_capsnet.export.preparing import exportable, require_same_scores, trial
from keras_capsnet.export.publish import publish_version
from keras_capsnet.ops.device import tracing_for
from keras_capsnet.ops.fast.derived import derived_from
from keras_capsnet.utils.atomic import require_utf8
from keras_capsnet.utils.outputs import require_no_data_set

log = logging.getLogger(__name__)


def export_saved_model(
    model: keras.Model,
    base_dir: str | os.PathLike[str],
    *,
    class_names: Sequence[str] | None = None,
    value_range: Sequence[float] | None = None,
) -> Path:
    """Write `model` as the next numbered version under `base_dir`, and return that folder.

    The version appears whole or not at all, only after it has given the model's scores in a
    session on the CPU, and never replaces another. Its signatures are `serving_default` for
    arrays and `encoded` for image files. A `CapsNet` also has `explain`, for capsules and
    reconstructions, and a calibrated model `assess`. It loads without this package.
    `docs/guides/deploy.md` has the details.

    Args:
        model: Any Keras model with one input and a score for each class, on TensorFlow.
        base_dir: The folder that TF Serving watches. It is created if need be.
        class_names: One name for each class. By default the model's own, or else numbers.
        value_range: The lowest and highest input value, for a model that does not know its own.
            Other values are then refused. Without a range, there is no signature `encoded`.

    Example:

    >>> import tempfile
    >>> model = kc.CapsNet((20, 20, 1), 2, conv_filters=4, primary_types=2, decoder=False)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     kc.export_saved_model(model, folder).name
    '1'
    """
    model = exportable(model, class_names, value_range)
    if "://" in str(base_dir):
        raise UserError(f"Cannot export to {base_dir}. Export to a local folder, and copy that.")
    require_utf8(Path(base_dir))
    require_no_data_set(Path(base_dir))
    # Imported here, so that the package loads without TensorFlow on the other back ends.
    from keras_capsnet.export.plain_graph import require_server_ops, save_plain, scores_in_session
    from keras_capsnet.export.precomputed import PrecomputedStore
    from keras_capsnet.export.signatures import trace_signatures
    from keras_capsnet.export.warmup import write_warmup
    from keras_capsnet.preprocessing import preprocessor_for

    store = PrecomputedStore()
    with derived_from(store), tracing_for("cpu"):
        signatures = trace_signatures(model)
    require_server_ops(signatures)
    inputs, expected = trial(model, 2, preprocessor_for(model.contract).served())
    with_range = preprocessor_for(dataclasses.replace(model.contract, value_range=(0, 1)))
    if with_range.file_decoder() and not model.value_range and not model.channel_scale:
        log.warning(
            "Without a `value_range`, the export takes no image files: it has no `encoded`."
        )

    def write(folder: Path) -> None:
        save_plain(signatures, folder, for_server=True, precomputed=list(store.resources.values()))
        run = functools.partial(scores_in_session, folder)
        for count in (1, 2):  # Each has a branch of its own.
            require_same_scores("a session on the CPU", run, inputs[:count], expected[:count])
        write_warmup(folder, signatures, inputs[:1])
        for name, text in metadata(model).items():
            (folder / "assets.extra" / f"{name}.json").write_text(text, "utf-8")

    return publish_version(Path(base_dir), write)
