"""Plots of what a model has learned. Each function returns a Matplotlib figure.

Images are in the model's `value_range`, as for `predict`. Nothing here touches pyplot's state.
"""

from keras_capsnet.report.answers import confusion_matrix, learning_curves, worst_mistakes
from keras_capsnet.report.capsules import perturbations, reconstructions, separations
from keras_capsnet.report.couplings import coupling_maps
from keras_capsnet.report.curves import precision_recall_curves, roc_curves
from keras_capsnet.report.filters import feature_maps

__all__ = [
    "confusion_matrix",
    "coupling_maps",
    "feature_maps",
    "learning_curves",
    "perturbations",
    "precision_recall_curves",
    "reconstructions",
    "roc_curves",
    "separations",
    "worst_mistakes",
]
