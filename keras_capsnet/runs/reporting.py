"""The report of a stored model, and of the one that comes with the package."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsnet.data.preparing import prepare
from keras_capsnet.data.readers import open_dataset
from keras_capsnet.data.samples import Samples
from keras_capsnet.models import trained
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.report.page import Origin, write_report
from keras_capsnet.runs.evaluation import model_figures, predict_scores, reconstruction_figures
from keras_capsnet.runs.folder import Run
from keras_capsnet.values import SAMPLE


def report_run(
    path: Path,
    run: Run,
    model: Classifier,
    samples: Samples,
    scores: np.ndarray,
    evaluation: Mapping[str, Any],
    other_data: str | None = None,
) -> None:
    """Write the page of `run`, which may also be a lone model file, tested on `other_data`."""
    origin = Origin(run.name, tested_on=Path(other_data).name if other_data else "")
    if run.config_file.exists():
        settings, digests = run.config.settings, run.trained_on_file
        origin = origin._replace(
            design=Path(settings.backbone or settings.init_from or settings.preset).name,
            trained_on=Path(settings.dataset).name,
            samples=len(np.load(digests)) if digests.exists() else 0,
            folds=0 if other_data else settings.folds,
            history=run.history,
        )
    elif not run.path.exists():
        origin = _shipped_origin(str(run.path))._replace(tested_on=origin.tested_on)
    write_report(path, origin, model, samples, scores, evaluation)


def write_demo(path: Path) -> None:
    """Write the page of the package's digit model, on bundled digits that it has never seen."""
    model = CapsNet.from_preset("compact", weights="mnist")
    samples = prepare({"test": open_dataset(SAMPLE).splits["test"]}, (28, 28), 1)["test"]
    scores = predict_scores(model, samples)
    evaluation = model_figures(model, scores, samples.labels)
    evaluation.update(reconstruction_figures(model, samples))
    write_report(path, _shipped_origin("compact:mnist"), model, samples, scores, evaluation)


def _shipped_origin(name: str) -> Origin:
    preset, weights = trained.SHIPPED[name]
    note = trained.note(preset, weights)
    data = note["data"].partition(",")[0]  # The credit follows.
    return Origin(
        f"{preset}-{weights}", preset, data, note["training_samples"], history=note["history"]
    )
