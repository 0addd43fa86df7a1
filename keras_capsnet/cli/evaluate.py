"""`keras-capsnet evaluate`."""

import argparse
import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_capsnet.cli.tables import describe
from keras_capsnet.data.locate import absolute, open_source
from keras_capsnet.data.preparing import prepare
from keras_capsnet.data.source import Part
from keras_capsnet.errors import UserError
from keras_capsnet.training import run_data
from keras_capsnet.training.evaluation import assess, class_names, predict_scores
from keras_capsnet.training.run_folder import RunFolder, load_model


def run(options: argparse.Namespace) -> None:
    models = [load_model(path) for path in options.runs]
    names, multi_label = class_names(models[0]), models[0].multi_label
    if any((class_names(m), m.multi_label) != (names, multi_label) for m in models):
        raise UserError("The runs of an ensemble must have the same classes, in the same order.")

    part, skip_unreadable = _test_data(options, names)
    if part.labels.ndim == 2 and not multi_label:
        raise UserError("The data has several labels a picture, but the model predicts one.")
    samples = {
        shape: prepare({"test": part}, shape[:-1], shape[-1], skip_unreadable)["test"]
        for shape in {model.input_shape[1:] for model in models}
    }
    # The mean ranks classes as the paper's sum does, and keeps the threshold's meaning.
    scores = np.mean([predict_scores(m, samples[m.input_shape[1:]]) for m in models], axis=0)
    report = assess(scores, samples[models[0].input_shape[1:]].labels, names, multi_label)
    print(json.dumps(report, ensure_ascii=False) if options.json else describe(report))


def _test_data(options: argparse.Namespace, names: Sequence[str]) -> tuple[Part, bool]:
    """Return what to test on, and whether to skip unreadable files.

    A run's own data set, named or not, gives only the samples that were held out from it.
    """
    folders: list[Path] = [path for path in options.runs if path.is_dir()]
    configs = [RunFolder(path).read_config() for path in folders]
    dataset = options.dataset and absolute(options.dataset)
    own = [config for config in configs if dataset in (None, config.settings.dataset)]
    if not own:
        if dataset is None:
            raise UserError("A .keras file does not record its data. Give --dataset.")
        source = open_source(dataset, options.data_dir, options.label_separator)
        return run_data.test_part(source, names), options.skip_unreadable

    if len({config.data_fingerprint for config in own}) > 1:
        raise UserError(
            "These runs held out different samples, so one may have trained on another's test "
            "split. Give --dataset with samples that none of them has seen."
        )
    settings = own[0].settings
    settings = dataclasses.replace(settings, data_dir=options.data_dir or settings.data_dir)
    source = run_data.select(settings)
    if source.fingerprint() != own[0].data_fingerprint:
        raise UserError(
            f"{settings.dataset} has changed since training, so its held-out samples cannot be "
            "told from the rest. metrics.json has the run's own results; --dataset takes new data."
        )
    return source.parts["test"], options.skip_unreadable or settings.skip_unreadable
