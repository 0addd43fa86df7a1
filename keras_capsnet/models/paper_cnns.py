"""The plain CNNs with which Sabour, Frosst and Hinton (2017) compare their capsules.

https://arxiv.org/abs/1710.09829. Every convolution is padded, and ReLU follows each hidden layer.
The paper gives no rate of dropout.
"""

from typing import Any

import keras

from keras_capsnet.layers.normalization import unit_scaling
from keras_capsnet.models import sizing
from keras_capsnet.models.stack import Stack
from keras_capsnet.tasks import task_for
from keras_capsnet.utils import arguments
from keras_capsnet.utils.aliases import Shape


def mnist(stack: Stack, **options: Any) -> None:
    """Section 5: 35.4 million parameters."""
    stack.conv(256, 5, **options)
    stack.conv(256, 5, **options)
    stack.conv(128, 5, **options)
    stack.flatten().dense(328).dense(192).dropout(0.5)


def affnist(stack: Stack, **options: Any) -> None:
    """Section 5.2, which gives only the pooling, the dropout, and a size like the capsules'."""
    stack.conv(64, 5, **options).pool()
    stack.conv(128, 5, **options).pool()
    stack.flatten().dense(1024).dropout(0.5)


def multimnist(stack: Stack, **options: Any) -> None:
    """Section 6: 24.56 million parameters, and a sigmoid for each class."""
    stack.conv(512, 9, **options).pool()
    stack.conv(256, 5, **options).pool()
    stack.flatten().dense(1024)


#: For each preset that has a CNN in the paper: its hidden layers, its input, and its objects.
PAPER_CNNS = {
    "mnist": (mnist, (28, 28, 1), 1),
    "affnist": (affnist, (40, 40, 1), 1),
    "multimnist": (multimnist, (36, 36, 1), 2),
}


def paper_cnn(
    preset: str,
    algorithm: str,
    max_parameters: int | None,
    value_range: tuple[float, float] | None,
    multi_label: bool,
    dtype: Any,
    input_shape: Shape | None = None,
    num_classes: int = 10,
    objects: int | None = None,
) -> tuple[keras.Model, int]:
    """Return one of the paper's CNNs, and the number of objects that it finds."""
    add_hidden_layers, usual_shape, usual_objects = PAPER_CNNS[preset]
    task = task_for(multi_label, usual_objects if objects is None else objects)
    arguments.one_of("algorithm", algorithm, arguments.ALGORITHMS)

    stack = Stack(arguments.image_shape(input_shape or usual_shape), dtype)
    stack.add(*unit_scaling(value_range, dtype))
    add_hidden_layers(stack, activation="relu", algorithm=algorithm)
    stack.classify(arguments.positive_int("num_classes", num_classes), task.activation)

    images = keras.Input(stack.shape, name="images")
    sizing.require_within(max_parameters, stack.layers, images.shape)
    return keras.Model(images, stack(images)), task.objects
