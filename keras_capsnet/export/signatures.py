"""The functions that an export offers."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from keras_capsnet import _compat
from keras_capsnet.export.outputs import outputs_of
from keras_capsnet.export.preparing import for_any_cpu
from keras_capsnet.models.capsnet import CapsuleModel
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.ops.vectors import length
from keras_capsnet.preprocessing import preprocessor_for
from keras_capsnet.utils.aliases import Tensor

# Servers have XLA off, and AutoGraph would take seconds to rewrite code that does not need it.
_traced = functools.partial(tf.function, jit_compile=False, autograph=False)


def trace_signatures(model: Classifier) -> dict[str, Any]:
    """Return a concrete function for each signature of a SavedModel that suits the model."""
    preprocessor = preprocessor_for(model.contract).served()
    decode_files = preprocessor.file_decoder()
    calibration: Any = model.calibration
    has_capsules = isinstance(model, CapsuleModel)
    encode = _shared_encoder(model)

    def prepared(request: Tensor) -> Tensor:
        return preprocessor.from_request(preprocessor.validated(request))

    def answer(encoding: Tensor) -> dict[str, Tensor]:
        return outputs_of(model).served(model, length(encoding) if has_capsules else encoding)

    def serving_default(images: Tensor) -> dict[str, Tensor]:
        return answer(encode(prepared(images)))

    def explain(images: Tensor) -> dict[str, Tensor]:
        x = prepared(images)
        return _explained(model, x, encode(x))

    def assess(images: Tensor) -> dict[str, Tensor]:
        x = prepared(images)
        encoding = encode(x)
        outputs = answer(encoding)
        scores = outputs["scores"]
        outputs["probabilities"] = calibration.probabilities(scores)
        outputs["unfamiliar"] = calibration.unfamiliar(
            scores, model.reconstruction_errors(x, encoding, scores)
        )
        return outputs

    specs: dict[Callable[..., Any], Any] = {serving_default: preprocessor.request_spec()}
    if has_capsules:
        specs[explain] = preprocessor.request_spec()
    if calibration:
        specs[assess] = preprocessor.request_spec()
    if decode_files:

        def encoded(image_bytes: Tensor) -> dict[str, Tensor]:
            return answer(encode(decode_files(image_bytes)))

        specs[encoded] = tf.TensorSpec((None,), tf.string, "image_bytes")
    return {
        function.__name__: _traced(function).get_concrete_function(spec)
        for function, spec in specs.items()
    }


def trace_scores(model: Classifier) -> Any:
    """Return the one concrete function of an ONNX or LiteRT file. It checks nothing."""
    preprocessor = preprocessor_for(model.contract)

    def serving_default(images: Tensor) -> dict[str, Tensor]:
        scores = model(preprocessor.from_request(images), training=False)
        outputs = {"class_id": tf.argmax(scores, -1, tf.int32), "scores": scores}
        return {name: outputs[name] for name in outputs_of(model).converted}

    return _traced(serving_default).get_concrete_function(preprocessor.request_spec())


def _shared_encoder(model: Classifier) -> Callable[[Tensor], Tensor]:
    """Return the function to the class capsules, or else the scores. It is traced only once."""
    network = for_any_cpu(model.encoder()) if isinstance(model, CapsuleModel) else model
    chunk_size = outputs_of(model).chunk_size
    norms = [
        x for x in _compat.all_layers(network) if isinstance(x, keras.layers.BatchNormalization)
    ]

    def whole(batch: Tensor) -> Tensor:
        # As constants, a normalisation's four vectors fold into two. A constant bias is not fused
        # into its product, which is faster for a lone sample, and slower for many.
        layers = [network] if batch.shape[0] == 1 else norms
        with tf.init_scope():
            fixed = [(x, x.numpy()) for layer in layers for x in layer.weights if x.ndim == 1]
        with keras.StatelessScope([(weight, tf.constant(value)) for weight, value in fixed]):
            return tf.cast(network(batch, training=False), tf.float32)

    def in_chunks(batch: Tensor) -> Tensor:
        """Memory then hardly grows with the batch, and the allocator reuses its blocks."""

        def with_next_chunk(done: Tensor) -> list[Tensor]:
            chunk = batch[tf.shape(done)[0] :][:chunk_size]
            return [tf.concat([done, whole(chunk)], axis=0)]

        (done,) = tf.while_loop(
            lambda done: tf.shape(done)[0] < tf.shape(batch)[0],
            with_next_chunk,
            [tf.zeros((0, *network.output_shape[1:]))],
            shape_invariants=[tf.TensorShape((None, *network.output_shape[1:]))],
            parallel_iterations=1,
        )
        return done

    def one_or_many(batch: Tensor) -> Tensor:
        """With its shape known, a lone sample needs a third of the ops."""
        is_one = tf.shape(batch)[0] == 1
        return tf.cond(is_one, lambda: whole(batch[0][None]), lambda: in_chunks(batch))

    return _traced(one_or_many if chunk_size else whole, [tf.TensorSpec(network.input_shape)])


def _explained(model: Any, x: Tensor, capsules: Tensor) -> dict[str, Tensor]:
    outputs = {"capsules": capsules}
    if model.decoder is not None:
        longest = tf.argmax(length(capsules), axis=-1)
        reconstruction = model.reconstruction_for(model.to_unit(x), capsules, longest)
        outputs["reconstruction"] = tf.cast(model.from_unit(reconstruction), tf.float32)
    return outputs
