"""The error for what a user can put right."""

from collections.abc import Iterable


class UserError(ValueError):
    """A problem with the user's files or settings. The command line prints it and exits with 2."""


class NotExportable(UserError):
    """The model holds something that an export's runtime cannot run."""


def some(items: Iterable[object], limit: int = 10, separator: str = ", ") -> str:
    """List the first items for a message, and count the rest."""
    texts = [str(item) for item in items]
    rest = [f"and {len(texts) - limit:,} more"] if len(texts) > limit else []
    return separator.join(texts[:limit] + rest)
