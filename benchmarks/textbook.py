"""The peers: the paper's network and convolutional capsules, from stock `Conv2D` and einsums."""

import keras
from keras import ops

from keras_capsnet.utils.aliases import Shape, Tensor


def squash(s: Tensor) -> Tensor:
    squared = ops.sum(s * s, axis=-1, keepdims=True)
    return squared / (1 + squared) * s / ops.sqrt(squared + 1e-9)


def route(w: Tensor, u: Tensor) -> Tensor:
    u_hat = ops.einsum("jiDd,bid->bjiD", w, u)
    b = ops.zeros_like(u_hat[..., 0])
    for iteration in range(3):
        v = squash(ops.einsum("bji,bjiD->bjD", ops.softmax(b, axis=1), u_hat))
        if iteration < 2:
            b = b + ops.einsum("bjD,bjiD->bji", v, u_hat)
    return v


class Routing(keras.layers.Layer):
    """Ten 16-dimensional capsules, with einsum predictions and three einsum routing iterations."""

    def build(self, input_shape: Shape) -> None:
        self.w = self.add_weight((10, input_shape[1], 16, 8), "glorot_uniform")

    def call(self, u: Tensor) -> Tensor:
        return route(self.w, squash(u))


def margin_loss(labels: Tensor, lengths: Tensor) -> Tensor:
    present = labels * ops.relu(0.9 - lengths) ** 2
    return ops.sum(present + 0.5 * (1 - labels) * ops.relu(lengths - 0.1) ** 2, axis=-1)


def build() -> tuple[keras.Model, keras.Model]:
    """Return the compiled two-input, two-output training model, and the classifier inside it."""
    images, labels = keras.Input((28, 28, 1), name="images"), keras.Input((10,))
    x = keras.layers.Conv2D(256, 9, activation="relu")(images)
    x = keras.layers.Conv2D(256, 9, strides=2)(x)
    v = Routing()(keras.layers.Reshape((-1, 8))(x))
    lengths = ops.sqrt(ops.sum(v * v, axis=-1) + 1e-9)
    x = keras.layers.Flatten()(v * ops.expand_dims(labels, -1))
    for width, activation in ((512, "relu"), (1024, "relu"), (784, "sigmoid")):
        x = keras.layers.Dense(width, activation)(x)
    trainer = keras.Model([images, labels], [lengths, keras.layers.Reshape((28, 28, 1))(x)])
    trainer.compile("adam", [margin_loss, "mse"], loss_weights=[1, 0.0005 * 784])
    return trainer, keras.Model(images, lengths)


class ConvRouting(keras.layers.Layer):
    """Convolutional capsules over windows of 3×3, with einsums for the predictions and routing."""

    def __init__(self, parents: int, dim: int, stride: int) -> None:
        super().__init__()
        self.parents, self.dim, self.stride = parents, dim, stride

    def build(self, shape: Shape) -> None:
        self.w = self.add_weight((self.parents, 9 * shape[3], self.dim, shape[4]))

    def call(self, grid: Tensor) -> Tensor:
        _, height, width, types, input_dim = grid.shape
        pixels = ops.reshape(grid, (-1, height, width, types * input_dim))
        patches = ops.image.extract_patches(pixels, 3, self.stride)
        v = route(self.w, ops.reshape(patches, (-1, 9 * types, input_dim)))
        return ops.reshape(v, (-1, *patches.shape[1:3], self.parents, self.dim))
