"""Progress bars, on standard error."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(title: str, total: int, unit: str, initial: int = 0) -> Any:
    """Return a bar that clears itself when closed. In a log file it is drawn less often."""
    pause = 0.2 if sys.stderr.isatty() else 10
    return tqdm(
        desc=title,
        total=total,
        unit=unit,
        initial=initial,
        leave=False,
        mininterval=pause,
        delay=pause,
    )
