"""Export for TF Serving."""

import os
from pathlib import Path

from keras_capsnet.atomic import require_utf8
from keras_capsnet.errors import UserError
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.ops.fast.derived import derived_from
from keras_capsnet.serving.exportable import for_cpu_server, require_exportable, sample_inputs
from keras_capsnet.serving.publish import publish_version


def export_saved_model(model: CapsNet, base_dir: str | os.PathLike[str]) -> Path:
    """Write `model` as the next numbered version under `base_dir`, and return that folder.

    The version appears whole or not at all, and never replaces another. Its signatures are
    `serving_default` for arrays, `encoded` for image files and `explain` for capsules and
    reconstructions. A calibrated model also has `assess`. It loads without this package.
    `docs/deploy.md` has the details.

    Args:
        model: A `CapsNet`, on the TensorFlow back end.
        base_dir: The folder that TF Serving watches. It is created if need be.

    Example:

    >>> import tempfile
    >>> model = kc.CapsNet((20, 20, 1), 2, conv_filters=4, primary_types=2, decoder=False)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     kc.export_saved_model(model, folder).name
    '1'
    """
    require_exportable(model)
    if "://" in str(base_dir):
        raise UserError(f"Cannot export to {base_dir}. Export to a local folder, and copy that.")
    require_utf8(Path(base_dir))
    # Imported here, so that the package loads without TensorFlow on the other back ends.
    import tensorflow as tf

    from keras_capsnet.serving.precomputed import PrecomputedStore
    from keras_capsnet.serving.signatures import trace_signatures
    from keras_capsnet.serving.warmup import write_warmup

    store = PrecomputedStore()
    with derived_from(store), for_cpu_server(model):
        signatures = trace_signatures(model)
    sample = sample_inputs(model, 1)

    # Tracking the model itself would bring its optimizer and metrics along.
    root = tf.Module()
    used = {id(weight): weight for function in signatures.values() for weight in function.variables}
    root.weights = list(used.values())
    root.precomputed = list(store.resources.values())

    def write(folder: Path) -> None:
        tf.saved_model.save(root, str(folder), signatures)
        write_warmup(folder, signatures, sample)

    return publish_version(Path(base_dir), write)
