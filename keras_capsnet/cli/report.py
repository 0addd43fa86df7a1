"""`keras-capsnet report`."""

import argparse
from pathlib import Path

from keras_capsnet.errors import UserError
from keras_capsnet.report.page import write_report
from keras_capsnet.training.evaluation import assess_model, predict_scores
from keras_capsnet.training.held_out import DataFlags, held_out_samples
from keras_capsnet.training.run_folder import RunFolder, load_model


def run(options: argparse.Namespace) -> None:
    model, folder = load_model(options.run), RunFolder(options.run)
    is_run = options.run.is_dir()
    if is_run and options.dataset and not options.to:
        raise UserError("With --dataset, give --to FILE, so that the run keeps its own report.")
    path = options.to or (folder.report_file if is_run else options.run.with_suffix(".html"))
    if path.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--to must name an .html file, not {path}.")
    (samples,) = held_out_samples([options.run], [model], DataFlags.of(options))
    scores = predict_scores(model, samples)
    evaluation = assess_model(model, scores, samples.labels)
    history = folder.read_history() if is_run else []
    data = Path(options.dataset or folder.read_config().settings.dataset).name
    write_report(path, f"{folder.name} on {data}", model, samples, scores, evaluation, history)
    print(path)
