"""The paper's experiments and its results. This module imports nothing heavy: `--help` reads it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

#: The length of the authors' MNIST runs. The paper gives none, for any experiment.
FULL_STEPS = 300_000

#: The paper stops its affNIST models at about this accuracy on digits that are only moved.
MATCHED_ACCURACY = 0.9923


@dataclass(frozen=True)
class Row:
    """One model of an experiment."""

    title: str
    #: The paper's test error in percent. A row without one is run only on request.
    paper_error: float | None
    #: Flags of `train`.
    flags: Mapping[str, Any]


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


def _capsules(preset: str, routings: int, decoder: bool, error: float) -> Row:
    title = f"CapsNet, routing {routings}, {'' if decoder else 'no '}reconstruction"
    return Row(title, error, {"preset": preset, "routings": routings, "no_decoder": not decoder})


def _authors(title: str, **flags: Any) -> Row:
    return Row(f"CapsNet, {title}", None, {"preset": "mnist", **flags})


EXPERIMENTS = {
    "table1": Experiment(
        "Table 1, MNIST",
        "mnist",
        {
            "baseline": Row("baseline CNN", 0.39, {"preset": "mnist-cnn"}),
            "routing1-plain": _capsules("mnist", 1, False, 0.34),
            "routing1": _capsules("mnist", 1, True, 0.29),
            "routing3-plain": _capsules("mnist", 3, False, 0.35),
            "routing3": _capsules("mnist", 3, True, 0.25),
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
            "baseline": Row("baseline CNN", 8.1, {"preset": "multimnist-cnn"}),
            "routing1": _capsules("multimnist", 1, True, 7.5),
            "routing3": _capsules("multimnist", 3, True, 5.2),
        },
        in_full={"test_pairs": 1000, "decay_steps": 20_000},
    ),
    "affnist": Experiment(
        "Affine distortions, after training on moved digits",
        "mnist",
        {
            "capsnet": Row("CapsNet", 21.0, {"preset": "affnist"}),
            "baseline": Row("pooling CNN", 34.0, {"preset": "affnist-cnn"}),
        },
        is_matched=True,
    ),
    "cifar10": Experiment(
        "CIFAR-10", "cifar10", {"capsnet": Row("CapsNet", 10.6, {"preset": "cifar10"})}, members=7
    ),
    "smallnorb": Experiment(
        "smallNORB", "smallnorb", {"capsnet": Row("CapsNet", 2.7, {"preset": "smallnorb"})}
    ),
    "svhn": Experiment(
        "SVHN", "svhn_cropped", {"capsnet": Row("CapsNet", 4.3, {"preset": "svhn"})}
    ),
}
