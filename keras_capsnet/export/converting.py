"""What ONNX and LiteRT share: one file that maps `images` to `scores`, with the class names."""

import dataclasses
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsnet.errors import UserError
from keras_capsnet.export.preparing import TOLERANCE, require_same_scores, trial
from keras_capsnet.export.publish import writing_to
from keras_capsnet.models.classifier import Classifier, class_names
from keras_capsnet.ops.device import Target, tracing_for
from keras_capsnet.tasks import Numbers
from keras_capsnet.utils.atomic import replacing
from keras_capsnet.utils.outputs import require_replaceable


def file_path(path: str | os.PathLike[str], suffix: str) -> Path:
    """Return `path`, unless it is a folder or someone else's file."""
    path = Path(path)
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file, such as {path / f'model{suffix}'}.")
    require_replaceable(path, "input_contract")  # Both formats hold that name of `metadata`.
    return path


@contextmanager
def converter_input(model: Classifier, target: Target = "converter") -> Iterator[tuple[str, Any]]:
    """Lend a SavedModel with stock convolutions and each weight once, and its one function."""
    from keras_capsnet.export.plain_graph import save_plain
    from keras_capsnet.export.signatures import trace_scores

    with tracing_for(target):
        function = trace_scores(model)
    with tempfile.TemporaryDirectory() as folder:
        with writing_to(tempfile.gettempdir()):
            save_plain({"serving_default": function}, Path(folder), for_server=False)
        yield folder, function


def metadata(model: Classifier) -> dict[str, str]:
    """Return what a client must know beside the graph, each as JSON."""
    from keras_capsnet.export.outputs import outputs_of

    facts = {
        "class_names": model.class_names or ([] if model.task == Numbers() else class_names(model)),
        "value_range": model.value_range,
        "input_contract": dataclasses.asdict(model.contract),
        "task": {"scores": model.output_shape[1:], **outputs_of(model).facts(model)},
        "weight_sum": model.weight_sum(),
    }
    return {name: json.dumps(value, ensure_ascii=False) for name, value in facts.items()}


def require_same_on_trial(
    model: Classifier,
    runtime: str,
    run: Callable[[np.ndarray], np.ndarray],
    tolerance: float = TOLERANCE,
) -> None:
    """Raise unless `run` gives the model's scores, for one sample and for several."""
    from keras_capsnet.preprocessing import preprocessor_for

    inputs, expected = trial(model, 3, preprocessor_for(model.contract))
    for count in (1, 3):
        require_same_scores(runtime, run, inputs[:count], expected[:count], tolerance)


def written(path: Path, content: bytes) -> Path:
    with replacing(path) as draft:
        draft.write_bytes(content)
    return path
