"""Each 95% interval, and the verdict that follows from one, in simulated experiments."""

import numpy as np
import pytest
from scipy.stats import norm

from keras_capsnet.trainer.metrics import intervals
from keras_capsnet.trainer.metrics.intervals import accuracy_interval, difference, mean_interval


@pytest.fixture(autouse=True)
def fewer_draws(monkeypatch):
    monkeypatch.setattr(intervals, "_DRAWS", 2000)


def experiments(rng, gap, spread, count, samples=1000):
    """Some samples are hard for all, some for one recipe, and each of three seeds has its luck."""
    for _ in range(count):
        hardness = 0.77 * rng.normal(size=samples) + 0.45 * rng.normal(size=(2, 1, samples))
        accuracies = np.reshape([0.8, 0.8 + gap], (2, 1, 1)) + rng.normal(0, spread, (2, 3, 1))
        is_right = hardness + 0.453 * rng.normal(size=(2, 3, samples)) < norm.ppf(accuracies)
        yield difference(*is_right.astype(float), np.arange(samples))


@pytest.mark.long
@pytest.mark.parametrize("spread", [0.01, 0.04])
def test_equal_recipes_seldom_get_a_winner(spread, rng):
    found = experiments(rng, 0, spread, 1000, samples=300)
    assert np.mean([each.doubt <= 0.05 for each in found]) <= 0.05


def test_a_gap_of_five_points_is_mostly_found(rng):
    found = list(experiments(rng, 0.05, 0.01, 300))
    assert np.mean([each.low > 0 for each in found]) >= 0.8
    assert np.mean([each.low <= 0.05 <= each.high for each in found]) >= 0.92


@pytest.mark.parametrize("count", [4, 10])
@pytest.mark.parametrize("failing", [0.15, 0.3])
def test_groups_that_fail_as_one_are_allowed_for(count, failing, rng):
    groups, held = np.arange(count).repeat(50), []
    for _ in range(200):
        good = rng.random((3, len(groups))) < 0.95
        bad = good & (rng.random(count) > failing)[groups]
        gap = difference(1.0 * bad, 1.0 * good, groups)
        low, high = accuracy_interval(bad[0], groups)
        held.append([gap.low <= 0.95 * failing <= gap.high, low <= 0.95 * (1 - failing) <= high])
    assert np.mean(held, axis=0).min() >= 0.92


@pytest.mark.parametrize("cases", [6, 30])
@pytest.mark.parametrize("missed", [0, 0.1])
def test_the_interval_of_dice_allows_for_total_misses(cases, missed, rng):
    held = []
    for _ in range(300):
        dice = rng.beta(18, 2, cases) * (rng.random(cases) >= missed)
        low, high = mean_interval(dice[:, None], np.arange(cases))
        held.append(low <= 0.9 * (1 - missed) <= high)
    assert np.mean(held) >= 0.92
