"""A data set of grey or RGB images."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_capsnet.data.samples import Samples
from keras_capsnet.errors import UserError, refuse_unusable, some
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.models.contract import Depth, InputContract
from keras_capsnet.models.head import pretrained_in
from keras_capsnet.preprocessing import preprocessor_for
from keras_capsnet.preprocessing.depth import Block
from keras_capsnet.preprocessing.formats.images import Unreadable
from keras_capsnet.preprocessing.formats.tiff import is_stack
from keras_capsnet.recipe.kinds import SAMPLE
from keras_capsnet.recipe.parts import DataRecipe, Recipe
from keras_capsnet.recipe.presets import ARRAY_PRESETS, RECIPES, TEXT_PRESETS
from keras_capsnet.trainer.data.duplicates import Marks
from keras_capsnet.trainer.data.inputs.base import Inputs, Reader, in_threads
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.data.sources import PLAIN_IMAGES, stored_images
from keras_capsnet.trainer.request import Request
from keras_capsnet.utils.aliases import Shape

log = logging.getLogger(__name__)

# Images with no side over the first size keep theirs. Larger ones are resized to the second.
_LARGEST_KEPT, _PHOTO_SIZE = 64, (48, 48)

# The paper's data gets the paper's network. The sample is too small for its slow decoder.
_PAPER_NETWORK = {"mnist": "mnist", SAMPLE: "digits"}

# An image has no contrast if its darkest and brightest values are no further apart, out of 255.
_FAINT = 16

_BATCH = 128


class ImageInputs(Inputs):
    reads_ahead = fit_in_bfloat16 = True
    are_often_few = False
    value_range = (0, 1)
    kind_flag = PLAIN_IMAGES

    def survey(self, selection: DataRecipe) -> Manifest:
        if selection.columns:
            raise UserError("`columns` names the channels of recordings, and these are images.")
        return self.manifest

    def identity(self) -> bytes:
        return stored_images(self.manifest).identity()

    def usual_size(self, contract: InputContract) -> Shape:
        rows = np.flatnonzero(self.manifest["given"] == "train")
        rows = rows if len(rows) else np.arange(len(self.manifest))
        chosen = rows[np.unique(np.linspace(0, len(rows) - 1, 31).astype(int))]
        sizes = []
        for read in stored_images(self.manifest.only(chosen)).blocks(contract.depth):
            with suppress(UserError):
                sizes += [image.shape[:-1] for image in read().pixels]
        return tuple(np.median(sizes, axis=0).astype(int).tolist()) if sizes else ()

    def choose(self, request: Request, base: CapsNet | None) -> tuple[Recipe, InputContract]:
        selection = request.recipe.data
        chosen = request.recipe.model
        contract = self.contract_at_own_size(selection)
        own_size = self.usual_size(contract) or _PHOTO_SIZE
        is_small = max(own_size) <= _LARGEST_KEPT
        name = chosen.preset or _default_preset(request, is_small, base)
        if name in {*ARRAY_PRESETS, *TEXT_PRESETS} or (
            base is not None and base.contract.kind != self.kind
        ):
            raise UserError(
                f"{chosen.source} is not for plain images, and the data was read as those. If it "
                "holds something else, pass `kind=signal` or `kind=volume`."
            )
        request.refuse("Only signals take", "noise")
        preset = (request.base or RECIPES[name]).replace(preset=name)
        preset = preset.replace(crop=request.get("crop", preset.data.crop))
        size = selection.image_size or (own_size if is_small else _PHOTO_SIZE)
        if len(size) != 2:
            raise UserError("`image_size` has three sides, and the data is not volumes.")
        channels = selection.channels or stored_images(self.manifest).channels or 3
        shape = (*size, channels) if base is None else base.image_shape
        _check_size(shape, own_size, preset, request.get("cut_out", 0))
        return preset, replace(contract, shape=shape)

    def contract_at_own_size(self, selection: DataRecipe) -> InputContract:
        stated = Depth(selection.bit_depth) if selection.bit_depth else None
        depth = stored_images(self.manifest).depth(stated)
        return InputContract((None, None, selection.channels), depth=depth)

    def bit_depth(self, contract: InputContract) -> int:
        return contract.depth.bits or 8

    def contract_for(self, contract: InputContract, bit_depth: int | None) -> InputContract:
        known = contract.with_bit_depth(bit_depth).depth
        return replace(contract, depth=stored_images(self.manifest).depth(known))

    def require_suited(self, contract: InputContract) -> None:
        if contract.kind != self.kind:
            raise UserError(f"The model takes a {contract.kind}, and these are plain images.")

    def blocks(self, contract: InputContract) -> Iterator[Reader]:
        return stored_images(self.manifest).blocks(contract.depth)

    def marks(self, block: Block) -> Marks:
        return Marks.of(*block)

    def finish(self, samples: Samples, request: Request) -> None:
        selection = request.recipe.data
        chosen = request.recipe.model
        is_set = selection.channels or chosen.backbone or chosen.init_from
        if not (is_set or stored_images(self.manifest).channels) and samples.store.is_grey:
            samples.store.channels = 1
        height, width, channels = samples.sample_shape
        if min(height, width) < 4:
            log.warning(
                f"The images are {height} high and {width} wide, with {channels} channel(s). If "
                "that is wrong, store them as (n, height, width, channels), or pass `kind=signal`."
            )
        ends = [(x.min(axis=(1, 2, 3)), x.max(axis=(1, 2, 3))) for x in samples.chunks()]
        darkest, brightest = np.concatenate(ends, axis=1)
        is_faint = brightest - darkest <= _FAINT
        # A few faint images are natural, as of the sea. Black or white ones are not.
        rows = np.flatnonzero(is_faint if is_faint.mean() > 0.5 else _is_blank(darkest, brightest))
        if len(rows):
            log.warning(
                f"{len(rows):,} of {len(samples):,} images have no contrast, or are nearly black "
                f"or white, such as {some(self.manifest['name'][rows[:3]])}."
            )

    def notes(self, contract: InputContract) -> list[str]:
        return []

    @staticmethod
    def batches_of_files(
        files: Sequence[str], contract: InputContract
    ) -> Iterator[tuple[list[str], np.ndarray]]:
        preprocessor = preprocessor_for(contract)
        problems = []
        if preprocessor.file_decoder() is None:
            raise UserError(
                "Image files need a model of grey or RGB images of one size, with a `value_range`. "
                f"This one takes {contract.shape}, in the range {contract.value_range}."
            )

        def read(path: Path) -> Block:
            if is_stack(path):
                raise Unreadable(f"{path} has several pages, and the model takes one image.")
            return preprocessor.read(path)

        readers = (partial(read, Path(file)) for file in files)
        results = zip(files, in_threads(readers, preprocessor.fit), strict=True)
        while batch := list(itertools.islice(results, _BATCH)):
            problems += [str(result) for _, result in batch if isinstance(result, UserError)]
            good = [(file, x) for file, x in batch if not isinstance(x, UserError)]
            if not good:
                continue
            names = [file for file, _ in good]
            images = np.concatenate([x for _, x in good])
            is_blank = _is_blank(images.min(axis=(1, 2, 3)), images.max(axis=(1, 2, 3)))
            if blank := list(itertools.compress(names, is_blank)):
                log.warning(f"These images are nearly black or white: {some(blank, 5)}.")
            yield names, np.asarray(preprocessor.inputs(tf.constant(images)))
        refuse_unusable(problems)


def _default_preset(request: Request, is_small: bool, base: CapsNet | None) -> str:
    if request.recipe.model.model:
        return "own"
    if base is None:
        return _PAPER_NETWORK.get(request.recipe.data.dataset, "compact" if is_small else "photos")
    # It brings the model, and takes only the preset's schedule.
    if base.backbone is None:
        return "mnist"
    return "backbone" if pretrained_in(base) else "photos"


def _check_size(shape: Any, own_size: Shape, preset: Recipe, cut_out: int) -> None:
    height, width, _ = shape
    if (height, width) != own_size:
        log.info(
            f"Resizing images of about {own_size[0]}×{own_size[1]} to {height}×{width} "
            "(height×width). `image_size` sets the size."
        )
    if min(height, width) <= preset.data.crop:
        raise UserError(f"{preset.model.preset} needs an `image_size` of over {preset.data.crop}.")
    if cut_out >= max(height, width):
        raise UserError(f"`cut_out` must be smaller than the images, which are {height}×{width}.")


def _is_blank(darkest: np.ndarray, brightest: np.ndarray) -> np.ndarray:
    """Return which images are nearly all black, or nearly all white."""
    return np.asarray((brightest <= _FAINT) | (darkest >= 255 - _FAINT))
