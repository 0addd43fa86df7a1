"""The linear probe: the least that can be learned on a backbone's features."""

from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from keras_capsnet.trainer.evaluation.predictions import write_predictions
from keras_capsnet.trainer.training.features import frozen_features
from keras_capsnet.trainer.training.resolve import Job


class Probe:
    """A logistic or ridge regression for each test of a job, with scikit-learn's usual penalty."""

    def __init__(self, job: Job, folder: Path, predictions: Path) -> None:
        """Learn from the features in `folder`, and write the tests' `predictions`."""
        manifest = job.data.manifest
        samples = job.data.dataset.samples
        model = job.model
        features = frozen_features(model, samples, folder).inputs
        self._model = model
        scores = np.zeros((len(samples), model.num_classes), "float32")
        self._fitted = []
        for test, fold in enumerate(range(1, manifest.folds + 1) or [0]):
            splits = manifest.splits(fold)
            is_trained = splits == "train"
            is_tested = splits == "test"
            regression: Any = LogisticRegression(max_iter=1000)
            regression = OneVsRestClassifier(regression) if model.multi_label else regression
            regression = Ridge() if manifest.has_values else regression
            self._fitted.append(make_pipeline(StandardScaler(), regression))
            self._fitted[test].fit(features[is_trained], samples.labels[is_trained])
            scores[is_tested] = self.scores(features[is_tested], test)
        tested = job.data.dataset.tested()
        write_predictions(
            predictions, model, tested, scores[manifest.is_tested], manifest.tested_folds
        )
        outputs = 1 if model.num_classes == 2 and samples.labels.ndim == 1 else model.num_classes
        self.parameters = (features.shape[1] + 1) * outputs

    def scores(self, features: np.ndarray, test: int = 0) -> np.ndarray:
        """Return one test's scores. A class that its training samples lacked gets zero."""
        if not hasattr(self._fitted[test], "classes_"):
            return np.reshape(self._fitted[test].predict(features), (len(features), -1))
        scores = np.zeros((len(features), self._model.num_classes), "float32")
        scores[:, self._fitted[test].classes_] = self._fitted[test].predict_proba(features)
        return scores
