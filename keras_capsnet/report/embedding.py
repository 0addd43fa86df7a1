"""Figures and pictures as data URLs, so that the page is one file."""

import base64
import io
import warnings

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from keras_capsnet.report.drawing import as_image

# Pictures inside a figure are enlarged to this many pixels an inch, so that no viewer blurs them.
_DPI = 120


def figure_url(figure: Figure) -> str:
    """Return a figure as SVG."""
    content = io.BytesIO()
    # The text is left to the browser, which has fonts for more scripts than Matplotlib.
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(content, format="svg", dpi=_DPI, metadata={"Date": None})
    return _data_url("image/svg+xml", content)


def picture_url(rgb: np.ndarray) -> str:
    """Return a picture from 0 to 1 as PNG if it is grey or tiny, and else as JPEG."""
    content, image = io.BytesIO(), as_image(rgb)
    is_grey = not np.ptp(rgb, axis=-1).any()
    if is_grey or max(image.size) <= 40:
        (image.convert("L") if is_grey else image).save(content, "PNG")
        return _data_url("image/png", content)
    image.save(content, "JPEG", quality=90)
    return _data_url("image/jpeg", content)


def _data_url(kind: str, content: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
