"""`CapsuleClassifier` among scikit-learn's tools."""

import keras
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator

import keras_capsnet as kc


def test_flags_survive_cloning():
    model = clone(kc.CapsuleClassifier(epochs=3, classes=["a"]).set_params(routings=1))
    assert model.get_params() == {"epochs": 3, "classes": ["a"], "routings": 1}
    with pytest.raises(TypeError, match="Did you mean 'epochs'"):
        model.set_params(epoch=2).fit(np.eye(2), [0, 1])


@pytest.mark.long
def test_a_search_over_a_pipeline_of_images(digits):
    x, y = (array[digits[1] < 2][:120] for array in digits[:2])
    y = np.array(["zero", "one"])[y]
    model = kc.CapsuleClassifier(conv_filters=4, primary_types=2, epochs=1, batch_size=16)
    pipeline = make_pipeline(FunctionTransformer(lambda x: x[:, ::2, ::2, 0]), model)
    search = GridSearchCV(pipeline, {"capsuleclassifier__epoch_steps": [40]}, cv=2).fit(x, y)
    assert search.best_score_ > 0.9
    chances = search.predict_proba(x[:5])
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    assert (search.classes_[chances.argmax(axis=1)] == search.predict(x[:5])).all()


def linear(shape, classes):
    return keras.Sequential(
        [keras.Input(shape), keras.layers.Flatten(), keras.layers.Dense(classes)]
    )


@pytest.mark.parametrize("dtype", ["uint8", "float64"])
def test_a_dark_image_gets_the_same_answer_alone(dtype, rng):
    x = rng.integers(256, size=(20, 8, 8, 3)).astype(dtype)
    model = kc.CapsuleClassifier(model=linear, epochs=1, epoch_steps=2).fit(x, np.arange(20) % 2)
    x[0] = x[0] > 127
    np.testing.assert_allclose(model.predict_proba(x[:1]), model.predict_proba(x)[:1], atol=1e-5)


@pytest.mark.slow
def test_the_checks_of_scikit_learn():
    """They give flat features, which are read as short signals. A small model keeps them quick."""
    flags = {"epochs": 1, "epoch_steps": 30, "learning_rate": 0.1, "warp": 0, "contrast": 0}
    model = kc.CapsuleClassifier(kind="signal", model=linear, **flags)
    results = check_estimator(model, on_fail=None, on_skip=None)
    failed = {
        x["check_name"]: repr(x["exception"])[:300] for x in results if x["status"] == "failed"
    }
    assert failed == {} and len(results) > 40
