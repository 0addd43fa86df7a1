"""What a model expects of its input, stored in the model. Every route prepares images from it.

This module only describes. `preprocessing/` carries a contract out.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_capsnet.utils.aliases import Shape

#: Values up to this multiple of white are clipped. Higher ones are of another depth.
HEADROOM = 1.25

# The share of its image's side that a lone digit has in MNIST.
_INK_SHARE = 20 / 28

# A model's own arguments give these fields, so its config does not repeat them.
_FROM_ARGUMENTS = ("shape", "value_range", "crop_from")

# These fields say what was found in the training data.
_FROM_DATA = (
    *("depth", "kind", "varies", "standardizes", "window", "hop", "sampling_rate", "spacing"),
    *("orientation", "channel_names", "channels_in_files", "reads_as_0_3", "pads"),
    "vocabulary",
)


@dataclass(frozen=True)
class Depth:
    """Which stored values are black and white. An 8-bit file is always read at full scale."""

    #: The bits that count in a 16-bit file or an array, or `None` if the model has seen none.
    bits: int | None = None
    #: Black and white in arrays that have no whole number of bits, such as (-1, 1).
    array_range: tuple[float, float] | None = None

    @property
    def white(self) -> int:
        """White in a 16-bit file."""
        return int(2 ** (self.bits or 16) - 1)

    @property
    def peaks(self) -> tuple[int, int]:
        """The least and the most that the highest value of a 16-bit file may be, unless it is 0.

        While the depth is unknown, a file that leaves two bits unused may be dark, or less deep.
        """
        return (0, int(HEADROOM * self.white)) if self.bits else (2**14, self.white)

    @property
    def expectation(self) -> str:
        """Why values outside `peaks` are refused."""
        if self.bits:
            return f"white is {self.white:,} in {self.bits} bits"
        return "the model has seen only 8 bits, so it cannot tell dark images from a lower depth"

    def grey_levels(self) -> np.ndarray:
        """Return the 8-bit value of each 16-bit one."""
        values = np.arange(2**16)
        scaled = values >> 8 if self.white == values[-1] else np.rint(values * (255 / self.white))
        return np.asarray(scaled.clip(0, 255), "uint8")


@dataclass(frozen=True)
class InputContract:
    """How a file or a stored array becomes a model's input.

    An image is turned upright and brought to 8 bits by `depth`. It is then fitted to
    `image_shape`, cropped about its centre to `shape`, and scaled to `value_range`.
    Other kinds keep their values. They are converted to the units here, as far as their file
    states its own, cut into any windows, and fitted to `shape`.
    """

    #: One input, without the batch.
    shape: Shape
    #: The input's black and white, or `None` for signals and tokens.
    value_range: tuple[float, float] | None = (0, 1)
    #: The size to which images are resized, if the input is only their centre.
    crop_from: Shape | None = None
    #: If given, an image of another size than the input is resized to this, on a black canvas.
    object_size: Shape | None = None
    #: If given, ink is lifted off its paper, and fitted white on black to a square of this side.
    ink_side: int | None = None
    depth: Depth = Depth()
    #: "picture", for a grey or RGB image. An array: "signal", "bands" or "volume". Or else
    #: "text", a "sequence" of DNA or protein, or "tokens" that the user has numbered.
    kind: str = "picture"
    #: Whether the arrays in training had several sizes. Exports then take any.
    varies: bool = False
    #: Whether a short signal is padded with its last value. Otherwise it is repeated.
    pads: bool = False
    #: Whether each sample's channels get a mean of 0 and a variance of 1, here and in exports.
    standardizes: bool = False
    #: The side of the windows into which a recording or a scene is cut, and their step. Or 0.
    window: int = 0
    hop: int = 0
    #: A signal's steps in a second, or 0 if the training files did not say.
    sampling_rate: float = 0.0
    #: The millimetres between pixels or voxels on each axis, if the training files said.
    spacing: tuple[float, ...] = ()
    #: "RAS" if a volume's axes run to the right, the front and the top.
    orientation: str = ""
    #: The columns, arrays or files that hold the channels, in their order.
    channel_names: tuple[str, ...] = ()
    #: Whether a sample has a file for each of those, with that name in its path.
    channels_in_files: bool = False
    #: Whether files are read and shrunk as release 0.3 did, which trained the model.
    reads_as_0_3: bool = False
    #: The tokens of a text or a sequence, by their numbers.
    vocabulary: tuple[str, ...] = dataclasses.field(default=(), repr=False)

    @property
    def grid(self) -> tuple[float, ...]:
        """The `spacing`, or for a signal the seconds between its steps."""
        return (1 / self.sampling_rate,) if self.sampling_rate else self.spacing

    @property
    def image_shape(self) -> Shape:
        """The shape to which images are fitted. The input is its centre, or all of it."""
        return (*(self.crop_from or self.shape[:-1]), self.shape[-1])

    def for_objects(self, size: Shape) -> "InputContract":
        """Return the contract of the lone objects of which this one's scenes are made."""
        shape = (*size, self.shape[-1])
        ink = self.ink_side and min(self.ink_side, round(_INK_SHARE * min(size)))
        return InputContract(shape, self.value_range, ink_side=ink, depth=self.depth)

    def reading_as(self, other: "InputContract") -> "InputContract":
        """Return this contract, for the stored values for which `other` was made."""
        return dataclasses.replace(self, **{name: getattr(other, name) for name in _FROM_DATA})

    def with_bit_depth(self, bits: int | None) -> "InputContract":
        """Return the contract for data of that many bits, or this one if `bits` is `None`."""
        return dataclasses.replace(self, depth=Depth(bits)) if bits else self

    def get_config(self) -> dict[str, Any]:
        """Return what a model's other arguments do not say."""
        return {k: v for k, v in dataclasses.asdict(self).items() if k not in _FROM_ARGUMENTS}

    def with_config(self, config: Mapping[str, Any]) -> "InputContract":
        """Return this contract, with the fields that `get_config` returned."""

        def frozen(fields: Mapping[str, Any]) -> dict[str, Any]:
            return {k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()}

        depth = Depth(**frozen(config.get("depth", {})))
        fields = {**frozen(config), "depth": depth}
        encoding = fields.pop("encoding", None)
        if encoding is not None and fields.get("kind", "picture") != "picture":
            fields |= _fields_of_0_3(encoding)
        return dataclasses.replace(self, **fields)


def _fields_of_0_3(encoding: str) -> dict[str, Any]:
    """That release stored one text: a rate such as "8000 Hz", or else the channels' names."""
    if encoding.endswith(" Hz"):
        return {"reads_as_0_3": True, "sampling_rate": float(encoding.removesuffix(" Hz"))}
    return {"reads_as_0_3": True, "channel_names": tuple(filter(None, encoding.split(", ")))}
