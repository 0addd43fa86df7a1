"""Figures and pictures as data URLs, so that the page is one file."""

import base64
import io
import warnings

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from keras_capsnet.report.drawing import LARGEST_SIDE, as_image

# Pictures inside a figure are enlarged to this many pixels an inch, so that no viewer blurs them.
# A figure that would then take up more than its share of the page gets the next resolution.
_DPIS, _FIGURE_BYTES = (120, 80, 55, 40), 400_000


def figure_url(figure: Figure) -> str:
    """Return a figure as SVG."""
    # The text is left to the browser, which has fonts for more scripts than Matplotlib.
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        for dpi in _DPIS:
            figure.savefig(content := io.BytesIO(), format="svg", dpi=dpi, metadata={"Date": None})
            if content.tell() <= _FIGURE_BYTES or b"<image" not in content.getvalue():
                break
    return _data_url("image/svg+xml", content)


def picture_url(rgb: np.ndarray, side: int = LARGEST_SIDE) -> str:
    """Return a picture from 0 to 1 as PNG if it is grey or tiny, and else as JPEG."""
    content, image = io.BytesIO(), as_image(rgb, side)
    is_grey = not np.ptp(rgb, axis=-1).any()
    if is_grey or max(image.size) <= 40:
        (image.convert("L") if is_grey else image).save(content, "PNG")
        return _data_url("image/png", content)
    image.save(content, "JPEG", quality=90)
    return _data_url("image/jpeg", content)


def image_url(image: Image.Image) -> str:
    """Return an image at its own size, as PNG."""
    image.save(content := io.BytesIO(), "PNG")
    return _data_url("image/png", content)


def text_url(text: str) -> str:
    return _data_url("text/plain;charset=utf-8", io.BytesIO(text.encode(errors="replace")))


def _data_url(kind: str, content: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
