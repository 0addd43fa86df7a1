"""The linear probe: the least that can be learned on a backbone's features."""

from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from keras_capsnet.data.splits import TEST, TRAIN
from keras_capsnet.evaluation.predictions import write_predictions
from keras_capsnet.training.features import frozen_features
from keras_capsnet.training.resolve import Job


class Probe:
    """A logistic regression for each test of a job, with scikit-learn's default penalty."""

    def __init__(self, job: Job, folder: Path, predictions: Path) -> None:
        """Learn from the features in `folder`, and write the tests' `predictions`."""
        division, samples, classes = (
            job.data.division,
            job.data.decoded.samples,
            job.model.num_classes,
        )
        features = frozen_features(job.model, samples, folder).pictures
        scores, fitted = np.zeros((len(samples), classes), "float32"), []
        for roles in division.roles[: job.recipe.data.folds or 1]:
            regression: Any = LogisticRegression(max_iter=1000)
            regression = OneVsRestClassifier(regression) if job.model.multi_label else regression
            fitted.append(make_pipeline(StandardScaler(), regression))
            fitted[-1].fit(features[roles == TRAIN], samples.labels[roles == TRAIN])
            scores[roles == TEST] = fitted[-1].predict_proba(features[roles == TEST])
        tested = division.test_samples(samples)
        write_predictions(predictions, job.model, tested, scores[division.tested], division.folds)
        #: From features to scores, by the first test's regression.
        self.scores = fitted[0].predict_proba
        self.parameters = (features.shape[1] + 1) * (
            1 if classes == 2 and not job.model.multi_label else classes
        )
