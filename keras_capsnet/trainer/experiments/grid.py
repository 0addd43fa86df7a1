"""The rows of a comparison, and training each of them with each seed."""

import itertools
import json
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from keras_capsnet.errors import UserError, some
from keras_capsnet.recipe import kinds
from keras_capsnet.schedules import highest_rate
from keras_capsnet.trainer.request import FLAGS, OF_CAPSULES, Request
from keras_capsnet.trainer.runs.config import architecture
from keras_capsnet.trainer.runs.files import reading, write_json
from keras_capsnet.trainer.runs.folder import Run
from keras_capsnet.trainer.training import job
from keras_capsnet.trainer.training.resolve import Job
from keras_capsnet.utils.arguments import ONE_PASS_ROUTERS, ROUTERS, positive_int, require_known
from keras_capsnet.utils.outputs import make_output_folder

log = logging.getLogger(__name__)

#: Some values for each flag. Or texts such as "routings=1,3", as on the command line.
Vary = Mapping[str, Sequence[Any]] | Sequence[str]

#: The rows of a comparison in which nothing is varied.
CAPSULES, CNN, ONE_ITERATION = USUAL_ROWS = "capsules", "plain-cnn", "one-iteration"

_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclass
class Grid:
    """The runs in a `folder`. It stores the rest, so that a later command can add to it."""

    folder: Path
    #: Those that all rows share.
    flags: dict[str, Any] = field(default_factory=dict)
    #: Each row's own flags. The rivals of the first row are not among them.
    rows: dict[str, dict[str, Any]] = field(default_factory=dict)
    seeds: int = 3

    FILE: ClassVar = "grid.json"

    @classmethod
    def in_folder(cls, folder: Path) -> "Grid":
        if (folder / cls.FILE).exists():
            with reading(folder / cls.FILE):
                return cls(folder, **json.loads((folder / cls.FILE).read_bytes()))
        first = Run(folder / CAPSULES)
        if first.config_file.exists():  # A release that trained with one seed has begun it.
            model = first.recipe.model.model
            return cls(folder, {"model": model} if model else {}, {CAPSULES: {}}, seeds=1)
        return cls(folder)

    def train(
        self, request: Request, seeds: int | None, vary: Vary
    ) -> dict[str, list[tuple[Run, Job]]]:
        """Add the rows that `vary` makes, train what is unfinished, and return all runs."""
        before = replace(self)
        self.seeds = self.seeds if seeds is None else positive_int("seeds", seeds)
        requests = self._extend(request, _rows_of(vary))
        try:
            return self._train(requests)
        except UserError:  # What was refused must not come back with the next command.
            self.flags, self.seeds = (
                (before.flags, before.seeds) if before.rows else (self.flags, self.seeds)
            )
            self.rows = {name: x for name, x in self.rows.items() if self.run(name).is_occupied()}
            self._write() if self.rows else (self.folder / self.FILE).unlink(True)
            raise

    def run(self, row: str, number: int = 0) -> Run:
        """Return the folder of a row's first seed, or of a later one."""
        name = re.sub(r"[^\w=.,+-]+", "_", row.replace(", ", ",")).lstrip(".")
        return Run(self.folder / (f"{name}-seed-{number + 1}" if number else name))

    def _extend(self, request: Request, typed: dict[str, dict[str, Any]]) -> dict[str, Request]:
        """Take up new flags and rows. Return the request of each row."""
        self._require_fitting(request, typed)
        self.flags = self.flags | request.given
        if typed:  # An unfinished row that is not named again has been given up.
            self.rows = {
                x: own for x, own in self.rows.items() if x in typed or self.run(x).metrics
            }
        self.rows = self.rows | {name: Request(**own).given for name, own in typed.items()}
        self.rows = self.rows or {CAPSULES: {}}
        requests = {}
        for name, own in self.rows.items():
            shared = {flag: x for flag, x in request.as_passed().items() if flag not in own}
            passed = shared | typed.get(name, {})
            flags: dict[str, Any] = {"no_report": True} | self.flags | own | passed
            if lacking := [f"`{x}`" for x in flags.keys() - passed if _is_not_data(x, flags[x])]:
                raise UserError(f"No folder can hold {some(lacking)} of {name}. Give that again.")
            if own and flags.get("router") in ONE_PASS_ROUTERS:
                flags.pop("routings", None)
            for flag in OF_CAPSULES if own.get("baseline") else ():
                flags.pop(flag, None)
            requests[name] = Request(**flags)
            requests[name].memo = request.memo
            if not self.run(name).config_file.exists():
                requests[name].require_consistent()
        return requests

    def _require_fitting(self, request: Request, typed: Mapping[str, Mapping[str, Any]]) -> None:
        for name, own in typed.items():
            given = Request(**own).given
            if both := given.keys() & request.given.keys():
                raise UserError(f"`{min(both)}` is both given and varied. Drop one of the two.")
            if given.get("no_test"):
                raise UserError("`compare` needs the test of every row.")
            if self.rows.get(name, given) != given and self.run(name).metrics:
                raise UserError(f"{self.folder} has another row {name}. Give another `out`.")
        for run in (self.run(name) for name in self.rows if self.run(name).metrics):
            if request.get("epochs", run.recipe.schedule.epochs) != run.recipe.schedule.epochs:
                raise UserError(f"{run.path} had other `epochs`. Give another `out`.")

    def _train(self, requests: Mapping[str, Request]) -> dict[str, list[tuple[Run, Job]]]:
        """All rows get a seed before any gets the next, so a mistake shows early."""
        done: dict[str, list[tuple[Run, Job]]] = {}
        reference = next(iter(requests))
        features = self.run(reference).features
        train = partial(job.train, resume=True, features=features, exports=False)

        def accept(name: str, new: Job) -> None:
            _require_alike(name, done, new)
            self._write()  # By now the folder is known to lie outside the data.

        def add(name: str, request: Request) -> None:
            run = self.run(name, len(done.get(name, ())))
            log.info(f"The model {run.name}")
            trained = train(request, run, check=partial(accept, name))
            done.setdefault(name, []).append((run, trained))

        add(reference, requests[reference])
        first = done[reference][0][1]
        seed = first.recipe.schedule.seed
        like_first = _like(first, requests[reference])
        rivals = {name: like_first.with_flags(**x) for name, x in self._rivals_of(first).items()}
        requests = {**requests, **rivals}
        for number, name in list(itertools.product(range(self.seeds), requests))[1:]:
            request = _like(done[name][0][1], requests[name]) if number else requests[name]
            add(name, request.with_flags(seed=seed + number))
        return done

    def _rivals_of(self, first: Job) -> dict[str, dict[str, Any]]:
        """Return the flags that make each rival."""
        chosen = first.recipe.model
        rivals: dict[str, dict[str, Any]] = {}
        if not any(own.get("baseline") for own in self.rows.values()):
            rivals[CNN] = {"baseline": True}
        iterates = chosen.routings > 1 and chosen.router not in ONE_PASS_ROUTERS
        if CAPSULES in self.rows and iterates and not chosen.model:
            rivals[ONE_ITERATION] = {"routings": 1}
        return rivals

    def _write(self) -> None:
        make_output_folder(self.folder)
        stored = {name: value for name, value in asdict(self).items() if name != "folder"}
        write_json(self.folder / self.FILE, stored)


def _is_not_data(flag: str, value: Any) -> bool:
    """Return whether a stored flag stands for arrays, or for code, which only the user may run."""
    return flag == "model" or value == kinds.ARRAYS or (flag == "router" and value not in ROUTERS)


def _like(first: Job, request: Request) -> Request:
    """Return a request for all the settings of `first`, even those that the data decided."""
    recipe = first.recipe
    # A rate that was chosen to suit the capsules is chosen again, to suit a rival.
    unset = recipe.replace(learning_rate=None)
    is_automatic = highest_rate(first.model, unset.schedule) == recipe.schedule.learning_rate
    lengths = {name: getattr(recipe.schedule, name) for name in ("epochs", "epoch_steps")}
    request = request.with_flags(**{name: x for name, x in lengths.items() if x})
    return request.based_on(unset if is_automatic else recipe)


def _require_alike(name: str, done: Mapping[str, Sequence[tuple[Run, Job]]], new: Job) -> None:
    """All runs share their test, and the seeds of one row their network."""
    for row, ((_, first), *_) in done.items():
        if first.data.test_content() != new.data.test_content():
            raise UserError(f"{name} would be tested on different samples than {row}.")
        if row == name and _layers(first) != _layers(new):
            raise UserError(
                f"The network of {name} has changed since its first seed. Give another `out`."
            )


def _layers(job: Job) -> str:
    return architecture(job.model.get_config(), job.compiled)


def _rows_of(vary: Vary) -> dict[str, dict[str, Any]]:
    """Return the name and the flags of each combination of values."""
    texts = [vary] if isinstance(vary, str) else vary
    varied = dict(vary) if isinstance(vary, Mapping) else dict(map(_parsed, texts))
    require_known("`vary`", varied, FLAGS)
    if "seed" in varied:
        raise UserError("Each row gets several seeds. `seeds` says how many.")
    if len(varied) < len(texts):
        raise UserError("`vary` names a flag twice. List all its values at once.")
    if single := [flag for flag, x in varied.items() if not (isinstance(x, list | tuple) and x)]:
        raise UserError(f"`vary` needs a list of values for {some(single)}.")

    rows: dict[str, dict[str, Any]] = {}
    for values in itertools.product(*varied.values()) if varied else ():
        flags = dict(zip(varied, values, strict=True))
        if flags.get("router") in ONE_PASS_ROUTERS:
            flags.pop("routings", None)
        name = ", ".join(_named(*each) for each in sorted(Request(**flags).given.items()))
        if rows.setdefault(name, flags) != flags or not name:
            raise UserError(f"`vary` needs values with different names. Two rows are {name!r}.")
    return rows


def _parsed(text: str) -> tuple[str, list[Any]]:
    """Read FLAG=A,B."""
    flag, equals, listed = text.partition("=")
    flag = flag.strip().lstrip("-").replace("-", "_")
    values: list[Any] = [value.strip() for value in listed.split(",")]
    if not (equals and all(values)):
        raise UserError(f"`vary` takes FLAG=A,B, such as routings=1,3, and not {text!r}.")
    is_opposite = f"no_{flag}" in FLAGS
    flag = f"no_{flag}" if is_opposite else flag
    kind = FLAGS[flag].kind if flag in FLAGS else None
    if kind is kinds.SWITCH:
        values = [_TRUTHS[x.lower()] != is_opposite if x.lower() in _TRUTHS else x for x in values]
    return flag, [value.split() for value in values] if kind is kinds.NAMES else values


def _named(flag: str, value: Any) -> str:
    """Return a row's flag as its name shows it."""
    if isinstance(value, bool):
        flag, value = flag.removeprefix("no_"), "yes" if value != flag.startswith("no_") else "no"
    elif isinstance(value, list):
        value = ("x" if FLAGS[flag].kind is kinds.SIZE else " ").join(map(str, value))
    elif isinstance(value, str):
        value = Path(value).name.rpartition(".py:")[2]
    return f"{flag.replace('_', '-')}={value}"
