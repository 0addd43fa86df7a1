"""The commands and their flags. Nothing here imports Keras or TensorFlow.

The flags of `train` are declared in `recipe/parts.py`, and other commands borrow some of them.
"""

import argparse
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any, NoReturn

from keras_capsnet.errors import UserError
from keras_capsnet.recipe import PRESETS, Recipe, kinds
from keras_capsnet.recipe.parts import flags_of
from keras_capsnet.trainer.experiments.table import EXPERIMENTS
from keras_capsnet.trainer.request import DATA_FLAGS, FLAGS, TABLE_FLAGS
from keras_capsnet.version import __version__

_RUN = "a run folder, a .keras file, or compact:mnist for the package's model of digits"
# The flags that messages name, beside the settings.
_OTHER_FLAGS = ("out", "resume", "distort", "rows", "seeds", "sheet", "to", "value_range")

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
        message += ". For a plain CNN, add --baseline to a preset" * ("-cnn'" in message)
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
        "report": _report,
        "reproduce": _reproduce,
    }.items():
        command = commands.add_parser(name, help=add_flags.__doc__, description=add_flags.__doc__)
        add_flags(command)
        if name in ("evaluate", "predict", "explain", "export", "report"):
            text = "as given to train, if that file registers classes that the model has"
            command.add_argument("--model", help=text, **_typed(kinds.FUNCTION))
    return parser


def spelt(name: str) -> str:
    """Return the flag for the name of a setting."""
    return "--" + name.replace("_", "-")


def _opposite(name: str) -> str:
    return spelt(name.removeprefix("no_") if name.startswith("no_") else f"no_{name}")


def _demo(parser: argparse.ArgumentParser) -> None:
    """Write the report of the trained digit models, with no training and no network."""
    text = "the page to write (default: demo.html)"
    parser.add_argument("--to", type=Path, default=Path("demo.html"), metavar="FILE", help=text)


def _inspect(parser: argparse.ArgumentParser) -> None:
    """Show how train would read a data set, and what looks wrong with it."""
    add = parser.add_argument
    add(
        "dataset",
        help=FLAGS["dataset"].help,
        **{**_typed(kinds.NAME_OR_PATH), "metavar": "DATASET"},
    )
    add("--sheet", type=Path, metavar="FILE", help="write some images of each class, as a .png")
    add("--json", action="store_true", help="print JSON instead of a table")
    for name in DATA_FLAGS[1:]:
        _add_setting(parser, name)


def _train(parser: argparse.ArgumentParser, shown: Collection[str] = _COMMON) -> None:
    """Train a capsule network, test it and export it."""
    parser.usage = "%(prog)s [--dataset NAME|PATH] [flags]"
    parser.add_argument("--help-all", action=_HelpAll, nargs=0, help="show every flag and exit")
    text = "the run folder (default: runs/NAME, after the data)"
    parser.add_argument("--out", type=Path, metavar="RUN", help=text)
    parser.add_argument("--resume", action="store_true", help="continue from the last checkpoint")
    for part in vars(Recipe()).values():
        section = parser.add_argument_group(str(part.__doc__).rstrip("."))
        for name in flags_of(part):
            _add_setting(section, name, is_shown=name in shown)


def _evaluate(parser: argparse.ArgumentParser) -> None:
    """Show precision, recall and the confusion matrix."""
    add = parser.add_argument
    add("runs", nargs="+", type=Path, metavar="RUN", help=f"{_RUN}; several form an ensemble")
    _add_test_data(parser)
    text = "for a run of affine or affnist: rotate, shear and scale the digits, as in affNIST"
    add("--distort", action="store_true", help=text)
    add("--json", action="store_true", help="print JSON instead of tables")


def _predict(parser: argparse.ArgumentParser) -> None:
    """Classify files, and print CSV: file,label,score. Or segment them."""
    add = parser.add_argument
    add("run", type=Path, metavar="RUN", help=_RUN)
    add("inputs", nargs="+", type=Path, metavar="FILE_OR_FOLDER", help="searched at any depth")
    text = "add each class's score and, if calibrated, the probability and whether it is unfamiliar"
    add("--all-scores", action="store_true", help=text)
    add("--to", type=Path, metavar="FOLDER", help="where a segmenter writes its masks")
    _add_setting(parser, "bit_depth", default="as in training")


def _explain(parser: argparse.ArgumentParser) -> None:
    """Draw a map for each file of what spoke for the answer."""
    add = parser.add_argument
    add("run", type=Path, metavar="RUN", help=_RUN)
    add("inputs", nargs="+", type=Path, metavar="FILE_OR_FOLDER", help="searched at any depth")
    text = "the folder that gets each map, as a .png over its input and as an .npy"
    add("--to", required=True, type=Path, metavar="FOLDER", help=text)


def _compare(parser: argparse.ArgumentParser) -> None:
    """Train capsules and their rivals alike, or take finished runs, and say what differs."""
    add = parser.add_argument
    parser.usage = "%(prog)s (--dataset NAME|PATH [any flags of train] | RUN RUN...) [--out DIR]"
    add("runs", nargs="*", type=Path, metavar="RUN", help="the others are compared with the first")
    text = "for the runs, the page and the tables; the same command continues there"
    add("--out", type=Path, metavar="DIR", help=f"{text} (default: runs/NAME-compared)")
    add("--json", action="store_true", help="print JSON instead of a table")
    for name in FLAGS:
        _add_setting(parser, name, is_shown=name in _COMMON and name != "baseline")


def _export(parser: argparse.ArgumentParser) -> None:
    """Write a model for TF Serving, ONNX or LiteRT."""
    add = parser.add_argument
    add("run", type=Path, metavar="RUN", help=_RUN)
    text = "the folder that gets a new version, model.onnx or model.tflite; or such a file's name"
    add("--to", required=True, type=Path, metavar="PATH", help=text)
    text = "saved_model for TF Serving, onnx, or litert for phones (default: saved_model)"
    add("--format", choices=("saved_model", "litert", "onnx"), help=text)
    text = "write litert with 8-bit weights, at about a quarter of the size"
    add("--quantize", action="store_true", help=text)
    text = "the input's black and white, for a model of your own that does not know them"
    add("--value-range", nargs=2, type=float, metavar=("LOW", "HIGH"), help=text)
    _add_setting(parser, "bit_depth", default="as in training")
    text = "as in training; direct is the faster on a GPU; onnx and litert are always direct"
    _add_setting(parser, "algorithm", default=text)


def _report(parser: argparse.ArgumentParser) -> None:
    """Write a page that shows what a run has learned."""
    parser.add_argument("run", type=Path, metavar="RUN", help=_RUN)
    _add_test_data(parser)
    text = "the page to write (default: report.html in the run folder)"
    parser.add_argument("--to", type=Path, metavar="FILE", help=text)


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
    add("--affnist", type=Path, metavar="PATH", help=text)
    text = "a folder of runs; the same command continues there (default: runs/EXPERIMENT-BUDGET)"
    add("--out", type=Path, metavar="DIR", help=text)
    add("--estimate", action="store_true", help="show how long it would take, and stop")
    add("--json", action="store_true", help="print JSON instead of a table")


def _add_test_data(parser: argparse.ArgumentParser) -> None:
    _add_setting(parser, "dataset", default="the run's own test split")
    for name in ("data_dir", *TABLE_FLAGS, "masks", "test_set", "skip_unreadable"):
        _add_setting(parser, name)
    _add_setting(parser, "bit_depth", default="as in training")


def _add_setting(parser: Any, name: str, default: str = "", is_shown: bool = True) -> None:
    """Add a setting's flag. Its value is `None` unless it is given."""
    flag = FLAGS[name]
    options: dict[str, Any] = {}
    if flag.kind is kinds.SWITCH:
        options.update(action=_Switch, nargs=0)
    elif flag.kind is kinds.NAMES:
        options.update(nargs="+", metavar=flag.kind.placeholder)
    else:
        options.update(_typed(flag.kind))
    default = default or _defaults(name)
    text = in_flags(flag.help) + (f" (default: {default})" if default else "")
    text = text.replace("%", "%%") if is_shown else argparse.SUPPRESS
    names = [spelt(name), *([_opposite(name)] if flag.kind is kinds.SWITCH else [])]
    parser.add_argument(*names, default=None, help=text, **options)


def _typed(kind: kinds.Kind) -> dict[str, Any]:
    def parse(text: str) -> Any:
        try:
            return kind(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return {"type": parse, "metavar": kind.placeholder, "choices": kind.choices or None}


def _defaults(name: str) -> str:
    """Describe a setting's default, and which presets have another: "0; compact: 0.15"."""
    flag, usual = FLAGS[name], Recipe().fields()[name]
    presets = defaultdict(list)
    for each, preset in PRESETS.items():
        if (value := preset.fields()[name]) not in (usual, None) and name != "image_size":
            presets[value].append(each)
    others = [f"{', '.join(names)}: {_shown(value)}" for value, names in presets.items()]
    is_off = usual in (None, "", ()) or usual is False or not flag.kind.allowed(usual)
    if is_off and not others:
        return flag.rule
    return "; ".join(filter(None, [_shown(usual), *others, flag.rule]))


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return f"{value:g}" if isinstance(value, float) else str(value)


def in_flags(message: str) -> str:
    """Respell the settings in a message, which are written `like_this` or `like_this=value`."""

    def respelt(match: re.Match[str]) -> str:
        name, value = match[1], match[2]
        if name not in FLAGS and name not in _OTHER_FLAGS:
            return match[0]
        if value in (None, "True", "False"):
            return _opposite(name) if value == "False" else spelt(name)
        if size := re.fullmatch(r"\[(\d+), (\d+)\]", value):
            value = "x".join(size.groups())
        return f"{spelt(name)} {value}"

    return re.sub(r"`(\w+)(?:=([^`]*))?`", respelt, message)
