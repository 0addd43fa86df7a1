"""All that depends on what a model predicts: a sample's class, each pixel's, or numbers."""

from keras_capsnet.models.classifier import Classifier
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.tasks.classification import Classification
from keras_capsnet.trainer.tasks.regression import Regression
from keras_capsnet.trainer.tasks.segmentation import Segmentation
from keras_capsnet.trainer.tasks.task import Task

#: The first that suits a data set or a model is its task.
TASKS: tuple[Task, ...] = (Segmentation(), Regression(), Classification())


def task_of(manifest: Manifest) -> Task:
    """Return what a data set's targets ask for."""
    return next(task for task in TASKS if task.suits(manifest))


def task_of_model(model: Classifier) -> Task:
    """Return what a model does."""
    return next(task for task in TASKS if isinstance(model, task.model_class))
