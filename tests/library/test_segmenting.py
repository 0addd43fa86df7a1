"""The transposed capsules, the segmenter's tiles, and its loss."""

import keras
import numpy as np
import pytest
from reference import relative_error

import keras_capsnet as kc
from keras_capsnet.losses import pixel_loss
from keras_capsnet.models import segmenter
from keras_capsnet.models.u_nets import capsule_u_net, plain_u_net


@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize(
    ("size", "taps", "stride"), [((5,), 2, 3), ((3, 4), 3, 2), ((4, 3), 4, 2), ((2, 3, 2), 2, 2)]
)
def test_one_iteration_is_a_transposed_convolution(size, taps, stride, padding, rng):
    u, rank = rng.normal(size=(2, *size, 3, 4)).astype("float32"), len(size)
    layer = kc.ConvCapsuleTranspose(2, 5, taps, stride, padding, routings=1)
    found = layer(u)
    w = layer.kernel.numpy().reshape(2, -1, 3, 5, 4)[:, ::-1].transpose(1, 0, 3, 2, 4)
    stock = getattr(keras.layers, f"Conv{rank}DTranspose")(
        10, taps, stride, padding, use_bias=False
    )
    stock.build((None, *size, 12))
    stock.set_weights([w.reshape(*[taps] * rank, 10, 12)])
    s = stock(u.reshape(2, *size, 12)).numpy() / 2
    assert found.shape == layer.compute_output_shape(u.shape)
    assert relative_error(found, kc.squash(s.reshape(*s.shape[:-1], 2, 5))) < 1e-4


def test_each_position_routes_only_the_capsules_that_reach_it(rng):
    u = rng.normal(size=(1, 2, 2, 3, 4)).astype("float32")
    found = (layer := kc.ConvCapsuleTranspose(2, 5, 2, 2))(u)
    alone = kc.CapsuleLayer(2, 5)
    alone.build((None, 3, 4))
    alone.set_weights([layer.kernel.numpy().reshape(2, 4, 3, 5, 4)[:, 3]])
    assert relative_error(found[:, 2, 0], alone(u[:, 1, 0])) < 1e-4


@pytest.mark.parametrize(
    ("patch", "size"),
    [((64, 64), (141, 99)), pytest.param((32, 32, 32), (99, 9, 13), marks=pytest.mark.long)],
)
def test_tiles_leave_no_seams(patch, size, monkeypatch, rng):
    model = capsule_u_net((*patch, 1), 3, conv_filters=4, primary_types=2)
    x = rng.uniform(size=(*size, 1)).astype("float32")
    model(x[None], training=True)  # Its normalisation then lets every level count.
    whole = model.predict(x[None], verbose=0)[0].argmax(axis=-1)
    monkeypatch.setattr(segmenter, "_TILE", {2: 16, 3: 16})
    assert len(np.unique(whole)) == 3
    np.testing.assert_array_equal(model.segment(x), whole)


def test_a_model_of_one_size_segments_any(rng):
    model = kc.Segmenter(keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Dense(2)]))
    model.set_weights([np.array([[-1, 1]]), np.array([0.5, -0.5])])
    x = rng.integers(256, size=(5, 21, 1), dtype="uint8")
    np.testing.assert_array_equal(model.segment(x), x[..., 0] > 127)


@pytest.mark.usefixtures("zero_weights")
def test_the_plain_u_net_is_as_large():
    wanted = capsule_u_net((64, 64, 3), 2).count_params()
    assert plain_u_net((64, 64, 3), 2, wanted).count_params() == pytest.approx(wanted, rel=0.03)


def test_the_loss_passes_over_ignored_pixels(rng):
    y, scores = rng.integers(-1, 3, (2, 5, 6)), rng.dirichlet(np.ones(3), (2, 5, 6))
    truth, p = np.eye(3)[y[y >= 0]], scores[y >= 0]
    dice = (2 * (truth * p).sum(0) + 1) / ((truth + p).sum(0) + 1)
    expected = -np.log((truth * p).sum(1)).mean() + 1 - dice[1:].mean()
    assert float(pixel_loss(y, scores.astype("float32"))) == pytest.approx(expected, rel=1e-4)
