"""The plots show the model's own numbers."""

import keras
import numpy as np
import pytest

import keras_capsnet as kc
from keras_capsnet import report
from keras_capsnet.report.drawing import NotApplicable
from keras_capsnet.trainer.report.findings import (
    RoutingEffect,
    commonest_confusions,
    readable_matrix,
    routing_effect,
)

SMALL = {"conv_filters": 4, "primary_types": 2}


@pytest.fixture(scope="module")
def model():
    keras.utils.set_random_seed(17)
    model = kc.CapsNet((28, 28, 1), 10, objects=2, **SMALL)
    for weight in (model.get_layer("class_capsules").kernel, *model.decoder.weights):
        weight.assign(weight * 4)
    return model


def tile(figure, row, column):
    """Return one 28×28 image of a mosaic, from 0 to 1."""
    mosaic = figure.axes[0].images[0].get_array()
    return mosaic[30 * row + 1 : 30 * row + 29, 30 * column + 1 : 30 * column + 29] / 255


def shown_couplings(model, image):
    """Return the maps as (iterations, classes, rows, columns), and the pixels that they span."""
    grid = np.reshape(report.coupling_maps(model, image).axes[:-1], (3, 11))[:, 1:]
    by_class = np.argsort([int(axes.get_title()) for axes in grid[0]])
    maps = [[axes.images[1].get_array() for axes in row[by_class]] for row in grid]
    return np.array(maps), list(grid[0, 0].images[1].get_extent())


def test_a_perturbation_moves_one_dimension_of_the_longest_capsule(model, digits):
    capsules = model.encode(digits[0][:1])
    longest = np.linalg.norm(capsules, axis=-1).argmax()
    capsules[0, longest, 3] += 0.2
    figure = report.perturbations(model, digits[0][0])
    assert figure.axes[0].images[0].get_array().shape == (16 * 30, 11 * 30, 3)
    expected = model.decode(capsules, [longest])[0]
    np.testing.assert_allclose(tile(figure, 3, 9)[..., :1], expected, atol=0.003)
    assert np.abs(tile(figure, 4, 9)[..., :1] - expected).max() > 0.02


def test_two_objects_get_a_colour_each(model, digits):
    x = digits[0][:3]
    order = np.argsort(-model.predict(x, verbose=0))
    figure = report.separations(model, x)
    np.testing.assert_allclose(tile(figure, 0, 2)[..., :1], x[2], atol=0.003)
    for rank, channel in ((0, 0), (1, 2)):
        drawn = model.reconstruct(x, order[:, rank])[2, ..., 0]
        np.testing.assert_allclose(tile(figure, 1, 2)[..., channel], drawn, atol=0.003)


def test_couplings_start_even_and_end_as_the_models(model, digits):
    shares, extent = shown_couplings(model, digits[0][0])
    assert shares.shape == (3, 10, 6, 6)
    assert extent == [7, 19, 19, 7]  # Cells of two pixels, about 8, 10, ... 18.
    np.testing.assert_allclose(shares[0], 0.1, rtol=1e-5)
    u = model.get_layer("primary_capsules")(model.get_layer("conv1")(digits[0][:1]))
    here = slice(2 * (6 * 1 + 4), 2 * (6 * 1 + 5))  # The two capsules at row 1, column 4.
    weights = np.linalg.norm(u[0, here], axis=-1)
    expected = np.average(model.couplings(digits[0][:1])[0, here], axis=0, weights=weights)
    np.testing.assert_allclose(shares[2, :, 1, 4], expected, rtol=1e-4)
    assert np.ptp(expected) > 1e-3


def test_a_feature_map_is_that_of_the_first_layer(model, digits):
    filters, maps = report.feature_maps(model, digits[0][0]).axes
    number = int(filters.get_xticklabels()[0].get_text())
    expected = model.get_layer("conv1")(digits[0][:1])[0, ..., number].numpy()
    shown = maps.images[0].get_array()[1:21, 1:21, 0] / 255
    np.testing.assert_allclose(shown, (expected - expected.min()) / np.ptp(expected), atol=0.003)


def test_the_worst_mistake_comes_first(digits):
    model, x = kc.CapsNet((28, 28, 1), 10, decoder=False, **SMALL), digits[0][:6]
    scores = model.predict(x, verbose=0)
    labels = np.where(np.arange(6) < 3, scores.argmax(axis=1), scores.argmin(axis=1))
    figure = report.worst_mistakes(model, x, labels)
    worst = 3 + np.ptp(scores[3:], axis=1).argmax()
    titles = [label.get_text() for label in figure.axes[0].get_xticklabels()]
    assert len(titles) == 3 and titles[0] == f"{labels[worst]}\n→ {scores[worst].argmax()}"
    np.testing.assert_allclose(tile(figure, 0, 0)[..., :1], x[worst], atol=0.003)
    with pytest.raises(NotApplicable, match="no mistake"):
        report.worst_mistakes(model, x[:3], labels[:3])
    with pytest.raises(NotApplicable, match="no decoder"):
        report.reconstructions(model, x)
    with pytest.raises(ValueError, match="inputs of shape"):
        report.coupling_maps(model, x)


def test_curves_and_counts():
    figure = report.learning_curves({"loss": [3, 2], "val_loss": [4, 1], "accuracy": [0.1, 0.2]})
    assert [[list(line.get_ydata()) for line in axes.lines] for axes in figure.axes] == [
        [[3, 2], [4, 1]],
        [[0.1, 0.2]],
    ]
    (axes,) = report.confusion_matrix([[5, 2], [0, 7]], ["a", "b"]).axes
    cells = {text.get_position(): text.get_text() for text in axes.texts}
    assert cells == {(0, 0): "5", (1, 0): "2", (1, 1): "7"}


def test_mistakes_take_the_targets_of_overlapping_objects(model, digits):
    x, shortest = digits[0][:2], np.argsort(model.predict(digits[0][:2], verbose=0))[:, :2]
    figure = report.worst_mistakes(model, x, {"classes": shortest, "parts": None})
    truths = {label.get_text().splitlines()[0] for label in figure.axes[0].get_xticklabels()}
    assert truths == {f"{min(pair)}, {max(pair)}" for pair in shortest}
    with pytest.raises(ValueError, match="2 images, but 3 labels"):
        report.worst_mistakes(model, x, [1, 2, 3])


@pytest.mark.parametrize("name", ["perturbations", "coupling_maps", "feature_maps"])
def test_no_label_is_cut_off(model, digits, name):
    figure = getattr(report, name)(model, digits[0][0])
    figure.draw_without_rendering()
    drawn = figure.get_tightbbox()
    assert min(drawn.min) >= 0
    assert (drawn.max <= figure.get_size_inches()).all()


def test_a_sequential_of_our_layers_gets_its_figures_or_a_reason(digits):
    x, y = digits[0][:4], digits[1][:4]
    layers = [keras.layers.Conv2D(4, 9), kc.PrimaryCap(8, 2, 9, 2), kc.CapsuleLayer(10, 16)]
    own = keras.Sequential([*layers, kc.Length()])
    with pytest.raises(NotApplicable, match="needs a built"):
        report.feature_maps(own, x[0])
    own(x)
    shares, extent = shown_couplings(own, x[0])
    assert shares.shape == (3, 10, 6, 6) and extent == [7, 19, 19, 7]
    figures = (report.feature_maps(own, x[0]), report.worst_mistakes(own, x, y))
    assert all(figure._repr_png_().startswith(b"\x89PNG") for figure in figures)
    for function in (report.reconstructions, report.separations, report.perturbations):
        with pytest.raises(NotApplicable, match="no decoder"):
            function(own, x)


def test_the_effect_of_routing_is_that_of_the_model(model, digits):
    x = digits[0][:3]
    effect = routing_effect(model, x)
    assert (effect.inputs, effect.iterations) == (72, 3)
    assert effect.even == pytest.approx(0.1)
    assert effect.largest == pytest.approx(model.couplings(x).max(axis=2).mean(), rel=1e-4)
    assert effect.last_length == pytest.approx(np.max(model(x), axis=1).mean(), rel=1e-4)
    assert effect._replace(largest=0.104).is_little and not effect._replace(largest=0.37).is_little


def test_the_commonest_confusion_comes_first():
    matrix, classes = [[9, 1, 0], [0, 9, 4], [2, 0, 9]], [{"name": name} for name in "abc"]
    evaluation = {"confusion_matrix": matrix, "classes": classes, "multi_label": False}
    assert commonest_confusions(evaluation) == [(4, "b", "c"), (2, "c", "a"), (1, "a", "b")]


def test_one_sigmoid_is_two_classes(digits):
    always_one = keras.layers.Dense(1, "sigmoid", kernel_initializer="ones")
    own = keras.Sequential([keras.Input((28, 28, 1)), keras.layers.Flatten(), always_one])
    figure = report.worst_mistakes(own, digits[0][:3], [1, 0, 1])
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == ["0\n→ 1"]


def test_no_tie_among_the_commonest_confusions_is_dropped():
    matrix, classes = [[9, 2, 2], [2, 9, 2], [1, 0, 9]], [{"name": name} for name in "abc"]
    evaluation = {"confusion_matrix": matrix, "classes": classes, "multi_label": False}
    assert [each.times for each in commonest_confusions(evaluation)] == [2] * 4


def test_the_matrix_of_many_classes_keeps_every_sample_of_the_weakest(rng):
    matrix = rng.integers(3, size=(30, 30))
    classes = [{"name": str(number), "f1": 1 - number / 30} for number in range(30)]
    shown, names = readable_matrix({"confusion_matrix": matrix, "classes": classes})
    assert names == [str(number) for number in range(10, 30)]
    assert shown.tolist() == [[*row[10:], row[:10].sum()] for row in matrix[10:]]


@pytest.mark.parametrize(
    ("even", "largest", "is_little"), [(0.01, 0.028, False), (0.1, 0.2, False), (0.1, 0.13, True)]
)
def test_the_verdict_on_routing_allows_for_the_classes(even, largest, is_little):
    assert RoutingEffect(8, 3, even, largest, 0.5, 0.9, 0).is_little == is_little


def test_the_couplings_of_one_row_of_capsules_cover_an_oblong_image(rng):
    model = kc.CapsNet((14, 28, 1), 3, conv_kernel_size=5, decoder=False, **SMALL)
    figure = report.coupling_maps(model, rng.random((14, 28, 1)))
    *_, bottom, top = figure.axes[1].images[1].get_extent()
    assert (top, bottom) == (-0.5, 13.5)


def test_a_class_has_one_colour_in_both_charts(rng):
    scores, labels = rng.random((300, 15)), np.sqrt(np.arange(300) * 0.75).astype(int)

    def colours(figure):
        (legend,) = figure.legends
        each = zip(legend.get_texts(), legend.get_lines(), strict=True)
        return {text.get_text().split(":")[0]: line.get_color() for text, line in each}

    roc, precision = (
        colours(chart(scores, labels))
        for chart in (report.roc_curves, report.precision_recall_curves)
    )
    assert roc.keys() != precision.keys()
    assert all(precision.get(name, colour) == colour for name, colour in roc.items())
