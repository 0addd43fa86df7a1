"""Results that are kept in a JSON file, with a line for each.

To record again, after a change that is meant or for a new case, run those tests with
`KERAS_CAPSNET_RECORD=1` and without `-n`, and read the difference before you commit it.
"""

import json
import os
from pathlib import Path


def recorded(file, name, found):
    """Return what `file` holds under `name`. When recording, first store `found` there."""
    path = Path(__file__).with_name(file)
    records = json.loads(path.read_bytes())
    if os.environ.get("KERAS_CAPSNET_RECORD"):
        records[name] = found
        lines = [
            f"{json.dumps(key)}:{json.dumps(records[key], separators=(',', ':'))}"
            for key in sorted(records)
        ]
        path.write_bytes(("{\n" + ",\n".join(lines) + "\n}\n").encode())
    return records[name]
