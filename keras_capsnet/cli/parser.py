"""The commands and their flags. Nothing here imports Keras or TensorFlow."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from keras_capsnet.cli import values
from keras_capsnet.errors import UserError
from keras_capsnet.training.experiments import EXPERIMENTS
from keras_capsnet.training.presets import PRESETS
from keras_capsnet.training.settings import Settings, flag

_DATASET = (
    "mnist-sample, a TensorFlow Datasets name such as mnist, a folder of class folders or of IDX "
    "files, a CSV of file and label, an .npz, or affNIST's .mat files"
)
_DATA_DIR = "where TensorFlow Datasets keeps its files, or where a CSV's pictures are"
_SEPARATOR = "what divides several labels in one CSV cell (default: ; or |)"
_ALGORITHMS = ("auto", "direct", "fast")
_RUN = "a run folder, or a .keras file"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="keras-capsnet", description="Train and deploy capsule networks.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    _train_flags(command("train", "Train a capsule network, test it and export it."))

    add = command("evaluate", "Show precision, recall and the confusion matrix.").add_argument
    add("runs", nargs="+", type=Path, metavar="RUN", help=f"{_RUN}; several form an ensemble")
    _test_data_flags(add)
    text = "for a run of affine or affnist: rotate, shear and scale the digits, as in affNIST"
    add("--distort", action="store_true", help=text)
    add("--json", action="store_true", help="print JSON instead of tables")

    add = command(
        "predict", "Classify picture files, and print CSV: file,label,score."
    ).add_argument
    add("run", type=Path, metavar="RUN", help=_RUN)
    add("inputs", nargs="+", type=Path, metavar="FILE_OR_FOLDER", help="searched at any depth")

    add = command("export", "Write a model for TF Serving or LiteRT.").add_argument
    add("run", type=Path, metavar="RUN", help=_RUN)
    add("--to", required=True, type=Path, metavar="DIR", help="gets a new version, or model.tflite")
    add("--format", choices=("saved_model", "litert"), default="saved_model")
    add("--algorithm", choices=_ALGORITHMS, help="direct for a GPU (default: as in training)")

    add = command("report", "Write a page that shows what a run has learned.").add_argument
    add("run", type=Path, metavar="RUN", help=_RUN)
    _test_data_flags(add)
    add("--to", type=Path, metavar="FILE", help="(default: report.html in the run folder)")

    _reproduce_flags(command("reproduce", "Run an experiment of the paper.").add_argument)
    return parser


def _test_data_flags(add: Callable[..., Any]) -> None:
    add("--dataset", metavar="NAME|PATH", help=f"{_DATASET} (default: the run's test split)")
    add("--data-dir", metavar="DIR", help=_DATA_DIR)
    add("--label-separator", metavar="TEXT", help=_SEPARATOR)
    add("--skip-unreadable", action="store_true", help="leave out files that cannot be read")


def _reproduce_flags(add: Callable[..., Any]) -> None:
    add("experiment", choices=list(EXPERIMENTS))
    text = "training time for all the models together (default: the paper's full schedule)"
    add("--budget", type=values.positive, metavar="MINUTES", help=text)
    rows = (f"{name}: {', '.join(experiment.rows)}" for name, experiment in EXPERIMENTS.items())
    add("--rows", nargs="+", metavar="ROW", help=f"(default: the paper's) {'; '.join(rows)}")
    text = "repeat with each, and show the mean and spread (default: 0)"
    add("--seeds", nargs="+", type=values.natural, default=[0], metavar="N", help=text)
    text = "models in an ensemble (default: 1, or 7 for cifar10 without a budget)"
    add("--members", type=values.count, metavar="N", help=text)
    add("--batch-size", type=values.count, metavar="N", help="(default: 128, or 64 on a budget)")
    add("--dataset", metavar="NAME|PATH", help=f"{_DATASET} (default: the paper's)")
    add("--data-dir", metavar="DIR", help=_DATA_DIR)
    text = "affNIST's test.mat, or its folder of batches (default: an affNIST-like set)"
    add("--affnist", type=Path, metavar="PATH", help=text)
    text = "a folder of runs; the same command continues there (default: runs/EXPERIMENT-BUDGET)"
    add("--out", type=Path, metavar="DIR", help=text)
    add("--estimate", action="store_true", help="show how long it would take, and stop")
    add("--no-report", action="store_true", help="do not write each run's report.html")
    add("--json", action="store_true", help="print JSON instead of a table")


def _train_flags(parser: argparse.ArgumentParser) -> None:
    def add(name: str, text: str, metavar: str | None = None, **options: Any) -> None:
        """Add a setting. It is in the result only if given, so that resuming can tell."""
        default = getattr(Settings, name)
        if default is False:
            options["action"] = "store_true"
        elif "action" not in options:
            options["metavar"] = metavar
            text += "" if default is None else f" (default: {default})"
        group.add_argument(flag(name), default=argparse.SUPPRESS, help=text, **options)

    group = parser.add_argument_group("run")
    group.add_argument(
        "--out", type=Path, metavar="RUN", help="the run folder (default: runs/NAME)"
    )
    group.add_argument("--resume", action="store_true", help="continue from the last checkpoint")
    add("checkpoint_minutes", "time between checkpoints in an epoch", "M", type=values.non_negative)
    add("tensorboard", "write logs to RUN/tensorboard")
    add("no_report", "do not write report.html")

    group = parser.add_argument_group("data")
    add("dataset", _DATASET, "NAME|PATH")
    add("data_dir", _DATA_DIR, "DIR")
    add("image_size", "resize to this (default: 48 if over 64)", "H[xW]", type=values.size)
    add("channels", "grey or colour (default: as in the data)", type=int, choices=(1, 3))
    add("classes", "use only these classes, in this order", "NAME", nargs="+")
    add("label_separator", _SEPARATOR, "TEXT")
    add("skip_unreadable", "leave out files that cannot be read, instead of stopping")
    add("validation_split", "share held out if the data has none", "F", type=values.share_or_none)
    add("test_split", "share held out if the data has none", "F", type=values.share)
    add("split_seed", "decides which samples are held out", "N", type=values.natural)
    add("test_pairs", "for multimnist, the pairs made of each test digit", "N", type=values.count)

    group = parser.add_argument_group("model")
    text = (
        "a model with its data preparation (default: compact for pictures of up to 64 pixels, "
        "photos for larger ones, and mnist for the data sets mnist and mnist-sample)"
    )
    add("preset", text, choices=list(PRESETS))
    add("routings", "routing iterations (default: 3)", "N", type=values.count)
    add("no_decoder", "train without reconstruction")
    text = "(default: 0.0005; mnist, photos and compact: less beyond 784 values a picture)"
    add("reconstruction_weight", text, "W", type=values.non_negative)
    add(
        "conv_filters",
        "of the first convolution (default: 256; photos, compact and affine: 32)",
        "N",
        type=values.count,
    )
    add(
        "primary_types",
        "types of primary capsule (default: as in the preset)",
        "N",
        type=values.count,
    )
    add("share_weights", "one transformation matrix a class, for very many classes")
    add("scale_primary", "divide the primary convolution by its types, as the authors' code does")
    add("class_bias", "give the class capsules a bias, as the authors' code does")
    add("algorithm", "of the convolution (default: auto)", choices=_ALGORITHMS)
    add("init_from", f"fine-tune the lower layers of {_RUN}", "RUN")
    add("freeze", "with --init-from, train only the class capsules and the decoder")

    group = parser.add_argument_group("training")
    add("epochs", "(default: 7 to 20, by the preset; more for small data)", "N", type=values.count)
    add("epoch_steps", "the batches in an epoch (default: one pass)", "N", type=values.count)
    add("stop_at", "end once validation accuracy reaches this", "F", type=values.accuracy)
    add(
        "batch_size",
        "over all devices (default: 128, or 32 for small data)",
        "N",
        type=values.count,
    )
    text = "at its highest (default: 0.001; compact and affine: 0.005; may be less for few classes)"
    add("learning_rate", text, "R", type=values.positive)
    text = (
        "the rate falls by 4%% in this many, with no warm-up (default: 2000 or fewer, but a "
        "cosine for photos, compact and affine)"
    )
    add("decay_steps", text, "N", type=values.positive)
    text = "decoupled, as in AdamW (default: 0; compact and affine: 0.05)"
    add("weight_decay", text, "W", type=values.non_negative)
    add(
        "shift",
        "move pictures by up to this (default: by the preset, mostly 2)",
        "PIXELS",
        type=values.natural,
    )
    add("flip", "mirror half of the pictures", action=argparse.BooleanOptionalAction)
    text = "stretch, shear and rotate pictures by up to this share (default: 0; compact: 0.15)"
    add("warp", text, "F", type=values.warp)
    add("class_weights", "weigh samples so that every class counts the same")
    add("seed", "decides the weights, the order and the augmentation", "N", type=values.natural)
    add("precision", "of the layers", choices=("float32", "mixed_float16", "mixed_bfloat16"))
    add("devices", "train on this many GPUs; for machines, set TF_CONFIG", "N", type=values.count)
