"""What every registered class must do. The classes are discovered, so none can be forgotten."""

import importlib
import json
import pkgutil
from dataclasses import dataclass, field

import keras
import numpy as np
import pytest
import tensorflow as tf
import tiny
from reference import relative_error

import keras_capsnet as kc
from keras_capsnet import initializers, metrics, optimizers, schedules
from keras_capsnet.layers import feature_conv, normalization
from keras_capsnet.layers.known_tokens import KnownTokens
from keras_capsnet.layers.reshaping import AsChannels, Join, ShapeAndSize, Slopes
from keras_capsnet.models.capsnet import Readout
from keras_capsnet.models.deepcaps import CapsuleCell
from keras_capsnet.models.regressor import TargetScale

WEIGHT_OPTIONS = {
    "kernel_initializer": "he_normal",
    "bias_initializer": "ones",
    "kernel_regularizer": "l2",
    "bias_regularizer": "l1",
    "kernel_constraint": "max_norm",
    "bias_constraint": "non_neg",
}


@dataclass
class Case:
    layer: type
    shape: tuple
    arguments: dict = field(default_factory=dict)

    def make(self, **overrides):
        return self.layer(**self.arguments, **overrides)

    def inputs(self, samples=3):
        x = np.random.default_rng(0).normal(size=(samples, *self.shape)).astype("float32")
        return np.abs(x) if self.layer is kc.MatrixCapsule else x  # No activation is negative.


PRIMARY = {"dim_capsule": 3, "n_channels": 2, "kernel_size": 3}
ROUTED = {"num_capsule": 4, "dim_capsule": 5}
CASES = {
    "primary": Case(kc.PrimaryCap, (7, 6, 2), PRIMARY),
    "primary-fast": Case(
        kc.PrimaryCap,
        (7, 6, 2),
        {**PRIMARY, **WEIGHT_OPTIONS, "strides": (1, 2), "padding": "same", "algorithm": "fast"},
    ),
    "primary-sequence": Case(kc.PrimaryCap, (9, 2), PRIMARY),
    "primary-depthwise": Case(kc.DepthwiseCap, (7, 6, 6), {**PRIMARY, **WEIGHT_OPTIONS}),
    "primary-depthwise-sequence": Case(kc.DepthwiseCap, (7, 6), PRIMARY),
    "routed": Case(kc.CapsuleLayer, (6, 2), ROUTED),
    "routed-shared": Case(
        kc.CapsuleLayer,
        (6, 2),
        {**ROUTED, **WEIGHT_OPTIONS, "share_weights": True, "use_bias": True, "leaky": True},
    ),
    "routed-once": Case(kc.CapsuleLayer, (6, 2), {**ROUTED, "routings": 1}),
    "primary-grid": Case(kc.PrimaryCap, (4, 3, 4, 2), {**PRIMARY, "flatten": False}),
    "routed-cosine": Case(kc.CapsuleLayer, (3, 2, 2), {**ROUTED, "router": "cosine"}),
    "routed-self": Case(kc.CapsuleLayer, (6, 2), {**ROUTED, "router": "self"}),
    "routed-attention": Case(kc.CapsuleLayer, (6, 2), {**ROUTED, "router": "attention"}),
    "routed-em": Case(kc.CapsuleLayer, (6, 2), {**ROUTED, "router": "em", "routings": 2}),
    "routed-vb": Case(kc.CapsuleLayer, (6, 2), {**ROUTED, "router": "vb", "routings": 2}),
    "routed-inverted": Case(kc.CapsuleLayer, (6, 2), {**ROUTED, "router": "inverted"}),
    "primary-matrix": Case(kc.PrimaryMatrixCap, (3, 2, 4), {"n_channels": 2}),
    "matrix": Case(
        kc.MatrixCapsule, (3, 2, 2, 17), {"num_capsule": 2, "kernel_size": 2, "routings": 1}
    ),
    "cell": Case(CapsuleCell, (4, 3, 2), {"num_capsule": 2, "dim_capsule": 3}),
    "conv-capsule": Case(
        kc.ConvCapsule,
        (4, 3, 2, 3),
        {**ROUTED, **WEIGHT_OPTIONS, "kernel_size": 2, "padding": "same", "use_bias": True},
    ),
    "length": Case(kc.Length, (6, 2)),
    "mask": Case(kc.Mask, (6, 2)),
    "readout": Case(Readout, (6, 2)),
    "conv": Case(feature_conv.FeatureConv, (7, 6, 2), {"filters": 3, "kernel_size": (3, 3)}),
    "conv-1d": Case(feature_conv.FeatureConv1D, (7, 2), {"filters": 3, "kernel_size": (3,)}),
    "conv-3d": Case(feature_conv.FeatureConv3D, (3, 3, 3, 2), {"filters": 3, "kernel_size": 2}),
    "pool": Case(feature_conv.FeaturePool, (7, 6, 2)),
    "norm": Case(normalization.SharedNorm, (7, 6, 2), {"momentum": 0.9}),
    "channel-scale": Case(kc.ChannelScale, (7, 2)),
    "transposed": Case(
        kc.ConvCapsuleTranspose,
        (3, 2, 2, 4),
        {"num_capsule": 3, "dim_capsule": 5, "kernel_size": 3, "strides": 2},
    ),
    "target-scale": Case(TargetScale, (3,)),
    "as-channels": Case(AsChannels, (3, 2, 2, 4)),
    "slopes": Case(Slopes, (7, 2), {"fold": 2}),
    "shape-and-size": Case(ShapeAndSize, (7, 2), {"fold": 2}),
    "standardize": Case(normalization.Standardize, (7, 6, 2), {"span": 255.0}),
}


def small(layer):
    return keras.Sequential([keras.Input((5, 2)), layer])


# The registered classes that are not plain layers, with arguments that differ from the defaults.
OTHERS = {
    kc.CapsNet: {"input_shape": tiny.SHAPE, "num_classes": 3, "leaky": True, **tiny.SETTINGS},
    kc.Baseline: {"network": "affine", "input_shape": (4, 4, 1), "value_range": (0, 2)},
    kc.routers.Dynamic: {},
    kc.routers.Cosine: {"sharpness": 2.0},
    kc.routers.SelfRouting: {},
    kc.routers.EM: {},
    kc.routers.Attention: {},
    kc.routers.VariationalBayes: {},
    kc.routers.InvertedAttention: {},
    kc.SpreadLoss: {"final_margin": 0.8},
    kc.CapsuleModel: {"encoder": small(kc.CapsuleLayer(3, 4)), "value_range": None},
    schedules.PresetRates: {"rate": 0.1, "decay": "cosine", "warm_up": 0.2, "objects": 1},
    kc.MarginLoss: {"m_plus": 0.8},
    initializers.RoutingNormal: {"gain": 2.0, "inputs": 3, "seed": 1},
    metrics.CapsuleAccuracy: {"threshold": 0.3},
    metrics.Dice: {"name": "overlap"},
    Join: {"factor": 2},
    kc.Segmenter: {
        "labeller": keras.Sequential([keras.Input((4, 4, 1)), keras.layers.Dense(2)]),
        "margin": 8,
    },
    kc.Regressor: {"estimator": small(kc.CapsuleLayer(3, 4)), "class_names": ["age"]},
    KnownTokens: {"tokens": 9, "rate": 0.2},
    metrics.ObjectAccuracy: {"name": "each"},
    metrics.OnLabelRows: {"metric": "AUC"},
    optimizers.FusedAdam: {"weight_decay": 0.1},
    optimizers.ConvMuon: {"weight_decay": 0.1, "exclude_layers": ["class_capsules"]},
}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


def test_every_registered_class_is_listed():
    for module in pkgutil.walk_packages(kc.__path__, "keras_capsnet."):
        if module.name.split(".")[1] in ("layers", "models", "ops"):
            importlib.import_module(module.name)
    registered = keras.saving.get_custom_objects()
    ours = {item for name, item in registered.items() if name.startswith("keras_capsnet>")}
    classes = {item for item in ours if isinstance(item, type)}
    assert classes == {case.layer for case in CASES.values()} | set(OTHERS)
    public = {c for c in (getattr(kc, name) for name in kc.__all__) if isinstance(c, type)}
    assert public - classes == {kc.CapsuleClassifier}  # That one is scikit-learn's kind.


@pytest.mark.parametrize("kind", OTHERS, ids=lambda kind: kind.__name__)
def test_other_classes_survive_json(kind):
    item = kind(**OTHERS[kind])
    stored = json.loads(json.dumps(keras.saving.serialize_keras_object(item)))
    copy = keras.saving.deserialize_keras_object(stored)
    configs = [json.dumps(each.get_config(), sort_keys=True) for each in (copy, item)]
    assert (type(copy), configs[0]) == (kind, configs[1])


def test_cloning_with_a_policy_object(case):
    layer = case.make(dtype=keras.DTypePolicy("mixed_float16"))
    inputs = keras.Input(case.shape)
    clone = keras.models.clone_model(keras.Model(inputs, layer(inputs)))
    assert clone.layers[-1].get_config() == layer.get_config()


def test_config_round_trip(case):
    layer, x = case.make(name="named"), case.inputs()
    stored = json.loads(json.dumps(keras.saving.serialize_keras_object(layer)))
    copy = keras.saving.deserialize_keras_object(stored)
    assert copy.get_config() == layer.get_config()
    assert set(case.arguments) <= set(layer.get_config())
    expected, _ = layer(x), copy(x)
    copy.set_weights(layer.get_weights())
    np.testing.assert_array_equal(copy(x), expected)
    np.testing.assert_array_equal(copy.losses, layer.losses)
    for weight in copy.weights:
        assert (weight.constraint is not None) == (f"{weight.name}_constraint" in case.arguments)
        assert (weight.regularizer is not None) == (f"{weight.name}_regularizer" in case.arguments)


def test_saving(case, tmp_path):
    model, x = keras.Sequential([keras.Input(case.shape), case.make()]), case.inputs()
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "model.keras")(x), model(x))


@pytest.mark.parametrize(
    ("policy", "tolerance"),
    [("float64", 1e-5), ("float16", 1e-2), ("mixed_float16", 1e-2), ("mixed_bfloat16", 5e-2)],
)
def test_dtypes(case, policy, tolerance):
    plain, layer, x = case.make(), case.make(dtype=policy), case.inputs()
    expected, symbolic = plain(x), layer(keras.Input(case.shape))
    layer.set_weights(plain.get_weights())
    with tf.GradientTape() as tape:
        y = layer(x)
    assert y.dtype.name == symbolic.dtype
    widened = issubclass(case.layer, kc.Length) and policy != "float64"
    assert y.dtype.name == ("float32" if widened else layer.compute_dtype)
    assert relative_error(y, expected) < tolerance
    weights = layer.trainable_weights
    for weight, gradient in zip(weights, tape.gradient(y, weights), strict=True):
        is_routers = "/router/" in weight.path and policy != "float64"  # Never in half precision.
        assert weight.dtype == ("float32" if is_routers else layer.variable_dtype)
        assert np.isfinite(np.asarray(gradient, "float32")).all()


@pytest.mark.parametrize("xla", [False, True])
def test_compiled_matches_eager(case, xla):
    layer, x = case.make(), case.inputs()
    expected = layer(x)
    signature = [tf.TensorSpec((None, *case.shape))]
    compiled = tf.function(lambda x: layer(x), input_signature=signature, jit_compile=xla)
    assert relative_error(compiled(x), expected) < 1e-5
    assert compiled.get_concrete_function().output_shapes[1:] == expected.shape[1:]


@pytest.mark.parametrize("samples", [0, 1, 3])
def test_output_shape(case, samples):
    layer = case.make()
    shape = tuple(layer(case.inputs(samples)).shape)
    assert shape == layer.compute_output_shape((samples, *case.shape))
    assert layer(keras.Input(case.shape)).shape == (None, *shape[1:])


def test_a_sample_is_the_same_alone_and_in_a_batch(case):
    layer, x = case.make(), case.inputs()
    assert relative_error(layer(x[1:2]), tiny.array(layer(x))[1:2]) < 1e-5


@pytest.mark.parametrize("value", [0.0, 1e15])
@pytest.mark.parametrize("name", [name for name in CASES if "routed" in name or "capsule" in name])
def test_zero_and_huge_capsules_stay_finite(name, value):
    layer, x = CASES[name].make(), tf.constant(value * CASES[name].inputs())
    with tf.GradientTape() as tape:
        tape.watch(x)
        lengths = kc.Length()(layer(x))
    for tensor in (lengths, *tape.gradient(lengths, [x, *layer.trainable_weights])):
        assert np.isfinite(tensor).all()
