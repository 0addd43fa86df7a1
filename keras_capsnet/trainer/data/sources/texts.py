"""Texts and sequences: in FASTA files, in a table's column, or each in a file of its own."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from keras_capsnet.errors import UserError, some
from keras_capsnet.models.contract import InputContract
from keras_capsnet.preprocessing.formats.arrays import READERS, TEXT
from keras_capsnet.preprocessing.formats.fasta import is_fasta, records_in
from keras_capsnet.preprocessing.formats.images import IMAGE_ENDINGS, ending_of, has_ending
from keras_capsnet.preprocessing.formats.text import text_of
from keras_capsnet.recipe.parts import DataRecipe
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.data.sources.names import SPLIT_NAMES, Unclear, split_named, split_within
from keras_capsnet.trainer.data.sources.place import Place, WrongRow, stem_of, walk
from keras_capsnet.trainer.data.sources.rows import manifest_of_rows
from keras_capsnet.trainer.data.sources.tables.search import (
    ENDINGS,
    find_table,
    finder_in,
    labelled_by_split,
    part_named,
    table_files,
)
from keras_capsnet.trainer.data.sources.tables.table import require_labels, roles_in
from keras_capsnet.trainer.data.sources.tables.writing import TextTable, text_table
from keras_capsnet.trainer.data.sources.unused import with_unused
from keras_capsnet.utils.text import clean_name

# The endings of files that hold samples, and no writing.
_VALUES = READERS.keys() - set(TEXT)
_SPLIT_WORD = re.compile(rf"(?i)(^|[\W_]+)({'|'.join(SPLIT_NAMES)})([\W_]?(set|data))?(?![^\W_])")


def read(place: Place) -> Manifest | None:
    """Read FASTA files or tables of texts, unless they lie among samples of another kind."""
    if place.flags.kind not in ("", "text", "sequence") or place.endings:
        return None
    files = []
    for path in walk(place.path) if place.path.is_dir() else [place.path]:
        if ending_of(path) in IMAGE_ENDINGS or ending_of(path) in _VALUES:
            if not place.flags.kind:
                return None
        elif is_fasta(path):
            files.append(path)
    return _of_tables(place) or (_of_fasta(place, files) if files else None)


def _of_fasta(place: Place, files: list[Path]) -> Manifest:
    """A file's class is its folder, or else its name. Either may mention a split too."""
    if len(files) == 1:
        raise Unclear(
            f"{files[0]} is one FASTA file. Save a file for each class, and give their folder. Or "
            "make a table with a column of sequences and one of labels."
        )
    paths = [(*path.parent.parts, stem_of(path)) for path in files]
    shared = next((i for i, own in enumerate(zip(*paths, strict=False)) if len(set(own)) > 1), -1)
    blocks = []
    for path, parts in zip(files, (each[shared:] for each in paths), strict=True):
        names = [_SPLIT_WORD.sub("", x).strip("_-. ") for x in parts if not split_named(x)]
        if not names:
            raise Unclear(f"{path} names a split and no class. Save a FASTA file for each class.")
        records = records_in(path)
        file = place.name_of(path)
        place.cache[path, ""] = {line: letters for line, (_, letters) in records.items()}
        block = {"file": file, "row": list(records), "label": (clean_name(names[0]),)}
        block["given"] = next(filter(None, map(split_within, parts)), "train")
        block["name"] = [f"{file}:{line} {name}".strip() for line, (name, _) in records.items()]
        blocks.append({**block, "kind": "sequence", "format": "fasta"})
    layout = f"the FASTA files {some(map(place.name_of, files), 4)}"
    return with_unused(manifest_of_rows(place, blocks), place, [layout], files)


def _of_tables(place: Place) -> Manifest | None:
    tables = _tables(place)
    if not tables or (not place.flags.kind and _lists_samples(tables[0])):
        return None
    try:
        return _manifest_of(place, labelled_by_split(tables, finder_in(place, place.root)))
    except UserError as error:
        raise WrongRow(str(error)) from None


def _manifest_of(place: Place, tables: list[TextTable]) -> Manifest:
    blocks = []
    for table in tables:
        table.require_one_text()
        file = place.name_of(table.path)
        numbers = " ".join(str(column + 1) for column in table.values)
        place.cache[table.path, numbers] = table.texts(table.values)
        rows = table.rows().to_dict("list")
        block = {**rows, **table.other_columns(), "file": file, "text_columns": numbers}
        block["name"] = [f"{file}:{line}" for line in rows["row"]]
        block["columns"] = ";".join(tables[0].headings[column] for column in tables[0].values)
        blocks.append({**block, "kind": tables[0].kind, "format": "text"})
    manifest = manifest_of_rows(place, blocks)
    require_labels(manifest, place, manifest["row"].tolist())
    return with_unused(manifest, place, tables, [x.path for x in tables], roles_in(tables))


def _tables(place: Place) -> list[TextTable]:
    """Return the table that the user has named, or else those of the first folder that has any."""
    if place.path.is_file():
        is_table = place.path.suffix.lower() in ENDINGS and not is_fasta(place.path)
        return list(filter(None, [text_table(place, place.path)] if is_table else []))
    for folder in place.nest if place.flags.file_column != "none" else ():
        tables = []
        for path in table_files(folder):
            if has_ending(path, ENDINGS) and (table := text_table(place, path)):
                tables.append(replace(table, split=part_named(path, folder)))
        if tables:
            return tables
    return []


def _lists_samples(table: TextTable) -> bool:
    """Return whether the text is only a note, beside the name of a file or a signal's values."""
    flags = replace(table.place.flags, kind="signal")
    for endings in ((), _VALUES, TEXT):
        place = replace(table.place, endings=endings, flags=flags)
        with suppress(UserError):
            if find_table(table.path, finder_in(place, table.path.parent)):
                return True
    return False


def stored_texts(manifest: Manifest) -> list[str | UserError]:
    """Return each sample's text, or why it cannot be read. Each file is read once."""
    columns = manifest.samples.get("text_columns", [""] * len(manifest))
    found: list[str | UserError] = []
    paths = {file: manifest.root / file for file in set(manifest["file"])}
    for file, row, numbers in zip(manifest["file"], manifest["row"], columns, strict=True):
        key = (paths[file], numbers)
        try:
            if key not in manifest.cache:
                manifest.cache[key] = _texts_by_row(*key, manifest.shared("kind"), row < 0)
            found.append(manifest.cache[key][row])
        except KeyError:
            found.append(UserError(f"{paths[file]} has no sample on line {row}"))
        except (UserError, OSError) as error:
            found.append(UserError(str(error)))
    return found


def _texts_by_row(path: Path, numbers: str, kind: str, is_whole: bool) -> Mapping[int, str]:
    if is_whole:
        return {-1: text_of(path)}
    if not numbers:
        return {line: letters for line, (_, letters) in records_in(path).items()}
    table = text_table(Place(path, DataRecipe(kind=kind, columns=numbers.split())), path)
    return table.texts(table.values) if table else {}


def new_texts(path: Path, contract: InputContract) -> list[tuple[str, str]]:
    """Return the name and the text of each sample in a new file.

    A .txt is one text if the model was trained on whole files. Otherwise each of its lines is one.
    """
    if is_fasta(path):
        return [
            (f"{path}:{line} {name}".strip(), x) for line, (name, x) in records_in(path).items()
        ]
    if ending_of(path) == ".txt":
        text = text_of(path)
        if contract.kind == "text" and not contract.channel_names:
            return [(str(path), text)]
        found = {line: x for line, x in enumerate(text.split("\n"), 1) if x.strip()}
    elif ending_of(path) in ENDINGS:
        found = _new_rows(path, contract)
    else:
        raise UserError(f"{path} is no .txt, table or FASTA file")
    if not found:
        raise UserError(f"{path} is empty")
    return [(f"{path}:{line}", text) for line, text in found.items()]


def _new_rows(path: Path, contract: InputContract) -> dict[int, str]:
    for columns in (contract.channel_names, ()):
        flags = DataRecipe(kind=contract.kind, columns=columns)
        with suppress(Unclear):
            if table := text_table(Place(path, flags), path, fewest_columns=1):
                table.require_one_text()
                return table.texts(table.values)
    wanted = some(map(repr, contract.channel_names)) or "for the text, and no second one"
    raise UserError(f"{path} needs a column {wanted}")
