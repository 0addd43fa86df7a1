"""The layers and networks that `speed.py` times. Each function returns one job.

They import Keras only when they are called, in the process whose environment they need.
"""

import sys
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from race import warmed_up

Job = Callable[[], Any]


def digits(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return that many of the bundled digits, from 0 to 1, and their labels."""
    package = Path(find_spec("keras_capsnet").origin).parent
    with np.load(package / "data" / "mnist_sample.npz") as sample:
        rows = np.arange(count) % len(sample["y_train"])
        return sample["x_train"][rows, ..., None] / np.float32(255), sample["y_train"][rows]


def layer(kind: str, shape: tuple[int, ...], parents: int, dim: int, stride: int = 1) -> Job:
    """A forward and backward pass over a batch of lists, or of grids in windows of 3×3.

    `kind` is "textbook", a router's name, "own", "exponential" or "transposed".
    """
    import keras
    import textbook

    import keras_capsnet as kc

    options: dict[str, Any] = {"router": kind} if kind in kc.routers.BY_NAME else {}
    if kind == "exponential":
        options["activation"] = kc.exponential_squash
    if kind == "own":
        sys.path.append(str(Path(__file__).parents[1] / "examples"))
        from own_router import Sharpened

        options["router"] = Sharpened()
    if kind == "textbook":
        made = textbook.ConvRouting(parents, dim, stride) if len(shape) > 3 else textbook.Routing()
    elif kind == "transposed":
        made = kc.ConvCapsuleTranspose(parents, dim, 3, 2, "same")
    elif len(shape) > 3:
        made = kc.ConvCapsule(parents, dim, 3, stride, **options)
    else:
        made = kc.CapsuleLayer(parents, dim, **options)
    made.build(shape)
    u = kc.squash(np.random.default_rng(0).normal(size=shape).astype("float32"))
    return _with_gradients(made, keras.ops.cast(u, made.compute_dtype))


def convolution(algorithm: str, batch: int, side: int, inputs: int, *window: int) -> Job:
    """A forward and backward pass of a convolution. `window` is its filters, size and stride."""
    import keras

    from keras_capsnet.layers.feature_conv import FeatureConv

    made, shape = FeatureConv(*window, algorithm=algorithm), (batch, side, side, inputs)
    made.build(shape)
    return _with_gradients(made, keras.random.uniform(shape))


def _with_gradients(made: Any, x: Any) -> Job:
    """The step is compiled as Keras would compile it: with XLA on JAX and on a GPU."""
    import keras

    if keras.backend.backend() == "jax":
        import jax

        def loss(x: Any, weights: Any) -> Any:
            with keras.StatelessScope(zip(made.weights, weights, strict=True)):
                return (made(x).astype("float32") ** 2).mean()

        step, weights = jax.jit(jax.grad(loss, (0, 1))), [each.value for each in made.weights]
        return warmed_up(lambda: jax.block_until_ready(step(x, weights)))

    import tensorflow as tf

    def one_step_on_data(x: Any) -> Any:  # Keras's name, by which layers know a step of `fit`.
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_mean(tf.cast(made(x), "float32") ** 2)
        return tape.gradient(loss, [x, *made.trainable_weights])

    spec, on_gpu = (
        tf.TensorSpec((None, *x.shape[1:]), x.dtype),
        tf.config.get_visible_devices("GPU"),
    )
    step = tf.function(one_step_on_data, [spec], autograph=False, jit_compile=bool(on_gpu))
    return warmed_up(lambda: (step(x), tf.test.experimental.sync_devices()))


def in_precision(precision: str, prepare: Callable[..., Job], *arguments: Any) -> Job:
    """Another job of this module, with its layers under a dtype policy."""
    import keras

    keras.config.set_dtype_policy(precision)
    try:
        return prepare(*arguments)
    finally:
        keras.config.set_dtype_policy("float32")


def classifier(name: str) -> Any:
    """Return a preset's network, or for "textbook" the paper's from stock layers."""
    import textbook

    import keras_capsnet as kc

    return textbook.build()[1] if name == "textbook" else kc.CapsNet.from_preset(name)


def fit(name: str, batch: int, steps: int) -> Job:
    """A step of `fit` on arrays, from an epoch of `steps`. The batch's size is not a constant."""
    import keras
    import textbook

    import keras_capsnet as kc

    x, y = digits(batch * (steps + 1) + 2)
    if name == "textbook":
        one_hot = np.eye(10, dtype="float32")[y]
        model, x, y = textbook.build()[0], [x, one_hot], [one_hot, x]
    else:
        model = classifier(name)
        model.compile(kc.preset_optimizer(name, model, steps=1000))

    def job() -> float:
        times: list[float] = []
        clock = keras.callbacks.LambdaCallback(*[lambda *_: times.append(time.perf_counter())] * 2)
        model.fit(x, y, batch, verbose=0, callbacks=[clock], steps_per_epoch=steps)
        return (times[1] - times[0]) / steps

    return warmed_up(job)


def predict(name: str, count: int) -> Job:
    """A whole call of `predict`."""
    model, (x, _) = classifier(name), digits(count)
    return warmed_up(lambda: model.predict(x, 128, verbose=0))


def call(name: str, count: int) -> Job:
    """A direct call of the model."""
    import keras

    model, (x, _) = classifier(name), digits(count)
    return warmed_up(lambda: keras.ops.convert_to_numpy(model(x)))


def preset_step(name: str, batch: int, patch: tuple[int, ...] = ()) -> Job:
    """A training step of a preset on random numbers, or of the segmenter on such a `patch`."""
    from keras_capsnet.models.u_nets import capsule_u_net

    model = capsule_u_net(patch, 3) if patch else classifier(name)
    x = np.random.default_rng(0).random((batch, *(patch or model.input_shape[1:])), "float32")
    y: Any = (x[..., 0] > 0.5).astype("int32") if patch else np.arange(batch) % 2
    if model.objects == 2:
        y = {"classes": np.tile([0, 1], (batch, 1)), "parts": np.stack([x, x], axis=1)}
    if model.channel_scale is not None:
        model.channel_scale.adapt([x])
    model.compile()
    return warmed_up(lambda: model.train_on_batch(x, y))
