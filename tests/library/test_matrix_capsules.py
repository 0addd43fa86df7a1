"""Matrix capsules and DeepCaps, against float64 NumPy that is written from the equations."""

import contextlib

import keras
import numpy as np
import pytest
import reference
import tensorflow as tf
import tiny
from reference import finite_differences, relative_error
from scipy import special

import keras_capsnet as kc
from keras_capsnet.models.deepcaps import CapsuleCell
from keras_capsnet.ops.vectors import digamma


def votes_of(grid, w, taps, stride, padding):
    """Return one sample's votes by (child, window), each as (parents, 16), and the windows."""
    height, width, types, _ = grid.shape
    if taps is None:
        windows = {(0, 0): list(np.ndindex(height, width))}
    else:
        reach = np.array([height, width]) - (taps - 1) * (padding == "valid")
        counts = -(-reach // stride)
        before = np.maximum((counts - 1) * stride + taps - [height, width], 0) // 2
        offsets = np.array(list(np.ndindex(taps, taps)))
        windows = {at: offsets + np.array(at) * stride - before for at in np.ndindex(*counts)}
    votes = {}
    for window, places in windows.items():
        for tap, (row, column) in enumerate(places):
            for kind in range(types if 0 <= row < height and 0 <= column < width else 0):
                pose = grid[row, column, kind, :16].reshape(4, 4)
                vote = pose @ w[:, kind + (tap * types if taps else 0)]
                if taps is None:
                    vote[:, :2, 3] += [(row + 0.5) / height, (column + 0.5) / width]
                votes[(row, column, kind), window] = vote.reshape(-1, 16)
    return votes, list(windows)


def em_step(n, mean, variance, beta_a, beta_u, usual, iteration):
    variance = variance + 0.01
    cost = n / usual * np.sum(beta_u + np.log(variance) / 2, axis=1, keepdims=True)
    logit = (1 - 0.95 ** (iteration + 1)) * (10 * beta_a - cost)

    def log_chance(vote):
        density = np.exp(-((vote - mean) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)
        return np.log(special.expit(logit[:, 0])) + np.log(density + 1e-300).sum(axis=1)

    return mean, logit, log_chance


def vb_step(n, mean, variance, beta_a, beta_u, usual, iteration):
    """Bishop's equations 10.58 to 10.66, for diagonal precisions."""
    kappa, nu = 1 + n, 17 + n
    centre, scatter = n * mean / kappa, 1 + n * variance + n / kappa * mean**2
    log_share = special.digamma(kappa) - special.digamma(kappa.sum())
    log_precision = np.sum(special.digamma(nu / 2) + np.log(2 / scatter), axis=1, keepdims=True)
    entropy = 8 * np.log(2 * np.pi * np.e) - log_precision / 2

    def log_chance(vote):
        distance = 16 / kappa + nu * np.sum((vote - centre) ** 2 / scatter, axis=1, keepdims=True)
        return (log_share + log_precision / 2 - distance / 2)[:, 0]

    return centre, beta_a - beta_u - np.exp(log_share) * entropy, log_chance


def routed(grid, w, beta_a, beta_u, router, routings, taps, stride, padding):
    """Return one sample's poses and activations, as (windows, parents, 17)."""
    votes, windows = votes_of(grid, w, taps, stride, padding)
    children = {child for child, _ in votes}
    usual = len(children) / (len(windows) * len(w))
    logits = {pair: np.zeros(len(w)) for pair in votes}
    for iteration in range(routings):
        r = {}
        for child in children:  # Its parents in all windows compete.
            own = [pair for pair in votes if pair[0] == child]
            shares = special.softmax([logits[pair] for pair in own]) * grid[child][16]
            r |= dict(zip(own, shares[..., None], strict=True))
        found = []
        for window in windows:
            own = [pair for pair in votes if pair[1] == window]
            n = sum(r[pair] for pair in own) + 1e-6
            mean = sum(r[pair] * votes[pair] for pair in own) / n
            variance = (sum(r[x] * (votes[x] - mean) ** 2 for x in own) + 1e-6 * mean**2) / n
            step = {"em": em_step, "vb": vb_step}[router]
            pose, logit, log_chance = step(n, mean, variance, beta_a, beta_u, usual, iteration)
            logits |= {pair: log_chance(votes[pair]) for pair in own}
            norm = np.sqrt(1.001) if router == "vb" else 1  # Batch normalisation, as it starts.
            found.append(np.hstack([pose / norm, special.expit(logit / norm)]))
    return np.array(found)


def random_grid(rng, *shape):
    poses, activations = 0.5 * rng.normal(size=(*shape, 16)), rng.uniform(0.1, 1, (*shape, 1))
    return np.concatenate([poses, activations], axis=-1).astype("float32")


@pytest.mark.parametrize(
    ("router", "routings", "taps", "stride", "padding"),
    [("em", 3, 3, 2, "same"), ("em", 2, None, 1, "valid"), ("vb", 2, 2, 1, "valid")],
)
@pytest.mark.parametrize("is_fused", [True, False])
def test_values_and_gradients(router, routings, taps, stride, padding, is_fused, rng):
    x = random_grid(rng, 2, 4, 3, 2)
    layer = kc.MatrixCapsule(3, taps, stride, padding, routings, router)
    layer.build(x.shape)
    weights = [layer.kernel, layer.procedure.beta_a, layer.procedure.beta_u]
    for weight in weights[1:]:
        weight.assign(0.2 * rng.normal(size=weight.shape))

    def expected(arrays):
        settings = (router, routings, taps, stride, padding)
        found = np.array([routed(grid, *arrays[1:], *settings) for grid in arrays[0]])
        if taps is None:
            found = found[..., :16] / reference.length(found[..., :16])[..., None] * found[..., 16:]
        return found.reshape(layer.compute_output_shape(x.shape))

    arrays = [x.astype("float64"), *(weight.numpy().astype("float64") for weight in weights)]
    upstream = rng.normal(size=expected(arrays).shape)
    inputs = tf.constant(x)
    with tf.GradientTape() as tape, contextlib.nullcontext() if is_fused else kc.stock_ops():
        tape.watch(inputs)
        found = layer(inputs)
        total = tf.reduce_sum(found * upstream)
    assert relative_error(found, expected(arrays)) < 2e-4
    for n, gradient in enumerate(tape.gradient(total, [inputs, *weights])):
        entries = [16, *rng.choice(arrays[n].size, 4)] if n < 2 else [0]
        slopes = finite_differences(lambda a: (expected(a) * upstream).sum(), arrays, n, entries)
        assert np.abs(np.ravel(gradient)[entries] - slopes).max() < 1e-3 * np.abs(gradient).max()


@pytest.mark.parametrize("router", ["em", "vb"])
def test_a_parent_of_one_child_or_of_none_stays_finite(router, rng):
    x = random_grid(rng, 2, 1, 1, 1)
    x[1, ..., 16] = 0
    layer, x = kc.MatrixCapsule(3, 1, routings=3, router=router), tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = layer(x)
    assert all(np.isfinite(each).all() for each in (y, *tape.gradient(y, [x, layer.kernel])))


def test_activations_do_not_saturate_with_many_children(rng):
    x = kc.PrimaryMatrixCap(32)(rng.normal(size=(2, 12, 12, 8)).astype("float32"))
    lengths = kc.Length()(kc.MatrixCapsule(2)(x))
    assert np.min(lengths) > 0.2 and np.max(lengths) < 0.8


def test_primary_capsules_are_linear_poses_and_logistic_activations(rng):
    layer, x = kc.PrimaryMatrixCap(2), rng.normal(size=(2, 3, 5)).astype("float32")
    layer.build(x.shape)
    kernel, bias = tiny.randomize(layer)
    expected = (x.astype("float64") @ kernel + bias).reshape(2, 3, 2, 17)
    expected[..., 16] = special.expit(expected[..., 16])
    assert relative_error(layer(x), expected) < 1e-5


def test_digamma():
    x = np.geomspace(0.5, 1e5, 30)
    np.testing.assert_allclose(
        digamma(keras.ops.array(x, "float64")), special.digamma(x), atol=1e-6
    )


def spread_loss(labels, activations, margin):
    leads = activations[np.arange(len(labels)), labels][:, None] - activations
    return np.mean(np.sum(np.maximum(margin - leads, 0) ** 2, axis=1) - margin**2)


def test_the_spread_loss_and_its_rising_margin(rng, tmp_path):
    layers = [keras.Input((2, 2, 3)), kc.PrimaryMatrixCap(2), kc.MatrixCapsule(4)]
    model = kc.CapsuleModel(keras.Sequential(layers))
    x, y = rng.random((8, 2, 2, 3), "float32"), rng.integers(4, size=8)
    scores = model.predict(x, verbose=0)
    assert float(kc.SpreadLoss(0.3)(y, scores)) == pytest.approx(spread_loss(y, scores, 0.3), 1e-5)
    model.compile(keras.optimizers.SGD(0.0), kc.SpreadLoss(0.2, 0.9, steps=7))
    model.fit(x, y, batch_size=4, epochs=2, verbose=0)
    model.save(tmp_path / "model.keras")
    loss = keras.saving.load_model(tmp_path / "model.keras").evaluate(x, y, verbose=0)[0]
    assert loss == pytest.approx(spread_loss(y, scores, 0.6), 1e-4)
    with pytest.raises(ValueError, match="final_margin"):
        kc.SpreadLoss(0.2, 0.9)(y, scores)


@pytest.mark.usefixtures("zero_weights")
def test_the_presets_have_the_published_layers():
    matrices = 16 * (72 * 16 + 144 * 16 + 16 * 5)
    expected = 26 * 64 + 65 * 8 * 17 + matrices + 2 * (16 + 16 + 5)
    assert kc.CapsNet.from_preset("matrix").count_params() == expected + 1  # It counts its steps.
    cells = 9 * (4 * 128**2 + 128 * 256 + 10 * 256**2) + 4 * 128 + 12 * 256 + 72 * 256
    expected = 28 * 128 + 4 * 128 + cells + (16 + 4) * 32 * 8 * 10 * 32
    assert kc.CapsNet.from_preset("deepcaps", decoder=False).count_params() == expected
    with pytest.raises(ValueError, match="takes no `leaky`"):
        kc.CapsNet.from_preset("matrix", leaky=True)


def test_the_routing_cell_convolves_each_type_alone(rng):
    cell, x = CapsuleCell(3, 2, 3, "dynamic"), rng.normal(size=(2, 6, 6, 4)).astype("float32")
    found, halved = cell(x), tiny.array(cell.main[0](x))
    main = cell.main[2](tiny.array(cell.main[1](halved.reshape(2, 3, 3, 6))).reshape(2, 3, 3, 6))
    padded = np.pad(halved, ((0, 0), (1, 1), (1, 1), (0, 0), (0, 0)))
    for row, column in np.ndindex(3, 3):
        u = np.moveaxis(padded[:, row : row + 3, column : column + 3], 3, 1).reshape(2, 3, 18)
        v, _ = reference.route(u, *cell.skip.get_weights())
        assert relative_error(found[:, row, column] - main[:, row, column], v) < 1e-4


def test_deepcaps_reconstructs_every_class_with_one_decoder(rng):
    sizes = {"conv_filters": 2, "primary_types": 1, "capsule_dim": 4, "num_classes": 3}
    model = kc.CapsNet.from_preset("deepcaps", input_shape=(14, 9, 3), **sizes)
    decoded = model.decode(np.tile(rng.normal(size=4), (3, 3, 1)), np.arange(3))
    assert decoded.shape == (3, 14, 9, 3)
    np.testing.assert_allclose(decoded[1:], decoded[:-1], atol=1e-6)
