"""The named routers against their equations, and users' own routers and activations."""

import keras
import numpy as np
import pytest
import reference
import tiny
from keras import ops
from reference import relative_error
from scipy import special
from test_equations import TOLERANCE, assert_gradients_match

import keras_capsnet as kc
from keras_capsnet.trainer.report.findings import routing_effect
from keras_capsnet.utils.arguments import ROUTERS

NEW = ROUTERS[1:]


@keras.saving.register_keras_serializable(package="tests")
class Weighted(keras.layers.Layer):
    """Gives each parent a learned share of every input, whose presence counts once more."""

    def build(self, predictions_shape):
        self.logits = self.add_weight(predictions_shape[2:3], "random_normal")

    def call(self, predictions, presence):
        c = ops.softmax(self.logits + ops.zeros_like(predictions[..., 0]))
        return kc.squash(ops.einsum("bi,bij,bijd->bjd", presence, c, predictions)), c


@keras.saving.register_keras_serializable(package="tests")
class Scaled(kc.routers.Router):
    """Two passes of dynamic routing, with a learned weight on the agreement."""

    def build(self, kernel_shape):
        self.scale = self.add_weight((), "ones")

    def iterate(self, u_hat, rules):
        v = rules.activate(rules.even * u_hat.total())
        yield v, rules.even
        c = rules.softmax(self.scale * u_hat.agreement(v))
        yield rules.activate(u_hat.weighted_sum(c)), c


@keras.saving.register_keras_serializable(package="tests")
def gentle(s):
    return s / (1 + ops.sqrt(ops.sum(s * s, axis=-1, keepdims=True) + 1e-12))


def test_the_command_line_knows_every_router():
    assert tuple(kc.routers.BY_NAME) == ROUTERS


@pytest.mark.parametrize("router", NEW)
@pytest.mark.parametrize(
    ("routings", "share_weights", "leaky"), [(3, False, False), (2, True, True), (1, False, True)]
)
def test_values_and_gradients(router, routings, share_weights, leaky, rng):
    u = rng.normal(size=(2, 7, 2)).astype("float32")
    layer = kc.CapsuleLayer(3, 4, routings, share_weights, leaky, leaky, router=router)
    layer.build(u.shape)
    weights = tiny.randomize(layer)

    def expected(u, w, *others):
        others = others if layer.use_bias else (0.0, *others)
        return reference.route_by(router, u, w, *others, routings=routings, leaky=leaky)

    for found, exact in zip(layer(u, return_couplings=True), expected(u, *weights), strict=True):
        assert relative_error(found, exact) < TOLERANCE
    assert_gradients_match(layer, u, lambda *arrays: expected(*arrays)[0])


@pytest.mark.parametrize("router", [*NEW, "own"])
def test_masked_capsules_take_no_part(router, rng):
    u = rng.normal(size=(1, 6, 3)).astype("float32")
    router = Weighted() if router == "own" else router
    layer = kc.CapsuleLayer(2, 4, share_weights=True, router=router)
    expected_v, expected_c = layer(u[:, :4], return_couplings=True)
    u[:, 4:] = np.nan
    v, c = layer(u, mask=np.arange(6)[None] < 4, return_couplings=True)
    assert relative_error(v, expected_v) < 1e-5
    assert relative_error(c, np.pad(expected_c, ((0, 0), (0, 2), (0, 0)))) < 1e-5


def test_cosine_couplings_move_when_predictions_are_short(rng):
    u = kc.squash(rng.normal(size=(4, 200, 8)).astype("float32"))
    largest = {}
    for router in ("dynamic", "cosine"):
        start = keras.initializers.RandomNormal(stddev=0.1, seed=0)
        layer = kc.CapsuleLayer(10, 16, router=router, kernel_initializer=start)
        largest[router] = np.max(layer(u, return_couplings=True)[1], axis=-1).mean()
    assert largest["dynamic"] < 0.12 < 0.2 < largest["cosine"]


def test_an_own_router_gets_the_predictions_and_the_lengths(rng):
    u, layer = rng.normal(size=(2, 5, 3)), kc.CapsuleLayer(3, 4, router=Weighted())
    v, c = layer(u, return_couplings=True)
    w, logits = layer.get_weights()
    share = reference.softmax(logits[None])[0]
    s = np.einsum("bi,j,jiDd,bid->bjD", reference.length(u), share, w, u)
    assert relative_error(v, reference.squash(s)) < TOLERANCE
    assert relative_error(c, np.broadcast_to(share, (2, 5, 3))) < TOLERANCE


@pytest.mark.parametrize("router", ROUTERS)
def test_a_built_layer_follows_its_attributes(router, rng):
    u, layer = rng.normal(size=(2, 5, 3)), kc.CapsuleLayer(3, 4, router=router)
    layer(u)
    layer.routings, layer.leaky = 1, True
    w, *own = layer.get_weights()
    expected, _ = reference.route_by(router, u, w, 0.0, *own, routings=1, leaky=True)
    assert relative_error(layer(u), expected) < TOLERANCE


@pytest.mark.parametrize("dtype", ["float32", "mixed_bfloat16", "float64"])
@pytest.mark.parametrize(
    ("name", "make"),
    [*((name, kind) for name, kind in kc.routers.BY_NAME.items()), ("dynamic", Scaled)],
)
def test_an_object_routes_as_its_name_does(name, make, dtype, rng):
    u = rng.normal(size=(2, 5, 3))
    named, given = (
        kc.CapsuleLayer(3, 4, 2, False, True, True, router=each, dtype=dtype)
        for each in (name, make())
    )
    named(u), given(u)
    for ours, theirs in zip(given.weights, tiny.randomize(named), strict=False):
        ours.assign(theirs)
    both = (each(u, return_couplings=True)[0] for each in (given, named))  # By the same stock ops.
    np.testing.assert_array_equal(*both)


def test_the_sharpness_of_cosine_routing(rng):
    u, layer = rng.normal(size=(2, 5, 3)), kc.CapsuleLayer(3, 4, 2, router=kc.routers.Cosine(9))
    layer = kc.CapsuleLayer.from_config(layer.get_config())
    _, c = layer(u, return_couplings=True)
    u_hat = np.einsum("jiDd,bid->bijD", layer.get_weights()[0], u)
    v = reference.squash(u_hat.sum(axis=1) / 3)
    logits = 9 * np.einsum("bijD,bjD->bij", u_hat, v) / reference.length(u_hat)
    assert relative_error(c, special.softmax(logits, axis=-1)) < TOLERANCE


@pytest.mark.parametrize("make", [Weighted, kc.routers.EM])
def test_a_router_with_weights_serves_one_layer(make):
    router, u = make(), keras.Input((5, 2))
    kc.CapsuleLayer(3, 4, router=router)(u)
    with pytest.raises(ValueError, match="already routes in another layer"):
        kc.CapsuleLayer(3, 4, router=router)(u)


def test_an_activation_takes_the_place_of_squash(rng):
    u, layer = rng.normal(size=(2, 5, 3)), kc.CapsuleLayer(3, 4, 1, activation=gentle)
    v, s = layer(u), np.einsum("jiDd,bid->bjD", layer.get_weights()[0], u) / 3
    assert relative_error(v, s / (1 + reference.length(s)[..., None])) < TOLERANCE
    primary = kc.PrimaryCap(2, 1, 1, 1, activation=gentle)
    v, s = primary(u), u @ primary.get_weights()[0][0]
    assert relative_error(v, s / (1 + reference.length(s)[..., None])) < TOLERANCE


@pytest.mark.parametrize("router", ["em", Weighted, Scaled])
def test_a_capsnet_trains_saves_and_shows_its_router(router, tmp_path):
    x, y = tiny.data()
    chosen = router if isinstance(router, str) else router()
    model = tiny.model(router=chosen, activation=gentle, hidden_capsules=[(4, 3)])
    before = tiny.randomize(model)
    model.compile("adam", run_eagerly=True)
    model.train_on_batch(x, y)
    assert all((old != new).any() for old, new in zip(before, model.get_weights(), strict=True))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras", compile=False)
    assert loaded.primary_capsules.activation is gentle
    np.testing.assert_array_equal(loaded(x), model(x))
    assert model.with_new_classes(5)(x).shape == (8, 5)
    effect = routing_effect(model, x)
    assert effect.largest == pytest.approx(model.couplings(x).max(axis=-1).mean(), abs=1e-5)
    assert effect.even == pytest.approx(1 / 3)
    assert not effect.is_idle


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"router": "EM"}, "one of .*'em'"),
        ({"router": Weighted}, "an instance"),
        ({"router": Weighted(), "leaky": True}, "`leaky` would have no effect"),
        ({"router": keras.layers.Lambda(lambda x: x)}, r"must return the parents \(None, 3, 4\)"),
        ({"router": keras.layers.ReLU()}, r"must take `\(predictions, presence\)`"),
        ({"activation": None}, "must be a function"),
        ({"activation": "relu"}, "must be a function"),
    ],
)
def test_mistakes_are_explained(options, message):
    with pytest.raises(ValueError, match=message):
        kc.CapsuleLayer(3, 4, **options)(keras.Input((5, 2)))
