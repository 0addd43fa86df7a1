"""`keras-capsnet evaluate`."""

import argparse
import json

from keras_capsnet.cli.tables import describe
from keras_capsnet.errors import UserError
from keras_capsnet.models.classifier import class_names
from keras_capsnet.training.evaluation import assess_model, ensemble_scores
from keras_capsnet.training.held_out import DataFlags, distorted, held_out_samples
from keras_capsnet.training.run_folder import load_model


def run(options: argparse.Namespace) -> None:
    models = [load_model(path) for path in options.runs]
    if len({(*class_names(m), m.multi_label, m.objects) for m in models}) > 1:
        raise UserError("The runs of an ensemble must have the same classes, in the same order.")
    samples = held_out_samples(options.runs, models, DataFlags.of(options))
    if options.distort:
        samples = list(map(distorted, samples))
    report = assess_model(models[0], ensemble_scores(models, samples), samples[0].labels)
    print(json.dumps(report, ensure_ascii=False) if options.json else describe(report))
