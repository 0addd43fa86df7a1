"""Which columns of a recording are its channels, and what its clock says.

A column that only rises is a clock or a counter, and one that never changes describes the whole
recording. Names only break ties.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from keras_capsnet.errors import some
from keras_capsnet.preprocessing.formats.text import GROUP
from keras_capsnet.preprocessing.formats.values import Values, Wanted

#: Numbers or text, by their headings.
Columns = Mapping[str, np.ndarray]

#: What a column without a heading is called, before its number.
NO_HEADING = "column "

LABEL = re.compile(r"(?i)label|class|target|activity|fault|gesture")
TIME = re.compile(r"(?i)time|date|stamp|elapsed|^ts?$")

#: The seconds in each unit of time.
SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "µs", "μs", "usec", "micros", "microseconds"), 1e-6),
    **dict.fromkeys(("ns", "nanos", "nanoseconds"), 1e-9),
    **dict.fromkeys(("min", "minutes"), 60.0),
    **dict.fromkeys(("h", "hours"), 3600.0),
}

# Up to this many steps that a clock skips are missing values. More are a gap.
_MOST_SKIPPED = 10

# The headings that release 0.3 never read, and those that it took for a clock if they came first.
_UNREAD_IN_0_3 = re.compile(
    r"(elapsed)?time.*|date.*|sec(onds)?|index|idx|sample|step|unnamed.*"
    r"|(label|class|target|activity|fault|gesture)s?(id|name)?"
)
_CLOCK_IN_0_3 = re.compile(r"t|ts|tms|ms|s|frame|epoch")


class Clock(NamedTuple):
    #: The step of each row. Those that the clock skips have none.
    places: np.ndarray
    #: Fields of `Values`.
    facts: dict


def key_of(name: str) -> str:
    """Return a heading without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name).casefold()


def role_of(name: str, x: np.ndarray) -> str:
    """Return "sensor", "rising" or "other"."""
    if x.dtype.kind != "f":
        return "other"
    steps = np.diff(x[np.isfinite(x)])
    is_id = LABEL.search(name) or GROUP.fullmatch(key_of(name))
    if not steps.any() or (is_id and is_stepwise(x)):
        return "other"
    # A counter may start again, and a logger may write a few rows out of order.
    mostly_rises = np.mean(steps >= 0 if TIME.search(name) else steps > 0) > 0.95
    return "rising" if mostly_rises or steps.min() >= 0 else "sensor"


def is_stepwise(x: np.ndarray, run: int = 10) -> bool:
    """Return whether a column holds text or whole numbers, in runs of that many rows or more."""
    are_whole = x.dtype.kind != "f" or not np.nansum(x % 1)
    return bool(are_whole and np.count_nonzero(np.diff(pd.factorize(x)[0])) < len(x) / run)


def recording_of(columns: Columns, wanted: Wanted) -> Values:
    """Return the channels among some columns, as (steps, channels)."""
    roles = {name: role_of(name, x) for name, x in columns.items()}
    numeric = [name for name, x in columns.items() if x.dtype.kind == "f"]
    sensors = [name for name in numeric if roles[name] == "sensor"]
    sensors = sensors or [name for name in numeric if not TIME.search(name)][-1:] or numeric
    if wanted.reads_as_0_3:
        sensors = _channels_in_0_3(columns, numeric)
    read = matched(wanted.names, numeric, sensors)
    x = np.column_stack([columns[name] for name in read])
    others = {name: own for name, own in columns.items() if name not in read}
    clock = clock_among({} if wanted.reads_as_0_3 else others, len(x))
    array = np.full((clock.places[-1] + 1, len(read)), np.nan, "float32")
    array[clock.places] = x
    constants = {
        name: "".join(map(cell_of, found))
        for name, own in columns.items()
        if len(found := pd.Series(own).dropna().unique()) <= 1
    }
    names = wanted.names or tuple(read)
    return Values(array, names=names, roles=roles, constants=constants, **clock.facts)


def cell_of(value: object) -> str:
    """Return a column's value as text. A whole number has no point."""
    return str(value).removesuffix(".0")


def matched(wanted: Sequence[str], found: Sequence[str], usual: Sequence[str]) -> Sequence[str]:
    """Return which of the names `found` are the `wanted` ones, in that order.

    The `usual` ones stand in where there are no headings to compare, or just one channel.
    """
    is_unnamed = any(name.startswith(NO_HEADING) for name in (*wanted, *usual))
    if not wanted or (is_unnamed and len(usual) == len(wanted)):
        return usual
    by_key = {key_of(name): name for name in found}
    lacking = [name for name in wanted if key_of(name) not in by_key]
    if not lacking:
        return [name if name in found else by_key[key_of(name)] for name in wanted]
    if len(wanted) == len(usual) == 1:
        return usual
    raise ValueError(f"it lacks the channel {some(lacking)}. It has {some(found)}")


def clock_among(columns: Columns, rows: int) -> Clock:
    """Return what the best clock among some columns says: one of a known unit, and the finest."""
    clocks = [clock for name, x in columns.items() if (clock := _as_clock(name, x))]
    if not clocks:
        return Clock(np.arange(rows), {})
    times, unit = max(clocks, key=lambda clock: (clock[1] > 0, np.count_nonzero(np.diff(clock[0]))))
    steps = np.diff(times)
    usual = np.quantile(steps[steps > 0], 0.95, method="lower")
    is_gap = np.abs(steps) > _MOST_SKIPPED * usual
    counts = np.ones(len(steps), int)
    if _is_regular(steps):
        counts[~is_gap] = np.maximum(steps[~is_gap] / np.median(steps) + 0.25, 1)
    places = np.append(0, counts.cumsum())
    step = steps[~is_gap].sum() / counts[~is_gap].sum()
    error = np.std((steps / counts)[~is_gap]) / step / np.sqrt(len(steps))
    facts = {"spacing": (step * unit,)} if unit else {"tick": step}
    gaps = tuple(places[1:][is_gap].tolist())
    return Clock(places, {**facts, "tolerance": np.clip(5 * error, 0.01, 0.1), "gaps": gaps})


def _as_clock(name: str, x: np.ndarray) -> tuple[np.ndarray, float] | None:
    """Return a column's times and the seconds in their unit, or 0. Not all that rises is time."""
    if x.dtype.kind != "f":
        name, x = "time (s)", _seconds_in(pd.Series(x, dtype="string"))
    if role_of(name, x) != "rising":
        return None
    known = np.flatnonzero(np.isfinite(x))
    times = np.interp(np.arange(len(x)), known, x[known])
    last_word = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]", " ", name).lower().split()[-1:]
    if unit := SECONDS.get("".join(last_word)):
        return times, unit
    # Counted from 1970, it is a year from 2004 to 2049. An uptime that large has longer steps.
    for unit in (1, 1e-3, 1e-6, 1e-9):
        if 1.1e9 < times[0] * unit < 2.5e9 and np.median(np.diff(times)) * unit < 1000:
            return times, unit
    if TIME.search(name) or (name == f"{NO_HEADING}1" and _is_regular(np.diff(times))):
        return times, float(0 < np.median(np.diff(times)) < 1 and not name.endswith((")", "]")))
    return None


def _is_regular(steps: np.ndarray) -> bool:
    usual = np.median(steps)
    return bool(np.mean(np.abs(steps - usual) < usual / 2) > 0.9)


def _seconds_in(cells: pd.Series) -> np.ndarray:
    """Read ISO dates, or else times of day. Other text is NaN."""
    dates = pd.to_datetime(cells, errors="coerce", format="ISO8601", utc=True)
    if dates.notna().mean() > 0.5:
        return np.asarray((dates - dates.min()).dt.total_seconds(), float)
    parts = cells.str.replace(",", ".").str.extract(r"(\d+):(\d+):(\d+\.?\d*)")
    seconds = parts.astype("Float64").to_numpy(float, na_value=np.nan) @ [3600, 60, 1]
    is_known = np.isfinite(seconds)
    seconds[is_known] = np.unwrap(seconds[is_known], period=86_400)
    return np.asarray(seconds)


def _channels_in_0_3(columns: Columns, numeric: Sequence[str]) -> list[str]:
    is_headed = not all(name.startswith(NO_HEADING) for name in columns)
    unread = (_UNREAD_IN_0_3, GROUP)
    names = [name for name in numeric if not any(x.fullmatch(key_of(name)) for x in unread)]
    names = [name for name in names if not (is_headed and name.startswith(NO_HEADING))]
    if len(names) < 2:
        return names or list(numeric)
    first = columns[names[0]]
    steps = np.diff(first[np.isfinite(first)])
    if _CLOCK_IN_0_3.fullmatch(key_of(names[0])):
        return names[int(steps.min() >= 0 and steps.any()) :]
    return names[int(steps.min() > 0 and np.median(steps) < 1.1 * steps.min()) :]
