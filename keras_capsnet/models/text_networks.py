"""The networks for token numbers: our two presets, and the stem that a pretrained encoder makes.

Their `value_range` runs from 0 to the last token's number. 0 is padding.
"""

import math
from typing import Any

import keras
from keras import ops

from keras_capsnet.errors import UserError
from keras_capsnet.layers.known_tokens import KnownTokens
from keras_capsnet.models import backbones
from keras_capsnet.models.stack import Stack
from keras_capsnet.utils.aliases import Arguments, Shape, Tensor

# The most stretches of a sequence that have matrices of their own.
_STRETCHES = 14


def text(
    input_shape: Shape = (64,),
    value_range: tuple[int, int] = (0, 9999),
    conv_filters: int = 128,
    dtype: Any = None,
    **_: Any,
) -> Arguments:
    """Filters over three words and over five, and the strongest response of each, anywhere."""
    tokens, x = _embedded(input_shape, value_range, 128, dtype)
    x = keras.layers.Dropout(0.5, dtype=dtype)(x)
    found = []
    for _layer in range(2):
        x = Stack(x.shape[1:], dtype).conv(conv_filters, 3, activation="relu")(x)
        x = x * _is_written(tokens)
        found.append(_strongest(x, dtype))
    x = ops.concatenate(found, axis=-1)
    return _on_stem(tokens, x, value_range, conv_filters, primary_types=16)


def sequence(
    input_shape: Shape = (100,),
    value_range: tuple[int, int] = (0, 5),
    conv_filters: int = 96,
    dtype: Any = None,
    **_: Any,
) -> Arguments:
    """Triplets, then motifs. Capsules see each stretch, and each motif's best match anywhere."""
    tokens, x = _embedded(input_shape, value_range, 8, dtype)
    x = Stack(x.shape[1:], dtype).block(conv_filters, 3).block(conv_filters, 9)(x)
    x = x * _is_written(tokens)
    size = math.ceil(x.shape[1] / _STRETCHES)
    stretches = keras.layers.AveragePooling1D(size, None, "same", "channels_last", dtype=dtype)(x)
    # A mean is smaller than a peak.
    x = ops.concatenate([2.0 * stretches, _strongest(x, dtype)], axis=1)
    x = keras.layers.Dropout(0.4, dtype=dtype)(x)
    return _on_stem(tokens, x, value_range, conv_filters, primary_types=4)


def _embedded(
    shape: Shape, value_range: tuple[int, int], dim: int, dtype: Any
) -> tuple[Tensor, Tensor]:
    """Return the input, and its tokens' vectors. Those of padding are zero."""
    if len(shape) != 1 or shape[0] is None:
        raise ValueError(f"This preset takes (tokens,). Received: input_shape={shape}")
    count = int(value_range[1]) + 1
    tokens = keras.Input(shape)
    known = KnownTokens(count, rate=0.1)(tokens)
    start = keras.initializers.RandomNormal(stddev=0.1)
    x = keras.layers.Embedding(count + 1, dim, start, dtype=dtype)(known)
    return tokens, x * _is_written(tokens)


def _is_written(tokens: Tensor) -> Tensor:
    return ops.expand_dims(ops.minimum(tokens, 1.0), -1)


def _strongest(x: Tensor, dtype: Any) -> Tensor:
    return keras.layers.GlobalMaxPooling1D("channels_last", keepdims=True, dtype=dtype)(x)


def _on_stem(tokens: Tensor, x: Tensor, value_range: Any, filters: int, **others: Any) -> Arguments:
    return {
        "input_shape": tokens.shape[1:],
        "value_range": value_range,
        "backbone": keras.Model(tokens, x, name="stem"),
        "conv_filters": filters,
        "num_classes": 2,
        "primary_kernel_size": 1,
        "primary_strides": 1,
        "decoder": False,
        **others,
    }


def load_encoder(source: str) -> tuple[keras.Model, tuple[str, ...]]:
    """Return a pretrained text encoder of KerasHub, and its vocabulary of word pieces."""
    load = backbones.hub_loader(source)
    from keras_hub.tokenizers import Tokenizer, WordPieceTokenizer

    try:
        network = load(source)
        takes_text = "token_ids" in network.input if isinstance(network.input, dict) else False
        tokenizer = Tokenizer.from_preset(source) if takes_text else None
    except Exception as error:  # Each hub, and each converter of weights, has its own errors.
        raise backbones.not_loaded(source, error) from None
    if not isinstance(tokenizer, WordPieceTokenizer) or tokenizer.get_vocabulary()[0] != "[PAD]":
        raise UserError(
            f"{source} is no text encoder with BERT's word pieces. Try "
            "hf://sentence-transformers/all-MiniLM-L6-v2, or another BERT or DistilBERT."
        )
    return network, tuple(tokenizer.get_vocabulary())


def encoder_backbone(network: keras.Model, length: int) -> keras.Model:
    """Return a frozen model from token numbers to the mean of the encoder's vectors for them."""
    tokens = keras.Input((length,))
    numbers = ops.cast(tokens, "int32")
    inputs = {"token_ids": numbers, "padding_mask": ops.minimum(numbers, 1)}
    output = network({name: inputs.get(name, 0 * numbers) for name in network.input})
    vectors = output["sequence_output"] if isinstance(output, dict) else output
    weights = _is_written(tokens)
    return backbones.frozen(tokens, ops.sum(vectors * weights, 1) / ops.sum(weights, 1))
