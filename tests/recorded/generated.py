"""Small data sets whose values are the same everywhere.

Stored runs and recorded results rest on these values: add functions, but change none.
`RandomState` is used because NumPy keeps its numbers the same between releases.
"""

import nibabel
import numpy as np
import scipy.io
import tifffile
from PIL import Image
from scipy.io import wavfile


def noise(*shape, seed=0):
    """Return whole numbers from 0 to 199."""
    return np.random.RandomState(seed).randint(200, size=shape).astype("uint8")


def samples(count, *shape):
    """Return samples of three classes in turn, each with a bright third, and their labels."""
    x, y = noise(count, *shape), np.arange(count) % 3
    third = shape[0] // 3
    for sample, label in zip(x, y, strict=True):
        sample[label * third : (label + 1) * third] += 55
    return x, y


def measurements(count, *shape):
    """Return `samples` with values that no image has."""
    x, y = samples(count, *shape)
    return x.astype("float32") * 2.5 - 300, y


def cases(count, *shape, classes=3):
    """Return inputs and their masks. Each mask has boxes of only some of the classes."""
    rng = np.random.RandomState(1)
    masks = np.zeros((count, *shape), "uint8")
    for number, mask in enumerate(masks):
        for label in range(1, classes):
            corner = rng.randint(np.array(shape) - 4)
            if (number + label) % (label + 2):
                mask[tuple(slice(start, start + 4) for start in corner)] = label
    return noise(count, *shape) // 2 + masks * np.uint8(150 // classes), masks


def save(path, values):
    """Write one sample in the format that the file's ending names."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".csv":
        np.savetxt(path, values, "%g", ",")
    elif path.suffix == ".npy":
        np.save(path, values)
    elif path.suffix == ".wav":
        wavfile.write(path, 8000, values.astype("int16"))
    elif path.suffix == ".mat":
        scipy.io.savemat(path, {path.stem.replace("-", "_"): values})
    elif path.suffix == ".tif":
        tifffile.imwrite(path, values, photometric="minisblack", planarconfig="contig")
    elif ".nii" in path.suffixes:
        nibabel.save(nibabel.Nifti1Image(values, np.eye(4)), path)
    else:
        Image.fromarray(values).save(path)


def _fields(number):
    """What a name or a line may hold. Each group has two samples of one class."""
    return {
        "n": number,
        "label": "abc"[number % 3],
        "group": number // 6 * 3 + number % 3,
        "half": number // 3 % 2,
        "subject": number // 6,
        "split": "test" if number // 6 % 3 == 1 else "train",
    }


def files(root, pattern, x):
    """Write a file for each sample, at a path such as "{label}/{n}.png"."""
    for number, values in enumerate(x):
        save(root / pattern.format(**_fields(number)), values)
    return root


def table(path, header, line, count):
    """Write a table with a line such as "{n}.png,{label}" for each sample."""
    return text(path, [header, *(line.format(**_fields(number)) for number in range(count))])


def text(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(f"{line}\n" for line in lines if line).encode())
    return path


def joined(values, separator=","):
    return separator.join(f"{value:g}" for value in np.ravel(values))


def npz(root, **arrays):
    root.mkdir(parents=True, exist_ok=True)
    np.savez(root / "data.npz", **arrays)
    return root / "data.npz"


def class_folders(root, count=30, side=12):
    return files(root, "{label}/{n}.bmp", samples(count, side, side)[0])


def grouped_folders(root, count=36, side=12):
    class_folders(root, count, side)
    table(root / "groups.csv", "file,patient_id", "{label}/{n}.bmp,P{group}", count)
    return root


def several_labels(root):
    files(root, "{n}.png", samples(30, 12, 12)[0])
    return table(root / "labels.csv", "file,labels", "{n}.png,{label};half{half}", 30)


def masks(root, inputs="images/{n}.png", outlines="masks/{n}.png", shape=(16, 16), classes=3):
    x, y = cases(12, *shape, classes=classes)
    files(root, outlines, y)
    return files(root, inputs, x)


def recordings(root, pattern="{label}/{n}.csv", count=3, steps=240):
    return files(root, pattern, measurements(count, steps, 2)[0])


def signal_table(root):
    x, y = measurements(30, 24)
    header = "label," + ",".join(f"t{step}" for step in range(24))
    rows = [f"{'abc'[label]},{joined(values)}" for values, label in zip(x, y, strict=True)]
    return text(root / "signals.csv", [header, *rows])


def scene_values():
    """Return the bands and the labels of a scene with two fields and an unlabelled road."""
    labels = np.ones((24, 24), "uint8")
    labels[:, 12:] = 2
    labels[10:12] = 0
    return noise(24, 24, 6).astype("float32") * 10 + labels[..., None] * np.float32(500), labels


def scene(root, ending=".mat"):
    bands, labels = scene_values()
    save(root / f"scene{ending}", bands)
    save(root / f"scene_gt{ending}", labels)
    return root
