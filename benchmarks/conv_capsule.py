"""Time a training step of `ConvCapsule` against a textbook one, and compare their memory.

    python benchmarks/conv_capsule.py [--rounds 3]

Each measurement has a process of its own, and the two layers take turns. Memory is how far the
process's peak rises during the steps.
"""

import argparse
import multiprocessing
import resource
import statistics
import time
from typing import Any

BATCH, STEPS = 32, 6

# The input grid, then the parents, their dimension and the stride. Every window is 3×3.
CASES = {
    "12×12 of 8 types, to 8": ((12, 12, 8, 8), 8, 8, 1),
    "14×14 of 16 types, to 16": ((14, 14, 16, 8), 16, 16, 2),
    "6×6 of 32 types, to 32": ((6, 6, 32, 8), 32, 8, 1),
}


def textbook(parents: int, dim: int, stride: int) -> Any:
    """Return a layer that extracts patches, tiles them for each parent, and routes by einsums."""
    import keras
    from keras import ops
    from textbook import squash

    class Textbook(keras.layers.Layer):
        def build(self, shape: Any) -> None:
            self.w = self.add_weight((parents, 9 * shape[3], dim, shape[4]))

        def call(self, grid: Any) -> Any:
            _, height, width, types, input_dim = grid.shape
            pixels = ops.reshape(grid, (-1, height, width, types * input_dim))
            patches = ops.image.extract_patches(pixels, 3, stride)
            u = ops.tile(ops.reshape(patches, (-1, 1, 9 * types, input_dim)), (1, parents, 1, 1))
            u_hat = ops.einsum("jiDd,bjid->bjiD", self.w, u)
            b = ops.zeros_like(u_hat[..., 0])
            for iteration in range(3):
                v = squash(ops.einsum("bji,bjiD->bjD", ops.softmax(b, axis=1), u_hat))
                if iteration < 2:
                    b = b + ops.einsum("bjD,bjiD->bji", v, u_hat)
            return ops.reshape(v, (-1, *patches.shape[1:3], parents, dim))

    return Textbook()


def measure(case: str, is_ours: bool) -> tuple[float, float]:
    """Return the seconds and the megabytes of a step, with gradients for the input too."""
    import keras
    import numpy as np
    import tensorflow as tf

    import keras_capsnet as kc

    shape, parents, dim, stride = CASES[case]
    ours, theirs = kc.ConvCapsule(parents, dim, 3, stride), textbook(parents, dim, stride)
    grid = kc.squash(np.random.default_rng(0).normal(size=(BATCH, *shape)).astype("float32"))
    for each in (ours, theirs):
        each.build(grid.shape)
    theirs.set_weights(ours.get_weights())
    np.testing.assert_allclose(ours(grid[:1]), theirs(grid[:1]), atol=1e-4)
    layer, optimizer = ours if is_ours else theirs, keras.optimizers.Adam()

    @tf.function(input_signature=[tf.TensorSpec((None, *shape))])
    def step(x: Any) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_mean(layer(x, training=True) ** 2)
        below, *gradients = tape.gradient(loss, [x, *layer.trainable_weights])
        optimizer.apply(gradients, layer.trainable_weights)
        return below

    step.get_concrete_function()
    before, ends = _peak(), []
    for _ in range(STEPS + 1):
        step(grid).numpy()
        ends.append(time.perf_counter())
    return float(np.median(np.diff(ends))), _peak() - before


def _peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    print("| grid | textbook | `ConvCapsule` | speed |\n|---|---|---|---|")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for case in CASES:
            found = pool.starmap(measure, [(case, False), (case, True)] * rounds, chunksize=1)
            theirs, ours = (
                [statistics.median(each) for each in zip(*found[side::2], strict=True)]
                for side in (0, 1)
            )
            cells = [f"{1000 * seconds:.0f} ms, {size:,.0f} MB" for seconds, size in (theirs, ours)]
            print(f"| {case} | {' | '.join(cells)} | {theirs[0] / ours[0]:.1f}× |", flush=True)


if __name__ == "__main__":
    main()
