"""One mask's file. Its values are *codes*: a whole number, or a colour packed into one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from keras_capsnet.preprocessing.formats.arrays import TIFF, read_values
from keras_capsnet.preprocessing.formats.images import Unreadable, ending_of, opened, upright_pixels
from keras_capsnet.preprocessing.formats.tiff import ome_tags
from keras_capsnet.utils.atomic import replacing

#: Codes from here on are colours. A grey counts as its number.
_COLOUR = 2**24

_ARRAYS = (".nii", ".npy", ".npz", ".mat")


class Mask(NamedTuple):
    codes: np.ndarray
    #: The red, green and blue of each code in turn, if the codes are places in a palette.
    palette: Sequence[int] = ()

    def in_colours(self) -> "Mask":
        """Return the mask as a viewer shows it."""
        if not self.palette:
            return self
        return Mask(_packed(np.resize(self.palette, (256, 3)))[self.codes])


def read_mask(path: Path, source: Path, axes: int) -> Mask:
    """Return the mask of the input `source`, which has that many `axes`. Both are turned alike."""
    if ending_of(path) in _ARRAYS or (axes == 3 and ending_of(path) in TIFF):
        mask = whole_numbers(read_values(path).array, axes, str(path))
        is_turned = axes == 3 and ".nii" in (ending_of(path), ending_of(source))
        return Mask(_turned_alike(mask.codes, path, source)) if is_turned else mask
    with opened(path) as image:
        is_plain = len(image.getbands()) == 1
        stored = np.asarray(image if is_plain else image.convert("RGBA"))
        pixels = upright_pixels(image, np.atleast_3d(stored))
        if is_plain:
            values = pixels[..., 0] * np.int32(255 if image.mode == "1" else 1)
            return whole_numbers(values, 2, str(path))._replace(palette=image.getpalette() or ())
    colours, alpha = _packed(pixels[..., :3]), pixels[..., 3]
    # Painting tools leave the ground transparent, whatever its colour.
    return Mask(np.where(alpha > 127, colours if colours.any() or alpha.all() else 255, 0))


def _turned_alike(codes: np.ndarray, path: Path, source: Path) -> np.ndarray:
    """Where a mask or its volume states no geometry, both are stored in the same order."""
    import nibabel
    from nibabel import orientations

    try:
        images = [nibabel.load(x) if ending_of(x) == ".nii" else None for x in (path, source)]
    except Exception:  # Reading the volume will say what is wrong.
        return codes
    turns = [orientations.io_orientation(x.affine if x else np.eye(4)) for x in images]
    if np.array_equal(*turns):
        return codes
    if not all(map(_has_geometry, images)):
        back = orientations.ornt_transform(orientations.axcodes2ornt("RAS"), turns[0])
        stored = orientations.apply_orientation(codes, back)
        return np.asarray(orientations.apply_orientation(stored, turns[1]))
    upright = [nibabel.as_closest_canonical(image).affine for image in images]
    if not np.allclose(upright[0], upright[1], atol=0.01):
        raise Unreadable(f"{path} lies in another space than {source}. Give it that file's affine")
    return codes


def _has_geometry(image: Any) -> bool:
    return bool(image and (image.header["sform_code"] or image.header["qform_code"]))


def whole_numbers(values: np.ndarray, axes: int, name: str) -> Mask:
    """Return an array as a mask. A last axis may have a plane for each class."""
    if values.ndim == axes + 1 and values.shape[-1] == 1:
        values = values[..., 0]
    elif values.ndim == axes + 1 and (values.sum(axis=-1) == 1).all():
        values = values.argmax(axis=-1)
    codes = np.rint(values) if values.dtype.kind == "f" else values
    if values.ndim != axes or not np.allclose(codes, values, rtol=0, atol=0.01):
        raise Unreadable(f"{name}: a mask needs a whole number for each place on {axes} axes")
    return Mask(codes.astype("int32"))


def _packed(rgb: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(rgb.astype("int32"), -1, 0)
    return np.where((red == green) & (red == blue), red, _COLOUR | red << 16 | green << 8 | blue)


def name_of(code: int) -> str:
    """Return the name of a code's class, such as 255 or #ff0000."""
    return f"#{code - _COLOUR:06x}" if code >= _COLOUR else str(code)


def code_of(name: str) -> int:
    return _COLOUR + int(name[1:], 16) if name.startswith("#") else int(name)


def values_of(names: Sequence[str]) -> np.ndarray:
    """Return what stands for each class in a mask's file: a number, or red, green and blue."""
    try:
        codes = np.array(list(map(code_of, names)))
    except ValueError:  # A model from Python may have names of any kind.
        codes = np.arange(len(names))
    if codes.max() < _COLOUR:
        return codes.astype(np.result_type(*map(np.min_scalar_type, (codes.min(), codes.max()))))
    codes = codes[:, None]
    return np.where(codes < _COLOUR, codes, codes >> [16, 8, 0]).astype("uint8")


def mask_name(source: Path, axes: int) -> str:
    """Return the name of the mask that is predicted for an input."""
    if ending_of(source) == ".nii":
        return source.name
    if axes == 2:
        return f"{source.stem}.png"
    return source.stem + (".tif" if ending_of(source) in TIFF else ".npy")


def write_mask(path: Path, values: np.ndarray, source: Path, palette: Sequence[int]) -> None:
    """Write the mask of the input `source`, with that file's geometry."""
    with replacing(path) as draft:
        match ending_of(path):
            case ".nii":
                draft.write_bytes(_nifti(values, source, is_packed=path.suffix.lower() == ".gz"))
            case ".tif":
                import tifffile

                tags = ome_tags(read_values(source).spacing)
                tifffile.imwrite(draft, values, photometric="minisblack", ome=True, metadata=tags)
            case ".npy":
                np.save(draft, values)
            case _:
                image = Image.fromarray(values)
                if palette:
                    image.putpalette(palette)
                image.save(draft, "PNG")


def _nifti(values: np.ndarray, source: Path, is_packed: bool) -> bytes:
    import gzip

    import nibabel
    from nibabel import orientations

    like = nibabel.load(source)
    stored = orientations.io_orientation(like.affine)
    back = orientations.ornt_transform(orientations.axcodes2ornt("RAS"), stored)
    image = type(like)(orientations.apply_orientation(values, back), like.affine, like.header)
    image.set_data_dtype(values.dtype)
    image.header.set_slope_inter(1, 0)
    image.header["cal_min"] = image.header["cal_max"] = 0
    return gzip.compress(image.to_bytes(), 6) if is_packed else bytes(image.to_bytes())
