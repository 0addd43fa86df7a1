"""`keras-capsnet evaluate`."""

import argparse
import json
from collections.abc import Sequence

import numpy as np

from keras_capsnet.cli.tables import describe
from keras_capsnet.data.locate import absolute, open_source
from keras_capsnet.data.preparing import prepare
from keras_capsnet.data.source import Part, Source
from keras_capsnet.errors import UserError
from keras_capsnet.models.capsnet import class_names
from keras_capsnet.training import run_data
from keras_capsnet.training.evaluation import assess, predict_scores
from keras_capsnet.training.run_folder import RunConfig, RunFolder, load_model
from keras_capsnet.training.settings import Settings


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

    A run's own data, wherever it now lies, gives only the samples that were held out from it.
    """
    configs = [RunFolder(path).read_config() for path in options.runs if path.is_dir()]
    if not configs and not options.dataset:
        raise UserError("A .keras file does not record its data. Give --dataset.")
    stored = configs[0].settings if configs else Settings()
    dataset = absolute(options.dataset or stored.dataset)
    data_dir = options.data_dir or (stored.data_dir if dataset == stored.dataset else None)
    source = open_source(dataset, data_dir, options.label_separator or stored.label_separator)

    held_out = [_held_out(source, config) for config in configs]
    own = [
        (config, part)
        for config, part in zip(configs, held_out, strict=True)
        if part or not options.dataset or dataset == config.settings.dataset
    ]
    if not own:
        return run_data.test_part(source, names), options.skip_unreadable
    if len({config.data_fingerprint for config, _ in own}) > 1:
        raise UserError(
            "These runs held out different samples, so one may have trained on another's test "
            "split. Give --dataset with samples that none of them has seen."
        )
    config, part = own[0]
    if part is None:
        raise UserError(
            f"{dataset} has changed since training, so its held-out samples cannot be told from "
            "the rest. metrics.json has the run's own results; --dataset takes new data."
        )
    return part, options.skip_unreadable or config.settings.skip_unreadable


def _held_out(source: Source, config: RunConfig) -> Part | None:
    """Return the run's test split, if `source` is what it was trained on."""
    try:
        selected = run_data.select_from(source, config.settings)
    except UserError:
        return None
    return selected.parts["test"] if selected.fingerprint() == config.data_fingerprint else None
