"""The `Recipe`: everything that a run does, in four parts.

A preset is a recipe, a run stores one, and a flag replaces one field. Each `_flag` below is the one
declaration of a flag of `train` and of a keyword of `kc.train`. In a preset, `None` leaves a value
to the data or to the architecture. A run's recipe has a value for everything.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from keras_capsnet.recipe import kinds
from keras_capsnet.recipe.kinds import COUNT, NATURAL, NON_NEGATIVE, POSITIVE, SWITCH, Kind
from keras_capsnet.utils.arguments import ALGORITHMS, PIXEL_SCALES

#: How much the paper lets the reconstruction error count in the loss.
PAPER_WEIGHT = 0.0005


@dataclass(frozen=True)
class Flag:
    """How a user sets one field of a recipe."""

    kind: Kind
    help: str
    #: The default in words, where the data or the architecture has a say in it.
    rule: str = ""
    #: The argument of `CapsNet` that gets the value.
    argument: str = ""
    #: Whether the value may change when a run is resumed.
    is_free: bool = False


def _flag(kind: Kind, text: str, default: Any = None, **options: Any) -> Any:
    return dataclasses.field(default=default, metadata={"flag": Flag(kind, text, **options)})


def _argument(name: str, kind: Kind, text: str) -> Any:
    return _flag(kind, text, argument=name, rule="the preset's")


@dataclass(frozen=True, kw_only=True)
class DataRecipe:
    """Which samples to use, and at what size."""

    dataset: str = _flag(
        kinds.NAME_OR_PATH,
        "the data: a folder or an archive, a table of files or of values with their labels, an "
        ".npz, .npy, .mat, .ts or .arff file, or a TensorFlow Datasets name such as mnist",
        kinds.SAMPLE,
        rule="mnist-sample, or the preset's own data",
        is_free=True,
    )
    data_dir: str = _flag(
        kinds.PATH,
        "where TensorFlow Datasets keeps its files, or where a CSV's images are",
        "",
        is_free=True,
    )
    pattern: str = _flag(
        kinds.TEXT,
        "what the paths in a folder mean, such as '{label}_{group}_*.wav'; the other fields are "
        "{split}, {fold}, {case} and {channel}",
        "",
    )
    classes: Sequence[str] = _flag(kinds.NAMES, "use only these classes, in this order", ())
    label_separator: str = _flag(
        kinds.TEXT, "the separator of several labels in one cell, if not ; or |", ""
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
    masks: str = _flag(
        kinds.FOLDER,
        "segment, with the masks in this folder or column; with `pattern`, also a channel, or a "
        "second pattern",
        "",
        rule="found in the data",
    )
    ignore_value: str = _flag(
        kinds.MASK_VALUE, "a value in the masks that is no class, or none", ""
    )
    mask_values: str = _flag(
        kinds.choice(["classes", "objects"]),
        "what the masks' values stand for; numbered objects become one class",
        "",
        rule="classes, or a question if they look like numbered objects",
    )
    task: str = _flag(
        kinds.choice(["classification", "regression"]),
        "whether labels that are numbers name classes, or are to be predicted as numbers",
        "",
        rule="regression for many numbers that are not whole",
    )
    kind: str = _flag(
        kinds.choice(["image", "signal", "volume", "text", "sequence"], image="picture"),
        "the kind of sample, where an array or a table leaves that open",
        "",
        rule="found in the data",
    )
    window: int = _flag(
        kinds.whole(2), "cut recordings into windows of this many steps, or a scene into patches", 0
    )
    hop: int = _flag(
        COUNT, "the step from one window to the next", 0, rule="a whole window; in a scene, 1"
    )
    columns: Sequence[str] = _flag(
        kinds.NAMES, "the columns or arrays that are a recording's channels, or a table's text", ()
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
    ignore_groups: bool = _flag(
        SWITCH, "split without regard to groups. Duplicates still stay together", False
    )
    split_seed: int = _flag(NATURAL, "the random seed of the split", 0)
    image_size: list[int] = _flag(
        kinds.SIZE,
        "resize images to this; with masks, train on patches of this size",
        rule="their own size up to 64 pixels, and else 48; with a backbone, its own or 224",
    )
    crop: int = _flag(
        NATURAL, "give the model a patch that is this much smaller: the centre, moved by `shift`", 0
    )
    channels: int = _flag(kinds.choice([1, 3]), "grey or colour", rule="as in the data")
    test_pairs: int = _flag(COUNT, "for multimnist, the pairs made of each test digit", 1)
    #: "pairs" lays each image over another, and "placed" moves it about a larger canvas.
    scene: str = ""

    @property
    def title(self) -> str:
        """What a page calls the data."""
        return "the given arrays" if self.dataset == kinds.ARRAYS else Path(self.dataset).name


@dataclass(frozen=True, kw_only=True)
class AugmentRecipe:
    """Random changes to the training images."""

    shift: int = _flag(
        NATURAL,
        "translate samples by up to this many pixels or steps",
        2,
        rule="the preset's, or less for small images",
    )
    flip: bool = _flag(SWITCH, "flip half of the images horizontally", False)
    warp: float = _flag(kinds.WARP, "stretch, shear and rotate images by up to this share", 0.0)
    reflect: bool = _flag(
        SWITCH, "pad shifted and warped images by reflection, not with black", False
    )
    contrast: float = _flag(kinds.SHARE_OR_ZERO, "change the contrast by up to this share", 0.0)
    brightness: float = _flag(
        kinds.SHARE_OR_ZERO, "change the brightness by up to this share of white", 0.0
    )
    cut_out: int = _flag(NATURAL, "cover a random square with this side in each image", 0)
    noise: float = _flag(
        kinds.NON_NEGATIVE, "add noise to signals, of up to X times their change in a step", 0.0
    )
    #: The share of signals, bands or volumes that are left as they are, like those of the test.
    untouched: float = 0.0


@dataclass(frozen=True, kw_only=True)
class ModelRecipe:
    """The network."""

    preset: str = _flag(
        kinds.TEXT,
        "a network with its data preparation and schedule",
        rule="compact for images of up to 64 pixels, photos for larger ones, mnist for the "
        "data set mnist, digits for mnist-sample, and signal, bands, volume, text or "
        "sequence for those",
    )
    model: str = _flag(
        kinds.FUNCTION,
        "train the model that this function builds from input_shape and num_classes",
        "",
    )
    baseline: bool = _flag(
        SWITCH, "train a plain CNN of the same size in the place of the capsules", False
    )
    routings: int = _argument("routings", COUNT, "routing iterations")
    router: str = _argument("router", kinds.ROUTER, "the routing algorithm: dynamic is the paper's")
    no_decoder: bool = _flag(SWITCH, "train without reconstruction", rule="the preset's")
    reconstruction_weight: float = _argument(
        "reconstruction_weight", NON_NEGATIVE, "the weight of the reconstruction loss"
    )
    conv_filters: int = _argument("conv_filters", COUNT, "filters in the first convolution")
    primary_types: int = _argument("primary_types", COUNT, "primary capsules at each position")
    capsule_dim: int = _argument("capsule_dim", COUNT, "values in each class capsule")
    share_weights: bool = _argument(
        "share_weights", SWITCH, "use one matrix for each class, for very many classes"
    )
    scale_primary: bool = _argument(
        "scale_primary", SWITCH, "divide the primary convolution by its types, as the authors do"
    )
    class_bias: bool = _argument(
        "use_bias", SWITCH, "give class capsules a bias, as the authors do"
    )
    algorithm: str = _flag(
        kinds.choice(ALGORITHMS), "how convolutions are computed", "auto", argument="algorithm"
    )
    precision: str = _flag(
        kinds.choice(["float32", "mixed_float16", "mixed_bfloat16"]),
        "the precision of training; the stored model and its test are in float32",
        "float32",
        rule="float32, or mixed_bfloat16 for images where the GPU or the CPU is faster with it",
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
        "pretrained digit model",
        "",
    )
    freeze: bool = _flag(SWITCH, "keep the layers of `init_from` fixed", False)

    @property
    def source(self) -> str:
        """What the network comes from."""
        return self.model or self.backbone or self.init_from or self.preset


@dataclass(frozen=True, kw_only=True)
class ScheduleRecipe:
    """How to train, and what the run writes."""

    epochs: int = _flag(
        COUNT, "passes over the data", 8, rule="the preset's, or more for small data", is_free=True
    )
    batch_size: int = _flag(
        COUNT, "samples in a batch, over all devices", rule="128, or 32 for small data"
    )
    epoch_steps: int = _flag(COUNT, "batches in an epoch, instead of one pass over the data", 0)
    class_weights: bool = _flag(SWITCH, "weight each class by its inverse frequency", False)
    seed: int = _flag(
        NATURAL, "the random seed of the initial weights, the shuffling and the augmentation", 0
    )
    stop_at: float = _flag(
        kinds.ACCURACY, "stop once the validation accuracy reaches this", 0.0, is_free=True
    )
    keep_best: bool = _flag(SWITCH, "keep the epoch that is best on validation data", False)
    patience: int = _flag(
        COUNT, "stop after this many epochs without improvement; implies `keep_best`", 0
    )
    fine_tune: bool = _flag(
        SWITCH, "after the epochs on a frozen backbone, train it too", False, is_free=True
    )
    fine_tune_epochs: int = _flag(COUNT, "the epochs of fine-tuning", 3, is_free=True)
    fine_tune_rate: float = _flag(POSITIVE, "the peak learning rate in fine-tuning", 2e-5)
    optimizer: str = _flag(
        kinds.choice(["adam", "muon"]),
        "adam is the paper's; muon changes how convolutions learn, and needs fewer steps",
        "adam",
    )
    learning_rate: float = _flag(
        POSITIVE,
        "the peak learning rate",
        rule="the preset's, or less for few classes or large images",
    )
    decay_steps: float = _flag(
        POSITIVE,
        "decay the learning rate by 4% in this many steps, instead of as in the preset",
        0.0,
    )
    weight_decay: float = _flag(NON_NEGATIVE, "decoupled weight decay, as in AdamW", 0.0)
    devices: int = _flag(
        COUNT, "train on this many GPUs. For several machines, set TF_CONFIG", 1, is_free=True
    )
    checkpoint_minutes: float = _flag(
        NON_NEGATIVE, "minutes between checkpoints within an epoch", 3.0, is_free=True
    )
    tensorboard: bool = _flag(SWITCH, "write TensorBoard logs into the run", False, is_free=True)
    no_report: bool = _flag(SWITCH, "do not write report.html", False, is_free=True)
    no_test: bool = _flag(
        SWITCH, "stop at the validation metric, without test, export or report", False, is_free=True
    )
    #: The learning rate follows a "cosine", or the "paper"'s exponential decay.
    decay: str = "paper"
    #: The share of the steps in which the learning rate climbs to the top of its cosine.
    warm_up: float = 0.0
    #: Without a `learning_rate`, it is this multiple of the model's own starting rate.
    rate_factor: float = 1.0
    #: Small data gets more `epochs`, until it has had this many steps.
    min_steps: int = 225

    @property
    def needs_validation(self) -> bool:
        return bool(self.stop_at or self.keep_best)


@dataclass(frozen=True)
class Recipe:
    """Everything that a run does. `run.recipe` is one, and so is each preset."""

    data: DataRecipe = DataRecipe()
    augment: AugmentRecipe = AugmentRecipe()
    model: ModelRecipe = ModelRecipe()
    schedule: ScheduleRecipe = ScheduleRecipe()

    def fields(self) -> dict[str, Any]:
        """Return the fields of all parts, as config.json stores them."""
        return {name: value for part in vars(self).values() for name, value in vars(part).items()}

    def replace(self, **fields: Any) -> "Recipe":
        """Return a recipe with other values for some fields, in whichever part they are."""
        unknown = fields.keys() - self.fields().keys()
        if unknown:
            raise TypeError(f"A recipe has no field {min(unknown)!r}.")
        parts = []
        for part in vars(self).values():
            own = {name: fields[name] for name in vars(part) if name in fields}
            parts.append(dataclasses.replace(part, **own))
        return Recipe(*parts)


def flags_of(part: Any) -> dict[str, Flag]:
    """Return the flags among the fields of a recipe's part, by name."""
    return {f.name: f.metadata["flag"] for f in dataclasses.fields(part) if f.metadata}
