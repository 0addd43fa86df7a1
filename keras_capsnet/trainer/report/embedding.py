"""Plots and images as data URLs, so that the page is one file."""

import base64
import io
import warnings

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from PIL import Image

from keras_capsnet.report.drawing import LARGEST_SIDE, as_image

# Images inside a figure are enlarged to this many pixels an inch, so that no viewer blurs them.
# A figure that would then take up more than its share of the page gets the next resolution.
_DPIS = (120, 80, 55, 40)
_FIGURE_BYTES = 400_000


def figure_url(figure: Figure) -> str:
    """Return a figure as SVG."""
    # The text is left to the browser, which has fonts for more scripts than Matplotlib.
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        for dpi in _DPIS:
            content = io.BytesIO()
            figure.savefig(content, format="svg", dpi=dpi, metadata={"Date": None})
            if content.tell() <= _FIGURE_BYTES or b"<image" not in content.getvalue():
                break
            for image in figure.findobj(AxesImage):  # With "none", it ignores the resolution.
                image.set_interpolation(image.get_interpolation().replace("none", "nearest"))
    return data_url("image/svg+xml", content.getvalue())


def thumbnail_url(rgb: np.ndarray, side: int = LARGEST_SIDE) -> str:
    """Return an image from 0 to 1, scaled down: as PNG if it is grey or tiny, and else as JPEG."""
    image = as_image(rgb, side)
    if not np.ptp(rgb, axis=-1).any():
        return _image_url(image.convert("L"), "png")
    return _image_url(image, "png" if max(image.size) <= 40 else "jpeg")


def _image_url(image: Image.Image, form: str) -> str:
    content = io.BytesIO()
    image.save(content, form, quality=90)
    return data_url(f"image/{form}", content.getvalue())


def data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
