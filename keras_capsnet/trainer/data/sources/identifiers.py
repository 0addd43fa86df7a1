"""What may identify a sample's subject: each part of its path, and each unused column."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import mode

import numpy as np

from keras_capsnet.preprocessing.formats.text import PERSON
from keras_capsnet.trainer.data.manifest import OTHER_PREFIX, OTHER_ROW, Manifest
from keras_capsnet.trainer.data.sources.names import split_within, words

_YEAR = r"(?:19|20)\d\d"
_CLOCK = r"(?: at \d\d?|[\W_t][0-2]\d)[\W_h]?[0-5]\d[\W_m]?[0-5]\d(?:s?\d{3})?"
# A time of day is one part with its date. By itself, an hour would look like a subject's number.
_DATE = rf"{_YEAR}(?:[-_.]?[01]\d[-_.]?[0-3]\d{_CLOCK}|-\d\d-\d\d)(?!\d)"
# A year, or a number with its unit, as in 640px.
_MEASURE = re.compile(rf"{_YEAR}(?![^\W_])|\d+[^\W\d_]+(?![^\W_])")
_HASH = r"(?<![a-z\d])(?=[a-f]*\d)[a-f\d]{6,}(?:(?:-[a-f\d]{4}){3}-[a-f\d]{12})?(?![a-z\d])"
# A part is one of those, or a word and a number of which either may be missing.
_PART = re.compile(
    rf"(?P<date>{_DATE})|{_HASH}"
    rf"|(?P<person>{PERSON})[_ -]?(?:{_HASH}|[a-z]?\d+)"
    rf"|(?P<word>[^\W\d_]+)(?:[_ -]?(?!{_DATE})(?:{_HASH}|\d+))?"
    r"|\d+"
)
# Names that all have their digits in the same places hold no hashes, as in 03a01fa.
_PLAIN_PART = re.compile(_PART.pattern.replace(_HASH, "(?!)"))
# The same groups, for all that lies between two separators.
_CODE = re.compile(r"(?P<date>)(?P<person>)(?P<word>)[^\W_]+")
_WORD = re.compile(r"[^\W\d_]+")
_RUN = re.compile(r"[^\W\d_]+|\d+|.")
_ENDING = re.compile(r"(\.nii)?\.[a-z]\w*$")
_ID_HEADING = re.compile(r"u?u?id|no|nr|number|code")
_ID_CELL = re.compile(r"(?i)[^\W\d_].*\d.*|[a-f\d]{16,}")
_LABEL_HEADING = re.compile(r"(?i)label|class|categor")

_MOST_PREFIXES = 4

#: The depth of a part's folder, which is infinite for the file itself, its piece of that name
#: between separators, and its place in the piece.
Position = tuple[float, int, int]
Part = re.Match[str]


@dataclass(frozen=True, eq=False)
class Identifier:
    """A value for each sample, which is empty where a sample has none."""

    values: np.ndarray
    #: What it is called: "mouse" in mouse03, or a column's heading. It may be empty.
    word: str
    #: Whether the values are numbered, as ids are. Otherwise they are words or measurements.
    is_numbered: bool
    #: The column that holds it, if it is not in the paths.
    column: str = ""
    #: Otherwise, the flag `pattern` that would make it the group.
    pattern: str = ""
    #: Whether it names a folder.
    is_folder: bool = False
    #: Whether nothing that varies follows it in the paths, as with a counter.
    is_last: bool = False
    #: Whether nothing that varies comes before it in the paths.
    is_first: bool = False
    #: Whether its table lists the samples of each value together, as it does a subject's.
    is_in_blocks: bool = False
    #: Whether it may be a year or a size.
    is_measure: bool = False
    #: What was passed over at the start of each file's name, such as "Copy of ".
    prefixes: np.ndarray | str = ""

    @property
    def is_bare_number(self) -> bool:
        """Whether no word says what it numbers."""
        return self.is_numbered and not self.word

    @property
    def flag(self) -> str:
        """How a user says that it is the group."""
        return f"`group_column={self.column}`" if self.column else f"`pattern={self.pattern}`"

    def __str__(self) -> str:
        example = next(filter(None, self.values)).lstrip("_ -")
        if self.column:
            return f"the column {self.column!r}"
        return f"a {'folder' if self.is_folder else 'part of the name'} such as {example!r}"


def in_columns(manifest: Manifest) -> Iterator[Identifier]:
    """Yield the columns for which the source had no use, but for more labels."""
    for name in manifest.table:
        heading = name.removeprefix(OTHER_PREFIX)
        if heading == name or name == OTHER_ROW or _LABEL_HEADING.search(heading):
            continue
        cells = [str(cell).casefold() for cell in manifest[name]]
        said = words(heading)
        is_id = any(map(_ID_HEADING.fullmatch, said[-1:]))
        is_id |= all(map(_ID_CELL.fullmatch, filter(None, set(cells))))
        word = "".join(each for each in said if not _ID_HEADING.fullmatch(each))
        values = np.array(cells, object)
        listed = values[np.argsort(manifest[OTHER_ROW])] if OTHER_ROW in manifest.table else values
        is_in_blocks = np.sum(listed[1:] != listed[:-1]) < len(set(cells)) <= len(cells) / 2
        if any(cells):
            yield Identifier(values, word, is_id, heading, is_in_blocks=bool(is_in_blocks))


def in_paths(manifest: Manifest) -> Iterator[Identifier]:
    """Yield each place in the paths whose text varies, from left to right."""
    files = [name.rpartition("/")[2] for name in manifest["name"]]
    shapes = {re.sub(r"\d", "0", re.sub(r"[^\W\d_]", "a", file)) for file in files}
    # A word that every file has takes no place, so that UID_H3_1 lines up with UID_3_1.
    fixed = set.intersection(*(set(_WORD.findall(file.casefold())) for file in files))
    parts_of = partial(_parts, form=_PART if len(shapes) > 1 else _PLAIN_PART, fixed=fixed)
    prefixes = _prefixes(files)
    paths = _with_whole_codes(list(map(parts_of, manifest["name"], manifest["label"], prefixes)))
    is_trained = manifest["given"] == "train"
    # A test split may be named in a way of its own, so that its places mean something else.
    forms = {frozenset(path) for path, trains in zip(paths, is_trained, strict=True) if trains}
    places: dict[Position, dict[int, Part]] = defaultdict(dict)
    people: dict[int, Part] = {}
    for row, path in enumerate(paths):
        for place, part in path.items():
            if part["person"]:
                people.setdefault(row, part)
            if not forms or frozenset(path) in forms:
                places[place][row] = part

    def spread(texts: dict[int, str]) -> np.ndarray:
        return np.array([texts.get(row, "") for row in range(len(paths))], object)

    if people:  # Such a part means the same wherever it stands.
        word = mode(part["person"] for part in people.values())
        yield Identifier(spread({row: part[0] for row, part in people.items()}), word, True)
    varied = [place for place in sorted(places) if len({x[0] for x in places[place].values()}) > 1]
    last = {row: place for place in varied for row in places[place]}
    first = {row: place for place in reversed(varied) for row in places[place]}
    run_on = {x[:2] for x in varied if x[2] and len({y["word"] for y in places[x].values()}) > 1}
    for place in varied:
        parts = places[place]
        is_folder = place[0] < np.inf
        is_last = not is_folder and sum(last[row] == place for row in parts) > len(parts) / 2
        is_first = sum(first[row] == place for row in parts) > len(parts) / 2
        called = {row: x["person"] or x["word"] or "" for row, x in parts.items()}
        is_numbered = sum(called[row] != x[0] for row, x in parts.items()) > len(parts) / 2
        row = next(iter(parts))
        pattern = partial(_pattern, paths[row], place, varied, run_on, manifest["label"][row])
        numbers = {row: x[0].removeprefix(called[row]) for row, x in parts.items()}
        words_vary = len(set(called.values())) > 1
        here = partial(Identifier, is_folder=is_folder, is_first=is_first, prefixes=prefixes)
        if words_vary:  # As in alice_01 and bob_01.
            ends = is_last and not is_numbered
            yield here(spread(called), "", False, pattern=pattern(0), is_last=ends)
        if not is_numbered or len(set(numbers.values())) == 1:
            continue
        word = "date" if any(x["date"] for x in parts.values()) else mode(called.values())
        values = spread({row: part[0] for row, part in parts.items()})
        if days := _days_of_one_class(parts, manifest["label"]):
            yield here(spread(days), "date", True, pattern=pattern(0))
        is_measure = _are_measures(parts.values())
        yield here(values, word, True, pattern=pattern(-1), is_last=is_last, is_measure=is_measure)
        if words_vary:  # As in left_4013 and right_4013.
            yield here(spread(numbers), "", True, pattern=pattern(-1), is_last=is_last)


def _days_of_one_class(parts: dict[int, Part], labels: np.ndarray) -> dict[int, str]:
    """Return the day of each moment, if a model could tell the class by the day."""
    days = {row: re.sub(r"\D", "", x[0])[:8] for row, x in parts.items() if x["date"]}
    pairs = {(day, labels[row]) for row, day in days.items()}
    has_times = any(len(parts[row][0]) > len("2020-01-01") for row in days)
    return days if has_times and len(pairs) == len(dict(pairs)) else {}


def _are_measures(parts: Iterable[Part]) -> bool:
    """Return whether all parts are years, or numbers with the same unit."""
    found = (_MEASURE.match(part.string, part.start()) for part in parts)
    units = {match and match[0].lstrip("0123456789") for match in found}
    return len(units) == 1 and None not in units


def _prefixes(files: Sequence[str]) -> np.ndarray:
    """Return what stands before a name of the form that many other files have, as "Copy of " may.

    Many different prefixes may be subjects, so then there are none.
    """
    stems = [_ENDING.sub("", file.casefold()) for file in files]
    forms = [re.sub(r"\d+", "0", stem) for stem in stems]
    usual = [x for x, n in Counter(forms).items() if n > len(files) / 10 and x.count("0") > 1]
    # A usual form may itself be another one behind a prefix.
    usual = [x for x in usual if not any(re.search(rf"[\W_]{re.escape(y)}$", x) for y in usual)]
    names = "|".join(re.escape(form).replace("0", r"\d+") for form in usual) or "(?!)"
    prefixed = re.compile(rf"([^\W\d_].*?[\W_])??(?:{names})")
    found = [(match and match[1]) or "" for match in map(prefixed.fullmatch, stems)]
    return np.array(found if len(set(found)) <= _MOST_PREFIXES else [""] * len(files), object)


def _with_whole_codes(paths: list[dict[Position, Part]]) -> list[dict[Position, Part]]:
    """Pieces such as A0SK and 3C mix letters and digits freely, so their parts mean nothing."""
    counts = Counter(place for path in paths for place in path)
    codes = {x[:2] for x in counts if x[2] and counts[x] < counts[(*x[:2], 0)]}
    for path in paths if codes else ():
        for place in [each for each in path if each[:2] in codes]:
            part = path.pop(place)
            if not place[2]:
                path[place] = part if not part[0].isalnum() or part["person"] else _code_at(part)
    return paths


def _code_at(part: Part) -> Part:
    return _CODE.match(part.string, part.start()) or part


def _pattern(
    path: dict[Position, Part],
    chosen: Position,
    varied: Sequence[Position],
    run_on: Collection[tuple[float, int]],
    label: Sequence[str],
    piece: int,
) -> str:
    """Return a path with {group} for a `piece` of the `chosen` part, and stars for what varies.

    Parts that `run_on`, as in 03a01Wb, have no fixed text between them, so each gets a field.
    """
    text = path[chosen].string
    for place in reversed([each for each in varied if each in path]):
        part = path[place]
        pieces = ["*" if x.isalnum() else x for x in re.split(r"([\W_])", part[0])]
        # Without a separator in front, only its word tells where a part begins.
        word = part["word"] if text[: part.start()][-1:].isalnum() else None
        if place[:2] in run_on:
            field = "{}" if place[:2] == chosen[:2] else "*"
            pieces = [field if x.isalnum() else x for x in _RUN.findall(part[0])]
            word = None
        if place == chosen:
            pieces[piece] = "{group}"
        text = text[: part.start()] + (word or "") + "".join(pieces) + text[part.end() :]
    *folders, file = re.sub(r"\*+", "*", text).split("/")
    classes = set(map(str.casefold, label))
    return "/".join([*("*" if x in classes or split_within(x) else x for x in folders), file])


def names_within(path: str) -> set[str]:
    """Return each part of a path that may be a group's name. A short or a last number is none."""
    parts = list(_parts(path, ()).values())
    numbers = {part[0] for part in parts[:-1] if len(part[0]) > 2}
    worded = {text for part in parts for text in (part[0], part["word"]) if text}
    return numbers | {text for text in worded if not text.isdecimal()}


def _parts(
    name: str,
    label: Sequence[str],
    prefix: str = "",
    form: re.Pattern[str] = _PART,
    fixed: Collection[str] = (),
) -> dict[Position, Part]:
    """Return a path's parts, but for its class, its split, its prefix, ending and `fixed` words."""
    path = name.casefold()
    classes = {each.casefold() for each in label}
    *folders, file = re.finditer("[^/]+", _ENDING.sub("", path) or path)
    kept = [x for x in folders if x[0] not in classes and not split_within(x[0])]
    said = {word for each in classes for word in _WORD.findall(each)}
    found = {}
    for depth, one in (*enumerate(kept), (np.inf, file)):
        piece, place, end = 0, 0, -1
        start = one.start() + (len(prefix) if one is file else 0)
        for part in form.finditer(path, start, one.end()):
            if part[0] not in said and (part[0] not in fixed or part.start() == end):
                piece, place = (piece, place + 1) if part.start() == end else (piece + 1, 0)
                found[depth, piece, place] = part
                end = part.end()
    return found
