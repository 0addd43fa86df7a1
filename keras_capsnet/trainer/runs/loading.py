"""The model at a path: of a run folder, a `.keras` file, or a name such as compact:mnist."""

import math
from pathlib import Path

import keras

from keras_capsnet.errors import UserError
from keras_capsnet.export.reading import READERS, read_export
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.models.pretrained import PRETRAINED
from keras_capsnet.trainer.runs import hub
from keras_capsnet.trainer.runs.files import read_model
from keras_capsnet.trainer.runs.folder import Run


def load_model(path: Path) -> Classifier:
    """Load a model of this package."""
    model = load_any_model(path)
    if not isinstance(model, Classifier):
        raise UserError(f"{path} holds a {type(model).__name__}, not a CapsNet or a CapsuleModel.")
    return model


def load_predictor(path: Path) -> Classifier:
    """As `load_model`, but the file may be an export for ONNX or LiteRT, which can only answer."""
    return read_export(path)[0] if is_export(path) else load_model(path)


def require_runs_own(path: Path) -> None:
    """Raise for an export in a run's folder, unless the run's record speaks for its weights."""
    run = Run.holding(path) if is_export(path) else None
    if run and not math.isclose(read_export(path)[1], run.model.weight_sum(), rel_tol=1e-9):
        raise UserError(f"{path} is not an export of its run's model. Export it again, or move it.")


def is_export(path: Path) -> bool:
    return path.suffix.lower() in READERS and path.is_file()


def load_any_model(path: Path) -> keras.Model:
    """As `load_model`, but a `.keras` file may hold any Keras model."""
    path = hub.local(path)
    if not path.exists():
        if str(path) in PRETRAINED:
            preset, weights = PRETRAINED[str(path)]
            return CapsNet.from_preset(preset, weights=weights)
        hint = f" The package has {', '.join(PRETRAINED)}." if ":" in path.name else ""
        raise UserError(f"{path} does not exist.{hint}")
    is_unzipped = (path / "model.weights.h5").is_file()
    if path.is_dir() and not is_unzipped:
        return Run(path).model
    if is_export(path):
        raise UserError(f"{path} is an export, which only evaluate and predict take. Give its run.")
    if path.suffix != ".keras" and not is_unzipped:
        raise UserError(f"{path} is neither a run folder nor a .keras file.")
    run = Run.holding(path)
    return run.read_model() if run and run.model_file.name == path.name else read_model(path)
