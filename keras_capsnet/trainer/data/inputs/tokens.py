"""A data set of token numbers. It is read as signals of one channel, and then left as it is."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from keras_capsnet.errors import UserError
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.models.contract import InputContract
from keras_capsnet.preprocessing import preprocessor_for
from keras_capsnet.preprocessing.depth import Block
from keras_capsnet.recipe.parts import AugmentRecipe, Recipe
from keras_capsnet.recipe.presets import RECIPES
from keras_capsnet.trainer.data.inputs.arrays import ArrayInputs
from keras_capsnet.trainer.request import AUGMENTATIONS, Request


class TokenInputs(ArrayInputs):
    kind_flag = "signal"

    def choose(self, request: Request, base: CapsNet | None) -> tuple[Recipe, InputContract]:
        unused = (*AUGMENTATIONS, "image_size", "channels", "bit_depth", "window")
        name = "own" if request.recipe.model.model else "text"
        request.refuse(
            "Token numbers reach the `Embedding` untouched: drop",
            *unused,
            *["preset"] * (name == "own"),
        )
        preset = replace(request.base or RECIPES[name], augment=AugmentRecipe(shift=0))
        highest = max(each.values().max() for each in self._recordings)
        contract = InputContract((int(self._sizes.max()), 1), (0, int(highest)), kind=self.kind)
        return preset.replace(preset=name), contract

    def require_suited(self, contract: InputContract) -> None:
        length = contract.shape[0] or self._sizes.max()
        if (self._sizes != length).any() or self._channels > 1:
            raise UserError(f"Each sequence must be one row of {length:,} tokens. Pad them.")

    @staticmethod
    def batches_of_files(
        files: Sequence[str], contract: InputContract
    ) -> Iterator[tuple[list[str], np.ndarray]]:
        tokens = preprocessor_for(contract)
        _, highest = contract.value_range or (0, np.inf)
        as_signals = InputContract((*contract.shape, 1), None, kind="signal")
        for names, x in ArrayInputs.batches_of_files(files, as_signals):
            if x.max() > highest:
                raise UserError(f"The model has no token {x.max():.0f}. Its last is {highest:.0f}.")
            yield names, tokens.inputs(tokens.fit([Block(x)])[0])
