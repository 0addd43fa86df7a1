"""The paper's experiments and its results. This module imports nothing heavy: `--help` reads it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

#: The length of the authors' MNIST runs. The paper itself gives none.
FULL_STEPS = 300_000

#: The paper stops its affNIST models at about this accuracy on digits that are only moved.
MATCHED_ACCURACY = 0.9923


# The flags that follow the authors' code, not their paper, and how a run without each differs.
_IN_THEIR_CODE = {
    "reconstruction_weight": "reconstruction weighs a twentieth of theirs",
    "scale_primary": "the primary convolution is not divided by its types",
    "class_bias": "class capsules have no bias",
}
_OUR_START = "the first weights are ours"
_LOWER_RATE = "the first learning rate is below their 0.001"
_OUR_LENGTH = "the full length is that of their MNIST runs"


@dataclass(frozen=True)
class Row:
    """One model of an experiment."""

    title: str
    #: The paper's test error in percent.
    paper_error: float | None
    #: Flags of `train`.
    flags: Mapping[str, Any]
    #: How it differs from the authors' own runs, even on the full schedule.
    differences: Sequence[str]
    #: Whether it runs only if it is named.
    on_request: bool = False
    #: The length of the full schedule.
    steps: int = FULL_STEPS


@dataclass(frozen=True)
class Experiment:
    title: str
    dataset: str
    rows: Mapping[str, Row]
    #: The size of the paper's ensemble.
    members: int = 1
    #: Flags of every row on the full schedule.
    in_full: Mapping[str, Any] = field(default_factory=dict)
    #: Whether later rows stop at the first one's validation accuracy, to be tested on distortions.
    is_matched: bool = False

    @property
    def first_row(self) -> str:
        return next(iter(self.rows))


def _capsules(title: str, error: float | None, *differences: str, **flags: Any) -> Row:
    """Return a row of a network as the paper describes it, unless `flags` follow their code."""
    settled = {*flags, *(["reconstruction_weight"] if flags.get("no_decoder") else [])}
    from_code = [text for flag, text in _IN_THEIR_CODE.items() if flag not in settled]
    return Row(title, error, flags, (*differences, *from_code, _OUR_START), on_request=not error)


def _routing(preset: str, routings: int, decoder: bool, error: float, *differences: str) -> Row:
    title = f"CapsNet, routing {routings}, {'' if decoder else 'no '}reconstruction"
    flags = {"preset": preset, "routings": routings, "no_decoder": not decoder}
    return _capsules(title, error, *differences, **flags)


def _authors(title: str, **flags: Any) -> Row:
    return _capsules(f"CapsNet, {title}", None, preset="mnist", **flags)


def _cnn(title: str, error: float, preset: str, *differences: str) -> Row:
    return Row(title, error, {"preset": preset, "baseline": True}, (*differences, _OUR_START))


_PAIRS = ("digits move by up to 4 pixels as in the paper, where their code has 6", _OUR_LENGTH)
_DISTORTED = "the test digits are affNIST-like, unless affNIST is given"

EXPERIMENTS = {
    "table1": Experiment(
        "Table 1, MNIST",
        "mnist",
        {
            "baseline": _cnn("baseline CNN", 0.39, "mnist", "the rate of dropout is our guess"),
            "routing1-plain": _routing("mnist", 1, False, 0.34),
            "routing1": _routing("mnist", 1, True, 0.29),
            "routing3-plain": _routing("mnist", 3, False, 0.35),
            "routing3": _routing("mnist", 3, True, 0.25),
            "authors-weight": _authors("reconstruction weight 0.01", reconstruction_weight=0.01),
            "authors-scale": _authors("primary convolution divided by 32", scale_primary=True),
            "authors-bias": _authors("class capsules with a bias", class_bias=True),
            "authors-all": _authors(
                "as in the authors' code",
                reconstruction_weight=0.01,
                scale_primary=True,
                class_bias=True,
            ),
        },
    ),
    "multimnist": Experiment(
        "MultiMNIST, both digits right",
        "mnist",
        {
            "baseline": _cnn("baseline CNN", 8.1, "multimnist", *_PAIRS),
            "routing1": _routing("multimnist", 1, True, 7.5, *_PAIRS, _LOWER_RATE),
            "routing3": _routing("multimnist", 3, True, 5.2, *_PAIRS, _LOWER_RATE),
        },
        in_full={"test_pairs": 1000, "decay_steps": 20_000},
    ),
    "affnist": Experiment(
        "Affine distortions, after training on moved digits",
        "mnist",
        {
            "capsnet": _capsules("CapsNet", 21.0, _DISTORTED, _LOWER_RATE, preset="affnist"),
            "baseline": _cnn(
                "pooling CNN", 34.0, "affnist", _DISTORTED, "its layers are our guess"
            ),
        },
        is_matched=True,
    ),
    "cifar10": Experiment(
        "CIFAR-10",
        "cifar10",
        {
            "capsnet": Row(
                "CapsNet, unpadded",
                10.6,
                {"preset": "cifar10"},
                (
                    "it has 1,024 primary capsules for their 9,216, half their steps and no "
                    "changes of contrast (the row authors has all three)",
                    _IN_THEIR_CODE["scale_primary"],
                    _IN_THEIR_CODE["class_bias"],
                    _OUR_START,
                ),
            ),
            "authors": Row(
                "CapsNet, as in the authors' code",
                10.6,
                {"preset": "cifar10-authors"},
                (_LOWER_RATE, _OUR_START),
                on_request=True,
                steps=600_000,
            ),
        },
        members=7,
    ),
    "smallnorb": Experiment(
        "smallNORB",
        "smallnorb",
        {
            "capsnet": _capsules(
                "CapsNet",
                2.7,
                "it sees one camera of their two",
                _OUR_LENGTH,
                _LOWER_RATE,
                preset="smallnorb",
            )
        },
    ),
    "svhn": Experiment(
        "SVHN", "svhn_cropped", {"capsnet": _capsules("CapsNet", 4.3, _OUR_LENGTH, preset="svhn")}
    ),
}
