"""The functions that a SavedModel offers."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from keras_capsnet.export.decoding import decode_picture
from keras_capsnet.export.image_file import checked
from keras_capsnet.export.preparing import for_any_cpu
from keras_capsnet.models.capsule_model import CapsuleModel
from keras_capsnet.models.classifier import Classifier, class_names
from keras_capsnet.models.contract import InputContract
from keras_capsnet.models.input_checks import SLACK
from keras_capsnet.models.segmenter import Segmenter
from keras_capsnet.ops.vectors import length
from keras_capsnet.preprocessing.fitting import as_inputs, as_measured, fit_picture
from keras_capsnet.preprocessing.formats.masks import values_of
from keras_capsnet.utils.aliases import Tensor

_CHUNK = 128

# Servers have XLA off, and AutoGraph would take seconds to rewrite code that does not need it.
_traced = functools.partial(tf.function, jit_compile=False, autograph=False)


def trace_signatures(model: Classifier) -> dict[str, Any]:
    """Return a concrete function for each signature that suits the model."""
    arrays = tf.TensorSpec((None, *model.contract.exported_shape), tf.float32, "images")
    files = tf.TensorSpec((None,), tf.string, "image_bytes")
    encode = _in_one_function(
        for_any_cpu(model.encoder()) if isinstance(model, CapsuleModel) else model
    )

    def serving_default(images: Tensor) -> dict[str, Tensor]:
        return _classify(model, encode(_checked_images(model, images)))

    def encoded(image_bytes: Tensor) -> dict[str, Tensor]:
        return _classify(model, encode(_decoded(model.contract, image_bytes)))

    def explain(images: Tensor) -> dict[str, Tensor]:
        images = _checked_images(model, images)
        return _explain(model, images, encode(images))

    def assess(images: Tensor) -> dict[str, Tensor]:
        images = _checked_images(model, images)
        return _assess(model, calibration, images, encode(images))

    specs: dict[Callable[..., Any], Any] = {serving_default: arrays}
    if isinstance(model, CapsuleModel):
        specs[explain] = arrays
    if (calibration := model.calibration) is not None:
        specs[assess] = arrays
    if model.contract.takes_files:
        specs[encoded] = files
    return {
        function.__name__: _traced(function).get_concrete_function(spec)
        for function, spec in specs.items()
    }


def _in_one_function(network: keras.Model) -> Callable[[Tensor], Tensor]:
    """Return `network` as a function that is traced once, and that all signatures share."""

    def call(images: Tensor) -> Tensor:
        return tf.cast(network(images, training=False), tf.float32)

    output = tf.TensorSpec(network.output_shape[1:])
    signature = [tf.TensorSpec(network.input_shape)]
    if len(output.shape) > 2:  # A segmenter's inputs are large, and come few at a time.
        return _traced(call, signature)
    return _traced(lambda images: _in_chunks(call, images, output), signature)


def _in_chunks(
    function: Callable[[Tensor], Tensor], batch: Tensor, output: tf.TensorSpec
) -> Tensor:
    """Return `function(batch)`, for a function that gives one `output` for each sample.

    Memory then hardly grows with the batch, and the allocator reuses its blocks.
    """

    def next_chunk(done: Tensor) -> list[Tensor]:
        return [tf.concat([done, function(batch[tf.shape(done)[0] :][:_CHUNK])], axis=0)]

    (done,) = tf.while_loop(
        lambda done: tf.shape(done)[0] < tf.shape(batch)[0],
        next_chunk,
        [tf.zeros((0, *output.shape), output.dtype)],
        shape_invariants=[tf.TensorShape((None, *output.shape))],
        parallel_iterations=1,
    )
    return done


def _checked_images(model: Classifier, images: Tensor) -> Tensor:
    images = tf.ensure_shape(images, (None, *model.contract.exported_shape))
    if model.value_range is None:
        finite = tf.reduce_all(tf.math.is_finite(images))
        images = checked(images, finite, "`images` holds NaN or infinite values.")
        return as_measured(images, model.contract)
    low, high = model.value_range
    slack = SLACK * (high - low)
    within = tf.reduce_all((images >= low - slack) & (images <= high + slack))
    message = f"`images` must hold numbers from {low:g} to {high:g}. Rescale them. They run from"
    return checked(images, within, message, tf.reduce_min(images), "to", tf.reduce_max(images))


def _decoded(contract: InputContract, image_bytes: Tensor) -> Tensor:
    pixels = tf.map_fn(
        lambda content: fit_picture(decode_picture(content, contract.depth), contract),
        tf.ensure_shape(image_bytes, (None,)),
        fn_output_signature=tf.TensorSpec(contract.picture_shape, tf.uint8),
        parallel_iterations=1,  # A request holds one full-size picture at a time.
    )
    return as_inputs(pixels, contract)


def _classify(model: Classifier, output: Tensor) -> dict[str, Tensor]:
    """Name the classes, from their capsules or their scores."""
    scores = length(output) if isinstance(model, CapsuleModel) else output
    names = tf.constant(class_names(model))
    class_id = tf.argmax(scores, axis=-1)
    if isinstance(model, Segmenter):
        mask = tf.gather(values_of(class_names(model)).astype("int32"), class_id)
        return {"scores": scores, "class_id": class_id, "mask": mask}
    if scores.shape[1] < model.num_classes:  # A lone probability, of the second class.
        class_id = tf.cast(scores[:, 0] > 0.5, tf.int64)
    outputs = {"scores": scores, "class_id": class_id, "label": tf.gather(names, class_id)}
    if model.multi_label:
        outputs["present"] = model.present(scores)
        outputs["labels"] = tf.where(outputs["present"], names, "")
    return outputs


def _assess(model: Any, calibration: Any, images: Tensor, output: Tensor) -> dict[str, Tensor]:
    outputs = _classify(model, output)
    errors = model.misfit(images, output, outputs["scores"])
    return {
        **outputs,
        "probabilities": calibration.probabilities(outputs["scores"]),
        "unfamiliar": calibration.unfamiliar(outputs["scores"], errors),
    }


def _explain(model: CapsuleModel, images: Tensor, capsules: Tensor) -> dict[str, Tensor]:
    outputs = {"capsules": capsules}
    if model.decoder is not None:
        longest = tf.argmax(length(capsules), axis=-1)
        drawn = model.redraw(model.to_unit(images), capsules, longest)
        outputs["reconstruction"] = tf.cast(model.from_unit(drawn), tf.float32)
    return outputs
