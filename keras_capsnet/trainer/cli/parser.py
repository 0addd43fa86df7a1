"""The commands and their flags. Nothing here imports Keras or TensorFlow.

The flags of `train` are declared in `recipe/parts.py`, and other commands borrow some of them.
"""

import argparse
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NoReturn

from keras_capsnet.errors import UserError
from keras_capsnet.recipe import PRESETS, Recipe, kinds
from keras_capsnet.recipe.parts import flags_of
from keras_capsnet.trainer.experiments.table import EXPERIMENTS
from keras_capsnet.trainer.request import DATA_FLAGS, FLAGS, TABLE_FLAGS, opposite, spelt
from keras_capsnet.version import __version__

_RUN = "a run folder, hf://USER/NAME, a .keras file, or compact:mnist for the bundled digit model"
_OR_EXPORT = f"{_RUN}; or an .onnx or .tflite export"
# The flags that messages name, beside the settings.
_OTHER_FLAGS = (
    "all_scores",
    "out",
    "resume",
    "distort",
    "manifest",
    "rows",
    "seeds",
    "sheet",
    "to",
    "value_range",
    "vary",
)

# The flags of `train` that most people need. The others are in --help-all.
_COMMON = (
    *("dataset", "label_column", "group_column", "window", "masks", "folds", "preset", "backbone"),
    *("model", "baseline"),
    *("image_size", "epochs", "batch_size", "learning_rate", "seed"),
)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See '{self.prog} --help'.")


class _Switch(argparse.Action):
    """A flag without a value, which its opposite turns off."""

    def __call__(self, _: Any, options: argparse.Namespace, __: Any, typed: Any = None) -> None:
        setattr(options, self.dest, typed == self.option_strings[0])


class _HelpAll(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> None:
        whole = _Parser(prog=parser.prog, description=parser.description)
        _train(whole, shown=FLAGS)
        whole.print_help()
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="keras-capsnet", description="Train and deploy capsule networks.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, add_flags in {
        "demo": _demo,
        "inspect": _inspect,
        "train": _train,
        "evaluate": _evaluate,
        "predict": _predict,
        "explain": _explain,
        "compare": _compare,
        "export": _export,
        "serve": _serve,
        "report": _report,
        "reproduce": _reproduce,
    }.items():
        add_flags(commands.add_parser(name, help=add_flags.__doc__, description=add_flags.__doc__))
    return parser


def _demo(parser: argparse.ArgumentParser) -> None:
    """Write the report of the pretrained digit models, with no training and no network."""
    _add_path(
        parser, "--to", "FILE", "the page to write (default: demo.html)", default=Path("demo.html")
    )


def _inspect(parser: argparse.ArgumentParser) -> None:
    """Show how train would read a data set, and what looks wrong with it."""
    parser.add_argument(
        "dataset", type=_parsing(kinds.NAME_OR_PATH), metavar="DATASET", help=FLAGS["dataset"].help
    )
    _add_path(parser, "--sheet", "FILE", "write some samples of each class, as a .png")
    text = "write a row for each sample, as a .csv that --dataset follows exactly"
    _add_path(parser, "--manifest", "FILE", text)
    _add_json(parser)
    for name in DATA_FLAGS[1:]:
        _add_setting(parser, name)


def _train(parser: argparse.ArgumentParser, shown: Collection[str] = _COMMON) -> None:
    """Train a capsule network, test it and export it."""
    parser.usage = "%(prog)s [--dataset NAME|PATH] [flags]"
    parser.add_argument("--help-all", action=_HelpAll, nargs=0, help="show every flag and exit")
    _add_path(parser, "--out", "RUN", "the run folder (default: runs/NAME, after the data)")
    parser.add_argument("--resume", action="store_true", help="continue from the last checkpoint")
    for part in vars(Recipe()).values():
        section = parser.add_argument_group(str(part.__doc__).rstrip("."))
        for name in flags_of(part):
            _add_setting(section, name, is_shown=name in shown)


def _evaluate(parser: argparse.ArgumentParser) -> None:
    """Test a model, and show its metrics for each class."""
    _add_run(parser, "runs", f"{_OR_EXPORT}; several form an ensemble", nargs="+")
    _add_test_data(parser)
    text = "for a run of affine or affnist: rotate, shear and scale the digits, as in affNIST"
    parser.add_argument("--distort", action="store_true", help=text)
    _add_json(parser)


def _predict(parser: argparse.ArgumentParser) -> None:
    """Classify files, and print CSV: file,label,score. Or segment them."""
    _add_run(parser, text=_OR_EXPORT)
    _add_inputs(parser)
    text = "add each class's score and, if calibrated, the probability and whether it is unfamiliar"
    parser.add_argument("--all-scores", action="store_true", help=text)
    _add_path(parser, "--to", "FOLDER", "where a segmenter writes its masks")
    _add_setting(parser, "bit_depth", default="as in training")


def _explain(parser: argparse.ArgumentParser) -> None:
    """Write a saliency map for each file."""
    _add_run(parser)
    _add_inputs(parser)
    text = "the folder that gets each map, as an .npy, and as a .png or a page of text"
    _add_path(parser, "--to", "FOLDER", text, required=True)


def _compare(parser: argparse.ArgumentParser) -> None:
    """Train capsules and their baselines alike, or take finished runs, and compare them."""
    parser.usage = "%(prog)s (--dataset NAME|PATH [any flags of train] | RUN RUN...) [--out DIR]"
    _add_path(parser, "runs", "RUN", "the others are compared with the first", nargs="*")
    text = "the folder for the runs, the page and the tables; the same command continues there"
    _add_path(parser, "--out", "DIR", f"{text} (default: runs/NAME-compared)")
    text = "how many runs each row gets, with the seeds from --seed on (default: 3)"
    parser.add_argument("--seeds", help=text, **_typed(kinds.COUNT))
    text = "a row for each value of a flag of train, such as router=dynamic,em; may be repeated"
    parser.add_argument("--vary", action="append", default=[], metavar="FLAG=A,B", help=text)
    _add_json(parser)
    for name in FLAGS:
        _add_setting(parser, name, is_shown=name in _COMMON and name != "baseline")


def _export(parser: argparse.ArgumentParser) -> None:
    """Write a model for TF Serving, ONNX or LiteRT."""
    add = parser.add_argument
    _add_run(parser)
    text = "the folder that gets a new version, model.onnx or model.tflite; or such a file's name"
    _add_path(parser, "--to", "PATH", text, required=True)
    text = "saved_model for TF Serving, onnx, or litert for phones (default: saved_model)"
    add("--format", choices=("saved_model", "litert", "onnx"), help=text)
    text = "write litert with 8-bit weights, at about a quarter of the size"
    rounding = parser.add_mutually_exclusive_group()
    rounding.add_argument("--quantize", action="store_true", help=text)
    text = "write litert that computes in whole numbers alone, fitted to training samples"
    rounding.add_argument("--int8", action="store_true", help=text)
    text = "for --int8: the data whose training samples to use (default: the run's own)"
    add("--dataset", help=text, **_typed(kinds.NAME_OR_PATH))
    text = "the lowest and highest input value, for a model of your own that does not store them"
    add("--value-range", nargs=2, type=float, metavar=("LOW", "HIGH"), help=text)
    _add_setting(parser, "bit_depth", default="as in training")
    text = "as in training; direct is the faster on a GPU; onnx and litert are always direct"
    _add_setting(parser, "algorithm", default=text)


def _serve(parser: argparse.ArgumentParser) -> None:
    """Answer over HTTP as TF Serving does, with a page to try the model on."""
    _add_run(parser)
    text = "the port, or 0 for any free one (default: 8501)"
    parser.add_argument("--port", default=8501, help=text, **_typed(kinds.NATURAL))
    text = "the address to listen on. There is no authentication (default: 127.0.0.1)"
    parser.add_argument("--host", default="127.0.0.1", help=text, metavar="HOST")


def _report(parser: argparse.ArgumentParser) -> None:
    """Write a page that shows what a run has learned."""
    _add_run(parser)
    _add_test_data(parser)
    text = "the page to write (default: report.html in the run folder)"
    _add_path(parser, "--to", "FILE", text)


def _reproduce(parser: argparse.ArgumentParser) -> None:
    """Run an experiment of the paper."""
    add = parser.add_argument
    add("experiment", choices=list(EXPERIMENTS), help="which of the paper's experiments to run")
    text = "minutes of training for all the models together (default: the paper's full schedule)"
    add("--budget", help=text, **_typed(kinds.POSITIVE))
    rows = (f"{name}: {', '.join(experiment.rows)}" for name, experiment in EXPERIMENTS.items())
    text = f"train only these models (default: those in the paper). {'; '.join(rows)}"
    add("--rows", nargs="+", metavar="ROW", help=text)
    text = "repeat with each seed, and show the mean and spread (default: 0)"
    add("--seeds", nargs="+", default=[0], help=text, **_typed(kinds.NATURAL))
    text = "models in an ensemble (default: 1, or 7 for cifar10 without a budget)"
    add("--members", help=text, **_typed(kinds.COUNT))
    _add_setting(parser, "batch_size", default="128, or 64 on a budget")
    _add_setting(parser, "dataset", default="the paper's")
    _add_setting(parser, "data_dir")
    _add_setting(parser, "no_report")
    text = "test on affNIST's test.mat, or its folder of batches (default: an affNIST-like set)"
    _add_path(parser, "--affnist", "PATH", text)
    text = "a folder of runs; the same command continues there (default: runs/EXPERIMENT-BUDGET)"
    _add_path(parser, "--out", "DIR", text)
    add("--estimate", action="store_true", help="show how long it would take, and stop")
    _add_json(parser)


def _add_run(
    parser: argparse.ArgumentParser, name: str = "run", text: str = _RUN, nargs: Any = None
) -> None:
    """Add what names a stored model."""
    _add_path(parser, name, "RUN", text, nargs=nargs)
    text = "as given to train, if that file registers classes that the model has"
    parser.add_argument("--model", help=text, **_typed(kinds.FUNCTION))
    text = "as given to train, for a router of your own"
    parser.add_argument("--router", help=text, type=_parsing(kinds.ROUTER), metavar="FILE.py:CLASS")


def _add_path(
    parser: argparse.ArgumentParser, flag: str, placeholder: str, text: str, **options: Any
) -> None:
    parser.add_argument(flag, type=Path, metavar=placeholder, help=text, **options)


def _add_inputs(parser: argparse.ArgumentParser) -> None:
    _add_path(parser, "inputs", "FILE_OR_FOLDER", "searched at any depth", nargs="+")


def _add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")


def _add_test_data(parser: argparse.ArgumentParser) -> None:
    _add_setting(parser, "dataset", default="the run's own test split")
    for name in ("data_dir", "pattern", *TABLE_FLAGS, "masks", "test_set", "skip_unreadable"):
        _add_setting(parser, name)
    _add_setting(parser, "ignore_groups")
    _add_setting(parser, "bit_depth", default="as in training")


def _add_setting(parser: Any, name: str, default: str = "", is_shown: bool = True) -> None:
    """Add a setting's flag. Its value is `None` unless it is given."""
    flag = FLAGS[name]
    default = default or flag.rule or _default_of(name)
    text = in_flags(f"{flag.help} (default: {default})" if default else flag.help)
    names = [spelt(name)]
    options: dict[str, Any]
    if flag.kind is kinds.SWITCH:
        names.append(opposite(name))
        options = {"action": _Switch, "nargs": 0}
    elif flag.kind is kinds.NAMES:
        options = {"nargs": "+", "metavar": flag.kind.placeholder}
    else:
        options = _typed(flag.kind)
    text = text.replace("%", "%%") if is_shown else argparse.SUPPRESS
    parser.add_argument(*names, help=text, **options)


def _typed(kind: kinds.Kind) -> dict[str, Any]:
    return {"type": _parsing(kind), "metavar": kind.placeholder}


def _parsing(kind: kinds.Kind) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            return kind(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse


def _default_of(name: str) -> str:
    """Describe a setting's default, or return "" for one that is off unless it is given."""
    value, *others = (preset.fields()[name] for preset in PRESETS.values())
    if any(other != value for other in others):
        return "the preset's"
    if value in (None, "", ()) or value is False or not FLAGS[name].kind.allowed(value):
        return ""
    return f"{value:g}" if isinstance(value, float) else str(value)


def in_flags(message: str) -> str:
    """Respell the settings in a message, which are written `like_this` or `like_this=value`."""

    def respelt(match: re.Match[str]) -> str:
        name = match[1]
        value = match[2]
        if name not in FLAGS and name not in _OTHER_FLAGS:
            return match[0]
        if value in (None, "True", "False"):
            return opposite(name) if value == "False" else spelt(name)
        value = re.sub(r"^\[(\d+), (\d+)\]$", r"\1x\2", value)
        return f'{spelt(name)} "{value}"' if re.search("[*{]", value) else f"{spelt(name)} {value}"

    return re.sub(r"`(\w+)(?:=([^`]*))?`", respelt, message)
