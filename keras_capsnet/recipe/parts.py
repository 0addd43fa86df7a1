"""What can be asked of a run, and what that resolves to.

A `Request` holds only what the user gave. `Settings` hold a value for everything, and are what a
run stores. `training/resolve.py` turns the one into the other.

Each field below is the one declaration of a flag of `train` and of a keyword of `kc.train`. Its
value comes from the request, or else from the preset's field of the same name, or else from the
default here. This module imports nothing heavy, because `--help` reads it.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass
from typing import Any, TypeVar

from keras_capsnet.errors import UserError
from keras_capsnet.recipe import kinds
from keras_capsnet.recipe.kinds import COUNT, NATURAL, NON_NEGATIVE, POSITIVE, SWITCH, Kind
from keras_capsnet.recipe.presets import PAPER_WEIGHT, PRESETS
from keras_capsnet.utils.arguments import ALGORITHMS, PIXEL_SCALES, ROUTERS, require_known


@dataclass(frozen=True)
class Flag:
    kind: Kind
    help: str
    #: `MISSING` if the data or the model decides.
    default: Any
    #: How the data or the model decides, or bends the default, in words.
    rule: str = ""
    #: The argument of `CapsNet` that gets the value.
    argument: str = ""
    #: Whether the value may change when a run is resumed.
    is_free: bool = False

    @property
    def is_off(self) -> bool:
        """Whether the default stands for "not used", and is no value that could be given."""
        return self.default in (MISSING, "", ()) or not self.kind.allowed(self.default)


def _flag(kind: Kind, text: str, default: Any = MISSING, **options: Any) -> Any:
    metadata = {"flag": Flag(kind, text, default, **options)}
    return dataclasses.field(default=default, metadata=metadata)


#: The flags that say how to read a table.
TABLE_FLAGS = ("label_separator", "file_column", "label_column", "split_column", "group_column")

#: The flags that change pictures at random in training.
AUGMENTATIONS = ("shift", "warp", "flip", "reflect", "contrast", "brightness", "cut_out")

_RATE_FACTORS = ", ".join(
    f"{preset.rate_factor:g} for {name}"
    for name, preset in PRESETS.items()
    if preset.rate_factor != 1 and not preset.cnn
)


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which samples to use."""

    dataset: str = _flag(
        kinds.NAME_OR_PATH,
        "the data: a folder or an archive, a table of files or of pixels with their labels, an "
        ".npz, .npy or .mat file, or a TensorFlow Datasets name such as mnist",
        kinds.SAMPLE,
        is_free=True,
    )
    data_dir: str = _flag(
        kinds.PATH,
        "where TensorFlow Datasets keeps its files, or where a CSV's pictures are",
        "",
        is_free=True,
    )
    classes: Sequence[str] = _flag(kinds.NAMES, "use only these classes, in this order", ())
    label_separator: str = _flag(
        kinds.TEXT, "what divides several labels in one CSV cell, if not ; or |", ""
    )
    file_column: str = _flag(
        kinds.TEXT,
        "the heading or number of a table's column of files, or none to ignore the tables beside "
        "class folders",
        "",
    )
    label_column: str = _flag(
        kinds.TEXT,
        "a table's column of labels; or a column for each class, as a,b,c or a:c; or none to go "
        "by the class folders",
        "",
    )
    split_column: str = _flag(
        kinds.TEXT, "a table's column of splits, or none to ignore that and any lists", ""
    )
    group_column: str = _flag(
        kinds.TEXT, "a table's column of patients, videos or other groups to keep together", ""
    )
    test_set: str = _flag(
        kinds.TEXT, "the folder, list or arrays to test on, if not called test; or none", ""
    )
    bit_depth: int = _flag(
        kinds.BITS, "the bits in use in 16-bit files and arrays", 0, rule="found in the data"
    )
    skip_unreadable: bool = _flag(SWITCH, "leave out files that are missing or unreadable", False)
    validation_split: float = _flag(
        kinds.SHARE_OR_ZERO,
        "the share held out for validation, if the data has no such split",
        0.1,
    )
    test_split: float = _flag(
        kinds.SHARE, "the share held out for the test, if the data has no such split", 0.2
    )
    folds: int = _flag(
        kinds.whole(2), "use this many folds for cross-validation, instead of one test split", 0
    )
    ignore_groups: bool = _flag(SWITCH, "let the splits part the groups, though not copies", False)
    split_seed: int = _flag(NATURAL, "decides which samples are held out", 0)


@dataclass(frozen=True, kw_only=True)
class DataSettings(Selection):
    """How pictures become batches."""

    preset: str = _flag(
        kinds.choice(name for name, preset in PRESETS.items() if not preset.is_schedule),
        "a network with its data preparation and schedule",
        rule="compact for pictures of up to 64 pixels, photos for larger ones, mnist for the "
        "data set mnist, and digits for mnist-sample",
    )
    image_size: list[int] = _flag(
        kinds.SIZE,
        "resize pictures to this",
        rule="their own size up to 64 pixels, and else 48; with a backbone, its own or 224",
    )
    channels: int = _flag(kinds.choice([1, 3]), "grey or colour", rule="as in the data")
    batch_size: int = _flag(
        COUNT, "samples in a step, over all devices", rule="128, or 32 for small data"
    )
    epoch_steps: int = _flag(COUNT, "batches in an epoch, instead of one pass over the data", 0)
    shift: int = _flag(
        NATURAL,
        "move pictures by up to this many pixels",
        rule="photos, backbone: an eighth of the side",
    )
    flip: bool = _flag(kinds.ON_OR_OFF, "mirror half of the pictures")
    warp: float = _flag(kinds.WARP, "stretch, shear and rotate pictures by up to this share")
    reflect: bool = _flag(
        kinds.ON_OR_OFF, "fill the edges of moved pictures by mirroring, not with black", False
    )
    contrast: float = _flag(kinds.SHARE_OR_ZERO, "change the contrast by up to this share", 0.0)
    brightness: float = _flag(
        kinds.SHARE_OR_ZERO, "change the brightness by up to this share of white", 0.0
    )
    cut_out: int = _flag(NATURAL, "cover a random square with this side in each picture", 0)
    class_weights: bool = _flag(SWITCH, "weigh samples so that every class counts the same", False)
    test_pairs: int = _flag(COUNT, "for multimnist, the pairs made of each test digit", 1)
    seed: int = _flag(NATURAL, "decides the first weights, the order and the augmentation", 0)
    scene: str


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """The network."""

    model: str = _flag(
        kinds.FUNCTION,
        "train the model that this function builds from input_shape and num_classes",
        "",
        is_free=True,
    )
    routings: int = _flag(COUNT, "routing iterations", 3, argument="routings")
    router: str = _flag(
        kinds.choice(ROUTERS),
        "how capsules choose their class: dynamic is the paper's way",
        "dynamic",
        argument="router",
    )
    no_decoder: bool = _flag(SWITCH, "train without reconstruction", False)
    reconstruction_weight: float = _flag(
        NON_NEGATIVE,
        "how much the decoder's error counts in the loss",
        PAPER_WEIGHT,
        rule="less for pictures of over 784 values, in presets that take any size",
        argument="reconstruction_weight",
    )
    conv_filters: int = _flag(
        COUNT, "the first convolution's filters", 256, argument="conv_filters"
    )
    primary_types: int = _flag(
        COUNT, "primary capsules at each position", 32, argument="primary_types"
    )
    share_weights: bool = _flag(
        SWITCH,
        "use one matrix for each class, for very many classes",
        False,
        argument="share_weights",
    )
    scale_primary: bool = _flag(
        SWITCH,
        "divide the primary convolution by its types, as the authors' code does",
        False,
        argument="scale_primary",
    )
    class_bias: bool = _flag(
        SWITCH, "give class capsules a bias, as the authors' code does", False, argument="use_bias"
    )
    algorithm: str = _flag(
        kinds.choice(ALGORITHMS), "how convolutions are computed", "auto", argument="algorithm"
    )
    precision: str = _flag(
        kinds.choice(["float32", "mixed_float16", "mixed_bfloat16"]),
        "the precision in which the layers compute",
        "float32",
    )
    backbone: str = _flag(
        kinds.NAME_OR_PATH,
        "put the capsules on a frozen pretrained network: a KerasHub preset such as "
        "hf://facebook/dinov2-small, a keras.applications name, or a .keras file",
        "",
    )
    backbone_pixels: str = _flag(
        kinds.choice(PIXEL_SCALES),
        "what the backbone expects, if it does not say: unit is 0 to 1, bytes 0 to 255, signed -1 "
        "to 1, imagenet its mean and deviation, and caffe BGR less that mean",
        "auto",
    )
    init_from: str = _flag(
        kinds.NAME_OR_PATH,
        "start from the lower layers of this run folder or .keras file, or of compact:mnist, the "
        "digit model that comes with the package",
        "",
    )
    freeze: bool = _flag(SWITCH, "keep the layers of `init_from` fixed", False)


@dataclass(frozen=True, kw_only=True)
class Settings(ModelSettings, DataSettings):
    """The schedule, and what the run writes."""

    epochs: int = _flag(COUNT, "passes over the data", rule="more for small data", is_free=True)
    stop_at: float = _flag(
        kinds.ACCURACY, "end once the validation accuracy reaches this", 0.0, is_free=True
    )
    keep_best: bool = _flag(SWITCH, "keep the epoch that is best on validation data", False)
    patience: int = _flag(
        COUNT, "end after this many epochs without a better one; implies `keep_best`", 0
    )
    fine_tune: bool = _flag(
        SWITCH, "after the epochs on a frozen backbone, train it too", False, is_free=True
    )
    fine_tune_epochs: int = _flag(COUNT, "the epochs of fine-tuning", 3, is_free=True)
    fine_tune_rate: float = _flag(POSITIVE, "the highest rate in fine-tuning", 2e-5)
    optimizer: str = _flag(
        kinds.choice(["adam", "muon"]),
        "adam is the paper's; muon changes how convolutions learn, and needs fewer steps",
        "adam",
    )
    learning_rate: float = _flag(
        POSITIVE,
        "the optimizer's highest rate",
        rule=f"0.001, times {_RATE_FACTORS}; less for few classes or large pictures",
    )
    decay_steps: float = _flag(
        POSITIVE, "let the rate fall by 4% in this many steps, instead of as in the preset", 0.0
    )
    weight_decay: float = _flag(NON_NEGATIVE, "shrink the weights at each step, as AdamW does")
    devices: int = _flag(
        COUNT, "train on this many GPUs. For several machines, set TF_CONFIG", 1, is_free=True
    )
    checkpoint_minutes: float = _flag(
        NON_NEGATIVE, "minutes between checkpoints within an epoch", 3.0, is_free=True
    )
    tensorboard: bool = _flag(SWITCH, "write TensorBoard logs into the run", False, is_free=True)
    no_report: bool = _flag(SWITCH, "do not write report.html", False, is_free=True)
    decay: str
    warm_up: float

    @property
    def design(self) -> str:
        """What the network comes from."""
        return self.model or self.backbone or self.init_from or self.preset

    @property
    def needs_validation(self) -> bool:
        return bool(self.stop_at or self.keep_best)

    @property
    def keeps_start(self) -> bool:
        """Whether the first weights are needed again: they may be pretrained, or start a fold."""
        return bool(self.backbone or self.folds or self.model)

    def resumed_with(self, request: "Request") -> "Settings":
        """Return these settings with the requested ones, unless that would make it another run."""
        stored = {name: getattr(self, name) for name in request.given}
        if conflicts := [
            f"`{name}` was {stored[name] or 'not set'} and is now {value}"
            for name, value in request.given.items()
            if value != stored[name]
            and not (FLAGS[name].is_free and (name != "model" or self.model))
        ]:
            raise UserError(
                f"Cannot resume with other settings: {'; '.join(conflicts)}. Leave that out to "
                "continue, or start a new run with another `out`."
            )
        return dataclasses.replace(self, **request.given)


def flags_of(group: type) -> dict[str, Flag]:
    """Return the flags among a class of settings, by name."""
    return {f.name: f.metadata["flag"] for f in dataclasses.fields(group) if f.metadata}


FLAGS = flags_of(Settings)

Group = TypeVar("Group", bound=Selection)


class Request:
    """What the user asked for: the flags that were given, checked, and nothing else."""

    def __init__(self, **flags: Any) -> None:
        require_known("A run", flags, FLAGS)
        #: What only Python can give, and a run cannot store.
        self.arrays = flags["dataset"] if isinstance(flags.get("dataset"), tuple) else None
        self.build = flags["model"] if callable(flags.get("model")) else None
        flags.update({"dataset": kinds.ARRAYS} if self.arrays is not None else {})
        self.given: dict[str, Any] = {}
        for name, value in flags.items():
            try:
                if value is not None:
                    self.given[name] = FLAGS[name].kind(value)
            except ValueError as error:
                raise UserError(f"`{name}`: {error}.") from None

    def get(self, name: str, default: Any = None) -> Any:
        """Return a flag's value if it was given."""
        return self.given.get(name, default)

    def complete(self, group: type[Group], decided: Mapping[str, Any] | None = None) -> Group:
        """Return `group` with the values that were `decided`, given, in the preset or default."""
        chosen = {**self.given, **(decided or {})}
        chosen = {**(vars(PRESETS[chosen["preset"]]) if "preset" in chosen else {}), **chosen}
        names = {field.name for field in dataclasses.fields(group)}
        return group(**{name: value for name, value in chosen.items() if name in names})
