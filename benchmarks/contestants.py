"""What `speed.py` times. Each function sets one contestant up, in a process of its own.

It returns a function that takes some steps, and returns the seconds of each.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

Timer = Callable[[], list[float]]

BATCH, STEPS = 128, 4


def _timer(step: Callable[[], Any]) -> Timer:
    def seconds() -> float:
        start = time.perf_counter()
        step()
        return time.perf_counter() - start

    return lambda: [seconds() for _ in range(STEPS + 1)][1:]


def layer_step(kind: str, shape: tuple[int, ...], parents: int, dim: int, stride: int = 1) -> Any:
    """Return a layer's forward and backward pass, with the gradients of its input and weights.

    `kind` is "kernel", "stock" for our layer without the kernel, or "textbook". A `shape` of three
    sizes is a batch of lists, and one of five is a batch of grids.
    """
    import tensorflow as tf
    import textbook

    import keras_capsnet as kc

    u = kc.squash(np.random.default_rng(0).normal(size=shape).astype("float32"))
    layer = (
        kc.CapsuleLayer(parents, dim)
        if len(shape) == 3
        else kc.ConvCapsule(parents, dim, 3, stride)
    )
    layer.build(shape)
    if kind == "stock":
        layer._may_fuse = lambda: False
    if kind == "textbook":
        ours, layer = layer, textbook.ConvRouting(parents, dim, stride)
        layer.build(shape)
        layer.set_weights(ours.get_weights())
        np.testing.assert_allclose(ours(u[:1]), layer(u[:1]), atol=1e-4)

    @tf.function(input_signature=[tf.TensorSpec((None, *shape[1:]))])
    def step(u: Any) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(u)
            loss = tf.reduce_mean(layer(u) ** 2)
        return tape.gradient(loss, [u, *layer.trainable_weights])

    step.get_concrete_function()
    return lambda: step(u)


def layer(*arguments: Any) -> Timer:
    return _timer(layer_step(*arguments))


def _digits() -> tuple[np.ndarray, np.ndarray]:
    """As in most real data, the last batch is short, so the batch size is not a constant."""
    from importlib.util import find_spec
    from pathlib import Path

    package = Path(find_spec("keras_capsnet").origin).parent  # PyTorch's process imports no Keras.
    with np.load(package / "data" / "mnist_sample.npz") as sample:
        count = BATCH * (STEPS + 1) + 2
        return sample["x_train"][:count, ..., None], sample["y_train"][:count].astype("int64")


def _in_keras(call: Callable[..., Any]) -> Timer:
    """Time the full batches of `fit` or `predict`, with its input pipeline, without the first."""
    import keras

    def timer() -> list[float]:
        ends: list[float] = []

        class Clock(keras.callbacks.Callback):
            def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
                ends.append(time.perf_counter())

            on_predict_batch_end = on_train_batch_end

        call(verbose=0, callbacks=[Clock()])
        return np.diff(ends)[:STEPS].tolist()

    return timer


def network(name: str, method: str = "fit", precision: str = "float32") -> Timer:
    """A preset's network, or "textbook" for the paper's from stock layers, on real digits."""
    import textbook

    import keras_capsnet as kc

    pixels, y = _digits()
    x, one_hot = pixels / np.float32(255), np.eye(10, dtype="float32")[y]
    if name == "textbook":
        (trainer, model), data = textbook.build(), ([x, one_hot], [one_hot, x])
    else:
        trainer = model = kc.CapsNet.from_preset(name, dtype=precision)
        model.compile(kc.preset_optimizer(name, model, steps=1000))
        data = (x, y)
    if method == "predict":
        return _in_keras(lambda **options: model.predict(x, BATCH, **options))
    return _in_keras(lambda **options: trainer.fit(*data, BATCH, shuffle=False, **options))


def compact_in_pytorch(precision: str) -> Timer:
    """The network of `compact` in plain eager PyTorch, with AdamW."""
    import torch
    from torch import nn

    def block(inputs: int, filters: int, *pooling: nn.Module) -> list[nn.Module]:
        conv = nn.Conv2d(inputs, filters, 3, padding=1, bias=False)
        return [conv, *pooling, nn.BatchNorm2d(filters), nn.ReLU()]

    def stage(inputs: int, filters: int) -> list[nn.Module]:
        return block(inputs, filters, nn.MaxPool2d(2, ceil_mode=True)) + block(filters, filters)

    def squash(s: Any) -> Any:
        squared = (s * s).sum(-1, keepdim=True)
        return squared / (1 + squared) * s / torch.sqrt(squared + 1e-9)

    features = nn.Sequential(*stage(1, 32), *stage(32, 64), *stage(64, 128), nn.Conv2d(128, 96, 2))
    w = nn.Parameter(0.05 * torch.randn(10, 108, 16, 8))
    hidden = [nn.Linear(160, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU()]
    decoder = nn.Sequential(*hidden, nn.Linear(128, 784), nn.Sigmoid())
    optimizer = torch.optim.AdamW([*features.parameters(), w, *decoder.parameters()])
    pixels, labels = (torch.from_numpy(each[:BATCH]) for each in _digits())
    x, y = pixels.permute(0, 3, 1, 2) / 255, nn.functional.one_hot(labels, 10).float()

    def step() -> None:
        halved = torch.autocast("cpu", torch.bfloat16, enabled=precision != "float32")
        with halved:
            u = features(x).permute(0, 2, 3, 1).reshape(BATCH, -1, 8)
        u_hat = torch.einsum("jiDd,bid->bjiD", w, squash(u.float()))  # Ours routes in float32 too.
        b = torch.zeros(u_hat.shape[:3])
        for iteration in range(3):
            v = squash(torch.einsum("bji,bjiD->bjD", b.softmax(1), u_hat))
            if iteration < 2:
                b = b + torch.einsum("bjD,bjiD->bji", v, u_hat)
        lengths = v.norm(dim=-1)
        margin = y * (0.9 - lengths).relu() ** 2 + 0.5 * (1 - y) * (lengths - 0.1).relu() ** 2
        with halved:
            drawn = decoder((v * y[..., None]).flatten(1))
        optimizer.zero_grad()
        ((margin.sum() + 0.01 * ((drawn.float() - x.flatten(1)) ** 2).sum()) / BATCH).backward()
        optimizer.step()

    return _timer(step)


def peak_megabytes(*arguments: Any) -> float:
    """Return how far three steps of a layer raise the process's peak memory."""
    import resource

    import keras_capsnet as kc

    kc.CapsuleLayer(1, 1)(np.ones((1, 1, 1), "float32"))  # Loading the kernel is not counted.
    step, before = layer_step(*arguments), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for _ in range(3):
        step()
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def seconds_to_start() -> float:
    """Return what the first use of the kernel takes, with importing Numba, in both directions."""
    import keras_capsnet  # noqa: F401

    start = time.perf_counter()
    from keras_capsnet.ops.fast.kernel.arrays import Kernel

    kernel, one = Kernel(3, False, 0.0, 1), np.ones((1, 1, 1, 1), "float32")
    given = (one[0], np.ones((1, 1), "int32"), one, one[0, 0])
    kernel.backward(*given, *kernel.forward(*given))
    return time.perf_counter() - start
