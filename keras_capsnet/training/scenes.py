"""The scenes that some presets make of pictures: overlapping pairs, or a digit on a canvas."""

from keras_capsnet.data.affine import Placed
from keras_capsnet.data.multimnist import Pairs
from keras_capsnet.data.samples import Readable, Samples
from keras_capsnet.errors import UserError
from keras_capsnet.training.settings import Settings


def staged(samples: Samples, split: str, settings: Settings, classes: int) -> Readable:
    """Return a split as its preset shows it to the model. Held-out scenes ignore `--seed`."""
    scene = settings.recipe.scene
    if scene is None:
        return samples
    seed = settings.seed if split == "train" else settings.split_seed
    stream = (seed, 1 + ("train", "validation", "test").index(split), 1)
    if scene == "placed":
        return Placed(samples, stream)
    copies = settings.test_pairs if split == "test" else 1
    try:
        return Pairs(samples, classes, settings.shift or 0, stream, copies)
    except ValueError as error:
        raise UserError(f"The {split} split does not suit {settings.preset}. {error}") from None
