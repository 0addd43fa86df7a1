"""Formats that are not read. They get a message with their name, and are never taken for others."""

import re
from dataclasses import replace
from pathlib import Path

from keras_capsnet.errors import UserError
from keras_capsnet.preprocessing.formats.images import IMAGE_ENDINGS, ending_of
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.data.sources.names import hold_no_classes
from keras_capsnet.trainer.data.sources.place import walk

_TO_NIFTI = "Convert them to NIfTI: SimpleITK.WriteImage(SimpleITK.ReadImage(file), 'a.nii.gz')."
_TO_MASKS = (
    "To segment, convert them to a .png mask for each image, with {}, and name that folder with "
    "`masks`. To classify, list each image's class in a CSV file of file and label."
)

# A class, and then places as shares of the image's sides. A short signal may look the same.
_YOLO = rb"\.txt\n\d+( +[01](\.\d+(e-\d+)?)?){4}"

# By a pattern for a file's ending, a line break and the start of its content: a name and a remedy.
_FORMATS = {
    rb"\.(dcm|dicom|ima)\n|[.\d]*\n.{128}DICM": (
        "DICOM images",
        "Convert each series to NIfTI with dcm2niix, or single images to PNG with pydicom.",
    ),
    rb"\.mh[da]\n": ("MetaImage (.mhd) volumes", _TO_NIFTI),
    rb"\.(nrrd|nhdr)\n": ("NRRD (.nrrd) volumes", _TO_NIFTI),
    rb'\.json\n.*"shapes"\s*:': ("LabelMe polygons", _TO_MASKS.format("labelme_export_json")),
    rb'\.json\n.*"(images|annotations|licenses)"\s*:\s*\[\s*{': (
        "COCO polygons or boxes",
        _TO_MASKS.format("annToMask of pycocotools"),
    ),
    _YOLO: ("YOLO polygons or boxes", _TO_MASKS.format("PIL.ImageDraw.polygon")),
}


def refuse_other_formats(path: Path, problem: object = "") -> None:
    """Raise if a data set holds such a format. `problem` is what went wrong in reading the rest."""
    if found := _other_formats(path):
        file, (name, remedy) = next(iter(found.items()))
        rest = f"\nApart from those: {problem}" if problem and file != path else ""
        raise UserError(f"{path} holds {name}, which are not read: {file.name}. {remedy}{rest}")


def without_other_formats(manifest: Manifest, path: Path) -> Manifest:
    """Drop the classes that are folders of annotations. Raise if nothing else gives any labels."""
    used = set().union(*manifest["label"])
    empty = [name for name in manifest.classes if name not in used]
    is_text = ending_of(manifest.shared("file")) == ".txt"
    if not (empty or is_text or hold_no_classes(used)):
        return manifest
    found = _other_formats(path)
    files = {manifest.root / file for file in manifest["file"]}
    if files & found.keys() or hold_no_classes(used):
        refuse_other_formats(path)
    folders = {folder for file in found for folder in file.relative_to(path).parts}
    kept = [name for name in manifest.classes if name in used or name not in folders]
    return replace(manifest, classes=kept)


def _other_formats(path: Path) -> dict[Path, tuple[str, str]]:
    files = list(filter(Path.is_file, walk(path) if path.is_dir() else [path]))
    images = {file.stem for file in files if ending_of(file) in IMAGE_ENDINGS}
    found: dict[Path, tuple[str, str]] = {}
    for file in (each for each in files if ending_of(each) not in IMAGE_ENDINGS):
        with file.open("rb") as content:
            start = f"{ending_of(file)}\n".encode(errors="replace") + content.read(2**14)
        for pattern, description in _FORMATS.items():
            if re.match(pattern, start, re.DOTALL) and (pattern != _YOLO or file.stem in images):
                found.setdefault(file, description)
    return found
