"""Data sets whose bytes are the same everywhere, on which release 0.2 drew the splits of tests."""

import numpy as np
from PIL import Image


def write(root):
    """Write the data, and return the path and the flags of each old run, by name."""
    rng, rows = np.random.RandomState(0), []
    x, y = rng.randint(256, size=(36, 6, 6)).astype("uint8"), np.arange(36) % 2
    x[24:] = x[:12]
    for number, (pixels, label) in enumerate(zip(x, y, strict=True)):
        rows.append(f"{'ab'[label]}/{number}.bmp,{'ab'[label]},P{number // 3},{number > 29}")
        for folder in ("plain", "listed"):
            (root / folder / "ab"[label]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(root / folder / f"{'ab'[label]}/{number}.bmp")
    (root / "listed/test.txt").write_text("a/0.bmp\nb/1.bmp\n")
    for heading in ("group", "patient_id"):
        (root / f"{heading}.csv").write_text(
            f"file,label,{heading}\n" + "".join(f"plain/{r.rpartition(',')[0]}\n" for r in rows)
        )
    (root / "valid.csv").write_text("file,label,x,is_valid\nplain/" + "\nplain/".join(rows))
    np.savez(root / "deep.npz", x=x * np.uint16(16), y=y)
    np.savez(root / "eval.npz", x_train=x / 255, y_train=y, x_eval=x[:4] / 255, y_eval=y[:4])
    return {
        "copies": (root / "plain", {}),
        "folds": (root / "plain", {"folds": 2}),
        "an ignored list": (root / "listed", {}),
        "groups": (root / "group.csv", {"split_seed": 3}),
        "unnoticed groups": (root / "patient_id.csv", {}),
        "is_valid": (root / "valid.csv", {"split_column": "is_valid"}),
        "12 bits": (root / "deep.npz", {"validation_split": 0.0}),
        "ignored arrays": (root / "eval.npz", {}),
    }
