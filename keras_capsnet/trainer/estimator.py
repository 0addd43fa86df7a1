"""Capsules as a scikit-learn classifier."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, check_X_y

from keras_capsnet.trainer.data.batches import Batches
from keras_capsnet.trainer.data.loader import load
from keras_capsnet.trainer.data.manifest import Manifest, place_names
from keras_capsnet.trainer.request import FLAGS, Request
from keras_capsnet.trainer.training.job import fitted
from keras_capsnet.utils.arguments import require_known


class CapsuleClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier of images, signals or volumes, for pipelines and searches.

    It prepares the arrays and trains as `kc.train` does, but on all samples, and stores nothing.
    After `fit`, `model_` is the Keras model.

    Args:
        **flags: Those of `kc.train`, such as `preset="compact"` or `epochs=5`. With a
            `validation_split`, `predict_proba` is calibrated on it. Otherwise its values are the
            scores, scaled to sum to 1.

    Example:

    >>> from sklearn.base import clone
    >>> clone(kc.CapsuleClassifier(epochs=5)).set_params(routings=1)
    CapsuleClassifier(epochs=5, routings=1)
    """

    def __init__(self, **flags: Any) -> None:
        self._flags = flags

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return dict(self._flags)

    def set_params(self, **flags: Any) -> "CapsuleClassifier":
        # scikit-learn takes "flags" for a parameter, because the signature has that name.
        require_known("CapsuleClassifier", flags.keys() - {"flags"}, FLAGS)
        self._flags = {**self._flags, **flags}
        return self

    def fit(self, X: Any, y: Any) -> "CapsuleClassifier":
        """Train on samples `X`, with one class each in `y`."""

        X, y = check_X_y(X, y, allow_nd=True, ensure_min_samples=2, estimator=self)
        check_classification_targets(y)
        classes, numbers = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError("A classifier needs two classes or more, and y has one class.")
        request = Request(**{"validation_split": 0, **self.get_params()}, dataset=(X, numbers))
        request.refuse("`CapsuleClassifier` learns from all that it is given: drop", *_UNUSED)
        with tempfile.TemporaryDirectory() as folder:
            self.model_, manifest = fitted(request.with_flags(test_split=0.0), Path(folder))
        self._first_row = manifest.samples.iloc[0].to_dict()
        self.classes_ = classes
        self.n_features_in_ = X.shape[1]
        self._shape = X.shape[1:]
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each sample's probability for each of `classes_`."""
        check_is_fitted(self, "model_")
        X = check_array(X, allow_nd=True, estimator=self)
        if X.shape[1:] != self._shape:
            raise ValueError(
                f"X has {X.shape[1]} features, but CapsuleClassifier is expecting "
                f"{self.n_features_in_} features as input, in samples of the shape {self._shape}."
            )
        found = self.model_.assess(self._batches(X))
        scores = found.get("probabilities", found["scores"]).astype("float64") + 1e-12
        return np.asarray(scores / scores.sum(axis=1, keepdims=True))

    def predict(self, X: Any) -> np.ndarray:
        """Return each sample's most probable class."""
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def _batches(self, X: np.ndarray) -> Any:
        """Prepare samples just as those of `fit` were, on the same scale. They need no labels."""

        rows = {"row": np.arange(len(X)), "name": place_names(["train"] * len(X))}
        manifest = Manifest.of(Path(), self._first_row | rows)
        manifest = replace(manifest, arrays={self._first_row["array"]: X})
        samples = load(manifest, self.model_.contract).samples
        return Batches.for_model(self.model_, samples).in_order()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags


_UNUSED = ("folds", "test_split", "window", "classes", "masks", "tensorboard")
