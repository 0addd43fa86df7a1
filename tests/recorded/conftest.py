"""The recorded readings include the layouts of tests/data."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "data"))
