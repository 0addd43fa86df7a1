"""The error for what a user can put right."""

from collections.abc import Collection, Iterable


class UserError(ValueError):
    """A problem with the user's files or settings. The command line prints it and exits with 2."""


class NotExportable(UserError):
    """The model holds something that an export's runtime cannot run."""


def some(items: Iterable[object], limit: int = 10, separator: str = ", ") -> str:
    """List the first items for a message, and count the rest."""
    texts = [str(item) for item in items]
    rest = [f"and {len(texts) - limit:,} more"] if len(texts) > limit else []
    return separator.join(texts[:limit] + rest)


def refuse_unusable(problems: Collection[str], remedy: str = "") -> None:
    """Raise for the files that could not be used, if there are any. Each problem names its own."""
    if problems:
        listed = some(sorted(problems), 20, "\n  ")
        raise UserError(f"These files cannot be read:\n  {listed}\n{remedy}".rstrip())


def refuse_unless_skipped(problems: Collection[str], may_skip: bool) -> None:
    """Raise for a data set's unusable samples, unless they may be left out."""
    if not may_skip:
        refuse_unusable(problems, "Add or mend them, or leave them out with `skip_unreadable`.")
