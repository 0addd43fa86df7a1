"""What a TIFF file says of its axes, its spacing and its places without data."""

from typing import Any

import numpy as np

from keras_capsnet.preprocessing.formats.values import Values

_GDAL_NODATA = 42113

_MILLIMETRES = {
    **dict.fromkeys(("um", "µm", "μm", "\\u00B5m", "micron", "microns"), 1e-3),
    **{"nm": 1e-6, "mm": 1.0, "cm": 10.0, "m": 1000.0},
}


class Stack:
    """All the planes of an open `tifffile.TiffFile`, but for thumbnails.

    In its `axes`, Z is depth, C and S are channels, and I are pages. Q is an axis of an array that
    was saved without saying what it means.
    """

    def __init__(self, file: Any, reads_as_0_3: bool = False) -> None:
        self._file = file
        self._reads_as_0_3 = reads_as_0_3
        first = file.series[0]
        self._series = [each for each in file.series if each.shape == first.shape]
        self.axes: str = first.axes
        self.shape: tuple[int, ...] = first.shape
        if len(self._series) > 1 and first.pages[0].shape == first.shape and not reads_as_0_3:
            self.axes = "I" + self.axes
            self.shape = (len(self._series), *self.shape)
        else:
            self._series = [first]
        #: The axes on which it has several planes.
        self.plane_axes = [
            axis
            for axis, size in zip(self.axes, self.shape, strict=True)
            if size > 1 and axis not in "YXS"
        ]
        self.no_data = float(file.pages.first.tags.valueof(_GDAL_NODATA, "nan"))

    def read(self) -> Values:
        """Return the planes as (slices, height, width, channels), or with fewer axes."""
        x = np.stack([each.asarray() for each in self._series]).reshape(self.shape)
        axes = self.axes
        if x.ndim == 3 and axes[0] in "SC":  # Each band is an image of its own.
            x, axes = np.moveaxis(x, 0, -1), "YXS"
        if self._reads_as_0_3:
            return Values(x)
        values = Values(x, self._spacing()[-3 if "Z" in axes else -2 :], no_data=self.no_data)
        if "Q" in axes or axes.endswith("YXS"):
            return values if x.ndim < 5 else values._replace(array=_slices_first(x, axes))
        if x.ndim <= 3:
            return values._replace(channel_axis=0)
        return values._replace(array=_slices_first(x, axes), channel_axis=-1)

    def _spacing(self) -> tuple[float, ...]:
        """A plain resolution is passed over: most programs write 72 dots an inch."""
        file = self._file
        if file.is_ome:
            from tifffile import xml2dict

            images = xml2dict(file.ome_metadata)["OME"]["Image"]
            tags = (images[0] if isinstance(images, list) else images)["Pixels"]
            units = [tags.get(f"PhysicalSize{axis}Unit", "µm") for axis in "ZYX"]
            sizes = [tags.get(f"PhysicalSize{axis}", 0) for axis in "ZYX"]
        elif file.is_imagej:
            tags = file.imagej_metadata
            units = [tags.get(name, tags.get("unit")) for name in ("zunit", "yunit", "unit")]
            across, down = file.pages.first.resolution
            sizes = [tags.get("spacing", 1), 1 / down, 1 / across]
        else:  # A GeoTIFF's scale is a length only if it is projected.
            tags = file.geotiff_metadata or {}
            units = ["m" if tags.get("GTModelTypeGeoKey") == 1 else ""] * 3
            sizes = [0, *tags.get("ModelPixelScale", (0, 0))[1::-1]]
        spacing = [x * _MILLIMETRES.get(unit, 0) for x, unit in zip(sizes, units, strict=True)]
        return tuple(filter(None, spacing)) if all(spacing[1:]) else ()


def _slices_first(x: np.ndarray, axes: str) -> np.ndarray:
    """Without an axis of depth, the first that is not of channels stands in. The rest are those."""
    depth = "Z" if "Z" in axes else axes.lstrip("CS")[0]
    x = np.moveaxis(x, [axes.index(axis) for axis in f"{depth}YX"], range(3))
    return x.reshape(*x.shape[:3], -1)


def ome_tags(spacing: tuple[float, ...]) -> dict[str, Any]:
    """Return the metadata that gives a volume that spacing."""
    sizes = zip("XYZ", reversed(spacing), strict=False)
    return {"axes": "ZYX", **{f"PhysicalSize{axis}": 1000 * size for axis, size in sizes}}
