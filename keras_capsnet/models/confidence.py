"""The methods by which a model says how sure it is. `calibration.py` has the arithmetic."""

import dataclasses
import logging
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from keras import ops

from keras_capsnet import _compat
from keras_capsnet.models.calibration import ENOUGH_SAMPLES, Calibration
from keras_capsnet.ops.labels import as_multi_hot, labels_of
from keras_capsnet.utils.aliases import Tensor

log = logging.getLogger(__name__)


class Calibratable(_compat.ReplicaSafeModel):
    """The part of `Classifier` that turns scores into probabilities, and flags odd inputs."""

    _calibration: Calibration | None = None

    @property
    def calibration(self) -> Calibration | None:
        """What `calibrate` fitted, unless the weights have changed since, by any means."""
        fitted = self._calibration
        if fitted is None or fitted.fitted_to is None:
            return fitted
        return fitted if math.isclose(fitted.fitted_to, self._weight_sum(), rel_tol=1e-9) else None

    @calibration.setter
    def calibration(self, fitted: Calibration | None) -> None:
        self._calibration = fitted and dataclasses.replace(fitted, fitted_to=self._weight_sum())

    def _weight_sum(self) -> float:
        return float(sum(np.abs(weight).sum(dtype="float64") for weight in self.get_weights()))

    def calibrate(self, x: Any, y: Any = None) -> None:
        """Fit `probabilities` and `unfamiliar` on samples that the model was not trained on.

        The result is saved and exported with the model. Other weights discard it.

        Args:
            x: Inputs, as for `predict`. Or batches of (inputs, labels), without `y`.
            y: Integer, one-hot or multi-hot labels.
        """
        if y is None:
            if not isinstance(x, Iterable) or hasattr(x, "shape"):
                raise ValueError(
                    "Calibration needs labels: pass (x, y), or batches that hold both."
                )
            parts = [(*self._evidence(batch[0]), self._truth(batch[1])) for batch in x]
            scores, errors, truth = map(np.concatenate, zip(*parts, strict=True))
        else:
            (scores, errors), truth = self._evidence(x), self._truth(y)
        if len(truth) != len(scores):
            raise ValueError(f"There are {len(scores)} inputs, but {len(truth)} labels.")
        if len(truth) < ENOUGH_SAMPLES:
            log.warning(
                f"Calibrating on only {len(truth)} samples: that is too few for more than rough "
                f"probabilities and flags. Reliable ones take {ENOUGH_SAMPLES} or more."
            )
        self.calibration = Calibration.fit(scores, errors, truth, self.multi_label)

    def probabilities(self, x: Any) -> np.ndarray:
        """Return each class's probability. They sum to 1, unless the model is multi-label."""
        self._require_calibration()
        return self.assess(x)["probabilities"]

    def unfamiliar(self, x: Any) -> np.ndarray:
        """Return, for each input, whether it is unlike 95% of those given to `calibrate`."""
        self._require_calibration()
        return self.assess(x)["unfamiliar"]

    def assess(self, x: Any) -> dict[str, np.ndarray]:
        """Return `scores` and, if calibrated, `probabilities` and `unfamiliar`, in one pass."""
        scores, errors = self._evidence(x)
        found = {"scores": scores}
        if calibration := self.calibration:
            found["probabilities"] = calibration.probabilities(scores)
            found["unfamiliar"] = calibration.unfamiliar(scores, errors)
        return {name: ops.convert_to_numpy(values) for name, values in found.items()}

    def misfit(self, images: Tensor, capsules: Tensor, scores: Tensor) -> Tensor:
        """Return each input's reconstruction error, which is 0 for a model that cannot draw."""
        return ops.zeros_like(scores[:, 0])

    def _evidence(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores, and each input's reconstruction error."""
        scores = self.predict(x, verbose=0)
        return scores, np.zeros(len(scores), "float32")

    def _truth(self, y: Any) -> np.ndarray:
        self._check_data(None, y)
        rows = as_multi_hot(labels_of(y, self.num_classes), self.num_classes, "float32")
        return np.asarray(ops.convert_to_numpy(rows))

    def _require_calibration(self) -> None:
        if self.calibration is None:
            raise ValueError("Call `calibrate(x, y)` first, with held-out data, after training.")
