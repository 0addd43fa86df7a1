"""The fused routing kernel: its numbers, where it runs, and its cache."""

import os
import subprocess
import sys
import types
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest
import reference
import tensorflow as tf
import tiny
from reference import relative_error

import keras_capsnet as kc
from keras_capsnet import _compat
from keras_capsnet.ops.fast.kernel import arrays, compiling, op, threads, transforms


@pytest.fixture
def calls(monkeypatch):
    """The names of the kernel's passes, as they run."""
    seen, real = [], arrays.in_parallel

    def counted(function, shares):
        seen.extend({function.__name__} - {"collect"})
        real(function, shares)

    monkeypatch.setattr(arrays, "in_parallel", counted)
    return seen


@pytest.fixture
def three_threads(monkeypatch):
    monkeypatch.setattr(op, "thread_count", lambda: 3)
    monkeypatch.setattr(arrays, "_WORK_OF_A_THREAD", 1)


def assert_matches(layer, u, truth, rng, **options):
    """Compare the values, and each gradient along its own and a random direction, with float64."""
    layer.build(u.shape)
    arrays = [u, *(rng.normal(0, 0.4, weight.shape) for weight in layer.weights)]
    arrays = [each.astype("float32").astype("float64") for each in arrays]
    layer.set_weights(arrays[1:])
    x, expected = tf.constant(arrays[0], "float32"), truth(*arrays)
    upstream = rng.normal(size=expected.shape).astype("float32")
    with tf.GradientTape() as tape:
        tape.watch(x)
        v = layer(x, **options)
    assert relative_error(v, expected) < 1e-4
    for which, found in enumerate(tape.gradient(v, [x, *layer.weights], tf.constant(upstream))):
        found = np.asarray(found, "float64")
        for direction in (found, rng.normal(size=found.shape)):
            if not direction.any():  # A term that cancels, such as a prior of one parent.
                continue
            step = 1e-6 * direction / np.linalg.norm(direction)
            above, below = (
                truth(*arrays[:which], arrays[which] + each, *arrays[which + 1 :])
                for each in (step, -step)
            )
            slope = ((above - below) * upstream).sum() / 2
            assert abs((found * step).sum() - slope) < 1e-4 * 1e-6 * np.linalg.norm(found)


@pytest.mark.parametrize("seed", range(40))
def test_a_list_of_any_size(seed, calls, three_threads):
    rng = np.random.default_rng(seed)
    batch, inputs, d, parents, dim, routings = map(int, rng.integers(1, [40, 20, 20, 9, 20, 6]))
    shared, bias, leaky = (rng.random(3) < 0.4).tolist()
    router, kept = ("dynamic", "cosine")[seed % 2], int(rng.integers(1, inputs + 1))
    layer = kc.CapsuleLayer(parents, dim, routings, shared, bias, leaky, router=router)

    def truth(u, w, b=0.0):
        return reference.route_by(
            router, u[:, :kept], w[:, :kept], b, routings=routings, leaky=leaky
        )[0]

    mask = np.broadcast_to(np.arange(inputs) < kept, (batch, inputs))
    u = rng.normal(0, 0.6 / np.sqrt(d), (batch, inputs, d))
    assert_matches(layer, u, truth, rng, mask=tf.constant(mask))
    assert calls == ["forward", "backward"]


@pytest.mark.parametrize("seed", range(18))
def test_a_grid_of_any_size(seed, calls, three_threads):
    rng, rank = np.random.default_rng(seed), 1 + seed % 3
    taps, strides = rng.integers(1, 4, (2, rank)).tolist()
    sizes = taps + rng.integers(0, (30, 5, 2)[rank - 1], rank)
    batch, kinds, d, parents, dim = map(int, rng.integers(1, [3, 4, 12, 5, 7]))
    router, padding = rng.choice(["dynamic", "cosine"]), ("valid", "same")[seed % 2]
    layer = kc.ConvCapsule(parents, dim, taps, strides, padding, router=str(router))

    def truth(grid, w):
        return reference.conv_capsules(router, grid, taps, strides, padding, w)[0]

    assert_matches(layer, rng.normal(0, 0.5 / np.sqrt(d), (batch, *sizes, kinds, d)), truth, rng)
    assert calls == ["forward", "backward"]


@pytest.mark.parametrize("seed", range(18))
def test_the_other_routers_take_its_passes(seed, calls, three_threads, monkeypatch):
    monkeypatch.setattr(kc.routers.em, "_LEAST_MASS", 1e-12)  # The equations have no such floor.
    rng, router = np.random.default_rng(seed), ("self", "attention", "em")[seed % 3]
    batch, inputs, d, parents, dim = map(int, rng.integers([1, 2, 2, 2, 2], [40, 12, 20, 6, 12]))
    shared, leaky = (rng.random(2) < 0.4).tolist()
    layer = kc.CapsuleLayer(parents, dim, 3, shared, leaky=leaky, router=router)

    def truth(u, w, *own):
        return reference.route_by(router, u, w, 0.0, *own, leaky=leaky)[0]

    assert_matches(layer, rng.normal(0, 0.6 / np.sqrt(d), (batch, inputs, d)), truth, rng)
    passes = {"self": 1, "attention": 2, "em": 3}[router]
    assert calls == ["forward"] * passes + ["backward"] * passes


@pytest.mark.parametrize("scale", [1e-4, 0.05, 1, 5])
def test_it_knows_the_exponential_squash(scale, calls, rng):
    layer = kc.CapsuleLayer(3, 5, activation=kc.exponential_squash)

    def truth(u, w):
        return reference.route(u, w, squash=reference.exponential_squash)[0]

    u = rng.normal(0, 0.3 * scale, (20, 6, 4))
    assert_matches(layer, u, truth, rng)
    assert calls == ["forward", "backward"]


class WithTerms(kc.routers.Router):
    """One pass with the chosen terms, each of which has weights."""

    def __init__(self, chosen):
        super().__init__()
        self.chosen = chosen

    def build(self, shape):
        j, i, dim, d = shape
        shapes = {"query": (j, 1, dim), "prior": (j, 1, 1), "gate": (j, i, 1, d)}
        shapes |= {"offsets": (j, 1, i), "presence": (d,)}
        self.own = {name: self.add_weight(x) for name, x in shapes.items() if name in self.chosen}

    def iterate(self, u_hat, rules):
        terms = dict.fromkeys(self.chosen, True) | dict(self.own)
        if "presence" in terms:
            terms["presence"] = lambda u: tf.sigmoid(tf.reduce_sum(u * self.own["presence"], -1))
        votes = rules.attend(u_hat, kc.routers.Terms(**terms))
        yield votes.sum + (votes.mass if "presence" in terms else 0), votes.couplings


def pass_in_float64(chosen, leaky, u, w, *weights):
    named = [x for x in ("query", "prior", "gate", "offsets", "presence") if x in chosen]
    own, u_hat = dict(zip(named, weights, strict=True)), np.einsum("jiDd,bid->jbiD", w, u)
    unit = u_hat / (reference.length(u_hat)[..., None] + 1e-300)
    keys, values = (unit if x in chosen else u_hat for x in ("unit_keys", "unit_values"))
    b = (keys * own["query"][:, None]).sum(-1) if "query" in own else 0 * u_hat[..., 0]
    b = b + own.get("prior", 0) + ((own["gate"][:, None, :, 0] * u).sum(-1) if "gate" in own else 0)
    r = np.exp(b) / (np.exp(b).sum(axis=0) + leaky) + own.get("offsets", 0)
    if "presence" in own:
        r, values = r * u.any(axis=-1) / (1 + np.exp(-u @ own["presence"])), values + 1
    return (r[..., None] * values).sum(axis=2).swapaxes(0, 1)


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("where", [nullcontext, kc.stock_ops])
def test_a_pass_with_any_terms(seed, where, calls, three_threads):
    rng = np.random.default_rng(seed)
    chosen = [name for name in kc.routers.Terms._fields if rng.random() < 0.55]
    batch, steps, types, d, parents, dim = map(int, rng.integers(2, [5, 12, 4, 11, 5, 7]))
    layer = kc.ConvCapsule(
        parents, dim, 3, padding="same", router=WithTerms(chosen), leaky=seed % 2
    )

    def truth(grid, *weights):
        padded = np.pad(grid, ((0, 0), (1, 1), (0, 0), (0, 0)))
        u = np.stack([padded[:, tap : tap + steps] for tap in range(3)], axis=2)
        v = pass_in_float64(chosen, seed % 2, u.reshape(batch * steps, -1, d), *weights)
        return v.reshape(batch, steps, parents, dim)

    with where():
        assert_matches(layer, rng.normal(0, 0.5, (batch, steps, types, d)), truth, rng)
    assert calls == (["forward", "backward"] if where is nullcontext else [])


@pytest.mark.parametrize("router", ["dynamic", "self", "attention", "em"])
@pytest.mark.parametrize(("taps", "stride"), [(2, 2), (3, 2), (2, 3)])
def test_the_transposed_layer_skips_its_gaps(router, taps, stride, grid, three_threads):
    layer = kc.ConvCapsuleTranspose(3, 5, taps, stride, router=router, use_bias=True)
    layer.build(grid.shape)
    tiny.randomize(layer)
    stock = gradients(layer, grid, return_couplings=True)
    for found, expected in zip(gradients(layer, grid), stock, strict=True):
        assert relative_error(found, expected) < 1e-4


def gradients(layer, u, **options):
    with tf.GradientTape() as tape:
        tape.watch(u)
        v = keras.tree.flatten(layer(u, **options))[0]
        loss = tf.reduce_sum(v**3)
    return [v, *tape.gradient(loss, [u, layer.kernel])]


@pytest.fixture
def grid(rng):
    return tf.constant(rng.normal(0, 0.3, (5, 7, 7, 3, 4)), "float32")


def test_threads_give_the_same_bits_each_time(grid, three_threads):
    layer = kc.ConvCapsule(4, 5, 3, padding="same")
    first, *others = (
        keras.tree.map_structure(np.asarray, gradients(layer, grid)) for _ in range(20)
    )
    for other in others:
        np.testing.assert_equal(other, first)


@pytest.mark.parametrize("make", [lambda: kc.ConvCapsule(4, 5, 3), lambda: kc.CapsuleLayer(4, 5)])
def test_an_empty_batch_has_gradients_of_zero(make, grid):
    v, below, kernel = gradients(make(), grid[:0])
    assert len(v) == len(below) == 0 and not np.any(kernel)


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
@pytest.mark.parametrize("router", ["dynamic", WithTerms])
def test_second_derivatives_take_the_stock_ops(wrap, router, grid):
    router = router if router == "dynamic" else router(kc.routers.Terms._fields)
    layer = kc.ConvCapsule(4, 5, 3, padding="same", use_bias=router == "dynamic", router=router)
    layer.build(grid.shape)

    def penalty_gradients(u, **options):
        with tf.GradientTape() as tape:
            tape.watch(u)
            penalty = sum(tf.reduce_sum(each**2) for each in gradients(layer, u, **options)[1:])
        return tape.gradient(penalty, [u, *layer.weights])

    stock = penalty_gradients(grid, return_couplings=True)
    for found, expected in zip(wrap(penalty_gradients)(grid), stock, strict=True):
        assert relative_error(found, expected) < 1e-4


def test_jacobians_and_forward_derivatives_work(rng):
    layer, u = kc.CapsuleLayer(2, 2), tf.constant(rng.normal(size=(1, 3, 2)), "float32")
    with tf.GradientTape() as tape, tf.autodiff.ForwardAccumulator(u, tf.ones_like(u)) as ahead:
        tape.watch(u)
        v = layer(u)
    assert relative_error(ahead.jvp(v), tf.reduce_sum(tape.jacobian(v, u), (3, 4, 5))) < 1e-4


def test_it_runs_in_fit_in_predict_and_in_a_loop_of_ones_own(grid, calls):
    layers = [keras.Input(grid.shape[1:]), kc.CapsuleLayer(3, 4), kc.Length()]
    model = keras.Sequential(layers)
    model.compile("sgd", kc.MarginLoss())
    model.fit(grid, np.arange(5) % 3, verbose=0)
    model.predict(grid, verbose=0)
    tf.function(lambda u: gradients(layers[1], u))(grid)
    assert calls == ["forward", "backward", "forward", "forward", "backward"]


@keras.saving.register_keras_serializable(package="tests")
def halved(s):
    return kc.squash(s) / 2


def test_xla_and_float64_do_not_get_it(grid, calls):
    layer = kc.CapsuleLayer(3, 4)
    layer.build(grid.shape)
    inner = tf.function(lambda u: gradients(layer, u))
    tf.function(lambda u: inner(u), jit_compile=True)(grid)
    kc.CapsuleLayer(3, 4, dtype="float64")(grid)
    assert calls == []


def test_a_subclass_and_another_squash_get_it_pass_by_pass(grid, calls):
    class Halved(kc.routers.Dynamic):
        def iterate(self, u_hat, rules):
            yield from super().iterate(u_hat, rules._replace(activate=halved))

    for options in ({"router": Halved()}, {"activation": halved}):
        layer = kc.CapsuleLayer(3, 4, **options)
        v, u = layer(grid), np.reshape(grid, (5, -1, 4))
        expected, _ = reference.route(u, layer.kernel, squash=lambda s: reference.squash(s) / 2)
        assert relative_error(v, expected) < 1e-4
    assert calls == ["forward"] * 6


def test_a_function_that_has_run_can_still_be_compiled(grid):
    layer = kc.CapsuleLayer(3, 4)
    layer.build(grid.shape)
    inner = tf.function(lambda u: gradients(layer, u))
    expected = inner(grid)[1]
    assert (
        relative_error(tf.function(lambda u: inner(u), jit_compile=True)(grid)[1], expected) < 1e-4
    )


def test_no_saved_model_holds_a_python_callback(tmp_path):
    model, (x, y) = tiny.model(decoder=False), tiny.data()
    model.compile()
    model.fit(x, y, verbose=0)
    model.predict(x, verbose=0)

    module = tf.Module()
    module.weights = [weight.value for weight in model.weights]
    module.call = tf.function(lambda x: model(x, training=True))

    @tf.function
    def saliency(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            scores = model(x)
        return tape.gradient(scores, x)

    module.saliency = saliency
    saliency(tf.constant(x))
    tf.saved_model.save(module, tmp_path / "own", module.call.get_concrete_function(tf.constant(x)))
    model.export(str(tmp_path / "keras"), verbose=False)
    for name in ("own", "keras"):
        assert b"PyFunc" not in (tmp_path / name / "saved_model.pb").read_bytes()
    with pytest.raises(ValueError, match="stock_ops"):
        tf.saved_model.save(module, tmp_path / "no", saliency.get_concrete_function(tf.constant(x)))


@pytest.fixture
def doubling(tmp_path):
    """Compile a small kernel as a new process would. Return its result, and its cached files."""
    source = tmp_path / "small.py"
    source.write_text("def double(x):\n    x[0] *= 2\n")
    module = sys.modules["small"] = types.ModuleType("small")
    exec(compile(source.read_text(), source, "exec"), vars(module))

    def run():
        compiling._compiled.cache_clear()
        compiling.compiled(module.double, x := np.array([21.0]))(x)
        return x[0], {p: (p.stat().st_mtime_ns, p.read_bytes()) for p in tmp_path.rglob("*.nb?")}

    yield run
    del sys.modules["small"]


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b[:300] + bytes(len(b) - 300)]
)
@pytest.mark.parametrize("ending", [".nbi", ".nbc"])
def test_the_cache_is_used_unless_it_is_damaged(doubling, damage, ending):
    result, files = doubling()
    assert result == 42 and len(files) == 2 and doubling() == (42, files)
    (path,) = (each for each in files if each.suffix == ending)
    path.write_bytes(damaged := damage(path.read_bytes()))
    assert doubling()[0] == 42 and path.read_bytes() != damaged


def test_it_compiles_without_a_place_to_write(doubling, tmp_path, monkeypatch):
    (tmp_path / "__pycache__").touch()  # A file, so that no folder can be made, even by root.
    monkeypatch.setenv("HOME", str(tmp_path / "small.py"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "small.py"))
    assert doubling() == (42, {})


@pytest.mark.slow
def test_narrower_vectors_give_the_same_numbers(tmp_path):
    """With the processor's extensions off, the kernel has 8 lanes, as on AVX2 and NEON."""
    limits = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "of_any_size"]
    root = Path(__file__).parents[2]
    done = subprocess.run(
        command, env=os.environ | limits, cwd=root, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-3000:]


@pytest.mark.parametrize("rows", [0, 1, 7])
def test_products_of_stacks_and_their_derivatives(rows, rng, three_threads):
    a, b = (tf.constant(rng.normal(size=s), "float32") for s in ((2, rows, 64), (2, 64, 32)))

    def derivatives(matmul, dtype):
        both = [tf.cast(each, dtype) for each in (a, b)]
        with tf.GradientTape() as outer:
            outer.watch(both)
            with tf.GradientTape() as inner:
                inner.watch(both)
                squares = matmul(*both) ** 2
            first = inner.gradient(squares, both)
        return [squares, *first, *outer.gradient(first, both)]

    pairs = zip(derivatives(op.matmul, "float32"), derivatives(tf.matmul, "float64"), strict=True)
    for found, expected in pairs:
        np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max(initial=0))


@pytest.mark.parametrize("seed", range(5))
def test_a_step_takes_toom_cook_in_the_kernels(seed, monkeypatch, three_threads):
    rng, rank = np.random.default_rng(seed), 1 + (seed > 0)
    taps, strides = rng.integers(1, [[10], [4]], (2, rank)).tolist()
    x = rng.normal(size=(3, *(taps + rng.integers(0, 16, rank)), 32)).astype("float32")
    used = mock.Mock(wraps=transforms.in_parallel)
    monkeypatch.setattr(transforms, "in_parallel", used)
    monkeypatch.setattr(transforms, "_WORK_OF_A_THREAD", 1)
    results = []
    for algorithm in ("direct", "fast"):
        keras.utils.set_random_seed(0)
        primary = kc.PrimaryCap(8, 4, taps, strides, ("same", "valid")[seed % 2], algorithm)
        model = keras.Sequential([keras.Input(x.shape[1:]), keras.layers.Dense(32), primary])
        model.compile(keras.optimizers.SGD(1.0), "mse")
        before = model.get_weights()
        model.train_on_batch(x, np.ones((3, *model.output_shape[1:]), "float32"))
        results.append([a - b for a, b in zip(model.get_weights(), before, strict=True)])
        assert used.called == (algorithm == "fast")
    for expected, found in zip(*results, strict=True):
        assert relative_error(found, expected) < 1e-3  # A small step is rounded with its weight.


def test_a_result_is_recycled_only_when_nothing_uses_it():
    first = threads.recycled(7, 11)
    address, view = first.ctypes.data, first[2:].T
    del first
    other = threads.recycled(7, 11)
    assert other.ctypes.data != address
    del view
    assert threads.recycled(11, 7).ctypes.data == address


def test_without_onednn_a_step_takes_our_products(rng, monkeypatch):
    x, y = rng.random((3, 7, 7, 32), "float32"), rng.random((3, 36, 8), "float32")
    results, used = [], mock.Mock(wraps=op.matmul)
    monkeypatch.setattr(op, "matmul", used)
    for has_onednn in (True, False):
        monkeypatch.setattr(_compat, "has_onednn", lambda on=has_onednn: on)
        keras.utils.set_random_seed(0)
        model = keras.Sequential(
            [keras.Input(x.shape[1:]), kc.PrimaryCap(8, 4, 3, algorithm="fast")]
        )
        model.compile(keras.optimizers.SGD(10.0), "mse")
        model.fit(x, y, shuffle=False, verbose=0)
        results.append(model.get_weights()[0])
        assert used.called != has_onednn
    assert relative_error(*results) < 1e-5


def test_jacobians_and_gradients_by_sample_work(rng):
    layer, x = kc.CapsuleLayer(3, 5), tf.constant(rng.normal(size=(4, 6, 4)), "float32")

    def jacobian():
        with tf.GradientTape() as tape:
            tape.watch(x)
            v = layer(x)
        return tape.batch_jacobian(v, x)

    def gradient(sample):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(layer(sample[None]))
        return tape.gradient(loss, layer.kernel)

    found = jacobian()
    with kc.stock_ops():
        assert relative_error(found, jacobian()) < 1e-4
    assert relative_error(tf.vectorized_map(gradient, x), np.stack(list(map(gradient, x)))) < 1e-4


def test_stock_ops_on_request(calls):
    with kc.stock_ops():
        kc.CapsuleLayer(3, 5)(np.ones((2, 6, 4), "float32"))
    assert calls == []


def test_a_traced_call_of_ones_own_still_compiles_after_a_plain_fit(rng):
    class Traced(keras.Model):
        def __init__(self):
            super().__init__()
            self.capsules = kc.CapsuleLayer(3, 4)
            self.capsules.build((None, 6, 4))

        @tf.function
        def call(self, x):
            return self.capsules(x)

    model, x, y = Traced(), rng.normal(size=(8, 6, 4)), np.zeros((8, 3, 4))
    losses = []
    for jit_compile in (False, True):
        model.compile(keras.optimizers.SGD(0.0), "mse", jit_compile=jit_compile)
        losses += model.fit(x, y, verbose=0).history["loss"]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


def test_it_runs_after_the_main_thread_has_ended(three_threads, monkeypatch, rng):
    layer, x = kc.CapsuleLayer(3, 5), rng.normal(size=(64, 6, 4)).astype("float32")
    expected = layer(x)
    monkeypatch.setattr("concurrent.futures.thread._shutdown", True)
    np.testing.assert_array_equal(layer(x), expected)


def routed_with(terms, **options):
    class Once(kc.routers.Router):
        def iterate(self, u_hat, rules):
            votes = rules.attend(u_hat, terms)
            yield rules.activate(votes.sum), votes.couplings

    return kc.CapsuleLayer(3, 5, router=Once(), **options)


def test_a_presence_of_another_shape_is_refused():
    terms = kc.routers.Terms(presence=lambda u: keras.ops.sum(u * u, -1, keepdims=True))
    with pytest.raises(ValueError, match="one weight for each capsule"):
        routed_with(terms)(np.ones((1, 1152, 8), "float32"))


@pytest.mark.parametrize(
    ("name", "shape"), [("query", ()), ("offsets", (3, 1, 7)), ("gate", (3, 7, 1, 4))]
)
def test_the_kernel_and_stock_ops_take_the_same_terms(name, shape, rng):
    term = tf.constant(rng.normal(size=shape), "float32")
    layer = routed_with(kc.routers.Terms(**{name: term}), share_weights=True)
    u = rng.normal(size=(2, 7, 4)).astype("float32")
    with kc.stock_ops():
        expected = layer(u)
    np.testing.assert_allclose(layer(u), expected, atol=1e-5)
