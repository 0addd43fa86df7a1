"""FASTA files, and telling sequences of letters from prose."""

import gzip
import re
from pathlib import Path

from keras_capsnet.errors import UserError
from keras_capsnet.preprocessing.formats.images import ending_of
from keras_capsnet.preprocessing.formats.text import MAX_TABLE_BYTES, text_of

FASTA = (".fa", ".fasta", ".fas", ".fna", ".ffn", ".faa")
#: The letters of DNA and RNA, and those of proteins.
BASES, AMINO_ACIDS = "ACGT", "ACDEFGHIKLMNPQRSTVWY"

_SEQUENCE = re.compile(r"[A-Z*.-]{8,}|[a-z*.-]{20,}|(?i:[ACGTUN-]{6,})")


def is_sequence(text: str) -> bool:
    """Return whether a text is one run of letters, on one line or on several."""
    return bool(_SEQUENCE.fullmatch("".join(text.strip().splitlines())))


def is_fasta(path: Path) -> bool:
    """A .txt is one if it begins with a name and a sequence. A quoted letter begins with > too."""
    if ending_of(path) != ".txt":
        return ending_of(path) in FASTA
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = file.read(4096).strip().splitlines()
    return len(lines) > 1 and lines[0].startswith(">") and is_sequence(lines[1])


def records_in(path: Path) -> dict[int, tuple[str, str]]:
    """Return each record's name and sequence, by its first line."""
    records: dict[int, tuple[str, list[str]]] = {}
    lines: list[str] | None = None
    for number, line in enumerate(map(str.strip, _text_of(path).splitlines()), 1):
        if line.startswith(">"):
            lines = []
            records[number] = ([*line[1:].split(), ""][0], lines)
        elif line and not line.startswith(";"):
            if lines is None:
                raise UserError(f"{path}, line {number}: a FASTA record begins with >NAME.")
            lines.append(re.sub(r"[\s\d]", "", line))
    for number, (name, lines) in records.items():
        if not any(lines):
            raise UserError(f"{path}, line {number}: the record {name!r} has no sequence.")
    if not records:
        raise UserError(f"{path} has no FASTA records.")
    return {number: (name, "".join(lines)) for number, (name, lines) in records.items()}


def _text_of(path: Path) -> str:
    if path.suffix.lower() != ".gz":
        return text_of(path)
    try:
        with gzip.open(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_TABLE_BYTES + 1)
    except (OSError, EOFError) as error:
        raise UserError(f"{path} is damaged: {error}") from None
    if len(text) > MAX_TABLE_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_TABLE_BYTES:,} letters.")
    return text
